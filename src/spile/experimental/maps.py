"""The older way to make a mesh the current one."""

from spile._impl.base.placement.meshes import Mesh

mesh = Mesh
