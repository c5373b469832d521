"""Eigenvalues and singular values, with their vectors."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

import spile.numpy as jnp
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.core import Value
from spile._impl.trace.rules import zero_tangent
from spile.lax.linalg._lapack import (
    diagonal_of,
    each,
    each_real,
    lapack_primitive,
    on_diagonal,
    require_matrix,
)
from spile.lax.linalg._lu import solve


class EighImplementation(enum.Enum):
    """Methods among which an accelerator may choose. A CPU divides and conquers."""

    QR = "qr"
    JACOBI = "jacobi"
    QDWH = "qdwh"


class EigImplementation(enum.Enum):
    """Libraries among which an accelerator may choose. A CPU uses LAPACK."""

    CUSOLVER = "cusolver"
    MAGMA = "magma"
    LAPACK = "lapack"


class SvdAlgorithm(enum.Enum):
    """Methods among which an accelerator may choose. A CPU divides and conquers."""

    DEFAULT = "default"
    QR = "QR"
    JACOBI = "Jacobi"
    POLAR = "polar"


def _subset(subset_by_index: tuple[int, int] | None, count: sizes.Size) -> slice:
    if subset_by_index is None:
        return slice(None)
    if len(subset_by_index) != 2 or not 0 <= subset_by_index[0] < subset_by_index[1] <= count:
        problem = f"subset_by_index {subset_by_index} is not a range among {count} values."
        raise ValueError(explain(problem, "Pass (start, stop), with start below stop."))
    return slice(*subset_by_index)


def _over_gaps(matrix: Value, values: Value) -> Value:
    """`matrix[i, j] / (values[j] - values[i])`, and zeros on the diagonal."""
    diagonal = on_diagonal(matrix)
    gaps = jnp.where(diagonal, 1, values[..., None, :] - values[..., None])
    return matrix * jnp.where(diagonal, 0, 1 / gaps)


def eigh(
    x: Value,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Value, Value]:
    """The eigenvectors of a Hermitian matrix, as columns, and its eigenvalues, always ascending.

    With `symmetrize_input` it is first averaged with its conjugate transpose. Without, only its
    `lower` or upper triangle is read.
    """
    vectors, values = _eigh(x, lower, symmetrize_input, compute_vectors=True)
    chosen = _subset(subset_by_index, values.shape[-1])
    return vectors[..., chosen], values[..., chosen]


def eigvalsh(x: Value, lower: bool, symmetrize_input: bool) -> Value:
    return _eigh(x, lower, symmetrize_input, compute_vectors=False)[1]


def _eigh(x: Value, lower: bool, symmetrize_input: bool, compute_vectors: bool) -> list[Value]:
    x = jnp.asarray(x)
    require_matrix("eigh", x, square=True)
    if not symmetrize_input:  # The other triangle is filled in, so that its tangent is ignored too.
        x = jnp.where(jnp.tri(x.shape[-1], dtype=bool) == lower, x, adjoint(x))
    else:
        x = x if x.dtype in dtypes.INEXACT else x / 1
        x = (x + adjoint(x)) / 2
    return eigh_p.bind(x, compute_vectors=compute_vectors, lower=bool(lower))


def _eigh_types(a: ShapedArray, *, compute_vectors: bool, lower: bool) -> list[ShapedArray]:
    n = a.shape[-1]
    return [each(a, n, n * compute_vectors), each_real(a, n)]


def _eigh_jvp(primals: Any, tangents: Any, *, compute_vectors: bool, lower: bool) -> Any:
    vectors, values = eigh_p.bind(*primals, compute_vectors=True, lower=lower)
    moved = tangents[0] @ vectors
    shifts = (vectors.conj() * moved).real.sum(-2)
    if not compute_vectors:
        return [vectors[..., :0], values], [zero_tangent(vectors[..., :0]), shifts]
    return [vectors, values], [vectors @ _over_gaps(adjoint(vectors) @ moved, values), shifts]


eigh_p = lapack_primitive(
    "eigh",
    _eigh_types,
    lambda a, compute_vectors, lower: [int(compute_vectors), int(lower)],
    square=True,
    jvp=_eigh_jvp,
)


def svd(
    x: Value,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    algorithm: SvdAlgorithm | None = None,
) -> Any:
    """`(u, s, vh)` with `(u * s) @ vh == x` and `s` descending. Without `compute_uv`, `s`."""
    s, u, vh = svd_p.bind(x, full_matrices=bool(full_matrices), compute_uv=bool(compute_uv))
    chosen = _subset(subset_by_index, s.shape[-1])
    return (u[..., chosen], s[..., chosen], vh[..., chosen, :]) if compute_uv else s[..., chosen]


def _vector_counts(a: ShapedArray, *, full_matrices: bool, compute_uv: bool) -> list[sizes.Size]:
    m, n = a.shape[-2:]
    return [0, 0] if not compute_uv else [m, n] if full_matrices else [sizes.minimum(m, n)] * 2


def _svd_types(a: ShapedArray, **params: bool) -> list[ShapedArray]:
    (m, n), (columns, rows) = a.shape[-2:], _vector_counts(a, **params)
    return [each_real(a, sizes.minimum(m, n)), each(a, m, columns), each(a, rows, n)]


def _reciprocal_or_zero(x: Value) -> Value:
    return jnp.where(x == 0, 0, 1 / jnp.where(x == 0, 1, x))


def _svd_jvp(primals: Any, tangents: Any, *, full_matrices: bool, compute_uv: bool) -> Any:
    (da,), (m, n) = tangents, tangents[0].shape[-2:]
    if compute_uv and full_matrices and m != n:
        problem = "Singular vectors beyond the rank are arbitrary, so they have no derivative."
        raise NotImplementedError(explain(problem, "Pass full_matrices=False."))
    s, u, vh = svd_p.bind(*primals, full_matrices=False, compute_uv=True)
    v = adjoint(vh)
    moved = da @ v
    ds = (u.conj() * moved).real.sum(-2)
    if not compute_uv:
        none = [u[..., :0], vh[..., :0, :]]
        return [s, *none], [ds, *map(zero_tangent, none)]
    # The Hermitian part of Uᴴ dA V turns U and V together, and the skew part turns them apart.
    inner, row, column = adjoint(u) @ moved, s[..., None, :], s[..., None]
    together = (inner + adjoint(inner)) * _reciprocal_or_zero(2 * (row - column))
    apart = (inner - adjoint(inner)) * _reciprocal_or_zero(2 * (row + column))
    du = u @ (together + jnp.where(on_diagonal(inner), 2 * apart, apart))
    dv = v @ (together - jnp.where(on_diagonal(inner), 0, apart))
    if m != n:
        du += (moved - u @ inner) * _reciprocal_or_zero(row)
        dv += (adjoint(da) @ u - v @ adjoint(inner)) * _reciprocal_or_zero(row)
    return [s, u, vh], [ds, du, adjoint(dv)]


svd_p = lapack_primitive("svd", _svd_types, _vector_counts, jvp=_svd_jvp)


def eig(
    x: Value,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Value]:
    """The complex eigenvalues of a square matrix, then the left and right vectors, if asked for.

    The vectors can be differentiated only with `enable_eigvec_derivs`, since that depends on their
    scaling: each has length 1, and its largest element is real.
    """
    left, right = bool(compute_left_eigenvectors), bool(compute_right_eigenvectors)
    results = eig_p.bind(x, left=left, right=right, vector_derivatives=bool(enable_eigvec_derivs))
    return [x for x, wanted in zip(results, (True, left, right), strict=True) if wanted]


def _eig_types(a: ShapedArray, *, left: bool, right: bool, **_: bool) -> list[ShapedArray]:
    n, dtype = a.shape[-1], np.result_type(a.dtype, dtypes.complex64)
    return [each(a, *shape, dtype=dtype) for shape in ([n], [n, n * left], [n, n * right])]


def _eigenvector_change(vectors: Value, values: Value, da: Value) -> Value:
    change = vectors @ _over_gaps(solve(vectors, da @ vectors), values)
    largest = jnp.argmax(abs(vectors), -2, keepdims=True)
    stretch = (vectors.conj() * change).real.sum(-2, keepdims=True)
    turn = jnp.take_along_axis(change, largest, -2) / jnp.take_along_axis(vectors, largest, -2)
    return change - vectors * (stretch + 1j * turn.imag)


def _eig_jvp(
    primals: Any, tangents: Any, *, left: bool, right: bool, vector_derivatives: bool
) -> Any:
    if (left or right) and not vector_derivatives:
        problem = "The derivative of a general eigenvector depends on how the vector is scaled."
        raise NotImplementedError(
            explain(problem, "Pass enable_eigvec_derivs=True to lax.linalg.eig.")
        )
    values, vl, vr = eig_p.bind(*primals, left=left, right=True, vector_derivatives=True)
    da = tangents[0].astype(values.dtype)
    shifts = diagonal_of(solve(vr, da @ vr))
    vr = vr if right else vr[..., :0]
    dvl = _eigenvector_change(vl, values.conj(), adjoint(da)) if left else zero_tangent(vl)
    dvr = _eigenvector_change(vr, values, da) if right else zero_tangent(vr)
    return [values, vl, vr], [shifts, dvl, dvr]


eig_p = lapack_primitive(
    "eig",
    _eig_types,
    lambda a, left, right, **_: [int(left), int(right)],
    square=True,
    jvp=_eig_jvp,
)


def qdwh(
    x: Value,
    *,
    is_hermitian: bool = False,
    max_iterations: int | None = None,
    eps: float | None = None,
    dynamic_shape: tuple[Value, Value] | None = None,
) -> tuple[Value, Value, Value, Value]:
    """The polar factors `u` and `h` of `x`, a count of iterations, and whether they converged.

    They come from the singular value decomposition, so the count is 1 and the controls of the
    iteration change nothing. With `dynamic_shape`, what lies beyond that shape counts as zero.
    """
    x = jnp.asarray(x)
    if x.ndim != 2 or x.shape[0] < x.shape[1]:
        problem = f"qdwh needs a matrix with no more columns than rows, and got shape {x.shape}."
        raise ValueError(explain(problem, "Factor its transpose."))
    rows, columns = x.shape if dynamic_shape is None else dynamic_shape
    inside = (jnp.arange(x.shape[0]) < rows)[:, None] & (jnp.arange(x.shape[1]) < columns)
    u, s, vh = svd(jnp.where(inside, x, 0), full_matrices=False)
    unitary = jnp.where(inside, u @ vh, 0)
    return unitary, (adjoint(vh) * s) @ vh, jnp.asarray(1), jnp.isfinite(s).all()
