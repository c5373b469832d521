"""Vector quantisation."""

from __future__ import annotations

import spile.numpy as jnp
from spile._arrays._operands import promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._native import Array

__all__ = ["vq"]


def vq(obs: ArrayLike, code_book: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """For each row of `obs`, the position of the nearest row of `code_book`, and its distance."""
    obs, code_book = promote_inexact("vq", obs, code_book)
    if obs.ndim not in (1, 2) or obs.ndim != code_book.ndim:
        problem = f"vq got observations of shape {obs.shape} and codes of shape {code_book.shape}."
        raise ValueError(explain(problem, "Pass two vectors, or two matrices."))
    distances = (
        jnp.linalg.norm(obs[:, None] - code_book, axis=-1)
        if obs.ndim == 2
        else abs(obs[:, None] - code_book)
    )
    return distances.argmin(1), distances.min(1)
