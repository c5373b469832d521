"""The platforms, as objects."""

from spile._impl.api.placement.backend import backends, get_backend

__all__ = ["backends", "get_backend"]
