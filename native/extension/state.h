// What Python hands to the extension, and what each thread is in the middle of.
#pragma once

#include "extension/python.h"

namespace spile {

// See `install` in _native.pyi. Null until installed.
struct Hooks {
  PyObject* eager_trace;
  PyObject* internal_prefix;
  PyObject* runtime_error;
  PyObject* blas_path;
  PyObject* reference_type;
};
extern Hooks hooks;

// Whether no transformation is running on this thread.
bool is_eager();

// Whether values are computed as the program goes: eagerly, or under derivatives and maps alone.
bool runs_at_once();

// Makes `trace` current, and returns the one that was. Null stands for the eager trace.
Ref swap_trace(Ref trace);

// Makes the eager trace current for a scope.
class OutsideTraces {
 public:
  OutsideTraces() : outer_(swap_trace({})) {}
  ~OutsideTraces() { swap_trace(std::move(outer_)); }

 private:
  Ref outer_;
};

// A borrowed reference.
PyObject* current_settings();

bool x64_enabled();
bool has_default_device();
bool has_checks();

void add_state(PyObject* module);

}  // namespace spile
