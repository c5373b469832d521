"""Activation functions, which act on each element by itself."""

from __future__ import annotations

import math

import spile.numpy as jnp
from spile import custom_jvp
from spile._arrays._operands import promote, promote_inexact
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import normalize_axis
from spile._impl.ops.shape import split
from spile._impl.ops.transcendental import exp, expm1, log, log1p, logistic, sqrt, tanh
from spile._impl.trace.core import Value
from spile._native import Array
from spile.lax._special import ndtr

_SELU_ALPHA = 1.6732632423543772848
_SELU_SCALE = 1.0507009873554804934


def identity(x: ArrayLike) -> Array:
    """`x` as an array."""
    (x,) = promote("identity", x)
    return x


@custom_jvp
def relu(x: ArrayLike) -> Array:
    """Compute `max(x, 0)` for each element. The derivative at 0 is 0.

    Args:
        x: An array or a scalar.

    Returns:
        An array shaped like `x`.

    Examples:
        >>> jax.nn.relu(jnp.array([-1.0, 0.0, 2.0]))
        Array([0., 0., 2.], dtype=float32)
    """
    return jnp.maximum(x, 0)


@relu.defjvp
def _relu_jvp(primals: Value, tangents: Value) -> tuple[Value, Value]:
    return relu(*primals), jnp.where(primals[0] > 0, tangents[0], 0)


@custom_jvp
def relu6(x: ArrayLike) -> Array:
    """`x` clipped to [0, 6], with a derivative of 0 at both ends."""
    return jnp.minimum(jnp.maximum(x, 0), 6.0)


@relu6.defjvp
def _relu6_jvp(primals: Value, tangents: Value) -> tuple[Value, Value]:
    (x,), (t,) = primals, tangents
    return relu6(x), jnp.where((x > 0) & (x < 6), t, 0)


def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Array:
    """`x` where it is at least 0, and `negative_slope * x` elsewhere."""
    (x,) = promote("leaky_relu", x)
    return jnp.where(x >= 0, x, negative_slope * x)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    (x,) = promote_inexact("elu", x)
    return jnp.where(x > 0, x, alpha * expm1(jnp.where(x > 0, 0, x)))


def celu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    (x,) = promote_inexact("celu", x)
    return jnp.where(x > 0, x, alpha * expm1(jnp.where(x > 0, 0, x) / alpha))


def selu(x: ArrayLike) -> Array:
    """`elu`, scaled so that activations keep a mean of 0 and a variance of 1."""
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """Multiply each element by the normal distribution function at that element.

    Args:
        x: An array or a scalar.
        approximate: Whether to use the usual approximation by `tanh`.

    Returns:
        An array shaped like `x`.

    Examples:
        >>> print(jax.nn.gelu(jnp.array([-1.0, 0.0, 1.0])).round(3))
        [-0.159  0.     0.841]
    """
    (x,) = promote_inexact("gelu", x)
    if not approximate:
        return x * ndtr(x)
    # (1 + tanh(z)) / 2 is the sigmoid of 2 z, which is cheaper, and exact in the lower tail.
    slope = math.sqrt(8 / math.pi)
    # In float16 the cube would overflow for ordinary values, and the derivative be NaN.
    z = jnp.clip(x, -10, 10) if x.dtype == jnp.float16 else x
    return x * logistic(z * (slope + 0.044715 * slope * (z * z)))


def sigmoid(x: ArrayLike) -> Array:
    """Compute `1 / (1 + exp(-x))` for each element.

    Args:
        x: An array or a scalar.

    Returns:
        Values between 0 and 1, shaped like `x`.

    Examples:
        >>> print(jax.nn.sigmoid(jnp.array([-2.0, 0.0, 2.0])).round(3))
        [0.119 0.5   0.881]
    """
    return logistic(*promote_inexact("sigmoid", x))


def silu(x: ArrayLike) -> Array:
    """Compute `x * sigmoid(x)` for each element. It is also known as swish.

    Args:
        x: An array or a scalar.

    Returns:
        An array shaped like `x`.

    Examples:
        >>> print(jax.nn.silu(jnp.array([-1.0, 0.0, 1.0])).round(3))
        [-0.269  0.     0.731]
    """
    (x,) = promote_inexact("silu", x)
    return x * logistic(x)


def glu(x: ArrayLike, axis: int = -1) -> Array:
    """The first half of `axis`, times the sigmoid of the second half."""
    (x,) = promote_inexact("glu", x)
    size = x.shape[normalize_axis(axis, x.ndim)]
    if size % 2:
        raise ValueError(explain(f"glu cannot halve an axis of size {size}.", "Use an even size."))
    values, gates = split(x, [size // 2] * 2, axis)
    return values * logistic(gates)


def softplus(x: ArrayLike) -> Array:
    """Compute `log(1 + exp(x))` for each element, without overflow. It is a smooth `relu`.

    Args:
        x: An array or a scalar.

    Returns:
        An array shaped like `x`.

    Examples:
        >>> print(jax.nn.softplus(jnp.array([-2.0, 0.0, 100.0])).round(3))
        [  0.127   0.693 100.   ]
    """
    return jnp.logaddexp(x, 0)


def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`."""
    return -softplus(-promote_inexact("log_sigmoid", x)[0])


def mish(x: ArrayLike) -> Array:
    """`x * tanh(softplus(x))`."""
    (x,) = promote_inexact("mish", x)
    return x * tanh(softplus(x))


def squareplus(x: ArrayLike, b: ArrayLike = 4) -> Array:
    """`(x + sqrt(x**2 + b)) / 2`."""
    x, b = promote_inexact("squareplus", x, b)
    return (x + sqrt(x * x + b)) / 2


def soft_sign(x: ArrayLike) -> Array:
    """`x / (1 + abs(x))`."""
    (x,) = promote_inexact("soft_sign", x)
    return x / (1 + abs(x))


def sparse_plus(x: ArrayLike) -> Array:
    """0 below -1, `x` above 1, and the parabola `(x + 1)**2 / 4` between."""
    (x,) = promote_inexact("sparse_plus", x)
    return jnp.where(x <= -1, 0, jnp.where(x >= 1, x, (x + 1) ** 2 / 4))


def sparse_sigmoid(x: ArrayLike) -> Array:
    """The derivative of `sparse_plus`."""
    (x,) = promote_inexact("sparse_sigmoid", x)
    return jnp.clip(x + 1, 0, 2) / 2


def hard_tanh(x: ArrayLike) -> Array:
    """`x` clipped to [-1, 1]."""
    (x,) = promote("hard_tanh", x)
    return jnp.where(x > 1, 1, jnp.where(x < -1, -1, x))


def hard_sigmoid(x: ArrayLike) -> Array:
    """`relu6(x + 3) / 6`."""
    (x,) = promote_inexact("hard_sigmoid", x)
    return relu6(x + 3) / 6


def hard_silu(x: ArrayLike) -> Array:
    """`x * hard_sigmoid(x)`."""
    (x,) = promote_inexact("hard_silu", x)
    return x * hard_sigmoid(x)


@custom_jvp
def log1mexp(x: ArrayLike) -> Array:
    """`log(1 - exp(-x))`, accurate for small and for large `x`."""
    (x,) = promote_inexact("log1mexp", x)
    return jnp.where(x < math.log(2), log(-expm1(-x)), log1p(-exp(-x)))


@log1mexp.defjvp
def _log1mexp_jvp(primals: Value, tangents: Value) -> tuple[Value, Value]:
    return log1mexp(*primals), tangents[0] / expm1(*primals)


swish = silu
hard_swish = hard_silu
