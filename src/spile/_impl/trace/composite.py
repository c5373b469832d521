"""Primitives that JAX has, and that are functions of other primitives here."""

from __future__ import annotations

from typing import Any

from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import Effects
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.trace.staging import trace_to_jaxpr


class Composite(Primitive):
    """Binding it calls `function`, so it needs no rules, and no jaxpr ever holds it."""

    def __init__(
        self, name: str, function: Rule, multiple_results: bool = False, ignored: str = ""
    ) -> None:
        """The parameters in `ignored`, split at spaces, say nothing that the others do not."""
        super().__init__(name)
        self._function, self._ignored = function, ignored.split()
        self.multiple_results = multiple_results

    def bind(self, *args: Value, **params: Any) -> Any:
        result = self._function(
            *args, **{k: x for k, x in params.items() if k not in self._ignored}
        )
        return list(result) if self.multiple_results else result

    impl = bind

    def abstract_eval(self, *avals: ShapedArray, **params: Any) -> tuple[Any, Effects]:
        def call(*args: Value) -> list[Value]:
            result = self.bind(*args, **params)
            return result if self.multiple_results else [result]

        jaxpr, _ = trace_to_jaxpr(call, avals)
        results = [x.aval for x in jaxpr.outvars]
        return results if self.multiple_results else results[0], jaxpr.effects
