"""Comparisons, and selection by their results."""

# mypy: allow-untyped-defs

from __future__ import annotations

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.pointwise import BITS, REALS, adapt, binary, pointwise, scalar_like
from spile._impl.trace import checks
from spile._impl.trace.basic import batch_elementwise, broadcast_to, unbroadcast
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import Zero, is_undefined_primal
from spile._native import Array

_ORDERED = REALS | {dtypes.bool_}
_COMPARABLE = dtypes.ALL | {dtypes.key}


def boolean(dtype: dtypes.DType) -> dtypes.DType:
    return dtypes.bool_


eq_p = pointwise("eq", _COMPARABLE, np.equal, result_dtype=boolean, is_index_arithmetic=True)
ne_p = pointwise("ne", _COMPARABLE, np.not_equal, result_dtype=boolean, is_index_arithmetic=True)
lt_p = pointwise("lt", _ORDERED, np.less, result_dtype=boolean, is_index_arithmetic=True)
le_p = pointwise("le", _ORDERED, np.less_equal, result_dtype=boolean, is_index_arithmetic=True)
gt_p = pointwise("gt", _ORDERED, np.greater, result_dtype=boolean, is_index_arithmetic=True)
ge_p = pointwise("ge", _ORDERED, np.greater_equal, result_dtype=boolean, is_index_arithmetic=True)

eq = binary(eq_p, "Elementwise `x == y`.")
ne = binary(ne_p, "Elementwise `x != y`.")
lt = binary(lt_p, "Elementwise `x < y`.")
le = binary(le_p, "Elementwise `x <= y`.")
gt = binary(gt_p, "Elementwise `x > y`.")
ge = binary(ge_p, "Elementwise `x >= y`.")


def select_n(which: ArrayLike, *cases: ArrayLike) -> Array:
    """Elementwise `cases[which]`. An index out of range takes the nearest case."""
    if not cases:
        raise ValueError(explain("select_n needs at least one case.", "Pass one or more."))
    if get_aval(which).dtype in dtypes.INTEGERS - {dtypes.int32}:
        which = convert_element_type(which, dtypes.int32)
    return select_n_p.bind(which, *cases)


def select(pred: Value, on_true: Value, on_false: Value) -> Value:
    """Elementwise `on_true if pred else on_false`."""
    checks.require_dtype("select", get_aval(pred).dtype, [dtypes.bool_])
    return select_n_p.bind(pred, adapt(on_false, on_true), adapt(on_true, on_false))


@primitive("select_n")
class select_n_p(Rules):
    """Take each element from the case that `which` numbers."""

    elementwise = True
    can_make = ()
    is_partwise = True

    def result_type(which, *cases):
        checks.require_dtype("select_n", which.dtype, BITS)
        if which.dtype == dtypes.bool_ and len(cases) > 2:
            problem = f"A boolean cannot choose among the {len(cases)} cases of select_n."
            raise TypeError(explain(problem, "Use an integer."))
        dtype = checks.require_same_dtype("select", *cases)
        shape = checks.broadcast_shape("select", which, *cases)
        return ShapedArray(shape, dtype, all(case.weak_type for case in cases))

    def reference(which, first, *others):
        if not others:
            return np.where(which, first, first)
        for number, case in enumerate(others, 1):
            first = np.where(which if which.dtype == bool else which >= number, case, first)
        return first

    def jvp(primals, tangents):
        y = select_n_p.bind(*primals)
        terms = [scalar_like(y, 0) if type(t) is Zero else t for t in tangents[1:]]
        return y, broadcast_to(select_n_p.bind(primals[0], *terms), y.aval.shape)

    def transpose(cotangent, which, *cases):
        zero = scalar_like(cotangent, 0)

        def share(number, case):
            terms = [cotangent if other == number else zero for other in range(len(cases))]
            return unbroadcast(select_n_p.bind(which, *terms), case.aval.shape)

        shares = [share(n, x) if is_undefined_primal(x) else None for n, x in enumerate(cases)]
        return [None, *shares]

    def batch(args, axes):
        return batch_elementwise(select_n_p, args, axes)
