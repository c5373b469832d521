"""The debug, I/O and pure callbacks, which Python sees one element of a batch at a time.

If `guarded`, operand 0 is a boolean, and where it is false the call is skipped and gives zeros.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval, mapped_aval, unmapped_aval
from spile._impl.ir.jaxpr import Effect
from spile._impl.ir.sizes import Size
from spile._impl.ops.bitwise import bitwise_and
from spile._impl.ops.callbacks.host import Avals, call_host
from spile._impl.ops.control.cond import bind_cond
from spile._impl.ops.control.scan import bind_scan
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.shape import index_in_dim
from spile._impl.trace.basic import batch_at, batch_size, move_axis, zeros
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.trace.declare import primitive
from spile._impl.trace.eager import eager_trace
from spile._impl.transforms.batching import Axis, batched_mask
from spile._impl.transforms.forms import stage
from spile._impl.transforms.masks import merge, others
from spile._native import ArrayImpl, PyTreeDef, current_trace, flatten

VMAP_METHODS = (
    "sequential",
    "sequential_unrolled",
    "expand_dims",
    "broadcast_all",
    "legacy_vectorized",
)


@dataclasses.dataclass(frozen=True)
class Callback:
    """A function, and how operands become its `(args, kwargs)`.

    Equal ones can share machine code.
    """

    function: Callable[..., Any]
    in_tree: PyTreeDef
    static_leaves: tuple[tuple[int, Any], ...] = ()

    def of_operands(self, has_results: bool) -> Callable[..., Any]:
        function, tree, static_leaves = self.function, self.in_tree, self.static_leaves

        def unpack(*operands: Any) -> Any:
            leaves = list(operands)
            for position, leaf in static_leaves:
                leaves.insert(position, leaf)
            args, kwargs = tree.unflatten(leaves)
            return function(*args, **kwargs)

        is_flat = not static_leaves and tree == flatten(((0,) * tree.num_leaves, {}))[1]
        call = function if is_flat else unpack

        def with_results(*operands: Any) -> Sequence[Any]:
            result = call(*operands)
            if type(result) in _ARRAYS:
                return (result,)
            return [x if type(x) in _ARRAYS else np.asarray(x) for x in flatten(result)[0]]

        for wrapper in (unpack, with_results):  # C export gives equal callbacks one pointer.
            vars(wrapper)["_callback"] = self
        return with_results if has_results else call

    def __str__(self) -> str:
        return str(self.function)


_ARRAYS = (ArrayImpl, np.ndarray)


class IOEffect(Effect):
    repeatable = False


def map_batch_elements(
    function: Callable[..., list[Value]], args: Sequence[Value], axes: Sequence[Axis]
) -> list[Value]:
    """Call `function` for one element of a batch after another, and stack what it returns."""
    size, mapped = batch_size(args, axes), batched_mask(axes)
    shared = others(args, mapped)
    arrays = [move_axis(x, axis, 0) for x, axis in zip(args, axes, strict=True) if axis is not None]
    body = stage(
        lambda *rows: function(*merge(mapped, rows, shared)),
        [mapped_aval(size, 0, get_aval(x)) for x in arrays],
    )
    if current_trace() is eager_trace and not body.jaxpr.out_avals:  # Not worth compiling.
        for element in range(size):
            body(*[index_in_dim(x, element, keepdims=False) for x in arrays])
        return []
    return bind_scan(body, arrays, 0, 0, length=size, reverse=False, unroll=1)


def call_if(
    live: Value, function: Callable[..., list[Value]], args: Sequence[Value], results: Avals = ()
) -> list[Value]:
    """`function(*args)` if `live`, and otherwise zeros of the types `results`."""
    avals = [get_aval(x) for x in args]
    branches = [stage(lambda *_: [zeros(aval) for aval in results], avals), stage(function, avals)]
    return bind_cond(convert_element_type(live, dtypes.int32), branches, args)


def _declare(name: str, doc: str, effect: Effect | None, **own_rules: Rule) -> Primitive:
    def result_type(*avals: ShapedArray, result_avals: Avals, **_: Any) -> list[ShapedArray]:
        return list(result_avals)

    def effects(*avals: ShapedArray, **_: Any) -> set[Effect]:
        return set() if effect is None else {effect}

    def expand(
        *args: Value, callback: Callback, result_avals: Avals, guarded: bool = False, **_: Any
    ) -> list[Value]:
        def call(*operands: Value) -> list[Value]:
            function = callback.of_operands(bool(result_avals))
            return call_host(function, operands, result_avals, is_pure=effect is None)

        return call_if(args[0], call, args[1:], result_avals) if guarded else call(*args)

    fields = {"__doc__": doc, "multiple_results": True, "speculable": False, "impl": expand}
    fields |= {rule.__name__: rule for rule in (result_type, effects, expand)}
    return primitive(name)(type(name, (), fields | own_rules))


def bind_guarded(
    declared: Primitive, live: Value, args: Sequence[Value], params: dict[str, Any]
) -> Any:
    if params.get("guarded"):
        live, args = bitwise_and(live, args[0]), args[1:]
    return declared.bind(live, *args, **params | {"guarded": True})


def _bind_each(
    declared: Primitive, args: Sequence[Value], axes: Sequence[Axis], params: dict[str, Any]
) -> Any:
    results = map_batch_elements(lambda *element: declared.bind(*element, **params), args, axes)
    return results, [0] * len(results)


def _refuse_jvp(kind: str) -> Rule:
    def jvp(primals: Any, tangents: Any, **params: Any) -> Any:
        fix = "Give it a rule with custom_jvp or custom_vjp, or use lax.stop_gradient."
        raise ValueError(explain(f"{kind} callbacks do not support JVP.", fix))

    return jvp


debug_callback_p: Primitive = _declare(
    "debug_callback",
    "Shows its operands to Python. A derivative shows the primal values.",
    Effect(),
    jvp=lambda primals, tangents, **params: (debug_callback_p.bind(*primals, **params), []),
    transpose=lambda cotangents, *args, **params: [None] * len(args),
    batch=lambda args, axes, **params: _bind_each(debug_callback_p, args, axes, params),
    guard=lambda live, *args, **params: bind_guarded(debug_callback_p, live, args, params),
)


def _batch_io(args: Sequence[Value], axes: Sequence[Axis], **params: Any) -> Any:
    if params["ordered"] and any(batched_mask(axes[params.get("guarded", False) :])):
        fix = "Pass ordered=False. The batch elements are called in order all the same."
        raise ValueError(explain("Cannot `vmap` ordered IO callback.", fix))
    return _bind_each(io_callback_p, args, axes, params)


io_callback_p: Primitive = _declare(
    "io_callback",
    "Calls Python exactly once, so a checkpoint saves its results.",
    IOEffect(),
    jvp=_refuse_jvp("IO"),
    batch=_batch_io,
    guard=lambda live, *args, **params: bind_guarded(io_callback_p, live, args, params),
)


def is_sequential(vmap_method: str | None) -> bool:
    return vmap_method in ("sequential", "sequential_unrolled")


def batch_by_method(
    declared: Primitive, args: Sequence[Value], axes: Sequence[Axis], params: dict[str, Any]
) -> Any:
    method, size = params["vmap_method"], batch_size(args, axes)
    if method is None:
        problem = f"vmap is only supported for {declared} when vmap_method is given."
        raise NotImplementedError(explain(problem, f"Choose from {', '.join(VMAP_METHODS)}."))
    if is_sequential(method):
        return _bind_each(declared, args, axes, params)
    spread: Size = size if method == "broadcast_all" else 1
    operands = [
        x if axis is None and method == "legacy_vectorized" else batch_at(x, axis, spread, 0)
        for x, axis in zip(args, axes, strict=True)
    ]
    avals = tuple(unmapped_aval(size, 0, aval) for aval in params["result_avals"])
    return declared.bind(*operands, **params | {"result_avals": avals}), [0] * len(avals)


def _guard_pure(live: Value, *args: Value, **params: Any) -> Any:
    if is_sequential(params["vmap_method"]):
        return bind_guarded(pure_callback_p, live, args, params)
    return pure_callback_p.bind(*args, **params)


pure_callback_p: Primitive = _declare(
    "pure_callback",
    "Calls Python for its results alone. It may be dropped or repeated, but is never speculated.",
    None,
    jvp=_refuse_jvp("Pure"),
    batch=lambda args, axes, **params: batch_by_method(pure_callback_p, args, axes, params),
    guard=_guard_pure,
)
