"""Linear algebra, on the last two axes of arrays."""

from spile._arrays import matmul, matrix_transpose, tensordot, vecdot
from spile.numpy.linalg._decompositions import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    svd,
    svdvals,
)
from spile.numpy.linalg._inverses import (
    cond,
    det,
    inv,
    matrix_power,
    matrix_rank,
    slogdet,
    solve,
    tensorinv,
    tensorsolve,
)
from spile.numpy.linalg._least_squares import lstsq, pinv
from spile.numpy.linalg._norms import matrix_norm, norm, vector_norm
from spile.numpy.linalg._products import cross, diagonal, multi_dot, outer, trace

__all__ = [
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
