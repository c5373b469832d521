"""The one way from a program into Python. Every kind of callback expands into `host_call`."""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spile._impl.base.errors import JaxRuntimeError
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import Effect, Effects, no_effects
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.lowering import HostCall
from spile._native import adopt

Avals = tuple[ShapedArray, ...]

_host_effects: Effects = frozenset({Effect()})


def call_host(
    function: Callable[..., Any],
    args: Sequence[Value],
    out_avals: Sequence[ShapedArray] = (),
    *,
    as_numpy: bool = False,
    is_pure: bool = False,
) -> list[Value]:
    """Run `function` as a `spile._native.HostCallback`. No transformation applies to this call."""
    params = {"out_avals": tuple(out_avals), "as_numpy": as_numpy, "is_pure": is_pure}
    return host_call_p.bind(*args, function=function, **params)


def _checked_results(returned: Sequence[Any], avals: Avals) -> list[Value]:
    if len(returned) != len(avals):
        counts = f"Expected: {len(avals)}, Actual: {len(returned)}"
        raise ValueError(f"Mismatched number of outputs from callback. {counts}")
    results = []
    for number, (x, expected) in enumerate(zip(returned, avals, strict=True)):
        actual = get_aval(x)
        if not actual.matches(expected):
            what = "shape" if actual.shape != expected.shape else "dtype"
            place = f"Incorrect output {what} for return value #{number}"
            raise ValueError(f"{place}: expected {expected}, and got {actual}.")
        results.append(adopt(expected, to_array(x)._value))
    return results


@primitive("host_call")
class host_call_p(Rules):
    """Calls `function` on a copy of each operand."""

    multiple_results = True
    speculable = False

    def result_type(*avals, out_avals, **_):
        return list(out_avals)

    def effects(*avals, is_pure, **_):
        return no_effects if is_pure else _host_effects

    def impl(*args, function, out_avals, as_numpy, is_pure):
        arrays = [to_array(x) for x in args]
        copies = [np.array(x._value) if as_numpy else adopt(x.aval, x._value) for x in arrays]
        try:
            returned = function(*copies)
            return _checked_results(returned, out_avals) if out_avals else []
        except Exception as error:
            if hasattr(error, "_reaches_caller"):
                raise
            raise JaxRuntimeError(f"A callback raised {type(error).__name__}: {error}") from error

    def routine(*avals, function, as_numpy, **_):
        return HostCall(function, as_numpy)
