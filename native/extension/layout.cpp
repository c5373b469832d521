#include "extension/layout.h"

#include <algorithm>

namespace spile {
namespace {

PyTypeObject* layout_type;
PyObject* layout_name;

Layout describe(PyObject* aval) {
  Layout layout;
  layout.dtype = attribute(aval, "storage_dtype");
  if (!PyArray_DescrCheck(layout.dtype.get()) || PyDataType_REFCHK(layout.descr())) {
    fail(PyExc_TypeError, "An array cannot hold elements of dtype %S.", layout.dtype.get());
  }
  layout.type_number = layout.descr()->type_num;
  layout.weak_type = truth(attribute(aval, "weak_type"));
  layout.is_key = !PyArray_DescrCheck(attribute(aval, "dtype").get());

  const Ref shape = to_tuple(attribute(aval, "shape"));
  for (PyObject* size : items(shape)) {
    if (!PyLong_Check(size) || to_size(size) < 0) {
      fail(PyExc_TypeError, "An array of type %S cannot exist: sizes must be known and at least 0.",
           aval);
    }
    layout.shape.push_back(to_size(size));
  }
  Py_ssize_t size = std::ranges::count(layout.shape, 0) ? 0 : 1, bytes;
  bool overflow = false;
  for (npy_intp extent : layout.shape) overflow |= __builtin_mul_overflow(size, extent, &size);
  overflow |= __builtin_mul_overflow(size, PyDataType_ELSIZE(layout.descr()), &bytes);
  if (overflow) fail(PyExc_MemoryError, "An array of type %S is too large for any memory.", aval);
  layout.size = size;
  layout.bytes = bytes;
  return layout;
}

}  // namespace

bool Layout::has_shape_of(PyArrayObject* array) const {
  return std::ranges::equal(shape, std::span(PyArray_DIMS(array), PyArray_NDIM(array)));
}

ArrayType::ArrayType(PyObject* aval)
    : aval_(Ref::share(aval)), layout_(Ref::own(PyObject_GetAttr(aval, layout_name))) {
  if (Py_IS_TYPE(layout_.get(), layout_type)) return;
  layout_ = Boxed<Layout>::make(layout_type, describe(aval));
  check(PyObject_SetAttr(aval, layout_name, layout_));
}

std::vector<ArrayType> to_array_types(PyObject* avals) {
  const Ref tuple = to_tuple(avals);
  return {items(tuple).begin(), items(tuple).end()};
}

void add_layout(PyObject* module) {
  PyType_Slot slots[] = {Boxed<Layout>::dealloc_slot(), {}};
  layout_type = add_type(module, "spile._native._Layout", sizeof(Boxed<Layout>),
                         Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, slots);
  layout_name = Ref::own(PyUnicode_InternFromString("_layout")).release();
}

}  // namespace spile
