// HostCallback: calls from machine code into Python.
#pragma once

#include "extension/python.h"

namespace spile {

bool is_callback(PyObject* object);

// Offers the operands to the callback's sink, without the GIL. True if Python is to be called.
bool needs_python(PyObject* callback, void** buffers);

// `buffers` holds the operands, then the results. The caller holds the GIL.
void run_callback(PyObject* callback, void** buffers);

void add_callbacks(PyObject* module);

}  // namespace spile
