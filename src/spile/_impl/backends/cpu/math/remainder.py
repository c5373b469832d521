"""The remainder of a truncated division."""

from __future__ import annotations

from spile._impl.backends.cpu.math.number import Number, copysign, fma, where
from spile._impl.backends.cpu.math.rare import or_libm


def fmod(x: Number, y: Number) -> Number:
    """Exact. A quotient that was rounded up to a whole number leaves a negative remainder."""
    a, d = abs(x), abs(y)
    quotient = (a / d).intrinsic("trunc")
    rest = fma(-quotient, d, a)
    is_usual = (quotient < 2.0**x.format.nmant) & rest.compare("eq", rest)
    return or_libm(is_usual, copysign(where(rest < 0, rest + d, rest), x), "fmod", x, y)
