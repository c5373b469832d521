"""Options that refuse implicit promotion in the user's elementwise operations."""

from __future__ import annotations

import sys

from spile._impl.base import config, dtypes
from spile._impl.base.errors import TypePromotionError
from spile._impl.base.source import explain, here
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.arguments import warn

numpy_dtype_promotion = config.define_choice(
    "numpy_dtype_promotion", "standard", ("standard", "strict")
).described('Whether arithmetic mixes dtypes ("standard") or refuses to ("strict").')
numpy_rank_promotion = config.define_choice(
    "numpy_rank_promotion", "allow", ("allow", "warn", "raise")
).described('How arithmetic on arrays of unequal rank is treated: "allow", "warn" or "raise".')

# From the user's call of an operator or an elementwise function, only these lead here.
_ON_THE_WAY = {
    f"spile._arrays._{name}" for name in "arithmetic methods operands strictness ufuncs".split()
}


def _is_users_own() -> bool:
    """The library's functions are written with promotion, whatever the user has chosen."""
    frame, location = sys._getframe(), here()
    while frame.f_back and frame.f_globals.get("__name__") in _ON_THE_WAY:
        frame = frame.f_back
    return location is not None and frame.f_code is location[0]


def check_promotion(name: str, x: ShapedArray, y: ShapedArray) -> None:
    settings = config.settings()
    if settings.numpy_dtype_promotion == "strict":
        common, _ = dtypes.promote((x.dtype, x.weak_type), (y.dtype, y.weak_type))
        if any(not aval.weak_type and aval.dtype != common for aval in (x, y)) and _is_users_own():
            problem = f"{name} got {x} and {y}, and jax_numpy_dtype_promotion is strict."
            raise TypePromotionError(explain(problem, "Convert one with astype."))
    level = settings.numpy_rank_promotion
    if level != "allow" and x.ndim != y.ndim and x.ndim and y.ndim and _is_users_own():
        problem = f"{name} got the shapes {x.shape} and {y.shape}, which need rank promotion."
        if level == "raise":
            raise ValueError(explain(problem, "Add axes, or relax jax_numpy_rank_promotion."))
        warn(problem, UserWarning)
