"""Makes the functions of a distribution from those of its standard form.

A standard function takes the variate and then the shape parameters. What is made of it also takes
`loc`, and `scale` if the variate is continuous, and promotes all of them together.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import spile.numpy as jnp
from spile import lax
from spile._impl.trace.core import Value
from spile.scipy.special._common import Function, promoting


def _extension(apply: Function, doc: str, **defaults: int) -> Callable[[Function], Function]:
    """`apply(standard, variate, shapes, *extra)` is the function with the extra arguments."""

    def extend(standard: Function) -> Function:
        own = list(inspect.signature(standard).parameters.values())

        @functools.wraps(standard)
        def extended(x: Value, *rest: Value) -> Value:
            return apply(standard, x, rest[: len(own) - 1], *rest[len(own) - 1 :])

        extra = [own[0].replace(name=name, default=value) for name, value in defaults.items()]
        extended.__signature__ = inspect.Signature([*own, *extra])  # type: ignore[attr-defined]
        extended.__doc__ = doc
        return promoting(extended)

    return extend


def _at_standard(standard: Function, x: Value, shapes: Any, loc: Value, scale: Value) -> Value:
    return standard((x - loc) / scale, *shapes)


def _log_density(standard: Function, x: Value, shapes: Any, loc: Value, scale: Value) -> Value:
    return _at_standard(standard, x, shapes, loc, scale) - jnp.log(abs(scale))


def _bounded_log_density(
    standard: Function, x: Value, shapes: Any, loc: Value, scale: Value
) -> Value:
    """For a support that ends at 1, out of which rounding must not push `loc + scale`."""
    z = (x - loc) / scale
    z += lax.stop_gradient(jnp.where(x == loc + scale, 1 - z, 0))
    return standard(z, *shapes) - jnp.log(abs(scale))


def _quantile(standard: Function, q: Value, shapes: Any, loc: Value, scale: Value) -> Value:
    return jnp.where((q < 0) | (q > 1), math.nan, loc + scale * standard(q, *shapes))


def _shifted(standard: Function, k: Value, shapes: Any, loc: Value) -> Value:
    return standard(k - loc, *shapes)


_continuous = functools.partial(_extension, loc=0, scale=1)
log_density = _continuous(_log_density, "The logarithm of the density.")
bounded_log_density = _continuous(_bounded_log_density, "The logarithm of the density.")
below = _continuous(_at_standard, "The probability of a value below `x`.")
above = _continuous(_at_standard, "The probability of a value above `x`.")
log_below = _continuous(_at_standard, "The logarithm of `cdf`.")
log_above = _continuous(_at_standard, "The logarithm of `sf`.")
quantile = _continuous(_quantile, "The inverse of `cdf`.")
upper_quantile = _continuous(_quantile, "The inverse of `sf`.")
log_mass = _extension(_shifted, "The logarithm of the probability of `k`.", loc=0)
at_most = _extension(_shifted, "The probability of a value of at most `k`.", loc=0)


def _composed(outer: Function, inner: Function, name: str, doc: str) -> Function:
    @functools.wraps(inner)
    def composed(*args: Any, **kwargs: Any) -> Value:
        return outer(inner(*args, **kwargs))

    composed.__name__ = composed.__qualname__ = name
    composed.__doc__ = doc
    return composed


def exp_of(function: Function) -> Function:
    name = function.__name__
    return _composed(jnp.exp, function, name.removeprefix("log"), f"The exponential of `{name}`.")


def log_of(function: Function) -> Function:
    name = function.__name__
    return _composed(jnp.log, function, f"log{name}", f"The logarithm of `{name}`.")


def impossible(condition: Value, logarithm: Value) -> Value:
    """The logarithm of a probability, which is 0 where the condition holds."""
    return jnp.where(condition, -math.inf, logarithm)
