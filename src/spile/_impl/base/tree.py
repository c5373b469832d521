"""Pytrees: nested containers, taken apart into leaves and a structure and put together again."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from spile import _native
from spile._impl.base.source import explain
from spile._native import PyTreeDef

T = TypeVar("T")
IsLeaf = Callable[..., bool] | None
KeyEntry = Hashable
KeyPath = tuple[KeyEntry, ...]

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


def is_tree_node(typ: type) -> bool:
    """Whether values of this type are containers."""
    return typ in _registry or (issubclass(typ, tuple) and hasattr(typ, "_fields"))


def flatten_one_level(tree: Any) -> tuple[Iterable[Any], Hashable]:
    """The children and the data of a container."""
    opened = _native.open_node(tree)
    if opened is None:
        problem = f"A value of {type(tree)} is a leaf, and has no children."
        raise ValueError(explain(problem, "Register the type as a pytree node."))
    return opened


# Paths


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    """A position in a list or a tuple."""

    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"


@dataclasses.dataclass(frozen=True)
class DictKey:
    """A key of a dict."""

    key: Hashable

    def __str__(self) -> str:
        return f"[{self.key!r}]"


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    """The name of an attribute."""

    name: str

    def __str__(self) -> str:
        return f".{self.name}"


@dataclasses.dataclass(frozen=True)
class FlattenedIndexKey:
    """A position among the children of a node that does not name them."""

    key: int

    def __str__(self) -> str:
        return f"[<flat index {self.key}>]"


def keystr(keys: KeyPath, *, simple: bool = False, separator: str = "") -> str:
    """A path as text, such as `['layers'][0].bias`, or with `simple` the bare names."""

    def bare(key: Any) -> Any:
        built_in = isinstance(key, (SequenceKey, DictKey, GetAttrKey, FlattenedIndexKey))
        return getattr(key, key.__match_args__[0]) if built_in else key

    return separator.join(str(bare(key) if simple else key) for key in keys)


def flatten_one_level_with_keys(tree: Any) -> tuple[list[tuple[KeyEntry, Any]], Hashable]:
    """The `(key, child)` pairs and the data of a container."""
    with_keys = _registry.get(type(tree))
    if with_keys is not None:
        pairs, data = with_keys(tree)
        return list(pairs), data
    children, data = flatten_one_level(tree)
    if type(tree) not in _registry:
        return list(zip(map(GetAttrKey, tree._fields), children)), data
    return [(FlattenedIndexKey(i), child) for i, child in enumerate(children)], data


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

    def visit(path: KeyPath, x: Any) -> None:
        stop = is_leaf is not None and (is_leaf(path, x) if is_leaf_takes_path else is_leaf(x))
        if stop or not is_tree_node(type(x)):
            leaves.append((path, x))
            nodes.append((None, None, 0))
            return
        pairs, data = flatten_one_level_with_keys(x)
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


# Registration


def _sequence_with_keys(node: Sequence[Any]) -> tuple[Any, None]:
    return [(SequenceKey(i), child) for i, child in enumerate(node)], None


def _dict_with_keys(node: Any) -> tuple[Any, Any]:
    children, data = flatten_one_level(node)
    keys = node if type(node) is collections.OrderedDict else sorted(node)
    return zip(map(DictKey, keys), children), data


# Every node type, with its function that names the children if it has one.
_registry: dict[type, Callable[[Any], tuple[Any, Any]] | None] = {
    type(None): None,
    tuple: _sequence_with_keys,
    list: _sequence_with_keys,
    dict: _dict_with_keys,
}


def register_pytree_node(
    nodetype: type[T],
    flatten_func: Callable[[T], tuple[Iterable[Any], Any]],
    unflatten_func: Callable[[Any, Any], T],
    flatten_with_keys_func: Callable[[T], tuple[Any, Any]] | None = None,
) -> None:
    """Make a type a container: `flatten_func(x)` gives `(children, data)`, and
    `unflatten_func(data, children)` gives `x` back."""
    _native.register_node(nodetype, flatten_func, unflatten_func)
    _registry[nodetype] = flatten_with_keys_func


def register_pytree_with_keys(
    nodetype: type[T],
    flatten_with_keys: Callable[[T], tuple[Any, Any]],
    unflatten_func: Callable[[Any, Any], T],
    flatten_func: Callable[[T], tuple[Iterable[Any], Any]] | None = None,
) -> None:
    """Like `register_pytree_node`, where children come as `(key, child)` pairs."""

    def without_keys(node: T) -> tuple[list[Any], Any]:
        pairs, data = flatten_with_keys(node)
        return [child for _, child in pairs], data

    register_pytree_node(nodetype, flatten_func or without_keys, unflatten_func, flatten_with_keys)


def register_pytree_node_class(cls: Any) -> Any:
    """Register a class by its methods `tree_flatten` and `tree_unflatten`."""
    register_pytree_node(cls, operator.methodcaller("tree_flatten"), cls.tree_unflatten)
    return cls


def register_pytree_with_keys_class(cls: Any) -> Any:
    """Register a class by its methods `tree_flatten_with_keys` and `tree_unflatten`."""
    with_keys = operator.methodcaller("tree_flatten_with_keys")
    plain = operator.methodcaller("tree_flatten") if hasattr(cls, "tree_flatten") else None
    register_pytree_with_keys(cls, with_keys, cls.tree_unflatten, plain)
    return cls


def register_static(cls: type[T]) -> type[T]:
    """Make a type's values part of the structure: containers with no leaves."""
    register_pytree_node(cls, lambda node: ((), node), lambda node, _: node)
    return cls


