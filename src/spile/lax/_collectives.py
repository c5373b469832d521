"""Collectives that are written with the others."""

from __future__ import annotations

from typing import Any

from spile import _arrays as jnp
from spile._impl.api.spmd.collectives import Groups, all_gather, all_to_all, axis_size
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.pytrees.leaves import tree_map
from spile._impl.base.source import explain
from spile._native import Array


def pbroadcast(x: Any, axis_name: Any, source: int) -> Any:
    """The `x` of the member `source`, for every member."""
    if not 0 <= source < axis_size(axis_name):
        problem = f"pbroadcast got the source {source} on an axis of {axis_size(axis_name)}."
        raise ValueError(explain(problem, "Name one of its members."))
    return tree_map(lambda rows: rows[source], all_gather(x, axis_name))


def ragged_all_to_all(
    operand: ArrayLike,
    output: ArrayLike,
    input_offsets: ArrayLike,
    send_sizes: ArrayLike,
    output_offsets: ArrayLike,
    recv_sizes: ArrayLike,
    *,
    axis_name: Any,
    axis_index_groups: Groups = None,
) -> Array:
    """Send runs of rows, the same number of runs to each member in turn, into their `output`.

    Run k has `send_sizes[k]` rows. It starts at `input_offsets[k]` here, and at `output_offsets[k]`
    where it arrives.
    """
    runs = jnp.stack([input_offsets, output_offsets, send_sizes], 1)
    runs = all_to_all(runs, axis_name, 0, 0, axis_index_groups=axis_index_groups, tiled=True)
    sources, targets, sizes = runs.T
    sent = all_gather(operand, axis_name, axis_index_groups=axis_index_groups)
    within = jnp.arange(jnp.shape(output)[0])[:, None] - targets
    is_covered = (within >= 0) & (within < sizes)
    run = is_covered.argmax(1)
    rows = sent[run // (len(runs) // len(sent)), jnp.arange(len(run)) - targets[run] + sources[run]]
    return jnp.where(jnp.expand_dims(is_covered.any(1), range(1, jnp.ndim(output))), rows, output)
