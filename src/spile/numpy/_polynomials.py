"""Polynomials as vectors of coefficients, the highest power first."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from spile._arrays._calculus import convolve
from spile._arrays._conversion import asarray
from spile._arrays._creation import arange, ones, zeros, zeros_like
from spile._arrays._dtypes import finfo
from spile._arrays._elementary import sqrt
from spile._arrays._joining import concatenate, stack
from spile._arrays._matrices import eye, vander
from spile._arrays._operands import TO_INEXACT, broadcast_shapes, lifted, promote
from spile._arrays._padding import pad, trim_zeros
from spile._arrays._selection import where
from spile._arrays._shapes import atleast_1d, broadcast_to, expand_dims, roll
from spile._impl.api.control_flow.loops import scan
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.sizes import is_static
from spile._impl.ops.arguments import concrete, static_size
from spile._impl.trace.core import Value
from spile._native import Array


def polyval(p: ArrayLike, x: ArrayLike, *, unroll: int = 16) -> Array:
    """The value at `x`, by Horner's rule."""
    p, x = promote("polyval", p, x)
    zero = zeros_like(x, p.dtype, broadcast_shapes(p.shape[1:], x.shape))

    def horner(total: Value, coefficients: Value) -> tuple[Value, None]:
        return functools.reduce(lambda total, c: total * x + c, coefficients, total), None

    if p.shape[0] <= unroll:
        return horner(zero, p)[0]
    # Each step of the loop is one pass over `x`, so it takes several coefficients.
    width = max(unroll, 1) if is_static(p.shape[0]) else 1
    steps, first = p.shape[0] // width, p.shape[0] % width
    groups = p[first:].reshape(steps, width, *p.shape[1:])
    return scan(horner, horner(zero, p[:first])[0], groups)[0]


def polyadd(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The sum."""
    short, long = sorted(promote("polyadd", a1, a2), key=len)
    return long.at[len(long) - len(short) :].add(short)


def polysub(a1: ArrayLike, a2: ArrayLike) -> Array:
    """The difference."""
    a1, a2 = promote("polysub", a1, a2)
    return polyadd(a1, -a2)


def polymul(a1: ArrayLike, a2: ArrayLike, *, trim_leading_zeros: bool = False) -> Array:
    """The product. Trimming zeros cannot be traced."""
    factors = promote("polymul", a1, a2, lift=TO_INEXACT)
    factors = [trim_zeros(x, "f") if trim_leading_zeros else x for x in factors]
    first, second = (x if x.size else zeros(1, x.dtype) for x in factors)
    return convolve(first, second)


def polydiv(u: ArrayLike, v: ArrayLike, *, trim_leading_zeros: bool = False) -> tuple[Array, Array]:
    """The quotient and the remainder. Trimming zeros cannot be traced."""
    rest, v = promote("polydiv", u, v, lift=TO_INEXACT)
    digits = []
    for k in range(len(rest) - len(v) + 1):
        digits.append(rest[k] / v[0])
        rest = rest.at[k : k + len(v)].add(-digits[-1] * v)
    if trim_leading_zeros:
        significant = np.flatnonzero(
            np.abs(concrete(rest, "polydiv")) > finfo(rest.dtype).eps ** 0.5
        )
        rest = rest[significant[0] if significant.size else len(rest) :]
    return stack(digits) if digits else zeros(1, rest.dtype), rest


def _order(name: str, m: int) -> int:
    if (m := static_size(m, f"The order of {name}")) < 0:
        raise ValueError(explain(f"The order of {name} is {m}.", "Use 0 or more."))
    return m


def polyder(p: ArrayLike, m: int = 1) -> Array:
    """The `m`-th derivative."""
    p = lifted("polyder", p, TO_INEXACT)
    for _ in range(_order("polyder", m)):
        p = p[:-1] * arange(len(p) - 1, 0, -1, p.dtype)
    return p


def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    """The `m`-th integral, with the constants of integration `k`."""
    p, k = promote("polyint", p, 0 if k is None else asarray(k), lift=TO_INEXACT)
    for constant in broadcast_to(k, _order("polyint", m)):
        p = concatenate([p / arange(len(p), 0, -1, p.dtype), constant[None]])
    return p


def poly(seq_of_zeros: ArrayLike) -> Array:
    """The monic polynomial with these roots, or the characteristic polynomial of a matrix."""
    from spile.numpy import linalg

    given = atleast_1d(lifted("poly", seq_of_zeros, TO_INEXACT))
    given = (
        linalg.eigvals(given)
        if given.ndim == 2 and given.shape[0] == given.shape[1] != 0
        else given
    )
    if given.ndim != 1:
        raise ValueError(
            explain(
                f"poly got an array of shape {given.shape}.", "Pass a vector or a square matrix."
            )
        )
    out = ones(1 if given.size else (), given.dtype)
    for root in given:
        out = pad(out, (0, 1)) - root * pad(out, (1, 0))
    return out


def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Array:
    """The complex roots. To trace it, turn `strip_zeros` off: each leading zero then gives NaN."""
    from spile.numpy import linalg

    p = atleast_1d(lifted("roots", p, TO_INEXACT))
    if p.ndim != 1:
        raise ValueError(explain(f"roots got an array of shape {p.shape}.", "Pass a vector."))
    p = trim_zeros(p, "f") if strip_zeros else p
    if p.size < 2:
        return p[:0] + 0j
    # Moved to the end, the leading zeros add roots at 0, which are then put last.
    leading = ((p != 0).cumsum() == 0).sum()
    p = roll(p, -leading)
    found = linalg.eigvals(eye(p.size - 1, k=-1, dtype=p.dtype).at[0].set(-p[1:] / p[0]))
    if strip_zeros:
        return found
    return where(
        arange(found.size) < found.size - leading,
        found[(found == 0).argsort()],
        complex(np.nan, np.nan),
    )


def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` with the least weighted squared error at the points."""
    from spile.numpy import linalg

    x, y, w = promote("polyfit", x, y, 1 if w is None else w, lift=TO_INEXACT)
    terms = _order("polyfit", deg) + 1
    if (
        x.ndim != 1
        or x.size == 0
        or y.ndim > 2
        or y.shape[:1] != x.shape
        or w.shape not in ((), x.shape)
    ):
        problem = f"polyfit got x, y and w of the shapes {x.shape}, {y.shape} and {w.shape}."
        raise TypeError(explain(problem, "Give one value or row, and one weight, for each point."))
    cutoff = x.size * float(finfo(x.dtype).eps) if rcond is None else rcond
    columns = range(1, y.ndim)
    w = broadcast_to(w, x.shape)
    design = vander(x, terms) * w[:, None]
    scale = sqrt((design * design).sum(0))
    design = design / scale
    scaled, residuals, rank, singular_values = linalg.lstsq(
        design, y * expand_dims(w, columns), cutoff
    )
    coefficients = scaled / expand_dims(scale, columns)
    if full:
        return coefficients, residuals, rank, singular_values, asarray(cutoff)
    if not cov:
        return coefficients
    if cov != "unscaled" and x.size <= terms:
        raise ValueError(explain("Too few points to scale the covariance.", 'Use cov="unscaled".'))
    covariance = linalg.inv(design.T @ design) / (scale[:, None] * scale)
    factor = 1 if cov == "unscaled" else residuals / (x.size - terms)
    return coefficients, expand_dims(covariance, range(2, y.ndim + 1)) * factor
