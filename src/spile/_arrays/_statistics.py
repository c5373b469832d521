"""Covariances and correlations."""

from __future__ import annotations

from spile._arrays._elementary import sqrt
from spile._arrays._joining import concatenate
from spile._arrays._operands import (
    TO_INEXACT,
    as_array,
    promote,
    strong,
)
from spile._arrays._reductions import average
from spile._arrays._shapes import atleast_2d, broadcast_to
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import requested_dtype
from spile._impl.ops.elementwise import complex_p
from spile._impl.trace.core import Value
from spile._native import Array


def _variables(m: Value, rowvar: bool) -> Value:
    if m.ndim > 2:
        raise ValueError(explain(f"cov got an array of shape {m.shape}.", "Pass at most a matrix."))
    return atleast_2d(m) if rowvar or m.ndim < 2 else m.T


def _observation_weights(weights: ArrayLike, count: int) -> Value:
    weights = as_array("cov", weights)
    if weights.shape != (count,):
        problem = f"cov got weights of shape {weights.shape} for {count} observations."
        raise RuntimeError(explain(problem, "Give one weight for each."))
    return abs(weights)


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """The covariance matrix of variables, which are rows unless `rowvar` is False."""
    given = promote("cov", *([m] if y is None else [m, y]), lift=TO_INEXACT)
    # As in NumPy, a `y` of one row is one variable, whatever `rowvar` says.
    parts = [_variables(x, rowvar or (k == 1 and x.shape[:1] == (1,))) for k, x in enumerate(given)]
    if parts[0].shape[0] == 0:
        return parts[0][:, :0]
    rows = concatenate(parts, dtype=requested_dtype(dtype))
    count, ddof = rows.shape[1], int(not bias) if ddof is None else ddof
    if fweights is not None and as_array("cov", fweights).dtype not in dtypes.INTEGERS:
        raise TypeError(explain("fweights must be integer.", "Use aweights for other weights."))
    frequency, accuracy = (
        1 if w is None else _observation_weights(w, count).astype(rows.dtype)
        for w in (fweights, aweights)
    )
    weights = broadcast_to(frequency * accuracy, count)
    centred = rows - average(rows, 1, weights, keepdims=True)
    total = weights.sum()
    freedom = total - ddof * (weights * accuracy).sum() / total
    return strong((centred * weights) @ centred.conj().T / freedom, rows.dtype).squeeze()


def corrcoef(
    x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, dtype: DTypeLike | None = None
) -> Array:
    """Pearson's correlation coefficients."""
    c = cov(x, y, rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviation = sqrt(c.diagonal().real)
    c = c / deviation[:, None] / deviation
    return (
        complex_p.bind(c.real.clip(-1, 1), c.imag.clip(-1, 1))
        if c.dtype in dtypes.COMPLEXES
        else c.clip(-1, 1)
    )
