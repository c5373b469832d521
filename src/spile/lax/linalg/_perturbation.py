"""How eigenvectors and singular vectors change with their matrix, also where values repeat.

Two vectors turn towards each other by their coupling, divided by the gap between their values. At a
tie that has no limit, yet many functions of the factors are still smooth:

- One that is blind to the turn, such as `u @ vh`, has the derivative that is left without it.
- One that reads the values alone, such as their sum, never meets it.
- One that reads both, such as `(v * f(w)) @ v.T`, needs `(f(w[i]) - f(w[j])) / gap`. That is 0 / 0,
  and first derivatives at the tie do not determine it, so it must come out as NaN.

Reverse mode tells these apart by the cotangents. Forward mode cannot see what will be read, so it
puts NaN into one factor: the vectors of `eigh`, and the values of `svd`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import spile.numpy as jnp
from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.elementwise import stop_gradient
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.trace.declare import primitive
from spile._impl.trace.rules import Zero
from spile._impl.transforms.jvp import jvp_call
from spile.lax.linalg._lapack import batch_first, diagonal_of, on_diagonal


def rounding(x: Value) -> float:
    """The relative error that a factorisation, and a product or two after it, may leave."""
    return 32 * float(jnp.finfo(x.dtype).eps)


def resolution(values: Value, *bases: Value) -> Value:
    """How far rounding may have moved each value, given the sets of vectors that go with them.

    It follows the size of the rows or columns in which the vector lies, so that the small values of
    a graded matrix stay distinct.
    """
    sizes = abs(stop_gradient(values))[..., None, :]
    largest = sizes.max(-1, initial=jnp.finfo(sizes.dtype).tiny)

    def reach(basis: Value) -> Value:
        weights = jnp.square(abs(stop_gradient(basis)))
        lines = (weights * jnp.square(sizes / largest[..., None])).sum(-1, keepdims=True)
        return jnp.sqrt((weights * lines).sum(-2))

    return rounding(values) * largest * functools.reduce(jnp.minimum, map(reach, bases))


def nan_where(condition: Value, x: Value) -> Value:
    """A product rather than a select, so that derivatives of `x` become NaN too."""
    return x * jnp.where(condition, math.nan, jnp.ones((), x.real.dtype))


def gaps_of(values: Value) -> Value:
    return values[..., None, :] - values[..., None]


def _sums_of(values: Value) -> Value:
    return values[..., None, :] + values[..., None]


def larger_of_pairs(x: Value) -> Value:
    return jnp.maximum(x[..., None, :], x[..., None])


def divide_unless(skipped: Value, x: Value, divisor: Value) -> Value:
    return x * jnp.where(skipped, 0, 1 / jnp.where(skipped, 1, divisor))


def _column_norms(x: Value) -> Value:
    x = abs(stop_gradient(x))
    largest = x.max(-2, initial=jnp.finfo(x.dtype).tiny)
    return largest * jnp.sqrt(jnp.square(x / largest[..., None, :]).sum(-2))


def _constant_pairs(skew: Value) -> Value:
    """Where a skew-Hermitian matrix is zero whatever it was made from."""
    return on_diagonal(skew) & (skew.dtype not in dtypes.COMPLEXES)


def _push(coupling: Value, gaps: Value, blur: Value, noise: Any) -> tuple[Value, Value]:
    """`coupling / gaps` where the gaps are resolved, and which columns that leaves incomplete."""
    tied = abs(gaps) <= blur
    return divide_unless(tied, coupling, gaps), tied & (abs(coupling) > noise)


def _noise(moved: Value, nested: bool) -> Any:
    """The size up to which a coupling counts as zero. None does if it is differentiated again."""
    return -1 if nested else rounding(moved) * abs(moved).max((-2, -1), keepdims=True, initial=0)


class _Demand:
    """What the cotangents say of how a function reads each pair of a value and its vectors."""

    def __init__(self, values: Value, blur: Value, of_values: Value, *of_vectors: Value) -> None:
        self.blur, self.weights = blur, functools.reduce(jnp.add, map(_column_norms, of_vectors))
        heaviest = self.weights.max(-1, keepdims=True, initial=0)
        if type(of_values) is Zero:
            self.reads_both, self.tolerance = jnp.zeros_like(values, bool), blur
            return
        # A zero cotangent does not prove a pair unread: the logarithm of the identity gives those
        # too. It is believed only if the function is seen to read some other pair.
        is_read = (self.weights != 0) | (of_values != 0)
        self.reads_both = is_read | ~is_read.any(-1, keepdims=True)
        # Small values that scale their own vectors, as in `u * s`, cancel their gaps exactly.
        scaled = jnp.maximum(blur * (self.weights / heaviest), rounding(values) * abs(values))
        self.tolerance = jnp.where(self.weights > 0, jnp.minimum(blur, scaled), blur)

    def pull(self, torque: Value, gaps: Value, skipped: Value) -> Value:
        """`torque / gaps` for each two vectors, or its limit, or NaN."""
        tied = abs(gaps) <= larger_of_pairs(self.tolerance)
        is_blind = abs(torque) <= rounding(torque) * _sums_of(self.weights)
        reads_both = self.reads_both[..., None, :] | self.reads_both[..., None]
        # A narrow gap would magnify what rounding has left of a torque that should be zero.
        is_narrow = abs(gaps) * math.sqrt(jnp.finfo(gaps.dtype).eps) <= larger_of_pairs(self.blur)
        torque -= jnp.where(is_blind & is_narrow & ~reads_both, stop_gradient(torque), 0)
        is_lost = tied & ~skipped & (reads_both | ~is_blind)
        return nan_where(is_lost, divide_unless(tied | skipped, torque, gaps))

    def pull_outside(self, force: Value, values: Value) -> Value:
        """`force / values`, for the part of each singular vector's cotangent outside their span."""
        is_null = values <= self.tolerance
        is_blind = _column_norms(force) <= rounding(force) * self.weights
        is_lost = is_null & (self.reads_both | ~is_blind)
        quotient = divide_unless(is_null[..., None, :], force, values[..., None, :])
        return nan_where(is_lost[..., None, :], quotient)


