#include "extension/pytree.h"

#include <algorithm>
#include <unordered_map>

namespace spile {
namespace {

constexpr size_t kMostNodes = 1 << 24;

// Entries are never removed, so their references are never released.
struct Registration {
  PyObject* flatten;
  PyObject* unflatten;
};
std::unordered_map<PyTypeObject*, Registration> registry;

void append(Objects objects, RefList& list) {
  for (PyObject* object : objects) list.push_back(Ref::share(object));
}

Ref open_dict(PyObject* dict, RefList& children) {
  const Ref keys = Ref::own(PyDict_Keys(dict));
  if (PyList_Sort(keys) < 0) {
    if (!PyErr_ExceptionMatches(PyExc_TypeError)) throw PythonError{};
    PyErr_Clear();
    fail(PyExc_ValueError,
         "Comparator raised exception while sorting pytree dictionary keys: %R. Use keys of one "
         "type, or an OrderedDict.",
         keys.get());
  }
  Ref sorted = Ref::own(PyList_AsTuple(keys));
  for (PyObject* key : items(sorted)) children.push_back(Ref::own(PyObject_GetItem(dict, key)));
  return sorted;
}

Ref open_custom(PyObject* object, RefList& children) {
  const Ref parts = to_tuple(call(registry.at(Py_TYPE(object)).flatten, object));
  if (items(parts).size() != 2) {
    fail(PyExc_ValueError, "The flatten function of %R must return (children, data), and gave %R.",
         Py_TYPE(object), parts.get());
  }
  append(items(to_tuple(items(parts)[0])), children);
  return Ref::share(items(parts)[1]);
}

Ref close_node(const Node& node, std::span<Ref> children) {
  switch (node.kind) {
    case NodeKind::kTuple:
      return make_tuple(children);
    case NodeKind::kList:
      return make_list(children);
    case NodeKind::kNamedTuple:
      return Ref::own(PyObject_Call(node.type, make_tuple(children), nullptr));
    case NodeKind::kCustom:
      return call(registry.at(node.type.as<PyTypeObject>()).unflatten, node.data,
                  make_tuple(children));
    case NodeKind::kDict: {
      Ref dict = Ref::own(PyDict_New());
      for (size_t i = 0; i < node.arity; ++i) {
        check(PyDict_SetItem(dict, items(node.data)[i], children[i]));
      }
      return dict;
    }
    default:
      return none();
  }
}

bool same_data(PyObject* a, PyObject* b) {
  const int result = a == b ? 1 : PyObject_RichCompareBool(a, b, Py_EQ);
  if (result < 0 && PyErr_ExceptionMatches(PyExc_ValueError)) {
    PyErr_Clear();
    fail(PyExc_ValueError,
         "The data of two pytree nodes cannot be compared with ==: %R and %R. Make arrays children "
         "of the node, rather than its metadata.",
         a, b);
  }
  return check(result);
}

}  // namespace

NodeKind kind_of(PyTypeObject* type) {
  if (type == &PyTuple_Type) return NodeKind::kTuple;
  if (type == &PyList_Type) return NodeKind::kList;
  if (type == &PyDict_Type) return NodeKind::kDict;
  if (type == Py_TYPE(Py_None)) return NodeKind::kNone;
  if (registry.contains(type)) return NodeKind::kCustom;
  if (PyType_FastSubclass(type, Py_TPFLAGS_TUPLE_SUBCLASS)) {
    static PyObject* const fields = PyUnicode_InternFromString("_fields");
    if (PyObject_HasAttr(reinterpret_cast<PyObject*>(type), fields)) return NodeKind::kNamedTuple;
  }
  return NodeKind::kLeaf;
}

void register_node(PyObject* type, PyObject* flatten, PyObject* unflatten) {
  auto* node_type = reinterpret_cast<PyTypeObject*>(type);
  const NodeKind kind = kind_of(node_type);
  if (kind != NodeKind::kLeaf && kind != NodeKind::kNamedTuple) {
    fail(PyExc_ValueError, "Duplicate custom PyTreeDef type registration for %R.", type);
  }
  Py_INCREF(type);
  registry[node_type] = {Py_NewRef(flatten), Py_NewRef(unflatten)};
}

Node open_node(PyObject* object, RefList& children) {
  Node node{kind_of(Py_TYPE(object)), 0, {}, {}};
  if (node.kind == NodeKind::kLeaf) return node;
  node.type = Ref::share(Py_TYPE(object));
  const size_t before = children.size();
  if (node.kind == NodeKind::kDict) {
    node.data = open_dict(object, children);
  } else if (node.kind == NodeKind::kCustom) {
    node.data = open_custom(object, children);
  } else if (node.kind != NodeKind::kNone) {
    append({PySequence_Fast_ITEMS(object), size_t(Py_SIZE(object))}, children);
  }
  node.arity = children.size() - before;
  return node;
}

void flatten(PyObject* tree, PyObject* is_leaf, NodeList& nodes, RefList& leaves) {
  RefList pending;
  SmallVector<size_t> ancestors;  // For each, the size of `pending` without its children.
  pending.push_back(Ref::share(tree));
  while (!pending.empty()) {
    while (!ancestors.empty() && ancestors.back() == pending.size()) ancestors.pop_back();
    Ref object = pending.pop_back();
    const size_t rest = pending.size();
    const bool stop = is_leaf && truth(call(is_leaf, object));
    nodes.push_back(stop ? Node{NodeKind::kLeaf, 0, {}, {}} : open_node(object, pending));
    if (nodes.back().kind == NodeKind::kLeaf) leaves.push_back(std::move(object));
    if (nodes.back().arity == 0) continue;
    if (nodes.size() + pending.size() > kMostNodes) {
      fail(PyExc_ValueError,
           "A pytree has more than 16,777,216 nodes, counting a shared one each time it appears. "
           "Keep that many numbers in an array.");
    }
    std::reverse(pending.begin() + rest, pending.end());
    ancestors.push_back(rest);
    if (ancestors.size() > size_t(Py_GetRecursionLimit())) {
      fail(PyExc_RecursionError,
           "A pytree is nested more deeply than the recursion limit. Check whether it contains "
           "itself, or raise the limit with sys.setrecursionlimit.");
    }
  }
}

Ref unflatten(Nodes nodes, std::span<Ref> leaves) {
  if (nodes[0].kind == NodeKind::kLeaf) return std::move(leaves[0]);
  auto next_leaf = leaves.begin();
  return fold(nodes, [&](const Node& node, std::span<Ref> children) {
    return node.kind == NodeKind::kLeaf ? std::move(*next_leaf++) : close_node(node, children);
  });
}

bool same_node(const Node& a, const Node& b) {
  return a.kind == b.kind && a.arity == b.arity && a.type == b.type && same_data(a.data, b.data);
}

bool same_structure(Nodes a, Nodes b) { return std::ranges::equal(a, b, same_node); }

size_t hash_structure(Nodes nodes) {
  size_t hash = 0;
  for (const Node& node : nodes) {
    hash = mix_hash(hash, reinterpret_cast<size_t>(node.type.get()) + node.arity + 1);
  }
  return hash;
}

int traverse_nodes(Nodes nodes, visitproc visit, void* arg) {
  for (const Node& node : nodes) {
    Py_VISIT(node.type.get());
    Py_VISIT(node.data.get());
  }
  return 0;
}

}  // namespace spile
