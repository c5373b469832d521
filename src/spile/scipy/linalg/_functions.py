"""Functions of matrices, and Sylvester's equation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import spile.numpy as jnp
from spile import jvp, lax
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ops.arguments import require_choice
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.core import Value
from spile.lax.linalg._lapack import diagonal_of, on_diagonal, require_matrix
from spile.numpy._operands import promote_inexact
from spile.scipy.linalg._decompositions import schur
from spile.scipy.linalg._solvers import solve_triangular

# Higham's degrees of the Padé approximant, and the norms up to which they are exact to rounding.
_PADE = {dtypes.float32: (7, 3.925724783138660), dtypes.float64: (13, 5.371920351148152)}


def expm(A: Value, *, upper_triangular: bool = False, max_squarings: int = 16) -> Value:
    """The matrix exponential. It is NaN if its scaling needs more than `max_squarings` undoing."""
    (a,) = promote_inexact("expm", jnp.asarray(A))
    require_matrix("expm", a, square=True)
    degree, reach = _PADE.get(dtypes.real_dtype(a.dtype), _PADE[dtypes.float32])
    size = jnp.linalg.matrix_norm(lax.stop_gradient(a), ord=1, keepdims=True)
    squarings = jnp.maximum(jnp.ceil(jnp.log2(size / reach)), 0)
    a = a * jnp.exp2(-squarings)
    weights = [math.comb(degree, k) / math.perm(2 * degree, k) for k in range(degree + 1)]
    powers = [jnp.eye(a.shape[-1], dtype=a.dtype), a @ a]
    while 2 * len(powers) < degree:
        powers.append(powers[-1] @ powers[1])
    even, odd = (sum(w * x for w, x in zip(weights[k::2], powers)) for k in (0, 1))
    odd = a @ odd
    ratio = (solve_triangular if upper_triangular else jnp.linalg.solve)(even - odd, even + odd)

    def square(x: Value, step: Value) -> tuple[Value, None]:
        goes_on = step < squarings
        return lax.cond(goes_on.any(), lambda: jnp.where(goes_on, x @ x, x), lambda: x), None

    result = lax.scan(square, ratio, jnp.arange(max_squarings))[0]
    return jnp.where(squarings > max_squarings, math.nan, result)


def expm_frechet(
    A: Value, E: Value, *, method: str | None = None, compute_expm: bool = True
) -> Any:
    """`expm(A)` if `compute_expm`, and its derivative in the direction `E`."""
    require_choice("The method of expm_frechet", method, (None, "SPS", "blockEnlarge"))
    a, e = promote_inexact("expm_frechet", jnp.asarray(A), jnp.asarray(E))
    if a.shape != e.shape:
        problem = f"expm_frechet got matrices of the shapes {a.shape} and {e.shape}."
        raise ValueError(explain(problem, "The direction must have the shape of the matrix."))
    value, change = jvp(expm, [a], [e])
    return (value, change) if compute_expm else change


def _by_columns(diagonal: Value, system: Callable[[Value, Value], tuple[Value, Value]]) -> Value:
    """A triangle with this diagonal. `system(so_far, j)` is what column j solves, above that."""
    rows = jnp.arange(diagonal.shape[-1])

    def add_column(j: Value, so_far: Value) -> Value:
        matrix, side = system(so_far, j)
        is_idle = on_diagonal(matrix) & ((rows >= j) | (matrix == 0))
        column = solve_triangular(jnp.where(is_idle, 1, matrix), jnp.where(rows < j, side, 0))
        return so_far.at[..., j].add(column)

    return lax.fori_loop(
        1, len(rows), add_column, jnp.where(rows[:, None] == rows, diagonal[..., None], 0)
    )


def _shift(matrix: Value, amount: Value) -> Value:
    return matrix + jnp.where(on_diagonal(matrix), amount[..., None, None], 0)


def sqrtm(A: Value, blocksize: int = 1) -> Value:
    """The principal square root, in a complex dtype. `blocksize` has no effect."""
    t, z = schur(A, "complex")
    roots = jnp.sqrt(diagonal_of(t))
    return z @ _by_columns(roots, lambda u, j: (_shift(u, roots[..., j]), t[..., j])) @ adjoint(z)


def funm(A: Value, func: Callable[[Value], Value], disp: bool = True) -> Any:
    """`func` of a matrix, by Parlett's recurrence, which needs eigenvalues that are well apart.

    Without `disp`, an estimate of the relative error comes second.
    """
    t, z = schur(A, "complex")
    values = diagonal_of(t)
    images = func(values).astype(t.dtype)

    def commutes(f: Value, j: Value) -> tuple[Value, Value]:
        return _shift(t, -values[..., j]), (_shift(f, -images[..., j]) @ t[..., j, None])[..., 0]

    result = z @ _by_columns(images, commutes) @ adjoint(z)
    if disp:
        return result
    eps = jnp.finfo(t.dtype).eps
    gaps = jnp.where(on_diagonal(t), math.inf, abs(values[..., None] - values[..., None, :]))
    nearest = jnp.maximum(gaps.min((-2, -1)), eps)
    return result, jnp.clip(eps / nearest * jnp.linalg.matrix_norm(jnp.triu(t, 1), ord=1), eps, 1)


def solve_sylvester(
    A: Value, B: Value, C: Value, *, method: str = "schur", tol: float = 1e-8
) -> Value:
    """The `x` with `A @ x + x @ B == C`. NaN if eigenvalues of `A` and `-B` are within `tol`."""
    require_choice("The method of solve_sylvester", method, ("schur", "eigen"))
    a, b, c = promote_inexact("solve_sylvester", *map(jnp.asarray, (A, B, C)))
    (r, u), (s, v) = schur(a, "complex"), schur(b, "complex")
    if c.shape[-2:] != (a.shape[-1], b.shape[-1]):
        problem = f"solve_sylvester got matrices of the shapes {a.shape}, {b.shape} and {c.shape}."
        raise ValueError(explain(problem, "C needs the rows of A and the columns of B."))
    turned = adjoint(u) @ c @ v

    def add_column(j: Value, y: Value) -> Value:
        side = turned[..., j, None] - y @ s[..., j, None]
        return y.at[..., j].set(solve_triangular(_shift(r, s[..., j, j]), side)[..., 0])

    x = u @ lax.fori_loop(0, b.shape[-1], add_column, jnp.zeros_like(turned)) @ adjoint(v)
    sums = diagonal_of(r)[..., None] + diagonal_of(s)[..., None, :]
    x = jnp.where((abs(sums) < tol).any((-2, -1), keepdims=True), math.nan, x)
    return x if c.dtype in dtypes.COMPLEXES else x.real
