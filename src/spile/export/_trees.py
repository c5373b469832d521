"""Tree structures as plain data. A user's own container goes by a name that they register."""

from __future__ import annotations

import collections
import json
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from spile._impl.base.container import FormatError
from spile._impl.base.pytrees.nodes import is_tree_node
from spile._impl.base.source import explain
from spile._native import PyTreeDef, flatten

T = TypeVar("T")


class _Kind(NamedTuple):
    name: str
    type: type
    to_bytes: Callable[[Any], bytes]
    from_bytes: Callable[[bytes], Any]
    build: Callable[[Any, Any], Any] | None = None


def _keys_to_bytes(keys: Any) -> bytes:
    if any(type(key) not in (str, int) for key in keys):
        problem = f"Serialization is supported only for keys that are strings or ints: got {keys}."
        raise TypeError(explain(problem, "Rename the keys."))
    return json.dumps(list(keys)).encode()


def _dictionary(kind: type) -> _Kind:
    def build(keys: Any, children: Any) -> Any:
        return kind(zip(keys, children, strict=True))

    return _Kind(f"python.{kind.__name__}", kind, _keys_to_bytes, json.loads, build)


def _plain(name: str, kind: type, build: Callable[[Any], Any]) -> _Kind:
    return _Kind(name, kind, lambda _: b"", lambda _: None, lambda _, children: build(children))


_kinds = [
    _plain("python.tuple", tuple, tuple),
    _plain("python.list", list, list),
    _plain("python.None", type(None), lambda _: None),
    _dictionary(dict),
    _dictionary(collections.OrderedDict),
]


def _register(new: _Kind) -> None:
    if not is_tree_node(new.type):
        problem = f"{new.type} is not a pytree node."
        raise ValueError(explain(problem, "Register it with jax.tree_util first."))
    for old in _kinds:
        if old.name == new.name or old.type is new.type:
            problem = f"Duplicate serialization registration: {old.type} is {old.name!r} already."
            raise ValueError(explain(problem, "Register each type once, under its own name."))
    _kinds.append(new)


def register_pytree_node_serialization(
    nodetype: type[T],
    *,
    serialized_name: str,
    serialize_auxdata: Callable[[Any], bytes],
    deserialize_auxdata: Callable[[bytes], Any],
    from_children: Callable[[Any, Any], T] | None = None,
) -> type[T]:
    """Let exported functions that take or return this container be stored and read.

    Args:
        nodetype: A class that is registered as a pytree node.
        serialized_name: A unique name for the class in the stored bytes. The reader must register
            the same one.
        serialize_auxdata: A function from the node's static data to bytes.
        deserialize_auxdata: Its inverse.
        from_children: A function from the static data and the children to a node. By default the
            class's own rule for unflattening is used.

    Returns:
        `nodetype` itself.

    Examples:
        >>> class Box:
        ...     def __init__(self, item):
        ...         self.item = item
        >>> jax.tree_util.register_pytree_node(
        ...     Box, lambda box: ([box.item], None), lambda _, children: Box(*children)
        ... )
        >>> Box = jax.export.register_pytree_node_serialization(
        ...     Box,
        ...     serialized_name="example.Box",
        ...     serialize_auxdata=lambda data: b"",
        ...     deserialize_auxdata=lambda blob: None,
        ... )
        >>> blob = jax.export.export(jax.jit(lambda box: -box.item))(Box(0.0)).serialize()
        >>> print(jax.export.deserialize(blob).call(Box(2.0)))
        -2.0
    """
    _register(
        _Kind(serialized_name, nodetype, serialize_auxdata, deserialize_auxdata, from_children)
    )
    return nodetype


def register_namedtuple_serialization(nodetype: type[T], *, serialized_name: str) -> type[T]:
    """Let exported functions that take or return this named tuple be stored and read.

    Args:
        nodetype: The class of the named tuple.
        serialized_name: A unique name for the class in the stored bytes. The reader must register
            the same one.

    Returns:
        `nodetype` itself.

    Examples:
        >>> from collections import namedtuple
        >>> Point = jax.export.register_namedtuple_serialization(
        ...     namedtuple("Point", "x y"), serialized_name="example.Point"
        ... )
        >>> blob = jax.export.export(jax.jit(lambda p: p.x + p.y))(Point(0.0, 0.0)).serialize()
        >>> print(jax.export.deserialize(blob).call(Point(1.0, 2.0)))
        3.0
    """
    _register(_plain(serialized_name, nodetype, lambda children: nodetype(*children)))
    return nodetype


def encode_tree(tree: PyTreeDef) -> Any:
    node = tree.node_data()
    if node is None:
        return None
    for kind in _kinds:
        if kind.type is node[0]:
            return [kind.name, kind.to_bytes(node[1]).hex(), *map(encode_tree, tree.children())]
    problem = f"Cannot serialize a pytree that has the unregistered type {node[0]}."
    fix = "Use register_pytree_node_serialization or register_namedtuple_serialization."
    raise ValueError(explain(problem, fix))


def decode_tree(data: Any) -> PyTreeDef:
    return PyTreeDef(_nodes(data))


def _nodes(data: Any) -> list[tuple[type | None, Any, int]]:
    if data is None:
        return [(None, None, 0)]
    name, digits, *children = data
    kind = next((kind for kind in _kinds if kind.name == name), None)
    if kind is None:
        raise FormatError(f"it holds the container {name!r}, which is not registered here")
    node: Any = (kind.type, kind.from_bytes(bytes.fromhex(digits)))
    if kind.build:
        node = flatten(kind.build(node[1], [0] * len(children)))[1].node_data()
    return [(node[0], node[1], len(children)), *[x for child in children for x in _nodes(child)]]
