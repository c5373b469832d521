"""SciPy's linear algebra."""

from spile.scipy.linalg._solvers import cho_factor, cho_solve, cholesky, solve_triangular

__all__ = ["cho_factor", "cho_solve", "cholesky", "solve_triangular"]
