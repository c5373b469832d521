"""The normal distribution with mean `loc` and standard deviation `scale`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile.numpy._operands import promote_inexact
from spile._impl.ops.transcendental import exp, log
from spile.scipy.special import ndtr
from spile._impl.trace.core import Value

_LOG_ROOT_TAU = math.log(math.tau) / 2


def logpdf(x: Value, loc: Value = 0, scale: Value = 1) -> Value:
    """The logarithm of the density."""
    x, loc, scale = promote_inexact("norm.logpdf", x, loc, scale)
    return -0.5 * jnp.square((x - loc) / scale) - (log(abs(scale)) + _LOG_ROOT_TAU)


def pdf(x: Value, loc: Value = 0, scale: Value = 1) -> Value:
    """The density."""
    return exp(logpdf(x, loc, scale))


def cdf(x: Value, loc: Value = 0, scale: Value = 1) -> Value:
    """The probability of a value below `x`."""
    x, loc, scale = promote_inexact("norm.cdf", x, loc, scale)
    return ndtr((x - loc) / scale)


def sf(x: Value, loc: Value = 0, scale: Value = 1) -> Value:
    """The probability of a value above `x`."""
    x, loc, scale = promote_inexact("norm.sf", x, loc, scale)
    return ndtr((loc - x) / scale)
