"""The shard_map primitive: a jaxpr that each device runs on its own block of every operand."""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spile._impl.base.placement.meshes import Mesh, Split, spec_of
from spile._impl.base.placement.shardings import NamedSharding, placement
from spile._impl.ir.avals import ShapedArray, Varying, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Var
from spile._impl.ops.callbacks.host import call_host
from spile._impl.ops.calls.call import require_types, unless_idle
from spile._impl.ops.elementwise import div
from spile._impl.ops.parallel.collectives import psum_over
from spile._impl.ops.parallel.launch import (
    Launcher,
    Region,
)
from spile._impl.ops.parallel.phases import PhasedLauncher, needs_team, run_in_phases
from spile._impl.ops.placement import with_placements
from spile._impl.trace.basic import inserted, reshape
from spile._impl.trace.core import NamedAxis, Value, literal, using_trace
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.native import with_axes
from spile._impl.trace.rules import AxisData
from spile._impl.transforms import retype
from spile._impl.transforms.batching import Axis, batch_jaxpr, register_nested_batcher
from spile._impl.transforms.dce import prune_closed
from spile._impl.transforms.forms import Staged, cached_form, call_jaxpr, rebuild, stage
from spile._impl.transforms.guard import guard_jaxpr
from spile._impl.transforms.jvp import deinterleave, interleave, jvp_jaxpr, nonzero_mask
from spile._impl.transforms.masks import Mask, chosen, cut, others
from spile._impl.transforms.partial_eval import Halves, Policy, forward_residuals, split_jaxpr
from spile._impl.transforms.transpose import linear_mask, spread_cotangents, transpose_jaxpr


def inside(mesh: Mesh, manual: Sequence[Any], checked: bool) -> using_trace:
    """A block in which what is staged has these mesh axes in scope. Nothing may be bound in it."""
    return with_axes(tuple(NamedAxis(name, mesh.shape[name], mesh, checked) for name in manual))


def _inside(region: Region) -> using_trace:
    return inside(region.mesh, region.manual, region.checked)


def unsplit(aval: ShapedArray) -> Split:
    return ((),) * aval.ndim


def varying_under(split: Split, checked: bool) -> Varying:
    return frozenset(name for names in split for name in names if checked)


def _fitted(region: Region, outer: Sequence[Varying] | None = None) -> Region:
    """The region with a body whose types vary over exactly the axes that the splits name."""
    own_in, own_out = (
        [varying_under(s, region.checked) for s in splits]
        for splits in (region.in_splits, region.out_splits)
    )
    inputs = retype.joined(retype.varying(region.jaxpr.in_avals), own_in, outer or own_in)
    with _inside(region):
        return region._replace(jaxpr=retype.retype(region.jaxpr, inputs, tuple(own_out)))


def bind_region(region: Region, consts: Sequence[Value], args: Sequence[Value]) -> list[Value]:
    """`consts` are the leading inputs of the body, which `in_splits` leaves out."""
    shared = [unsplit(get_aval(x)) for x in consts]
    region = region._replace(in_splits=(*shared, *region.in_splits))
    return shard_map_p.bind(*consts, *args, **_fitted(region)._asdict())


def _rebind(
    region: Region,
    staged: Staged,
    args: Sequence[Value],
    ins: Sequence[Split],
    outs: Sequence[Split],
) -> list[Value]:
    derived = region._replace(jaxpr=staged.jaxpr, in_splits=tuple(ins), out_splits=tuple(outs))
    return bind_region(derived, staged.consts, args)


def _jvp(primals: Any, tangents: Any, **params: Any) -> Any:
    region, nonzero = Region(**params), nonzero_mask(tangents)
    with _inside(region):
        staged, nonzero_out = jvp_jaxpr(region.jaxpr, nonzero, (False,) * len(region.out_splits))
    ins = interleave(region.in_splits, region.in_splits, nonzero)
    outs = interleave(region.out_splits, region.out_splits, nonzero_out)
    return deinterleave(
        _rebind(region, staged, interleave(primals, tangents, nonzero), ins, outs), nonzero_out
    )


