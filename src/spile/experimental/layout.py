"""The order of an array's axes in memory."""

from spile._impl.base.placement.layouts import Format, Layout

__all__ = ["Format", "Layout"]
