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


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """Take a pytree apart into its leaves and its structure.

    Args:
        tree: A pytree: nested tuples, lists, dicts and registered classes. Anything else is a leaf.
        is_leaf: A function that returns True for containers that are to count as leaves.

    Returns:
        A list of the leaves, and a `PyTreeDef` from which `unflatten` builds such a tree again.

    Examples:
        >>> jax.tree.flatten({"a": 1, "b": (2, 3)})
        ([1, 2, 3], PyTreeDef({'a': *, 'b': (*, *)}))
    """
    return _native.flatten(tree, is_leaf)


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple whose elements have these structures."""
    return _native.treedef_tuple(treedefs)


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """Build a pytree from a structure and leaves. It undoes `flatten`.

    Args:
        treedef: A structure, from `flatten` or `structure`.
        leaves: As many values as the structure has leaves.

    Returns:
        The tree.

    Examples:
        >>> leaves, treedef = jax.tree.flatten({"a": 1, "b": (2, 3)})
        >>> jax.tree.unflatten(treedef, [10 * leaf for leaf in leaves])
        {'a': 10, 'b': (20, 30)}
    """
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """List the leaves of a pytree. None is an empty container, and not a leaf.

    Args:
        tree: A pytree: nested tuples, lists, dicts and registered classes. Anything else is a leaf.
        is_leaf: A function that returns True for containers that are to count as leaves.

    Returns:
        The leaves from left to right, with dicts in the order of their sorted keys.

    Examples:
        >>> jax.tree.leaves({"b": (2, 3), "a": 1, "c": None})
        [1, 2, 3]
    """
    return _native.flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """Describe the containers of a pytree, without its leaves.

    Args:
        tree: A pytree: nested tuples, lists, dicts and registered classes. Anything else is a leaf.
        is_leaf: A function that returns True for containers that are to count as leaves.

    Returns:
        A `PyTreeDef`, which can be compared, hashed, and passed to `unflatten`.

    Examples:
        >>> jax.tree.structure({"a": 1, "b": (2, 3)})
        PyTreeDef({'a': *, 'b': (*, *)})
    """
    return _native.flatten(tree, is_leaf)[1]


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply a function to each leaf of a pytree.

    Args:
        f: A function that takes one leaf from each tree.
        tree: A pytree: nested tuples, lists, dicts and registered classes. Anything else is a leaf.
        *rest: More trees of the same structure. Where `tree` has a leaf, they may have a whole
            subtree.
        is_leaf: A function that returns True for containers that are to count as leaves.

    Returns:
        A tree with the structure of `tree`, which holds the results.

    Examples:
        >>> jax.tree.map(lambda w, g: w - 0.5 * g, {"a": 1.0, "b": [2.0]}, {"a": 2.0, "b": [1.0]})
        {'a': 0.0, 'b': [1.5]}
    """
    leaves, treedef = _native.flatten(tree, is_leaf)
    columns = [treedef.flatten_up_to(other) for other in rest]
    return treedef.unflatten([f(*row) for row in zip(leaves, *columns)])


_MISSING: Any = object()


def tree_reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _MISSING,
    is_leaf: IsLeaf = None,
) -> Any:
    """Combine the leaves of a pytree into one value, from left to right.

    Args:
        function: A function of the result so far and the next leaf.
        tree: A pytree: nested tuples, lists, dicts and registered classes. Anything else is a leaf.
        initializer: The value to start from, by default the first leaf.
        is_leaf: A function that returns True for containers that are to count as leaves.

    Returns:
        The last result.

    Examples:
        >>> params = {"w": jnp.ones((2, 3)), "b": jnp.ones(3)}
        >>> jax.tree.reduce(lambda count, leaf: count + leaf.size, params, 0)
        9
    """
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
    leaves, treedef = _native.flatten(prefix_tree, is_leaf)
    counts = [tree_structure(subtree).num_leaves for subtree in treedef.flatten_up_to(full_tree)]
    return [leaf for leaf, count in zip(leaves, counts) for _ in range(count)]


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """Repeat the leaves of `prefix_tree` to fill the structure of `full_tree`."""
    return tree_structure(full_tree).unflatten(broadcast_prefix(prefix_tree, full_tree, is_leaf))


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn an outer tree of inner trees inside out. With None, the inner structure is inferred."""
    leaves, treedef = _native.flatten(pytree_to_transpose)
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
