"""Safe operands for the idle elements of a batch, so that they add no NaN to a gradient.

A mapped loop computes its body for every batch element, and discards what the idle ones get. Their
cotangents are then zero, but an idle batch element may be outside of the body's domain, where the
derivative is NaN. Zero times NaN would spoil the gradient of whatever the batch elements share.
"""

from __future__ import annotations

from collections.abc import Sequence

from spile._impl.base import dtypes
from spile._impl.ir.avals import get_aval
from spile._impl.ops.compare import select_n
from spile._impl.ops.elementwise import stop_gradient
from spile._impl.ops.indexing import gather
from spile._impl.ops.reductions import argmax, reduce_or
from spile._impl.ops.shape import replaced
from spile._impl.trace.basic import broadcast_in_dim
from spile._impl.trace.core import Value
from spile._impl.transforms.batching import Axis


def stand_ins(live: Value, operands: Sequence[Value], axes: Sequence[Axis]) -> list[Value]:
    """The operands, in which each idle batch element has the values of the first live one.

    If none is live there is nobody to copy, and the shared operands get no derivative instead.
    """
    if get_aval(live).size == 0:
        return list(operands)
    donor, is_any_live = argmax(live, 0, dtypes.int32), reduce_or(live, (0,))

    def replace(x: Value, axis: Axis) -> Value:
        shape, is_inexact = get_aval(x).shape, get_aval(x).dtype in dtypes.INEXACT
        constant = stop_gradient(x) if is_inexact else x
        if axis is None:
            return select_n(is_any_live, constant, x) if is_inexact else x
        copied = gather(constant, [donor], [axis], replaced(shape, axis, 1))
        copies = broadcast_in_dim(copied, shape, range(len(shape)))
        return select_n(broadcast_in_dim(live, shape, [axis]), copies, x)

    return [replace(x, axis) for x, axis in zip(operands, axes, strict=True)]