def _with_diagonal(matrix: Value, diagonal: Value) -> Value:
    if type(diagonal) is Zero:
        return matrix
    return matrix + jnp.where(on_diagonal(matrix), diagonal[..., None, :], 0)


def value_changes(left: Value, moved: Value) -> Value:
    """The tangents of the values, from the left vectors and `moved`: `da` times the right ones."""
    return (left.conj() * moved).real.sum(-2)


def _eigh_forward(w: Value, v: Value, da: Value, nested: bool = False) -> list[Value]:
    moved = da @ v
    blur = larger_of_pairs(resolution(w, v))
    turn, is_lost = _push(adjoint(v) @ moved, gaps_of(w), blur, _noise(moved, nested))
    is_lost = (is_lost & ~on_diagonal(turn)).any(-2, keepdims=True)
    return [value_changes(v, moved), nan_where(is_lost, v @ turn)]


def _eigh_backward(w: Value, v: Value, of_w: Value, of_v: Value) -> Value:
    demand, inner = _Demand(w, resolution(w, v), of_w, of_v), adjoint(v) @ of_v
    turn = demand.pull((inner - adjoint(inner)) / 2, gaps_of(w), on_diagonal(inner))
    return v @ _with_diagonal(turn, of_w) @ adjoint(v)


def _svd_forward(s: Value, u: Value, v: Value, da: Value, nested: bool = False) -> list[Value]:
    # The Hermitian part of Uᴴ dA V turns U and V together, and the skew part turns them apart.
    moved, blur = da @ v, resolution(s, u, v)
    inner, noise, pairs = adjoint(u) @ moved, _noise(moved, nested), larger_of_pairs(blur)
    diagonal = on_diagonal(inner)
    together, is_mixed = _push((inner + adjoint(inner)) / 2, gaps_of(s), pairs, noise)
    apart, is_lost = _push((inner - adjoint(inner)) / 2, _sums_of(s), pairs, noise)
    apart = nan_where(is_lost & ~_constant_pairs(inner), apart)
    du = u @ (together + jnp.where(diagonal, 2 * apart, apart))
    dv = v @ (together - jnp.where(diagonal, 0, apart))

    def leaving(outside: Value) -> Value:
        change, is_lost = _push(outside, s[..., None, :], blur[..., None, :], noise)
        return nan_where(is_lost.any(-2, keepdims=True), change)

    if u.shape[-2] != u.shape[-1]:
        du += leaving(moved - u @ inner)
    if v.shape[-2] != v.shape[-1]:
        dv += leaving(adjoint(da) @ u - v @ adjoint(inner))
    return [nan_where((is_mixed & ~diagonal).any(-2), diagonal_of(inner).real), du, dv]


