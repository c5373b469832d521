"""The tail of Stirling's series, and what it is made of: Bernoulli numbers and Horner's rule."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from spile._impl.trace.core import Value


def polynomial(coefficients: Sequence[Any], x: Value) -> Value:
    """With the constant coefficient first."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients))


@functools.cache
def bernoulli_number(n: int) -> Fraction:
    earlier = sum((math.comb(n + 1, k) * bernoulli_number(k) for k in range(n)), Fraction())
    return -earlier / (n + 1) if n else Fraction(1)


def even_bernoulli(divisor: Callable[[int], int], count: int) -> list[float]:
    return [float(bernoulli_number(n) / divisor(n)) for n in range(2, 2 * count + 1, 2)]


def stirling_remainder(z: Value) -> Value:
    """`log(gamma(z))` less `(z - 1/2) log(z) - z + log(2 pi) / 2`, from `z` of about 10 on."""
    inverse = 1 / z
    return inverse * polynomial(even_bernoulli(lambda n: n * (n - 1), 7), inverse * inverse)
