"""Makes the functions of a distribution from those of its standard form.

A standard function takes the variate and then the shape parameters. What is made of it also takes
`loc`, and `scale` if the variate is continuous, and promotes all of them together.
A scale that is not positive gives NaN, and so do shape parameters that `defined_where` rules out.
"""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import spile.numpy as jnp
from spile import lax
from spile._arrays._operands import align_ranks, promote_inexact
from spile._impl.base import config, dtypes
from spile._impl.base.dtypes import DType
from spile._impl.ops.convert import convert_element_type
from spile._impl.trace.core import Value
from spile._native import Array
from spile.scipy.special._common import Function, promoting


def widening(function: Function) -> Function:
    """Like `promoting`, but the arguments arrive as doubles, and their own dtype as `dtype=`.

    The result is rounded to that. Integers are not rounded on the way, as float32 would large ones.
    """
    signature = inspect.signature(function)
    signature = signature.replace(parameters=_positional(function))

    @functools.wraps(function)
    def widened(*args: Any, **kwargs: Any) -> Value:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        promoted = promote_inexact(function.__name__, *bound.args)
        dtype, weak = promoted[0].dtype, all(x.aval.weak_type for x in promoted)
        given = [
            x if jnp.result_type(x) in dtypes.INTEGERS else rounded
            for x, rounded in zip(bound.args, promoted, strict=True)
        ]
        with config.enable_x64():
            wide = align_ranks(*[jnp.asarray(x, dtypes.float64) for x in given])
            result = function(*wide, dtype=dtype)
        return convert_element_type(result, dtype, weak)

    widened.__signature__ = signature  # type: ignore[attr-defined]
    return widened


def _positional(function: Function) -> list[inspect.Parameter]:
    return [p for p in inspect.signature(function).parameters.values() if p.kind != p.KEYWORD_ONLY]


def _extension(
    apply: Function, doc: str, promote: Function = promoting, **defaults: int
) -> Callable[[Function], Callable[..., Array]]:
    """`apply(standard, variate, shapes, *extra)` is the function with the extra arguments."""

    def extend(standard: Function) -> Function:
        own = _positional(standard)

        @functools.wraps(standard)
        def extended(x: Value, *rest: Value, **options: Any) -> Value:
            return apply(standard, x, rest[: len(own) - 1], *rest[len(own) - 1 :], **options)

        extra = [own[0].replace(name=name, default=value) for name, value in defaults.items()]
        extended.__signature__ = inspect.Signature([*own, *extra])  # type: ignore[attr-defined]
        extended.__doc__ = doc
        return promote(extended)

    return extend


def defined_where(is_valid: Function) -> Callable[[Function], Function]:
    """A standard function is NaN unless `is_valid(*shapes)`, which must be false for NaN."""

    def restrict(standard: Function) -> Function:
        @functools.wraps(standard)
        def restricted(x: Value, *shapes: Value, **options: Any) -> Value:
            is_defined = is_valid(*shapes) & ~jnp.isnan(x)
            return jnp.where(is_defined, standard(x, *shapes, **options), math.nan)

        return restricted

    return restrict


def are_positive(*shapes: Value) -> Value:
    return functools.reduce(jnp.logical_and, [x > 0 for x in shapes])


def is_probability(p: Value) -> Value:
    return (p >= 0) & (p <= 1)


def _checked(scale: Value) -> Value:
    return jnp.where(scale > 0, scale, math.nan)


def _at_standard(standard: Function, x: Value, shapes: Any, loc: Value, scale: Value) -> Value:
    return standard((x - loc) / _checked(scale), *shapes)


def _log_density(
    standard: Function, x: Value, shapes: Any, loc: Value, scale: Value, **options: Any
) -> Value:
    return standard((x - loc) / scale, *shapes, **options) - jnp.log(scale)


def _even_log_density(standard: Function, x: Value, shapes: Any, loc: Value, scale: Value) -> Value:
    """The density of `loc + scale * z`, which for a symmetric `z` allows a negative scale."""
    return standard((x - loc) / scale, *shapes) - jnp.log(abs(scale))


def _bounded_log_density(
    standard: Function, x: Value, shapes: Any, loc: Value, scale: Value, **options: DType
) -> Value:
    """For a support that ends at 1, out of which rounding must not push `loc + scale`."""
    z, end = (x - loc) / scale, (loc + scale).astype(options.get("dtype", x.dtype))
    z += lax.stop_gradient(jnp.where((x == end) & jnp.isfinite(z), 1 - z, 0))
    return standard(z, *shapes, **options) - jnp.log(scale)


def _quantile(standard: Function, q: Value, shapes: Any, loc: Value, scale: Value) -> Value:
    return jnp.where(is_probability(q), loc + _checked(scale) * standard(q, *shapes), math.nan)


def _shifted(standard: Function, k: Value, shapes: Any, loc: Value, **options: Any) -> Value:
    return standard(k - loc, *shapes, **options)


_continuous = functools.partial(_extension, loc=0, scale=1)
_LOG_DENSITY = "The logarithm of the density."
_LOG_MASS = "The logarithm of the probability of `k`."
log_density = _continuous(_log_density, _LOG_DENSITY)
even_log_density = _continuous(_even_log_density, _LOG_DENSITY)
bounded_log_density = _continuous(_bounded_log_density, _LOG_DENSITY)
below = _continuous(_at_standard, "The probability of a value below `x`.")
above = _continuous(_at_standard, "The probability of a value above `x`.")
log_below = _continuous(_at_standard, "The logarithm of `cdf`.")
log_above = _continuous(_at_standard, "The logarithm of `sf`.")
quantile = _continuous(_quantile, "The inverse of `cdf`.")
upper_quantile = _continuous(_quantile, "The inverse of `sf`.")
log_mass = _extension(_shifted, _LOG_MASS, loc=0)
at_most = _extension(_shifted, "The probability of a value of at most `k`.", loc=0)
# For standard functions that take doubles and a `dtype`: see `widening`.
wide_log_density = _continuous(_log_density, _LOG_DENSITY, widening)
wide_bounded_log_density = _continuous(_bounded_log_density, _LOG_DENSITY, widening)
wide_log_mass = _extension(_shifted, _LOG_MASS, widening, loc=0)


def _composed(outer: Function, inner: Function, name: str, doc: str) -> Function:
    @functools.wraps(inner)
    def composed(*args: Any, **kwargs: Any) -> Value:
        return outer(inner(*args, **kwargs))

    composed.__name__ = composed.__qualname__ = name
    composed.__doc__ = doc
    return composed


def exp_of(function: Function) -> Callable[..., Array]:
    name = function.__name__
    return _composed(jnp.exp, function, name.removeprefix("log"), f"The exponential of `{name}`.")


def impossible(condition: Value, logarithm: Value) -> Value:
    """The logarithm of a probability, which is 0 where the condition holds."""
    return jnp.where(condition, -math.inf, logarithm)


def log1p_square(x: Value) -> Value:
    """`log(1 + x**2)`, also where the square would overflow."""
    is_huge = abs(x) > math.sqrt(jnp.finfo(x.dtype).max) / 2
    return jnp.log1p(jnp.where(is_huge, abs(x), x * x)) * (1 + is_huge.astype(x.dtype))
