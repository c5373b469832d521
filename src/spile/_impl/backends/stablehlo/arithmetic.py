"""The elementwise primitives in StableHLO. The operands have been given the result's shape."""

from __future__ import annotations

from typing import Any

from spile._impl.backends.stablehlo.builder import Builder, Tensor
from spile._impl.base import dtypes

_SAME_NAME = (
    "add and or xor not abs sign floor ceil sqrt cbrt log tan tanh atan2 real imag complex "
    "shift_left shift_right_logical shift_right_arithmetic"
)
_NAMES = {
    **{name: name for name in _SAME_NAME.split()},
    **{name: f"chlo.{name}" for name in "asin acos atan sinh cosh asinh acosh atanh".split()},
    **{name: f"chlo.{name}" for name in ("erf", "erfc", "erf_inv")},
    "nextafter": "chlo.next_after",
    "add_any": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "rem": "remainder",
    "neg": "negate",
    "max": "maximum",
    "min": "minimum",
    "pow": "power",
    "round": "round_nearest_even",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "sin": "sine",
    "cos": "cosine",
    "population_count": "popcnt",
    "clz": "count_leading_zeros",
    "bitcast_convert_type": "bitcast_convert",
}


def apply(b: Builder, name: str, operands: list[Tensor], like: Any) -> Tensor:
    x = operands[0]
    if x.dtype in dtypes.COMPLEXES and name in ("lt", "le", "gt", "ge", "min", "max"):
        return _order_complex(b, name, *operands)
    if name in ("eq", "ne", "lt", "le", "gt", "ge"):
        return b.compare(name, *operands)
    if name == "select_n":
        return _select(b, *operands)
    if name == "convert_element_type":
        return _convert(b, x, like.dtype)
    if name == "exp2":
        return b.one("power", [b.full(2, x), x])
    if name == "conj":
        real, imaginary = _parts(b, x)
        return b.one("complex", [real, b.one("negate", [imaginary])], x)
    if x.dtype in dtypes.UNSIGNED and name in ("abs", "sign"):
        return x if name == "abs" else b.one("minimum", [x, b.full(1, x)])
    if x.dtype == dtypes.bool_ and name in ("add", "add_any", "sub", "mul"):
        name = {"sub": "xor", "mul": "and"}.get(name, "or")
    return b.one(_NAMES[name], operands, like)


def _parts(b: Builder, x: Tensor) -> list[Tensor]:
    part = x._replace(dtype=dtypes.real_dtype(x.dtype))
    return [b.one(half, [x], part) for half in ("real", "imag")]


def _order_complex(b: Builder, name: str, x: Tensor, y: Tensor) -> Tensor:
    """By the real parts, and then by the imaginary ones. An extreme keeps a NaN."""
    if name in ("min", "max"):
        wins = _order_complex(b, "le" if name == "min" else "ge", x, y)
        return b.select(b.one("or", [wins, b.compare("ne", x, x)]), x, y)
    reals, imaginaries = zip(_parts(b, x), _parts(b, y), strict=True)
    by_each = b.compare(name, *imaginaries), b.compare(name, *reals)
    return b.select(b.compare("eq", *reals), *by_each)


def _select(b: Builder, which: Tensor, result: Tensor, *cases: Tensor) -> Tensor:
    for k, case in enumerate(cases, 1):
        is_reached = (
            which if which.dtype == dtypes.bool_ else b.compare("ge", which, b.full(k, which))
        )
        result = b.select(is_reached, case, result)
    return result


def _convert(b: Builder, x: Tensor, dtype: dtypes.DType) -> Tensor:
    if dtype == dtypes.bool_ and x.dtype != dtype:
        return b.compare("ne", x, b.full(0, x))
    if x.dtype in dtypes.COMPLEXES and dtype not in dtypes.COMPLEXES:
        x = _parts(b, x)[0]
    return b.convert(x, dtypes.storage_dtype(dtype))