def static(**kwargs: Any) -> Any:
    """A dataclass field that `register_dataclass` keeps in the structure."""
    metadata = {**(kwargs.pop("metadata", None) or {}), "static": True}
    return dataclasses.field(metadata=metadata, **kwargs)


def register_dataclass(
    nodetype: Any,
    data_fields: Sequence[str] | None = None,
    meta_fields: Sequence[str] | None = None,
    drop_fields: Sequence[str] = (),
) -> Any:
    """Register a class whose constructor takes its fields by name.

    `data_fields` are children and `meta_fields` belong to the structure. For a dataclass both may
    be left out: fields with `static` in their metadata then belong to the structure.
    """
    children, metadata = _split_fields(nodetype, data_fields, meta_fields, drop_fields)
    names = (*metadata, *children)

    def flatten(node: Any) -> tuple[list[Any], tuple[Any, ...]]:
        values = [getattr(node, name) for name in names]
        return values[len(metadata) :], tuple(values[: len(metadata)])

    def with_keys(node: Any) -> tuple[Any, Any]:
        values, data = flatten(node)
        return zip(map(GetAttrKey, children), values), data

    def unflatten(data: tuple[Any, ...], values: Iterable[Any]) -> Any:
        return nodetype(**dict(zip(names, (*data, *values))))

    register_pytree_node(nodetype, flatten, unflatten, with_keys)
    return nodetype


def _split_fields(
    nodetype: Any, data: Sequence[str] | None, meta: Sequence[str] | None, drop: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    is_dataclass = dataclasses.is_dataclass(nodetype)
    if (data is None) != (meta is None) or (data is None and not is_dataclass):
        problem = f"register_dataclass cannot tell the fields of {nodetype}."
        raise TypeError(explain(problem, "Give both data_fields and meta_fields."))
    fields = dataclasses.fields(nodetype) if is_dataclass else ()
    kept = [field for field in fields if field.init and field.name not in drop]
    if data is None or meta is None:
        meta = [field.name for field in kept if field.metadata.get("static")]
        data = [field.name for field in kept if field.name not in meta]
    if both := set(data) & set(meta):
        problem = f"data_fields and meta_fields must not overlap, and both have {sorted(both)}."
        raise ValueError(explain(problem, "List each field once."))
    if is_dataclass and (wrong := {*data, *meta} ^ {field.name for field in kept}):
        problem = f"The fields given for {nodetype} differ from its own in {sorted(wrong)}."
        raise ValueError(explain(problem, "List exactly the fields that have init=True."))
    return tuple(data), tuple(meta)


def _flatten_defaultdict(node: Any) -> tuple[Iterable[Any], Any]:
    children, keys = flatten_one_level(dict(node))
    return children, (node.default_factory, keys)


register_pytree_node(
    collections.OrderedDict,
    lambda node: (node.values(), tuple(node)),
    lambda keys, children: collections.OrderedDict(zip(keys, children)),
    _dict_with_keys,
)
register_pytree_node(
    collections.defaultdict,
    _flatten_defaultdict,
    lambda data, children: collections.defaultdict(data[0], zip(data[1], children)),
    _dict_with_keys,
)


class _Opaque:
    """Hides a `functools.partial` from another, which would merge their arguments."""

    def __init__(self, function: functools.partial[Any]) -> None:
        self.function = function
        self.func, self.args, self.keywords = function.func, function.args, function.keywords

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __hash__(self) -> int:
        return hash(self.function)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Opaque and self.function == other.function


class Partial(functools.partial[Any]):
    """A `functools.partial` that is a pytree: its bound arguments are its children."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Partial:
        function = _Opaque(func) if isinstance(func, functools.partial) else func
        return super().__new__(cls, function, *args, **kwargs)


register_pytree_node(
    Partial,
    lambda node: ((node.args, node.keywords), node.func),
    lambda function, children: Partial(function, *children[0], **children[1]),
)
