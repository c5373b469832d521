"""Widens the accumulations whose rounding errors would otherwise grow with their length.

Sums need this only for short floats, since the back end makes them in runs. The rules are
required, so that a result is as accurate with the passes off.
"""

from __future__ import annotations

import math
from typing import Any

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Size
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.cumulative import cumprod_p, cumsum_p
from spile._impl.ops.dot import dot_general_p
from spile._impl.ops.indexing import scatter_accumulator, scatter_p
from spile._impl.ops.reductions import reduce_prod_p
from spile._impl.ops.shape import iota_p
from spile._impl.passes.rewrite import Graph, rule
from spile._impl.trace.basic import reduce_sum_p
from spile._impl.trace.core import Primitive, Value

_MOST_FACTORS = 4096  # In float32, whose rounding errors then still add up to a few dozen ulps.


def _widened(primitive: Primitive, wide: DType, count: int, *args: Value, **params: Any) -> Value:
    """The primitive with its first `count` operands in `wide`, and rounded once at the end."""
    operands = [convert_element_type(x, wide) for x in args[:count]]
    result = primitive.bind(*operands, *args[count:], **params)
    return convert_element_type(result, args[0].aval.dtype)


def _in_float32(primitive: Primitive) -> None:
    def accumulate_in_float32(graph: Graph, *args: Value, **params: Any) -> Value:
        if args[0].aval.dtype not in dtypes.SHORT_FLOATS:
            return None
        if "preferred_element_type" in params:
            params = params | {"preferred_element_type": dtypes.float32}
        return _widened(primitive, dtypes.float32, len(args), *args, **params)

    rule(primitive, required=True)(accumulate_in_float32)


def _in_float64(primitive: Primitive) -> None:
    def multiply_in_float64(graph: Graph, x: Value, **params: Any) -> Value:
        """Each factor adds a rounding error in whatever order they come, so runs do not help."""
        axes = params["axes"] if "axes" in params else [params["axis"]]
        factors = math.prod(x.aval.shape[axis] for axis in axes)
        if x.aval.dtype != dtypes.float32 or sizes.is_nonnegative(_MOST_FACTORS - factors):
            return None
        return _widened(primitive, dtypes.float64, 1, x, **params)

    rule(primitive, required=True)(multiply_in_float64)


for _primitive in (reduce_sum_p, reduce_prod_p, cumsum_p, cumprod_p, dot_general_p):
    _in_float32(_primitive)
for _primitive in (reduce_prod_p, cumprod_p):
    _in_float64(_primitive)


@rule(scatter_p, required=True)
def scatter_in_wider_floats(
    graph: Graph, operand: Value, updates: Value, *starts: Value, **params: Any
) -> Value:
    """Updates that meet in one element are combined one by one, and data says how many do.

    Where a wider copy of the operand would be expensive, `loops/lowering/crowding.py` counts first.
    """
    dtype = operand.aval.dtype
    if params["combine"] not in ("add", "mul") or params["unique_indices"]:
        return None
    batch, collisions = _divide_windows(graph, starts, updates, params)
    wide = scatter_accumulator(dtype, collisions)
    if wide == dtype or dtype in dtypes.COMPLEXES:
        return None  # A complex scatter comes back here as two real ones.
    size, work = operand.aval.size, updates.aval.size
    is_cheap = sizes.is_nonnegative(work - 64 * size) or (
        sizes.is_nonnegative(batch * graph.machine.cached_bytes - 4 * size)
        and sizes.is_nonnegative(4 * work - size) is not False
    )
    if dtype in dtypes.SHORT_FLOATS:  # They stall at a few hundred, so a copy is always worth it.
        wide = wide if is_cheap else dtypes.float32
    elif not is_cheap:
        return None
    return _widened(scatter_p, wide, 2, operand, updates, *starts, **params)


def _divide_windows(graph: Graph, starts: Any, updates: Value, params: Any) -> tuple[Size, Size]:
    """How many batch elements there are, which an iota numbers, and the windows in each."""
    grid, batch = list(starts[0].aval.shape), 1
    window = updates.aval.shape[len(grid) :]
    for start, axis in zip(starts, params["axes"], strict=True):
        if (made := graph.producer(start, iota_p)) and window[axis] == 1:
            batch *= grid[made.params["dimension"]]
            grid[made.params["dimension"]] = 1
    return batch, math.prod(grid)
