// Teams of devices, and where arrays lie.
#pragma once

#include "extension/python.h"

namespace spile {

void add_devices(PyObject* module);

}  // namespace spile
