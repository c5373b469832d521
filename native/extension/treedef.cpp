#include "extension/treedef.h"

#include <algorithm>

namespace spile {
namespace {

PyTypeObject* treedef_type;

const TreeDef& self_of(PyObject* self) { return Boxed<TreeDef>::of(self); }

Ref make_treedef(std::vector<Node> nodes) {
  const size_t leaves = std::ranges::count(nodes, NodeKind::kLeaf, &Node::kind);
  return Boxed<TreeDef>::make(treedef_type, {std::move(nodes), leaves});
}

Ref or_none(const Ref& object) { return object ? object : none(); }

template <class... Args>
Ref format(const char* pattern, Args... args) {
  return Ref::own(PyUnicode_FromFormat(pattern, args...));
}

Ref format_node(const Node& node, std::span<Ref> children) {
  if (node.kind == NodeKind::kLeaf) return format("*");
  if (node.kind == NodeKind::kNone) return format("None");
  if (node.kind == NodeKind::kDict) {
    for (size_t i = 0; i < node.arity; ++i) {
      children[i] = format("%R: %U", items(node.data)[i], children[i].get());
    }
  }
  const Ref inner = Ref::own(PyUnicode_Join(format(", "), make_list(children)));
  if (node.kind == NodeKind::kTuple) return format(node.arity == 1 ? "(%U,)" : "(%U)", inner.get());
  if (node.kind == NodeKind::kList) return format("[%U]", inner.get());
  if (node.kind == NodeKind::kDict) return format("{%U}", inner.get());
  const Ref name = attribute(node.type, "__name__");
  if (node.kind == NodeKind::kNamedTuple) {
    return format("CustomNode(namedtuple[%S], [%U])", name.get(), inner.get());
  }
  return format("CustomNode(%S[%R], [%U])", name.get(), node.data.get(), inner.get());
}

Ref repr(PyObject* self) {
  return format("PyTreeDef(%U)", fold(self_of(self).nodes, format_node).get());
}

Py_hash_t hash(PyObject* self) { return Py_hash_t(hash_structure(self_of(self).nodes) >> 1); }

Ref compare(PyObject* self, PyObject* other, int operation) {
  if (!Py_IS_TYPE(other, treedef_type) || (operation != Py_EQ && operation != Py_NE)) {
    return Ref::share(Py_NotImplemented);
  }
  return boolean(same_structure(self_of(self).nodes, self_of(other).nodes) == (operation == Py_EQ));
}

Ref num_leaves(PyObject* self, void*) { return integer(self_of(self).num_leaves); }

Ref num_nodes(PyObject* self, void*) { return integer(self_of(self).nodes.size()); }

Ref py_unflatten(PyObject* self, PyObject* iterable) {
  const TreeDef& tree = self_of(self);
  const Ref given = to_tuple(iterable);
  const size_t count = items(given).size();
  if (count != tree.num_leaves) {
    fail(PyExc_ValueError, "Too %s leaves for PyTreeDef; expected %zu, got %zu",
         count < tree.num_leaves ? "few" : "many", tree.num_leaves, count);
  }
  RefList leaves;
  for (PyObject* leaf : items(given)) leaves.push_back(Ref::share(leaf));
  return unflatten(tree.nodes, leaves);
}

[[noreturn]] void fail_mismatch(const Node& expected, const Node& found, PyObject* object) {
  const char* name = expected.kind == NodeKind::kTuple  ? "Tuple"
                     : expected.kind == NodeKind::kList ? "List"
                                                        : "Custom node";
  if (expected.type != found.type) {
    if (expected.kind == NodeKind::kNone) {
      fail(PyExc_ValueError,
           "Expected None, got %R. None is a node with no children; to treat it as a leaf, pass "
           "is_leaf=lambda x: x is None.",
           object);
    }
    fail(PyExc_ValueError, "Expected %S, got %R.", attribute(expected.type, "__name__").get(),
         object);
  }
  if (expected.kind == NodeKind::kDict) {
    fail(PyExc_ValueError, "Dict key mismatch; expected keys: %R; present keys: %R.",
         Ref::own(PySequence_List(expected.data)).get(),
         Ref::own(PySequence_List(found.data)).get());
  }
  if (expected.arity != found.arity) {
    fail(PyExc_ValueError, "%s arity mismatch: %zu != %zu; value: %R.", name, found.arity,
         expected.arity, object);
  }
  fail(PyExc_ValueError, "Mismatch custom node data: %R != %R; value: %R.",
       or_none(expected.data).get(), or_none(found.data).get(), object);
}

Ref flatten_up_to(PyObject* self, PyObject* tree) {
  RefList pending, subtrees;
  pending.push_back(Ref::share(tree));
  for (const Node& expected : self_of(self).nodes) {
    Ref object = pending.pop_back();
    if (expected.kind == NodeKind::kLeaf) {
      subtrees.push_back(std::move(object));
      continue;
    }
    const Node found = open_node(object, pending);
    if (!same_node(expected, found)) fail_mismatch(expected, found, object);
    std::reverse(pending.end() - found.arity, pending.end());
  }
  return make_list(subtrees);
}

Ref children(PyObject* self, PyObject*) {
  const std::vector<Node>& nodes = self_of(self).nodes;
  RefList result;
  for (auto start = nodes.begin() + 1, end = start; start != nodes.end(); start = end) {
    for (size_t missing = 1; missing; ++end) missing += end->arity - 1;
    result.push_back(make_treedef({start, end}));
  }
  return make_list(result);
}

Ref compose(PyObject* self, PyObject* inner) {
  const std::vector<Node>& inner_nodes = as_treedef(inner).nodes;
  std::vector<Node> nodes;
  for (const Node& node : self_of(self).nodes) {
    if (node.kind == NodeKind::kLeaf) {
      nodes.insert(nodes.end(), inner_nodes.begin(), inner_nodes.end());
    } else {
      nodes.push_back(node);
    }
  }
  return make_treedef(std::move(nodes));
}

Ref node_data(PyObject* self, PyObject*) {
  const Node& root = self_of(self).nodes[0];
  if (root.kind == NodeKind::kLeaf) return none();
  if (root.kind == NodeKind::kDict) return pack(root.type, Ref::own(PySequence_List(root.data)));
  return pack(root.type, or_none(root.data));
}

Ref reduce(PyObject* self, PyObject*) {
  RefList records;
  for (const Node& node : self_of(self).nodes) {
    records.push_back(pack(or_none(node.type), or_none(node.data), integer(node.arity)));
  }
  return pack(reinterpret_cast<PyObject*>(treedef_type), pack(make_list(records)));
}

Node parse_node(PyObject* record) {
  PyObject *type, *data;
  Py_ssize_t arity;
  const Ref fields = to_tuple(record);
  parse(fields, "OOn:PyTreeDef", &type, &data, &arity);
  if (type == Py_None && arity == 0) return {NodeKind::kLeaf, 0, {}, {}};
  const NodeKind kind =
      PyType_Check(type) ? kind_of(reinterpret_cast<PyTypeObject*>(type)) : NodeKind::kLeaf;
  if (kind == NodeKind::kLeaf) fail(PyExc_ValueError, "%R is not a registered pytree node.", type);
  Node node{kind, size_t(arity), Ref::share(type), {}};
  if (kind == NodeKind::kCustom) node.data = Ref::share(data);
  if (kind == NodeKind::kDict) node.data = to_tuple(data);
  if (!std::in_range<uint32_t>(arity) || (kind == NodeKind::kNone && arity) ||
      (kind == NodeKind::kDict && items(node.data).size() != node.arity)) {
    fail(PyExc_ValueError, "A pytree node of %R cannot have %zd children.", type, arity);
  }
  return node;
}

Ref from_records(PyTypeObject*, PyObject* args, PyObject* kwargs) {
  static const char* names[] = {"nodes", nullptr};
  PyObject* iterable;
  parse(args, kwargs, "O:PyTreeDef", names, &iterable);
  const Ref records = to_tuple(iterable);
  std::vector<Node> nodes;
  size_t missing = 1;
  for (auto record = items(records).begin(); missing && record != items(records).end(); ++record) {
    missing += nodes.emplace_back(parse_node(*record)).arity - 1;
  }
  if (missing || nodes.size() != items(records).size()) {
    fail(PyExc_ValueError, "These nodes do not form one tree: %R.", records.get());
  }
  return make_treedef(std::move(nodes));
}

Ref py_flatten(PyObject*, PyObject* args, PyObject* kwargs) {
  static const char* names[] = {"tree", "is_leaf", nullptr};
  PyObject *tree, *is_leaf = Py_None;
  parse(args, kwargs, "O|O:flatten", names, &tree, &is_leaf);
  NodeList nodes;
  RefList leaves;
  flatten(tree, is_leaf == Py_None ? nullptr : is_leaf, nodes, leaves);
  return pack(make_list(leaves),
              make_treedef({std::move_iterator(nodes.begin()), std::move_iterator(nodes.end())}));
}

Ref py_open_node(PyObject*, PyObject* object) {
  RefList children;
  const Node node = open_node(object, children);
  return node.kind == NodeKind::kLeaf ? none() : pack(make_list(children), or_none(node.data));
}

Ref treedef_tuple(PyObject*, PyObject* iterable) {
  const Ref children = to_tuple(iterable);
  std::vector<Node> nodes{{NodeKind::kTuple, items(children).size(), Ref::share(&PyTuple_Type), {}}};
  for (PyObject* child : items(children)) {
    std::ranges::copy(as_treedef(child).nodes, std::back_inserter(nodes));
  }
  return make_treedef(std::move(nodes));
}

Ref py_register_node(PyObject*, PyObject* args) {
  PyObject *type, *flatten, *unflatten;
  parse(args, "O!OO:register_node", &PyType_Type, &type, &flatten, &unflatten);
  register_node(type, flatten, unflatten);
  return none();
}

}  // namespace

const TreeDef& as_treedef(PyObject* object) {
  if (!Py_IS_TYPE(object, treedef_type)) {
    fail(PyExc_TypeError, "Expected a PyTreeDef, and got %R.", Py_TYPE(object));
  }
  return self_of(object);
}

void add_pytrees(PyObject* module) {
  static PyGetSetDef properties[] = {
      property<num_leaves>("num_leaves"), property<num_nodes>("num_nodes"), {}};
  static PyMethodDef methods[] = {method<py_unflatten>("unflatten", METH_O),
                                  method<flatten_up_to>("flatten_up_to", METH_O),
                                  method<children>("children", METH_NOARGS),
                                  method<compose>("compose", METH_O),
                                  method<node_data>("node_data", METH_NOARGS),
                                  method<reduce>("__reduce__", METH_NOARGS),
                                  {}};
  static char doc[] =
      "The containers of a pytree, without its leaves. It can be compared and hashed.\n\n"
      "`tree.flatten` and `tree.structure` give one, and its `unflatten` fills it with leaves.";
  PyType_Slot slots[] = {Boxed<TreeDef>::dealloc_slot(),
                         Boxed<TreeDef>::traverse_slot(),
                         {Py_tp_doc, doc},
                         {Py_tp_new, slot<from_records>()},
                         {Py_tp_repr, slot<repr>()},
                         {Py_tp_hash, slot<hash>()},
                         {Py_tp_richcompare, slot<compare>()},
                         {Py_tp_getset, properties},
                         {Py_tp_methods, methods},
                         {}};
  treedef_type = add_type(module, "spile._native.PyTreeDef", sizeof(Boxed<TreeDef>),
                          Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE, slots);

  static PyMethodDef functions[] = {method<py_flatten>("flatten", METH_VARARGS | METH_KEYWORDS),
                                    method<py_open_node>("open_node", METH_O),
                                    method<treedef_tuple>("treedef_tuple", METH_O),
                                    method<py_register_node>("register_node", METH_VARARGS),
                                    {}};
  check(PyModule_AddFunctions(module, functions));
}

}  // namespace spile
