"""Recording values from inside compiled code, into native buffers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spile import _native
from spile._impl.base import config, dtypes
from spile._impl.base.meters import Handler
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import Effect
from spile._impl.ir.sizes import is_static
from spile._impl.ops.bitwise import bitwise_and
from spile._impl.ops.callbacks.host import call_host
from spile._impl.ops.callbacks.members import call_if, map_batch_elements
from spile._impl.ops.shape import rev
from spile._impl.trace import rules
from spile._impl.trace.basic import batch_at, batch_size, instantiate_zeros
from spile._impl.trace.core import Primitive, Value, to_array

T = TypeVar("T")


class Label(NamedTuple):
    name: str
    tree: _native.PyTreeDef
    every: int
    last: int


class Series(Handler):
    """The rows of one name and type. Compiled code holds it, so it serves every recording."""

    sink: _native.Recorder

    def __init__(self, label: Label, avals: tuple[ShapedArray, ...]) -> None:
        self.label, self.avals = label, avals
        self.sink = _native.Recorder(avals, label.every, label.last)

    def __call__(self, *values: Value) -> None:
        self.sink.append(self.avals, values)

    def stack(self, count: int, data: bytes) -> Any:
        rows, start = np.frombuffer(data, np.uint8).reshape(count, -1), 0
        leaves: list[np.ndarray] = []
        for aval in self.avals:
            end, shape = start + aval.size * aval.storage_dtype.itemsize, (count, *aval.shape)
            part, start = rows[:, start:end].copy(), end
            if aval.dtype == dtypes.key:
                leaves.append(part.view(np.uint32).reshape(*shape, 2))
            else:
                leaves.append(np.ndarray(shape, aval.dtype, part.data if part.size else None))
        return self.label.tree.unflatten(leaves)


all_series: dict[tuple[Label, tuple[ShapedArray, ...]], Series] = {}


class _Recorded(Effect):
    repeatable = False


_EFFECTS = {_Recorded()}


def _append(*args: Value, label: Label, guarded: bool = False) -> list[Value]:
    avals = tuple(ShapedArray(get_aval(x).shape, get_aval(x).dtype) for x in args[guarded:])
    if not is_static(*[aval.size for aval in avals]):
        problem = f"watch.record cannot stack {label.name!r}, whose shape is symbolic."
        raise ValueError(explain(problem, "Record a summary of it, such as its mean."))
    series = all_series.setdefault((label, avals), Series(label, avals))
    call = lambda *values: call_host(series, values)
    return call_if(args[0], call, args[1:]) if guarded else call(*args)


def _batch(args: Sequence[Value], axes: Any, **params: Any) -> Any:
    """A row keeps the batch axis, unless each batch element decides whether there is a row."""
    guarded, size = params.get("guarded", False), batch_size(args, axes)
    if guarded and axes[0] is not None:
        return map_batch_elements(
            lambda *element: record_p.bind(*element, **params), args, axes
        ), []
    values = [batch_at(x, axis, size, 0) for x, axis in zip(args[guarded:], axes[guarded:])]
    return record_p.bind(*args[:guarded], *values, **params), []


def _guard(live: Value, *args: Value, label: Label, guarded: bool = False) -> Any:
    live = bitwise_and(live, args[0]) if guarded else live
    return record_p.bind(live, *args[guarded:], label=label, guarded=True)


record_p = Primitive("record")
record_p.multiple_results, record_p.speculable = True, False
record_p.expand, record_p.guard = record_p.def_impl(_append), _guard
record_p.def_effectful_abstract_eval(lambda *avals, **params: ([], _EFFECTS))
rules.primitive_jvps[record_p] = lambda xs, _, **params: (record_p.bind(*xs, **params), [])
rules.primitive_transposes[record_p] = lambda cotangents, *args, **params: [None] * len(args)
rules.register_batcher(record_p, _batch)


def _label(name: str, tree: _native.PyTreeDef, every: int, last: int | None) -> Label:
    if not isinstance(name, str) or not name or "\0" in name:
        problem = f"The name of a record must be some text, and got {name!r:.100}."
        raise TypeError(explain(problem, 'Call it as in watch.record("loss", loss).'))
    limits = [operator.index(every), 1 if last is None else operator.index(last)]
    if not all(1 <= limit < 2**62 for limit in limits):
        problem = f"watch.record got every={every} and last={last}."
        raise ValueError(explain(problem, "Make them at least 1."))
    return Label(name, tree, limits[0], 0 if last is None else limits[1])


def record(name: str, value: T, *, every: int = 1, last: int | None = None) -> T:
    """Append a value to the current recording, from compiled code too. JAX does not have this.

    Outside `recording` it does nothing, and costs nothing.

    Args:
        name: The name under which the log holds the rows.
        value: An array, or a pytree of them. Its shapes and dtypes must be the same at each call.
        every: Only the first of each `every` calls is kept.
        last: If given, only this many of the latest rows are kept.

    Returns:
        `value` itself.

    Examples:
        >>> def step(i, x):
        ...     return jax.watch.record("x", 2 * x, every=2)
        >>> with jax.watch.recording() as log:
        ...     x = lax.fori_loop(0, 6, step, 1)
        >>> log["x"]
        array([ 2,  8, 32], dtype=int32)
    """
    leaves, tree = _native.flatten(value)
    label = _label(name, tree, every, last)
    if config.recording.value:
        record_p.bind(*map(to_array, leaves), label=label)
    return value


def record_grad(name: str, value: T, *, every: int = 1, last: int | None = None) -> T:
    """Record the gradient that reaches a value in the backward pass. JAX does not have this.

    Args:
        name: The name under which the log holds the rows.
        value: An array, or a pytree of them, whose cotangent is wanted.
        every: Only the first of each `every` calls is kept.
        last: If given, only this many of the latest rows are kept.

    Returns:
        The same value. Go on with this result, since only its uses are counted.

    Examples:
        >>> def loss(x):
        ...     hidden = jax.watch.record_grad("hidden", 2 * x)
        ...     return hidden**2
        >>> with jax.watch.recording() as log:
        ...     gradient = jax.grad(loss)(3.0)
        >>> log["hidden"]
        array([12.], dtype=float32)
    """
    leaves, tree = _native.flatten(value)
    label = _label(name, tree, every, last)
    if not config.recording.value:
        return value
    return tree.unflatten(_tap_p.bind(*map(to_array, leaves), label=label, guarded=False))


def _tap_jvp(primals: Any, tangents: Any, *, label: Label, guarded: bool) -> Any:
    values = map(instantiate_zeros, tangents[guarded:])
    return primals[guarded:], _tap_p.bind(*primals[:guarded], *values, label=label, guarded=guarded)


def _tap_transpose(cotangents: Any, *args: Value, label: Label, guarded: bool) -> Any:
    values = list(map(instantiate_zeros, cotangents))
    record_p.bind(*args[:guarded], *values, label=label, guarded=guarded)
    pairs = zip(values, args[guarded:], strict=True)
    return [None] * guarded + [ct if rules.is_undefined_primal(x) else None for ct, x in pairs]


def _tap_batch(args: Sequence[Value], axes: Any, **params: Any) -> Any:
    guarded, size = params["guarded"], batch_size(args, axes)
    if guarded and axes[0] is not None:
        # From the last batch element to the first, so that the backward pass takes them in order.
        mirrored = [x if axis is None else rev(x, [axis]) for x, axis in zip(args, axes)]
        results = map_batch_elements(
            lambda *element: _tap_p.bind(*element, **params), mirrored, axes
        )
        results = [rev(x, [0]) for x in results]
    else:
        values = [batch_at(x, axis, size, 0) for x, axis in zip(args[guarded:], axes[guarded:])]
        results = _tap_p.bind(*args[:guarded], *values, **params)
    return results, [0] * len(results)


def _tap_guard(live: Value, *args: Value, label: Label, guarded: bool) -> Any:
    live = bitwise_and(live, args[0]) if guarded else live
    return _tap_p.bind(live, *args[guarded:], label=label, guarded=True)


# The identity, which becomes a record when it is transposed.
_tap_p = Primitive("record_grad")
_tap_p.multiple_results, _tap_p.guard = True, _tap_guard
_tap_p.expand = _tap_p.def_impl(lambda *args, label, guarded: list(args[guarded:]))
_tap_p.def_abstract_eval(_tap_p.expand)
rules.primitive_jvps[_tap_p], rules.primitive_transposes[_tap_p] = _tap_jvp, _tap_transpose
rules.register_batcher(_tap_p, _tap_batch)
