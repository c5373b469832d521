"""Finds the arms of a nest's selects that are worth jumping over when no lane takes them.

A mapped `cond` or `switch` is a select of all its branches, and so is a piecewise function.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence

from spile._impl.loops.nodes import Apply, Load, Node, walk
from spile._impl.loops.steps import Kind, Nest
from spile._impl.model.machine import Machine, operation_cost, serial

# The arms without which nothing needs a node, outermost first: each a mask, a case and their count.
Guard = tuple[tuple[Node, int, int], ...]

_MOST_NESTED = 8  # It keeps the work linear.


class Arms:
    """Only arithmetic is ever skipped. Loads are cheap, and some must stay behind their tests."""

    def __init__(self, machine: Machine, nest: Nest) -> None:
        kept = [a for a in nest.assignments if a.kind is not Kind.STORE or a.is_stored]
        self._passed_on = {a.target: a.value for a in nest.assignments if a not in kept}
        self._readers = defaultdict[Node, set[Node]](set)
        leaves = walk(x for x in nest.nodes if not self.operands(x))  # With all that they need.
        roots = [*[root for a in kept for root in a.roots], *leaves]
        order = _operands_first(roots, self.operands, ())
        guards: dict[Node, Guard] = dict.fromkeys(roots, ())
        costs = Counter[Guard]()
        for node in reversed(order):
            guard = guards[node]
            if type(node) is Apply:
                costs.update({guard[:n]: operation_cost(node.operation) for n in _depths(guard)})
            for k, operand in enumerate(self.operands(node)):
                use = guard
                if k and is_select(node) and len(guard) < _MOST_NESTED:
                    use = (*guard, (node.children[0], k - 1, len(node.children) - 1))
                guards[operand] = _common(guards.get(operand, use), use)
                self._readers[operand].add(node)
        # At worst, half of the vectors need the arm, and each jump is guessed wrong.
        long = {
            guard
            for guard, cost in costs.items()
            if machine.accepts("arm", serial(cost), serial(cost / 2 + machine.misprediction))
        }
        self._guards = {
            node: max((guard[:n] for n in _depths(guard) if guard[:n] in long), key=len, default=())
            for node, guard in guards.items()
        }
        self.skipped = {node.tensor for node in order if type(node) is Load and self._guards[node]}

    def operands(self, node: Node) -> Sequence[Node]:
        """A result that the nest only passes on counts as the operand of its load."""
        if type(node) is Load and node.tensor in self._passed_on:
            return [self._passed_on[node.tensor]]
        return node.operands if type(node) is Apply and node.variables else ()

    def may_skip(self, select: Node, arm: Node) -> bool:
        return len(self._guards.get(arm, ())) > len(self._guards.get(select, ()))

    def plan(self, arm: Node, known: Container[Node]) -> tuple[list[Node], list[Node], list[Node]]:
        """What to compute before the jump, what behind it, and which of those are read later."""
        guard = self._guards[arm]

        def is_behind(node: Node) -> bool:
            return self._guards[node][: len(guard)] == guard

        nodes = _operands_first([arm], lambda x: self.operands(x) if is_behind(x) else (), known)
        behind = set(filter(is_behind, nodes))
        return (
            [x for x in nodes if x not in behind],
            [x for x in nodes if self._guards[x] == guard],
            [x for x in nodes if x in behind and not self._readers[x] <= behind],
        )


def skippable_arms(machine: Machine, nest: Nest) -> Arms | None:
    is_long = nest.cost >= 2 * machine.misprediction
    return Arms(machine, nest) if is_long and any(map(is_select, nest.nodes)) else None


def is_select(node: Node) -> bool:
    return type(node) is Apply and node.operation == "select_n"


def _depths(guard: Guard) -> range:
    return range(1, len(guard) + 1)


def _common(x: Guard, y: Guard) -> Guard:
    differences = (k for k, (p, q) in enumerate(zip(x, y, strict=False)) if p != q)
    return x[: next(differences, len(y))]


def _operands_first(
    roots: Sequence[Node], operands: Callable[[Node], Sequence[Node]], known: Container[Node]
) -> list[Node]:
    order, seen, stack = [], set(), [(root, False) for root in reversed(roots)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack += [(node, True), *[(x, False) for x in reversed(operands(node))]]
    return order
