"""Mapping over the leaves of pytrees, and changing their structure."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from spile import _native
from spile._impl.base.pytrees.nodes import (
    is_tree_node,
)
from spile._impl.base.source import explain
from spile._native import PyTreeDef

IsLeaf = Callable[..., bool] | None

tree_flatten = _native.flatten
treedef_tuple = _native.treedef_tuple


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The tree with this structure and these leaves."""
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves from left to right, with dicts in the order of their sorted keys."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The tree without its leaves."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `f` to each leaf of `tree`, and to whatever lies at the same place in `rest`."""
    leaves, treedef = tree_flatten(tree, is_leaf)
    columns = [treedef.flatten_up_to(other) for other in rest]
    return treedef.unflatten([f(*row) for row in zip(leaves, *columns)])


_MISSING: Any = object()


def tree_reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _MISSING,
    is_leaf: IsLeaf = None,
) -> Any:
    """Fold `function` over the leaves, from the left."""
    start = () if initializer is _MISSING else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


def tree_reduce_associative(
    operation: Callable[[Any, Any], Any],
    tree: Any,
    *,
    identity: Any = _MISSING,
    is_leaf: IsLeaf = None,
) -> Any:
    """Combine the leaves in a balanced tree of calls. With no leaves the result is `identity`."""

    def combine(values: list[Any]) -> Any:
        half = len(values) // 2
        return operation(combine(values[:half]), combine(values[half:])) if half else values[0]

    leaves = tree_leaves(tree, is_leaf)
    if not leaves and identity is _MISSING:
        raise TypeError(explain("A tree with no leaves cannot be reduced.", "Pass `identity`."))
    return combine(leaves) if leaves else identity


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def broadcast_prefix(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """For each leaf of `full_tree`, the leaf of `prefix_tree` that lies above it."""
    leaves, treedef = tree_flatten(prefix_tree, is_leaf)
    counts = [tree_structure(subtree).num_leaves for subtree in treedef.flatten_up_to(full_tree)]
    return [leaf for leaf, count in zip(leaves, counts) for _ in range(count)]


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Repeat the leaves of `prefix_tree` to fill the structure of `full_tree`."""
    return tree_structure(full_tree).unflatten(broadcast_prefix(prefix_tree, full_tree, is_leaf))


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn an outer tree of inner trees inside out. With None, the inner structure is inferred."""
    leaves, treedef = tree_flatten(pytree_to_transpose)
    if inner_treedef is None:
        inner_treedef = tree_structure(outer_treedef.flatten_up_to(pytree_to_transpose)[0])
    width = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * width:
        problem = f"Mismatch: {treedef} is not {outer_treedef.compose(inner_treedef)}."
        raise TypeError(explain(problem, "Give every inner tree the same structure."))
    return inner_treedef.unflatten(outer_treedef.unflatten(leaves[i::width]) for i in range(width))


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures directly below the root."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the root has no children, which is true of empty containers too."""
    return treedef.num_nodes == 1


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether every item is a leaf."""
    return all((is_leaf and is_leaf(x)) or not is_tree_node(type(x)) for x in iterable)
