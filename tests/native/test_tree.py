import collections
import dataclasses
import functools
import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

from spile import tree, tree_util

Point = collections.namedtuple("Point", "x y")


@tree_util.register_pytree_node_class
@dataclasses.dataclass
class Box:
    content: object
    label: object = None

    def tree_flatten(self):
        return [self.content], self.label

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls(*children, label)


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = tree.static(default="dense")


# Each tree has the leaves 1, 2, ... in order. The texts and the paths are those that JAX gives.
TREES = [
    (1, "*", [""]),
    (None, "None", []),
    (((), [1], (2,)), "((), [*], (*,))", ["[1][0]", "[2][0]"]),
    ({"b": 2, "a": [None, 1]}, "{'a': [None, *], 'b': *}", ["['a'][1]", "['b']"]),
    (Point(1, 2), "CustomNode(namedtuple[Point], [*, *])", [".x", ".y"]),
    (
        collections.OrderedDict(b=1, a=2),
        "CustomNode(OrderedDict[('b', 'a')], [*, *])",
        ["['b']", "['a']"],
    ),
    (
        collections.defaultdict(list, b=2, a=1),
        "CustomNode(defaultdict[(<class 'list'>, ('a', 'b'))], [*, *])",
        ["['a']", "['b']"],
    ),
    (Box(1, ["unhashable"]), "CustomNode(Box[['unhashable']], [*])", ["[<flat index 0>]"]),
    (Layer(1), "CustomNode(Layer[('dense',)], [*])", [".weight"]),
]


@pytest.mark.parametrize(("value", "text", "paths"), TREES)
def test_round_trip(value, text, paths):
    leaves, treedef = tree.flatten(value)
    assert leaves == list(range(1, len(paths) + 1))
    assert repr(treedef) == f"PyTreeDef({text})"
    rebuilt = tree.unflatten(treedef, iter(leaves))
    assert rebuilt == value and type(rebuilt) is type(value)

    pairs, with_paths = tree.flatten_with_path(value)
    assert [(tree_util.keystr(path), leaf) for path, leaf in pairs] == list(zip(paths, leaves))
    for same in (with_paths, pickle.loads(pickle.dumps(treedef))):
        assert same == treedef and hash(same) == hash(treedef)
    assert sum(tree.structure(other) == treedef for other, _, _ in TREES) == 1


def test_is_leaf_is_asked_about_the_root_and_about_none():
    assert tree.leaves([1], is_leaf=lambda x: True) == [[1]]
    assert tree.leaves([None, 1], is_leaf=lambda x: x is None) == [None, 1]
    deep = tree.leaves_with_path([[1]], lambda path, x: len(path) == 1, is_leaf_takes_path=True)
    assert deep == [((tree_util.SequenceKey(0),), [1])]


def test_structures_combine():
    pair, named = tree.structure((0, [0])), tree.structure({"a": 0})
    assert pair.compose(named) == tree.structure(({"a": 0}, [{"a": 0}]))
    assert tree_util.treedef_tuple(pair.children()) == pair
    assert named.node_data() == (dict, ["a"])
    assert tree.transpose(pair, None, ({"a": 1}, [{"a": 2}])) == {"a": (1, [2])}
    assert tree.broadcast((1, 2), ([0, 0], None)) == ([1, 1], None)
    assert tree.map(lambda x, y: (x, y), [1], [[2, 3]]) == [(1, [2, 3])]
    assert tree.reduce(lambda x, y: x - y, [1, (2,)], 10) == 7
    assert tree.reduce_associative(lambda x, y: f"({x}{y})", list("abcd")) == "((ab)(cd))"


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([1], (1,), "Expected list"),
        ((1,), (1, 2), "Tuple arity mismatch"),
        ({"a": 1}, {"b": 1}, "Dict key mismatch"),
        (None, 1, "Expected None"),
        (Box(1, "a"), Box(1, "b"), "Mismatch custom node data"),
        (Box(1, np.ones(2)), Box(1, np.ones(2)), "cannot be compared"),
        ({1: 0, "a": 0}, None, "sorting pytree dictionary keys"),
    ],
)
def test_mismatches_are_explained(first, second, message):
    with pytest.raises(ValueError, match=message):
        tree.map(lambda *_: 0, first, second)


def test_bad_structures_are_refused():
    with pytest.raises(ValueError, match="Too few leaves"):
        tree.structure([0, 0]).unflatten([1])
    with pytest.raises(ValueError, match="Duplicate"):
        tree_util.register_static(Box)
    leaf = (None, None, 0)
    for nodes in ([], [leaf, leaf], [(list, None, 1)], [(dict, (), 1), leaf], [(int, None, 0)]):
        with pytest.raises(ValueError, match="node"):
            tree_util.PyTreeDef(nodes)


def test_depth_is_bounded_by_the_recursion_limit_and_not_by_the_stack():
    cycle = []
    cycle.append(cycle)
    with pytest.raises(RecursionError):
        tree.leaves(cycle)

    deep = functools.reduce(lambda inner, _: [inner], range(300_000), 1)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10**6)
    try:
        assert tree.leaves(tree.map(lambda x: x + 1, deep)) == [2]
    finally:
        sys.setrecursionlimit(limit)


def test_a_container_may_change_while_it_is_flattened():
    values = [[1], [2], [3]]
    assert tree.leaves(values, is_leaf=lambda x: x == [1] and values.clear()) == [1, 2, 3]


def test_a_cycle_through_a_structure_is_collected():
    label = Box(None)
    label.content = tree.structure(Box(1, label))
    reference = weakref.ref(label)
    del label
    gc.collect()
    assert reference() is None


def test_partial_keeps_the_arguments_of_an_inner_partial_out_of_its_leaves():
    function = tree_util.Partial(functools.partial(lambda a, b, c: (a, b, c), 1), 2, c=3)
    assert tree.map(lambda x: -x, function)() == (1, -2, -3)
