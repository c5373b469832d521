"""Factorisations of matrices."""

from __future__ import annotations

from typing import Any, NamedTuple

from spile import _arrays as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.ops.arguments import require_choice
from spile._impl.ops.linalg import adjoint
from spile._native import Array
from spile.lax import linalg
from spile.lax.linalg import _spectra


class QRResult(NamedTuple):
    Q: Array
    R: Array


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """Factor a positive definite matrix as `L @ L.conj().T`, where `L` is lower triangular.

    Args:
        a: A square matrix, or a batch of shape `(..., n, n)`.
        upper: Whether to return the upper factor, `L.conj().T`.
        symmetrize_input: Whether `a` is first averaged with its conjugate transpose.

    Returns:
        The factor. It holds NaN if `a` is not positive definite.

    Examples:
        >>> jnp.linalg.cholesky(jnp.array([[4.0, 2.0], [2.0, 10.0]]))
        Array([[2., 0.],
               [1., 3.]], dtype=float32)
    """
    factor = linalg.cholesky(*promote_inexact("cholesky", a), symmetrize_input=symmetrize_input)
    return adjoint(factor) if upper else factor


def qr(a: ArrayLike, mode: str = "reduced") -> Any:
    """Factor a matrix as `Q @ R`, where `Q` has orthonormal columns and `R` is upper triangular.

    Args:
        a: A matrix, or a batch of shape `(..., m, n)`.
        mode: "reduced" gives `Q` `min(m, n)` columns, and "complete" makes it square. "r" gives `R`
            alone, and "raw" gives the Householder reflectors and their scales.

    Returns:
        The named tuple `(Q, R)`, unless `mode` says otherwise.

    Examples:
        >>> a = jnp.array([[3.0, 1.0], [4.0, 2.0], [0.0, 2.0]])
        >>> q, r = jnp.linalg.qr(a)
        >>> print(q.shape, r.shape, jnp.allclose(q @ r, a, atol=1e-5))
        (3, 2) (2, 2) True
    """
    (a,) = promote_inexact("qr", a)
    require_choice("The mode of qr", mode, ("reduced", "complete", "r", "raw", "full"))
    if mode == "raw":
        packed, taus, _ = linalg.qr_p.bind(a, pivoting=False)
        return QRResult(packed.mT, taus)
    q, r = linalg.qr(a, full_matrices=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def eigh(a: ArrayLike, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """Find the eigenvalues and eigenvectors of a symmetric or Hermitian matrix.

    Args:
        a: A square matrix, or a batch of shape `(..., n, n)`.
        UPLO: The triangle to read: "L" for the lower, which is the default, or "U".
        symmetrize_input: Whether `a` is first averaged with its conjugate transpose.

    Returns:
        The named tuple `(eigenvalues, eigenvectors)`. The values ascend, and the vectors are the
        columns. The sign of a vector is arbitrary, and may differ from JAX's.

    Examples:
        >>> values, vectors = jnp.linalg.eigh(jnp.array([[2.0, 1.0], [1.0, 2.0]]))
        >>> print(values.round(3))
        [1. 3.]
    """
    (a,) = promote_inexact("eigh", a)
    vectors, values = linalg.eigh(a, lower=_is_lower(UPLO), symmetrize_input=symmetrize_input)
    return EighResult(values, vectors)


def eigvalsh(a: ArrayLike, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Array:
    """The ascending eigenvalues of a Hermitian matrix."""
    (a,) = promote_inexact("eigvalsh", a)
    return _spectra.eigvalsh(a, _is_lower(UPLO), symmetrize_input)


def _is_lower(triangle: str | None) -> bool:
    require_choice("UPLO", triangle, (None, "L", "U"))
    return triangle != "U"


def eig(a: ArrayLike) -> EigResult:
    """The complex eigenvalues of a square matrix, and its right eigenvectors as columns."""
    return EigResult(*linalg.eig(*promote_inexact("eig", a), compute_left_eigenvectors=False))


def eigvals(a: ArrayLike) -> Array:
    """The complex eigenvalues of a square matrix."""
    (a,) = promote_inexact("eigvals", a)
    return linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


def svd(
    a: ArrayLike,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """Compute the singular value decomposition, `a == (U * S) @ Vh`.

    Args:
        a: A matrix, or a batch of shape `(..., m, n)`.
        full_matrices: Whether `U` and `Vh` are square. If not, they have `min(m, n)` columns and
            rows, as the product above needs.
        compute_uv: Whether to compute `U` and `Vh`.
        hermitian: A promise that `a` is symmetric or Hermitian.
        subset_by_index: The range of singular values that is wanted, as `(start, stop)`. By
            default, all.

    Returns:
        The named tuple `(U, S, Vh)` with `S` descending, or without `compute_uv` just `S`. The
        signs of the vectors may differ from JAX's.

    Examples:
        >>> a = jnp.array([[0.0, 2.0], [3.0, 0.0], [0.0, 0.0]])
        >>> u, s, vh = jnp.linalg.svd(a, full_matrices=False)
        >>> print(s.round(3), jnp.allclose((u * s) @ vh, a, atol=1e-5))
        [3. 2.] True
    """
    (a,) = promote_inexact("svd", a)
    if not hermitian:
        result = linalg.svd(
            a, full_matrices=full_matrices, compute_uv=compute_uv, subset_by_index=subset_by_index
        )
        return SVDResult(*result) if compute_uv else result
    vectors, values = linalg.eigh(a, subset_by_index=subset_by_index)
    order = jnp.argsort(abs(values), -1)[..., ::-1]
    values = jnp.take_along_axis(values, order, -1)
    if not compute_uv:
        return abs(values)
    u = jnp.take_along_axis(vectors, order[..., None, :], -1)
    return SVDResult(u, abs(values), adjoint(jnp.where(values[..., None, :] < 0, -u, u)))


def svdvals(x: ArrayLike, /) -> Array:
    """The descending singular values."""
    return svd(x, compute_uv=False)
