"""Finds a map in a loop that only counts and fills in an array: `out = out.at[i].set(f(i))`.

The steps then stack their updates, and one scatter applies them all in order. With no carry left,
threads can share the steps.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.base import config, dtypes
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ir.sizes import is_static
from spile._impl.model.equations import equations_work
from spile._impl.model.machine import serial
from spile._impl.ops.elementwise import add_p, mul_p
from spile._impl.ops.indexing import gather_p, scatter_p
from spile._impl.ops.shape import broadcasted_iota
from spile._impl.passes.fission import emit_scan
from spile._impl.passes.rewrite import Graph, fired
from spile._impl.trace.core import Value, literal, to_array, using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.transforms.masks import cut


class _Loop:
    def __init__(self, graph: Graph, args: Sequence[Value], params: dict[str, Any]) -> None:
        self.graph, self.length, self.body = graph, params["length"], params["jaxpr"].jaxpr
        counts = params["num_consts"], params["num_carry"]
        self.constants, self.carries, self.slices = cut(self.body.invars, *counts)
        self.values: dict[Operand, Value] = dict(zip(self.body.invars, args, strict=True))
        self.readers = defaultdict[Operand, list[Equation | None]](list)
        for eqn in self.body.eqns:
            for x in eqn.invars:
                self.readers[x].append(eqn)
        for x in self.body.outvars:
            self.readers[x].append(None)
        self.makers = {var: eqn for eqn in self.body.eqns for var in eqn.outvars}
        self._sequences: dict[Operand, Value | None] = {}
        self.strides: dict[Operand, Value] = {}  # Of the carries that count.
        self.fills: dict[Var, Equation] = {}
        for carry, result in zip(self.carries, self.body.outvars, strict=False):
            eqn = self.makers.get(result)
            if eqn and eqn.primitive is add_p and carry in eqn.invars:
                others = [x.val for x in eqn.invars if type(x) is Literal]
                if others and not carry.aval.shape and carry.aval.dtype in dtypes.INTEGERS:
                    self.strides[carry] = others[0]
            elif eqn and eqn.primitive is scatter_p and eqn.invars[0] is carry:
                if self.readers[result] == [None]:
                    self.fills[carry] = eqn

    def is_map(self) -> bool:
        if not self.fills or len(self.strides) + len(self.fills) < len(self.carries):
            return False
        written = sum(x.aval.size for eqn in self.fills.values() for x in eqn.invars[1:])
        room = sum(x.aval.size for x in self.fills) + self.length * len(self.body.outvars)
        machine = self.graph.machine
        work = equations_work(machine, self.body.eqns)
        if work is None or not is_static(written, room) or self.length * written > 4 * room:
            return False
        # One thread copies each element of each update once more.
        after = machine.at_best(self.length * work) + serial(self.length * written / 2)
        return machine.accepts("map", serial(self.length * work), after) and all(
            self._is_apart(*pair) for pair in self.fills.items()
        )

    def _is_apart(self, carry: Var, fill: Equation) -> bool:
        """Whether no step reads, or adds to, what an earlier one has written."""
        readers = list(self.readers[carry])
        if fill.params["combine"] == "set":
            readers.remove(fill)
        written = self._rows(fill)
        for eqn in readers:
            is_window = eqn and (eqn is fill or eqn.primitive is gather_p)
            if not eqn or not is_window or carry in eqn.invars[1:]:
                return False
            read = self._rows(eqn)
            if not any(_come_first(read[axis], written[axis]) for axis in read if axis in written):
                return False
        return True

    def _rows(self, eqn: Equation) -> dict[int, np.ndarray]:
        """For the axes along which each step touches one row that is known now, those rows."""
        axes, shape = eqn.params["axes"], eqn.invars[0].aval.shape
        window = eqn.params.get("sizes") or eqn.invars[1].aval.shape[-len(shape) :]
        starts = zip(axes, eqn.invars[-len(axes) :], strict=False)
        found = {axis: self._sequence(x) for axis, x in starts if window[axis] == 1}
        return {
            axis: np.clip(
                np.broadcast_to(to_array(x)._value, self.length).astype(int), 0, shape[axis] - 1
            )
            for axis, x in found.items()
            if x is not None
        }

    def _sequence(self, x: Operand, depth: int = 12) -> Value | None:
        """The scalar's value at each step, if it follows from counters whose starts are known."""
        if type(x) is Literal:
            return x.val
        if x in self.strides and (first := self.graph.scalar(self.values[x])) is not None:
            with using_trace(eager_trace), config.disable_jit():
                return self.counted(literal(first, x.aval.dtype), self.strides[x])
        eqn = self.makers.get(x)
        if not (eqn and depth and eqn.primitive.elementwise) or x.aval.shape:
            return None
        if x.aval.dtype.kind not in "biu" or x.aval.dtype == dtypes.uint64:
            return None
        if x not in self._sequences:
            operands = [self._sequence(y, depth - 1) for y in eqn.invars]
            with using_trace(eager_trace), config.disable_jit():
                is_known = all(y is not None for y in operands)
                self._sequences[x] = (
                    eqn.primitive.bind(*operands, **eqn.params) if is_known else None
                )
        return self._sequences[x]

    def counted(self, first: Value, stride: Value) -> Value:
        steps = broadcasted_iota(stride.aval.dtype, (self.length,), 0)
        return add_p.bind(mul_p.bind(steps, stride), first)


def _come_first(read: np.ndarray, written: np.ndarray) -> bool:
    """Whether each step reads a row that no earlier step has written."""
    rows, first_step = np.unique(written, return_index=True)
    place = np.minimum(np.searchsorted(rows, read), len(rows) - 1)
    return not np.any((rows[place] == read) & (first_step[place] < np.arange(len(read))))


def as_map(graph: Graph, args: Sequence[Value], params: dict[str, Any]) -> list[Value] | None:
    """The scan's results by way of a scan with no carry, or None if it is not such a loop."""
    if params["jaxpr"].effects or params["reverse"] or not is_static(params["length"]):
        return None
    if params["length"] < 2 or not (loop := _Loop(graph, args, params)).is_map():
        return None
    fired["find_map"] += 1
    body, values, fills = loop.body, loop.values, loop.fills
    outputs = body.outvars[len(loop.carries) :]
    counted = {x: loop.counted(values[x], stride) for x, stride in loop.strides.items()}
    constants, rows = [*loop.constants, *fills], [*counted, *loop.slices]
    parts = [x for eqn in fills.values() for x in eqn.invars[1:]]
    eqns = [eqn for eqn in body.eqns if eqn not in fills.values()]
    step = ClosedJaxpr(Jaxpr((), constants + rows, [*outputs, *parts], eqns))
    operands = [(values | counted)[x] for x in constants + rows]
    params = params | {"jaxpr": step, "num_consts": len(constants), "num_carry": 0}
    stacked = iter(emit_scan(graph, operands, params))
    results, finals = [next(stacked) for _ in outputs], dict[Operand, Value]()
    for carry, eqn in fills.items():
        # Only a `set` may have steps that write one row, and then the last one wins.
        options = eqn.params | {"unique_indices": eqn.params["combine"] != "set"}
        finals[carry] = scatter_p.bind(
            values[carry], *[next(stacked) for _ in eqn.invars[1:]], **options
        )
    for counter, stride in loop.strides.items():
        steps = literal(np.array(loop.length).astype(stride.aval.dtype), stride.aval.dtype)
        finals[counter] = add_p.bind(values[counter], mul_p.bind(steps, stride))
    return [*[finals[x] for x in loop.carries], *results]
