// The CPython API, with owned references and with errors as C++ exceptions.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL spile_numpy_api
#ifndef SPILE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <unistd.h>

#include <new>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <utility>

namespace spile {

// Thrown once Python's error indicator is set.
struct PythonError {};

template <class... Args>
[[noreturn]] void fail(PyObject* type, const char* format, Args... args) {
  PyErr_Format(type, format, args...);
  throw PythonError{};
}

// Passes on the result of a call that reports failure by a negative number.
template <class Integer>
Integer check(Integer result) {
  if (result < 0) throw PythonError{};
  return result;
}

// A strong reference, or null.
class Ref {
 public:
  Ref() = default;
  Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  // Takes over the result of a call that returns a new reference, or null on failure.
  static Ref own(void* object) {
    if (!object) throw PythonError{};
    return Ref(static_cast<PyObject*>(object));
  }
  static Ref share(void* object) { return Ref(Py_XNewRef(static_cast<PyObject*>(object))); }

  PyObject* get() const { return object_; }
  operator PyObject*() const { return object_; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(object_);
  }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  explicit Ref(PyObject* object) : object_(object) {}
  PyObject* object_ = nullptr;
};

using Objects = std::span<PyObject* const>;

inline Ref none() { return Ref::share(Py_None); }
inline Ref boolean(bool value) { return Ref::share(value ? Py_True : Py_False); }
inline Ref integer(long long value) { return Ref::own(PyLong_FromLongLong(value)); }
inline Ref attribute(PyObject* object, const char* name) {
  return Ref::own(PyObject_GetAttrString(object, name));
}
inline bool truth(PyObject* object) { return check(PyObject_IsTrue(object)); }
inline bool equal(PyObject* a, PyObject* b) {
  return a == b || check(PyObject_RichCompareBool(a, b, Py_EQ));
}
inline Py_ssize_t to_size(PyObject* object) {
  const Py_ssize_t value = PyNumber_AsSsize_t(object, PyExc_OverflowError);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}
inline Ref to_tuple(PyObject* iterable) { return Ref::own(PySequence_Tuple(iterable)); }
inline Objects items(PyObject* tuple) {
  return {reinterpret_cast<PyTupleObject*>(tuple)->ob_item, size_t(PyTuple_GET_SIZE(tuple))};
}

// These two empty the references that they are given.
inline Ref make_tuple(std::span<Ref> values) {
  Ref tuple = Ref::own(PyTuple_New(values.size()));
  for (size_t i = 0; i < values.size(); ++i) PyTuple_SET_ITEM(tuple.get(), i, values[i].release());
  return tuple;
}
inline Ref make_list(std::span<Ref> values) {
  Ref list = Ref::own(PyList_New(values.size()));
  for (size_t i = 0; i < values.size(); ++i) PyList_SET_ITEM(list.get(), i, values[i].release());
  return list;
}

template <class... Args>
Ref pack(const Args&... values) {
  return Ref::own(PyTuple_Pack(sizeof...(values), static_cast<PyObject*>(values)...));
}

template <class... Args>
Ref call(PyObject* function, const Args&... args) {
  PyObject* stack[] = {nullptr, static_cast<PyObject*>(args)...};
  const size_t count = sizeof...(args) | PY_VECTORCALL_ARGUMENTS_OFFSET;
  return Ref::own(PyObject_Vectorcall(function, stack + 1, count, nullptr));
}

// Makes a call of the C API that may wait for the GIL. While the interpreter shuts down, that ends
// a daemon thread by unwinding it, which would release references without the GIL. Park it instead.
template <class Body>
auto park_on_shutdown(Body body) noexcept {
  try {
    return body();
  } catch (...) {
    while (true) pause();
  }
}

inline size_t mix_hash(size_t seed, size_t value) {
  return (seed ^ value ^ (seed >> 29)) * 0x9E3779B97F4A7C15u;
}

// Wraps a function that throws as one that CPython can call. `Ref` becomes a new reference or null,
// and a number stays itself or becomes -1.
template <auto Function>
struct Boundary;

template <class Result, class... Args, Result (*Function)(Args...)>
struct Boundary<Function> {
  static constexpr bool kReturnsObject = std::is_same_v<Result, Ref>;

  static std::conditional_t<kReturnsObject, PyObject*, Result> enter(Args... args) {
    try {
      if constexpr (kReturnsObject) {
        return Function(args...).release();
      } else {
        return Function(args...);
      }
    } catch (const PythonError&) {
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::length_error&) {
      PyErr_NoMemory();
    }
    if constexpr (kReturnsObject) {
      return nullptr;
    } else {
      return -1;
    }
  }
};

template <auto Function>
void* slot() {
  return reinterpret_cast<void*>(&Boundary<Function>::enter);
}

template <auto Function>
PyMethodDef method(const char* name, int flags) {
  return {name, reinterpret_cast<PyCFunction>(slot<Function>()), flags, nullptr};
}

template <auto Function>
PyGetSetDef property(const char* name) {
  return {name, reinterpret_cast<getter>(slot<Function>()), nullptr, nullptr, nullptr};
}

template <class... Outputs>
void parse(PyObject* args, const char* format, Outputs... outputs) {
  if (!PyArg_ParseTuple(args, format, outputs...)) throw PythonError{};
}

template <class... Outputs>
void parse(PyObject* args, PyObject* kwargs, const char* format, const char* const* names,
           Outputs... outputs) {
  if (!PyArg_ParseTupleAndKeywords(args, kwargs, format, const_cast<char**>(names), outputs...)) {
    throw PythonError{};
  }
}

// Creates a type, which lives as long as the process, and adds it to the module.
inline PyTypeObject* add_type(PyObject* module, const char* name, size_t size, unsigned flags,
                              PyType_Slot* slots, PyTypeObject* base = nullptr) {
  PyType_Spec spec{name, int(size), 0, flags, slots};
  Ref type = Ref::own(PyType_FromSpecWithBases(&spec, reinterpret_cast<PyObject*>(base)));
  check(PyModule_AddType(module, type.as<PyTypeObject>()));
  return reinterpret_cast<PyTypeObject*>(type.release());
}

// A Python object whose contents are one C++ value.
template <class T>
struct Boxed {
  PyObject_HEAD
  T value;

  static T& of(PyObject* object) { return reinterpret_cast<Boxed*>(object)->value; }

  static Ref make(PyTypeObject* type, T value) {
    Ref object = Ref::own(type->tp_alloc(type, 0));
    new (&of(object)) T(std::move(value));
    return object;
  }

  static void dealloc(PyObject* object) {
    PyTypeObject* type = Py_TYPE(object);
    if (PyType_IS_GC(type)) PyObject_GC_UnTrack(object);
    of(object).~T();
    type->tp_free(object);
    Py_DECREF(type);
  }

  static int traverse(PyObject* object, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(object));
    return of(object).traverse(visit, arg);
  }

  static PyType_Slot dealloc_slot() { return {Py_tp_dealloc, reinterpret_cast<void*>(dealloc)}; }
  static PyType_Slot traverse_slot() { return {Py_tp_traverse, reinterpret_cast<void*>(traverse)}; }
};

}  // namespace spile
