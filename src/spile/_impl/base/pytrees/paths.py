"""Leaves together with the keys that lead to them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from spile._impl.base.pytrees.leaves import IsLeaf, tree_structure
from spile._impl.base.pytrees.nodes import (
    DictKey,
    FlattenedIndexKey,
    GetAttrKey,
    KeyEntry,
    SequenceKey,
    flatten_one_level,
    flatten_one_level_with_keys,
    is_tree_node,
)
from spile._native import PyTreeDef

KeyPath = tuple[KeyEntry, ...]

_MANY_NODES = 100_000


def keystr(keys: KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A path as text, such as `['layers'][0].bias`, or with `simple` the bare names."""

    def bare(key: Any) -> Any:
        built_in = isinstance(key, (SequenceKey, DictKey, GetAttrKey, FlattenedIndexKey))
        return getattr(key, key.__match_args__[0]) if built_in else key

    return separator.join(str(bare(key) if simple else key) for key in keys)


def prefix_errors(
    prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None
) -> list[Callable[[str], ValueError]]:
    """For each place where `prefix_tree` is no prefix, a function from its name to an error."""

    def mismatches(path: KeyPath, prefix: Any, full: Any) -> Iterable[tuple[KeyPath, Any, Any]]:
        if not is_tree_node(type(prefix)) or (is_leaf and is_leaf(prefix)):
            return
        pairs, data = flatten_one_level_with_keys(prefix)
        children, own = flatten_one_level(full) if type(full) is type(prefix) else ((), None)
        if type(full) is not type(prefix) or own != data or len([*children]) != len(pairs):
            yield path, prefix, full
            return
        for (key, child), other in zip(pairs, children):
            yield from mismatches((*path, key), child, other)

    def error(path: KeyPath, prefix: Any, full: Any, name: str) -> ValueError:
        return ValueError(
            f"At {name}{keystr(path)} is {tree_structure(prefix, is_leaf)}, "
            f"where the value has {tree_structure(full)}."
        )

    return [functools.partial(error, *found) for found in mismatches((), prefix_tree, full_tree)]


def tree_flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[KeyPath, Any]], PyTreeDef]:
    """Like `tree_flatten`, with each leaf as `(path, leaf)`."""
    leaves: list[tuple[KeyPath, Any]] = []
    nodes: list[tuple[type | None, Any, int]] = []
    is_counted = False

    def visit(path: KeyPath, x: Any) -> None:
        nonlocal is_counted
        stop = is_leaf is not None and (is_leaf(path, x) if is_leaf_takes_path else is_leaf(x))
        if stop or not is_tree_node(type(x)):
            leaves.append((path, x))
            nodes.append((None, None, 0))
            return
        pairs, data = flatten_one_level_with_keys(x)
        if len(nodes) >= _MANY_NODES and not (is_counted or is_leaf_takes_path):
            is_counted = True
            tree_structure(tree, is_leaf)  # It refuses a tree past the limit far sooner.
        nodes.append((type(x), data, len(pairs)))
        for key, child in pairs:
            visit((*path, key), child)

    visit((), tree)
    return leaves, PyTreeDef(nodes)


def tree_leaves_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[KeyPath, Any]]:
    """Like `tree_leaves`, with each leaf as `(path, leaf)`."""
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


def tree_map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: IsLeaf = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Like `tree_map`, with the path as the first argument of `f`."""
    pairs, treedef = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    columns = [treedef.flatten_up_to(other) for other in rest]
    return treedef.unflatten([f(*pair, *row) for pair, *row in zip(pairs, *columns)])
