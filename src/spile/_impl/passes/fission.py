"""Takes work that no later step waits for out of a scan, and does it for all steps at once.

There it fills vectors and threads. The price is memory for what crosses over, which is bounded.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ir.sizes import is_static
from spile._impl.model.equations import nbytes_of
from spile._impl.model.machine import TRANSCENDENTAL_COST, operation_cost, serial
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.dot import dot_general, dot_general_p
from spile._impl.passes.primitives import known_array_p
from spile._impl.passes.rewrite import Graph, fired
from spile._impl.trace.basic import add_any, add_any_p, reduce_sum_p
from spile._impl.trace.core import Value, eval_jaxpr
from spile._impl.trace.rules import AxisData
from spile._impl.trace.staging import new_equation
from spile._impl.transforms.batching import align_batch, batch_call
from spile._impl.transforms.dce import prune_equations

# A product reads all the steps at once, so no budget can bound its factors. The limit is not the
# budget itself, since that would let the budget change the order of a sum.
_MOST_FACTOR_BYTES = 2**28


def emit_scan(graph: Graph, args: Sequence[Value], params: dict[str, Any]) -> Any:
    """Emit a scan, taken apart if its steps would fill vectors and its sizes are all known."""
    body, length = params["jaxpr"].jaxpr, params["length"]
    variables = [*body.invars, *[var for eqn in body.eqns for var in eqn.outvars]]
    is_fixed = is_static(length, *[var.aval.size for var in variables])
    if graph.optimise and is_fixed and length >= 2 * graph.machine.row_piece:
        return _Scan(graph, args, params).emit()
    return graph.emit(scan_p, args, params)


class _Scan:
    """A scan being taken apart. `values` has what its inputs are outside: stacked, for a slice."""

    def __init__(self, graph: Graph, args: Sequence[Value], params: dict[str, Any]) -> None:
        self.graph, self.params, self.length = graph, params, params["length"]
        body, first = params["jaxpr"].jaxpr, params["num_consts"]
        end = first + params["num_carry"]
        self.constants, self.carries = body.invars[:first], body.invars[first:end]
        self.slices, self.eqns, self.outputs = body.invars[end:], body.eqns, list(body.outvars)
        self.values: dict[Operand, Value] = dict(zip(body.invars, args, strict=True))

    def emit(self) -> list[Value]:
        self.eqns = prune_equations(self.eqns, self.outputs)[0]
        self._move_before()
        products = self._take_totals(_is_outer, {*self.slices})
        factors = [x for _, eqn in products for x in eqn.invars]
        products += self._take_totals(partial(_is_sum_of, factors), {*factors})
        late = self._take_late(factors)
        made = {var for eqn in late for var in eqn.outvars}
        results = self.outputs[len(self.carries) :]
        needed = factors + self._crossing(late)
        stacked = [x for x in dict.fromkeys(results + needed) if x not in made]
        stacked = [x for x in stacked if x not in self.slices]
        outputs = self._emit(stacked)
        finals = outputs[: len(self.carries)]
        values = dict(zip(stacked, outputs[len(finals) :], strict=True))
        values |= {x: self.values[x] for x in self.slices}
        wanted = [x for x in dict.fromkeys(results) if x in made]
        values.update(zip(wanted, self._for_all_steps(late, values, wanted), strict=True))
        for k, eqn in products:
            finals[k] = add_any(finals[k], _sum_over_steps(eqn, *[values[x] for x in eqn.invars]))
        return finals + [values[x] for x in results]

    def _emit(self, stacked: Sequence[Operand]) -> list[Value]:
        inputs = [*self.constants, *self.carries, *self.slices]
        body = Jaxpr((), inputs, [*self.outputs[: len(self.carries)], *stacked], self.eqns)
        params = self.params | {"jaxpr": ClosedJaxpr(body)}
        return list(self.graph.emit(scan_p, [self.values[x] for x in inputs], params))

    def _fits(self, crossing: Iterable[Operand]) -> bool:
        return bool(self.length * nbytes_of(crossing) <= self.graph.machine.spare_bytes)

    def _is_movable(self, eqn: Equation) -> bool:
        """Whether it is pure and has a batching rule that makes it one operation on all steps.

        An inner scan counts if it works on a few numbers, as the iterations of a solver often do.
        """
        primitive = eqn.primitive
        if primitive is scan_p:
            body, most = eqn.params["jaxpr"].jaxpr, self.graph.machine.short_axis
            held = [*body.invars, *[var for inner in body.eqns for var in inner.outvars]]
            return (
                is_static(eqn.params["length"], *[var.aval.size for var in held])
                and all(var.aval.size <= most for var in held)
                and all(map(self._is_movable, body.eqns))
            )
        if primitive is known_array_p:
            return True
        is_plain = primitive.elementwise or primitive.element or primitive.reduction
        return bool(is_plain or primitive is dot_general_p) and primitive.is_builtin

    def _is_wasteful(self, eqn: Equation) -> bool:
        """Whether it is expensive, and on so few elements that most of each vector is idle."""
        machine, cost = self.graph.machine, _instructions(eqn)
        if cost < TRANSCENDENTAL_COST or (count := _size(eqn.outvars)) > machine.short_axis:
            return False
        filled = machine.vectors(count, eqn.outvars[0].aval.storage_dtype.itemsize)
        after = serial(cost * filled + machine.store_and_load)
        return machine.accepts("fission", serial(cost * math.ceil(filled)), after)

    def _stays_small(self, eqns: Sequence[Equation]) -> bool:
        """Whether each intermediate value of the equations fits the limit, stacked for all steps.

        The user may have written a loop just to bound that memory.
        """
        stepwise = set(self._crossing(eqns))
        for eqn in eqns:
            if not stepwise.isdisjoint(eqn.invars):
                stepwise.update(eqn.outvars)
                if not self._fits(eqn.outvars):
                    return False
        return True

    def _crossing(self, eqns: Sequence[Equation]) -> list[Operand]:
        """What the equations read that changes from step to step, and that they do not make."""
        known = {*self.constants, *[var for eqn in eqns for var in eqn.outvars]}
        operands = [x for eqn in eqns for x in eqn.invars if type(x) is Var and x not in known]
        return list(dict.fromkeys(operands))

    def _for_all_steps(
        self, eqns: Sequence[Equation], stacked: dict[Operand, Value], wanted: Sequence[Operand]
    ) -> list[Value]:
        if not wanted:
            return []
        crossing: list[Any] = self._crossing(eqns)
        jaxpr, steps = (
            Jaxpr(self.constants, crossing, wanted, eqns),
            AxisData(object(), self.length),
        )
        constants, args = [self.values[x] for x in self.constants], [stacked[x] for x in crossing]
        results, axes = batch_call(
            lambda *xs: eval_jaxpr(jaxpr, constants, *xs), steps, args, [0] * len(args)
        )
        return align_batch(steps, results, axes, [True] * len(results))

    def _move_before(self) -> None:
        """Compute before the scan the expensive work that needs only its inputs, and no carry.

        In `c = c * exp(x)`, `exp` of all the `xs` becomes a new stacked input. What follows such
        work moves too while its result is no larger, since that stores no more.
        """
        known, moved, early = {*self.constants, *self.slices}, list[Operand](), []
        moved_vars: set[Operand] = set()
        for eqn in self.eqns:
            if self._is_movable(eqn) and all(type(x) is Literal or x in known for x in eqn.invars):
                known.update(eqn.outvars)
                early.append(eqn)
                sources = [x for x in eqn.invars if x in moved_vars]
                if self._is_wasteful(eqn) or (sources and _size(eqn.outvars) <= _size(sources)):
                    moved_vars.update(eqn.outvars)
                    moved += eqn.outvars
        rest = [eqn for eqn in self.eqns if moved_vars.isdisjoint(eqn.outvars)]
        rest, read = prune_equations(rest, self.outputs)
        wanted: list[Any] = [x for x in moved if x in read]
        early = prune_equations(early, wanted)[0]
        if wanted and self._fits(wanted) and self._stays_small(early):
            fired["move_before_scan"] += 1
            results = self._for_all_steps(early, self.values, wanted)
            self.values.update(zip(wanted, results, strict=True))
            self.eqns, self.slices = rest, [*self.slices, *wanted]

    def _take_late(self, factors: Sequence[Operand]) -> list[Equation]:
        """Remove and return the expensive work that only the stacked outputs need, and no carry.

        In `y = log(c)`, the scan stacks `c`, and `log` runs on all of it afterwards. What reads
        such a result goes with it. `factors` are still needed in the loop.
        """
        rooted = [x for eqn in self.eqns if not self._is_movable(eqn) for x in eqn.invars]
        roots = [*self.outputs[: len(self.carries)], *rooted, *factors]
        held, late, made = prune_equations(self.eqns, roots)[1], [], set[Operand]()
        for eqn in self.eqns:
            is_free = self._is_movable(eqn) and held.isdisjoint(eqn.outvars)
            if is_free and (self._is_wasteful(eqn) or not made.isdisjoint(eqn.invars)):
                late.append(eqn)
                made.update(eqn.outvars)
        if not (late and self._fits(self._crossing(late)) and self._stays_small(late)):
            return []
        fired["move_after_scan"] += 1
        self.eqns = [eqn for eqn in self.eqns if made.isdisjoint(eqn.outvars)]
        return late

    def _take_totals(
        self, is_wanted: Callable[[Equation, Var], bool], stacked: set[Operand]
    ) -> list[tuple[int, Equation]]:
        """A carry that only sums the products of small factors is one product of their stacks.

        That is how a recurrent network's weights get their gradient. Its biases get theirs as sums
        of those factors, and with these gone too, the elements of a batch no longer meet.
        """
        readers = Counter([*self.outputs, *stacked, *[x for eqn in self.eqns for x in eqn.invars]])
        makers = {var: eqn for eqn in self.eqns for var in eqn.outvars if readers[var] == 1}
        allowance, taken = 2 * nbytes_of(self.slices), []
        if self.length * nbytes_of(self.slices) > _MOST_FACTOR_BYTES:
            return []
        for k, carry in enumerate(self.carries):
            terms, sums = [self.outputs[k]], []
            for term in terms:
                if term in makers and makers[term].primitive is add_any_p:
                    sums.append(makers[term])
                    terms += makers[term].invars
            terms = [x for x in terms if makers.get(x) not in sums]
            products = [makers[x] for x in terms if x in makers and is_wanted(makers[x], carry)]
            cost = nbytes_of({x for eqn in products for x in eqn.invars} - stacked)
            if not products or carry not in terms or readers[carry] != 1 or cost > allowance:
                continue
            fired["sum_products_after_scan"] += 1
            allowance -= cost
            taken += [(k, eqn) for eqn in products]
            self.eqns = [eqn for eqn in self.eqns if eqn not in sums and eqn not in products]
            self.outputs[k] = carry
            for term in terms:
                if term is not carry and makers.get(term) not in products:
                    self.eqns.append(new_equation(add_any_p, [self.outputs[k], term], {}))
                    (self.outputs[k],) = self.eqns[-1].outvars
        return taken


def _sum_over_steps(eqn: Equation, *operands: Value) -> Value:
    if eqn.primitive is reduce_sum_p:
        return eqn.primitive.bind(*operands, axes=(0, *[a + 1 for a in eqn.params["axes"]]))
    left, right = operands
    summed, batch = (
        [[a + 1 for a in axes] for axes in pair] for pair in eqn.params["dimension_numbers"]
    )
    return dot_general(left, right, (([0, *summed[0]], [0, *summed[1]]), (batch[0], batch[1])))


def _size(operands: Iterable[Operand]) -> Any:
    return max(x.aval.size for x in operands)


def _instructions(eqn: Equation) -> int:
    if eqn.primitive is scan_p:
        return int(eqn.params["length"] * sum(map(_instructions, eqn.params["jaxpr"].jaxpr.eqns)))
    return operation_cost(eqn.primitive.name)


def _is_sum_of(factors: Sequence[Operand], eqn: Equation, total: Var) -> bool:
    is_sum = eqn.primitive is reduce_sum_p and eqn.invars[0] in factors
    return is_sum and eqn.outvars[0].aval.shape == total.aval.shape


def _is_outer(eqn: Equation, total: Var) -> bool:
    """Whether it is a product of the shape of `total` whose factors take no more memory."""
    if eqn.primitive is not dot_general_p or eqn.outvars[0].aval.shape != total.aval.shape:
        return False
    return bool(nbytes_of(eqn.invars) <= nbytes_of([total]))
