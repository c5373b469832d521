// Eager + - * / on floats that need no promotion. Other cases go to the methods of `Array`.
#pragma once

#include <vector>

#include "extension/python.h"

namespace spile {

std::vector<PyType_Slot> arithmetic_slots();

}  // namespace spile
