"""Turns a `shard_map` into plain code on whole arrays, which needs no team of threads.

The body is cut into phases at its collectives. Each phase becomes a map over the devices, which the
compiler shares among the pool's threads, and each collective becomes the array operation that it is
under `vmap`. A device's own loops and branches stay within a phase, so they never run in lockstep.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from spile._impl.base.placement.devices import on_each_device
from spile._impl.base.placement.meshes import Split
from spile._impl.ir.avals import get_aval, mapped_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Operand, Var
from spile._impl.ops.calls.call import inline
from spile._impl.ops.calls.execution import compile_by_structure
from spile._impl.ops.control.scan import bind_scan, scan_p
from spile._impl.ops.parallel.collectives import COLLECTIVES
from spile._impl.ops.parallel.launch import Region, for_one_device, local_team
from spile._impl.ops.placement import names_a_place
from spile._impl.ops.shape import index_in_dim
from spile._impl.trace.basic import batch_at, move_axis, reshape, transpose
from spile._impl.trace.core import Value, to_array, using_trace
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.rules import AxisData
from spile._impl.trace.staging import new_equation
from spile._impl.transforms.batching import axes_at, batch_call, batched_mask
from spile._impl.transforms.dce import prune_closed
from spile._impl.transforms.forms import call_jaxpr, equation_has, jaxpr_has, stage
from spile._impl.transforms.masks import Mask, chosen, others


def needs_team(region: Region) -> bool:
    """Whether each device must be a thread, with a program of its own."""
    return region.mesh.is_multi_process or jaxpr_has(region.jaxpr, _needs_thread)


def _needs_thread(eqn: Equation) -> bool:
    """Whether it sees which device runs it, or lets the devices disagree on when they meet."""
    declared = eqn.primitive
    if eqn.effects or declared.is_region or not declared.is_builtin or names_a_place(eqn):
        return True
    if declared is scan_p or declared.is_call or declared in COLLECTIVES:
        return False
    return _communicates(eqn) if any(eqn.subjaxprs()) else not declared.speculable


def _is_collective(eqn: Equation) -> bool:
    return eqn.primitive in COLLECTIVES


def _communicates(eqn: Equation) -> bool:
    return equation_has(eqn, _is_collective)


def run_in_phases(region: Region, *args: Value) -> list[Value]:
    local_team(region, 1)  # It refuses devices that cannot run this.
    body = _in_phases(for_one_device(region.jaxpr, {}, 1))

    def over(names: Sequence[Hashable], *blocks: Value) -> list[Value]:
        if not names:
            return call_jaxpr(body, *blocks)
        name, size = names[0], region.mesh.shape[names[0]]
        axes = axes_at(name in _names_in(split) for split in region.in_splits)
        inner = functools.partial(over, names[1:])
        results, found = batch_call(inner, AxisData(name, size), blocks, axes)
        return [
            batch_at(x, axis, size, 0)
            if name in _names_in(split)
            else (x if axis is None else index_in_dim(x, 0, axis, keepdims=False))
            for x, axis, split in zip(results, found, region.out_splits, strict=True)
        ]

    blocks = [_as_blocks(region, *pair) for pair in zip(args, region.in_splits, strict=True)]
    results = over(region.manual, *blocks)
    return [_as_whole(region, *pair) for pair in zip(results, region.out_splits, strict=True)]


class PhasedLauncher:
    """Runs a region that needs no team, outside `jit`."""

    def __init__(self, region: Region) -> None:
        avals = list(map(region.whole, region.jaxpr.in_avals, region.in_splits))
        with using_trace(eager_trace), on_each_device():
            staged = stage(functools.partial(run_in_phases, region), avals)
            self.program = compile_by_structure(staged.jaxpr, region.name)
        self.consts = staged.consts

    def __call__(self, *args: Value) -> list[Value]:
        return list(self.program(*map(to_array, (*self.consts, *args))))


def _names_in(split: Split) -> list[Hashable]:
    return [name for names in split for name in names]


def _devices_first(region: Region, split: Split) -> list[int]:
    """With each axis cut into the mesh's axes and a block's, the order that puts the mesh first."""
    ranks = [
        rank for names in split for rank in (*map(region.manual.index, names), len(region.manual))
    ]
    return sorted(range(len(ranks)), key=ranks.__getitem__)


def _as_blocks(region: Region, x: Value, split: Split) -> Value:
    shape = []
    for size, names in zip(get_aval(x).shape, split, strict=True):
        shape += [*[region.mesh.shape[name] for name in names], size // region.mesh.count(names)]
    return transpose(reshape(x, shape), _devices_first(region, split))


def _as_whole(region: Region, x: Value, split: Split) -> Value:
    order, block = _devices_first(region, split), get_aval(x).shape[len(_names_in(split)) :]
    shape = [size * region.mesh.count(names) for size, names in zip(block, split, strict=True)]
    return reshape(transpose(x, sorted(range(len(order)), key=order.__getitem__)), shape)


def _in_phases(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The jaxpr as few phases as its dependences allow, with what communicates between them."""
    phases = defaultdict[int, list[Equation]](list)
    meetings = defaultdict[int, list[Equation]](list)  # Each follows the phase of its number.
    ready: dict[Operand, int] = {}
    for eqn in closed.eqns:
        number = max([ready.get(x, 0) for x in eqn.invars], default=0)
        if _communicates(eqn):
            number -= not eqn.invars
            params = {
                key: _in_phases(x) if type(x) is ClosedJaxpr else x for key, x in eqn.params.items()
            }
            meetings[number].append(eqn.replace(params=params))
            number += 1
        else:
            phases[number].append(eqn)
        ready.update(dict.fromkeys(eqn.outvars, number))
    needed, eqns = set(closed.jaxpr.outvars), list[Equation]()
    for number in sorted({*phases, *meetings}, reverse=True):
        eqns += reversed(meetings[number])
        needed.update(x for eqn in meetings[number] for x in eqn.invars)
        made = dict.fromkeys(var for eqn in phases[number] for var in eqn.outvars)
        read = [x for eqn in phases[number] for x in eqn.invars if type(x) is Var and x not in made]
        if results := [var for var in made if var in needed]:
            phase = ClosedJaxpr(Jaxpr((), list(dict.fromkeys(read)), results, phases[number]))
            call = new_equation(phase_p, phase.jaxpr.invars, {"jaxpr": phase})
            eqns.append(call.replace(outvars=results))
            needed.update(read)
    return ClosedJaxpr(Jaxpr((), closed.jaxpr.invars, closed.jaxpr.outvars, eqns[::-1]))


