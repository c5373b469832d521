"""Running a whole program on every device of the `pmap` in it, for the sake of its taps."""

from __future__ import annotations

from spile._impl.base.placement.devices import local_devices
from spile._impl.base.placement.meshes import Mesh
from spile._impl.ir.jaxpr import ClosedJaxpr, Equation, Jaxpr, Var
from spile._impl.ops.callbacks.tap import outside_call_p
from spile._impl.ops.parallel.launch import (
    Region,
    devices_needed,
    is_region,
    spans_processes,
)
from spile._impl.ops.parallel.shard_map import shard_map_p, unsplit
from spile._impl.trace.staging import new_equation
from spile._impl.transforms.forms import cached_form, jaxpr_has
from spile._impl.transforms.masks import cut


def _is_pmap(eqn: Equation) -> bool:
    return is_region(eqn) and eqn.params["name"] == "pmap"


@cached_form
def _taps_outside_regions(closed: ClosedJaxpr) -> bool:
    outside = [eqn for eqn in closed.eqns if not is_region(eqn)]
    return any(
        eqn.primitive is outside_call_p or any(map(_taps_outside_regions, eqn.subjaxprs()))
        for eqn in outside
    )


def _first_pmap_mesh(closed: ClosedJaxpr, size: int) -> Mesh | None:
    for eqn in closed.eqns:
        found = (
            [eqn.params["mesh"]]
            if _is_pmap(eqn)
            else [_first_pmap_mesh(sub, size) for sub in eqn.subjaxprs()]
        )
        for mesh in found:
            if mesh is not None and mesh.size == size:
                return mesh
    return None


def replicated_if_tapped(closed: ClosedJaxpr) -> ClosedJaxpr:
    """`host_callback` promises that what surrounds a compiled `pmap` runs on all its devices."""
    if not jaxpr_has(closed, _is_pmap) or not _taps_outside_regions(closed):
        return closed
    if jaxpr_has(closed, spans_processes):
        return closed
    jaxpr = closed.jaxpr
    body = ClosedJaxpr(Jaxpr((), jaxpr.constvars + jaxpr.invars, jaxpr.outvars, jaxpr.eqns))
    mesh = _first_pmap_mesh(body, devices_needed(body)) or Mesh(local_devices(), "all")
    splits = (tuple(map(unsplit, avals)) for avals in (body.in_avals, body.out_avals))
    region = Region(body, mesh, (), next(splits), next(splits), False, "replicated")
    constvars, invars = cut([Var(aval) for aval in body.in_avals], len(jaxpr.constvars))
    eqn = new_equation(shard_map_p, constvars + invars, region._asdict())
    return ClosedJaxpr(Jaxpr(constvars, invars, eqn.outvars, [eqn]), closed.consts)
