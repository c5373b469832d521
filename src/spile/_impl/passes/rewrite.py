"""The driver of all rewrites: it replays a jaxpr, and offers each operation to the rules.

A rule is `rule(graph, *args, **params)`. It returns the result, computed by ordinary traced code
that is itself rewritten, or None to decline. Calls are inlined and expansions applied on the way.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.model.machine import Machine
from spile._impl.ops.calls.call import jit_p
from spile._impl.ops.shape import iota_p
from spile._impl.passes.primitives import Known, invoke_p, is_small, known_array_p
from spile._impl.trace.basic import broadcast_in_dim, broadcast_in_dim_p
from spile._impl.trace.core import Primitive, Rule, Value, on_behalf_of, using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.staging import StagingTrace, StagingTracer, new_equation
from spile._impl.transforms.dce import prune_jaxpr
from spile._native import adopt, make_literal

ELEMENTWISE = "<elementwise>"

fired: Counter[str] = Counter()
_required: defaultdict[Primitive | str, list[Rule]] = defaultdict(list)
_optional: defaultdict[Primitive | str, list[Rule]] = defaultdict(list)


def rule(*primitives: Primitive | str, required: bool = False) -> Callable[[Rule], Rule]:
    """Register a rule for primitives, or `ELEMENTWISE`. A required one runs with passes off."""

    def register(function: Rule) -> Rule:
        for primitive in primitives:
            (_required if required else _optional)[primitive].append(function)
        return function

    return register


def all_rule_names() -> set[str]:
    tables = (*_required.values(), *_optional.values())
    return {function.__name__ for table in tables for function in table}


class Made(NamedTuple):
    args: list[Value]
    params: dict[str, Any]


class Graph(StagingTrace):
    """The jaxpr being built."""

    def __init__(
        self,
        machine: Machine,
        optimise: bool,
        kept: frozenset[str] = frozenset(),
        functions: dict[Jaxpr, ClosedJaxpr | None] | None = None,
    ) -> None:
        """Built-in primitives named in `kept` are not expanded, and `functions` are not inlined.

        Each of those maps to its rewritten body, once there is one.
        """
        super().__init__()
        self.machine, self.optimise = machine, optimise
        self.kept, self.functions = kept, functions or {}
        self._producers: dict[Operand, Equation] = {}
        self._common: dict[Any, Any] = {}

    def rewrite(self, jaxpr: Jaxpr, known: Sequence[Callable[[], Value] | None] = ()) -> Jaxpr:
        """A rewritten copy, in a graph of its own. `known` may give the values of some inputs."""
        graph = Graph(self.machine, self.optimise, self.kept, self.functions)
        inputs = [graph.new_input(var.aval) for var in jaxpr.invars]
        with using_trace(graph):
            args: list[Value] = list(inputs)
            for k, make in enumerate(known):
                args[k] = args[k] if make is None else make()
            return graph.to_jaxpr(
                inputs, graph.replay(jaxpr.eqns, jaxpr.invars, args, jaxpr.outvars)
            )

    def replay(
        self,
        eqns: Sequence[Equation],
        invars: Sequence[Var],
        args: Sequence[Value],
        outvars: Sequence[Operand],
    ) -> list[Value]:
        env = dict(zip(invars, args, strict=True))

        def read(operands: Sequence[Operand]) -> list[Value]:
            return [x.val if type(x) is Literal else env[x] for x in operands]  # type: ignore[index]

        for eqn in eqns:
            call = (eqn.primitive, read(eqn.invars), eqn.params)
            results = on_behalf_of(eqn, self.process_native, call, {})
            results = results if eqn.primitive.multiple_results else [results]
            if not eqn.primitive.is_builtin:
                on_behalf_of(eqn, _require_declared_types, (eqn, results), {})
            env.update(zip(eqn.outvars, results, strict=True))
        return read(outvars)

    def process_native(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        if primitive.transparent:
            return args[0]
        if primitive.stage is not None:
            args, params = primitive.stage(args, params)
        args = [self._wrap(self.to_operand(x)) for x in args]
        if primitive is jit_p and (body := params["jaxpr"].jaxpr) in self.functions:
            if self.functions[body] is None:
                rewritten = self.rewrite(body)
                used = [True] * len(body.outvars)
                self.functions[body] = ClosedJaxpr(prune_jaxpr(rewritten, used, True)[0])
            return self.emit(invoke_p, args, {"jaxpr": self.functions[body]})
        if primitive.expand and not (primitive.is_builtin and primitive.name in self.kept):
            result = primitive.expand(*args, **params)
            if result is not NotImplemented:
                return result
        rules = _required.get(primitive, [])
        if self.optimise:
            general = _optional[ELEMENTWISE] if primitive.elementwise else []
            rules = [*general, *_optional.get(primitive, ()), *rules]
        for attempt in rules if primitive.is_builtin else ():
            operands = [primitive, *args] if attempt in _optional[ELEMENTWISE] else args
            result = attempt(self, *operands, **params)
            if result is not None:
                fired[attempt.__name__] += 1
                return result
        return self.emit(primitive, args, params)

    def emit(self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]) -> Any:
        """Add the equation as it is, unless its result is known or has been computed already."""
        eqn = new_equation(primitive, [self.to_operand(x) for x in args], params)
        key = None
        if (
            self.optimise
            and primitive.speculable
            and not (eqn.effects or primitive.multiple_results)
        ):
            folded = self._fold(eqn, args)
            if folded is not None:
                return folded
            key = (
                primitive,
                *map(_identity, eqn.invars),
                *map(_parameter_identity, params.items()),
            )
            if key in self._common:
                return self._common[key]
        self.eqns.append(eqn)
        self._producers.update(dict.fromkeys(eqn.outvars, eqn))
        results = [self._wrap(var) for var in eqn.outvars]
        if key is not None:
            self._common[key] = results[0]
        return results if primitive.multiple_results else results[0]

    def _fold(self, eqn: Equation, args: Sequence[Value]) -> Value | None:
        """The result as a constant, if it is small and all the operands are known.

        A broadcast scalar is left alone, since that is already the form of a uniform constant.
        """
        aval = eqn.outvars[0].aval
        if not args or eqn.primitive.reference is None or not is_small(aval):
            return None
        if eqn.primitive is broadcast_in_dim_p and not args[0].aval.ndim:
            return None
        arrays = []
        for x in args:
            arrays.append(self.array(x))
            if arrays[-1] is None:
                return None
        with using_trace(eager_trace):
            concrete = [adopt(x.aval, array) for x, array in zip(args, arrays, strict=True)]  # type: ignore[arg-type]
            value = eqn.primitive.bind(*concrete, **eqn.params)._value
        return constant(aval, value)

    def _wrap(self, operand: Operand) -> Value:
        return operand.val if isinstance(operand, Literal) else StagingTracer(self, operand, None)

    def producer(self, x: Value, primitive: Primitive) -> Made | None:
        """The operands and parameters of the equation that made `x`, if it applies `primitive`."""
        eqn = self.equation_of(x)
        if eqn is None or eqn.primitive is not primitive:
            return None
        return Made(self.operands_of(eqn), eqn.params)

    def equation_of(self, x: Value) -> Equation | None:
        return self._producers.get(x._var) if type(x) is StagingTracer else None

    def operands_of(self, eqn: Equation) -> list[Value]:
        return [self._wrap(operand) for operand in eqn.invars]

    def results_of(self, eqn: Equation) -> list[Value]:
        return [self._wrap(var) for var in eqn.outvars]

    def same(self, x: Value, y: Value) -> bool:
        return self.to_operand(x) is self.to_operand(y)

    def scalar(self, x: Value) -> np.ndarray | None:
        """The value of all the elements of `x`, if that is known and the same."""
        if type(x) is not StagingTracer:
            return x._value
        spread = self.producer(x, broadcast_in_dim_p)
        return self.scalar(spread.args[0]) if spread else None

    def array(self, x: Value) -> np.ndarray | None:
        """The value of `x`, if it is small and known."""
        if type(x) is not StagingTracer:
            return x._value
        eqn = self._producers.get(x._var)
        if eqn is None or not is_small(x.aval):
            return None
        if eqn.primitive is known_array_p:
            return eqn.params["value"].array
        if eqn.primitive is iota_p:
            return np.asarray(eqn.primitive.reference(**eqn.params))
        scalar = self.scalar(x)
        return None if scalar is None else np.broadcast_to(scalar, x.aval.shape)


def _require_declared_types(eqn: Equation, results: Sequence[Value]) -> None:
    """Memory is laid out by the declared types, so another package's lowering must keep to them."""
    declared, given = [var.aval for var in eqn.outvars], list(map(get_aval, results))
    if [(a.shape, a.dtype) for a in declared] != [(a.shape, a.dtype) for a in given]:
        problem = (
            f"The lowering of '{eqn.primitive.name}' gives ({', '.join(map(str, given))}), but its "
            f"abstract evaluation gives ({', '.join(map(str, declared))})."
        )
        raise ValueError(explain(problem, "Make the two rules agree on shapes and dtypes."))


def constant(aval: ShapedArray, value: np.ndarray) -> Value:
    """A small array, in the form that rules know."""
    first = value.ravel()[:1]
    if value.tobytes() == first.tobytes() * value.size:
        return broadcast_in_dim(make_literal(aval.update(()), first[0]), aval.shape, ())
    return known_array_p.bind(value=Known(aval, value))


def _identity(operand: Operand) -> Any:
    if isinstance(operand, Literal):
        return operand.aval.dtype, operand.val._value.tobytes()
    return operand


def _parameter_identity(item: tuple[str, Any]) -> Any:
    return repr(item) if isinstance(item[1], (float, complex, np.generic, np.ndarray)) else item
