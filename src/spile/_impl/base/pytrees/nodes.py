"""The types that are containers, and how each is opened and names its children."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from spile import _native
from spile._impl.base.pickling import Wrapper
from spile._impl.base.source import explain

T = TypeVar("T")
KeyEntry = Hashable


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


class Partial(Wrapper, functools.partial[Any]):
    """A `functools.partial` that is a pytree: its bound arguments are its children."""

    def __new__(cls, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Partial:
        function = _Opaque(func) if isinstance(func, functools.partial) else func
        return super().__new__(cls, function, *args, **kwargs)

    @classmethod
    def _blank(cls) -> Partial:
        return functools.partial.__new__(cls, print)

    def _state(self) -> Any:
        return self.func, self.args, self.keywords, super()._state()

    def _restore(self, state: Any) -> None:
        functools.partial.__setstate__(self, state)  # type: ignore[attr-defined]

    def _home(self) -> tuple[str | None, str]:
        named = self if hasattr(self, "__qualname__") else self.func
        return getattr(named, "__module__", None), getattr(named, "__qualname__", "")


register_pytree_node(
    Partial,
    lambda node: ((node.args, node.keywords), node.func),
    lambda function, children: Partial(function, *children[0], **children[1]),
)
