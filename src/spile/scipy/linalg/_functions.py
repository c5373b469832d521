"""Functions of matrices, and Sylvester's equation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import spile.numpy as jnp
from spile import custom_jvp, jit, lax, vmap
from spile._arrays._operands import promote_inexact
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import require_choice
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax.linalg._lapack import diagonal_of, on_diagonal, require_matrix
from spile.scipy.linalg._decompositions import as_complex, rsf2csf, schur
from spile.scipy.linalg._solvers import solve_triangular

_TOLERABLE_ERROR = 1e-3


def _by_columns(
    diagonal: Value, system: Callable[[Value, Value], tuple[Value, Value]], least_pivot: Value
) -> Value:
    """A triangle with this diagonal. `system(so_far, j)` is what column j solves, above that.

    `least_pivot` stands in for a pivot of 0.
    """
    rows = jnp.arange(diagonal.shape[-1])

    def add_column(j: Value, so_far: Value) -> Value:
        matrix, side = system(so_far, j)
        is_idle = on_diagonal(matrix) & ((rows >= j) | (matrix == 0))
        column = solve_triangular(
            jnp.where(is_idle, least_pivot, matrix), jnp.where(rows < j, side, 0)
        )
        return so_far.at[..., j].add(column)

    return lax.fori_loop(
        1, len(rows), add_column, jnp.where(rows[:, None] == rows, diagonal[..., None], 0)
    )


def _largest(matrix: Value) -> Value:
    return abs(matrix).max((-2, -1), keepdims=True, initial=0)


def _shift(matrix: Value, amount: Value) -> Value:
    return matrix + jnp.where(on_diagonal(matrix), amount[..., None, None], 0)


def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """The principal square root, in a complex dtype, or NaN if there is none.

    `blocksize` has no effect.
    """
    return _sqrtm(as_complex(*promote_inexact("sqrtm", jnp.asarray(A))))


@custom_jvp
def _sqrtm(a: Value) -> Value:
    t, z = schur(a, "complex")
    roots = jnp.sqrt(diagonal_of(t))
    u = _by_columns(roots, lambda u, j: (_shift(u, roots[..., j]), t[..., j]), 1)
    # Between two eigenvalues of 0 any element will do, or none.
    rounding = 100 * t.shape[-1] * jnp.finfo(t.dtype).eps * _largest(abs(u) @ abs(u))
    return jnp.where(_largest(u @ u - t) <= rounding, z @ u @ adjoint(z), math.nan)


@_sqrtm.defjvp
def _sqrtm_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    root = _sqrtm(*primals)
    # An eigenvalue that rounding has moved off 0 has a root of about this size, and no derivative.
    least = 2 * math.sqrt(jnp.finfo(root.dtype).eps) * _largest(lax.stop_gradient(root))
    return root, _sylvester(root, root, tangents[0], least)


def funm(A: ArrayLike, func: Callable[[Value], Value], disp: bool = True) -> Any:
    """`func` of a matrix, by Parlett's recurrence.

    It is NaN if eigenvalues are so close, and their eigenvectors so alike, that the values of
    `func` do not determine it. Without `disp`, an estimate of the relative error comes second.
    """
    t, z = _complex_schur(jnp.asarray(A))
    values, eps = diagonal_of(t), jnp.finfo(t.dtype).eps
    result = _parlett(t, z, func(values).astype(t.dtype))
    if disp:
        return result
    gaps = jnp.where(on_diagonal(t), math.inf, abs(values[..., None] - values[..., None, :]))
    nearest = jnp.maximum(gaps.min((-2, -1)), eps)
    return result, jnp.clip(eps / nearest * jnp.linalg.matrix_norm(jnp.triu(t, 1), ord=1), eps, 1)


@jit
def _complex_schur(a: Value) -> tuple[Value, Value]:
    """For a real matrix, real arithmetic finds the form in a third of the time."""
    t, z = schur(a)
    return (t, z) if t.dtype in dtypes.COMPLEXES else rsf2csf(t, z)


@jit
def _parlett(t: Value, z: Value, images: Value) -> Value:
    values, limits = diagonal_of(t), jnp.finfo(t.dtype)

    def recur(images: Value) -> Value:
        def commutes(f: Value, j: Value) -> tuple[Value, Value]:
            side = _shift(f, -images[..., j]) @ t[..., j, None]
            return _shift(t, -values[..., j]), side[..., 0]

        return _by_columns(images, commutes, jnp.maximum(limits.eps * _largest(t), limits.tiny))

    # The recurrence is linear in the images, so it shows what becomes of their rounding errors.
    noise = limits.eps * images * jnp.exp(2j * jnp.arange(t.shape[-1])).astype(t.dtype)
    f, errors = vmap(recur)(jnp.stack([images, noise]))
    is_lost = _largest(errors) > _TOLERABLE_ERROR * _largest(f)
    return jnp.where(is_lost, math.nan, z @ f @ adjoint(z))


def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> Array:
    """The `x` with `A @ x + x @ B == C`. NaN if eigenvalues of `A` and `-B` are within `tol`."""
    require_choice("The method of solve_sylvester", method, ("schur", "eigen"))
    a, b, c = promote_inexact("solve_sylvester", *map(jnp.asarray, (A, B, C)))
    for matrix in (a, b):
        require_matrix("solve_sylvester", matrix, square=True)
    if c.shape[-2:] != (a.shape[-1], b.shape[-1]):
        problem = f"solve_sylvester got matrices of the shapes {a.shape}, {b.shape} and {c.shape}."
        raise ValueError(explain(problem, "C needs the rows of A and the columns of B."))
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2], c.shape[:-2])
    sides = jnp.broadcast_to(as_complex(c), batch + c.shape[-2:])
    x = _sylvester(as_complex(a), as_complex(b), sides, tol)
    return x if c.dtype in dtypes.COMPLEXES else x.real


def _sylvester(a: Value, b: Value, c: Value, tol: Value) -> Value:
    """Differentiated as the solution of its equation, since Schur forms have no derivative."""
    fixed_a, fixed_b = lax.stop_gradient((a, b))
    return lax.custom_linear_solve(
        lambda x: a @ x + x @ b,
        c,
        lambda _, c: _bartels_stewart(fixed_a, fixed_b, c, tol),
        lambda _, c: _bartels_stewart(fixed_a.mT, fixed_b.mT, c, tol),
    )


def _bartels_stewart(a: Value, b: Value, c: Value, tol: Value) -> Value:
    (r, u), (s, v) = schur(a, "complex"), schur(b, "complex")
    turned = adjoint(u) @ c @ v

    def add_column(j: Value, y: Value) -> Value:
        side = turned[..., j, None] - y @ s[..., j, None]
        return y.at[..., j].set(solve_triangular(_shift(r, s[..., j, j]), side)[..., 0])

    x = u @ lax.fori_loop(0, b.shape[-1], add_column, jnp.zeros_like(turned)) @ adjoint(v)
    sums = diagonal_of(r)[..., None] + diagonal_of(s)[..., None, :]
    return jnp.where((abs(sums) < tol).any((-2, -1), keepdims=True), math.nan, x)
