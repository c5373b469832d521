#include "extension/array.h"

#include <cstring>

#include "extension/arithmetic.h"
#include "runtime/memory.h"

namespace spile {

PyTypeObject* array_base_type;
PyTypeObject* array_impl_type;

namespace {

// Owns an array's elements. As the base of NumPy views it offers no way to make them writable.
struct Buffer {
  Block block;
  Ref adopted;
};
PyTypeObject* buffer_type;

ArrayImpl& self_of(PyObject* object) { return *reinterpret_cast<ArrayImpl*>(object); }

void dealloc_base(PyObject* object) {
  PyTypeObject* type = Py_TYPE(object);
  if (reinterpret_cast<ArrayBase*>(object)->weak_references) PyObject_ClearWeakRefs(object);
  type->tp_free(object);
  Py_DECREF(type);
}

void dealloc_impl(PyObject* object) {
  self_of(object).buffer.~Ref();
  self_of(object).placement.~Ref();
  self_of(object).type.~ArrayType();
  dealloc_base(object);
}

Ref get_aval(PyObject* self, void*) { return Ref::share(self_of(self).type.aval()); }

Ref get_is_literal(PyObject* self, void*) { return boolean(self_of(self).is_literal); }

Ref get_placement(PyObject* self, void*) {
  return self_of(self).placement ? self_of(self).placement : none();
}

Ref get_remote(PyObject* self, void*) {
  return self_of(self).is_remote() ? self_of(self).buffer : none();
}

// The remote buffer keeps it alive.
Ref host_copy(const ArrayImpl& array) {
  Ref host = call(attribute(array.buffer, "to_host"));
  if (!as_array(host) || as_array(host)->type->bytes != array.type->bytes) {
    fail(PyExc_TypeError, "A buffer of type %S gave %R.", array.type.aval(), host.get());
  }
  return host;
}

Ref get_value(PyObject* self, void*) {
  ArrayImpl& array = self_of(self);
  // So that a view does not hold on to the accelerator's memory.
  if (array.is_remote()) return get_value(host_copy(array), nullptr);
  Ref owner = array.owner();
  Ref view = new_ndarray(*array.type, array.read());
  check(PyArray_SetBaseObject(view.as<PyArrayObject>(), owner.release()));
  return view;
}

// The read-only view owns the elements, so they outlive a deletion of the array.
int get_buffer(PyObject* self, Py_buffer* buffer, int flags) {
  if (self_of(self).type->is_key) {
    fail(PyExc_BufferError, "Typed keys have no buffer. Use jax.random.key_data.");
  }
  return PyObject_GetBuffer(get_value(self, nullptr), buffer, flags);
}

Ref block_until_ready(PyObject* self, PyObject*) {
  if (self_of(self).is_remote()) {
    call(attribute(self_of(self).buffer, "wait"));
  } else {
    self_of(self).read();
  }
  return Ref::share(self);
}

Ref delete_array(PyObject* self, PyObject*) {
  self_of(self).mark_deleted();
  return none();
}

Ref is_deleted(PyObject* self, PyObject*) {
  return boolean(!self_of(self).data && !self_of(self).buffer);
}

void require_two(const char* name, Py_ssize_t count) {
  if (count != 2) fail(PyExc_TypeError, "%s takes an abstract value and a value.", name);
}

Ref adopt(PyObject*, PyObject* const* args, Py_ssize_t count) {
  require_two("adopt", count);
  const ArrayType type(args[0]);
  if (!PyArray_Check(args[1]) && !PyArray_IsScalar(args[1], Generic)) {
    fail(PyExc_TypeError, "Expected a NumPy value of type %S, and got %R.", args[0],
         Py_TYPE(args[1]));
  }
  Ref value = PyArray_Check(args[1]) ? Ref::share(args[1])
                                     : Ref::own(PyArray_FromScalar(args[1], nullptr));
  auto* source = value.as<PyArrayObject>();
  if (!type->has_shape_of(source) || !type->has_dtype(PyArray_DESCR(source))) {
    fail(PyExc_TypeError, "Expected a value of type %S, and got dtype %S and shape %S.", args[0],
         PyArray_DESCR(source), attribute(value, "shape").get());
  }
  if (type->bytes == 0) return new_array(type);
  if (!PyArray_ISCARRAY_RO(source)) value = Ref::own(PyArray_NewCopy(source, NPY_CORDER));
  char* data = PyArray_BYTES(value.as<PyArrayObject>());
  if (type->bytes > ArrayImpl::kInlineBytes) {
    return new_array(type, data, Boxed<Buffer>::make(buffer_type, {{}, std::move(value)}));
  }
  Ref result = new_array(type);
  std::memcpy(self_of(result).data, data, type->bytes);
  return result;
}

Ref make_literal(PyObject*, PyObject* const* args, Py_ssize_t count) {
  require_two("make_literal", count);
  Ref result = cast_scalar(ArrayType(args[0]), args[1]);
  self_of(result).is_literal = true;
  return result;
}

Ref remote_array(PyObject*, PyObject* args) {
  PyObject *aval, *buffer, *placement;
  parse(args, "OOO:remote_array", &aval, &buffer, &placement);
  Ref result = new_array(ArrayType(aval), nullptr, Ref::share(buffer));
  self_of(result).set_placement(placement);
  return result;
}

template <class T>
void store(char* data, T value) {
  std::memcpy(data, &value, sizeof value);
}

}  // namespace

bool ArrayImpl::is_remote() const { return buffer && !Py_IS_TYPE(buffer.get(), buffer_type); }

char* ArrayImpl::read() const {
  if (!data) {
    if (buffer) {
      const Ref host = host_copy(*this);  // Another thread may delete this array meanwhile.
      if (buffer) return data = as_array(host)->read();
    }
    fail(PyExc_RuntimeError,
         "Array has been deleted with shape=%S. If it was donated to a jitted function, use that "
         "function's result instead.",
         type.aval());
  }
  return data;
}

bool ArrayImpl::is_sole_owner(int others) const {
  if (!buffer || is_remote() || placement || Py_REFCNT(buffer.get()) != 1 + others) return false;
  return !Boxed<Buffer>::of(buffer.get()).adopted;  // NumPy's memory may have views of its own.
}

void ArrayImpl::mark_deleted() {
  data = nullptr;
  buffer = {};
}

Ref new_array(const ArrayType& type, char* data, Ref buffer) {
  ArrayImpl* array = PyObject_New(ArrayImpl, array_impl_type);
  Ref result = Ref::own(array);
  array->weak_references = nullptr;
  new (&array->type) ArrayType(type);
  array->data = buffer ? data : array->inline_data;
  new (&array->buffer) Ref(std::move(buffer));
  new (&array->placement) Ref();
  array->is_literal = false;
  return result;
}

Ref allocate_array(const ArrayType& type) {
  if (type->bytes <= ArrayImpl::kInlineBytes) return new_array(type);
  Block block(type->bytes);
  if (!block) {
    fail(PyExc_MemoryError, "Out of memory: an array of type %S needs %zu bytes.", type.aval(),
         type->bytes);
  }
  char* data = block.data();
  return new_array(type, data, Boxed<Buffer>::make(buffer_type, {std::move(block), {}}));
}

Ref new_ndarray(const Layout& layout, char* data) {
  Py_INCREF(layout.dtype.get());  // The next call takes a reference.
  return Ref::own(PyArray_NewFromDescr(&PyArray_Type, layout.descr(), int(layout.shape.size()),
                                       layout.shape.data(), nullptr, data,
                                       data ? NPY_ARRAY_CARRAY_RO : 0, nullptr));
}

Ref cast_scalar(const ArrayType& type, PyObject* value) {
  if (!type->shape.empty()) fail(PyExc_TypeError, "Expected %S, and got a scalar.", type.aval());
  Ref result = allocate_array(type);
  char* data = self_of(result).data;
  if (type->bytes == 0) return result;
  if (PyFloat_Check(value) && type->type_number == NPY_FLOAT) {
    store(data, static_cast<float>(PyFloat_AS_DOUBLE(value)));
  } else if (PyArray_IsScalar(value, Generic) || PyArray_Check(value)) {
    // A NumPy value is cast as `astype` would cast it, so a wide integer wraps around.
    Ref source = Ref::own(PyArray_FROM_O(value));
    if (PyArray_NDIM(source.as<PyArrayObject>())) {
      fail(PyExc_TypeError, "Expected %S, and got an array with axes.", type.aval());
    }
    check(PyArray_Pack(type->descr(), data, source));
  } else {
    check(PyArray_Pack(type->descr(), data, value));
  }
  return result;
}

void add_arrays(PyObject* module) {
  PyType_Slot buffer_slots[] = {Boxed<Buffer>::dealloc_slot(), {}};
  buffer_type = add_type(module, "spile._native._Buffer", sizeof(Boxed<Buffer>),
                         Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE, buffer_slots);

  static PyMemberDef base_members[] = {
      {"__weaklistoffset__", T_PYSSIZET, offsetof(ArrayBase, weak_references), READONLY, nullptr},
      {}};
  PyType_Slot base_slots[] = {
      {Py_tp_doc, const_cast<char*>("An immutable array, or a tracer that stands for one.")},
      {Py_tp_dealloc, reinterpret_cast<void*>(dealloc_base)},
      {Py_tp_hash, reinterpret_cast<void*>(PyObject_HashNotImplemented)},
      {Py_tp_members, base_members},
      {}};
  array_base_type =
      add_type(module, "spile.Array", sizeof(ArrayBase), Py_TPFLAGS_BASETYPE, base_slots);

  static PyGetSetDef properties[] = {property<get_aval>("aval"),
                                     property<get_is_literal>("is_literal"),
                                     property<get_placement>("_placement"),
                                     property<get_remote>("_remote"),
                                     property<get_value>("_value"),
                                     {}};
  static PyMethodDef methods[] = {method<block_until_ready>("block_until_ready", METH_NOARGS),
                                  method<delete_array>("delete", METH_NOARGS),
                                  method<is_deleted>("is_deleted", METH_NOARGS),
                                  {}};
  std::vector<PyType_Slot> slots = arithmetic_slots();
  slots.insert(slots.end(), {{Py_tp_dealloc, reinterpret_cast<void*>(dealloc_impl)},
                             {Py_tp_getset, properties},
                             {Py_tp_methods, methods},
                             {Py_bf_getbuffer, slot<get_buffer>()},
                             {}});
  array_impl_type = add_type(module, "spile._native.ArrayImpl", sizeof(ArrayImpl),
                             Py_TPFLAGS_DISALLOW_INSTANTIATION, slots.data(), array_base_type);

  static PyMethodDef functions[] = {method<adopt>("adopt", METH_FASTCALL),
                                    method<make_literal>("make_literal", METH_FASTCALL),
                                    method<remote_array>("remote_array", METH_VARARGS),
                                    {}};
  check(PyModule_AddFunctions(module, functions));
}

}  // namespace spile
