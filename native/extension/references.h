// What dispatch knows of `jax.Ref`: a Python object whose `_value` is an array that it alone holds.
#pragma once

#include "extension/array.h"
#include "extension/state.h"

namespace spile {

inline PyObject* value_attribute() {
  static PyObject* const name = PyUnicode_InternFromString("_value");
  return name;
}

inline bool is_reference(PyObject* object) {
  return reinterpret_cast<PyObject*>(Py_TYPE(object)) == hooks.reference_type;
}

// Null unless it is a concrete array with no placement, which is all that a plan is made for.
inline Ref value_of_reference(PyObject* reference) {
  Ref value = Ref::own(PyObject_GetAttr(reference, value_attribute()));
  return as_array(value) && !as_array(value)->placement ? value : Ref();
}

}  // namespace spile
