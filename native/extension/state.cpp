#include "extension/state.h"

namespace spile {

Hooks hooks{};

namespace {

// Strong references without destructors, since a thread ends after it has given up the GIL. Both
// are set only for the length of a block, so they are null again by then.
thread_local PyObject* thread_trace = nullptr;
thread_local PyObject* thread_settings = nullptr;
PyObject* global_settings = nullptr;

Ref install(PyObject*, PyObject* args, PyObject* kwargs) {
  static const char* names[] = {"eager_trace", "internal_prefix", "runtime_error", "blas_path",
                                "reference_type", nullptr};
  Hooks given{};
  parse(args, kwargs, "|$OUOOO:install", names, &given.eager_trace, &given.internal_prefix,
        &given.runtime_error, &given.blas_path, &given.reference_type);
  for (auto hook : {&Hooks::eager_trace, &Hooks::internal_prefix, &Hooks::runtime_error,
                    &Hooks::blas_path, &Hooks::reference_type}) {
    if (given.*hook) Py_XSETREF(hooks.*hook, Py_NewRef(given.*hook));
  }
  return none();
}

Ref or_eager(Ref trace) {
  if (trace) return trace;
  return hooks.eager_trace ? Ref::share(hooks.eager_trace) : none();
}

Ref py_current_trace(PyObject*, PyObject*) { return or_eager(Ref::share(thread_trace)); }

Ref py_swap_trace(PyObject*, PyObject* trace) {
  return or_eager(swap_trace(trace == hooks.eager_trace ? Ref() : Ref::share(trace)));
}

Ref py_settings(PyObject*, PyObject*) { return Ref::share(current_settings()); }

Ref set_global_settings(PyObject*, PyObject* settings) {
  Py_XSETREF(global_settings, Py_NewRef(settings));
  return none();
}

Ref set_thread_settings(PyObject*, PyObject* settings) {
  Py_XSETREF(thread_settings, settings == Py_None ? nullptr : Py_NewRef(settings));
  return none();
}

bool is_internal(PyCodeObject* code) {
  return hooks.internal_prefix &&
         check(PyUnicode_Tailmatch(code->co_filename, hooks.internal_prefix, 0, PY_SSIZE_T_MAX, -1));
}

Ref user_frame(PyObject*, PyObject*) {
  Ref frame = Ref::share(PyEval_GetFrame());
  while (frame) {
    Ref code = Ref::own(PyFrame_GetCode(frame.as<PyFrameObject>()));
    if (!is_internal(code.as<PyCodeObject>())) {
      return pack(code, integer(PyFrame_GetLasti(frame.as<PyFrameObject>())));
    }
    PyFrameObject* outer = PyFrame_GetBack(frame.as<PyFrameObject>());
    if (!outer && !PyErr_Occurred()) break;
    frame = Ref::own(outer);
  }
  return none();
}

}  // namespace

bool is_eager() { return thread_trace == nullptr; }

bool runs_at_once() {
  static PyObject* const name = PyUnicode_InternFromString("runs_at_once");
  return is_eager() || truth(Ref::own(PyObject_GetAttr(thread_trace, name)));
}

Ref swap_trace(Ref trace) {
  PyObject* previous = std::exchange(thread_trace, trace.release());
  return previous ? Ref::own(previous) : Ref();
}

PyObject* current_settings() {
  return thread_settings ? thread_settings : global_settings ? global_settings : Py_None;
}

namespace {

// Whether an option is true, remembered for as long as the settings stay the same.
template <const char* kName>
bool is_set() {
  static PyObject* last_settings = nullptr;
  static bool last_answer = false;
  PyObject* settings = current_settings();
  if (settings != last_settings) {
    last_answer = truth(attribute(settings, kName));
    Py_XSETREF(last_settings, Py_NewRef(settings));
  }
  return last_answer;
}

constexpr char kEnableX64[] = "enable_x64", kDefaultDevice[] = "default_device";
constexpr char kChecks[] = "spile_checks", kDebugNans[] = "debug_nans", kDebugInfs[] = "debug_infs";

}  // namespace

bool x64_enabled() { return is_set<kEnableX64>(); }
bool has_default_device() { return is_set<kDefaultDevice>(); }
bool has_checks() { return is_set<kChecks>() || is_set<kDebugNans>() || is_set<kDebugInfs>(); }

void add_state(PyObject* module) {
  static PyMethodDef functions[] = {
      method<install>("install", METH_VARARGS | METH_KEYWORDS),
      method<py_current_trace>("current_trace", METH_NOARGS),
      method<py_swap_trace>("swap_trace", METH_O),
      method<py_settings>("settings", METH_NOARGS),
      method<set_global_settings>("set_global_settings", METH_O),
      method<set_thread_settings>("set_thread_settings", METH_O),
      method<user_frame>("user_frame", METH_NOARGS),
      {}};
  check(PyModule_AddFunctions(module, functions));
}

}  // namespace spile
