"""Window functions for signal processing."""

from __future__ import annotations

import math
from collections.abc import Callable

from spile._arrays._creation import linspace, ones
from spile._arrays._elementary import cos, sqrt
from spile._arrays._operands import TO_INEXACT, lifted
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import static_size
from spile._impl.trace.core import Value
from spile._native import Array


def _taper(M: int, shape: Callable[[Value], Value]) -> Value:
    """`shape`, sampled from -1 to 1."""
    count = static_size(M, "The length of a window")
    return shape(linspace(-1, 1, count)) if count > 1 else ones(max(count, 0))


def bartlett(M: int) -> Array:
    """A triangle."""
    return _taper(M, lambda x: 1 - abs(x))


def hanning(M: int) -> Array:
    """A raised cosine that falls to 0."""
    return _taper(M, lambda x: 0.5 + 0.5 * cos(math.pi * x))


def hamming(M: int) -> Array:
    """A raised cosine that falls to 0.08."""
    return _taper(M, lambda x: 0.54 + 0.46 * cos(math.pi * x))


def blackman(M: int) -> Array:
    """A sum of two cosines."""
    return _taper(M, lambda x: 0.42 + 0.5 * cos(math.pi * x) + 0.08 * cos(2 * math.pi * x))


def kaiser(M: int, beta: ArrayLike) -> Array:
    """A Bessel window, which narrows as `beta` grows."""
    return _taper(M, lambda x: i0(beta * sqrt(1 - x * x)) / i0(beta))


def i0(x: ArrayLike) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    from spile.lax._bessel import bessel_i0  # Late, so that `import spile` does not load `lax`.

    x = lifted("i0", x, TO_INEXACT)
    if x.dtype in dtypes.COMPLEXES:
        raise ValueError(explain("i0 is for real numbers.", "Take the real part."))
    return bessel_i0(x)
