"""Keeps the tapes of a program's loops within the memory budget, by running their steps again.

A tape is what one scan stacks only for another scan to read in the opposite order, as the two
halves of a gradient do. If it is too large, both run in segments, and only one segment's tape
exists at a time. This is the last pass, and it changes no body, so that the results have the same
bits as without it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from spile._impl.base.budget import gradient_budget
from spile._impl.ir import sizes
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ir.sizes import Size
from spile._impl.ops.control.scan import scan_p
from spile._impl.ops.control.sized import MOST_STEPS, count_up_to, sized_call_p
from spile._impl.ops.elementwise import min as minimum
from spile._impl.ops.elementwise import mul, sub
from spile._impl.ops.indexing import gather, scatter
from spile._impl.passes.binomial import Checkpoints, Tree, advance, number, reverse, staged, when
from spile._impl.passes.primitives import original_of
from spile._impl.passes.rewrite import fired
from spile._impl.trace.basic import zeros
from spile._impl.trace.core import Value, on_behalf_of
from spile._impl.trace.staging import trace_to_jaxpr
from spile._impl.transforms.forms import equation_has, rebuild
from spile._impl.transforms.masks import cut
from spile._native import flatten


@dataclass(eq=False)
class _Tape:
    writer: Equation
    reader: Equation
    arrays: list[Var]

    @property
    def length(self) -> Size:
        return self.writer.params["length"]

    @property
    def step_bytes(self) -> Size:
        return sum(_nbytes(x, skipped=1) for x in self.arrays)

    @property
    def carry_bytes(self) -> Size:
        return sum(map(_nbytes, _parts(self.writer)[1]))

    @property
    def most_bytes(self) -> float:
        return self.step_bytes * sizes.bounds(self.length)[1]


def _nbytes(x: Operand, skipped: int = 0) -> Size:
    return math.prod(x.aval.shape[skipped:]) * x.aval.storage_dtype.itemsize


def _parts(scan: Equation) -> list[list[Operand]]:
    """The constants, the initial carry and the stacked inputs."""
    return cut(scan.invars, scan.params["num_consts"], scan.params["num_carry"])


def _tapes(jaxpr: Jaxpr) -> Iterator[_Tape]:
    scans = [eqn for eqn in jaxpr.eqns if eqn.primitive is scan_p]
    if len(scans) < 2:
        return
    readers: defaultdict[Operand, set[Equation | None]] = defaultdict(set)
    for eqn in jaxpr.eqns:
        whole, stacked = eqn.invars, []
        if eqn.primitive is scan_p:
            whole, stacked = cut(whole, eqn.params["num_consts"] + eqn.params["num_carry"])
        for operands, reader in ((whole, None), (stacked, eqn)):
            for x in operands:
                readers[x].add(reader)
    taken, results = set[Equation](), set(jaxpr.outvars)
    for writer in scans:
        by_reader = defaultdict(list)
        for var in writer.outvars[writer.params["num_carry"] :]:
            (reader, *others) = readers[var] or [None]
            if reader and not others and var not in results and taken.isdisjoint((writer, reader)):
                if reader.params["reverse"] != writer.params["reverse"]:
                    by_reader[reader].append(var)
        tapes = [_Tape(writer, reader, arrays) for reader, arrays in by_reader.items()]
        tapes = [x for x in tapes if sizes.is_static(x.step_bytes, x.carry_bytes) and x.step_bytes]
        if tapes:
            yield (tape := max(tapes, key=lambda tape: tape.step_bytes))
            taken |= {tape.writer, tape.reader}


def keep_within_budget(program: Jaxpr) -> Jaxpr:
    """The tapes share the budget. Small ones stay whole, and leave more to the others."""
    jaxprs, seen = [program], set[Jaxpr]()
    for outer in jaxprs:
        inner = dict.fromkeys(x.jaxpr for eqn in outer.eqns for x in eqn.subjaxprs())
        jaxprs += [x for x in inner if x not in seen]
        seen.update(inner)
    tapes = sorted([x for jaxpr in jaxprs for x in _tapes(jaxpr)], key=lambda x: -x.most_bytes)
    room = gradient_budget() if tapes else 0
    while tapes and tapes[-1].most_bytes * len(tapes) <= room:
        room -= int(tapes.pop().most_bytes)
    return _Rewriter(tapes, room // len(tapes)).jaxpr(program) if tapes else program


class _Rewriter:
    def __init__(self, tapes: Sequence[_Tape], share: int) -> None:
        self._tapes, self._share = {tape.writer: tape for tape in tapes}, share
        self._done: dict[ClosedJaxpr, ClosedJaxpr] = {}

    def _parameter(self, x: Any) -> Any:
        if type(x) is tuple:
            return tuple(map(self._parameter, x))
        if type(x) is ClosedJaxpr and x not in self._done:
            self._done[x] = ClosedJaxpr(self.jaxpr(x.jaxpr))
        return self._done[x] if type(x) is ClosedJaxpr else x

    def _equation(self, eqn: Equation) -> Equation:
        if not any(eqn.subjaxprs()):
            return eqn
        return eqn.replace(params={key: self._parameter(x) for key, x in eqn.params.items()})

    def jaxpr(self, jaxpr: Jaxpr) -> Jaxpr:
        eqns: list[Equation] = []
        waiting: dict[Equation, _Segmented] = {}
        read = {*jaxpr.outvars, *[x for eqn in jaxpr.eqns for x in eqn.invars]}
        for eqn in jaxpr.eqns:
            if tape := self._tapes.get(eqn):
                fired["recompute_from_checkpoints"] += 1
                tape = _Tape(self._equation(eqn), self._equation(tape.reader), tape.arrays)
                waiting[self._tapes[eqn].reader] = loops = _Segmented(tape, self._share)
                eqns += loops.forward(read)
            else:
                eqns += waiting[eqn].backward() if eqn in waiting else [self._equation(eqn)]
        return Jaxpr(jaxpr.constvars, jaxpr.invars, jaxpr.outvars, eqns)


def _plan(tape: _Tape, budget: int) -> tuple[int, Size]:
    """The steps of a segment, and the number of checkpoints.

    The least memory that needs only one more forward pass has as much in checkpoints as in tape. A
    loop of unknown length should rather need none, so its tape gets half of the budget.
    """
    step, state = tape.step_bytes, max(tape.carry_bytes, 1)
    steps = min(max(budget // 2 // step, 1), MOST_STEPS - 1)
    if not sizes.is_static(tape.length):
        return steps, sizes.minimum(tape.length // steps + 1, max(budget // 2 // state, 16))
    steps = max(min(steps, math.isqrt(tape.length * max(state, 64 * step) // step), tape.length), 1)
    count = -(-tape.length // steps)
    # With fewer than a logarithm of checkpoints, the time would grow with a power of the length.
    return steps, min(count, max((budget - steps * step) // state, count.bit_length()))


def _must_run_once(eqn: Equation) -> bool:
    """Callbacks, foreign calls and collectives. Loops are not speculable either, but may repeat."""
    eqn = original_of(eqn)
    return bool(eqn.effects) or not (eqn.primitive.speculable or any(eqn.subjaxprs()))


def _repeatable(scan: Equation) -> tuple[Equation, Equation]:
    """The scan, and the same without what must run once, whose results the first one stacks."""
    body, length = scan.params["jaxpr"].jaxpr, scan.params["length"]
    once = [eqn for eqn in body.eqns if equation_has(eqn, _must_run_once)]
    if not once:
        return scan, scan
    eqns = [eqn for eqn in body.eqns if eqn not in once]
    read = {*body.outvars, *[x for eqn in eqns for x in eqn.invars]}
    saved = [var for eqn in once for var in eqn.outvars if var in read]
    # What they were given is still stored, since that has a say in how sums are tiled.
    made = {var for eqn in eqns for var in eqn.outvars}
    given = list(dict.fromkeys(x for eqn in once for x in eqn.invars if x in made))
    stacks, unread = (
        [Var(x.aval.update((length, *x.aval.shape))) for x in xs] for xs in (saved, given)
    )
    first = ClosedJaxpr(Jaxpr((), body.invars, [*body.outvars, *saved], body.eqns))
    again = ClosedJaxpr(Jaxpr((), [*body.invars, *saved], [*body.outvars, *given], eqns))
    return (
        rebuild(scan, scan.invars, [*scan.outvars, *stacks], jaxpr=first),
        rebuild(scan, [*scan.invars, *stacks], [*scan.outvars, *unread], jaxpr=again),
    )


class _Segmented:
    """The equations that replace a tape's two scans."""

    def __init__(self, tape: _Tape, budget: int) -> None:
        self.tape, self.length = tape, tape.length
        self.steps, self.rows = _plan(tape, budget)
        self.count = (self.length + self.steps - 1) // self.steps
        self.size = count_up_to(f"segment<={self.steps}", self.steps)
        self.first, self.again = _repeatable(tape.writer)
        init = _parts(tape.writer)[1]
        states = [Var(x.aval.update((self.rows, *x.aval.shape))) for x in (number(0), *init)]
        self.stack = [Var(number(0).aval), *states]

    def forward(self, read: set[Operand]) -> list[Equation]:
        scan, init = self.first, _parts(self.first)[1]
        results = [x for x in scan.outvars if x not in self.tape.arrays]
        is_needed = scan is not self.again or not read.isdisjoint(results)

        def run(env: dict[Operand, Value]) -> list[Value]:
            carry = [env[x] for x in init]
            stack = Checkpoints.starting_with(carry, self.rows)
            if not is_needed:
                return [stack.top, stack.segments, *stack.states]
            whole = [zeros(x.aval) for x in results[len(init) :]]

            def segment(k: Value, carry: Sequence[Value], whole: Tree) -> Any:
                def body(start: Value, state: Tree) -> Tree:
                    carry, made = self._scan(scan, env, start, state[0], {})
                    return carry, _place(state[1], [made[x] for x in results[len(init) :]], start)

                return self._in_segment(k, body, (carry, whole))

            last = number(self.count - 1)
            stack, final, whole = advance(stack, number(0), last, carry, whole, segment)
            return [stack.top, stack.segments, *stack.states, *final, *whole]

        return _splice(scan, run, scan.invars, [*self.stack, *(results if is_needed else ())])

    def backward(self) -> list[Equation]:
        writer, reader = self.again, self.tape.reader
        writer = writer.replace(params=writer.params | {"recomputes": True})
        init, count = _parts(reader)[1], reader.params["num_carry"]

        def run(env: dict[Operand, Value]) -> list[Value]:
            def segment(k: Value, is_due: Value, carry: Sequence[Value], rest: Tree) -> Any:
                def body(start: Value, state: Tree) -> Tree:
                    carry, made = self._scan(writer, env, start, state[0], {})
                    tape = {x: made[x] for x in self.tape.arrays}

                    def go_back(rest: Tree) -> Tree:
                        carry, made = self._scan(reader, env, start, rest[0], tape)
                        return carry, _place(rest[1], list(made.values()), start)

                    return carry, when(is_due, go_back, state[1])

                return self._in_segment(k, body, (carry, rest))

            top, segments, *states = [env[x] for x in self.stack]
            rest = [env[x] for x in init], [zeros(x.aval) for x in reader.outvars[count:]]
            final, whole = reverse(Checkpoints(top, segments, states), self.count, rest, segment)
            return [*final, *whole]

        consts, _, rows = _parts(writer)
        operands = [x for x in (*consts, *rows, *reader.invars) if x not in self.tape.arrays]
        return _splice(reader, run, [*operands, *self.stack], reader.outvars)

    def _in_segment(self, k: Value, body: Callable[[Value, Tree], Tree], state: Tree) -> Tree:
        """Call `body(first row, state)` where `size` is the number of rows of segment `k`."""
        done = mul(k, number(self.steps))
        left = sub(number(self.length), done)
        count = minimum(left, number(self.steps))
        start = sub(left, count) if self.tape.writer.params["reverse"] else done
        leaves, tree = flatten(state)
        jaxpr, consts = staged(lambda state: body(start, state), state)
        results = sized_call_p.bind(count, *consts, *leaves, jaxpr=jaxpr, size=self.size)
        return tree.unflatten(results)

    def _scan(
        self,
        scan: Equation,
        env: dict[Operand, Value],
        start: Value,
        carry: Sequence[Value],
        pieces: dict[Var, Value],
    ) -> tuple[list[Value], dict[Var, Value]]:
        """Run one segment. `pieces` has those stacked inputs that exist only for it."""
        consts, _, stacked = _parts(scan)
        length = sizes.minimum(self.size, self.length)
        rows = [
            pieces[x] if x in pieces else gather(env[x], [start], [0], (length, *x.aval.shape[1:]))
            for x in stacked
        ]
        args = [*[env[x] for x in consts], *carry, *rows]
        # How often a body runs has a say in its plan, and so in the order of its sums.
        params = scan.params | {"length": length, "trips": self.length}
        final, made = cut(on_behalf_of(scan, scan_p.bind, args, params), len(carry))
        return final, dict(zip(scan.outvars[len(carry) :], made, strict=True))


def _place(whole: Sequence[Value], pieces: Sequence[Value], start: Value) -> list[Value]:
    return [scatter(x, piece, [start], [0]) for x, piece in zip(whole, pieces, strict=True)]


def _splice(
    like: Equation,
    function: Callable[[dict[Operand, Value]], Sequence[Value]],
    operands: Sequence[Operand],
    results: Sequence[Var],
) -> list[Equation]:
    """The equations by which `function` defines `results`. It gets the values of `operands`."""
    inputs = list(dict.fromkeys(x for x in operands if isinstance(x, Var)))
    known = {x: x.val for x in operands if isinstance(x, Literal)}

    def run(*args: Value) -> Sequence[Value]:
        return function(known | dict(zip(inputs, args, strict=True)))

    jaxpr, _ = on_behalf_of(like, trace_to_jaxpr, (run, [x.aval for x in inputs]), {})
    names: dict[Any, Any] = dict(
        zip([*jaxpr.invars, *jaxpr.outvars], [*inputs, *results], strict=True)
    )
    return [
        eqn.replace(
            invars=[names.get(x, x) for x in eqn.invars],
            outvars=[names.get(x, x) for x in eqn.outvars],
        )
        for eqn in jaxpr.eqns
    ]
