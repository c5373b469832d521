// Modules of LLVM IR that wait for machine code. Threads work through them without the GIL.
#pragma once

#include "extension/python.h"

namespace spile {

void add_backlog(PyObject* module);

}  // namespace spile
