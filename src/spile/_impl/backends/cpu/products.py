"""Products of strided matrices. Those with one shape of block share a function."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from spile._impl.backends.cpu import access
from spile._impl.backends.cpu.frame import Frame
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.points import Indexing, Number, Point
from spile._impl.backends.cpu.ssa import POINTER, Module, Value, constant, int64, type_name
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.loops.nodes import estimate
from spile._impl.loops.scheduling.vectorise import LONG_ROW_BYTES
from spile._impl.loops.steps import Schedule


class _Block(NamedTuple):
    """The sums that are kept in registers. With `adds`, the result is added to, not replaced."""

    dtype: DType
    rows: int
    vectors: int
    width: int
    adds: bool
    streams: bool  # The right operand's rows are long, so the panels ahead are prefetched.


def emit_strided(frame: Frame, schedule: Schedule, counters: dict[Any, Number]) -> None:
    def level(number: int, counters: dict[Any, Number]) -> list[Value]:
        point = Point(frame, counters, indexing=Indexing(schedule.substitution))
        if number == len(schedule.loops):
            _emit_calls(point, schedule)
            return []
        loop = schedule.loops[number]
        step = lambda i, _: level(number + 1, counters | {loop.counter: i})
        return frame.b.repeat(point.integer(loop.extent), [], step)

    level(0, counters)


def _emit_calls(point: Point, schedule: Schedule) -> None:
    """One call for the whole panels, and one for the rest, whose last vector is pulled back.

    The rest comes first. Pulled out of a packed panel, a vector spoils lanes of the one before.
    """
    b, product, blocking = point.b, schedule.strided, schedule.nest.blocking
    assert product and blocking
    (result,), width = schedule.nest.assignments, blocking.width
    dtype, columns = result.target.dtype, blocking.vectors * width
    adds = schedule.tiled in result.reduced
    streams = estimate(product.steps[2]) * dtype.itemsize >= LONG_ROW_BYTES

    def call(first: int, panels: int, vectors: int, pulled: int) -> None:
        block = _Block(dtype, blocking.rows, vectors, width, adds, streams)
        if block not in b.module.helpers:
            b.module.helpers[block] = _define(b.module, block)
        numbers = (product.rows, panels, product.depth, *product.steps, pulled)
        b.call_for_effect(
            b.module.helpers[block],
            point.address(product.left.tensor, product.left.index, 0),
            point.address(product.right.tensor, product.right.index, first * product.steps[3]),
            point.address(result.target, result.index, first * columns),
            *map(point.integer, numbers),
        )

    whole, rest = divmod(product.columns, columns)
    if rest:
        call(whole, 1, -(-rest // width), -rest % width)
    if whole:
        call(0, whole, blocking.vectors, 0)


def _define(module: Module, block: _Block) -> str:
    """One panel of the right operand serves all the rows while it is in cache."""
    b, dtype, width = Builder(module), block.dtype, block.width
    left, right, result = (b.parameter(POINTER) for _ in range(3))
    rows, panels, depth, a_row, a_sum, b_sum, b_panel, c_row, pulled = (
        b.parameter(dtypes.int64) for _ in range(9)
    )
    columns: list[Value | int] = [k * width for k in range(block.vectors)]
    columns[-1] = b.binary("sub", columns[-1], pulled)

    def at(address: Value, *steps: Value | int) -> Value:
        return access.advance(b, address, dtype, *steps)

    def load(address: Value, lanes: int) -> Value:
        text = f"load {type_name(dtype, lanes)}, {address}, align {dtype.itemsize}"
        return b.impure(text, dtype, lanes)

    def for_block(panel: Value, number: Value) -> list[Value]:
        first, last = b.binary("mul", number, block.rows), b.binary("sub", rows, 1)
        # Rows past the end repeat the last one, and so write what it writes.
        own = [b.intrinsic("smin", b.binary("add", first, k), last) for k in range(block.rows)]
        scalars = [at(left, b.binary("mul", row, a_row)) for row in own]
        vectors = at(right, b.binary("mul", panel, b_panel))

        def for_term(_: Value, state: list[Value]) -> list[Value]:
            along, down, totals = state[0], state[1], iter(state[2:])
            ys = [load(at(down, column), width) for column in columns]
            if block.streams:
                access.prefetch(b, at(down, 2 * block.vectors * width))
            xs = (load(at(address, along), 1) for address in scalars)
            sums = [b.fma(x, y, next(totals)) for x in xs for y in ys]
            return [b.opaque(b.binary("add", along, a_sum)), b.opaque(at(down, b_sum)), *sums]

        zeros = [constant(0, dtype, width)] * (block.rows * block.vectors)
        sums = b.repeat(depth, [int64(0), vectors, *zeros], for_term)[2:]
        corner = at(result, b.binary("mul", panel, block.vectors * width))
        places = [at(corner, b.binary("mul", row, c_row), x) for row in own for x in columns]
        if block.adds and block.vectors == 1:  # The lanes that it is pulled over have been added.
            is_new = b.compare("ge", constant(np.arange(width), dtypes.int64), pulled)
            sums = [b.select(is_new, x, 0) for x in sums]
        if block.adds:  # All loads come first, since two places may overlap.
            sums = [b.binary("fadd", load(p, width), x) for p, x in zip(places, sums, strict=True)]
        for place, total in zip(places, sums, strict=True):
            b.statement(f"store {total}, {place}, align {dtype.itemsize}")
        return []

    count = b.binary("udiv", b.binary("add", rows, block.rows - 1), int64(block.rows))
    b.repeat(
        panels, [], lambda panel, _: b.repeat(count, [], lambda k, _: for_block(panel, k)), True
    )
    return module.define(b)
