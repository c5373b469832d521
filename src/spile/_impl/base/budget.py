"""The memory that the gradients of a program's loops may keep for their backward passes."""

from __future__ import annotations

import re
from typing import Any

from spile import _native
from spile._impl.base import config

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def _as_bytes(value: Any) -> int | None:
    if value is None:
        return None
    found = re.fullmatch(
        r"(\d[\d_]*\.?\d*(?:e\+?\d{1,2})?) *([kmgt]?)(i?)b?", f"{value}".strip().lower()
    )
    if not found:
        raise ValueError(
            f"jax_spile_gradient_budget is an amount of memory, and got {value!r}. "
            'Give a number of bytes, or a text such as "300 MB" or "2 GiB".'
        )
    number, unit, is_binary = found.groups()
    return int(float(number) * (1024 if is_binary else 1000) ** _UNITS[unit])


_option = config.define("spile_gradient_budget", None, _as_bytes)


def gradient_budget() -> int:
    """By default a third to two thirds of what the process may use. That is a power of two, so that
    small changes do not miss the compilation cache.
    """
    if _option.value is not None:
        return _option.value
    return 1 << max((2 * _native.usable_memory() // 3).bit_length() - 1, 20)
