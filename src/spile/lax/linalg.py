"""Factorisations and solves, on the last two axes of their operands."""

from spile._impl.ops.linalg import cholesky, cholesky_p, triangular_solve, triangular_solve_p

__all__ = ["cholesky", "cholesky_p", "triangular_solve", "triangular_solve_p"]
