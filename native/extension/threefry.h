// The Threefry-2x32 block function with 20 rounds (Salmon et al., 2011), for eager random numbers.
#pragma once

#include "extension/python.h"

namespace spile {

void add_threefry(PyObject* module);

}  // namespace spile
