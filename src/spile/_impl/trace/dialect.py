"""JAX's dialect: the primitives and parameters that users and other packages see.

Derivatives, batching and the compiler know only native primitives, and staging records only those.
JAX's dialect is made on demand, for a foreign trace or for someone who reads a jaxpr, and is turned
back when it is bound. Three rules of a primitive say how:

  translate(count, **params)   JAX's parameters, for an equation of `count` operands that is
                               otherwise the same in both dialects
  spell(*args, **params)       the result by JAX's primitives, where it is not. It is tried first,
                               and may return NotImplemented
  accept(*args, **params)      the result by native primitives, given JAX's parameters

A primitive that has one name in both dialects is one object, so `bind` takes either set of
parameters. What is one primitive in JAX and several here is an `operation`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import Effects
from spile._impl.trace import declare
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.staging import trace_to_jaxpr
from spile._native import LARGE_SIZE, ArrayImpl, current_trace

F = TypeVar("F", bound=Callable[..., Any])


def operation(compute: F) -> F:
    """Mark a function that JAX's dialect writes in a way of its own, which `spelling_of` gives.

    It takes arrays by position and all else by keyword, and gives an array or a sequence of them.
    A foreign trace gets the spelling. Staging records the native equations, with a note of where
    they came from, under a derivative too. Batching sees only those equations.
    """

    @functools.wraps(compute)
    def function(*args: Value, **params: Any) -> Any:
        trace = current_trace()
        if trace.follows_operations:
            return trace.process_operation(function, args, params)
        return compute(*args, **params)

    vars(function).update(compute=compute, spelling=None)
    return cast(F, function)


def spelling_of(function: Rule) -> Callable[[F], F]:
    """Register what an operation is in JAX's primitives. It may return NotImplemented."""

    def register(spelling: F) -> F:
        vars(function)["spelling"] = spelling
        return spelling

    return register


def spells(primitive: Primitive) -> Callable[[F], F]:
    """Register the `spell` rule of a native primitive."""

    def register(rule: F) -> F:
        primitive.spell = rule
        return rule

    return register


def _as_operation(primitive: Primitive, function: Rule) -> Rule:
    """`function`, as an operation that is spelled as one use of `primitive`."""
    if not hasattr(function, "spelling") or vars(function)["spelling"] is not None:
        function = operation(function)
    spelling_of(function)(primitive.bind)
    return function


def _types_by_tracing(
    primitive: Primitive, avals: Sequence[ShapedArray], params: dict[str, Any]
) -> tuple[Any, Effects]:
    def call(*args: Value) -> list[Value]:
        result = primitive.bind(*args, **primitive.get_bind_params(params))
        return result if primitive.multiple_results else [result]

    jaxpr, _ = trace_to_jaxpr(call, avals)
    results = [x.aval for x in jaxpr.outvars]
    return results if primitive.multiple_results else results[0], jaxpr.effects


def takes_jax_parameters(
    primitive: Primitive, are_native: Callable[[dict[str, Any]], bool], accept: Rule
) -> None:
    """Let the public methods of a native primitive take JAX's parameters too."""
    impl, abstract_eval = primitive.impl, primitive.abstract_eval

    def bind(*args: Value, **params: Any) -> Any:
        if are_native(params):
            return current_trace().process_native(primitive, args, params)
        return current_trace().process_jax(primitive, args, params)

    def either_impl(*args: Value, **params: Any) -> Any:
        return (impl if are_native(params) else accept)(*args, **params)

    def either_type(*avals: ShapedArray, **params: Any) -> tuple[Any, Effects]:
        if are_native(params):
            return abstract_eval(*avals, **params)
        return _types_by_tracing(primitive, avals, params)

    vars(primitive).update(
        bind=bind, impl=either_impl, abstract_eval=either_type, accept=accept, are_native=are_native
    )


def accepts(primitive: Primitive, keys: str) -> Callable[[F], F]:
    """Register the `accept` rule of a native primitive, for parameters that have one of `keys`.

    The rule becomes an operation, so a jaxpr shows a use of it as it was bound.
    """

    def register(rule: F) -> F:
        takes_jax_parameters(primitive, frozenset(keys.split()).isdisjoint, rule)
        primitive.accept = _as_operation(primitive, rule)
        return rule

    return register


def has_hints(primitive: Primitive, **hints: Any) -> None:
    """Declare the further parameters that JAX gives a primitive, which mean nothing here."""

    def accept(*args: Value, **params: Any) -> Any:
        return primitive.bind(*args, **{k: x for k, x in params.items() if k not in hints})

    takes_jax_parameters(primitive, frozenset(hints).isdisjoint, accept)
    primitive.translate = lambda count, **params: params | hints
    vars(primitive)["hints"] = hints


class Composite(Primitive):
    """A primitive of JAX's that is a function of native ones here, and so needs no rules."""

    def __init__(
        self, name: str, function: Rule, multiple_results: bool = False, ignored: str = ""
    ) -> None:
        """The parameters in `ignored`, split at spaces, say nothing that the others do not."""
        super().__init__(name)
        self.multiple_results, dropped = multiple_results, ignored.split()

        def without_ignored(*args: Value, **params: Any) -> Any:
            return function(*args, **{k: x for k, x in params.items() if k not in dropped})

        self.accept = _as_operation(self, without_ignored if dropped else function)

    def bind(self, *args: Value, **params: Any) -> Any:
        trace = current_trace()
        if trace is eager_trace and any(
            type(x) is ArrayImpl and x.size >= LARGE_SIZE for x in args
        ):
            assert self.accept is not None
            result = declare.run_large(self.accept, self.accept, args, params)
        else:
            result = trace.process_jax(self, args, params)
        return list(result) if self.multiple_results else result

    impl = bind

    def abstract_eval(self, *avals: ShapedArray, **params: Any) -> tuple[Any, Effects]:
        return _types_by_tracing(self, avals, params)
