"""Native jaxprs shown in JAX's dialect, and the way back.

Many libraries trace a function only to evaluate its jaxpr later. So the equations are translated
when they are first read, and a jaxpr that nobody has changed runs as the native one that it shows.
"""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from spile._impl.api.protocol.equations import JaxprEqn, jaxprs_in_params
from spile._impl.base import config
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import (
    ClosedJaxpr,
    Equation,
    Jaxpr,
    Literal,
    Operand,
    Var,
    constants_as_inputs,
)
from spile._impl.ops.convert import convert_element_type, convert_element_type_p
from spile._impl.trace import core
from spile._impl.trace.core import Primitive, Rule, Trace, Value, using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.staging import Span, StagingTrace, StagingTracer
from spile._impl.transforms.dce import prune_jaxpr
from spile._impl.transforms.forms import Staged, stage
from spile._impl.transforms.masks import Mask
from spile._native import current_trace


class ShownJaxpr(Jaxpr):
    """A native jaxpr in JAX's dialect. The two have the same inputs and outputs."""

    __slots__ = ("_options", "_parts", "_source")

    def __init__(self, source: Jaxpr) -> None:
        super().__init__(source.constvars, source.invars, source.outvars, ())
        del self.eqns
        self.effects, self._source = source.effects, source
        self._options, self._parts = config.overrides(), None

    def __getattr__(self, name: str) -> Any:
        if name != "eqns":
            raise AttributeError(f"'Jaxpr' object has no attribute {name!r}")
        with config.overriding(self._options):
            self.eqns = _translate(self._source)
        self._parts = list(_parts_of(self.eqns))  # type: ignore[assignment]
        return self.eqns

    def original(self) -> Jaxpr:
        source = self._source
        if (self.constvars, self.invars, self.outvars) != (
            source.constvars,
            source.invars,
            source.outvars,
        ):
            return self
        if self._parts is None:
            return source
        same = itertools.starmap(
            operator.is_, itertools.zip_longest(self._parts, _parts_of(self.eqns))
        )
        return source if all(same) else self

    def __reduce__(self) -> tuple[Any, ...]:
        source = self.original()
        return super().__reduce__() if source is self else (show, (source,))


def _parts_of(eqns: Sequence[Equation]) -> Iterator[Any]:
    """All that someone might have replaced in place."""
    for eqn in eqns:
        yield from (eqn.primitive, *eqn.invars, None, *eqn.outvars, *eqn.params.values())
        for jaxpr in jaxprs_in_params(eqn.params):
            yield jaxpr.original()


def show(jaxpr: Jaxpr) -> Jaxpr:
    """A native jaxpr in JAX's dialect. It is always the same object, as caches key on that."""
    if show not in jaxpr.forms:
        jaxpr.forms[show] = ClosedJaxpr(ShownJaxpr(jaxpr))
    return jaxpr.forms[show].jaxpr


def show_closed(closed: ClosedJaxpr) -> ClosedJaxpr:
    shown = show(closed.jaxpr)
    return ClosedJaxpr(shown, closed.consts) if closed.consts else closed.forms[show]


class _Speller(StagingTrace):
    """Stages what it is given as a foreign trace would see it."""

    is_foreign = follows_operations = True
    process_native, process_operation = Trace.process_native, Trace.process_operation

    def process_jax(
        self, primitive: Primitive, args: Sequence[Value], params: dict[str, Any]
    ) -> Any:
        invars = [self.to_operand(x) for x in args]
        if "subfuns" in params:  # Translated from a native call, whose body has been staged.
            params = params["subfuns"].params
        with using_trace(eager_trace):
            avals, effects = primitive.abstract_eval(*[x.aval for x in invars], **params)
        outvars = [Var(aval) for aval in (avals if primitive.multiple_results else [avals])]
        self.eqns.append(JaxprEqn(invars, outvars, primitive, params, effects))
        results = [StagingTracer(self, var, None) for var in outvars]
        return results if primitive.multiple_results else results[0]


