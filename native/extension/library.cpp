#include "extension/library.h"

#include <algorithm>

#include "extension/array.h"
#include "extension/small_vector.h"
#include "extension/state.h"

namespace spile {
namespace {

constexpr double kLargeSize = 1 << 15;  // Elements.
constexpr Py_ssize_t kLongestSequence = 32;

struct LibraryFunction {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  PyObject* dict;
  PyObject* weak_references;
  PyObject* function;
  PyObject* if_large;
  double large_size;
  double large_count;  // Of a Python integer, for the functions that take one as a size.
};

LibraryFunction& self_of(PyObject* object) { return *reinterpret_cast<LibraryFunction*>(object); }

// Of an array or a tracer, and 0 for anything else.
double size_of(PyObject* object) {
  if (const ArrayImpl* array = as_array(object)) return array->type->size;
  if (PyArray_CheckExact(object)) return PyArray_SIZE(reinterpret_cast<PyArrayObject*>(object));
  if (!PyObject_TypeCheck(object, array_base_type)) return 0;
  static PyObject* const aval = PyUnicode_InternFromString("aval");
  static PyObject* const size = PyUnicode_InternFromString("size");
  const Ref count = Ref::own(PyObject_GetAttr(Ref::own(PyObject_GetAttr(object, aval)), size));
  int overflow;
  return PyLong_CheckExact(count.get()) ? PyLong_AsLongAndOverflow(count, &overflow) : 0;
}

// Whether it is a large array, a short sequence that holds one, or the shape of one.
bool is_large(PyObject* object, double large_size) {
  const bool is_tuple = PyTuple_CheckExact(object);
  if (!is_tuple && !PyList_CheckExact(object)) return size_of(object) >= large_size;
  if (PySequence_Fast_GET_SIZE(object) > kLongestSequence) return false;
  double product = is_tuple;
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
    const Ref item = Ref::share(PySequence_Fast_GET_ITEM(object, i));
    if (size_of(item) >= large_size) return true;
    int overflow;
    product *= PyLong_CheckExact(item.get()) ? PyLong_AsLongAndOverflow(item, &overflow) : 0;
  }
  return product >= large_size;
}

// Whether small arrays broadcast to a large one, as a column and a row do.
bool broadcast_to_large(Objects arguments) {
  const ArrayImpl* first = nullptr;
  for (PyObject* argument : arguments) {
    const ArrayImpl* array = as_array(argument);
    if (!array || array->type->size < 2) continue;
    if (!first) first = array;
    if (first == array || double(first->type->size) * array->type->size < kLargeSize) continue;
    const auto &a = first->type->shape, &b = array->type->shape;
    double size = 1;
    for (size_t k = 1; k <= std::max(a.size(), b.size()); ++k) {
      const int64_t m = k <= a.size() ? a[a.size() - k] : 1, n = k <= b.size() ? b[b.size() - k] : 1;
      size *= m == n || m == 1 || n == 1 ? std::max(m, n) : 0;
    }
    if (size >= kLargeSize) return true;
  }
  return false;
}

bool names_a_sharding(Objects all, PyObject* keywords) {
  static PyObject* const name = PyUnicode_InternFromString("out_sharding");
  const size_t count = keywords ? Py_SIZE(keywords) : 0;
  for (size_t k = 0; k < count; ++k) {
    if (PyTuple_GET_ITEM(keywords, k) == name) return all[all.size() - count + k] != Py_None;
  }
  return false;
}

Ref dispatch(PyObject* object, PyObject* const* args, size_t count, PyObject* keywords) {
  const LibraryFunction& self = self_of(object);
  const Objects all{args, size_t(PyVectorcall_NARGS(count) + (keywords ? Py_SIZE(keywords) : 0))};
  const auto is_enough = [&](PyObject* x) {
    int overflow;
    return self.large_count && PyLong_CheckExact(x)
               ? PyLong_AsLongAndOverflow(x, &overflow) >= self.large_count
               : is_large(x, self.large_size);
  };
  if (!names_a_sharding(all, keywords) &&
      !(runs_at_once() && (std::ranges::any_of(all, is_enough) || broadcast_to_large(all)))) {
    return Ref::own(park_on_shutdown(
        [&] { return PyObject_Vectorcall(self.function, args, count, keywords); }));
  }
  SmallVector<PyObject*, 16> extended;
  extended.push_back(self.function);
  for (PyObject* argument : all) extended.push_back(argument);
  return Ref::own(park_on_shutdown([&] {
    return PyObject_Vectorcall(self.if_large, extended.data(), PyVectorcall_NARGS(count) + 1,
                               keywords);
  }));
}

Ref create(PyTypeObject* type, PyObject* args, PyObject*) {
  PyObject *function, *if_large;
  parse(args, "OO:LibraryFunction", &function, &if_large);
  Ref self = Ref::own(type->tp_alloc(type, 0));
  self_of(self).vectorcall = Boundary<dispatch>::enter;
  self_of(self).function = Py_NewRef(function);
  self_of(self).if_large = Py_NewRef(if_large);
  self_of(self).large_size = kLargeSize;
  return self;
}

// As with a tuple, the fields never change, so a cycle is broken at one of its other members.
int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(self_of(self).dict);
  Py_VISIT(self_of(self).function);
  Py_VISIT(self_of(self).if_large);
  return 0;
}

void dealloc(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  if (self_of(self).weak_references) PyObject_ClearWeakRefs(self);
  Py_CLEAR(self_of(self).dict);
  Py_CLEAR(self_of(self).function);
  Py_CLEAR(self_of(self).if_large);
  type->tp_free(self);
  Py_DECREF(type);
}

Ref bind_as_method(PyObject* self, PyObject* instance, PyObject*) {
  if (!instance || instance == Py_None) return Ref::share(self);
  return Ref::own(PyMethod_New(self, instance));
}

// Like a function, it is pickled by name and copied as itself.
Ref name_of(PyObject* self, PyObject*) { return attribute(self, "__qualname__"); }

Ref represent(PyObject* self) { return Ref::own(PyObject_Repr(self_of(self).function)); }

}  // namespace

void add_library(PyObject* module) {
  using Self = LibraryFunction;
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Self, vectorcall), READONLY, nullptr},
      {"large_size", T_DOUBLE, offsetof(Self, large_size), 0, nullptr},
      {"large_count", T_DOUBLE, offsetof(Self, large_count), 0, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(Self, dict), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(Self, weak_references), READONLY, nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr}, {}};
  static PyMethodDef methods[] = {method<name_of>("__reduce__", METH_NOARGS), {}};
  PyType_Slot slots[] = {{Py_tp_new, slot<create>()},
                         {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                         {Py_tp_descr_get, slot<bind_as_method>()},
                         {Py_tp_repr, slot<represent>()},
                         {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                         {Py_tp_dealloc, reinterpret_cast<void*>(dealloc)},
                         {Py_tp_members, members},
                         {Py_tp_getset, properties},
                         {Py_tp_methods, methods},
                         {}};
  add_type(module, "spile._native.LibraryFunction", sizeof(Self),
           Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_IMMUTABLETYPE |
               Py_TPFLAGS_METHOD_DESCRIPTOR,
           slots);
  check(PyModule_AddObjectRef(module, "LARGE_SIZE", integer(int64_t(kLargeSize))));
}

}  // namespace spile
