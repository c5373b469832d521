"""Passing the contents of mutable objects through staged functions: see `trace/mutable.py`."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spile._impl.base.pytrees.nodes import register_pytree_node
from spile._impl.base.source import explain
from spile._impl.trace import mutable
from spile._impl.trace.core import Value
from spile._impl.trace.mutable import StateType, Touched
from spile._impl.transforms.diagnostics import without_leaks
from spile._impl.transforms.forms import FlatFunction, Staged, stage, with_signature
from spile._native import PyTreeDef, current_trace, flatten


def _read(x: Any) -> list[Value]:
    return mutable.type_of(x).contents(x)


class State(NamedTuple):
    """The mutable objects of a staged function: those that it closed over, and then its arguments.

    After its constants, the jaxpr takes the contents of the `closed` ones, and then the arguments,
    with contents in place of each object. After its results it gives those of the `written` ones.
    """

    closed: tuple[Any, ...]
    positions: tuple[int, ...]  # Among the leaves of the arguments.
    kinds: tuple[StateType, ...]
    written: tuple[tuple[int, StateType], ...]  # Which objects, and the types that they are left.

    def is_current(self) -> bool:
        return all(map(operator.eq, map(mutable.type_of, self.closed), self.kinds))

    def objects(self, leaves: Sequence[Any]) -> list[Any]:
        found = [*self.closed, *[leaves[k] for k in self.positions]]
        if len({id(mutable.locate(x)) for x in found}) < len(found):
            problem = (
                "Only one reference to a mutable array may be passed to a function, and this one "
                "gets the same twice, or both as an argument and by closing over it."
            )
            raise ValueError(explain(problem, "Give it to the function in one way only."))
        return found

    def spread(self, leaves: Sequence[Any], of_object: Callable[[int], list[Any]]) -> list[Any]:
        """One item for each operand of the jaxpr, from one for each leaf of the arguments."""
        passed = dict(zip(self.positions, itertools.count(len(self.closed))))
        groups = [of_object(passed[k]) if k in passed else [x] for k, x in enumerate(leaves)]
        return [x for group in (*map(of_object, range(len(self.closed))), *groups) for x in group]

    def operands(self, leaves: Sequence[Any]) -> list[Value]:
        objects = self.objects(leaves)
        return self.spread(leaves, lambda k: _read(objects[k]))

    def num_finals(self) -> int:
        return sum(len(kind.array_types()) for _, kind in self.written)

    def split(self, outputs: Sequence[Value]) -> tuple[list[Value], list[list[Value]]]:
        """The function's own results, and the contents of each object that it wrote."""
        count = len(outputs) - self.num_finals()
        rest = iter(outputs[count:])
        finals = [[next(rest) for _ in kind.array_types()] for _, kind in self.written]
        return list(outputs[:count]), finals

    def finish(self, leaves: Sequence[Any], outputs: Sequence[Value]) -> list[Value]:
        """Store what was written, and give the function's own results."""
        (results, finals), objects = self.split(outputs), self.objects(leaves)
        for (k, kind), values in zip(self.written, finals, strict=True):
            kind.store(objects[k], values)
        return results


def call_with_state(
    bind: FlatFunction, staged: Staged, state: State | None, leaves: Sequence[Any]
) -> Sequence[Value]:
    """For a primitive that runs its jaxpr once: `bind` gets all the operands."""
    if state is None:
        return bind(*staged.consts, *leaves)
    return state.finish(leaves, bind(*staged.consts, *state.operands(leaves)))


def stage_with_state(function: FlatFunction, avals: Sequence[Any]) -> tuple[Staged, State | None]:
    """`stage(function, avals)`, where the function may use mutable objects."""
    positions = tuple(k for k, aval in enumerate(avals) if isinstance(aval, StateType))
    closed: list[tuple[Any, StateType, list[Any]]] = []
    written: list[tuple[int, StateType]] = []

    def flat_function(*inputs: Value) -> Sequence[Value]:
        trace, args, passed = current_trace(), list(inputs), []
        trace.threads_state = True
        for k in positions:
            end = k + len(avals[k].array_types())
            passed.append(Touched(trace, None, avals[k], args[k:end]))
            args[k:end] = [passed[-1].stand_in]
        results = function(*args)
        if trace.frame is None:
            return results
        outer, finals = list(trace.frame.closed.values()), []
        closed.extend((x.original, x.kind, [y._var for y in x.inputs]) for x in outer)
        for k, x in enumerate(outer + passed):
            kind, values = mutable.type_of(x.stand_in), _read(x.stand_in)
            if kind != x.kind or any(map(operator.is_not, values, x.inputs)):
                written.append((k, kind))
                finals += values
        return [*results, *finals]

    kinds = [avals[k] for k in positions]
    groups = [x.array_types() if isinstance(x, StateType) else [x] for x in avals] if kinds else ()
    staged = without_leaks(stage, flat_function, [*itertools.chain(*groups)] if kinds else avals)
    if not closed and not positions:
        return staged, None
    invars, count = staged.jaxpr.jaxpr.invars, len(staged.consts)
    added = [var for _, _, variables in closed for var in variables]
    jaxpr = with_signature(staged.jaxpr, [*invars[:count], *added, *invars[count:]])
    objects, kinds = tuple(x[0] for x in closed), [x[1] for x in closed] + kinds
    return Staged(jaxpr, staged.consts), State(objects, positions, tuple(kinds), tuple(written))


