"""Running a jaxpr so that its checks become a result. Each rule gives `(error, results)`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import spile.numpy as jnp
from spile._impl.base import dtypes
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Literal, Operand
from spile._impl.ops.calls.custom import custom_jvp_call_p, custom_vjp_call_p
from spile._impl.ops.compare import select
from spile._impl.ops.control.cond import bind_cond, cond_p
from spile._impl.ops.control.scan import bind_scan, scan_p
from spile._impl.ops.control.sized import sized_call_p
from spile._impl.ops.control.while_ import bind_while, while_p
from spile._impl.ops.elementwise import stop_gradient
from spile._impl.ops.parallel.launch import Region
from spile._impl.ops.parallel.shard_map import bind_region, inside, shard_map_p, unsplit
from spile._impl.trace.basic import zeros
from spile._impl.trace.core import Value, literal, on_behalf_of, to_array
from spile._impl.trace.rules import zero_tangent
from spile._impl.transforms.forms import Staged, cached_form, call_jaxpr, stage
from spile._impl.transforms.jvp import nonzero_mask
from spile._impl.transforms.masks import chosen, cut, merge, others
from spile._impl.transforms.transpose import fill_zeros
from spile.experimental._checkify.automatic import Categories, Suspicion, suspicions
from spile.experimental._checkify.errors import (
    CHECKS,
    Error,
    FailedCheckError,
    NaNError,
    Site,
    check_p,
    first_failure,
)

Values = Sequence[Value]
Outcome = tuple[Error, Values]


class _Failures:
    """The checks of one run, in order. The first to fail decides the code."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        self.code: Value = literal(0, dtypes.int32)
        self.payloads: list[Value] = []

    def add(self, error: Error) -> None:
        (code, *payloads), sites = error.tree_flatten()
        if self.sites and sites:
            is_first = (self.code == 0) & (code != 0)
            self.code = select(is_first, code + len(self.sites), self.code)
        elif sites:
            self.code = to_array(code)
        self.sites += sites
        self.payloads += payloads

    def error(self) -> Error:
        return Error(tuple(self.sites), self.code, self.payloads)


def run_checked(closed: ClosedJaxpr, categories: Categories, args: Values) -> Outcome:
    """The equations of one of the user's expressions are judged together, since a library function
    may make a NaN that it then discards.
    """
    jaxpr, failures = closed.jaxpr, _Failures()
    env: dict[Operand, Value] = dict(zip(jaxpr.invars, args, strict=True))
    expressions = [list(run) for _, run in itertools.groupby(jaxpr.eqns, lambda e: e.location)]
    last_read = {x: k for k, run in enumerate(expressions) for eqn in run for x in eqn.invars}
    last_read |= dict.fromkeys(jaxpr.outvars, len(expressions))

    def read(operands: Sequence[Operand]) -> list[Value]:
        return [x.val if type(x) is Literal else env[x] for x in operands]

    for position, expression in enumerate(expressions):
        found: list[Error | Suspicion] = []
        for eqn in expression:
            results = on_behalf_of(
                eqn, _run_equation, (eqn, categories, read(eqn.invars), found), {}
            )
            env.update(zip(eqn.outvars, results, strict=True))
        leaving = [
            env[x] for eqn in expression for x in eqn.outvars if last_read.get(x) != position
        ]
        on_behalf_of(expression[-1], _judge, (found, leaving, failures), {})
    return failures.error(), read(jaxpr.outvars)


def _run_equation(
    eqn: Equation, categories: Categories, args: Values, found: list[Error | Suspicion]
) -> Values:
    primitive, rule = eqn.primitive, _rule_for(eqn)
    if rule is not None and (CHECKS in eqn.effects or categories - {FailedCheckError}):
        error, results = rule(eqn, categories, *args, **eqn.params)
        found.append(error)
        return results
    results = primitive.bind(*args, **primitive.get_bind_params(eqn.params))
    results = results if primitive.multiple_results else [results]
    found.extend(suspicions(eqn, args, results, categories))
    return results


def _judge(found: Sequence[Error | Suspicion], leaving: Values, failures: _Failures) -> None:
    @functools.cache
    def shows(is_nan: bool) -> Value:
        if not leaving or any(get_aval(x).dtype not in dtypes.INEXACT for x in leaving):
            return True  # What went wrong may have been compared or converted since.
        marks = [jnp.isnan(x) if is_nan else ~jnp.isfinite(x) for x in leaving]
        return functools.reduce(jnp.logical_or, map(jnp.any, marks))

    for item in found:
        if isinstance(item, Suspicion):
            site, failed, payload, is_numerical = item
            failed = failed & shows(site.category is NaNError) if is_numerical else failed
            item = Error((site,), failed.astype(dtypes.int32), payload)
        failures.add(item)


