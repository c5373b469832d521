"""Special functions, which promote their arguments as NumPy's functions do."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile import custom_jvp
from spile._impl.ops import transcendental
from spile._impl.trace.core import Value
from spile.numpy._operands import promote_inexact


def erf(x: Value) -> Value:
    """The error function."""
    return transcendental.erf(*promote_inexact("erf", x))


def erfc(x: Value) -> Value:
    """`1 - erf(x)`, accurate for large `x`."""
    return transcendental.erfc(*promote_inexact("erfc", x))


def erfinv(x: Value) -> Value:
    """The inverse of the error function."""
    return transcendental.erf_inv(*promote_inexact("erfinv", x))


def expit(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return transcendental.logistic(*promote_inexact("expit", x))


@custom_jvp
def logit(x: Value) -> Value:
    """`log(x / (1 - x))`, the inverse of `expit`."""
    (x,) = promote_inexact("logit", x)
    # The ratio is near 1 in the middle, where its logarithm would have lost its leading digits.
    middle = transcendental.log1p((2 * x - 1) / (1 - x))
    return jnp.where(abs(x - 0.5) < 0.25, middle, transcendental.log(x / (1 - x)))


@logit.defjvp
def _logit_jvp(primals: Value, tangents: Value) -> tuple[Value, Value]:
    (x,), (t,) = primals, tangents
    return logit(x), t / (x * (1 - x))


def ndtr(x: Value) -> Value:
    """The standard normal distribution function."""
    (x,) = promote_inexact("ndtr", x)
    return 0.5 * transcendental.erfc(x * -math.sqrt(0.5))
