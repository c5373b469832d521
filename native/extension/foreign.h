// ForeignCall: a handler that was built for XLA's C interface, which compiled code calls by slot.
#pragma once

#include <string>

#include "extension/values.h"

namespace spile {

bool is_foreign_call(PyObject* object);

// Needs no GIL. Gives the text of the handler's error, and an empty one on success.
std::string run_foreign_call(PyObject* call, void** buffers, int device);

// Raises that text as the runtime error.
[[noreturn]] void fail_foreign_call(const std::string& problem);

void add_foreign_calls(PyObject* module);

}  // namespace spile
