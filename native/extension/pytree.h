// Pytrees. A structure is its nodes in preorder, and nothing here recurses on its depth.
#pragma once

#include <vector>

#include "extension/python.h"
#include "extension/small_vector.h"

namespace spile {

enum class NodeKind { kLeaf, kNone, kTuple, kList, kDict, kNamedTuple, kCustom };

struct Node {
  NodeKind kind;
  size_t arity;
  Ref type;  // Null for a leaf.
  Ref data;  // A dict's sorted keys as a tuple, a custom node's own data, or else null.
};

using Nodes = std::span<const Node>;
using NodeList = SmallVector<Node>;
using RefList = SmallVector<Ref>;

NodeKind kind_of(PyTypeObject* type);
void register_node(PyObject* type, PyObject* flatten, PyObject* unflatten);

// Takes one node apart, appending its children.
Node open_node(PyObject* object, RefList& children);

// Appends the nodes and the leaves of `tree`. `is_leaf` may be null.
void flatten(PyObject* tree, PyObject* is_leaf, NodeList& nodes, RefList& leaves);

// Consumes `leaves`, of which there must be the right number.
Ref unflatten(Nodes nodes, std::span<Ref> leaves);

bool same_node(const Node& a, const Node& b);
bool same_structure(Nodes a, Nodes b);
// Leaves out the nodes' data, which need not be hashable.
size_t hash_structure(Nodes nodes);
int traverse_nodes(Nodes nodes, visitproc visit, void* arg);

// Combines a tree from the leaves up: `build(node, results of its children)`.
template <class Build>
Ref fold(Nodes nodes, Build build) {
  struct Open {
    const Node* node;
    size_t first_child;
  };
  SmallVector<Open> open;
  RefList results;
  for (const Node& node : nodes) {
    open.push_back({&node, results.size()});
    while (!open.empty() && results.size() - open.back().first_child == open.back().node->arity) {
      const auto [complete, first_child] = open.pop_back();
      Ref result = build(*complete, std::span(results.data() + first_child, complete->arity));
      results.truncate(first_child);
      results.push_back(std::move(result));
    }
  }
  return results.pop_back();
}

}  // namespace spile
