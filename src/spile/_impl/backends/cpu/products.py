"""Products of strided matrices, as calls of the runtime. See native/products/product.h."""

from __future__ import annotations

from typing import Any

from spile._impl.backends.cpu.frame import Frame
from spile._impl.backends.cpu.points import Indexing, Number, Point
from spile._impl.backends.cpu.ssa import SsaValue, mangled
from spile._impl.ir import sizes
from spile._impl.ir.sizes import Size
from spile._impl.loops.steps import Schedule, Strided


def emit_strided(frame: Frame, schedule: Schedule, counters: dict[Any, Number]) -> None:
    def level(number: int, counters: dict[Any, Number]) -> list[SsaValue]:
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
    places = [(x.tensor, x.index) for x in (product.left, product.right)]
    places.append((result.target, result.index))
    operands = [point.address(*place) for place in places]
    operands += map(point.integer, (*shape, *product.steps, panel, adds))
    name = f"spile_product_{mangled(result.target.dtype, 1)}_{b.target.product_bytes}"
    reaches = _reaches(product, panel) if b.module.checks_addresses else []
    touched = [(*place, *reach) for place, reach in zip(places, reaches, strict=False)]
    point.if_inside(touched, lambda: b.call_for_effect(name, *operands))


def _reaches(product: Strided, panel: int) -> list[tuple[Size, Size]]:
    """The first and last element that the call touches, from the start of each of its arrays."""
    left_row, left_term, right_term, right_panel, result_row = product.steps
    row, column, term = product.rows - 1, product.columns - 1, product.depth - 1
    moves = [
        (row * left_row, term * left_term),
        (term * right_term, column // panel * right_panel, column % panel),
        (row * result_row, column),
    ]
    is_any = sizes.minimum(product.rows * product.columns * product.depth, 1)
    return [(low, is_any * (high - low + 1) + low - 1) for low, high in map(sizes.reach, moves)]
