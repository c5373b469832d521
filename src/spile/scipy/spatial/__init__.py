"""Geometry."""

from spile._impl.base.lazy import submodule_loader as _submodule_loader

__getattr__ = _submodule_loader(__name__, "transform")
