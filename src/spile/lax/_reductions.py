"""Reductions by any associative function, over axes and over sliding windows."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from spile import _arrays as jnp
from spile._impl.api.library import compiled_if_large
from spile._impl.api.vmap import vmap
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape
from spile._impl.ir.jaxpr import ClosedJaxpr, Var
from spile._impl.ir.sizes import is_static
from spile._impl.ops import bitwise, elementwise, reductions
from spile._impl.ops.arguments import as_shape
from spile._impl.ops.calls.large import call_if_large, is_large_and_eager
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.pointwise import REALS, adapt
from spile._impl.ops.shape import (
    Padding,
    dilated_size,
    pad,
    replaced,
    slice_in_dim,
)
from spile._impl.ops.windows import padtype_to_pads, window_positions, windows
from spile._impl.trace import checks
from spile._impl.trace.basic import Axes, broadcast_to, reduce_sum, reshape
from spile._impl.trace.core import Tracer, Value, to_array
from spile._impl.trace.dialect import operation
from spile._impl.transforms.forms import call_jaxpr, stage
from spile._impl.transforms.masks import cut
from spile._native import current_trace, flatten
from spile.lax import _arithmetic, _moving

_LONG_WINDOW = 32  # Strides. Vectors run through a shorter one faster than two running sums do.


class _Monoid(NamedTuple):
    """An operation that has a primitive for its reduction."""

    identity: Callable[[DType], Any]
    reduce: Callable[[Value, Axes], Value]
    pool: Callable[[Value, Axes], Value]
    moving: Callable[[Value, int, int], Value] | None = None  # See `_moving`.


def _all_ones(dtype: DType) -> Any:
    return -1 if dtype in dtypes.SIGNED else reductions.highest(dtype)


def _monoid(computation: Any, dtype: DType) -> _Monoid | None:
    if dtype != dtypes.bool_ and computation in (elementwise.add, jnp.add, operator.add):
        return _Monoid(lambda dtype: 0, reduce_sum, reduce_sum, _moving.moving_sum)
    if dtype != dtypes.bool_ and computation in (
        compiled_if_large(_arithmetic.mul),
        jnp.multiply,
        operator.mul,
    ):
        return _Monoid(lambda dtype: 1, reductions.reduce_prod, reductions.reduce_prod)
    if computation in (elementwise.max, jnp.maximum):
        return _Monoid(
            reductions.lowest, reductions.reduce_max, reductions.first_max, _moving.moving_max
        )
    if computation in (elementwise.min, jnp.minimum):
        return _Monoid(
            reductions.highest, reductions.reduce_min, reductions.first_min, _moving.moving_min
        )
    if computation is bitwise.bitwise_and:
        return _Monoid(_all_ones, reductions.reduce_and, reductions.reduce_and)
    if computation is bitwise.bitwise_or:
        return _Monoid(lambda dtype: 0, reductions.reduce_or, reductions.reduce_or)
    return None


def _initial(init: Any, x: Value, computation: Any) -> Value:
    """A known identity serves for any dtype, as `-inf` does for the maximum of integers."""
    init = to_array(adapt(init, x))
    if init.dtype == x.dtype or init.ndim or isinstance(init, Tracer):
        return init
    monoid = _monoid(computation, x.dtype)
    if monoid is None or init.item() != monoid.identity(init.dtype):
        return init
    return convert_element_type(monoid.identity(x.dtype), x.dtype, init.weak_type)


def _operands(
    name: str, operands: Any, init_values: Any, computation: Any
) -> tuple[list[Value], list[Value], Any]:
    (arrays, tree), (inits, init_tree) = flatten(operands), flatten(init_values)
    if tree != init_tree or not arrays:
        problem = f"{name} got operands of the structure {tree} and initial values of {init_tree}."
        raise ValueError(explain(problem, "Give one initial value for each operand."))
    arrays = [to_array(x) for x in arrays]
    inits = [_initial(init, x, computation) for init, x in zip(inits, arrays, strict=True)]
    for x, init in zip(arrays, inits, strict=True):
        checks.require_same_dtype(name, x.aval, init.aval)
        if init.ndim or x.shape != arrays[0].shape:
            problem = f"{name} got {x.aval} with the initial value {init.aval}."
            raise TypeError(
                explain(problem, "Use operands of one shape, and scalar initial values.")
            )
    return arrays, inits, tree


def _with_initial(monoid: _Monoid, computation: Any, init: Value, out: Value) -> Value:
    if not isinstance(init, Tracer) and init.item() == monoid.identity(init.dtype):
        return out
    return computation(init, out)


class _Combiner(NamedTuple):
    """The user's function of two trees of scalars, as one of their leaves."""

    closure: Callable[..., Sequence[Value]] | None
    jaxpr: ClosedJaxpr | None  # In its place, for JAX's dialect to show or eager mode to compile.

    @property
    def function(self) -> Callable[..., Sequence[Value]]:
        if self.jaxpr is not None:
            return partial(call_jaxpr, self.jaxpr)
        assert self.closure
        return self.closure

    @staticmethod
    def of(computation: Any, tree: Any, arrays: list[Value], inits: list[Value]) -> _Combiner:
        def function(*leaves: Value) -> list[Value]:
            left, right = map(tree.unflatten, cut(leaves, len(arrays)))
            return tree.flatten_up_to(computation(left, right))

        if not (current_trace().follows_operations or is_large_and_eager(arrays[0])):
            return _Combiner(function, None)
        avals = [
            y.aval.update(weak_type=x.weak_type and y.weak_type) for x, y in zip(arrays, inits)
        ]
        jaxpr, consts = stage(function, avals * 2)
        return _Combiner(function, None) if consts else _Combiner(None, jaxpr)


