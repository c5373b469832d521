"""From the body of a `shard_map` to a program that each device runs, and running it.

A `shard_map` inside that body is not launched again. The team is made larger, the outer body is
repeated on the extra devices, and the inner one becomes a slice, its own body and a gather.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.placement import meshes
from spile._impl.base.placement.devices import Device, on_each_device
from spile._impl.base.placement.meshes import AxisNames, Mesh, Split
from spile._impl.base.placement.shardings import require_local_device
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Literal, Operand, Var
from spile._impl.ops.calls.call import closed_call_p
from spile._impl.ops.calls.execution import compile_by_structure
from spile._impl.ops.elementwise import add, mul
from spile._impl.ops.indexing import gather
from spile._impl.ops.parallel.collectives import COLLECTIVES, all_gather_p, axis_index_p
from spile._impl.ops.parallel.threads import run_on_devices
from spile._impl.ops.placement import uses_disk
from spile._impl.ops.shape import index_in_dim
from spile._impl.trace.basic import move_axis, reshape
from spile._impl.trace.core import Value, literal, to_array, using_trace
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.varying import pvary_p
from spile._impl.transforms.forms import cached_form, call_jaxpr, rebuild, stage
from spile._native import Team, adopt

Links = dict[Hashable, dict[str, Any]]  # For each axis in scope, the parameters of its collectives.


class Region(NamedTuple):
    """The parameters of a `shard_map`. Its body sees the mesh axes that are `manual`."""

    jaxpr: ClosedJaxpr
    mesh: Mesh
    manual: AxisNames
    in_splits: tuple[Split, ...]
    out_splits: tuple[Split, ...]
    checked: bool
    name: str

    def unmentioned(self, split: Split) -> AxisNames:
        return tuple(name for name in self.manual if not any(name in names for names in split))

    @property
    def layout(self) -> Mesh:
        """The devices over which operands and results lie. A `pmap` takes this process's alone."""
        is_local = self.name == "pmap" and self.mesh.is_multi_process
        return self.mesh.local_mesh if is_local else self.mesh

    def whole(self, block: ShapedArray, split: Split) -> ShapedArray:
        count = self.layout.count
        shape = [size * count(names) for size, names in zip(block.shape, split, strict=True)]
        return block.update(shape, varying=block.varying.difference(self.manual))

    def links(self, room: int) -> Links:
        """The axes, laid out over `room` consecutive ranks with the last one varying fastest."""
        links = {}
        for name in self.manual:
            room //= self.mesh.shape[name]
            links[name] = {"axis": name, "size": self.mesh.shape[name], "stride": room}
        return links


def is_region(eqn: Equation) -> bool:
    return eqn.primitive.is_region


def spans_processes(eqn: Equation) -> bool:
    return is_region(eqn) and eqn.params["mesh"].is_multi_process


@cached_form
def devices_needed(closed: ClosedJaxpr) -> int:
    """How many devices it takes to run the regions that are nested in a jaxpr."""
    counts = []
    for eqn in closed.eqns:
        own = eqn.params["mesh"].count(eqn.params["manual"]) if is_region(eqn) else 1
        counts += [own * devices_needed(sub) for sub in eqn.subjaxprs()]
    return math.lcm(*counts)


def for_one_device(closed: ClosedJaxpr, links: Links, room: int) -> ClosedJaxpr:
    """The jaxpr with plain types, strides in its collectives, and its regions in place."""
    renamed: dict[Operand, Any] = {}

    def define(variables: Sequence[Var]) -> list[Var]:
        renamed.update((var, Var(var.aval.update(varying=frozenset()))) for var in variables)
        return [renamed[var] for var in variables]

    def read(operands: Sequence[Operand]) -> list[Operand]:
        return [x if type(x) is Literal else renamed[x] for x in operands]

    def convert(value: Any) -> Any:
        if type(value) is ClosedJaxpr:
            return for_one_device(value, links, room)
        return tuple(map(convert, value)) if type(value) is tuple else value

    invars, eqns = define(closed.jaxpr.invars), []
    for eqn in closed.eqns:
        operands, results = read(eqn.invars), define(eqn.outvars)
        if eqn.primitive is pvary_p:
            renamed[eqn.outvars[0]] = operands[0]
            continue
        if is_region(eqn):
            body = _in_place(Region(**eqn.params), [x.aval for x in operands], links, room)
            eqns.append(rebuild(eqn, operands, results, closed_call_p, jaxpr=body))
            continue
        params = {key: convert(value) for key, value in eqn.params.items()}
        if eqn.primitive in COLLECTIVES:
            params |= links.get(params["axis"], {})
            params |= {"checked": False} if "checked" in params else {}
        eqns.append(eqn.replace(invars=operands, outvars=results, params=params))
    return ClosedJaxpr(Jaxpr((), invars, read(closed.jaxpr.outvars), eqns))


