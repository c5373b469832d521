"""Running a region whose devices are in several processes. Each process runs its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spile import _native
from spile._impl.base.placement import meshes
from spile._impl.base.placement.devices import Device, is_local
from spile._impl.base.placement.divisions import Corner, Division, corner_of, divide
from spile._impl.base.placement.meshes import Split
from spile._impl.base.placement.shardings import NamedSharding
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ops.parallel.collectives import COLLECTIVES, axis_index_p
from spile._impl.ops.parallel.launch import (
    DeviceProgram,
    Region,
    device_grid,
    devices_needed,
    is_region,
)
from spile._impl.ops.parallel.processes.link import all_gather, require_link
from spile._impl.ops.parallel.threads import run_on_devices
from spile._impl.trace.core import Value, to_array
from spile._impl.transforms.forms import cached_form
from spile._impl.transforms.masks import Mask
from spile._native import adopt


def sharding_of(region: Region, split: Split) -> NamedSharding:
    return NamedSharding(region.layout, meshes.spec_of(split))


def gather(division: Division, aval: ShapedArray, stack: Value) -> Value:
    """The whole array. Every process of the division must ask for it."""
    own, most = to_array(stack)._value, max(len(corners) for _, corners in division.held)
    padded = np.concatenate([own, own[:1].repeat(most - len(own), 0)]) if len(own) < most else own
    stacks = all_gather([process for process, _ in division.held], padded, f"gather {division}")
    whole = np.empty(aval.shape, aval.storage_dtype)
    for (_, corners), blocks in zip(division.held[::-1], stacks[::-1], strict=True):
        for corner, block in zip(corners, blocks, strict=False):
            whole[division.place(corner)] = block
    return adopt(aval, whole)


def _conversation(closed: ClosedJaxpr) -> Iterator[str]:
    """What the devices say to each other, in words that are the same in every process."""
    for eqn in closed.eqns:
        if is_region(eqn) or (eqn.primitive in COLLECTIVES and eqn.primitive is not axis_index_p):
            types = [(x.aval.shape, x.aval.dtype) for x in eqn.invars]
            yield f"{eqn.primitive} {types} {eqn.params.get('size')} {eqn.params.get('sources')}"
        for sub in eqn.subjaxprs():
            yield from _conversation(sub)


def _team_of(region: Region, copies: int) -> list[Device]:
    """Every process needs its results, so devices that the region leaves idle repeat the work."""
    rows = device_grid(region, copies)
    if rows.shape[1] % copies:
        problem = f"The maps inside this {region.name} cannot share out its mesh across processes."
        raise ValueError(explain(problem, "Have the inner maps use the free axes of the mesh."))
    return list(rows.reshape(len(rows), -1, copies).swapaxes(0, 1).flat)


class _Blocks:
    """Where the block of each local device lies, in one operand or result."""

    def __init__(self, region: Region, block: ShapedArray, split: Split) -> None:
        self.block, self.whole = block, region.whole(block, split)
        sharding = sharding_of(region, split)
        self.division = divide(sharding, self.whole.shape)
        indices = sharding.addressable_devices_indices_map(self.whole.shape)
        self.corners = {device: corner_of(index) for device, index in indices.items()}
        self.rows = {corner: row for row, corner in enumerate(self.division.own)}
        self.stack = block.update(self.division.stack_shape)

    def take(self, x: Value, is_stack: bool, device: Device) -> Value:
        if not is_stack and x.aval.shape == self.block.shape:
            return x
        corner = self.corners[device]
        index = (self.rows[corner],) if is_stack else self.division.place(corner)
        return adopt(self.block, x._value[(*index, ...)])

    def join(self, by_device: dict[Device, Value], may_stack: bool) -> Value:
        blocks: dict[Corner, Value] = {}
        for device, x in by_device.items():
            blocks.setdefault(self.corners[device], x)
        values = [blocks[corner]._value for corner in self.rows]
        if self.division.is_partial:
            stack = adopt(self.stack, np.stack(values) if len(values) > 1 else values[0][None])
            return stack if may_stack else gather(self.division, self.whole, stack)
        if len(blocks) == 1:
            return adopt(self.whole, values[0])
        whole = np.empty(self.whole.shape, self.whole.storage_dtype)
        for corner, value in zip(self.rows, values, strict=True):
            whole[self.division.place(corner)] = value
        return adopt(self.whole, whole)


class ProcessLauncher:
    """Takes the operands that are `stacked` as this process's stacks, and the others whole.

    If `stacked` is None all results are whole too. Otherwise those that can be stacks are.
    """

    def __init__(self, region: Region, stacked: Mask | None) -> None:
        copies = devices_needed(region.jaxpr)
        devices = _team_of(region, copies)
        self._program = program = DeviceProgram(region, copies)
        self._own = {rank: device for rank, device in enumerate(devices) if is_local(device)}
        self._processes = [device.process_index for device in devices]
        self._stacked, self._may_stack = (
            stacked or (False,) * len(region.in_splits),
            stacked is not None,
        )
        self._operands, self.results = (
            [_Blocks(region, aval, split) for aval, split in zip(avals, splits, strict=True)]
            for avals, splits in [
                (program.in_avals, region.in_splits),
                (program.out_avals, region.out_splits),
            ]
        )
        self.out_avals = [
            x.stack if self._may_stack and x.division.is_partial else x.whole for x in self.results
        ]
        said = list(_conversation(region.jaxpr))
        self._purpose = said and f"{[device.id for device in devices]} {said}"

    def __call__(self, *args: Value) -> list[Value]:
        operands = list(zip(self._operands, map(to_array, args), self._stacked, strict=True))

        def blocks(rank: int) -> tuple[Value, ...]:
            return tuple(
                place.take(x, is_stack, self._own[rank]) for place, x, is_stack in operands
            )

        def run(team: _native.Team) -> Sequence[Any]:
            program = self._program
            return run_on_devices(program.executable, team, self._own, blocks, program.on_disk)

        if self._purpose:
            with require_link().team(self._processes, self._purpose) as team:
                by_device = run(team)
        else:  # With no collective, a process may run its part alone.
            by_device = run(_native.Team(len(self._processes)))
        return [
            place.join(dict(zip(self._own.values(), blocks, strict=True)), self._may_stack)
            for place, blocks in zip(self.results, zip(*by_device, strict=True), strict=True)
        ]


@cached_form
def stacking_launcher(jaxpr: ClosedJaxpr, region: Region, stacked: Mask) -> ProcessLauncher:
    return ProcessLauncher(region, stacked)
