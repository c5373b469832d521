"""Factorisations of matrices."""

from __future__ import annotations

from typing import Any, NamedTuple

import spile.numpy as jnp
from spile._impl.ops.arguments import require_choice
from spile._impl.ops.linalg import adjoint
from spile._impl.trace.core import Value
from spile.lax import linalg
from spile.lax.linalg import _spectra
from spile.numpy._operands import promote_inexact


class QRResult(NamedTuple):
    Q: Value
    R: Value


class EighResult(NamedTuple):
    eigenvalues: Value
    eigenvectors: Value


class EigResult(NamedTuple):
    eigenvalues: Value
    eigenvectors: Value


class SVDResult(NamedTuple):
    U: Value
    S: Value
    Vh: Value


def cholesky(a: Value, *, upper: bool = False, symmetrize_input: bool = True) -> Value:
    """The triangular `L` with `L @ L.conj().T == a`, or NaN if `a` is not positive definite."""
    factor = linalg.cholesky(*promote_inexact("cholesky", a), symmetrize_input=symmetrize_input)
    return adjoint(factor) if upper else factor


def qr(a: Value, mode: str = "reduced") -> Any:
    """A unitary `Q` and an upper triangular `R` with `Q @ R == a`.

    The `mode` "complete" makes `Q` square, "r" gives `R` alone, and "raw" gives the reflectors.
    """
    (a,) = promote_inexact("qr", a)
    require_choice("The mode of qr", mode, ("reduced", "complete", "r", "raw", "full"))
    if mode == "raw":
        packed, taus, _ = linalg.qr_p.bind(a, pivoting=False)
        return QRResult(packed.mT, taus)
    q, r = linalg.qr(a, full_matrices=mode == "complete")
    return r if mode == "r" else QRResult(q, r)


def eigh(a: Value, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    (a,) = promote_inexact("eigh", a)
    vectors, values = linalg.eigh(a, lower=_is_lower(UPLO), symmetrize_input=symmetrize_input)
    return EighResult(values, vectors)


def eigvalsh(a: Value, UPLO: str | None = "L", *, symmetrize_input: bool = True) -> Value:
    """The ascending eigenvalues of a Hermitian matrix."""
    (a,) = promote_inexact("eigvalsh", a)
    return _spectra.eigvalsh(a, _is_lower(UPLO), symmetrize_input)


def _is_lower(triangle: str | None) -> bool:
    require_choice("UPLO", triangle, (None, "L", "U"))
    return triangle != "U"


def eig(a: Value) -> EigResult:
    """The complex eigenvalues of a square matrix, and its right eigenvectors as columns."""
    return EigResult(*linalg.eig(*promote_inexact("eig", a), compute_left_eigenvectors=False))


def eigvals(a: Value) -> Value:
    """The complex eigenvalues of a square matrix."""
    (a,) = promote_inexact("eigvals", a)
    return linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False)[0]


def svd(
    a: Value,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    subset_by_index: tuple[int, int] | None = None,
) -> Any:
    """`(U, S, Vh)` with `(U * S) @ Vh == a` and `S` descending. Without `compute_uv`, `S`."""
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


def svdvals(x: Value, /) -> Value:
    """The descending singular values."""
    return svd(x, compute_uv=False)
