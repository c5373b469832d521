"""What other packages need to define primitives and transformations of their own."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spile._impl.api.arguments import Function
from spile._impl.api.shapes import close
from spile._impl.base.errors import ConcretizationTypeError
from spile._impl.base.pickling import Constant
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr
from spile._impl.trace import rules
from spile._impl.trace.core import Primitive, Rule, Trace, Tracer, Value, using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.rules import AxisData
from spile._impl.trace.staging import trace_to_jaxpr
from spile._impl.transforms.dce import prune_jaxpr
from spile._impl.transforms.forms import call_jaxpr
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


def jaxpr_as_fun(closed_jaxpr: ClosedJaxpr, *args: Value) -> Function:
    """The function of flat arguments and results that a jaxpr stands for, with `args` bound."""
    return lambda *rest: call_jaxpr(closed_jaxpr, *args, *rest)


@contextlib.contextmanager
def take_current_trace() -> Iterator[Trace]:
    """Give the current trace. Within the block, operations run at once."""
    trace = current_trace()
    with using_trace(eager_trace):
        yield trace


def jaxprs_in_params(params: dict[str, Any]) -> Iterator[Jaxpr]:
    """The jaxprs among the parameters of an equation."""
    for value in params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, (Jaxpr, ClosedJaxpr)):
                yield item.jaxpr if isinstance(item, ClosedJaxpr) else item


def subjaxprs(jaxpr: Jaxpr) -> Iterator[Jaxpr]:
    """The jaxprs that the equations of `jaxpr` carry, without those nested in them."""
    for eqn in jaxpr.eqns:
        yield from jaxprs_in_params(eqn.params)


def valid_jaxtype(x: Any) -> bool:
    """Whether `x` can be the operand of a primitive."""
    try:
        get_aval(x)
    except TypeError:
        return False
    return True


def concrete_or_error(force: Function | None, val: Any, context: str = "") -> Any:
    """`force(val)`, where `val` must be known while tracing. `context` goes into the error."""
    if isinstance(val, Tracer):
        val = val._concrete(ConcretizationTypeError, "This operation", context)
    return val if force is None else force(val)


def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[ShapedArray], list[Value]]:
    """Stage all that `fun` does. Gives the jaxpr, the types of its results, and its constants."""
    jaxpr, consts = trace_to_jaxpr(fun.call_wrapped, in_avals)
    return jaxpr, [var.aval for var in jaxpr.outvars], consts


def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool]]:
    """`jaxpr` with only the used outputs, and which inputs it keeps: at least `instantiate`."""
    used = [used_outputs] * len(jaxpr.outvars) if isinstance(used_outputs, bool) else used_outputs
    pruned, used_inputs = prune_jaxpr(jaxpr, used, instantiate)
    return pruned, list(used_inputs)


class BatcherTable(Constant):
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


@dataclasses.dataclass(frozen=True)
class WrappedFun:
    """A function, in the wrapper that JAX's tracing functions expect."""

    call_wrapped: Function


def wrap_init(
    f: Function, params: dict[str, Any] | None = None, *, debug_info: Any = None
) -> WrappedFun:
    """`f`, wrapped, with `params` as its keyword arguments."""
    return WrappedFun(lambda *args, **kwargs: f(*args, **params or {}, **kwargs))


def debug_info(traced_for: str, fun: Function, args: Any, kwargs: Any, **details: Any) -> str:
    """A label for a trace. JAX's further `details` do not show in it."""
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
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[PartialVal], list[Value]]:
    """Run what `fun` does with known values now.

    Gives a jaxpr of the rest, the results and constants. Results in `instantiate` count as unknown.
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
