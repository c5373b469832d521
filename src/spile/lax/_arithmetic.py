"""Elementwise arithmetic, where `lax` offers more than the primitives do."""

from __future__ import annotations

import enum
import functools
import math
from typing import Any, NamedTuple

from spile import _arrays as jnp
from spile._impl.api.differentiation.custom import custom_jvp
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.renaming import renamed
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops import elementwise
from spile._impl.ops.bitwise import bitwise_and, shift_left, shift_right_logical
from spile._impl.ops.compare import eq, select
from spile._impl.ops.convert import bitcast, unsigned_like
from spile._impl.ops.pointwise import adapt
from spile._impl.trace import checks
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.dialect import operation
from spile._native import Array, flatten


class RoundingMethod(enum.IntEnum):
    """Where a half goes."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """Round to the nearest integer."""
    if RoundingMethod(rounding_method) is RoundingMethod.TO_NEAREST_EVEN:
        return elementwise.round_even(x)
    return round_away(to_array(x))


@operation
def round_away(x: Value) -> Value:
    nearest = elementwise.round_even(x)
    away = elementwise.stop_gradient(x + 0.5 * elementwise.sign(x))
    return select(eq(abs(x - nearest), 0.5), away, nearest)


def stop_gradient(x: Any) -> Any:
    """Make differentiation treat a value as a constant.

    Args:
        x: An array, or a pytree of them.

    Returns:
        The same values, with a derivative of zero.

    Examples:
        >>> print(jax.grad(lambda x: x * lax.stop_gradient(x))(3.0))
        3.0
    """
    leaves, tree = flatten(x)
    return tree.unflatten(
        [elementwise.stop_gradient(leaf) if hasattr(leaf, "aval") else leaf for leaf in leaves]
    )


def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: DTypeLike | None = None) -> Array:
    """Elementwise `x * y`, computed in `out_dtype` if one is given."""
    if out_dtype is not None:
        x, y = jnp.astype(x, out_dtype), jnp.astype(y, out_dtype)
    return elementwise.mul(x, y)


def mulhi(x: ArrayLike, y: ArrayLike, /) -> Array:
    """The high half of the full product of integers."""
    x, y = to_array(adapt(x, y)), to_array(adapt(y, x))
    dtype = checks.require_same_dtype("mulhi", x.aval, y.aval)
    checks.require_dtype("mulhi", dtype, dtypes.INTEGERS)
    return high_half(x, y)


@operation
def high_half(x: Value, y: Value) -> Value:
    dtype = x.dtype
    half = 4 * dtype.itemsize
    low = (1 << half) - 1
    a, b = (bitcast(operand, unsigned_like(dtype)) for operand in (x, y))

    def upper(word: Value) -> Value:
        return shift_right_logical(word, half)

    def lower(word: Value) -> Value:
        return bitwise_and(word, low)

    first = elementwise.add(mul(upper(a), lower(b)), upper(mul(lower(a), lower(b))))
    second = elementwise.add(mul(lower(a), upper(b)), lower(first))
    high = bitcast(mul(upper(a), upper(b)) + upper(first) + upper(second), dtype)
    return high if dtype in dtypes.UNSIGNED else high - select(x < 0, y, 0) - select(y < 0, x, 0)


@functools.partial(custom_jvp, nondiff_argnums=(1, 2))
def _reduce_precision(x: Value, exponent_bits: int, mantissa_bits: int) -> Value:
    info, out = jnp.finfo(x.dtype), x
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = bitcast(x, unsigned_like(x.dtype))
        tie_breaker = bitwise_and(shift_right_logical(bits, dropped), 1)
        bits = elementwise.add(elementwise.add(bits, tie_breaker), (1 << (dropped - 1)) - 1)
        out = bitcast(shift_left(shift_right_logical(bits, dropped), dropped), x.dtype)
    if exponent_bits < info.nexp:
        top = 2 ** (exponent_bits - 1)
        out = select(
            abs(out) >= 2.0**top, out * math.inf, select(abs(out) < 2.0 ** (2 - top), out * 0, out)
        )
    return select(x != x, x, out)


_reduce_precision.defjvp(
    lambda e, m, primals, tangents: (_reduce_precision(*primals, e, m), tangents[0])
)


def reduce_precision(operand: ArrayLike, exponent_bits: int, mantissa_bits: int) -> Array:
    """Round as a float with these widths and no subnormal numbers would. The dtype stays."""
    checks.require_dtype("reduce_precision", get_aval(operand).dtype, dtypes.FLOATS)
    if exponent_bits < 1 or mantissa_bits < 0:
        problem = f"A float cannot have {exponent_bits} and {mantissa_bits} bits."
        raise ValueError(
            explain(problem, "Give the exponent one or more, and the mantissa 0 or more.")
        )
    return narrowed(to_array(operand), exponent_bits=exponent_bits, mantissa_bits=mantissa_bits)


@operation
def narrowed(x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    return _reduce_precision(x, exponent_bits, mantissa_bits)


class AccuracyMode(enum.Enum):
    """An `accuracy` that may be asked of a function. All get the most accurate version."""

    HIGHEST = 1
    DEFAULT = 2


class Tolerance(NamedTuple):
    """An `accuracy` as bounds on the error."""

    atol: float = 0.0
    rtol: float = 0.0
    ulps: int = 0


@renamed("x1", "x2")
def nextafter(x: ArrayLike, y: ArrayLike) -> Array:
    """The float next to `x1` in the direction of `x2`."""
    return elementwise.nextafter(x, y)
