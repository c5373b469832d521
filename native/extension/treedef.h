// PyTreeDef: the structure of a pytree, as a Python object.
#pragma once

#include "extension/pytree.h"

namespace spile {

struct TreeDef {
  std::vector<Node> nodes;
  size_t num_leaves;

  int traverse(visitproc visit, void* arg) const { return traverse_nodes(nodes, visit, arg); }
};

// Raises TypeError unless `object` is a PyTreeDef.
const TreeDef& as_treedef(PyObject* object);

void add_pytrees(PyObject* module);

}  // namespace spile
