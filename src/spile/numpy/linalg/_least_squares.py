"""The pseudo-inverse and least squares.

Both come from the singular value decomposition. Their first derivative is a short formula in its
factors. Higher ones differentiate Golub and Pereyra's, which needs no gaps between the values.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from spile import _arrays as jnp
from spile import lax
from spile._arrays._operands import promote_inexact
from spile._impl.api.differentiation.custom import custom_jvp
from spile._impl.api.differentiation.derivatives import jvp
from spile._impl.api.jit import jit
from spile._impl.api.protocol.custom_rules import spell_as_custom_jvp
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.transforms.jvp import jvp_call
from spile._native import Array
from spile.lax.linalg import svd
from spile.lax.linalg._lapack import batch_first, require_matrix
from spile.lax.linalg._perturbation import divide_unless, resolution
from spile.lax.linalg._spectra import svd_jvp_from_factors


class _Factors(NamedTuple):
    """The decomposition of a matrix, as constants, and which of its values count as nonzero."""

    u: Value
    s: Value
    vh: Value
    kept: Value


def pinv(
    a: ArrayLike,
    rtol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rcond: ArrayLike | None = None,
) -> Array:
    """The pseudo-inverse, for which singular values below `rtol` times the largest are zero."""
    (a,) = promote_inexact("pinv", a)
    require_matrix("pinv", a)
    if rtol is not None and rcond is not None:
        raise ValueError(explain("pinv got both rtol and rcond.", "Pass rtol alone."))
    rtol = rcond if rtol is None else rtol
    rtol = 10 * max(a.shape[-2:]) * jnp.finfo(a.dtype).eps if rtol is None else rtol
    a = (a + adjoint(a)) / 2 if hermitian else a
    rtol = jnp.asarray(rtol)[..., None]
    a = jnp.broadcast_to(a, jnp.broadcast_shapes(a.shape, (*rtol.shape, 1)))
    u, s, vh = svd(lax.stop_gradient(a), full_matrices=False)
    return _pinv(a, _Factors(u, s, vh, s > rtol * s[..., :1]))


@custom_jvp
def _pinv(a: Value, factors: _Factors) -> Value:
    u, s, vh, kept = factors
    return (adjoint(vh) / jnp.where(kept, s, math.inf)[..., None, :]) @ adjoint(u)


@_pinv.defjvp
def _pinv_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    a, factors = primals
    return _pinv(a, factors), pinv_tangent_p.bind(tangents[0], a, *factors)


def _tangent_by_factors(da: Value, a: Value, u: Value, s: Value, vh: Value, kept: Value) -> Value:
    if a.shape[-2] < a.shape[-1]:
        return _tangent_by_factors(da.mT, a.mT, vh.mT, s, u.mT, kept).mT
    moved, inverses = da @ adjoint(vh), 1 / jnp.where(kept, s, math.inf)
    inner, row, column = adjoint(u) @ moved, s[..., None, :], s[..., None]
    # Between a value that is kept and one that is not, the vectors turn.
    is_alike = kept[..., None, :] == kept[..., None]
    ratio = jnp.minimum(row, column) * jnp.maximum(inverses[..., None, :], inverses[..., None])
    turn = divide_unless(is_alike, adjoint(inner) + ratio * inner, abs(row - column))
    core = divide_unless(is_alike, turn, row + column)
    result = (core - inverses[..., None] * inner * inverses[..., None, :]) @ adjoint(u)
    if a.shape[-2] != a.shape[-1]:
        result += inverses[..., None] * adjoint(moved - u @ inner) * inverses[..., None]
    return adjoint(vh) @ result


def _tangent_by_products(da: Value, a: Value, *parts: Value) -> list[Value]:
    factors = _Factors(*parts)
    p = _pinv(a, factors)
    if a.shape[-2] < a.shape[-1]:  # The products below are then the smaller ones.
        change = adjoint(_pinv_change(adjoint(a), adjoint(da), adjoint(p)))
    else:
        change = _pinv_change(a, da, p)
    return [change + _truncation_change(a, da, p, factors)]


@primitive("pinv_tangent")
class pinv_tangent_p(Rules):
    """The tangent of the pseudo-inverse, from `(da, a, *factors)`.

    As a primitive it runs the short formula, and only a second derivative pays for the long one.
    """

    impl = expand = _tangent_by_factors

    def result_type(da: ShapedArray, a: ShapedArray, *_: ShapedArray) -> ShapedArray:
        return ShapedArray((*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype)

    def jvp(primals: Sequence[Value], tangents: Sequence[Value]) -> tuple[Value, Value]:
        _, (change,) = jvp_call(_tangent_by_products, primals, tangents)
        return pinv_tangent_p.bind(*primals), change

    def transpose(cotangent: Value, da: Value, a: Value, *factors: Value) -> list[Value]:
        u, s, vh, kept = factors
        return [pinv_tangent_p.bind(cotangent, a.mT, vh.mT, s, u.mT, kept), *[None] * 5]

    def batch(args: Sequence[Value], axes: Sequence[int | None]) -> tuple[Value, int]:
        return pinv_tangent_p.bind(*batch_first(args, axes)), 0


spell_as_custom_jvp(pinv_tangent_p)


def _pinv_change(a: Value, da: Value, p: Value) -> Value:
    outside_range = (p @ adjoint(p)) @ (adjoint(da) - (adjoint(da) @ a) @ p)
    back = (adjoint(da) @ adjoint(p)) @ p
    return outside_range + back - (p @ a) @ back - (p @ da) @ p


@custom_jvp
def _moving(a: Value, factors: _Factors) -> tuple[Value, Value, Value]:
    """The factors as functions of `a`, without computing them again."""
    return factors.u, factors.s, factors.vh


@_moving.defjvp
def _moving_jvp(primals: Any, tangents: Any) -> Any:
    u, s, vh = _moving(*primals)
    (s, u, vh), (ds, du, dvh) = svd_jvp_from_factors(s, u, vh, tangents[0])
    return (u, s, vh), (du, ds, dvh)


def _product(x: Value, y: Value, z: Value) -> Value:
    """`x @ y @ z` for an `x` and a `z` of one shape, by way of the smaller square."""
    return (x @ y) @ z if x.shape[-2] < x.shape[-1] else x @ (y @ z)


@jit
def _truncation_change(a: Value, da: Value, p: Value, factors: _Factors) -> Value:
    """What the tangent of the pseudo-inverse gains if the values left out are not truly zero."""
    kept, blur = factors.kept, resolution(factors.s, factors.u, adjoint(factors.vh))
    truncates = (~kept & (factors.s > blur)).any(-1)[..., None, None]

    def exact() -> Value:
        u, s, vh = _moving(jnp.where(truncates, a, lax.stop_gradient(a)), factors)
        inner, row, column = adjoint(u) @ da @ adjoint(vh), s[..., None, :], s[..., None]
        is_alike = kept[..., None, :] == kept[..., None]
        large, small = (
            jnp.where(kept[..., None], *pair) for pair in [(column, row), (row, column)]
        )
        ratio = divide_unless(is_alike, small, large)
        gain = divide_unless(is_alike, ratio, (large - small) * (large + small))
        return adjoint(vh) @ (gain * (inner + ratio * adjoint(inner))) @ adjoint(u)

    def leading_term() -> Value:
        """Zero, as the values are, but with the right derivative however they tie."""
        dropped = adjoint(a - _product(a, p, a))
        dropped -= lax.stop_gradient(dropped)
        cube = _product(p, adjoint(p), p)
        return _product(cube, da, dropped) + _product(dropped, da, cube)

    def change() -> Value:
        is_full = kept.all(-1)[..., None, None]
        return jnp.where(is_full, 0, jnp.where(truncates, exact(), leading_term()))

    return lax.cond(kept.all(), lambda: jnp.zeros_like(p), change)


def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """Find the shortest `x` that minimises the length of `a @ x - b`.

    Args:
        a: A matrix of shape `(m, n)`.
        b: A vector of length `m`, or a matrix with a column for each problem.
        rcond: Singular values below this fraction of the largest count as zero. By default it is
            near the rounding error.
        numpy_resid: Whether the residuals are empty unless `a` is tall and of full rank, as in
            NumPy.

    Returns:
        `x`, the sums of squared residuals, the rank of `a`, and its singular values.

    Examples:
        >>> a = jnp.array([[0.0, 1.0], [1.0, 1.0], [2.0, 1.0]])
        >>> line, *_ = jnp.linalg.lstsq(a, jnp.array([1.0, 3.0, 5.0]))
        >>> print(line.round(3))
        [2. 1.]
    """
    a, b = promote_inexact("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        error = ValueError if a.ndim == 2 and b.ndim in (1, 2) else TypeError
        problem = f"lstsq got a matrix of shape {a.shape} and a right-hand side of {b.shape}."
        raise error(explain(problem, "Pass one matrix, and a vector or matrix with as many rows."))
    eps = jnp.finfo(a.dtype).eps
    rcond = eps * max(a.shape) if rcond is None else jnp.where(jnp.less(rcond, 0), eps, rcond)
    sides = b if b.ndim == 2 else b[:, None]
    u, s, vh = svd(lax.stop_gradient(a), full_matrices=False)
    kept = (s > 0) & (s >= rcond * s[:1])
    x, s = _shortest(a, sides, _Factors(u, s, vh, kept))
    misfit, rank = sides - a @ x, kept.sum()
    residuals = (misfit * misfit.conj()).real.sum(0)
    if numpy_resid and (rank < a.shape[1] or a.shape[0] <= a.shape[1]):
        residuals = residuals[:0]
    return x if b.ndim == 2 else x[:, 0], residuals, rank, s


@custom_jvp
def _shortest(a: Value, b: Value, factors: _Factors) -> tuple[Value, Value]:
    """The solution, and the singular values."""
    u, s, vh, kept = factors
    return adjoint(vh) @ divide_unless(~kept[:, None], adjoint(u) @ b, s[:, None]), s


@_shortest.defjvp
def _shortest_jvp(primals: Any, tangents: Any) -> Any:
    (a, b, factors), (da, db, _) = primals, tangents
    # The tangent of the pseudo-inverse goes as 1 / s², which could leave the range of floats.
    unit = jnp.where(factors.kept.any(), factors.s.max(initial=0), 1)
    dp = pinv_tangent_p.bind(da / unit, a / unit, *factors._replace(s=factors.s / unit))
    ds = jvp(lambda a: svd(a, compute_uv=False), [a], [da])[1]
    return _shortest(*primals), (dp @ (b / unit) + _pinv(a, factors) @ db, ds)