@cached_form
def _checked(closed: ClosedJaxpr, categories: Categories) -> tuple[Staged, tuple[Site, ...]]:
    """The jaxpr with the leaves of its error after its results, and the error's sites."""
    sites: list[Site] = []

    def run(*args: Value) -> Values:
        error, results = run_checked(closed, categories, args)
        sites.extend(error._sites)
        return [*results, *_leaves(error)]

    return stage(run, closed.in_avals), tuple(sites)


def _leaves(error: Error) -> list[Value]:
    return list(error.tree_flatten()[0])


def _outcome(sites: tuple[Site, ...], values: Values, count: int) -> Outcome:
    return Error.tree_unflatten(sites, values[count:]), values[:count]


def _earlier(old: Values, new: Values) -> list[Value]:
    """Of the leaves of two errors with the same sites, the old unless that holds no failure."""
    return [select(old[0] != 0, *pair) for pair in zip(old, new, strict=True)]


def _blank(staged: Staged, count: int) -> list[Value]:
    """The leaves of an error without a failure, which follow `count` results."""
    return [zeros(aval) for aval in staged.jaxpr.out_avals[count:]]


def _avals(values: Values) -> list[ShapedArray]:
    return [get_aval(x) for x in values]


def _check(_: Equation, categories: Categories, *leaves: Value, sites: Any, debug: bool) -> Outcome:
    (code, *payloads), sites = first_failure(Error.tree_unflatten(sites, leaves)).tree_flatten()
    if categories.isdisjoint(site.category for site in sites):
        return _Failures().error(), []
    for number, site in enumerate(sites, 1):
        code = code if site.category in categories else select(code == number, 0, code)
    return Error(sites, code, [stop_gradient(x) for x in payloads]), []


def _call(
    eqn: Equation, categories: Categories, *args: Value, jaxpr: Any, **params: Any
) -> Outcome:
    staged, sites = _checked(jaxpr, categories)
    own, args = cut(args, len(args) - len(jaxpr.in_avals))  # type: ignore[assignment]
    values = eqn.primitive.bind(*own, *staged.consts, *args, jaxpr=staged.jaxpr, **params)
    return _outcome(sites, values, len(eqn.outvars))


def _cond(eqn: Equation, categories: Categories, index: Value, *args: Value, branches: Any) -> Any:
    forms, count = [_checked(branch, categories) for branch in branches], len(eqn.outvars)

    def run(taken: int, *args: Value) -> Values:
        failures, values = _Failures(), forms[taken][0](*args)
        for k, (staged, sites) in enumerate(forms):
            leaves = values[count:] if k == taken else _blank(staged, count)
            failures.add(Error.tree_unflatten(sites, leaves))
        return [*values[:count], *_leaves(failures.error())]

    staged = [stage(functools.partial(run, k), branches[0].in_avals) for k in range(len(forms))]
    sites = tuple(site for _, sites in forms for site in sites)
    return _outcome(sites, bind_cond(index, staged, args), count)


def _scan(
    eqn: Equation,
    categories: Categories,
    *args: Value,
    jaxpr: ClosedJaxpr,
    num_consts: int,
    num_carry: int,
    **params: Any,
) -> Outcome:
    (body, sites), count = _checked(jaxpr, categories), len(eqn.outvars)
    consts, blank = args[:num_consts], _blank(body, count)

    def step(*state: Value) -> Values:
        old, rest = cut(state, len(blank))
        results, new = cut(body(*consts, *rest), count)
        return [*_earlier(old, new), *results]

    staged = stage(step, _avals(blank) + jaxpr.in_avals[num_consts:])
    values = bind_scan(staged, [*blank, *args[num_consts:]], 0, len(blank) + num_carry, **params)
    return Error.tree_unflatten(sites, values[: len(blank)]), values[len(blank) :]


