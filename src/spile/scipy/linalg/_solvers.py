"""SciPy's spelling of solves, and of the factorisations that they use.

Arrays are immutable and NaN propagates, so `overwrite_*` and `check_finite` have no effect.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import spile.numpy as jnp
from spile import vmap
from spile._arrays._operands import promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops import linalg
from spile._impl.ops.arguments import require_choice
from spile._impl.trace.basic import broadcast_to
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax.linalg import _lu


def cholesky(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    """The upper or `lower` Cholesky factor of `a`, of which only that triangle is read."""
    (a,) = promote_inexact("cholesky", jnp.asarray(a))
    if lower or a.ndim < 2:
        return linalg.cholesky(a, symmetrize_input=False)
    return linalg.adjoint(linalg.cholesky(linalg.adjoint(a), symmetrize_input=False))


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The factor and `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower), lower


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool],
    b: ArrayLike,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`, given the Cholesky factor of `a`."""
    factor, lower = c_and_lower
    halfway = solve_triangular(factor, b, "N" if lower else "C", lower)
    return solve_triangular(factor, halfway, "C" if lower else "N", lower)


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`. `trans` 1 or "T" transposes `a`, and 2 or "C" conjugates it too.

    `b` is a vector or a batch of them if it has one axis, or one fewer than `a`.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(explain(f"Invalid 'trans' value {trans!r}.", "Use 'N', 'T' or 'C'."))
    a, b = promote_inexact("solve_triangular", jnp.asarray(a), jnp.asarray(b))
    return _on_columns(a, b, functools.partial(_solve_triangular, trans, lower, unit_diagonal))


def _on_columns(a: Value, b: Value, solve: Callable[[Value, Value], Value]) -> Value:
    """Hands `solve` matrices with the same batch axes, or with none if `a` has none."""
    if b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1:] == a.shape[-1:]):
        column = b.reshape((1,) * (a.ndim - 1 - b.ndim) + b.shape + (1,))
        return _on_columns(a, column, solve)[..., 0]
    if a.ndim == 2 and b.ndim > 2:
        return vmap(lambda sides: _on_columns(a, sides, solve))(b)
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return solve(*[broadcast_to(matrix, batch + matrix.shape[-2:]) for matrix in (a, b)])


def _solve_triangular(
    trans: int | str, lower: bool, unit_diagonal: bool, a: Value, b: Value
) -> Value:
    return linalg.triangular_solve(
        a,
        b,
        left_side=True,
        lower=lower,
        transpose_a=trans not in (0, "N"),
        conjugate_a=trans in (2, "C"),
        unit_diagonal=unit_diagonal,
    )


def lu_factor(
    a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    """Both triangles of `lu` in one matrix, and the row that each step swapped in."""
    packed, pivots, _ = _lu.lu(*promote_inexact("lu_factor", jnp.asarray(a)))
    return packed, pivots


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """The `x` with `a @ x == b`, given `lu_factor(a)`. `trans` is as in `solve_triangular`."""
    require_choice("trans", trans, (0, 1, 2))
    packed, b = promote_inexact("lu_solve", lu_and_piv[0], jnp.asarray(b))
    permutation = _lu.lu_pivots_to_permutation(lu_and_piv[1], packed.shape[-1])

    def solve(packed: Value, b: Value) -> Value:
        order = broadcast_to(permutation, packed.shape[:-1])
        return _lu.solve_factored(packed, order, b, transposed=trans != 0)

    return _on_columns(packed.conj() if trans == 2 else packed, b, solve)


def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, ...]:
    """`(p, l, u)` with `p @ l @ u == a`, or with `permute_l` the pair `(p @ l, u)`."""
    packed, pivots, permutation = _lu.lu(*promote_inexact("lu", jnp.asarray(a)))
    m, rank = permutation.shape[-1], pivots.shape[-1]
    lower = jnp.tril(packed[..., :rank], -1) + jnp.eye(m, rank, dtype=packed.dtype)
    upper = jnp.triu(packed[..., :rank, :])
    if permute_l:
        return _lu.permute_rows(lower, jnp.argsort(permutation)), upper
    return (
        (jnp.arange(m)[:, None] == permutation[..., None, :]).astype(packed.real.dtype),
        lower,
        upper,
    )


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    debug: bool = False,
    check_finite: bool = True,
    assume_a: str = "gen",
) -> Array:
    """The `x` with `a @ x == b`. If `assume_a` is "pos", only one triangle of `a` is read."""
    require_choice("assume_a", assume_a, ("gen", "sym", "her", "pos"))
    a, b = promote_inexact("solve", jnp.asarray(a), jnp.asarray(b))
    if assume_a == "pos":
        return cho_solve(cho_factor(a, lower), b)
    return jnp.linalg.solve(a, b)


def inv(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The inverse."""
    return jnp.linalg.inv(a)


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The determinant."""
    return jnp.linalg.det(a)
