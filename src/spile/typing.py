"""Types for annotations."""

from spile._impl.base.array_types import ArrayLike, DTypeLike

__all__ = ["ArrayLike", "DTypeLike"]
