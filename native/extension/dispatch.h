// PjitFunction: a jitted function, whose repeated calls go to machine code without entering Python.
#pragma once

#include "extension/python.h"

namespace spile {

void add_dispatch(PyObject* module);

}  // namespace spile
