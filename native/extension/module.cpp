// spile._native. Its interface is documented in src/spile/_native.pyi.
#define SPILE_IMPORTS_NUMPY
#include "extension/array.h"
#include "extension/backlog.h"
#include "extension/callback.h"
#include "extension/devices.h"
#include "extension/dispatch.h"
#include "extension/executable.h"
#include "extension/foreign.h"
#include "extension/library.h"
#include "extension/sinks.h"
#include "extension/state.h"
#include "extension/threefry.h"
#include "extension/treedef.h"
#include "products/product.h"
#include "runtime/call.h"
#include "runtime/limits.h"
#include "runtime/threads.h"

namespace spile {
namespace {

Ref py_thread_count(PyObject*, PyObject*) { return integer(thread_count()); }

Ref py_set_thread_count(PyObject*, PyObject* args) {
  int count;
  parse(args, "i:set_thread_count", &count);
  if (count < 1) fail(PyExc_ValueError, "The thread count must be at least 1, and got %d.", count);
  set_thread_count(count);
  return none();
}

Ref py_usable_memory(PyObject*, PyObject*) { return integer(usable_memory()); }

Ref py_cgroup_limits(PyObject*, PyObject* args) {
  const char* root;
  parse(args, "s:cgroup_limits", &root);
  const Quota quota = cgroup_quota(root);
  return Ref::own(Py_BuildValue("(lL)", quota.cpus, static_cast<long long>(quota.bytes)));
}

Ref py_allocation_count(PyObject*, PyObject*) { return integer(allocation_count()); }

// The functions that generated code calls by name, with their addresses.
Ref symbols() {
  Ref table = Ref::own(PyDict_New());
#define SPILE_ADD(name) \
  check(PyDict_SetItemString(table, #name, integer(reinterpret_cast<intptr_t>(name))));
#define SPILE_ADD_PRODUCTS(bytes) \
  SPILE_ADD(spile_product_f32_##bytes) SPILE_ADD(spile_product_f64_##bytes)
  SPILE_FOR_EACH_PRODUCT_WIDTH(SPILE_ADD_PRODUCTS)
  return table;
}

void add_runtime(PyObject* module) {
  static PyMethodDef functions[] = {method<py_thread_count>("thread_count", METH_NOARGS),
                                    method<py_set_thread_count>("set_thread_count", METH_VARARGS),
                                    method<py_allocation_count>("allocation_count", METH_NOARGS),
                                    method<py_usable_memory>("usable_memory", METH_NOARGS),
                                    method<py_cgroup_limits>("cgroup_limits", METH_VARARGS),
                                    {}};
  check(PyModule_AddFunctions(module, functions));
  RefList names;
  for (const char* name : kRoutineNames) names.push_back(Ref::own(PyUnicode_FromString(name)));
  check(PyModule_AddObjectRef(module, "ROUTINES", make_tuple(names)));
  check(PyModule_AddObjectRef(module, "SYMBOLS", symbols()));
  check(PyModule_AddObjectRef(module, "RUN_ROUTINE",
                              integer(reinterpret_cast<intptr_t>(run_routine))));
}

Ref create_module() {
  static PyModuleDef definition = {
      PyModuleDef_HEAD_INIT, "spile._native", nullptr, -1, {}, {}, {}, {}, {}};
  check(PyArray_ImportNumPyAPI());
  Ref module = Ref::own(PyModule_Create(&definition));
  for (auto add : {add_state, add_layout, add_arrays, add_pytrees, add_callbacks, add_executables,
                   add_dispatch, add_devices, add_sinks, add_threefry, add_runtime, add_backlog,
                   add_foreign_calls, add_library}) {
    add(module);
  }
  return module;
}

}  // namespace
}  // namespace spile

PyMODINIT_FUNC PyInit__native() { return spile::Boundary<spile::create_module>::enter(); }
