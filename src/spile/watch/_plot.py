"""Drawing a recording."""

from __future__ import annotations

import os
from typing import Any, BinaryIO

import numpy as np

from spile._impl.base.source import explain

_MOST_CURVES = 12  # Wider rows are drawn as an image.


def draw(
    arrays: dict[str, tuple[int, np.ndarray]], path: str | os.PathLike[str] | BinaryIO | None
) -> Any:
    """`arrays` has, for each name, the calls between two rows and the rows."""
    try:
        from matplotlib import pyplot
        from matplotlib.figure import Figure
    except ImportError:
        problem = "Plots need matplotlib, which is not installed."
        raise ImportError(
            explain(problem, "Install spile's extra `plot`, or matplotlib.")
        ) from None
    if not arrays:
        raise ValueError(explain("Nothing was recorded.", "Call watch.record in the recording."))
    # Only pyplot's figures are shown, and only the others are freed without being closed.
    new_figure: Any = pyplot.figure if path is None else Figure
    figure = new_figure(figsize=(7, 0.4 + 2 * len(arrays)), layout="constrained")
    for number, (name, (every, array)) in enumerate(arrays.items(), 1):
        panel = figure.add_subplot(len(arrays), 1, number)
        rows = array.reshape(len(array), -1)
        rows = (np.abs(rows) if rows.dtype.kind == "c" else rows).astype(float)
        if rows.shape[1] > _MOST_CURVES:
            extent = (0, every * len(rows), 0, rows.shape[1])
            figure.colorbar(panel.imshow(rows.T, aspect="auto", origin="lower", extent=extent))
        elif rows.size:
            panel.plot(every * np.arange(len(rows)), rows, linewidth=1)
        panel.set_title(name, loc="left", fontsize="medium", parse_math=False)
    panel.set_xlabel("call")
    if path is not None:
        figure.savefig(path, format="png" if hasattr(path, "write") else None)
    return figure
