"""SciPy's functions, on arrays that can be transformed and compiled."""

import typing as _typing

from spile._loading import submodule_loader as _submodule_loader

if _typing.TYPE_CHECKING:  # A type checker cannot see what loads on first use.
    from spile.scipy import fft as fft
    from spile.scipy import integrate as integrate
    from spile.scipy import linalg as linalg
    from spile.scipy import ndimage as ndimage
    from spile.scipy import optimize as optimize
    from spile.scipy import signal as signal
    from spile.scipy import special as special
    from spile.scipy import stats as stats

__getattr__ = _submodule_loader(
    __name__,
    "cluster fft integrate interpolate linalg ndimage optimize signal sparse spatial special stats",
)
