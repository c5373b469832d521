#include "extension/values.h"

#include "extension/array.h"

namespace spile {
namespace {

Elements elements_of(ArrayImpl& array) { return {Elements::kNone, array.read(), array.owner()}; }

bool converts_to(PyArray_Descr* source, const Layout& target) {
  if (target.has_dtype(source)) return true;
  if (!PyTypeNum_ISNUMBER(source->type_num) || source->kind != target.descr()->kind) return false;
  const npy_intp size = PyDataType_ELSIZE(source), wanted = PyDataType_ELSIZE(target.descr());
  return size == wanted || (size == 2 * wanted && size == (source->kind == 'c' ? 16 : 8));
}

Elements read_numpy(const Layout& layout, PyArrayObject* array) {
  if (!layout.has_shape_of(array)) return {Elements::kWrongShape};
  if (!converts_to(PyArray_DESCR(array), layout)) return {Elements::kWrongDtype};
  Ref dense = Ref::share(array);
  if (layout.bytes && !(PyArray_ISCARRAY_RO(array) && layout.has_dtype(PyArray_DESCR(array)))) {
    Py_INCREF(layout.dtype.get());  // The next call takes a reference.
    dense = Ref::own(PyArray_FromArray(
        array, layout.descr(), NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST | NPY_ARRAY_ENSUREARRAY));
  }
  return {Elements::kNone, PyArray_BYTES(dense.as<PyArrayObject>()), dense};
}

bool python_scalar_fits(PyObject* value, const Layout& layout) {
  const char kind = layout.descr()->kind;
  if (layout.is_key) return false;
  if (PyBool_Check(value) || kind == 'b') return PyBool_Check(value) && kind == 'b';
  if (PyFloat_Check(value)) return kind != 'i' && kind != 'u';
  return PyLong_Check(value) || (PyComplex_Check(value) && kind == 'c');
}

}  // namespace

Elements read_as(const ArrayType& type, PyObject* value) {
  if (ArrayImpl* array = as_array(value)) {
    if (array->type.aval() != type.aval()) {
      if (array->type->shape != type->shape) return {Elements::kWrongShape};
      if (!array->type->has_dtype_of(*type)) return {Elements::kWrongDtype};
    }
    return elements_of(*array);
  }
  if (PyArray_Check(value)) return read_numpy(*type, reinterpret_cast<PyArrayObject*>(value));
  if (PyArray_IsScalar(value, Generic)) {
    return read_numpy(*type, Ref::own(PyArray_FromScalar(value, nullptr)).as<PyArrayObject>());
  }
  if (!python_scalar_fits(value, *type)) return {Elements::kWrongDtype};
  if (!type->shape.empty()) return {Elements::kWrongShape};
  return elements_of(*as_array(cast_scalar(type, value)));
}

Ref describe_value(PyObject* value) {
  if (const ArrayImpl* array = as_array(value)) return Ref::own(PyObject_Str(array->type.aval()));
  if (!PyArray_Check(value)) return Ref::own(PyUnicode_FromString(Py_TYPE(value)->tp_name));
  return Ref::own(PyUnicode_FromFormat("dtype %S and shape %S", attribute(value, "dtype").get(),
                                       attribute(value, "shape").get()));
}

}  // namespace spile
