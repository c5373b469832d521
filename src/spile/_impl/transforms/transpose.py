"""Transposition of linear jaxprs: the backward pass of reverse mode."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from spile._impl.base.faults import BACKWARD, active_checks
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr, Literal, Operand
from spile._impl.trace.basic import add_any, instantiate_zeros, reshape_p
from spile._impl.trace.core import Value, on_behalf_of
from spile._impl.trace.rules import UndefinedPrimal, Zero, is_undefined_primal, primitive_transposes
from spile._impl.trace.varying import pvary, pvary_p
from spile._impl.transforms.forms import Staged, cached_form, call_jaxpr, stage
from spile._impl.transforms.jvp import nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, cut, merge, others, union
from spile._impl.transforms.partial_eval import save_everything, split_jaxpr

_VIEWS = frozenset({reshape_p, pvary_p})


def linear_mask(args: Iterable[Value]) -> Mask:
    return tuple(map(is_undefined_primal, args))


def fill_zeros(nonzero: Mask, values: Iterable[Value], avals: Iterable[ShapedArray]) -> list[Value]:
    """Spread `values` over the true places of `nonzero`, with a `Zero` in each other."""
    return merge(nonzero, values, (Zero(a.to_tangent_aval()) for a in others(avals, nonzero)))


def backward_pass(
    closed: ClosedJaxpr,
    linear: Mask,
    residuals: Sequence[Value],
    cotangents: Sequence[Value],
    running_sums: Mapping[int, Value] | None = None,
) -> list[Value]:
    """The cotangent, or `Zero`, of each linear input. The other inputs are `residuals`.

    Every equation must depend on a linear input, as in the late half of a split, or be a view of a
    residual. Cotangents are added onto `running_sums`, which is keyed by input position.
    """
    jaxpr, is_checked = closed.jaxpr, bool(active_checks())
    known: dict[Operand, Value] = dict(zip(others(jaxpr.invars, linear), residuals, strict=True))
    sums: dict[Operand, Value] = {jaxpr.invars[i]: x for i, x in (running_sums or {}).items()}

    def read(operand: Operand) -> Value:
        if type(operand) is Literal:
            return operand.val
        return known[operand] if operand in known else UndefinedPrimal(operand.aval)

    def take(var: Operand) -> Value:
        if var not in sums:
            return Zero(var.aval.to_tangent_aval())
        return pvary(sums.pop(var), var.aval.varying)

    def accumulate(operands: Sequence[Operand], terms: Sequence[Value]) -> None:
        for operand, term in zip(operands, terms, strict=True):
            if term is None or type(term) is Zero or type(operand) is Literal or operand in known:
                continue
            sums[operand] = add_any(sums[operand], term) if operand in sums else term

    for eqn in jaxpr.eqns:
        if eqn.primitive in _VIEWS and eqn.invars[0] in known:
            known[eqn.outvars[0]] = eqn.primitive.bind(known[eqn.invars[0]], **eqn.params)
    accumulate(jaxpr.outvars, cotangents)
    for eqn in reversed(jaxpr.eqns):
        primitive = eqn.primitive
        # A backward rule of the user's may give something for cotangents that are all zero.
        if not (eqn.effects or primitive.only_transposed or any(v in sums for v in eqn.outvars)):
            continue
        rule = primitive_transposes.get(primitive)
        if rule is None:
            problem = f"Transpose rule for '{primitive.name}' not implemented: it is not linear."
            fix = "Tangents, in a custom_jvp rule or linear_transpose, may only be used linearly."
            raise NotImplementedError(explain(problem, fix))
        incoming = (
            list(map(take, eqn.outvars)) if primitive.multiple_results else take(*eqn.outvars)
        )
        eqn = eqn.replace(scope=BACKWARD + eqn.scope) if is_checked else eqn
        terms = on_behalf_of(eqn, rule, (incoming, *map(read, eqn.invars)), eqn.params)
        if terms is not Zero:
            on_behalf_of(eqn, accumulate, (eqn.invars, terms), {})
    return [take(var) for var in chosen(jaxpr.invars, linear)]


@cached_form
def transpose_jaxpr(
    closed: ClosedJaxpr, linear: Mask, nonzero: Mask, instantiate: Mask, recompute: bool = False
) -> tuple[Staged, Mask]:
    """A jaxpr from the other inputs and the nonzero cotangents to those of the linear inputs.

    Also tells which of the latter it returns: at least `instantiate`. With `recompute`, `closed`
    may have equations that are not linear, which are run first.
    """
    nonzero_in: list[bool] = []

    def transposed(*args: Value) -> list[Value]:
        residuals, given = cut(args, linear.count(False))
        late, late_linear = closed, linear
        if recompute:
            known, late, _ = split_jaxpr(closed, linear, (True,) * len(nonzero), save_everything)
            residuals = call_jaxpr(known, *residuals)
            late_linear = (False,) * len(residuals) + (True,) * sum(linear)
        incoming = fill_zeros(nonzero, given, closed.out_avals)
        results = backward_pass(late, late_linear, residuals, incoming)
        nonzero_in.extend(union(nonzero_mask(results), instantiate))
        return [instantiate_zeros(x) for x in chosen(results, nonzero_in)]

    staged = stage(transposed, others(closed.in_avals, linear) + chosen(closed.out_avals, nonzero))
    return staged, tuple(nonzero_in)


def spread_cotangents(linear: Mask, nonzero: Mask, values: Iterable[Value]) -> list[Value]:
    """What a transpose rule returns, given the nonzero cotangents of its linear operands."""
    of_linear = merge(nonzero, values, [None] * len(nonzero))
    return merge(linear, of_linear, [None] * len(linear))
