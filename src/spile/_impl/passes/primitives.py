"""Primitives that only the compiler's private copy of a program holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import Equation
from spile._impl.trace.core import Primitive

_MAX_KNOWN = 64  # Larger constants are never folded, hashed or printed.


def is_small(aval: ShapedArray) -> bool:
    is_plain = aval.storage_dtype.kind not in "c" and aval.storage_dtype.itemsize > 0
    return type(aval.size) is int and 0 < aval.size <= _MAX_KNOWN and is_plain


def original_of(eqn: Equation) -> Equation:
    """The equation itself, or the routine on complex numbers that it stands for."""
    original: Equation = eqn.params.get("original", eqn)
    return original


class Known:
    """A small array as a parameter: compared and hashed by its contents."""

    def __init__(self, aval: ShapedArray, array: np.ndarray) -> None:
        self.aval, self.array = aval, array
        self._key = (aval, array.tobytes())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Known) and self._key == other._key

    def __repr__(self) -> str:
        return " ".join(str(self.array).split())


known_array_p = Primitive("known_array")
known_array_p.def_abstract_eval(lambda *, value: value.aval)


# A call that stays one in machine code. Calls of one function have the very same `jaxpr`.
invoke_p = Primitive("invoke")
invoke_p.multiple_results = True
invoke_p.def_abstract_eval(lambda *avals, jaxpr: jaxpr.out_avals)


def _fused(name: str) -> Primitive:
    def result_type(*avals: ShapedArray, like: Any) -> ShapedArray:
        return like

    primitive = Primitive(name)
    primitive.elementwise = True
    primitive.def_abstract_eval(result_type)
    return primitive


# With one rounding: x * y + z, x * y - z and z - x * y.
fma_p, fms_p, fnma_p = map(_fused, ("fma", "fms", "fnma"))
