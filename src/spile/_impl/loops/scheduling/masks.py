"""Turns masks into the bounds of loops.

Shapes are static, so a sum over part of an axis is written `where(arange(n) < k, x, 0).sum()`. The
mask stays in the body. Its loops only skip the steps in which every term is provably neutral, or
in which a store in place would put back what is there.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

from spile._impl.base import dtypes
from spile._impl.ir import sizes
from spile._impl.loops.elements import Elements, exact_index
from spile._impl.loops.nodes import Apply, Constant, FromIndex, Load, Node, Size, Tensor, estimate
from spile._impl.loops.steps import Assignment, Kind, Loop, Nest, Schedule, identity
from spile._impl.model.machine import Machine

_KEEPS_ZERO = frozenset({"neg", "abs", "sqrt", "convert_element_type"})
_ZERO_IF_ALL_ARE = frozenset({"add", "add_any", "sub", "mul", "fma", "fms", "fnma", "max", "min"})
_BELOW = {"lt": True, "le": True, "gt": False, "ge": False}

Condition = tuple[Node, bool]  # A boolean, and the value that it has.


def live_ranges(
    machine: Machine, elements: Elements, schedule: Schedule
) -> dict[Loop, tuple[list[Size], list[Size]]]:
    """The bounds that masks put on the loops, of those that are too long to simply run in full."""
    tests, found = _live_tests(elements, schedule.nest), {}
    for loop in schedule.loops if tests else ():
        step = schedule.block if loop is schedule.vector else 1
        is_long = loop.counter is not None and estimate(loop.extent) >= machine.short_axis * step
        if is_long and any(bounds := _live_steps(schedule, loop, tests)):
            found[loop] = bounds
    return found


def _live_tests(elements: Elements, nest: Nest) -> list[Size]:
    """Sizes that are at least 0 wherever the nest changes any of its results."""
    if nest.blocking:
        return []
    common = frozenset.intersection(*map(_needed_for_a_change, nest.assignments))
    order = {node: k for k, node in enumerate(nest.nodes)}
    conditions = sorted(common, key=lambda condition: (order[condition[0]], condition[1]))
    return [test for condition in conditions for test in _as_tests(elements, *condition)]


def masked_operand(store: Assignment) -> Tensor | None:
    """The `x` of `where(mask, new, x)`, if the mask bounds a loop."""
    found = _kept_by_mask(store)
    indexed = found and any(FromIndex in map(type, node.children) for node, _ in found[1])
    return found[0] if found and indexed else None


def _kept_by_mask(store: Assignment) -> tuple[Tensor, frozenset[Condition]] | None:
    node = store.value
    if type(node) is Apply and node.operation == "select_n" and len(node.operands) == 3:
        mask, *cases = node.operands
        for keeps, old in enumerate(cases if mask.dtype == dtypes.bool_ else ()):
            if (
                type(old) is Load
                and old.index == store.index
                and store.reuses in (None, old.tensor)
            ):
                return old.tensor, _implied(mask, not keeps)
    return None


def _needed_for_a_change(assignment: Assignment) -> frozenset[Condition]:
    if assignment.kind is Kind.REDUCE:
        return _needed_for_a_term(assignment)
    found = _kept_by_mask(assignment) if assignment.reuses else None
    return found[1] if found else frozenset()


def _needed_for_a_term(reduction: Assignment) -> frozenset[Condition]:
    """The conditions without which the term is neutral."""
    is_sum, neutral = reduction.combine == "add", identity(reduction.combine, reduction.value.dtype)

    def is_neutral(node: Node) -> bool:
        return type(node) is Constant and bool(node.value == (0 if is_sum else neutral))

    @functools.cache
    def needed(node: Node) -> frozenset[Condition]:
        if type(node) is not Apply:
            return frozenset()
        name, operands = node.operation, node.operands
        if name == "select_n" and operands[0].dtype == dtypes.bool_:
            mask, if_false, if_true = operands
            if is_neutral(if_false) or is_neutral(if_true):
                chosen = is_neutral(if_false)
                return _implied(mask, chosen) | needed(if_true if chosen else if_false)
        if node.dtype == dtypes.bool_ and reduction.combine in ("add", "or", "and"):
            return _implied(node, reduction.combine != "and")
        if is_sum and name in _KEEPS_ZERO:
            return needed(operands[0])
        if is_sum and name in _ZERO_IF_ALL_ARE:
            # One factor that is zero is not enough in floats, since the other may be infinite.
            if name == "mul" and (node.dtype in dtypes.INTEGERS or any(map(_is_finite, operands))):
                return needed(operands[0]) | needed(operands[1])
            return frozenset.intersection(*map(needed, operands))
        return frozenset()

    return needed(reduction.value)


def _is_finite(node: Node) -> bool:
    return type(node) is Constant and math.isfinite(node.value)


def _implied(node: Node, value: bool) -> frozenset[Condition]:
    if type(node) is Apply and node.operation == "not":
        return _implied(node.operands[0], not value)
    if type(node) is Apply and node.operation == ("and" if value else "or"):
        return _implied(node.operands[0], value) | _implied(node.operands[1], value)
    return frozenset([(node, value)])


def _as_tests(elements: Elements, node: Node, value: bool) -> Iterator[Size]:
    """For a comparison with an index. The tests may hold for one element more than it does."""
    if type(node) is not Apply or node.operands[0].dtype not in dtypes.INTEGERS:
        return
    if node.operation in _BELOW:
        signs = [1 if _BELOW[node.operation] == value else -1]
    elif node.operation == ("eq" if value else "ne"):
        signs = [1, -1]
    else:
        return
    x, y = map(exact_index, node.operands)
    known = y if x is None else x
    if known is None or (sizes.is_static(known) and None in (x, y)):
        return
    if x is None or y is None:
        # Clamping the other side to the range of the index changes no comparison but at its ends.
        low, high = sizes.bounds(known)
        if low < 0 or high == math.inf:
            return
        other = elements.to_index(node.operands[y is None], int(high))
        x, y = (other, known) if x is None else (known, other)
    yield from (sign * (y - x) for sign in signs)


def _live_steps(schedule: Schedule, loop: Loop, tests: list[Size]) -> tuple[list[Size], list[Size]]:
    """Steps before any of the first sizes, or from any of the second on, may be left out."""
    assert loop.counter is not None
    step = schedule.block if loop is schedule.vector else 1
    level = schedule.loops.index(loop)
    for a in schedule.nest.assignments:
        is_stored_within = a.kind is Kind.REDUCE and level < schedule.accumulation_level(a)
        if is_stored_within and not schedule.accumulates_in_memory(a):
            return [], []  # Each step stores a result, even one with no terms.
    inner = schedule.loops[level:]
    unknown = frozenset().union(*[x.covers for x in inner])
    firsts, ends = [], []
    for test in tests:
        sources = [v.payload.node.variables for v in sizes.variables(test) if v.payload]
        terms = dict(sizes.terms_of(sizes.substitute(test, schedule.substitution)))
        slope = terms.pop((loop.counter,), 0)
        across = terms.pop((schedule.lane,), 0) if loop is schedule.vector else 0  # type: ignore[arg-type]
        rest = sizes.from_terms(terms) + max(across, 0) * (step - 1)  # In the likeliest lane.
        changing = {x.counter for x in inner} | {
            schedule.lane if schedule.vector in inner else None
        }
        if not slope or not unknown.isdisjoint(frozenset().union(*sources)):
            continue
        if sizes.variables(rest).isdisjoint(changing):
            if slope > 0:
                firsts.append(-(rest // slope))
            else:
                ends.append(rest // -slope + 1)
    return firsts, ends
