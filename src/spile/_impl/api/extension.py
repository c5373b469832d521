"""What other packages need to define primitives and transformations of their own."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from spile._impl.api.arguments import Function
from spile._impl.api.shapes import close
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr
from spile._impl.ops.elementwise import complex_p
from spile._impl.trace import rules
from spile._impl.trace.basic import zeros
from spile._impl.trace.core import (
    Primitive,
    Rule,
    Trace,
    Tracer,
    Value,
    eager_trace,
    leaked_tracer_error,
    to_array,
)
from spile._impl.trace.rules import AxisData
from spile._impl.transforms.forms import call_jaxpr, stage
from spile._impl.transforms.masks import merge
from spile._impl.transforms.partial_eval import partial_eval_call
from spile._impl.transforms.tracing import function_name
from spile._native import PyTreeDef, current_trace, flatten


def find_top_trace(_: Any) -> Trace:
    """The current trace, whatever the values are."""
    return current_trace()


def get_opaque_trace_state(convention: Any = None) -> Any:
    """A value that is equal only within one trace, and does not keep that alive."""
    return weakref.ref(current_trace())


def trace_state_clean() -> bool:
    """Whether no transformation is running."""
    return current_trace() is eager_trace


def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr) -> Function:
    """The function of flat arguments and results that a jaxpr stands for."""
    return lambda *args: call_jaxpr(closed_jaxpr, *args)


class BatcherTable:
    """Takes batching rules of an older signature, and enters them in the one real table."""

    def __init__(self, register: Callable[[Primitive, Rule], None]) -> None:
        self._register = register

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        self._register(primitive, rule)

    def __contains__(self, primitive: Primitive) -> bool:
        return primitive in rules.fancy_primitive_batchers


def _register_axis_batcher(primitive: Primitive, rule: Rule) -> None:
    def fancy_rule(axis_data: AxisData, args: Any, axes: Any, /, **params: Any) -> Any:
        return rule(axis_data.size, axis_data.name, None, args, axes, **params)

    rules.fancy_primitive_batchers[primitive] = fancy_rule


primitive_batchers = BatcherTable(rules.register_batcher)
axis_primitive_batchers = BatcherTable(_register_axis_batcher)


class _Expansion(NamedTuple):
    function: Function
    multiple_results: bool


def lower_fun(fun: Function, multiple_results: bool = True) -> _Expansion:
    """A lowering rule: compile `fun` in the primitive's place, after all transformations."""
    return _Expansion(fun, multiple_results)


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


def register_lowering(prim: Primitive, rule: Any, platform: str | None = None) -> None:
    """Say how to compile a primitive. Rules for platforms other than the CPU are ignored."""

    def expand(*args: Value, **params: Any) -> Any:
        def flat(*operands: Value) -> list[Value]:
            results = rule.function(*operands, **params)
            return list(results) if rule.multiple_results else [results]

        jaxpr, consts = stage(flat, [get_aval(x) for x in args])
        results = call_jaxpr(jaxpr, *map(_written_in, consts), *args)
        return results if prim.multiple_results else results[0]

    def refuse(*args: Value, **params: Any) -> NoReturn:
        problem = (
            f"The lowering rule of the primitive '{prim.name}' builds MLIR, which spile lacks."
        )
        raise NotImplementedError(explain(problem, "Register mlir.lower_fun(function) instead."))

    if platform in (None, "cpu"):
        prim.expand = expand if isinstance(rule, _Expansion) else refuse


@dataclasses.dataclass(frozen=True)
class WrappedFun:
    """A function, in the wrapper that JAX's tracing functions expect."""

    call_wrapped: Function


def wrap_init(
    f: Function, params: dict[str, Any] | None = None, *, debug_info: Any = None
) -> WrappedFun:
    """`f`, wrapped, with `params` as its keyword arguments."""
    return WrappedFun(lambda *args, **kwargs: f(*args, **params or {}, **kwargs))


def debug_info(traced_for: str, fun: Function, args: Any, kwargs: Any) -> str:
    """A label for a trace."""
    return f"{function_name(fun)}, traced for {traced_for}"


def _flattened(call: Function, in_tree: PyTreeDef) -> tuple[WrappedFun, Callable[[], PyTreeDef]]:
    out_trees: list[PyTreeDef] = []

    def flat(*leaves: Any) -> list[Any]:
        results, tree = flatten(call(*in_tree.unflatten(leaves)))
        out_trees[:] = [tree]
        return results

    return WrappedFun(flat), lambda: out_trees[0]


def flatten_fun(fun: WrappedFun, in_tree: PyTreeDef) -> tuple[WrappedFun, Callable[[], PyTreeDef]]:
    """`fun` on the leaves of `(args, kwargs)`, and a function that then gives its result's tree."""
    return _flattened(lambda args, kwargs: fun.call_wrapped(*args, **kwargs), in_tree)


def flatten_fun_nokwargs(
    fun: WrappedFun, in_tree: PyTreeDef
) -> tuple[WrappedFun, Callable[[], PyTreeDef]]:
    """Like `flatten_fun`, where `in_tree` is the structure of the positional arguments."""
    return _flattened(fun.call_wrapped, in_tree)


class PartialVal(tuple[ShapedArray | None, Value]):
    """`(None, value)` if the value is known, and otherwise `(its type, None)`."""

    @classmethod
    def known(cls, const: Value) -> PartialVal:
        return cls((None, const))

    @classmethod
    def unknown(cls, aval: ShapedArray) -> PartialVal:
        return cls((aval, None))

    def is_known(self) -> bool:
        return self[0] is None

    def get_known(self) -> Value | None:
        return self[1]

    def get_aval(self) -> ShapedArray:
        return get_aval(self[1]) if self[0] is None else self[0]


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: bool = False
) -> tuple[Jaxpr, list[PartialVal], list[Value]]:
    """Run what `fun` does with known values now.

    Gives a jaxpr of the rest, the results and constants.
    """
    unknown = [not pval.is_known() for pval in pvals]
    known = [pval[1] for pval in pvals if pval.is_known()]
    avals = [pval.get_aval() for pval in pvals if not pval.is_known()]
    values, unknown_out, staged = partial_eval_call(
        lambda *xs: fun.call_wrapped(*merge(unknown, xs, known)), avals, instantiate
    )
    closed = close(staged)
    results = merge(
        unknown_out, map(PartialVal.unknown, closed.out_avals), map(PartialVal.known, values)
    )
    return closed.jaxpr, results, closed.consts