def _depend_on(closed: ClosedJaxpr, inputs: Mask) -> Mask:
    found: set[Operand] = set(chosen(closed.jaxpr.invars, inputs))
    for eqn in closed.eqns:
        if not found.isdisjoint(eqn.invars):
            found.update(eqn.outvars)
    return tuple(x in found for x in closed.jaxpr.outvars)


@primitive("phase")
class phase_p(Rules):
    """A call that `vmap` turns into a loop over the batch. Only the compiler ever sees one."""

    multiple_results = True
    expand = impl = inline

    def result_type(*avals, jaxpr):
        return jaxpr.out_avals

    def fancy_batch(axis_data, args, axes, *, jaxpr):
        is_mapped = batched_mask(axes)
        differs = _depend_on(jaxpr, is_mapped)
        shared, used = prune_closed(jaxpr, tuple(not flag for flag in differs))
        same = iter(phase_p.bind(*chosen(args, used), jaxpr=shared))
        own = iter(_map_phase(axis_data, args, axes, jaxpr, differs) if any(differs) else ())
        return [next(own if flag else same) for flag in differs], axes_at(differs)


def _map_phase(
    axis_data: AxisData, args: Any, axes: Any, jaxpr: ClosedJaxpr, wanted: Mask
) -> list[Value]:
    """The loop is a phase again, for the next axis of the mesh."""
    is_mapped = batched_mask(axes)

    def loop(*operands: Value) -> list[Value]:
        rows = [move_axis(x, axis, 0) for x, axis in chosen(zip(operands, axes), is_mapped)]

        def step(*row: Value) -> list[Value]:
            own, shared = iter(row), iter(others(operands, is_mapped))
            given = [next(own if flag else shared) for flag in is_mapped]
            return chosen(call_jaxpr(jaxpr, *given), wanted)

        body = stage(step, [mapped_aval(axis_data.size, 0, get_aval(x)) for x in rows])
        options = {"length": axis_data.size, "reverse": False, "unroll": 1, "over_devices": True}
        return bind_scan(body, rows, 0, 0, **options)

    staged = stage(loop, [get_aval(x) for x in args])
    return list(phase_p.bind(*staged.consts, *args, jaxpr=staged.jaxpr))
