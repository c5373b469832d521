"""Replaces complex values by pairs of real ones, so that no back end needs to know of them."""

# mypy: allow-untyped-defs

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray, get_aval, mapped_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand
from spile._impl.ops.calls.identity import optimization_barrier_p
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.convert import convert_element_type, convert_element_type_p
from spile._impl.ops.cumulative import cumprod_p
from spile._impl.ops.dot import dot_general_p
from spile._impl.ops.indexing import gather, gather_p, scatter, scatter_p
from spile._impl.ops.reductions import merge_axes, reduce_max_p, reduce_min_p, reduce_prod_p
from spile._impl.ops.shape import concatenate, expand_dims, filled, index_in_dim, iota_p
from spile._impl.passes.complex_math import FORMULAS, Complex, Real, multiply, where
from spile._impl.passes.complex_moves import MOVES
from spile._impl.trace.basic import broadcast_to, move_axis, reshape
from spile._impl.trace.core import Primitive, Value, literal, on_behalf_of
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.lowering import HostCall
from spile._impl.trace.staging import trace_to_jaxpr

Parts = Sequence[Value]  # A real value alone, or the real and imaginary parts of a complex one.


def split_complex(jaxpr: Jaxpr) -> Jaxpr:
    """An equivalent jaxpr with no complex value. Every `expand` rule must have run.

    A complex constant, input or output of shape S becomes a real one of shape S + (2,).
    """
    avals = [var.aval for var in (*jaxpr.constvars, *jaxpr.invars)]

    def run(*arrays: Value) -> list[Value]:
        return [_interleave(x) for x in _evaluate(jaxpr, list(map(_separate, arrays, avals)))]

    split, count = _trace(run, list(map(_interleaved_aval, avals))).jaxpr, len(jaxpr.constvars)
    return Jaxpr(split.invars[:count], split.invars[count:], split.outvars, split.eqns)


def _is_complex(aval: ShapedArray) -> bool:
    return aval.dtype in dtypes.COMPLEXES


def _part_avals(aval: ShapedArray) -> list[ShapedArray]:
    return [aval.update(dtype=dtypes.real_dtype(aval.dtype))] * 2 if _is_complex(aval) else [aval]


def _interleaved_aval(aval: ShapedArray) -> ShapedArray:
    return _part_avals(aval)[0].update((*aval.shape, 2)) if _is_complex(aval) else aval


class _Separated(list[Value]):
    """Parts that remember their interleaved array, so that a routine can take it without a copy."""

    whole: Value


def _interleave(parts: Parts) -> Value:
    if isinstance(parts, _Separated):
        return parts.whole
    last = get_aval(parts[0]).ndim
    return concatenate([expand_dims(x, [last]) for x in parts], last) if parts[1:] else parts[0]


def _separate(array: Value, aval: ShapedArray) -> Parts:
    if not _is_complex(aval):
        return [array]
    parts = _Separated(index_in_dim(array, k, aval.ndim, keepdims=False) for k in range(2))
    parts.whole = array
    return parts


def _flatten(values: Sequence[Parts]) -> list[Value]:
    return [part for parts in values for part in parts]


def _regroup(flat: Sequence[Value], like: Sequence[Operand]) -> list[Parts]:
    remaining = iter(flat)
    return [[next(remaining) for _ in _part_avals(x.aval)] for x in like]


def _trace(function: Callable[..., Sequence[Value]], avals: Sequence[ShapedArray]) -> ClosedJaxpr:
    return ClosedJaxpr(*trace_to_jaxpr(function, avals))


def _evaluate(jaxpr: Jaxpr, arguments: Sequence[Parts]) -> list[Parts]:
    env = dict(zip((*jaxpr.constvars, *jaxpr.invars), arguments, strict=True))

    def read(x: Operand) -> Parts:
        if not isinstance(x, Literal):
            return env[x]
        if not _is_complex(x.aval):
            return [x.val]
        number, dtype = complex(x.val._value), dtypes.real_dtype(x.aval.dtype)
        return [literal(part, dtype, x.aval.weak_type) for part in (number.real, number.imag)]

    for eqn in jaxpr.eqns:
        results = on_behalf_of(eqn, _split_equation, [eqn, [read(x) for x in eqn.invars]], {})
        env.update(zip(eqn.outvars, results, strict=True))
    return [read(x) for x in jaxpr.outvars]