def _spell(
    spelling: Rule,
    invars: Sequence[Operand],
    params: dict[str, Any],
    outvars: Sequence[Var],
    like: Equation,
) -> list[Equation] | None:
    """The equations by which `spelling` defines `outvars`, from the source line of `like`."""
    with using_trace(eager_trace):
        trace = _Speller()
    with using_trace(trace):
        args = [x.val if type(x) is Literal else StagingTracer(trace, x, None) for x in invars]
        result = spelling(*args, **params)
        if result is NotImplemented:
            return None
        new = {var for eqn in trace.eqns for var in eqn.outvars}
        names: dict[Operand, Any] = {}
        for x, var in zip(result if isinstance(result, (list, tuple)) else [result], outvars):
            if (
                trace.to_operand(x) not in new or x._var in names
            ):  # Then it needs a name of its own.
                x = convert_element_type_p.bind(
                    x, new_dtype=var.aval.dtype, weak_type=var.aval.weak_type
                )
            assert x.aval.matches(var.aval), f"{spelling} gives {x.aval}, and not {var.aval}"
            names[x._var] = var
    assert not trace.consts, f"{spelling} closes over an array"
    for eqn in trace.eqns:
        eqn.invars = [names.get(x, x) for x in eqn.invars]
        eqn.outvars = [names.get(x, x) for x in eqn.outvars]
        eqn.location, eqn.scope = like.location, like.scope
    return trace.eqns


def _translate_equation(eqn: Equation) -> list[Equation]:
    primitive, params = eqn.primitive, dict(eqn.params)
    if primitive.spell and (eqns := _spell(primitive.spell, eqn.invars, params, eqn.outvars, eqn)):
        return eqns
    if primitive.translate:
        params = primitive.translate(len(eqn.invars), **params)
    rest = eqn.effects, eqn.location, eqn.scope
    return [JaxprEqn(primitive, list(eqn.invars), list(eqn.outvars), params, *rest)]


def _spell_span(span: Span, parts: list[Equation], defined: set[Operand]) -> list[Equation] | None:
    """The operation as a whole. Pruning and splitting may have taken some of its `parts` away."""
    made = {var for eqn in parts for var in eqn.outvars}
    if (
        made.isdisjoint(span.outvars)
        or any(eqn.effects for eqn in parts)
        or not all(type(x) is Literal or x in defined for x in span.invars)
        or len(set(span.outvars)) < len(span.outvars)
    ):
        return None
    outvars: list[Any] = [x if x in made else Var(x.aval) for x in span.outvars]
    return _spell(span.operation.spelling, span.invars, span.params, outvars, parts[0])


def _translate(jaxpr: Jaxpr) -> list[Equation]:
    """An operation takes the place of its first equation. The others stay only if something else
    reads them, as a derivative may.
    """
    core.load_dialect()
    parts = collections.defaultdict(list)
    for eqn in jaxpr.eqns:
        parts[id(getattr(eqn, "span", None))].append(eqn)
    defined: set[Operand] = {*jaxpr.constvars, *jaxpr.invars}
    wholes: dict[Equation, list[Equation]] = {}
    replaced: set[Equation] = set()
    results: set[Operand] = set()
    for eqn in jaxpr.eqns:
        span = getattr(eqn, "span", None)
        if span and parts[id(span)][0] is eqn:
            if whole := _spell_span(span, parts[id(span)], defined):
                wholes[eqn] = whole
                replaced.update(parts[id(span)])
                results.update(x for part in whole for x in part.outvars)
        defined.update(eqn.outvars)

    read, groups = set(jaxpr.outvars), []
    for eqn in reversed(jaxpr.eqns):
        group = list(wholes.get(eqn, ()))
        if eqn not in replaced:
            group += _translate_equation(eqn)
        else:
            outvars = [Var(x.aval) if x in results else x for x in eqn.outvars]
            if not read.isdisjoint(outvars):
                group += _translate_equation(eqn.replace(outvars=outvars))
        read.update(x for shown in group for x in shown.invars)
        groups.append(group)
    return [eqn for group in reversed(groups) for eqn in group]


