"""Factorisations and solves, on the last two axes of their operands."""

from spile._impl.ops.linalg import cholesky, cholesky_p, triangular_solve, triangular_solve_p
from spile._impl.trace.dialect import Composite as _Composite
from spile.lax.linalg._dialect import householder_product_p, tridiagonal_solve_p
from spile.lax.linalg._forms import (
    cholesky_update,
    hessenberg,
    hessenberg_p,
    schur,
    schur_p,
    symmetric_product,
    tridiagonal,
    tridiagonal_p,
    tridiagonal_solve,
)
from spile.lax.linalg._lu import lu, lu_p, lu_pivots_to_permutation
from spile.lax.linalg._polar import qdwh
from spile.lax.linalg._qr import householder_product, ormqr, qr, qr_p
from spile.lax.linalg._spectra import (
    EighImplementation,
    EigImplementation,
    SvdAlgorithm,
    eig,
    eig_p,
    eigh,
    eigh_p,
    svd,
    svd_p,
)

__all__ = [
    "EigImplementation",
    "EighImplementation",
    "SvdAlgorithm",
    "cholesky",
    "cholesky_p",
    "cholesky_update",
    "cholesky_update_p",
    "eig",
    "eig_p",
    "eigh",
    "eigh_p",
    "hessenberg",
    "hessenberg_p",
    "householder_product",
    "householder_product_p",
    "lu",
    "lu_p",
    "lu_pivots_to_permutation",
    "lu_pivots_to_permutation_p",
    "ormqr",
    "ormqr_p",
    "qdwh",
    "qr",
    "qr_p",
    "schur",
    "schur_p",
    "svd",
    "svd_p",
    "symmetric_product",
    "symmetric_product_p",
    "triangular_solve",
    "triangular_solve_p",
    "tridiagonal",
    "tridiagonal_p",
    "tridiagonal_solve",
    "tridiagonal_solve_p",
]

cholesky_update_p = _Composite("cholesky_update", cholesky_update)
lu_pivots_to_permutation_p = _Composite("lu_pivots_to_permutation", lu_pivots_to_permutation)
ormqr_p = _Composite("ormqr", ormqr)
symmetric_product_p = _Composite("symmetric_product", symmetric_product)
