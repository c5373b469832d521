"""Similar matrices of simpler forms, tridiagonal systems, and updates of symmetric matrices."""

from __future__ import annotations

from typing import Any

from spile import _arrays as jnp
from spile._impl.api.control_flow.loops import scan
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.cumulative import shifted
from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.core import Value
from spile._impl.trace.rules import Zero
from spile._native import Array
from spile.lax.linalg._lapack import each, each_real, lapack_primitive, require_matrix


def _hessenberg_types(a: ShapedArray) -> list[ShapedArray]:
    return [a.strip_weak_type(), each(a, sizes.maximum(a.shape[-1] - 1, 0))]


def _tridiagonal_types(a: ShapedArray, *, lower: bool) -> list[ShapedArray]:
    packed, taus = _hessenberg_types(a)
    return [packed, each_real(a, a.shape[-1]), each_real(a, taus.shape[-1]), taus]


schur_p = lapack_primitive("schur", lambda a: [a.strip_weak_type()] * 2, square=True)
hessenberg_p = lapack_primitive("hessenberg", _hessenberg_types, square=True)
tridiagonal_p = lapack_primitive(
    "tridiagonal", _tridiagonal_types, lambda a, lower: [int(lower)], square=True
)


def schur(
    x: ArrayLike,
    *,
    compute_schur_vectors: bool = True,
    sort_eig_vals: bool = False,
    select_callable: Any = None,
) -> list[Array]:
    """`t` and a unitary `z` with `z @ t @ z.conj().T == x`. A real `t` may have 2 by 2 blocks."""
    if sort_eig_vals:
        problem = "schur cannot reorder the eigenvalues."
        raise NotImplementedError(explain(problem, "Pass sort_eig_vals=False."))
    return schur_p.bind(x)[: 1 + bool(compute_schur_vectors)]


def hessenberg(a: ArrayLike) -> tuple[Array, Array]:
    """The upper Hessenberg form, with its reflectors packed below it, and their factors."""
    return tuple(hessenberg_p.bind(a))


def tridiagonal(a: ArrayLike, *, lower: bool = True) -> tuple[Array, Array, Array, Array]:
    """For a Hermitian matrix: packed reflectors, the form's two diagonals, and the factors."""
    return tuple(tridiagonal_p.bind(a, lower=bool(lower)))


def tridiagonal_solve(
    dl: ArrayLike, d: ArrayLike, du: ArrayLike, b: ArrayLike, *, perturb_singular: bool = False
) -> Array:
    """Solve for the columns of `b`, where row i of the matrix holds `dl[i]`, `d[i]` and `du[i]`.

    A singular matrix gives NaN, unless `perturb_singular` moves its diagonal by a rounding error.
    """
    (x,) = tridiagonal_solve_p.bind(dl, d, du, b)
    if not perturb_singular:
        return x
    row_sums = jnp.abs(dl) + jnp.abs(d) + jnp.abs(du)
    scale = row_sums.max(-1, keepdims=True, initial=jnp.finfo(x.dtype).eps)
    failed = ~jnp.isfinite(x).all((-2, -1))[..., None]
    return tridiagonal_solve(dl, d + jnp.where(failed, scale * jnp.finfo(x.dtype).eps, 0), du, b)


def _solution_types(*avals: ShapedArray) -> list[ShapedArray]:
    *bands, b = avals
    if any(band.shape != b.shape[:-1] for band in bands):
        problem = f"tridiagonal_solve got diagonals {[x.shape for x in bands]}, and b {b.shape}."
        raise TypeError(explain(problem, "Give each diagonal one element for each row of b."))
    return [b.strip_weak_type()]


def _shifted(x: Value, distance: int, axis: int) -> Value:
    """`x[i - distance]` at each position i along the axis, and zero where there is none."""
    return shifted(x, distance, 0, x.ndim + axis)


def _solution_jvp(primals: Any, tangents: Any) -> Any:
    (x,) = tridiagonal_solve_p.bind(*primals)
    change = instantiate_zeros(tangents[3])
    for band, distance in zip(tangents[:3], (1, 0, -1), strict=True):
        if type(band) is not Zero and x.size:
            change -= band[..., None] * (_shifted(x, distance, -2) if distance else x)
    return [x], tridiagonal_solve_p.bind(*primals[:3], change)


def _solution_transpose(cotangents: Any, dl: Value, d: Value, du: Value, b: Value) -> list[Value]:
    bands = (_shifted(du, 1, -1), d, _shifted(dl, -1, -1)) if d.size else (dl, d, du)
    return [None, None, None, *tridiagonal_solve_p.bind(*bands, instantiate_zeros(cotangents[0]))]


tridiagonal_solve_p = lapack_primitive(
    "tridiagonal_solve", _solution_types, matrix=3, jvp=_solution_jvp, transpose=_solution_transpose
)


def cholesky_update(r_matrix: ArrayLike, w_vector: ArrayLike) -> Array:
    """The upper Cholesky factor of `r.T @ r + outer(w, w)`, by one rotation for each row."""
    r, w = jnp.asarray(r_matrix), jnp.asarray(w_vector)
    require_matrix("cholesky_update", r, square=True)
    if w.shape != r.shape[:-1]:
        problem = f"cholesky_update got a factor of shape {r.shape} and a vector of {w.shape}."
        raise ValueError(explain(problem, "Give the vector one element for each row."))

    def rotate(w: Value, step: Any) -> tuple[Value, Value]:
        k, row = step
        length = jnp.hypot(row[..., k, None], w[..., k, None])
        safe = jnp.where(length == 0, 1, length)
        cosine, sine = jnp.where(length == 0, 1, row[..., k, None] / safe), w[..., k, None] / safe
        return cosine * w - sine * row, cosine * row + sine * w

    rows = scan(rotate, w, (jnp.arange(r.shape[-1]), jnp.moveaxis(r, -2, 0)))[1]
    return jnp.triu(jnp.moveaxis(rows, 0, -2))


def symmetric_product(
    a_matrix: ArrayLike,
    c_matrix: ArrayLike,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    symmetrize_output: bool = False,
) -> Array:
    """`alpha * a @ a.T + beta * c`. With `symmetrize_output`, its lower triangle is mirrored."""
    result = alpha * jnp.matmul(a_matrix, jnp.matrix_transpose(a_matrix)) + beta * c_matrix
    return jnp.tril(result) + jnp.tril(result, -1).mT if symmetrize_output else result
