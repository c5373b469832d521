"""Dtypes, configuration, errors, source locations and pytrees."""

from spile import _native
from spile._impl.base.blas import library_path

_native.install(blas_path=library_path)
