"""Comparisons, tests of values, and logic."""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes

from spile._arrays._arithmetic import Binary, one_operand, two_operands
from spile._arrays._conversion import asarray
from spile._arrays._operands import (
    AS_GIVEN,
    TO_INEXACT,
    align_ranks,
    as_array,
    broadcast_shapes,
    promote_pair,
    reject_out,
    truth,
)
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.ops import bitwise, compare, elementwise
from spile._impl.ops.compare import select
from spile._impl.ops.convert import convert_element_type, stage
from spile._impl.ops.pointwise import named
from spile._impl.ops.reductions import reduce_and
from spile._impl.ops.shape import filled
from spile._impl.trace.core import Primitive, Value
from spile._native import Array


def _ordering(name: str, declared: Primitive, symbol: str) -> Binary:
    def operation(x: Value, y: Value) -> Value:
        if x.aval.dtype.kind != "c":
            return declared.bind(x, y)
        return select(
            x.real == y.real, declared.bind(x.imag, y.imag), declared.bind(x.real, y.real)
        )

    return two_operands(name, operation, AS_GIVEN, f"`x1 {symbol} x2`. Real parts count first.")


equal = two_operands("equal", compare.eq_p.bind, AS_GIVEN, "`x1 == x2`.")
not_equal = two_operands("not_equal", compare.ne_p.bind, AS_GIVEN, "`x1 != x2`.")
less = _ordering("less", compare.lt_p, "<")
less_equal = _ordering("less_equal", compare.le_p, "<=")
greater = _ordering("greater", compare.gt_p, ">")
greater_equal = _ordering("greater_equal", compare.ge_p, ">=")


def _logical(name: str, declared: Primitive, doc: str) -> Binary:
    def function(x1: ArrayLike, x2: ArrayLike, /) -> Array:
        return declared.bind(*align_ranks(truth(name, x1), truth(name, x2)))

    return named(function, name, doc)


logical_and = _logical("logical_and", bitwise.and_p, "Whether both are nonzero.")
logical_or = _logical("logical_or", bitwise.or_p, "Whether either is nonzero.")
logical_xor = _logical("logical_xor", bitwise.xor_p, "Whether exactly one is nonzero.")


def logical_not(x: ArrayLike, /) -> Array:
    """Whether each element is zero."""
    return ~truth("logical_not", x)


def _is_finite(x: Value) -> Value:
    if x.dtype in dtypes.COMPLEXES:
        return _is_finite(x.real) & _is_finite(x.imag)
    return elementwise.is_finite(x) if x.dtype in dtypes.FLOATS else filled(True, True, x.shape)


def _is_infinite(x: Value) -> Value:
    if x.dtype in dtypes.COMPLEXES:
        return _is_infinite(x.real) | _is_infinite(x.imag)
    return abs(x) == math.inf if x.dtype in dtypes.FLOATS else filled(False, False, x.shape)


isfinite = one_operand("isfinite", _is_finite, AS_GIVEN, "Whether neither infinite nor NaN.")
isinf = one_operand("isinf", _is_infinite, AS_GIVEN, "Whether infinite.")
isnan = one_operand(
    "isnan",
    lambda x: compare.ne(x, x),
    AS_GIVEN,
    "Whether a value is NaN, which `==` cannot find.\n"
    ">>> jnp.isnan(jnp.array([1.0, jnp.nan, jnp.inf]))\n"
    "Array([False,  True, False], dtype=bool)",
)


def isreal(x: ArrayLike) -> Array:
    """Whether each element has no imaginary part."""
    return as_array("isreal", x).imag == 0


def iscomplex(x: ArrayLike) -> Array:
    """Whether each element has an imaginary part."""
    return as_array("iscomplex", x).imag != 0


def _reaches(name: str, relation: Callable[..., Value], x: ArrayLike, limit: float) -> Value:
    x = as_array(name, x)
    if x.dtype in dtypes.INTEGERS:
        return filled(False, False, x.shape)
    return relation(*promote_pair(name, x, limit))


def isposinf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is plus infinity."""
    reject_out("isposinf", out)
    return _reaches("isposinf", compare.ge, x, math.inf)


def isneginf(x: ArrayLike, /, out: None = None) -> Array:
    """Whether each element is minus infinity."""
    reject_out("isneginf", out)
    return _reaches("isneginf", compare.le, x, -math.inf)


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """Replace NaN and the infinities, by default with 0 and the largest finite numbers."""
    x = as_array("nan_to_num", x)
    if x.dtype in dtypes.COMPLEXES:
        return elementwise.complex(
            *[nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag)]
        )
    if x.dtype not in dtypes.FLOATS:
        return x
    largest = float(ml_dtypes.finfo(x.dtype).max)
    out = x
    for test, value in [
        (x != x, nan),
        (x == math.inf, largest if posinf is None else posinf),
        (x == -math.inf, -largest if neginf is None else neginf),
    ]:
        out = select(*align_ranks(test, convert_element_type(value, x.dtype), out))
    return out


def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    a, b = promote_pair("isclose", a, b, TO_INEXACT)
    if a.dtype is dtypes.key:
        return a == b
    close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(a) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def _everywhere(x: Value) -> Value:
    return reduce_and(x, range(x.ndim))


def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Array:
    """Test whether `abs(a - b) <= atol + rtol * abs(b)` holds for every element.

    Args:
        a: The values to test.
        b: The values to compare them with, which broadcast with `a`.
        rtol: The relative tolerance.
        atol: The absolute tolerance.
        equal_nan: Whether NaN counts as close to NaN.

    Returns:
        A boolean array with no axes.

    Examples:
        >>> jnp.allclose(jnp.array([1.0, 2.0]), jnp.array([1.0, 2.001]), rtol=1e-2)
        Array(True, dtype=bool)
    """
    return _everywhere(isclose(a, b, rtol, atol, equal_nan))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether two arrays have one shape and equal elements."""
    a1, a2 = asarray(a1), asarray(a2)
    if a1.shape != a2.shape:
        return stage(False)
    return _everywhere((a1 == a2) | (isnan(a1) & isnan(a2)) if equal_nan else a1 == a2)


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether two arrays broadcast together and then have equal elements."""
    a1, a2 = asarray(a1), asarray(a2)
    try:
        broadcast_shapes(a1.shape, a2.shape)
    except ValueError:
        return stage(False)
    return _everywhere(a1 == a2)
