"""The text that `id_print` writes."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

import numpy as np

_WIDTH = 80
_output = threading.RLock()


class _Container(NamedTuple):
    brackets: str
    items: list[tuple[str, _Container | str]]  # Each with its label, such as "key=".


def _parse(value: Any, threshold: int | None) -> _Container | str:
    if isinstance(value, (tuple, list)):
        return _Container(
            "()" if isinstance(value, tuple) else "[]", [("", _parse(x, threshold)) for x in value]
        )
    if isinstance(value, dict):
        return _Container(
            "{}", [(f"{key}=", _parse(value[key], threshold)) for key in sorted(value)]
        )
    return (
        np.array2string(value, threshold=threshold) if isinstance(value, np.ndarray) else str(value)
    )


def _flat_width(node: _Container | str) -> int:
    if isinstance(node, str):
        return len(node)
    return 3 + max(sum(len(label) + _flat_width(item) + 1 for label, item in node.items), 1)


def _lay_out(node: _Container | str, column: int, depth: int, pieces: list[str]) -> int:
    """Append the text of `node` to `pieces`, and return the column at which it ends."""
    if isinstance(node, str):
        pieces.append(node)
        return column + len(node)
    fits, indent = column + _flat_width(node) <= _WIDTH, 2 * (depth + 1)
    pieces.append(f"{node.brackets[0]} ")
    column += 2
    for position, (label, item) in enumerate(node.items):
        if position:
            pieces.append(" " if fits else "\n" + " " * indent)
            column = column + 1 if fits else indent
        pieces.append(label)
        column = _lay_out(item, column + len(label), depth + 1, pieces)
    pieces.append(f" {node.brackets[1]}")
    return column + 2


def print_tapped(
    labels: dict[str, Any],
    stream: Any,
    threshold: int | None,
    arg: Any,
    transforms: Any,
    **device: Any,
) -> None:
    labels = labels | device
    if transforms:
        labels["transforms"] = [(name, params) if params else name for name, params in transforms]
    header = " ".join(f"{key}: {labels[key]!s}" for key in sorted(labels))
    pieces: list[str] = []
    _lay_out(_parse(arg, threshold), 0, 0, pieces)
    with _output:
        for text in [header] * bool(header) + ["".join(pieces)]:
            print(text) if stream is None else stream.write(text + "\n")
