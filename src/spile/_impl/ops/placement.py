"""Moving arrays between devices and memories, and working out where a program's results lie.

A primitive's `place(operand placements, **params)` gives the placements of its results.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator, Sequence

from spile import _native
from spile._impl.base import config
from spile._impl.base.placement import meshes
from spile._impl.base.placement.devices import require_memory_kind
from spile._impl.base.placement.meshes import PartitionSpec
from spile._impl.base.placement.shardings import (
    Placement,
    Sharding,
    default_placement,
    inherited,
    placed,
    placement,
    require_local_device,
    spelled_out,
)
from spile._impl.base.placement.transfer import check_host_to_device
from spile._impl.base.source import explain
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Operand
from spile._impl.trace.basic import inserted
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.eager import placement_of
from spile._impl.transforms.forms import jaxpr_has
from spile._native import ArrayImpl

Placements = Sequence[Placement | None]
Target = Sharding | str | None  # A string is a memory kind, and None is wherever the array lies.

_disk_folder = config.define("spile_disk_folder", "", os.fspath)


@contextlib.contextmanager
def spilling(is_needed: bool = True) -> Iterator[None]:
    """Put the large buffers that this thread allocates meanwhile into files."""
    if not is_needed:
        yield
        return
    import tempfile  # Slow to import, and rarely needed.

    folder = _disk_folder.value or tempfile.gettempdir()
    before = _native.spill_to(os.fsencode(folder))
    try:
        yield
    except MemoryError as error:
        problem = f"The memory kind 'disk' could not claim space in the folder {folder!r}."
        fix = "Free some, or name another folder in the option jax_spile_disk_folder."
        raise OSError(errno.ENOSPC, explain(problem, fix)) from error
    finally:
        _native.spill_to(before)


def memory_kind_of(target: Target) -> str | None:
    return target.memory_kind if isinstance(target, Sharding) else target


def _moves_to_disk(eqn: Equation) -> bool:
    return eqn.primitive is device_put_p and memory_kind_of(eqn.params["target"]) == "disk"


def uses_disk(closed: ClosedJaxpr) -> bool:
    return jaxpr_has(closed, _moves_to_disk)


def _moved(source: Placement | None, target: Target) -> Placement | None:
    if isinstance(target, Sharding):
        return placement(target, True)
    sharding, committed = spelled_out(
        source if source and source.committed else default_placement()
    )
    kind = require_memory_kind(target or spelled_out(source).sharding.memory_kind)
    return placement(sharding.with_memory_kind(kind), committed)


@primitive("device_put")
class device_put_p(Rules):
    """The same values at `target`. The transpose sends the cotangent to `source`."""

    can_make = ()

    def result_type(x, *, target, source):
        if isinstance(target, Sharding):
            target.shard_shape(x.shape)
            require_local_device("device_put", target._mesh)
        return x

    def place(operands, *, target, source):
        return [_moved(operands[0], target)]

    def impl(x, *, target, source):
        if type(x) is not ArrayImpl:
            check_host_to_device(explicit=True)
        x = to_array(x)
        device_put_p.result_type(x.aval, target=target, source=source)
        where = _moved(x._placement, target)
        was_on_disk, on_disk = (
            spelled_out(p).sharding.memory_kind == "disk" for p in (x._placement, where)
        )
        with spilling(on_disk):
            return placed(x, where, on_disk != was_on_disk)

    def expand(x, *, target, source):
        require_memory_kind(memory_kind_of(target) or "device")
        return x

    def jvp(primals, tangents, *, target, source):
        origin = placement_of(primals[0])
        source = origin.sharding if origin and origin.committed else source
        return [device_put_p.bind(x, target=target, source=source) for x in (*primals, *tangents)]

    def transpose(cotangent, x, *, target, source):
        return [
            cotangent
            if source is None
            else device_put_p.bind(cotangent, target=source, source=target)
        ]

    def batch(args, axes, **params):
        (x,), (axis,) = args, axes

        def widened(target):
            if not isinstance(target, Sharding):
                return target
            return target._like(
                meshes.spec_of(inserted(target._split(x.ndim - 1), axis, ())), target.memory_kind
            )

        return device_put_p.bind(x, **{key: widened(value) for key, value in params.items()}), axis


def names_a_place(eqn: Equation) -> bool:
    return eqn.primitive.place is not None


def first_named_home(closed: ClosedJaxpr) -> Placement | None:
    """Replicated over the first devices that the program names."""
    for eqn in closed.eqns if jaxpr_has(closed, names_a_place) else ():
        if names_a_place(eqn):
            found = [*eqn.primitive.place([None] * len(eqn.invars), **eqn.params)]
        else:
            found = [first_named_home(sub) for sub in eqn.subjaxprs()]
        for where in found:
            if where and where.committed:
                return placement(where.sharding._like(PartitionSpec()), True)
    return None


def result_placements(
    closed: ClosedJaxpr, inputs: Placements, home: Placement | None
) -> list[Placement | None]:
    """Where each result lies. What is neither named nor inherited is at `home`."""
    jaxpr = closed.jaxpr
    env: dict[Operand, Placement | None] = dict(zip(jaxpr.invars, inputs, strict=True))
    for eqn in jaxpr.eqns:
        operands = [env.get(x) or home for x in eqn.invars]
        if names_a_place(eqn):
            results = eqn.primitive.place(operands, **eqn.params)
        elif eqn.primitive.is_call:
            results = result_placements(eqn.params["jaxpr"], operands, home)
        else:
            shaped = [(x.aval.shape, where) for x, where in zip(eqn.invars, operands, strict=True)]
            results = [inherited(var.aval.shape, shaped) for var in eqn.outvars]
        env.update(zip(eqn.outvars, results, strict=True))
    return [env.get(x) or home for x in jaxpr.outvars]


def with_placements(results: list[Value], placements: Placements) -> list[Value]:
    if not placements:
        return results
    pairs = zip(results, placements, strict=True)
    return [placed(x, where) if type(x) is ArrayImpl else x for x, where in pairs]
