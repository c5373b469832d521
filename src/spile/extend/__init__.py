"""For packages that define primitives and transformations."""

from spile.extend import backend, core, linear_util, source_info_util

__all__ = ["backend", "core", "linear_util", "source_info_util"]
