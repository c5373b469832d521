"""Laplace's distribution, whose density falls exponentially on both sides of `loc`."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.stats._family import below, exp_of, log_density

__all__ = ["cdf", "logpdf", "pdf"]


@log_density
def logpdf(x: Value) -> Array:
    return -abs(x) - math.log(2)


@below
def cdf(x: Value) -> Array:
    tail = jnp.exp(jnp.where(x < 0, x, -x)) / 2
    return jnp.where(x < 0, tail, 1 - tail)


pdf = exp_of(logpdf)
