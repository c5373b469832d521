// HostCallback: calls from machine code into Python.
#pragma once

#include "extension/python.h"

namespace spile {

bool is_callback(PyObject* object);

// `buffers` holds the operands, then the results. The caller holds the GIL.
void run_callback(PyObject* callback, void** buffers);

void add_callbacks(PyObject* module);

}  // namespace spile