def _svd_backward(s: Value, u: Value, v: Value, of_s: Value, of_u: Value, of_v: Value) -> Value:
    reads_u, reads_v = type(of_u) is not Zero, type(of_v) is not Zero
    of_u, of_v = instantiate_zeros(of_u), instantiate_zeros(of_v)
    demand = _Demand(s, resolution(s, u, v), of_s, of_u, of_v)
    left, right = adjoint(u) @ of_u, adjoint(v) @ of_v
    diagonal = on_diagonal(left)
    both, opposed = left + right, jnp.where(diagonal, 2 * left, left - right)
    inner = demand.pull((both - adjoint(both)) / 2, gaps_of(s), diagonal)
    constant = _constant_pairs(left) if reads_u else diagonal
    inner += demand.pull((opposed - adjoint(opposed)) / 2, _sums_of(s), constant)
    result = u @ _with_diagonal(inner, of_s)
    if reads_u and u.shape[-2] != u.shape[-1]:
        result += demand.pull_outside(of_u - u @ left, s)
    result @= adjoint(v)
    if reads_v and v.shape[-2] != v.shape[-1]:
        result += u @ adjoint(demand.pull_outside(of_v - v @ right, s))
    return result


def _tangent_map(name: str, forward: Rule, backward: Rule) -> Primitive:
    """Declare the map from `(values, *bases, da)` to the tangents of the values and the bases.

    `backward(values, *bases, *cotangents)` is its adjoint. Some of the cotangents may be `Zero`.
    """

    def result_type(*avals: ShapedArray) -> list[ShapedArray]:
        return [aval.strip_weak_type() for aval in avals[:-1]]

    def jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> Any:
        nested = functools.partial(forward, nested=True)
        return declared.bind(*primals), jvp_call(nested, primals, tangents)[1]

    def transpose(cotangents: Sequence[Value], *args: Value) -> list[Value]:
        *factors, _ = args
        if all(type(x) is Zero for x in cotangents[1:]):
            result = (factors[1] * cotangents[0][..., None, :]) @ adjoint(factors[-1])
        else:
            result = backward(*factors, *[x if type(x) is Zero else x.conj() for x in cotangents])
        return [*[None] * len(factors), result.conj()]

    def batch(args: Sequence[Value], axes: Sequence[int | None]) -> Any:
        return declared.bind(*batch_first(args, axes)), [0] * (len(args) - 1)

    rules = {"result_type": result_type, "jvp": jvp, "transpose": transpose, "batch": batch}
    rules |= {"impl": forward, "expand": forward}
    declared = primitive(name)(type(name, (), {"multiple_results": True, **rules}))
    return declared


eigh_tangents_p = _tangent_map("eigh_tangents", _eigh_forward, _eigh_backward)
svd_tangents_p = _tangent_map("svd_tangents", _svd_forward, _svd_backward)
