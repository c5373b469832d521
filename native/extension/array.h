// Concrete arrays: immutable, dense and row-major.
#pragma once

#include "extension/layout.h"
#include "extension/python.h"

namespace spile {

struct ArrayBase {
  PyObject_HEAD
  PyObject* weak_references;
};

struct ArrayImpl : ArrayBase {
  static constexpr size_t kInlineBytes = 64;

  ArrayType type;
  mutable char* data;  // Null once deleted, and until a remote array is first read.
  Ref buffer;  // Owns `data`, unless that is `inline_data`.
  Ref placement;  // Null for an uncommitted array in the first device's own memory.
  bool is_literal;
  alignas(16) char inline_data[kInlineBytes];

  // Whether `buffer` is an accelerator's: a Python object that has `to_host()` and `wait()`.
  bool is_remote() const;
  // The elements, on the host. Raises if the array has been deleted.
  char* read() const;
  // What keeps the elements alive, even if the array is deleted meanwhile.
  Ref owner() { return buffer ? buffer : Ref::share(this); }
  // Whether nothing but this array, and `others` references of the caller's, can see the elements.
  bool is_sole_owner(int others) const;
  void mark_deleted();
  void set_placement(PyObject* value) { placement = value == Py_None ? Ref() : Ref::share(value); }
};

extern PyTypeObject* array_base_type;
extern PyTypeObject* array_impl_type;

// Null unless `object` is a concrete array.
inline ArrayImpl* as_array(PyObject* object) {
  return Py_IS_TYPE(object, array_impl_type) ? reinterpret_cast<ArrayImpl*>(object) : nullptr;
}

// An array of `data`, which `buffer` owns. With no buffer, the elements are inline.
Ref new_array(const ArrayType& type, char* data = nullptr, Ref buffer = {});

// A new array, which the caller fills.
Ref allocate_array(const ArrayType& type);

// A read-only NumPy view of `data`, or with null a new NumPy array, which the caller fills.
Ref new_ndarray(const Layout& layout, char* data);

// A Python or NumPy scalar, cast to a scalar type. Integers out of range raise OverflowError.
Ref cast_scalar(const ArrayType& type, PyObject* value);

void add_arrays(PyObject* module);

}  // namespace spile
