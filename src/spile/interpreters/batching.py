"""Rules for `vmap`. An operand without a batch axis has the axis None."""

from __future__ import annotations

import functools
from typing import Any

from spile._impl.api.extension import axis_primitive_batchers, primitive_batchers
from spile._impl.api.protocol.tables import fancy_primitive_batchers
from spile._impl.ir.sizes import Size
from spile._impl.trace.basic import batch_at, batch_elementwise, batch_reduction
from spile._impl.trace.core import Primitive, Value

__all__ = [
    "axis_primitive_batchers",
    "bdim_at_front",
    "broadcast",
    "defbroadcasting",
    "defreducer",
    "defvectorized",
    "fancy_primitive_batchers",
    "primitive_batchers",
]

not_mapped = None


def bdim_at_front(x: Value, bdim: int | None, size: Size, mesh_axis: Any = None) -> Value:
    """`x` with its batch axis first. If it has none, it is repeated `size` times."""
    return batch_at(x, bdim, size, 0)


def broadcast(x: Value, sz: Size, axis: int, mesh_axis: Any = None) -> Value:
    """`x`, repeated `sz` times along a new `axis`."""
    return batch_at(x, None, sz, axis)


def defbroadcasting(prim: Primitive) -> None:
    """Declare a primitive elementwise, with operands that broadcast."""
    primitive_batchers[prim] = functools.partial(batch_elementwise, prim)


defvectorized = defbroadcasting


def defreducer(prim: Primitive) -> None:
    """Declare that a primitive reduces its one operand over its parameter `axes`."""
    primitive_batchers[prim] = functools.partial(batch_reduction, prim)
