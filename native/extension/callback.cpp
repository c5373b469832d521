#include "extension/callback.h"

#include <cstring>

#include "extension/array.h"
#include "extension/sinks.h"
#include "extension/small_vector.h"
#include "extension/state.h"
#include "extension/values.h"

namespace spile {
namespace {

struct HostCallback {
  Ref function;
  std::vector<ArrayType> operands, results;
  bool as_numpy;
  std::shared_ptr<Sink> sink;

  int traverse(visitproc visit, void* arg) const {
    Py_VISIT(function.get());
    return 0;
  }
};
PyTypeObject* callback_type;

Ref create(PyTypeObject* type, PyObject* args, PyObject* kwargs) {
  static const char* names[] = {"function", "in_avals", "out_avals", "as_numpy", "sink", nullptr};
  PyObject *function, *in_avals, *out_avals, *sink = Py_None;
  int as_numpy;
  parse(args, kwargs, "OOOp|O:HostCallback", names, &function, &in_avals, &out_avals, &as_numpy,
        &sink);
  HostCallback callback{Ref::share(function), to_array_types(in_avals), to_array_types(out_avals),
                        as_numpy != 0, sink == Py_None ? nullptr : as_sink(sink)};
  if (callback.sink && !(callback.results.empty() && callback.sink->fits(callback.operands))) {
    fail(PyExc_TypeError, "The sink does not take these types.");
  }
  return Boxed<HostCallback>::make(type, std::move(callback));
}

Ref copy_operand(const ArrayType& type, const void* data, bool as_numpy) {
  Ref copy = as_numpy ? new_ndarray(*type, nullptr) : allocate_array(type);
  char* target = as_numpy ? PyArray_BYTES(copy.as<PyArrayObject>()) : as_array(copy)->data;
  if (type->bytes) std::memcpy(target, data, type->bytes);
  return copy;
}

void store_results(const std::vector<ArrayType>& types, PyObject* returned, void** buffers) {
  const Ref values = to_tuple(returned);
  if (items(values).size() != types.size()) {
    fail(PyExc_ValueError, "Mismatched number of outputs from callback. Expected: %zu, Actual: %zu",
         types.size(), items(values).size());
  }
  for (size_t i = 0; i < types.size(); ++i) {
    const Elements elements = read_as(types[i], items(values)[i]);
    if (elements.problem) {
      fail(PyExc_ValueError, "Incorrect output %s for return value #%zu: expected %S, and got %U.",
           elements.problem == Elements::kWrongShape ? "shape" : "dtype", i, types[i].aval(),
           describe_value(items(values)[i]).get());
    }
    if (types[i]->bytes) std::memcpy(buffers[i], elements.data, types[i]->bytes);
  }
}

// Replaces the pending exception by a runtime error that has it as its cause, unless it is the
// error of a check.
[[noreturn]] void wrap_exception() {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  if (traceback) PyException_SetTraceback(value, traceback);
  Py_XDECREF(traceback);
  if (PyObject_HasAttrString(value, "_reaches_caller")) {
    PyErr_Restore(type, value, nullptr);
    throw PythonError{};
  }
  const Ref cause_type = Ref::own(type);
  Ref cause = Ref::own(value);
  const Ref message = Ref::own(PyUnicode_FromFormat(
      "A callback raised %S: %S", attribute(cause_type, "__name__").get(), cause.get()));
  const Ref error = call(hooks.runtime_error ? hooks.runtime_error : PyExc_RuntimeError, message);
  PyException_SetCause(error, cause.release());
  PyErr_SetObject(reinterpret_cast<PyObject*>(Py_TYPE(error.get())), error);
  throw PythonError{};
}

}  // namespace

bool is_callback(PyObject* object) { return Py_IS_TYPE(object, callback_type); }

bool needs_python(PyObject* object, void** buffers) {
  Sink* sink = Boxed<HostCallback>::of(object).sink.get();
  return !sink || sink->accept(buffers);
}

void run_callback(PyObject* object, void** buffers) {
  const HostCallback& callback = Boxed<HostCallback>::of(object);
  SmallVector<Ref> copies;
  SmallVector<PyObject*> arguments;
  for (const ArrayType& type : callback.operands) {
    copies.push_back(copy_operand(type, *buffers++, callback.as_numpy));
    arguments.push_back(copies.back());
  }
  try {
    const OutsideTraces outside;
    const Ref returned = Ref::own(park_on_shutdown([&] {
      return PyObject_Vectorcall(callback.function, arguments.data(), arguments.size(), nullptr);
    }));
    if (!callback.results.empty()) store_results(callback.results, returned, buffers);
  } catch (const PythonError&) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw;
    wrap_exception();
  }
}

void add_callbacks(PyObject* module) {
  PyType_Slot slots[] = {Boxed<HostCallback>::dealloc_slot(),
                         Boxed<HostCallback>::traverse_slot(),
                         {Py_tp_new, slot<create>()},
                         {}};
  callback_type = add_type(module, "spile._native.HostCallback", sizeof(Boxed<HostCallback>),
                           Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE, slots);
}

}  // namespace spile
