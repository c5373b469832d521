// What C++ needs to know of a ShapedArray, worked out once and kept in its `_layout` slot.
#pragma once

#include <vector>

#include "extension/python.h"

namespace spile {

struct Layout {
  Ref dtype;  // How the elements are stored.
  std::vector<npy_intp> shape;
  size_t size = 0, bytes = 0;
  int type_number = NPY_NOTYPE;
  bool weak_type = false;
  bool is_key = false;

  PyArray_Descr* descr() const { return dtype.as<PyArray_Descr>(); }
  bool has_shape_of(PyArrayObject* array) const;
  bool has_dtype(PyArray_Descr* other) const {
    return other == descr() || PyArray_EquivTypes(other, descr());
  }
  bool has_dtype_of(const Layout& other) const {
    return is_key == other.is_key && has_dtype(other.descr());
  }
};

// An abstract value with static sizes, and its layout.
class ArrayType {
 public:
  explicit ArrayType(PyObject* aval);

  PyObject* aval() const { return aval_; }
  const Layout& operator*() const { return Boxed<Layout>::of(layout_); }
  const Layout* operator->() const { return &**this; }

 private:
  Ref aval_, layout_;
};

std::vector<ArrayType> to_array_types(PyObject* avals);

void add_layout(PyObject* module);

}  // namespace spile
