"""For packages that define primitives and transformations."""

from spile.extend import core, linear_util, source_info_util

__all__ = ["core", "linear_util", "source_info_util"]
