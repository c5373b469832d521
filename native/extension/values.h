// Python values on their way into machine code.
#pragma once

#include "extension/layout.h"

namespace spile {

struct Elements {
  enum Problem { kNone, kWrongShape, kWrongDtype };

  Problem problem;
  char* data = nullptr;
  Ref owner = {};
};

// The dense elements of an array, a NumPy value or a Python scalar that has the given type, or
// would have it once narrowed from 64 bits. NumPy's memory is used in place where it can be.
Elements read_as(const ArrayType& type, PyObject* value);

// For error messages.
Ref describe_value(PyObject* value);

}  // namespace spile
