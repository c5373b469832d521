"""Profiles and recordings as a notebook shows them. All text goes through `_cell` or `escape`."""

from __future__ import annotations

import base64
import importlib.util
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from spile.watch._plot import draw

_MOST_PANELS = 8


class Cell(NamedTuple):
    text: str
    is_number: bool = False
    depth: int = 0


def _cell(tag: str, cell: Cell) -> str:
    style = "text-align:right;white-space:nowrap" if cell.is_number else "text-align:left"
    style += f";padding-left:{0.5 + 1.5 * cell.depth}em;vertical-align:top"
    text = "<br>".join(map(escape, cell.text.split("\n")))
    # In a `code` element, a notebook does not take what lies between two `$` for a formula.
    is_plain = tag == "th" or cell.is_number
    return f'<{tag} style="{style}">{text if is_plain else f"<code>{text}</code>"}</{tag}>'


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    """Nothing, if there are no rows."""
    rows = list(rows)
    if not rows:
        return ""
    head = "".join(_cell("th", Cell(x, first.is_number)) for x, first in zip(headings, rows[0]))
    body = "".join(f"<tr>{''.join(_cell('td', cell) for cell in row)}</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def recording(arrays: dict[str, tuple[int, np.ndarray]]) -> str:
    """A table of what was recorded and, if there is matplotlib, a plot of the first arrays."""
    if not arrays:
        return paragraph("Nothing was recorded.")
    rows = [
        [Cell(name), Cell(str(len(x)), True), Cell(f"{x.dtype}{list(x.shape[1:])}")]
        for name, (_, x) in arrays.items()
    ]
    summary = table(["name", "rows", "each row"], rows)
    if importlib.util.find_spec("matplotlib") is None:
        return summary + paragraph("Install matplotlib to see a plot here.")
    image = io.BytesIO()
    draw(dict(list(arrays.items())[:_MOST_PANELS]), image)
    data = base64.b64encode(image.getvalue()).decode()
    summary += f'<img alt="A plot of the recording" src="data:image/png;base64,{data}">'
    if len(arrays) > _MOST_PANELS:
        summary += paragraph(f"These are the first {_MOST_PANELS} arrays. plot() draws them all.")
    return summary
