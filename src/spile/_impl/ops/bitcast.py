"""Reinterpreting bits as a type of another width, composed from shifts."""

from __future__ import annotations

from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ops.bitwise import shift_left, shift_right_logical
from spile._impl.ops.convert import bitcast, convert_element_type, unsigned_like
from spile._impl.ops.elementwise import mul
from spile._impl.ops.reductions import reduce_or
from spile._impl.ops.shape import broadcasted_iota, expand_dims
from spile._impl.trace.core import Value


def bitcast_convert_type(x: Value, dtype: DType) -> Value:
    """A narrower dtype adds a last axis, and a wider one consumes it. The low part comes first."""
    aval = get_aval(x)
    if aval.dtype.itemsize == dtype.itemsize:
        return bitcast(x, dtype)
    narrow, wide = sorted(map(unsigned_like, (aval.dtype, dtype)), key=lambda d: d.itemsize)
    parts, bits = wide.itemsize // narrow.itemsize, bitcast(x, unsigned_like(aval.dtype))

    def offsets(rank: int) -> Value:
        return mul(broadcasted_iota(wide, (1,) * rank + (parts,), rank), 8 * narrow.itemsize)

    if dtype.itemsize == narrow.itemsize:
        pieces = shift_right_logical(expand_dims(bits, [-1]), offsets(aval.ndim))
        return bitcast(convert_element_type(pieces, narrow), dtype)
    if aval.shape[-1:] != (parts,):
        problem = f"bitcast_convert_type cannot make {dtype} from {aval.str_short()}."
        raise ValueError(explain(problem, f"The last axis must have size {parts}."))
    pieces = shift_left(convert_element_type(bits, wide), offsets(aval.ndim - 1))
    return bitcast(reduce_or(pieces, [aval.ndim - 1]), dtype)
