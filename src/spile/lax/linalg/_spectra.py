"""Eigenvalues and singular values, with their vectors."""

from __future__ import annotations

import enum
from typing import Any

import numpy as np

from spile import _arrays as jnp
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.elementwise import stop_gradient
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.core import Value
from spile._impl.trace.rules import zero_tangent
from spile._native import Array
from spile.lax.linalg._lapack import (
    each,
    each_real,
    lapack_primitive,
    on_diagonal,
    require_matrix,
)
from spile.lax.linalg._lu import solve
from spile.lax.linalg._perturbation import (
    divide_unless,
    eigh_tangents_p,
    gaps_of,
    nan_where,
    off_the_axes,
    rounding,
    svd_tangents_p,
    value_changes,
)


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


def eigh(
    x: ArrayLike,
    *,
    lower: bool = True,
    symmetrize_input: bool = True,
    sort_eigenvalues: bool = True,
    subset_by_index: tuple[int, int] | None = None,
    implementation: EighImplementation | None = None,
) -> tuple[Array, Array]:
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
    if not compute_vectors:
        shifts = value_changes(vectors, tangents[0] @ vectors)
        return [vectors[..., :0], values], [zero_tangent(vectors[..., :0]), shifts]
    (vectors,) = off_the_axes(values, vectors)
    return [vectors, values], eigh_tangents_p.bind(values, vectors, *tangents)[::-1]


eigh_p = lapack_primitive(
    "eigh",
    _eigh_types,
    lambda a, compute_vectors, lower: [int(compute_vectors), int(lower)],
    square=True,
    jvp=_eigh_jvp,
)


def svd(
    x: ArrayLike,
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


def _svd_jvp(primals: Any, tangents: Any, *, full_matrices: bool, compute_uv: bool) -> Any:
    (da,), (m, n) = tangents, tangents[0].shape[-2:]
    if compute_uv and full_matrices and m != n:
        problem = "Singular vectors beyond the rank are arbitrary, so they have no derivative."
        raise NotImplementedError(explain(problem, "Pass full_matrices=False."))
    s, u, vh = svd_p.bind(*primals, full_matrices=False, compute_uv=True)
    if not compute_uv:
        none = [u[..., :0], vh[..., :0, :]]
        return [s, *none], [value_changes(u, da @ adjoint(vh)), *map(zero_tangent, none)]
    return svd_jvp_from_factors(s, u, vh, da)


def svd_jvp_from_factors(s: Value, u: Value, vh: Value, da: Value) -> Any:
    u, v = off_the_axes(s, u, adjoint(vh))
    ds, du, dv = svd_tangents_p.bind(s, u, v, da)
    return [s, u, adjoint(v)], [ds, du, adjoint(dv)]


svd_p = lapack_primitive("svd", _svd_types, _vector_counts, jvp=_svd_jvp)


def eig(
    x: ArrayLike,
    *,
    compute_left_eigenvectors: bool = True,
    compute_right_eigenvectors: bool = True,
    enable_eigvec_derivs: bool = False,
    implementation: EigImplementation | None = None,
    use_magma: bool | None = None,
) -> list[Array]:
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


def _repeated(a: Value, values: Value, vectors: Value, inverse: Value) -> Value:
    """Which eigenvalues are as near to another as rounding the elements of `a` could bring them."""
    a, values, vectors, inverse = map(stop_gradient, (a, values, vectors, inverse))
    blur = rounding(a) * (abs(inverse).mT * (abs(a) @ abs(vectors))).sum(-2)
    gaps = abs(gaps_of(values))
    return (~(gaps > jnp.minimum(blur[..., None], blur[..., None, :])) & ~on_diagonal(a)).any(-1)


def _eigenvector_change(vectors: Value, values: Value, da: Value, repeated: Value) -> Value:
    gaps = gaps_of(values)
    change = vectors @ divide_unless(gaps == 0, solve(vectors, da @ vectors), gaps)
    change = nan_where(repeated[..., None, :], change)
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
    inverse = solve(vr, jnp.eye(vr.shape[-1], dtype=vr.dtype))
    repeated = _repeated(primals[0], values, vr, inverse)
    # A repeated value whose vectors are parallel splits like a root of the change.
    is_parallel = ~(abs(inverse).max(-1, initial=0) < jnp.finfo(vr.dtype).eps ** -0.25)
    shifts = nan_where(repeated & is_parallel, (inverse.mT * (da @ vr)).sum(-2))
    vr = vr if right else vr[..., :0]
    dvl, dvr = zero_tangent(vl), zero_tangent(vr)
    if left:
        dvl = _eigenvector_change(vl, values.conj(), adjoint(da), repeated)
    if right:
        dvr = _eigenvector_change(vr, values, da, repeated)
    return [values, vl, vr], [shifts, dvl, dvr]


eig_p = lapack_primitive(
    "eig",
    _eig_types,
    lambda a, left, right, **_: [int(left), int(right)],
    square=True,
    jvp=_eig_jvp,
)
