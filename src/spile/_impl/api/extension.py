"""What other packages need to define primitives and transformations of their own."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from spile._impl.api.arguments import Function
from spile._impl.api.protocol.equations import jaxprs_in_params
from spile._impl.api.protocol.showing import eval_jaxpr, is_native, prune_shown, show
from spile._impl.api.protocol.wrapped import WrappedFun
from spile._impl.api.shapes import close
from spile._impl.base.errors import ConcretizationTypeError
from spile._impl.base.pickling import Constant
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Jaxpr, constants_as_inputs
from spile._impl.trace import rules
from spile._impl.trace.core import (
    Primitive,
    Rule,
    Trace,
    Tracer,
    Value,
    concrete_value,
    suspended,
    suspension,
    using_trace,
)
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.rules import AxisData
from spile._impl.trace.staging import StagingTrace, trace_to_jaxpr
from spile._impl.transforms.batching import BatchTrace
from spile._impl.transforms.dce import prune_jaxpr
from spile._impl.transforms.masks import chosen, cut, merge
from spile._impl.transforms.partial_eval import partial_eval_call
from spile._native import current_trace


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
    return lambda *rest: eval_jaxpr(closed_jaxpr.jaxpr, closed_jaxpr.consts, *args, *rest)


def take_current_trace() -> suspended:
    """A block that gives the current trace. Within it, operations run at once."""
    return suspended()


def set_current_trace(trace: Trace, check_leaks: bool = False) -> using_trace:
    """A block in which `trace` is current. A foreign one has the mapped axes that are in scope."""
    if trace.is_foreign:
        trace.axes = current_trace().axes or suspension.axes
    return using_trace(trace)


def eval_context() -> using_trace:
    """A block in which operations run at once."""
    return using_trace(eager_trace)


class TraceTag:
    """Marks the traces that belong to one transformation. All are equal, for the sake of caches."""

    def __hash__(self) -> int:
        return hash(TraceTag)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TraceTag)


class TracingContext:
    """What JAX keeps for each thread."""

    trace = property(lambda self: current_trace())

    def is_top_level(self) -> bool:
        return trace_state_clean()


trace_ctx = TracingContext()


def unsafe_get_axis_names_DO_NOT_USE() -> list[Any]:
    """The names of the mapped axes that are in scope."""
    return [axis.name for axis in current_trace().axes]


def nonempty_axis_env_DO_NOT_USE() -> bool:
    """Whether a mapped axis with a name is in scope."""
    return bool(current_trace().axes)


def _is_under(kind: type[Trace]) -> bool:
    trace = current_trace()
    while type(trace) is not kind and trace is not eager_trace and not trace.is_foreign:
        trace = trace.parent
    return type(trace) is kind


def unsafe_am_i_under_a_jit_DO_NOT_USE() -> bool:
    """Whether a function is being staged."""
    return _is_under(StagingTrace)


def unsafe_am_i_under_a_vmap_DO_NOT_USE() -> bool:
    """Whether a function is being vectorized."""
    return _is_under(BatchTrace)


def is_concrete(x: Any) -> bool:
    """Whether the value of `x` is known while tracing."""
    return concrete_value(x) is not None


def full_lower(val: Value) -> Value:
    """`val`, without the tracers around it that add nothing."""
    return val.full_lower() if isinstance(val, Tracer) else val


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
    fun: WrappedFun,
    in_avals: Sequence[ShapedArray],
    *,
    keep_inputs: Sequence[bool] | None = None,
    lower: bool = False,
    auto_dce: bool = False,
) -> tuple[Jaxpr, list[ShapedArray], list[Value]]:
    """Stage all that `fun` does. Gives the jaxpr, the types of its results, and its constants.

    `fun` gets only the inputs in `keep_inputs`. There are no higher types to `lower`.
    """
    keep = [True] * len(in_avals) if keep_inputs is None else keep_inputs
    jaxpr, consts = trace_to_jaxpr(lambda *xs: fun.call_wrapped(*chosen(xs, keep)), in_avals)
    shown = show(prune_jaxpr(jaxpr, [True] * len(jaxpr.outvars), True)[0] if auto_dce else jaxpr)
    shown.debug_info = fun.debug_info
    return shown, shown.out_avals, consts


def convert_constvars_jaxpr(jaxpr: Jaxpr) -> Jaxpr:
    """The same program, taking its constants as leading arguments."""
    source = jaxpr.original()
    moved = constants_as_inputs(source).jaxpr
    return show(moved) if is_native(source) else moved


def close_jaxpr(jaxpr: Jaxpr) -> ClosedJaxpr:
    """A jaxpr without constants, as a closed one."""
    return ClosedJaxpr(jaxpr)


def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool]]:
    """`jaxpr` with only the used outputs, and which inputs it keeps: at least `instantiate`."""
    used = [used_outputs] * len(jaxpr.outvars) if isinstance(used_outputs, bool) else used_outputs
    pruned, used_inputs = prune_shown(jaxpr, used, instantiate)
    return pruned, list(used_inputs)


def dce_jaxpr_consts(
    jaxpr: Jaxpr, used_outputs: bool | Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool], list[bool]]:
    """Like `dce_jaxpr`, and it drops constants too. Those that it keeps are the second result."""
    count = len(jaxpr.constvars)
    keep = [instantiate] * len(jaxpr.invars) if isinstance(instantiate, bool) else instantiate
    pruned, used = dce_jaxpr(
        convert_constvars_jaxpr(jaxpr), used_outputs, [False] * count + [*keep]
    )
    constvars, invars = cut(pruned.invars, sum(used[:count]))
    return pruned.replace(constvars=constvars, invars=invars), used[:count], used[count:]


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
    return show(closed.jaxpr), results, closed.consts
