// The wrapper of library functions, which sends calls on large arrays to the compiler.
#pragma once

#include "extension/python.h"

namespace spile {

void add_library(PyObject* module);

}  // namespace spile