def _split_equation(eqn: Equation, operands: list[Parts]) -> list[Parts]:
    declared = eqn.primitive
    if declared.is_control_flow or declared is optimization_barrier_p:
        return _regroup(declared.bind(*_flatten(operands), **_split_params(eqn)), eqn.outvars)
    if not any(_is_complex(x.aval) for x in (*eqn.invars, *eqn.outvars)):
        results = declared.bind(*_flatten(operands), **eqn.params)
        return [[x] for x in results] if declared.multiple_results else [[results]]
    if declared.is_partwise:
        return [_with_whole(eqn, operands, _partwise(declared, *operands, **eqn.params))]
    if declared.is_builtin and declared.name in FORMULAS:
        parts = _apply(FORMULAS[declared.name], *operands)
        return [[broadcast_to(x, eqn.outvars[0].aval.shape) for x in parts]]
    if declared in _RULES:
        return [_with_whole(eqn, operands, _RULES[declared](declared, *operands, **eqn.params))]
    if declared.routine is None:
        raise NotImplementedError(
            f"The primitive '{declared}' cannot be compiled for complex numbers."
        )
    results = interleaved_routine_p.bind(*map(_interleave, operands), original=eqn)
    return list(map(_separate, results, [var.aval for var in eqn.outvars]))


def _with_whole(eqn: Equation, operands: list[Parts], result: Parts) -> Parts:
    """An equation that moves interleaved numbers also does so without taking them apart.

    Arithmetic reads the parts, and a routine or an output the whole. What is unread is pruned.
    """
    move = MOVES.get(eqn.primitive)
    if not (move and any(isinstance(x, _Separated) for x in operands[:1])):
        return result
    whole = move(*map(_interleave, operands), **eqn.params)
    if whole is None:
        return result
    parts = _Separated(result)
    parts.whole = whole
    return parts


def _split_body(closed: ClosedJaxpr) -> ClosedJaxpr:
    def run(*flat: Value) -> list[Value]:
        return _flatten(_evaluate(closed.jaxpr, _regroup(flat, closed.jaxpr.invars)))

    return _trace(run, _flatten([_part_avals(aval) for aval in closed.in_avals]))


def _split_params(eqn: Equation) -> dict[str, Any]:
    """Split the bodies, and count again the leading operands that parameters count."""
    params, start = dict(eqn.params), 0
    for key in ("num_consts", "num_carry", "cond_nconsts", "body_nconsts"):
        if key in params:
            counted, start = eqn.invars[start : start + params[key]], start + params[key]
            params[key] += sum(_is_complex(x.aval) for x in counted)
    for key in params.keys() & {"jaxpr", "cond_jaxpr", "body_jaxpr"}:
        params[key] = _split_body(params[key])
    if "branches" in params:
        params["branches"] = tuple(map(_split_body, params["branches"]))
    return params


def _partwise(declared: Primitive, *operands: Parts, **params: Any) -> Parts:
    """Apply it to each part. A real operand, such as an index, serves both."""
    return [declared.bind(*[x[k] for x in operands], **params) for k in (0, -1)]


def _apply(formula: Callable[..., Complex | Real], *operands: Parts) -> Parts:
    result = formula(*[Complex(*map(Real, x)) if x[1:] else Real(x[0]) for x in operands])
    return [x.value for x in result] if isinstance(result, Complex) else [result.value]


def _convert(_: Primitive, x: Parts, *, new_dtype: dtypes.DType, weak_type: bool) -> Parts:
    parts = [convert_element_type(part, dtypes.real_dtype(new_dtype), weak_type) for part in x]
    if new_dtype == dtypes.bool_:
        return [(Real(parts[0]) | Real(parts[1])).value]
    if new_dtype not in dtypes.COMPLEXES:
        return parts[:1]
    return parts if parts[1:] else [parts[0], filled(parts[0], 0)]


def _iota(declared: Primitive, *, dtype: dtypes.DType, **params: Any) -> Parts:
    counts = declared.bind(dtype=dtypes.real_dtype(dtype), **params)
    return [counts, filled(counts, 0)]


def _dot(declared: Primitive, x: Parts, y: Parts, **params: Any) -> Parts:
    params["preferred_element_type"] = None
    (rr, ri), (ir, ii) = [[Real(declared.bind(u, v, **params)) for v in y] for u in x]
    return [(rr - ii).value, (ri + ir).value]


