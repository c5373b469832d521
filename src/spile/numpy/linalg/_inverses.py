"""Solves, inverses and determinants, and what measures how well they can be trusted."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spile import _arrays as jnp
from spile import lax
from spile._arrays._operands import as_array, promote_inexact
from spile._impl.api.differentiation.custom import custom_jvp
from spile._impl.api.jit import jit
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import normalize_axes, require_choice, static_size
from spile._impl.ops.cumulative import shifted
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax.linalg import _lu, qr_p
from spile.lax.linalg._lapack import diagonal_of, on_diagonal, require_matrix
from spile.numpy.linalg._decompositions import svd, svdvals
from spile.numpy.linalg._norms import matrix_norm


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """Solve the linear system `a @ x == b`. This is faster and more accurate than using `inv`.

    Args:
        a: A square matrix, or a batch of shape `(..., n, n)`.
        b: One vector of length `n`, or matrices of shape `(..., n, k)`.

    Returns:
        The solution `x`. A singular matrix gives infinities or NaN, and raises nothing.

    Examples:
        >>> jnp.linalg.solve(jnp.array([[2.0, 1.0], [0.0, 4.0]]), jnp.array([4.0, 8.0]))
        Array([1., 2.], dtype=float32)
    """
    a, b = promote_inexact("solve", a, b)
    require_matrix("solve", a, square=True)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        problem = f"solve got a matrix of shape {a.shape} and a right-hand side of {b.shape}."
        raise ValueError(explain(problem, "For a batch of vectors, solve for b[..., None]."))
    return _lu.solve(a, b[:, None])[..., 0] if b.ndim == 1 else _lu.solve(a, b)


def inv(a: ArrayLike) -> Array:
    """Compute the inverse of a matrix.

    Args:
        a: A square matrix, or a batch of shape `(..., n, n)`.

    Returns:
        An array shaped like `a`. A singular matrix gives infinities or NaN, and raises nothing.

    Examples:
        >>> jnp.linalg.inv(jnp.array([[2.0, 1.0], [0.0, 4.0]]))
        Array([[ 0.5  , -0.125],
               [ 0.   ,  0.25 ]], dtype=float32)
    """
    (a,) = promote_inexact("inv", a)
    require_matrix("inv", a, square=True)
    return solve(a, jnp.eye(a.shape[-1], dtype=a.dtype))


def _pivots_and_sign(a: Value) -> tuple[Value, Value]:
    packed, pivots, _ = _lu.lu(a)
    swaps = (pivots != jnp.arange(a.shape[-1])).sum(-1)
    return diagonal_of(packed), (1 - 2 * (swaps % 2)).astype(a.dtype)


def det(a: ArrayLike) -> Array:
    """Compute the determinant. Its derivative is right at a singular matrix too.

    Args:
        a: A square matrix, or a batch of shape `(..., n, n)`.

    Returns:
        A number for each matrix. If it may overflow, use `slogdet`.

    Examples:
        >>> jnp.linalg.det(jnp.array([[1.0, 2.0], [2.0, 2.0]]))
        Array(-2., dtype=float32)
    """
    (a,) = promote_inexact("det", a)
    require_matrix("det", a, square=True)
    if a.shape[-1] == 2:
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    if a.shape[-1] == 3:
        return (a[..., 0, :] * jnp.cross(a[..., 1, :], a[..., 2, :])).sum(-1)
    return _det(a)


@custom_jvp
def _det(a: Value) -> Value:
    pivots, sign = _pivots_and_sign(a)
    return sign * pivots.prod(-1)


@_det.defjvp
def _det_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    return _det(*primals), (_adjugate(*primals).mT * tangents[0]).sum((-2, -1))


def _either(is_hard: Value, careful: Callable[[Value], Value], a: Value, quick: Value) -> Value:
    """`careful(a)` for the matrices that are hard, at no cost if there are none."""
    held = jnp.where(is_hard, a, lax.stop_gradient(a))  # No NaN may come back from the others.
    return lax.cond(is_hard.any(), lambda: jnp.where(is_hard, careful(held), quick), lambda: quick)


@custom_jvp
@jit
def _adjugate(a: Value) -> Value:
    determinant = _det(a)[..., None, None]
    is_singular = abs(determinant) < jnp.finfo(a.dtype).tiny
    quick = determinant * inv(jnp.where(is_singular, jnp.eye(a.shape[-1], dtype=a.dtype), a))
    return _either(is_singular, _adjugate_by_svd, a, quick)


@_adjugate.defjvp
def _adjugate_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    return _adjugate(*primals), _adjugate_change(*primals, *tangents)


@jit
def _adjugate_change(a: Value, da: Value) -> Value:
    # The two terms in the inverse cancel, and lose as many digits as the condition number has.
    limits, fixed = jnp.finfo(a.dtype), lax.stop_gradient(a)
    is_easy = (cond(fixed, 1) < limits.eps ** (-1 / 3)) & (abs(_det(fixed)) >= limits.tiny)
    is_hard = ~is_easy[..., None, None]
    easy = jnp.where(is_hard, jnp.eye(a.shape[-1], dtype=a.dtype), a)
    inverse = inv(easy)
    relative = inverse @ da
    trace = diagonal_of(relative).sum(-1)[..., None, None]
    quick = _det(easy)[..., None, None] * (trace * inverse - relative @ inverse)
    return _either(is_hard, lambda a: _adjugate_change_by_svd(a, da), a, quick)


def _products_of_others(s: Value) -> Value:
    last = s.ndim - 1
    before = shifted(lax.cumprod(s, last), 1, 1, last)
    return before * shifted(lax.cumprod(s, last, reverse=True), 1, 1, last, reverse=True)


def _adjugate_by_svd(a: Value) -> Value:
    """It takes longer than an inverse, but divides by nothing."""
    u, s, vh = svd(a)
    phase = _slogdet(u @ vh, None)[0][..., None, None]
    return phase * (adjoint(vh) * _products_of_others(s)[..., None, :]) @ adjoint(u)


def _adjugate_change_by_svd(a: Value, da: Value) -> Value:
    u, s, vh = svd(a)
    phase = _slogdet(u @ vh, None)[0][..., None, None]
    inner, diagonal = adjoint(u) @ da @ adjoint(vh), on_diagonal(a)
    minors = jnp.where(diagonal, 0, _products_of_others(jnp.where(diagonal, 1, s[..., None, :])))
    own = (minors * diagonal_of(inner)[..., None, :]).sum(-1, keepdims=True)
    return phase * adjoint(vh) @ jnp.where(diagonal, own, -minors * inner) @ adjoint(u)


def slogdet(a: ArrayLike, *, method: str | None = None) -> SlogdetResult:
    """Compute the sign of the determinant and the logarithm of its magnitude, without overflow.

    Args:
        a: A square matrix, or a batch of shape `(..., n, n)`.
        method: The factorisation to use: "lu", which is the default, or "qr".

    Returns:
        The named tuple `(sign, logabsdet)`. A singular matrix gives 0 and minus infinity.

    Examples:
        >>> sign, logarithm = jnp.linalg.slogdet(-10 * jnp.eye(3))
        >>> print(f"{sign} {logarithm:.3f}")
        -1.0 6.908
    """
    (a,) = promote_inexact("slogdet", a)
    require_matrix("slogdet", a, square=True)
    require_choice("The method of slogdet", method, (None, "lu", "qr"))
    return SlogdetResult(*_slogdet(a, method))


def _factor_and_measure(a: Value, method: str | None) -> tuple[Value, Value]:
    if method == "qr":
        packed, taus, _ = qr_p.bind(a, pivoting=False)
        turns = jnp.where(taus == 0, 1, -jnp.square(jnp.sign(taus)))
        pivots, sign = diagonal_of(packed), turns.prod(-1)
    else:
        pivots, sign = _pivots_and_sign(a)
    singular = (pivots == 0).any(-1)
    sign = jnp.where(singular, 0, sign * jnp.sign(pivots).prod(-1))
    return sign, jnp.where(singular, -math.inf, jnp.log(abs(pivots)).sum(-1))


_slogdet = custom_jvp(_factor_and_measure, nondiff_argnums=(1,))


@_slogdet.defjvp
def _slogdet_jvp(method: str | None, primals: Any, tangents: Any) -> Any:
    sign, logarithm = _slogdet(*primals, method)
    change = (inv(*primals).mT * tangents[0]).sum((-2, -1))
    turn = 1j * change.imag * sign if sign.dtype in dtypes.COMPLEXES else jnp.zeros_like(sign)
    return (sign, logarithm), (turn, change.real)


def matrix_rank(
    M: ArrayLike,
    rtol: ArrayLike | None = None,
    *,
    hermitian: bool = False,
    tol: ArrayLike | None = None,
) -> Array:
    """How many singular values exceed `tol`. As in JAX, `rtol` is that too, and not relative."""
    (M,) = promote_inexact("matrix_rank", M)
    if rtol is not None and tol is not None:
        raise ValueError(explain("matrix_rank got both tol and rtol.", "Pass one of them."))
    if M.ndim < 2:
        return (M != 0).any().astype(dtypes.int32)
    s = svd(M, compute_uv=False, hermitian=hermitian)
    tol = rtol if tol is None else tol
    if tol is None:
        tol = s.max(-1, initial=0) * (max(M.shape[-2:]) * jnp.finfo(s.dtype).eps)
    return (s > jnp.asarray(tol)[..., None]).sum(-1)


def cond(x: ArrayLike, p: Any = None) -> Array:
    """The condition number, in the matrix norm of order `p`, which is 2 by default."""
    (x,) = promote_inexact("cond", x)
    require_matrix("cond", x, square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise ValueError(explain("cond is not defined for an empty matrix.", "Check its shape."))
    if p in (None, 2, -2):
        s = svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    return jnp.where(jnp.isnan(ratio) & ~jnp.isnan(x).any((-2, -1)), math.inf, ratio)


def matrix_power(a: ArrayLike, n: int) -> Array:
    """`a` multiplied by itself `n` times, by repeated squaring. A negative `n` inverts it first."""
    a, n = as_array("matrix_power", a), static_size(n, "The exponent of matrix_power")
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        problem = f"matrix_power needs square matrices, and got shape {a.shape}."
        raise TypeError(explain(problem, "Make the last two axes equally long."))
    if n < 0:
        return matrix_power(inv(a), -n)
    if n < 2:
        return a if n else jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)
    even = matrix_power(a @ a, n // 2)
    return even @ a if n % 2 else even


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """The inverse of `a` as a map from its axes after the first `ind` to those."""
    a = as_array("tensorinv", a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    if ind <= 0 or math.prod(rows) != math.prod(columns):
        problem = f"tensorinv cannot split the shape {a.shape} at {ind} into two of one size."
        raise ValueError(explain(problem, "Pass a positive ind that makes it a square matrix."))
    return inv(a.reshape(math.prod(rows), math.prod(rows))).reshape(columns + rows)


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """The `x` with `tensordot(a, x, x.ndim) == b`, once `axes` of `a` are moved to its end."""
    a, b = promote_inexact("tensorsolve", a, b)
    if axes is not None:
        a = jnp.moveaxis(a, normalize_axes(axes, a.ndim), range(-len(axes), 0))
    if a.shape[: b.ndim] != b.shape or a.size != b.size**2:
        problem = f"tensorsolve cannot see {a.shape} as a square matrix with rows of {b.shape}."
        raise ValueError(explain(problem, "The leading axes of a must be those of b."))
    return solve(a.reshape(b.size, b.size), b.ravel()).reshape(a.shape[b.ndim :])
