"""The modified Bessel functions without their scaling, for `numpy` and `scipy.special`."""

from __future__ import annotations

from spile import lax
from spile._impl.api.differentiation.slopes import with_slopes
from spile._impl.trace.core import Value
from spile._native import Array


def bessel_i1(x: Value) -> Array:
    return lax.exp(abs(x)) * lax.bessel_i1e(x)


@with_slopes(lambda y, x: bessel_i1(x))  # The product rule would lose the curvature at 0.
def bessel_i0(x: Value) -> Array:
    return lax.exp(abs(x)) * lax.bessel_i0e(x)