def _in_place(region: Region, avals: Sequence[ShapedArray], outer: Links, room: int) -> ClosedJaxpr:
    links = region.links(room)
    body = for_one_device(region.jaxpr, outer | links, room // region.mesh.count(region.manual))

    def block_of(x: Value, split: Split, block: ShapedArray) -> Value:
        axes, starts = [axis for axis, names in enumerate(split) if names], []
        for axis in axes:
            step, terms = get_aval(x).shape[axis], []
            for name in split[axis]:
                step //= links[name]["size"]
                terms.append(
                    mul(
                        axis_index_p.bind(checked=False, **links[name]), literal(step, dtypes.int32)
                    )
                )
            starts.append(functools.reduce(add, terms))
        return gather(x, starts, axes, block.shape)

    def whole_of(x: Value, split: Split) -> Value:
        for name in () if region.checked else region.unmentioned(split):
            x = index_in_dim(all_gather_p.bind(x, **links[name]), 0, keepdims=False)
        for axis, names in enumerate(split):
            for name in reversed(names):
                shape = list(get_aval(x).shape)
                shape[axis] *= links[name]["size"]
                x = reshape(move_axis(all_gather_p.bind(x, **links[name]), 0, axis), shape)
        return x

    def run(*args: Value) -> list[Value]:
        results = call_jaxpr(body, *map(block_of, args, region.in_splits, body.in_avals))
        return list(map(whole_of, results, region.out_splits))

    return stage(run, avals).jaxpr


def device_grid(region: Region, copies: int) -> np.ndarray:
    """A row for each position on the manual axes, with at least `copies` along the others."""
    mesh = region.mesh
    require_local_device(region.name, mesh)
    order = [mesh.axis_names.index(name) for name in region.manual]
    order += [axis for axis in range(mesh.devices.ndim) if axis not in order]
    rows = mesh.devices.transpose(order).reshape(mesh.count(region.manual), -1)
    if rows.shape[1] < copies:
        problem = (
            f"With the maps inside it, this {region.name} needs {len(rows) * copies} devices, "
            f"and has {mesh.size}."
        )
        raise ValueError(explain(problem, "Give it a larger mesh, or use vmap inside."))
    return rows


def local_team(region: Region, copies: int) -> dict[int, Device]:
    """The devices that run the region, by rank."""
    devices = dict(enumerate(device_grid(region, copies)[:, :copies].flat))
    if accelerators := [x for x in devices.values() if x.is_accelerator]:
        problem = f"{region.name} cannot run on {accelerators[0]}."
        raise NotImplementedError(explain(problem, "Use jit on one device, or the CPU's."))
    return devices


class DeviceProgram:
    """What each device runs. `copies` consecutive ranks share a position on the manual axes."""

    def __init__(self, region: Region, copies: int) -> None:
        room = region.mesh.count(region.manual) * copies
        with using_trace(eager_trace), on_each_device():
            body = for_one_device(region.jaxpr, region.links(room), copies)
            self.executable = compile_by_structure(body, region.name).executable
        self.in_avals, self.out_avals, self.on_disk = body.in_avals, body.out_avals, uses_disk(body)


class Launcher:
    """Runs a region on whole arrays, with devices of this process."""

    def __init__(self, region: Region) -> None:
        copies, mesh = devices_needed(region.jaxpr), region.mesh
        self.devices = local_team(region, copies)
        self.copies, self.program = copies, (body := DeviceProgram(region, copies))
        self.in_avals = body.in_avals
        self.out_avals = list(map(region.whole, body.out_avals, region.out_splits))
        places = meshes.positions(mesh, region.manual)

        def indices(block: ShapedArray, split: Split) -> list[tuple[slice, ...]]:
            return [
                meshes.block_index(region.whole(block, split).shape, split, mesh, at)
                for at in places
            ]

        self.in_indices = list(map(indices, body.in_avals, region.in_splits))
        self.out_pieces = [
            [
                (member * copies, index)
                for member, index in enumerate(indices(block, split))
                if not any(places[member][name] for name in region.unmentioned(split))
            ]
            for block, split in zip(body.out_avals, region.out_splits, strict=True)
        ]

    def __call__(self, *args: Value) -> list[Value]:
        operands = list(zip(map(to_array, args), self.in_avals, self.in_indices, strict=True))

        def blocks(rank: int) -> tuple[Value, ...]:
            member = rank // self.copies
            return tuple(
                x if x.aval.shape == aval.shape else adopt(aval, x._value[indices[member]])
                for x, aval, indices in operands
            )

        team, program = Team(len(self.devices)), self.program
        by_rank = run_on_devices(program.executable, team, self.devices, blocks, program.on_disk)
        results = []
        for position, (aval, pieces) in enumerate(
            zip(self.out_avals, self.out_pieces, strict=True)
        ):
            if len(pieces) == 1:
                results.append(by_rank[0][position])
                continue
            whole = np.empty(aval.shape, aval.storage_dtype)
            for rank, index in pieces:
                whole[index] = by_rank[rank][position]._value
            results.append(adopt(aval, whole))
        return results
