"""SciPy's spelling of Cholesky factors and triangular solves.

Arrays are immutable and NaN propagates, so `overwrite_*` and `check_finite` have no effect.
"""

from __future__ import annotations

from typing import Any

import spile.numpy as jnp
from spile._impl.base.source import explain
from spile._impl.ops import linalg
from spile._impl.trace.basic import broadcast_to
from spile._impl.trace.core import Value
from spile.numpy._operands import promote_inexact


def cholesky(
    a: Value, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Value:
    """The upper or `lower` Cholesky factor of `a`, of which only that triangle is read."""
    (a,) = promote_inexact("cholesky", jnp.asarray(a))
    if lower or a.ndim < 2:
        return linalg.cholesky(a, symmetrize_input=False)
    return linalg.adjoint(linalg.cholesky(linalg.adjoint(a), symmetrize_input=False))


def cho_factor(
    a: Value, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Value, bool]:
    """The factor and `lower`, as `cho_solve` takes them."""
    return cholesky(a, lower), lower


def cho_solve(
    c_and_lower: tuple[Value, bool], b: Value, overwrite_b: bool = False, check_finite: bool = True
) -> Value:
    """The `x` with `a @ x == b`, given the Cholesky factor of `a`."""
    factor, lower = c_and_lower
    halfway = solve_triangular(factor, b, "N" if lower else "C", lower)
    return solve_triangular(factor, halfway, "C" if lower else "N", lower)


def solve_triangular(
    a: Value,
    b: Value,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Value:
    """The `x` with `a @ x == b`. `trans` 1 or "T" transposes `a`, and 2 or "C" conjugates it too.

    `b` is a vector or a batch of them if it has one axis, or one fewer than `a`.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(explain(f"Invalid 'trans' value {trans!r}.", "Use 'N', 'T' or 'C'."))
    a, b = promote_inexact("solve_triangular", jnp.asarray(a), jnp.asarray(b))
    is_vector = b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1:] == a.shape[-1:])
    b = b[..., None] if is_vector else b
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    x = linalg.triangular_solve(
        *[broadcast_to(matrix, batch + matrix.shape[-2:]) for matrix in (a, b)],
        left_side=True,
        lower=lower,
        transpose_a=trans not in (0, "N"),
        conjugate_a=trans in (2, "C"),
        unit_diagonal=unit_diagonal,
    )
    return x[..., 0] if is_vector else x