class Threaded:
    """Staged functions that share mutable objects, as pure ones that a loop or a branch can run.

    They take and give `carried`: the contents of all the objects that any of them writes.
    """

    def __init__(self, states: Sequence[State | None], leaves: Sequence[Any]) -> None:
        self._values: dict[int, list[Value]] = {}
        self._written: dict[int, tuple[Any, StateType]] = {}
        self._keys: dict[int, list[int]] = {}  # For each state, those of its objects.
        for state in filter(None, states):
            objects = state.objects(leaves)
            keys = self._keys[id(state)] = [id(mutable.locate(x)) for x in objects]
            self._values |= zip(keys, map(_read, objects), strict=True)
            for k, kind in state.written:
                if not _have_one_shape(kind, state.kinds[k]):
                    problem = f"A loop or a branch changed {state.kinds[k]} into {kind}."
                    raise TypeError(explain(problem, "Keep its structure, shapes and dtypes."))
                self._written[keys[k]] = objects[k], kind
        self.carried = [self._values[key] for key in self._written]

    def call(
        self, staged: Staged, state: State | None, carried: Any, leaves: Sequence[Any]
    ) -> tuple[Any, list[Value]]:
        if state is None:
            return carried, staged(*leaves)
        values, keys = self._values | dict(zip(self._written, carried)), self._keys[id(state)]
        results, finals = state.split(staged(*state.spread(leaves, lambda k: values[keys[k]])))
        values |= {keys[k]: x for (k, _), x in zip(state.written, finals, strict=True)}
        return [values[key] for key in self._written], results

    def finish(self, carried: Any) -> None:
        for (x, kind), values in zip(self._written.values(), carried, strict=True):
            kind.store(x, values)


def _have_one_shape(a: StateType, b: StateType) -> bool:
    shapes = [[(x.shape, x.dtype) for x in kind.array_types()] for kind in (a, b)]
    return shapes[0] == shapes[1]


def positions_of_mutable(leaves: Sequence[Any]) -> list[int]:
    if not mutable.any_in(leaves):
        return []
    return [k for k, x in enumerate(leaves) if type(x) in mutable.classes]


class ByValue:
    """A function of leaves, as one that takes the values of some references and gives new ones.

    This is how a transformation maps a reference, or differentiates it, as it would an array.
    """

    def __init__(self, leaves: Sequence[Any], positions: Sequence[int]) -> None:
        self.positions, self._kinds = positions, [mutable.type_of(leaves[k]) for k in positions]
        for kind in self._kinds:
            if not kind.owns_memory:
                problem = f"This transformation cannot take {kind} as a transformed argument."
                raise NotImplementedError(explain(problem, "Pass the arrays that it holds."))
        self._state = State((), tuple(positions), tuple(self._kinds), ())
        self._objects, self.leaves = self._state.objects(leaves), self._state.operands(leaves)

    def call(
        self, function: Callable[[list[Any]], Any], values: Sequence[Value]
    ) -> tuple[Any, Any]:
        """The result, and the new value of each reference, or None if it has none."""
        args = list(values)
        for k, kind in zip(self.positions, self._kinds, strict=True):
            args[k] = kind.build([values[k]])
        result = function(args)
        finals = [_read(args[k])[0] for k in self.positions]
        return result, [None if x is values[k] else x for k, x in zip(self.positions, finals)]

    def finish(self, finals: Sequence[Value | None]) -> None:
        for x, kind, value in zip(self._objects, self._kinds, finals, strict=True):
            if value is not None:
                kind.store(x, [value])


class _Node(NamedTuple):
    """Stands for an object in a tree. Unflattening gives `build(values)` in its place."""

    values: Sequence[Value]
    build: Callable[[Sequence[Value]], Any]


register_pytree_node(_Node, lambda x: (x.values, x.build), lambda build, values: build(values))


def flatten_around(tree: Any) -> tuple[list[Value], PyTreeDef]:
    """`flatten`, where a mutable object is part of the structure, and no leaf."""
    leaves, structure = flatten(tree)
    if not mutable.any_in(leaves):
        return leaves, structure
    nodes = [_Node((), lambda _, x=x: x) if type(x) in mutable.classes else x for x in leaves]  # type: ignore[misc]
    return flatten(structure.unflatten(nodes))


def flatten_returned(leaves: list[Any], tree: PyTreeDef) -> tuple[list[Value], PyTreeDef]:
    """Results among which are objects with arrays in them, as those arrays."""

    def node(x: Any) -> Any:
        if type(x) not in mutable.classes:
            return x
        if (kind := mutable.type_of(x)).owns_memory:
            problem = f"A function returned a mutable array reference, of type {kind}."
            raise ValueError(
                explain(problem, "Return its value, ref[...]. Close over it in a loop.")
            )
        return _Node(kind.contents(x), kind.build)

    return flatten(tree.unflatten(list(map(node, leaves))))