def _while(eqn: Equation, categories: Categories, *args: Value, **params: Any) -> Outcome:
    """The test moves to the end of the body, since only the body can change the error."""
    test, body = params["cond_jaxpr"], params["body_jaxpr"]
    test_consts, body_consts, init = cut(args, params["cond_nconsts"], params["body_nconsts"])

    def step(live: Value, *carry: Value) -> Values:
        advanced = call_jaxpr(body, *body_consts, *carry)
        if live.ndim:  # The loop has been batched, and elements that have finished stand still.
            masks = [jnp.expand_dims(live, range(live.ndim, x.ndim)) for x in carry]
            advanced = list(
                map(select, map(jnp.broadcast_to, masks, map(jnp.shape, carry)), advanced, carry)
            )
        return [*call_jaxpr(test, *test_consts, *advanced), *advanced]

    failures = _Failures()
    before, live = run_checked(test, categories, [*test_consts, *init])
    failures.add(before)
    jaxpr, consts = stage(step, _avals([*live, *init]))
    (checked, sites), count = _checked(jaxpr, categories), len(init) + 1

    def checked_step(*state: Value) -> Values:
        carry, new = cut(checked(*consts, *state[:count]), count)
        return [*carry, *_earlier(state[count:], new)]

    start = [*live, *init, *_blank(checked, count)]
    goes_on = stage(lambda live, *_: [jnp.any(live)], _avals(start))
    values = bind_while(goes_on, stage(checked_step, _avals(start)), start)
    failures.add(Error.tree_unflatten(sites, values[count:]))
    return failures.error(), values[1:count]


def _shard_map(eqn: Equation, categories: Categories, *args: Value, **params: Any) -> Outcome:
    region, count = Region(**params), len(eqn.outvars)
    with inside(region.mesh, region.manual, region.checked):
        checked, sites = _checked(region.jaxpr, categories)

        def stacking(*args: Value) -> Values:
            results, leaves = cut(checked(*args), count)
            return [*results, *[jnp.expand_dims(x, 0) for x in leaves]]

        jaxpr, consts = stage(stacking, region.jaxpr.in_avals)
    stacked = [(region.manual, *unsplit(aval)) for aval in checked.jaxpr.out_avals[count:]]
    region = region._replace(jaxpr=jaxpr, out_splits=(*region.out_splits, *stacked))
    error, results = _outcome(sites, bind_region(region, consts, args), count)
    return first_failure(error), results


def _custom_derivative(
    eqn: Equation, categories: Categories, *args: Value, call_jaxpr: ClosedJaxpr, rule: Any
) -> Outcome:
    """Differentiated later, the call still has its rule, and the errors of the plain function."""
    (checked, sites), count = _checked(call_jaxpr, categories), len(eqn.outvars)

    def checked_rule(primals: Values, tangents: Values) -> tuple[Values, Values]:
        nonzero, nonzero_out = nonzero_mask(tangents), list[bool]()

        def flat_rule(*args: Value) -> Values:
            primals, given = cut(args, len(nonzero))
            absent = map(zero_tangent, others(primals, nonzero))
            results, derivatives = rule(primals, merge(nonzero, given, absent))
            nonzero_out.extend(nonzero_mask(derivatives))
            return [*results, *chosen(derivatives, nonzero_out)]

        args = [*primals, *chosen(tangents, nonzero)]
        jaxpr, consts = stage(flat_rule, _avals(args))
        results, derivatives = cut(run_checked(jaxpr, frozenset(), [*consts, *args])[1], count)
        leaves = checked(*map(stop_gradient, primals))[count:] if sites else _blank(checked, count)
        derivatives = fill_zeros(tuple(nonzero_out), derivatives, _avals(results))
        return [*results, *leaves], [*derivatives, *map(zero_tangent, leaves)]

    return _outcome(sites, eqn.primitive.bind(*args, call_jaxpr=checked, rule=checked_rule), count)


def _expansion(eqn: Equation, categories: Categories, *args: Value, **params: Any) -> Outcome:
    jaxpr, consts = stage(functools.partial(eqn.primitive.expand, **params), _avals(args))
    return run_checked(jaxpr, categories, [*consts, *args])


_RULES: dict[Any, Callable[..., Outcome]] = {
    check_p: _check,
    cond_p: _cond,
    scan_p: _scan,
    while_p: _while,
    shard_map_p: _shard_map,
    custom_jvp_call_p: _custom_derivative,
    custom_vjp_call_p: _custom_derivative,
}


def _rule_for(eqn: Equation) -> Callable[..., Outcome] | None:
    primitive = eqn.primitive
    if primitive.is_call or primitive is sized_call_p:
        return _call
    # Anything else with checks inside is opened, and loses its own rules.
    is_opened = CHECKS in eqn.effects and primitive.expand is not None
    return _RULES.get(primitive, _expansion if is_opened else None)
