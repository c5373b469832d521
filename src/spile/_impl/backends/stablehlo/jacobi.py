"""`eigh` and `svd` by Jacobi's rotations, for plug-ins, which have no routine that will do.

XLA has no singular value decomposition, and its `Eigh` stops at half of a double's digits. Here
each step rotates the k-th column of the left half with the k-th of the right half, for all k at
once. The columns then change places as in a round-robin tournament, so in a sweep each meets every
other. A matrix that is not finite, or does not converge, gives NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from spile._impl.base.dtypes import int32
from spile._impl.ops.compare import select
from spile._impl.ops.control.scan import bind_scan
from spile._impl.ops.control.while_ import bind_while
from spile._impl.ops.indexing import take_along
from spile._impl.ops.shape import broadcasted_iota, concatenate, filled
from spile._impl.trace.basic import broadcast_to
from spile._impl.trace.core import Value, literal
from spile._impl.trace.declare import builtin_primitives
from spile._impl.transforms.forms import stage

_MOST_SWEEPS = 60  # About ten are usual.


def _where(test: Value, x: Value, other: Any) -> Value:
    return select(broadcast_to(test, x.shape), x, other)


def _is_at(a: Value, offset: int = 0) -> Value:
    """Marks the diagonals that lie `offset` above and below the main one."""
    rows, columns = (broadcasted_iota(int32, a.shape, a.ndim - k) for k in (2, 1))
    return abs(rows - columns) == offset


def _diagonal(a: Value) -> Value:
    """As a matrix of one row, like all that belongs to columns here."""
    return _where(_is_at(a), a, 0).sum(-2, keepdims=True)


def _identity(like: Value) -> Value:
    size = like.shape[-1]
    return _is_at(filled(like, 0, (*like.shape[:-2], size, size))).astype(like.dtype)


def _widened(a: Value, count: int) -> Value:
    """With columns of zeros, up to `count` in all."""
    return concatenate([a, filled(a, 0, (*a.shape[:-1], count - a.shape[-1]))], a.ndim - 1)


def _halves(x: Value) -> tuple[Value, Value]:
    return x[..., : x.shape[-1] // 2], x[..., x.shape[-1] // 2 :]


def _squares(x: Value) -> Value:
    return (x.conj() * x).real.sum(-2, keepdims=True)


def _root(x: Value) -> Value:
    return builtin_primitives["sqrt"].bind(x)


def _normalised(a: Value) -> tuple[Value, Value, Value]:
    """`a` over a power of two that brings it near 1, that power, and whether `a` is finite."""
    info, sizes = np.finfo(a.dtype), abs(a.real) / 2 + abs(a.imag) / 2
    is_finite = (sizes < math.inf).all((-2, -1), keepdims=True)
    # Within these bounds its reciprocal is a normal number too, which XLA does not flush to zero.
    largest = sizes.max((-2, -1), keepdims=True).clip(float(info.tiny), 1 / float(info.tiny))
    scale = (largest.view(f"int{info.bits}") >> info.nmant << info.nmant).view(largest.dtype)
    return _where(is_finite, a * (1 / scale).astype(a.dtype), 0), scale, is_finite


def _rotation(p: Value, q: Value, g: Value, is_needed: Value) -> tuple[Value, Value, Value]:
    """The cosine and sine that make [[p, g], [conj(g), q]] diagonal, and what that takes from p."""
    gap = (q - p) / 2
    unit = _where(is_needed, abs(gap) + abs(g), 1)  # So that no square underflows.
    gap, size = gap / unit, abs(g) / unit
    sum_ = abs(gap) + _root(gap * gap + size * size)
    divisor = _where(is_needed, select(gap < 0, -sum_, sum_), 1)
    tangent = _where(is_needed, size / divisor, 0)
    cosine = 1 / _root(1 + tangent * tangent)
    sine = _where(is_needed, g * (cosine / (divisor * unit)).astype(g.dtype), 0)
    return cosine.astype(g.dtype), sine, tangent * abs(g)


def _rotated(x: Value, cosine: Value, sine: Value) -> Value:
    left, right = _halves(x)
    return concatenate(
        [cosine * left - sine.conj() * right, sine * left + cosine * right], x.ndim - 1
    )


def _next_round(x: Value) -> Value:
    """The first column stays, and the others go round. After a sweep all are back in place."""
    if x.shape[-1] == 2:
        return x
    left, right = _halves(x)
    parts = [left[..., :1], right[..., :1], left[..., 1:-1], right[..., 1:], left[..., -1:]]
    return concatenate(parts, x.ndim - 1)


def _sweeps(step: Callable[..., list[Value]], *state: Value) -> list[Value]:
    """Sweep until nothing is rotated. The first result says of each matrix if it got that far.

    `step` takes the state, and gives the pairs that it rotated and then the new state.
    """

    def noting(is_busy: Value, *state: Value) -> list[Value]:
        rotated, *following = step(*state)
        return [is_busy | rotated.any(-1, keepdims=True), *following]

    def sweep(count: Value, is_busy: Value, *state: Value) -> list[Value]:
        carry, length = [filled(is_busy, False, is_busy.shape), *state], state[0].shape[-1] - 1
        body = stage(noting, [x.aval for x in carry])
        carry = bind_scan(body, carry, 0, len(carry), length=length, reverse=False, unroll=1)
        return [count + 1, *carry]

    start = [literal(0, int32), filled(state[0], 0, (*state[0].shape[:-2], 1, 1)) == 0, *state]
    avals = [x.aval for x in start]
    test = stage(lambda count, is_busy, *_: [is_busy.any() & (count < _MOST_SWEEPS)], avals)
    _, is_busy, *final = bind_while(test, stage(sweep, avals), start)
    return [~is_busy, *final]


def _in_order(keys: Value, *matrices: Value) -> list[Value]:
    order = keys.argsort(-1).astype(int32)
    return [take_along(x, broadcast_to(order, x.shape), x.ndim - 1) for x in matrices]


def _negligible(dtype: Any) -> float:
    """Beside an element near 1. The rounding error of its square is still a normal number."""
    return math.sqrt(np.finfo(dtype).tiny) / float(np.finfo(dtype).eps)


def _eigh(a: Value, *, compute_vectors: bool, lower: bool) -> list[Value]:
    """Both triangles are read, since `lax.linalg.eigh` has made the matrix Hermitian."""
    n, eps = a.shape[-1], float(np.finfo(a.dtype).eps)
    even, (a, scale, is_finite) = n + n % 2, _normalised(a)
    a, half = _widened(_widened(a, even).mT, even).mT, even // 2

    def step(rest: Value, values: Value, vectors: Value) -> list[Value]:
        (p, q), g = _halves(values), _diagonal(rest[..., :half, half:])
        is_needed = abs(g) > eps / 2 * _root(abs(p)) * _root(abs(q)) + _negligible(g.dtype)
        cosine, sine, shift = _rotation(p, q, g, is_needed)
        rest = _rotated(_rotated(rest, cosine, sine).mT, cosine, sine.conj())
        rest = _where(~(_is_at(rest) | _is_at(rest, half)), rest, 0)
        return [
            is_needed,
            _next_round(_next_round(rest).mT),
            _next_round(concatenate([p - shift, q + shift], p.ndim - 1)),
            _next_round(_rotated(vectors, cosine, sine)),
        ]

    start = _where(~_is_at(a), a, 0), _diagonal(a).real, _identity(a)[..., :n, :]
    has_converged, _, values, vectors = _sweeps(step, *start)
    values, vectors = _in_order(values[..., :n], values[..., :n], vectors[..., :n])
    vectors = vectors / _root(_squares(vectors)).astype(a.dtype)
    vectors, values = (
        _where(is_finite & has_converged, x, math.nan) for x in (vectors, values * scale)
    )
    return [
        vectors if compute_vectors else filled(vectors, 0, (*vectors.shape[:-1], 0)),
        values[..., 0, :],
    ]


def _completed(columns: Value, count: int) -> Value:
    """`count` orthonormal columns that begin with these, of which the last may be zeros."""
    packed, factors, _ = builtin_primitives["qr"].bind(columns, pivoting=False)
    (basis,) = builtin_primitives["householder_product"].bind(_widened(packed, count), factors)
    is_flipped = _widened(_diagonal(packed).real, count) < 0
    return _where(is_flipped, -basis, basis)


def _svd(a: Value, *, full_matrices: bool, compute_uv: bool) -> list[Value]:
    """Rotates the columns until they are orthogonal. Their lengths are then the singular values."""
    m, n = a.shape[-2:]
    if m < n:
        values, u, vh = _svd(a.mT, full_matrices=full_matrices, compute_uv=compute_uv)
        return [values, vh.mT, u.mT]
    tolerance, least = math.sqrt(m + 3) * float(np.finfo(a.dtype).eps), _negligible(a.dtype)
    a, scale, is_finite = _normalised(a)

    def step(columns: Value, v: Value) -> list[Value]:
        (left, right), (p, q) = _halves(columns), _halves(_squares(columns))
        g = (left.conj() * right).sum(-2, keepdims=True)
        is_needed = (abs(g) > tolerance * _root(p) * _root(q)) & (p > least**2) & (q > least**2)
        cosine, sine, _ = _rotation(p, q, g, is_needed)
        return [is_needed, *[_next_round(_rotated(x, cosine, sine)) for x in (columns, v)]]

    a = _widened(a, n + n % 2)
    has_converged, a, v = _sweeps(step, a, _identity(a)[..., :n, :])
    drift = _root(_squares(v[..., :n]))  # Rounding has stretched the columns of both alike.
    a, v = (x[..., :n] / drift.astype(x.dtype) for x in (a, v))
    values = _root(_squares(a))
    values, a, v = _in_order(-values, values, a, v)
    if compute_uv:
        directions = _where(values > 2 * least, a / values.astype(a.dtype), 0)
        u, vh = _completed(directions, m if full_matrices else n), v.conj().mT
    else:
        u, vh = a[..., :0], v[..., :0, :]
    values, u, vh = (
        _where(is_finite & has_converged, x, math.nan) for x in (values * scale, u, vh)
    )
    return [values[..., 0, :], u, vh]


BY_ROTATIONS: dict[str, Any] = {"eigh": _eigh, "svd": _svd}