def _batch(axis_data: AxisData, args: Any, axes: Any, **params: Any) -> Any:
    region = Region(**params)
    with _inside(region):
        staged, out_axes = batch_jaxpr(region.jaxpr, axis_data, axes)

    def widened(splits: Sequence[Split], axes: Sequence[Axis]) -> list[Split]:
        return [
            s if axis is None else inserted(s, axis, ())
            for s, axis in zip(splits, axes, strict=True)
        ]

    ins, outs = widened(region.in_splits, axes), widened(region.out_splits, out_axes)
    return _rebind(region, staged, args, ins, outs), out_axes


@cached_form
def _transposed(
    jaxpr: ClosedJaxpr, region: Region, linear: Mask, nonzero: Mask
) -> tuple[Staged, Mask]:
    staged, nonzero_in = transpose_jaxpr(jaxpr, linear, nonzero, (False,) * sum(linear))
    if region.checked:
        return staged, nonzero_in

    # Without types, a result that the devices share counts as their mean.
    def share(x: Value, split: Split) -> Value:
        count = region.mesh.count(region.unmentioned(split))
        return x if count == 1 else div(x, literal(count, get_aval(x).dtype, True))

    def transposed(*args: Value) -> list[Value]:
        residuals, cotangents = cut(args, linear.count(False))
        results = staged(*residuals, *map(share, cotangents, chosen(region.out_splits, nonzero)))
        splits = chosen(chosen(region.in_splits, linear), nonzero_in)
        return [
            psum_over(x, region.unmentioned(split))
            for x, split in zip(results, splits, strict=True)
        ]

    return stage(transposed, staged.jaxpr.in_avals[len(staged.consts) :]), nonzero_in


def _transpose(cotangents: Any, *args: Value, **params: Any) -> Any:
    region, linear, nonzero = Region(**params), linear_mask(args), nonzero_mask(cotangents)
    with _inside(region):
        staged, nonzero_in = _transposed(region.jaxpr, region, linear, nonzero)
    ins = others(region.in_splits, linear) + chosen(region.out_splits, nonzero)
    outs = chosen(chosen(region.in_splits, linear), nonzero_in)
    results = _rebind(region, staged, others(args, linear) + chosen(cotangents, nonzero), ins, outs)
    return spread_cotangents(linear, nonzero_in, results)


@cached_form
def _stacking(known: ClosedJaxpr, count: int) -> ClosedJaxpr:
    """Give the results after the first `count` a leading axis, along which devices stack them."""

    def stacked(*args: Value) -> list[Value]:
        results, residuals = cut(call_jaxpr(known, *args), count)
        return results + [reshape(x, (1, *get_aval(x).shape)) for x in residuals]

    return stage(stacked, known.in_avals).jaxpr


@cached_form
def _unstacking(late: ClosedJaxpr, stacked: Mask) -> ClosedJaxpr:
    avals = late.in_avals
    given = [a.update((1, *a.shape)) if flag else a for a, flag in zip(avals, stacked, strict=True)]
    return stage(
        lambda *args: call_jaxpr(late, *map(reshape, args, [a.shape for a in avals])), given
    ).jaxpr


