"""Factorisations of matrices."""

from __future__ import annotations

from spile._impl.ops import linalg
from spile._impl.trace.core import Value
from spile.numpy._operands import promote_inexact


def cholesky(a: Value, *, upper: bool = False, symmetrize_input: bool = True) -> Value:
    """The triangular `L` with `L @ L.conj().T == a`, or NaN if `a` is not positive definite."""
    factor = linalg.cholesky(*promote_inexact("cholesky", a), symmetrize_input=symmetrize_input)
    return linalg.adjoint(factor) if upper else factor
