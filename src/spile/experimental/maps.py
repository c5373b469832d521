"""The older way to make a mesh the current one."""

from spile._impl.base.lazy import old_spelling as _old_spelling

mesh = Mesh = _old_spelling("Mesh")
