"""The order of an array's axes in memory."""

from typing import Any as _Any

from spile._impl.base.placement.layouts import Format, Layout

__all__ = ["Format", "Layout", "with_layout_constraint"]


def with_layout_constraint(x: _Any, layouts: _Any) -> _Any:
    """`x` as it is. Inside a program the compiler chooses layouts, and they change no value."""
    return x
