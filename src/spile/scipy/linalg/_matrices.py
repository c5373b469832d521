"""Matrices with names. Those made from vectors take batches of them."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

import spile.numpy as jnp
from spile._arrays._operands import promote, promote_inexact
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import requested_dtype, require_choice, static_size
from spile._impl.trace.core import Value
from spile._native import Array


def _vectors(name: str, x: Value, least: int = 0) -> Value:
    x = jnp.atleast_1d(jnp.asarray(x))
    if x.shape[-1] < least:
        problem = f"{name} needs at least {least} elements, and got shape {x.shape}."
        raise ValueError(explain(problem, "The vectors lie along the last axis."))
    return x


def _joined(first: Value, second: Value, axis: int = -1) -> Value:
    batch = jnp.broadcast_shapes(first.shape[:axis], second.shape[:axis])
    return jnp.concatenate(
        [jnp.broadcast_to(x, batch + x.shape[axis:]) for x in (first, second)], axis
    )


def _entries(values: Value, positions: Value) -> Value:
    if positions.size == 0:
        return jnp.zeros(values.shape[:-1] + positions.shape, values.dtype)
    return values[..., positions]


def block_diag(*arrs: ArrayLike) -> Array:
    """The matrices along a diagonal, with zeros beside them."""
    blocks = promote(
        "block_diag", *[jnp.atleast_2d(jnp.asarray(x)) for x in arrs or [jnp.zeros((1, 0))]]
    )
    if any(x.ndim > 2 for x in blocks):
        problem = f"block_diag got arrays of the shapes {[x.shape for x in blocks]}."
        raise ValueError(explain(problem, "They must have at most 2 dimensions."))
    ends = list(itertools.accumulate(x.shape[1] for x in blocks))
    return jnp.concatenate(
        [jnp.pad(x, [(0, 0), (end - x.shape[1], ends[-1] - end)]) for x, end in zip(blocks, ends)]
    )


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """Constant along its diagonals, with the first column `c` and row `r`, or else `c.conj()`."""
    c = _vectors("toeplitz", c)
    r = c.conj() if r is None else _vectors("toeplitz", r)
    m, n = c.shape[-1], r.shape[-1]
    return _entries(
        _joined(c[..., ::-1], r[..., 1:]), m - 1 - jnp.arange(m)[:, None] + jnp.arange(n)
    )


def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """Constant along its antidiagonals, with the first column `c` and last row `r`, or zeros."""
    c = _vectors("hankel", c)
    r = jnp.zeros_like(c) if r is None else _vectors("hankel", r)
    return _entries(
        _joined(c, r[..., 1:]), jnp.arange(c.shape[-1])[:, None] + jnp.arange(r.shape[-1])
    )


def circulant(c: ArrayLike) -> Array:
    """Each column is the one before it, rolled down by one. The first is `c`."""
    c = _vectors("circulant", c)
    return toeplitz(c, jnp.roll(c[..., ::-1], 1, -1))


def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """The matrix that takes a vector of length `n` to its convolution with `a`."""
    require_choice("The mode", mode, ("full", "same", "valid"))
    a, n = _vectors("convolution_matrix", a, 1), static_size(n, "convolution_matrix")
    if n < 1:
        raise ValueError(explain(f"n must be a positive integer, and is {n}.", "Pass a length."))
    full = toeplitz(_joined(a, jnp.zeros(n - 1, a.dtype)), jnp.zeros(n, a.dtype))
    trimmed = (min(a.shape[-1], n) - 1) * ("full", "same", "valid").index(mode)
    return full[..., trimmed // 2 : full.shape[-2] - (trimmed + 1) // 2, :]


def companion(a: ArrayLike) -> Array:
    """A matrix whose eigenvalues are the roots of the polynomial `a`, highest power first."""
    (a,) = promote_inexact("companion", _vectors("companion", a, 2))
    return leslie(-a[..., 1:] / a[..., :1], jnp.ones(a.shape[-1] - 2, a.dtype))


def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """`f` in the first row, and `s` below the diagonal."""
    f, s = _vectors("leslie", f, 1), _vectors("leslie", s)
    n = f.shape[-1]
    if s.shape[-1] != n - 1:
        problem = f"leslie got f of shape {f.shape} and s of shape {s.shape}."
        raise ValueError(explain(problem, "Make s one shorter than f."))
    return _joined(f[..., None, :], jnp.where(jnp.eye(n - 1, n, dtype=bool), s[..., None], 0), -2)


def fiedler(a: ArrayLike) -> Array:
    """The distance between each two elements."""
    a = _vectors("fiedler", a)
    rows, columns = a[..., None], a[..., None, :]
    return (
        abs(rows - columns)
        if jnp.iscomplexobj(a)
        else jnp.maximum(rows, columns) - jnp.minimum(rows, columns)
    )


def fiedler_companion(a: ArrayLike) -> Array:
    """A matrix with five diagonals, whose eigenvalues are the roots of the polynomial `a`."""
    (a,) = promote_inexact("fiedler_companion", _vectors("fiedler_companion", a, 1))
    n, c = a.shape[-1] - 1, -a[..., 1:] / a[..., :1]
    row, column = jnp.arange(n)[:, None], jnp.arange(n)
    is_even, offset = row % 2 == 0, column - row
    is_one = jnp.where(is_even, offset == 2, (offset == -2) | (row == 1) & (column == 0))
    is_coefficient = is_even & ((abs(offset) == 1) | (row + column == 0))
    # Among the coefficients, then a zero, and then a one.
    positions = jnp.where(is_coefficient, jnp.maximum(row, column), n + is_one)
    return _entries(_joined(c, jnp.arange(2, dtype=c.dtype)), positions)


def hilbert(n: int) -> Array:
    """`1 / (i + j + 1)`."""
    positions = jnp.arange(n, dtype=float)
    return 1 / (positions[:, None] + positions + 1)


def _tabulate(n: int, entry: Any) -> Value:
    n = static_size(n, "The order of a matrix")
    return jnp.asarray(
        np.array([[entry(i, j) for j in range(n)] for i in range(n)], float).reshape(n, n)
    )


def invhilbert(n: int) -> Array:
    """The inverse of `hilbert`, from its exact integers."""
    factor = lambda k: (-1) ** k * (k + 1) * math.comb(n + k, k) * math.comb(n, k + 1)
    return _tabulate(n, lambda i, j: factor(i) * factor(j) // (i + j + 1))


def pascal(n: int, kind: str | None = None) -> Array:
    """Binomial coefficients, as a "symmetric" matrix, or as its "lower" or "upper" factor."""
    require_choice("The kind", kind, (None, "symmetric", "lower", "upper"))
    if kind in ("lower", "upper"):
        return _tabulate(n, math.comb if kind == "lower" else lambda i, j: math.comb(j, i))
    return _tabulate(n, lambda i, j: math.comb(i + j, i))


def invpascal(n: int, kind: str | None = None) -> Array:
    """The inverse of `pascal`."""
    signs = _tabulate(n, lambda i, j: (-1) ** (i + j))
    return signs * (
        pascal(n, "upper") @ pascal(n, "lower") if kind in (None, "symmetric") else pascal(n, kind)
    )


def hadamard(n: int, dtype: DTypeLike = int) -> Array:
    """Sylvester's matrix of ones and minus ones, whose rows are orthogonal."""
    if n < 1 or n & (n - 1):
        raise ValueError(explain(f"hadamard has no matrix of order {n}.", "Use a power of 2."))
    shared = jnp.bitwise_count(jnp.arange(n)[:, None] & jnp.arange(n))
    return jnp.where(shared % 2 == 0, 1, -1).astype(dtype)


def helmert(n: int, full: bool = False) -> Array:
    """Orthonormal contrasts of each element with those before it, after their mean if `full`."""
    if n < 1:
        raise ValueError(explain(f"helmert has no matrix of order {n}.", "Use a positive one."))
    contrast = lambda i, j: ((j < i) - i * (j == i)) / math.sqrt(i * (i + 1)) if i else n**-0.5
    return _tabulate(n, contrast)[1 - full :]


def dft(n: int, scale: str | None = None, *, dtype: DTypeLike | None = None) -> Array:
    """The matrix of the discrete Fourier transform, divided by "n" or by "sqrtn" if asked."""
    require_choice("The scale of dft", scale, (None, "n", "sqrtn"))
    turns = np.outer(np.arange(n), np.arange(n)) % max(n, 1) / n
    divisor = {None: 1, "n": n, "sqrtn": math.sqrt(n)}[scale]
    return jnp.asarray(np.exp(-1j * math.tau * turns) / divisor, requested_dtype(dtype, complex))
