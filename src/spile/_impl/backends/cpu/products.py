"""Products of strided matrices, as calls of the runtime. See native/products/product.h."""

from __future__ import annotations

from typing import Any

from spile._impl.backends.cpu.frame import Frame
from spile._impl.backends.cpu.points import Indexing, Number, Point
from spile._impl.backends.cpu.ssa import Value, mangled
from spile._impl.loops.steps import Schedule


def emit_strided(frame: Frame, schedule: Schedule, counters: dict[Any, Number]) -> None:
    def level(number: int, counters: dict[Any, Number]) -> list[Value]:
        point = Point(frame, counters, indexing=Indexing(schedule.substitution))
        if number == len(schedule.loops):
            _emit_call(point, schedule)
            return []
        loop = schedule.loops[number]
        step = lambda i, _: level(number + 1, counters | {loop.counter: i})
        return frame.b.repeat(point.integer(loop.extent), [], step)

    level(0, counters)


def _emit_call(point: Point, schedule: Schedule) -> None:
    b, product, blocking = point.b, schedule.strided, schedule.nest.blocking
    assert product and blocking
    (result,) = schedule.nest.assignments
    shape = (product.rows, product.columns, product.depth)
    panel, adds = blocking.vectors * blocking.width, int(schedule.tiled in result.reduced)
    b.call_for_effect(
        f"spile_product_{mangled(result.target.dtype, 1)}_{b.target.product_bytes}",
        point.address(product.left.tensor, product.left.index),
        point.address(product.right.tensor, product.right.index),
        point.address(result.target, result.index),
        *map(point.integer, (*shape, *product.steps, panel, adds)),
    )