def is_native(jaxpr: Jaxpr) -> bool:
    if is_native not in jaxpr.forms:
        jaxpr.forms[is_native] = type(jaxpr) is Jaxpr and all(
            type(eqn) is Equation for eqn in jaxpr.eqns
        )
    return bool(jaxpr.forms[is_native])


def _with_typed_value(x: Operand) -> Operand:
    """A literal that another package made may hold any number."""
    if type(x) is not Literal or get_aval(x.val) == x.aval:
        return x
    with using_trace(eager_trace):
        return Literal(convert_element_type(x.val, x.aval.dtype, x.aval.weak_type), x.aval)


def eval_jaxpr(
    jaxpr: Jaxpr, consts: Sequence[Value], *args: Value, propagate_source_info: bool = True
) -> list[Value]:
    """Replay a jaxpr under the current trace. Equations always keep their source locations."""
    if not current_trace().is_foreign:
        jaxpr = jaxpr.original()
    if not is_native(jaxpr):
        eqns = [
            Equation(
                eqn.primitive,
                [_with_typed_value(x) for x in eqn.invars],
                eqn.outvars,
                eqn.primitive.get_bind_params(eqn.params),
                location=eqn.location,
                scope=eqn.scope,
            )
            for eqn in jaxpr.eqns
        ]
        jaxpr = jaxpr.replace(eqns=eqns, outvars=map(_with_typed_value, jaxpr.outvars))
    return core.eval_jaxpr(jaxpr, consts, *args)


def to_native(given: Jaxpr | ClosedJaxpr) -> Staged:
    """A jaxpr of either dialect as a native one, which takes its constants as leading inputs."""
    closed = given if isinstance(given, ClosedJaxpr) else ClosedJaxpr(given)
    jaxpr = closed.jaxpr.original()
    if is_native(jaxpr) and not jaxpr.constvars:
        return Staged(ClosedJaxpr(jaxpr), [])
    if to_native not in jaxpr.forms:
        count, avals = len(jaxpr.constvars), [x.aval for x in jaxpr.constvars + jaxpr.invars]
        if is_native(jaxpr):
            jaxpr.forms[to_native] = Staged(constants_as_inputs(jaxpr), [])
        else:
            jaxpr.forms[to_native] = stage(
                lambda *xs: eval_jaxpr(jaxpr, xs[:count], *xs[count:]), avals
            )
    native, found = jaxpr.forms[to_native]
    return Staged(native, [*found, *closed.consts])


def _native_twin(eqn: Equation) -> Equation:
    """A higher-order equation in the native dialect, if it is one equation there too."""
    primitive = eqn.primitive
    if primitive.prune is None or primitive.accept is None:
        return eqn
    params = primitive.get_bind_params(eqn.params)
    closed, _ = stage(lambda *xs: primitive.bind(*xs, **params), [x.aval for x in eqn.invars])
    if len(closed.eqns) != 1 or len(closed.invars) != len(eqn.invars):
        return eqn
    return closed.eqns[0].replace(
        invars=eqn.invars, outvars=eqn.outvars, location=eqn.location, scope=eqn.scope
    )


def prune_shown(
    jaxpr: Jaxpr, used_outputs: Sequence[bool], keep_inputs: bool | Sequence[bool]
) -> tuple[Jaxpr, Mask]:
    """`prune_jaxpr` in JAX's dialect. The rules that prune inner jaxprs are native ones."""
    if is_native(source := jaxpr.original()):
        pruned, used_inputs = prune_jaxpr(source, used_outputs, keep_inputs)
        return show(pruned), used_inputs
    mixed = jaxpr.replace(eqns=map(_native_twin, jaxpr.eqns))
    pruned, used_inputs = prune_jaxpr(mixed, used_outputs, keep_inputs)
    groups = [_translate_equation(eqn) if type(eqn) is Equation else [eqn] for eqn in pruned.eqns]
    return pruned.replace(eqns=itertools.chain(*groups)), used_inputs
