// spile._native. Its interface is documented in src/spile/_native.pyi.
#define SPILE_IMPORTS_NUMPY
#include "extension/array.h"
#include "extension/state.h"
#include "extension/treedef.h"

namespace spile {
namespace {

Ref create_module() {
  static PyModuleDef definition = {
      PyModuleDef_HEAD_INIT, "spile._native", nullptr, -1, nullptr, nullptr, nullptr, nullptr, nullptr};
  check(PyArray_ImportNumPyAPI());
  Ref module = Ref::own(PyModule_Create(&definition));
  for (auto add : {add_state, add_layout, add_arrays, add_pytrees}) add(module);
  return module;
}

}  // namespace
}  // namespace spile

PyMODINIT_FUNC PyInit__native() { return spile::Boundary<spile::create_module>::enter(); }
