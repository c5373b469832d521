"""SciPy's functions, on arrays that can be transformed and compiled."""

from spile._impl.base.lazy import submodule_loader as _submodule_loader

__getattr__ = _submodule_loader(
    __name__,
    "cluster fft integrate interpolate linalg ndimage optimize signal sparse spatial special stats",
)
