"""Traced code that reverses a sequence of segments with a fixed number of checkpoints.

It is Griewank's binomial schedule. With `s` checkpoints, of which the first is the start, and each
segment run at most `r` more times, `C(s + r, s)` segments can be reversed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spile._impl.base import dtypes
from spile._impl.ir.avals import get_aval
from spile._impl.ir.sizes import Size, is_static
from spile._impl.ops.bitwise import bitwise_and
from spile._impl.ops.compare import eq, ge, gt, le, lt
from spile._impl.ops.control.cond import bind_cond
from spile._impl.ops.control.while_ import bind_while
from spile._impl.ops.convert import convert_element_type, dimension_value_p
from spile._impl.ops.elementwise import add, div, mul, sub
from spile._impl.ops.elementwise import max as maximum
from spile._impl.ops.indexing import gather, scatter
from spile._impl.trace.basic import reshape, zeros
from spile._impl.trace.core import Value, literal
from spile._impl.transforms.forms import Staged, stage
from spile._native import flatten

Tree = Any  # Of values.


def number(size: Size) -> Value:
    if is_static(size):
        return literal(size, dtypes.int64)
    return dimension_value_p.bind(size=size, dtype=dtypes.int64)


def staged(function: Callable[[Tree], Tree], state: Tree) -> Staged:
    leaves, tree = flatten(state)
    return stage(lambda *xs: flatten(function(tree.unflatten(xs)))[0], [*map(get_aval, leaves)])


def repeat(test: Callable[[Tree], Value], step: Callable[[Tree], Tree], state: Tree) -> Tree:
    """The scheduler counts one trip of it, since the scans inside count those of all segments."""
    leaves, tree = flatten(state)
    return tree.unflatten(bind_while(staged(test, state), staged(step, state), leaves, trips=1))


def when(flag: Value, step: Callable[[Tree], Tree], state: Tree) -> Tree:
    leaves, tree = flatten(state)
    branches = [staged(lambda same: same, state), staged(step, state)]
    return tree.unflatten(bind_cond(convert_element_type(flag, dtypes.int32), branches, leaves))


class Checkpoints(NamedTuple):
    """A stack. Row `k` of each of `states` is the carry with which segment `segments[k]` starts."""

    top: Value
    segments: Value
    states: list[Value]

    @staticmethod
    def starting_with(carry: Sequence[Value], rows: Size) -> Checkpoints:
        avals = [get_aval(x) for x in (number(0), *carry)]
        segments, *states = [zeros(aval.update((rows, *aval.shape))) for aval in avals]
        return Checkpoints(number(-1), segments, states).push(number(0), carry)

    def push(self, segment: Value, carry: Sequence[Value]) -> Checkpoints:
        top = add(self.top, number(1))
        segments, *states = [
            scatter(rows, reshape(x, (1, *get_aval(x).shape)), [top], [0])
            for rows, x in zip((self.segments, *self.states), (segment, *carry), strict=True)
        ]
        return Checkpoints(top, segments, states)

    def peek(self) -> list[Value]:
        """The segment of the last checkpoint, and then its carry."""
        shapes = [get_aval(rows).shape[1:] for rows in (self.segments, *self.states)]
        return [
            reshape(gather(rows, [self.top], [0], (1, *shape)), shape)
            for rows, shape in zip((self.segments, *self.states), shapes, strict=True)
        ]

    @property
    def free(self) -> Value:
        return sub(number(get_aval(self.segments).shape[0] - 1), self.top)


def _stride(count: Value, slots: Value) -> Value:
    """How far on the next checkpoint goes, if `count` segments are to be reversed with `slots`."""
    one = number(1)

    def once_more(state: Tree) -> Tree:
        repeats, reach, less, _ = state
        repeats = add(repeats, one)
        return repeats, div(mul(reach, add(slots, repeats)), repeats), reach, less

    # The reach of the least number of repeats that will do, and that of one and two fewer.
    _, reach, less, least = repeat(
        lambda state: lt(state[1], count), once_more, (number(0), one, number(0), number(0))
    )
    # What follows the checkpoint has one slot fewer, and so a reach of `reach - less`.
    return maximum(maximum(sub(count, sub(reach, less)), least), one)


def advance(
    stack: Checkpoints,
    start: Value,
    last: Value,
    carry: Sequence[Value],
    rest: Tree,
    run: Callable[[Value, Sequence[Value], Tree], tuple[Sequence[Value], Tree]],
) -> tuple[Checkpoints, Sequence[Value], Tree]:
    """Run the segments from `start`, which is the last checkpoint's, to `last`, and leave
    checkpoints on the way. `run(segment, carry, rest)` gives the next of the last two.
    """

    def step(state: Tree) -> Tree:
        segment, due, stack, carry, rest = state

        def keep(state: Tree) -> Tree:
            stack = when(gt(segment, start), lambda x: x.push(segment, carry), state[1])
            count = add(sub(last, segment), number(1))
            return add(segment, _stride(count, add(stack.free, number(1)))), stack

        has_room = bitwise_and(gt(stack.free, number(0)), gt(last, start))
        due, stack = when(bitwise_and(eq(segment, due), has_room), keep, (due, stack))
        carry, rest = run(segment, carry, rest)
        return add(segment, number(1)), due, stack, list(carry), rest

    state = start, start, stack, list(carry), rest
    return repeat(lambda state: le(state[0], last), step, state)[2:]


def reverse(
    stack: Checkpoints,
    count: Size,
    rest: Tree,
    run: Callable[[Value, Value, Sequence[Value], Tree], tuple[Sequence[Value], Tree]],
) -> Tree:
    """Go back through `count` segments. `run(segment, is_due, carry, rest)` runs one forwards, and
    then backwards if it `is_due`.
    """

    def step(state: Tree) -> Tree:
        last, stack, rest = state
        start, *carry = stack.peek()
        stack, _, rest = advance(
            stack, start, last, carry, rest, lambda k, *xs: run(k, eq(k, last), *xs)
        )
        is_spent = convert_element_type(eq(stack.peek()[0], last), dtypes.int64)
        return sub(last, number(1)), stack._replace(top=sub(stack.top, is_spent)), rest

    state = number(count - 1), stack, rest
    return repeat(lambda state: ge(state[0], number(0)), step, state)[2]
