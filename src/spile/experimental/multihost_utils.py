"""Sharing values among the processes of a job. Every process must make the same calls."""

from __future__ import annotations

from typing import Any

import numpy as np

from spile._impl.api.arguments import spread_prefix
from spile._impl.api.placement.counts import process_count, process_index
from spile._impl.api.placement.global_arrays import local_part, make_array_from_process_local_data
from spile._impl.api.placement.transfers import device_put
from spile._impl.base.placement.meshes import Mesh, PartitionSpec
from spile._impl.base.placement.shardings import NamedSharding
from spile._impl.base.pytrees.leaves import tree_map
from spile._impl.base.pytrees.paths import keystr, tree_leaves_with_path
from spile._impl.base.source import explain
from spile._impl.ops.parallel.processes import link
from spile._impl.ops.parallel.processes.divided import whole
from spile._impl.trace.core import Tracer
from spile._native import Array, flatten

__all__ = [
    "assert_equal",
    "broadcast_one_to_all",
    "global_array_to_host_local_array",
    "host_local_array_to_global_array",
    "process_allgather",
    "reached_preemption_sync_point",
    "sync_global_devices",
]


def _is_global(x: Any) -> bool:
    return isinstance(x, Array) and not isinstance(x, Tracer) and not x.is_fully_addressable


def _gathered(x: Any, purpose: str) -> np.ndarray:
    value = np.asarray(x)
    if value.dtype.hasobject:
        problem = f"Only arrays and numbers can go to other processes, and this is {x!r:.200}."
        raise TypeError(explain(problem, "Turn it into an array of bytes first."))
    if process_count() == 1:
        return value[None]
    return link.all_gather(range(process_count()), value, purpose)


def sync_global_devices(name: str) -> None:
    """Wait until every process has called this with the same `name`."""
    _gathered(np.zeros(0), f"barrier {name}")


def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """NumPy arrays that hold each leaf of every process, stacked, or if `tiled` concatenated.

    An array that spans processes comes back whole.
    """

    def gather(x: Any) -> np.ndarray:
        if _is_global(x):
            return np.array(whole(x))
        stacked = np.array(_gathered(x, "process_allgather"))
        if stacked.ndim == 1:  # Scalars have no axis to join along.
            return stacked.reshape(()) if tiled and process_count() == 1 else stacked
        return np.concatenate(stacked) if tiled else stacked

    return tree_map(gather, in_tree)


def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The leaves of the one process that `is_source`, by default the first, as NumPy arrays.

    The others pass leaves of the same shapes and dtypes.
    """
    is_source = process_index() == 0 if is_source is None else bool(is_source)
    sources = np.flatnonzero(_gathered(is_source, "is_source")).tolist()
    if len(sources) != 1 and process_count() > 1:
        problem = f"broadcast_one_to_all needs one source, and has the processes {sources}."
        raise ValueError(explain(problem, "Pass is_source=True in exactly one of them."))

    def broadcast(x: Any) -> np.ndarray:
        if process_count() == 1 or np.asarray(x).dtype.hasobject:
            return np.array(_gathered(x, "")[0])
        return np.array(link.broadcast(range(process_count()), np.asarray(x), sources[0]))

    return tree_map(broadcast, in_tree)


def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raise AssertionError in every process unless all have the same leaves."""
    for path, x in tree_leaves_with_path(in_tree):
        if _is_global(x) and not x.is_fully_replicated:
            continue
        values = _gathered(x, "assert_equal")
        for process, value in enumerate(values):
            if not np.array_equal(value, values[0], equal_nan=values.dtype.kind in "fc"):
                raise AssertionError(
                    f"{fail_message} The value{keystr(path)} of process {process} is {value}, "
                    f"and that of process 0 is {values[0]}.".lstrip()
                )


def _with_specs(function: Any, tree: Any, mesh: Mesh, pspecs: Any) -> Any:
    leaves, structure = flatten(tree)
    specs = spread_prefix(pspecs, structure, "pspecs")
    shardings = [NamedSharding(mesh, PartitionSpec() if x is None else x) for x in specs]
    return structure.unflatten(map(function, leaves, shardings))


def host_local_array_to_global_array(local_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Arrays over `global_mesh`, of which each process gives the part that its devices hold."""

    def convert(x: Any, sharding: NamedSharding) -> Any:
        return x if _is_global(x) else make_array_from_process_local_data(sharding, x)

    return _with_specs(convert, local_inputs, global_mesh, pspecs)


def global_array_to_host_local_array(global_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """The parts that this process's devices hold under `pspecs`, as arrays of its own."""

    def convert(x: Any, sharding: NamedSharding) -> Any:
        local = NamedSharding(global_mesh.local_mesh, sharding.spec)
        return device_put(local_part(device_put(x, sharding)), local)

    return _with_specs(convert, global_inputs, global_mesh, pspecs)


def reached_preemption_sync_point(step_id: int) -> bool:
    """Whether a scheduler has said that it will stop the job. MPI gives no such notice."""
    return False
