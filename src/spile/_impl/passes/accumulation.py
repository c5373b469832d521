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
from spile._impl.ops.indexing import scatter_accumulator, scatter_p
from spile._impl.passes.rewrite import Graph, rule
from spile._impl.trace.core import Primitive, Value
from spile._impl.trace.declare import builtin_primitives

_MOST_FACTORS = 4096
# Converting the whole operand of a scatter must cost no more than the scatter does.
_MOST_ELEMENTS_PER_UPDATE = 4


def _widened(primitive: Primitive, wide: DType, count: int, *args: Value, **params: Any) -> Value:
    """The primitive with its first `count` operands in `wide`, and rounded once at the end."""
    operands = [convert_element_type(x, wide) for x in args[:count]]
    result = primitive.bind(*operands, *args[count:], **params)
    return convert_element_type(result, args[0].aval.dtype)


def _in_float32(name: str) -> None:
    def accumulate_in_float32(graph: Graph, *args: Value, **params: Any) -> Value:
        if args[0].aval.dtype not in dtypes.SHORT_FLOATS:
            return None
        if "preferred_element_type" in params:
            params = params | {"preferred_element_type": dtypes.float32}
        return _widened(builtin_primitives[name], dtypes.float32, len(args), *args, **params)

    rule(name, required=True)(accumulate_in_float32)


def _in_float64(name: str) -> None:
    def multiply_in_float64(graph: Graph, x: Value, **params: Any) -> Value:
        """Each factor adds a rounding error in whatever order they come, so runs do not help."""
        axes = params["axes"] if "axes" in params else [params["axis"]]
        factors = math.prod(x.aval.shape[axis] for axis in axes)
        if x.aval.dtype != dtypes.float32 or sizes.is_nonnegative(_MOST_FACTORS - factors):
            return None
        return _widened(builtin_primitives[name], dtypes.float64, 1, x, **params)

    rule(name, required=True)(multiply_in_float64)


for _name in ("reduce_sum", "reduce_prod", "cumsum", "cumprod", "dot_general"):
    _in_float32(_name)
for _name in ("reduce_prod", "cumprod"):
    _in_float64(_name)


@rule("scatter", required=True)
def scatter_in_wider_floats(
    graph: Graph, operand: Value, updates: Value, *starts: Value, **params: Any
) -> Value:
    """Updates that meet in one element are combined one by one, and data says how many do."""
    dtype = operand.aval.dtype
    if params["combine"] not in ("add", "mul") or params["unique_indices"]:
        return None
    wide = scatter_accumulator(dtype, _most_collisions(graph, starts, updates, params))
    room = _MOST_ELEMENTS_PER_UPDATE * updates.aval.size - operand.aval.size
    if wide == dtype or dtype in dtypes.COMPLEXES or sizes.is_nonnegative(room) is False:
        return None  # A complex scatter comes back here as two real ones.
    return _widened(scatter_p, wide, 2, operand, updates, *starts, **params)


def _most_collisions(graph: Graph, starts: Any, updates: Value, params: dict[str, Any]) -> Size:
    """How many windows may meet. Those along a batch axis, which an iota numbers, never do."""
    grid = list(starts[0].aval.shape)
    window = updates.aval.shape[len(grid) :]
    for start, axis in zip(starts, params["axes"], strict=True):
        if (made := graph.producer(start, "iota")) and window[axis] == 1:
            grid[made.params["dimension"]] = 1
    return math.prod(grid)
