"""Compiling the primitives of other packages.

There is no MLIR. A lowering rule runs once all transformations are over, gets tracers as its
operands, and what it does with them takes the primitive's place.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any

from spile._impl.api.arguments import Function
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.callbacks.host import call_host
from spile._impl.ops.elementwise import complex_p
from spile._impl.trace.basic import zeros
from spile._impl.trace.core import Primitive, Rule, Tracer, Value, leaked_tracer_error, to_array
from spile._impl.transforms.forms import call_jaxpr, stage

_with_rule_for_cpu = weakref.WeakSet[Primitive]()


class ModuleContext:
    """The program that is being compiled."""

    platforms = ("cpu",)

    def add_keepalive(self, keepalive: Any) -> None:
        """A program holds its own callbacks, so there is nothing to add."""


@dataclasses.dataclass
class LoweringRuleContext:
    """The first argument of a lowering rule."""

    primitive: Primitive
    avals_in: Sequence[ShapedArray]
    params: dict[str, Any]
    module_context = ModuleContext()

    @property
    def avals_out(self) -> Sequence[ShapedArray]:
        avals, _ = self.primitive.abstract_eval(*self.avals_in, **self.params)
        return avals if self.primitive.multiple_results else [avals]


def lower_fun(fun: Function, multiple_results: bool = True) -> Rule:
    """A lowering rule: compile `fun` in the primitive's place, after all transformations."""

    def rule(ctx: LoweringRuleContext, /, *operands: Value, **params: Any) -> list[Value]:
        results = fun(*operands, **params)
        return list(results) if multiple_results else [results]

    return rule


def emit_python_callback(
    ctx: LoweringRuleContext,
    callback: Function,
    token: Any,
    operands: Sequence[Value],
    operand_avals: Sequence[ShapedArray],
    result_avals: Sequence[ShapedArray],
    *,
    has_side_effect: bool,
    returns_token: bool = True,
    partitioned: bool = False,
    sharding: Any = None,
) -> tuple[list[Value], Any, Function]:
    """In a lowering rule, call `callback` with NumPy arrays, for a sequence of results.

    Gives those, the token, and the callback.
    """
    results = call_host(
        callback, operands, result_avals, as_numpy=True, is_pure=not has_side_effect
    )
    return results, token, callback


def _written_in(x: Value) -> Value:
    """An array that an expansion closes over, as equations: a loop's body can gain no operand."""
    from spile._impl.passes.rewrite import constant  # The compiler is running, so it is loaded.

    x = to_array(x)
    if isinstance(x, Tracer):
        raise leaked_tracer_error(x)
    if not x._value.nbytes:
        return zeros(x.aval)
    if x.aval.dtype not in dtypes.COMPLEXES:
        return constant(x.aval, x._value)
    part = x.aval.update(dtype=dtypes.real_dtype(x.aval.dtype))
    return complex_p.bind(constant(part, x._value.real), constant(part, x._value.imag))


def register_lowering(
    prim: Primitive,
    rule: Rule,
    platform: str | None = None,
    inline: bool = True,
    cacheable: bool = True,
) -> None:
    """Say how to compile a primitive.

    A rule for the CPU wins over one for every platform. Rules for other platforms are ignored,
    as are `inline` and `cacheable`, which steer MLIR.
    """

    def expand(*args: Value, **params: Any) -> Any:
        ctx = LoweringRuleContext(prim, [get_aval(x) for x in args], params)

        def lowered(*operands: Value) -> Sequence[Value]:
            results = rule(ctx, *operands, **params)
            if not isinstance(results, (list, tuple)):
                problem = f"The lowering rule of '{prim.name}' gave {results!r:.200}, not a list."
                fix = "spile lacks MLIR. Register mlir.lower_fun(function) instead."
                raise NotImplementedError(explain(problem, fix))
            return results

        jaxpr, consts = stage(lowered, ctx.avals_in)
        results = call_jaxpr(jaxpr, *map(_written_in, consts), *args)
        if prim.multiple_results:
            return results
        if len(results) != 1:
            problem = f"The lowering rule of '{prim.name}' gave {len(results)} results, not one."
            raise ValueError(explain(problem, "Set the primitive's multiple_results to True."))
        return results[0]

    if platform == "cpu":
        _with_rule_for_cpu.add(prim)
    if platform == "cpu" or (platform is None and prim not in _with_rule_for_cpu):
        prim.expand = expand
