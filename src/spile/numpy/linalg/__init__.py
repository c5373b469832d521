"""Linear algebra, on the last two axes of arrays."""

from spile.numpy.linalg._decompositions import cholesky
from spile.numpy.linalg._norms import matrix_norm, norm, vector_norm

__all__ = ["cholesky", "matrix_norm", "norm", "vector_norm"]