def _gather(declared: Primitive, x: Parts, *starts: Parts, fill_value: Any, **params: Any) -> Parts:
    fills = (
        [None] * 2 if fill_value is None else [complex(fill_value).real, complex(fill_value).imag]
    )
    return [
        declared.bind(part, *_flatten(starts), fill_value=fill, **params)
        for part, fill in zip(x, fills, strict=True)
    ]


def _reduce_extreme(declared: Primitive, x: Parts, *, axes: tuple[int, ...]) -> Parts:
    """The extreme real part, and the extreme imaginary part among the elements that have it."""
    re, im = map(Real, x)
    best = declared.bind(where(im.is_nan(), im, re).value, axes=axes)
    spread, loser = Real(expand_dims(best, axes)), math.inf * (-1) ** (declared.reduction == "max")
    rivals = where(re.equals(spread), im, where(spread.is_nan(), spread, loser))
    return [best, declared.bind(rivals.value, axes=axes)]


def _scan(
    step: Callable[..., Sequence[Value]],
    initial: Parts,
    rows: Sequence[Value],
    reverse: bool = False,
) -> list[Value]:
    """Scan `step(re, im, *row)`, which closes over nothing, with one complex carry."""
    length = get_aval(rows[0]).shape[0]
    avals = [*map(get_aval, initial), *[mapped_aval(length, 0, get_aval(x)) for x in rows]]
    params = {"length": length, "reverse": reverse, "num_consts": 0, "num_carry": 2, "unroll": 1}
    return list(scan_p.bind(*initial, *rows, jaxpr=_trace(step, avals), **params))


def _products(x: Parts, axis: int, reverse: bool) -> list[Value]:
    """The parts of the whole product, and then those of the running ones, with `axis` first."""
    rows = [move_axis(part, axis, 0) for part in x]
    one = [filled(rows[0], part, get_aval(rows[0]).shape[1:]) for part in (1, 0)]
    return _scan(lambda *flat: [*_apply(multiply, flat[:2], flat[2:])] * 2, one, rows, reverse)


def _reduce_prod(_: Primitive, x: Parts, *, axes: tuple[int, ...]) -> Parts:
    merged = [merge_axes(part, axes) for part in x]
    return _products(merged, get_aval(merged[0]).ndim - 1, reverse=False)[:2]


def _cumprod(_: Primitive, x: Parts, *, axis: int, reverse: bool) -> Parts:
    return [move_axis(part, 0, axis) for part in _products(x, axis, reverse)[2:]]


def _scatter(declared: Primitive, x: Parts, updates: Parts, *starts: Parts, **params: Any) -> Parts:
    if params["combine"] in ("set", "add"):
        return _partwise(declared, x, updates, *starts, **params)
    grid, axes = get_aval(starts[0][0]).shape, params["axes"]
    sizes = get_aval(updates[0]).shape[len(grid) :]

    def update_one(re: Value, im: Value, new_re: Value, new_im: Value, *start: Value) -> Parts:
        old = [gather(part, start, axes, sizes) for part in (re, im)]
        new = _apply(FORMULAS[params["combine"]], old, [new_re, new_im])
        write = partial(scatter, starts=start, axes=axes, mode=params["mode"])
        return [write(re, new[0]), write(im, new[1])]

    rows = [
        reshape(array, (math.prod(grid), *get_aval(array).shape[len(grid) :]))
        for array in _flatten([updates, *starts])
    ]
    return _scan(update_one, x, rows)


_RULES: dict[Primitive, Callable[..., Parts]] = {
    convert_element_type_p: _convert,
    iota_p: _iota,
    dot_general_p: _dot,
    gather_p: _gather,
    scatter_p: _scatter,
    reduce_max_p: _reduce_extreme,
    reduce_min_p: _reduce_extreme,
    reduce_prod_p: _reduce_prod,
    cumprod_p: _cumprod,
}


@primitive("interleaved_routine")
class interleaved_routine_p(Rules):
    """The routine of the equation `original`, on real arrays with the bytes of its complex ones."""

    multiple_results = True
    speculable = False

    def result_type(*avals, original):
        return [_interleaved_aval(var.aval) for var in original.outvars]

    def effects(*avals, original):
        return original.effects

    def impl(*args, original):
        raise NotImplementedError("interleaved_routine exists only in code that is being compiled.")

    def routine(*avals, original):
        in_avals, out_avals = ([x.aval for x in xs] for xs in (original.invars, original.outvars))
        call = original.primitive.routine(*in_avals, **original.params)
        if isinstance(call, HostCall):
            return call._replace(in_avals=in_avals, out_avals=out_avals)
        return call