def _split(eqn: Equation, unknown: Mask, policy: Policy) -> Halves:
    region, late_mask = Region(**eqn.params), policy.late(unknown)
    with _inside(region):
        split = split_jaxpr(region.jaxpr, unknown, (False,) * len(eqn.outvars), policy)
        count, known_in = split.num_known_outputs, others(eqn.invars, unknown)
        known, sources = forward_residuals(split.known, count, range(0), range(count))
        is_stacked = [source >= len(known_in) for source in sources] + [False] * sum(late_mask)
        residuals, known = known.out_avals[count:], _stacking(known, count)
        late = _unstacking(split.late, tuple(is_stacked))

    in_splits, out_splits = (
        others(region.in_splits, unknown),
        others(region.out_splits, split.unknown_out),
    )
    for aval in residuals:
        names = tuple(name for name in region.manual if name in aval.varying or not region.checked)
        out_splits.append((names, *unsplit(aval)))
    known_out = others(eqn.outvars, split.unknown_out)
    known_out += map(Var, map(region.whole, known.out_avals[count:], out_splits[count:]))
    early = rebuild(
        eqn,
        known_in,
        known_out,
        jaxpr=known,
        in_splits=tuple(in_splits),
        out_splits=tuple(out_splits),
    )

    available = list(zip([*known_in, *known_out], in_splits + out_splits, strict=True))
    operands = [available[i] for i in sources] + chosen(
        zip(eqn.invars, region.in_splits, strict=True), late_mask
    )
    kept = policy.late(split.unknown_out)
    splits = {
        "in_splits": tuple(s for _, s in operands),
        "out_splits": tuple(chosen(region.out_splits, kept)),
    }
    rest = rebuild(eqn, [x for x, _ in operands], chosen(eqn.outvars, kept), jaxpr=late, **splits)
    return Halves(unless_idle(early), unless_idle(rest), split.unknown_out)


def _prune(eqn: Equation, used: Mask) -> Equation:
    region = Region(**eqn.params)
    jaxpr, used_in = prune_closed(region.jaxpr, used)
    splits = {
        "in_splits": tuple(chosen(region.in_splits, used_in)),
        "out_splits": tuple(chosen(region.out_splits, used)),
    }
    return rebuild(
        eqn, chosen(eqn.invars, used_in), chosen(eqn.outvars, used), jaxpr=jaxpr, **splits
    )


@cached_form
def _launcher_of(jaxpr: ClosedJaxpr, *rest: Any) -> Any:
    region = Region(jaxpr, *rest)
    if not needs_team(region):
        return PhasedLauncher(region)
    if not region.mesh.is_multi_process:
        return Launcher(region)
    from spile._impl.ops.parallel.processes.launch import ProcessLauncher  # Seldom needed.

    return ProcessLauncher(region, None)


@primitive("shard_map")
class shard_map_p(Rules):
    """See `Region` for the parameters."""

    multiple_results = True
    is_region = True
    speculable = False
    jvp, transpose, split, prune = _jvp, _transpose, _split, _prune

    def result_type(*avals, **params):
        region = Region(**params)
        require_types(
            "The operands of shard_map",
            avals,
            list(map(region.whole, region.jaxpr.in_avals, region.in_splits)),
        )
        return list(map(region.whole, region.jaxpr.out_avals, region.out_splits))

    def effects(*avals, jaxpr, **_):
        return jaxpr.effects

    def place(operands, *, out_splits, **params):
        mesh = Region(out_splits=out_splits, **params).layout
        return [placement(NamedSharding(mesh, spec_of(split)), True) for split in out_splits]

    def impl(*args, **params):
        if params["mesh"].is_multi_process:
            from spile._impl.ops.parallel.processes.divided import run_region

            return run_region(Region(**params), args)
        return with_placements(
            _launcher_of(*Region(**params))(*args), shard_map_p.place((), **params)
        )

    def expand(*args, **params):
        if not needs_team(Region(**params)):
            return run_in_phases(Region(**params), *args)
        launcher = _launcher_of(*Region(**params))
        return call_host(launcher, args, launcher.out_avals, is_pure=not params["jaxpr"].effects)

    def vary(args, params):
        region = _fitted(Region(**params), retype.varying(map(get_aval, args)))
        wholes = map(region.whole, region.jaxpr.in_avals, region.in_splits)
        return retype.raise_operands(args, retype.varying(wholes)), region._asdict()

    def guard(live, *args, **params):
        region = Region(**params)
        with _inside(region):
            guarded = region._replace(jaxpr=guard_jaxpr(region.jaxpr))
        return bind_region(guarded, [live], args)


register_nested_batcher(shard_map_p, _batch)
