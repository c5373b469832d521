"""A picture, in text, of which device holds which part of an array."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from spile._impl.base.placement.shardings import Sharding
from spile._impl.base.source import explain


def visualize_sharding(shape: Sequence[int], sharding: Sharding, **style: Any) -> None:
    """Print the blocks of a vector or a matrix with their devices. There is one plain style."""
    if len(shape) not in (1, 2):
        problem = f"A sharding cannot be drawn for the shape {tuple(shape)}."
        raise ValueError(explain(problem, "Pass one or two axes."))
    blocks: defaultdict[int, defaultdict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for device, index in sharding.devices_indices_map(shape).items():
        *_, row, column = (0, *[part.start or 0 for part in index])
        blocks[row][column].append(device)
    rows = [[_label(row[column]) for column in sorted(row)] for _, row in sorted(blocks.items())]
    width = max(len(label) for row in rows for label in row) + 2
    rule = f"+{'-' * width}" * len(rows[0]) + "+"
    lines = [f"|{'|'.join(label.center(width) for label in row)}|\n{rule}" for row in rows]
    print(rule, *lines, sep="\n")


def _label(devices: Sequence[Any]) -> str:
    return f"{devices[0].platform.upper()} {','.join(str(device.id) for device in devices)}"


def visualize_array_sharding(arr: Any, **style: Any) -> None:
    """`visualize_sharding` of an array's own shape and sharding."""
    visualize_sharding(arr.shape, arr.sharding, **style)