_REDUCERS = {
    elementwise.add_p: reduce_sum,
    elementwise.mul_p: reductions.reduce_prod,
    elementwise.max_p: reductions.reduce_max,
    elementwise.min_p: reductions.reduce_min,
    bitwise.and_p: reductions.reduce_and,
    bitwise.or_p: reductions.reduce_or,
    bitwise.xor_p: reductions.reduce_xor,
}


def _plain_reductions(combine: _Combiner, inits: Sequence[Value]) -> list[Any] | None:
    """A reduction for each operand, if the function is one primitive on each pair of leaves."""
    closed = combine.jaxpr or stage(combine.function, [x.aval for x in inits] * 2).jaxpr
    jaxpr, count = closed.jaxpr, len(inits)
    makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
    eqns = [makers.get(var) if type(var) is Var else None for var in jaxpr.outvars]
    if len(jaxpr.invars) != 2 * count or len(jaxpr.eqns) != count:
        return None
    reducers = [
        eqn and [*eqn.invars] in ([x, y], [y, x]) and _REDUCERS.get(eqn.primitive)
        for eqn, x, y in zip(eqns, *cut(jaxpr.invars, count), strict=True)
    ]
    return reducers if all(reducers) else None


@operation
def folded(*operands: Value, combine: _Combiner, axes: Axes) -> list[Value]:
    """Reduce arrays, which their initial values follow. Neighbours pair, so it need not commute."""
    (arrays, inits), function = cut(operands, len(operands) // 2), combine.function
    rows: Sequence[Value] = [reductions.merge_axes(x, axes) for x in arrays]
    shape, last = rows[0].shape[:-1], rows[0].ndim - 1
    for _ in range(last + 1):
        function = vmap(function)
    if arrays[0].size != 0 and (reducers := _plain_reductions(combine, inits)):
        rows = [reshape(f(x, axes), (*shape, 1)) for f, x in zip(reducers, arrays, strict=True)]
    odd_ones = []  # From right to left. They are joined in last, so that nothing is copied.
    while count := rows[0].shape[-1]:
        if count % 2:
            odd_ones.append([x[..., -1:] for x in rows])
        if count == 1:
            break
        rows = function(*[x[..., : count - 1 : 2] for x in rows], *[x[..., 1::2] for x in rows])
    totals: Sequence[Value] = [broadcast_to(init, (*shape, 1)) for init in inits]
    for parts in reversed(odd_ones):
        totals = function(*totals, *parts)
    return [reshape(x, shape) for x in totals]


def reduce(
    operands: Any,
    init_values: Any,
    computation: Callable[[Any, Any], Any],
    dimensions: Sequence[int],
    out_sharding: Any = None,
) -> Any:
    """Reduce a tree of arrays over `dimensions` by an associative function of scalars."""
    arrays, inits, tree = _operands("reduce", operands, init_values, computation)
    axes = tuple(sorted(map(operator.index, dimensions)))
    checks.require_distinct_axes("reduce", axes, arrays[0].ndim, ValueError)
    if len(arrays) == 1 and (monoid := _monoid(computation, arrays[0].dtype)):
        return tree.unflatten(
            [_with_initial(monoid, computation, inits[0], monoid.reduce(arrays[0], axes))]
        )
    combine = _Combiner.of(computation, tree, arrays, inits)
    return tree.unflatten(call_if_large(folded, *arrays, *inits, combine=combine, axes=axes))


def _window_geometry(
    shape: Shape, window: Any, strides: Any, padding: Any, base_dilation: Any, dilation: Any
) -> tuple[list[Padding], Shape, Shape, Shape]:
    """The padding, and the windows' shape, strides and dilation."""
    ones = (1,) * len(shape)
    window, strides, spread, dilation = (
        ones if x is None else as_shape(x) for x in (window, strides, base_dilation, dilation)
    )
    checks.require_one_per_axis(
        "reduce_window",
        len(shape),
        window_dimensions=window,
        window_strides=strides,
        base_dilation=spread,
        window_dilation=dilation,
    )
    if isinstance(padding, str):
        padding = padtype_to_pads(
            shape, list(map(dilated_size, window, dilation)), strides, padding
        )
    checks.require_one_per_axis("reduce_window", len(shape), padding=padding)
    config = [
        (before, after, gap - 1) for (before, after), gap in zip(padding, spread, strict=True)
    ]
    return config, window, strides, dilation


def reduce_window(
    operand: Any,
    init_value: Any,
    computation: Callable[[Any, Any], Any],
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: str | Sequence[tuple[int, int]] = "VALID",
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Any:
    """`reduce` over each sliding window. `init_value` should be the computation's identity."""
    arrays, inits, tree = _operands("reduce_window", operand, init_value, computation)
    first = arrays[0]
    geometry = _window_geometry(
        first.shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    if len(arrays) == 1 and (monoid := _monoid(computation, first.dtype)):
        out = pooled(first, monoid=monoid, geometry=geometry)
        return tree.unflatten([_with_initial(monoid, computation, inits[0], out)])
    combine = _Combiner.of(computation, tree, arrays, inits)
    return tree.unflatten(
        call_if_large(folded_windows, *arrays, *inits, combine=combine, geometry=geometry)
    )


@operation
def pooled(x: Value, *, monoid: _Monoid, geometry: Any) -> Value:
    identity = convert_element_type(monoid.identity(x.dtype), x.dtype, True)
    out, (_, window, strides, dilation) = pad(x, identity, geometry[0]), geometry
    offsets = tuple(range(x.ndim, 2 * x.ndim))
    if monoid.moving is None or not _is_worth_separating(out, window, strides, dilation):
        return monoid.pool(windows(out, window, strides, dilation), offsets)
    if x.dtype in dtypes.SHORT_FLOATS:
        out = convert_element_type(out, dtypes.float32)
    # The last axis goes first, so that the first of a tie is the first in row-major order.
    for axis in reversed(range(x.ndim)):
        width, stride, spread = along = window[axis], strides[axis], dilation[axis]
        if spread == 1 and width >= _LONG_WINDOW * stride:
            out = slice_in_dim(monoid.moving(out, axis, width), 0, None, stride, axis)
        elif (width, stride) != (1, 1):
            out = monoid.pool(
                windows(out, *[replaced((1,) * x.ndim, axis, n) for n in along]), offsets
            )
    return convert_element_type(out, x.dtype, x.weak_type)


def _is_worth_separating(x: Value, window: Shape, strides: Shape, dilation: Shape) -> bool:
    """Whether windows overlap so much that it pays to reduce along one axis after another."""
    if x.dtype not in REALS or not is_static(*x.shape, *window):
        return False
    if min((*window, *strides, *dilation), default=0) < 1:
        return False
    overlap = math.prod(window) / math.prod(strides)  # The windows that hold each element.
    is_flat = sum(width > 1 for width in window) == 1
    is_any = 0 not in window_positions(x.shape, window, strides, dilation)
    return is_any and overlap >= (_LONG_WINDOW if is_flat else 16)


@operation
def folded_windows(*operands: Value, combine: _Combiner, geometry: Any) -> list[Value]:
    (arrays, inits), rank = cut(operands, len(operands) // 2), operands[0].ndim
    seen = [windows(pad(x, init, geometry[0]), *geometry[1:]) for x, init in zip(arrays, inits)]
    return folded(*seen, *inits, combine=combine, axes=tuple(range(rank, 2 * rank)))


def reduce_window_shape_tuple(
    operand_shape: Shape,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Shape:
    """The shape of the result of `reduce_window`."""
    config, *geometry = _window_geometry(
        operand_shape, window_dimensions, window_strides, padding, base_dilation, window_dilation
    )
    padded = [
        a + dilated_size(size, gap + 1) + b
        for size, (a, b, gap) in zip(operand_shape, config, strict=True)
    ]
    return window_positions(padded, *geometry)
