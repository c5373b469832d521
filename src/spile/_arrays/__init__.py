"""NumPy's functions that need nothing from `lax`, so that `lax` can be written with them.

`spile.numpy` publishes these, and adds the few that do need it. The names below are those that
`lax` and `numpy.linalg` use.
"""

# ruff: noqa: F401

from numpy import dtype, euler_gamma

from spile._arrays._arithmetic import absolute as abs
from spile._arrays._arithmetic import clip, floor, fmod, rint, round, sign, signbit, square
from spile._arrays._calculus import diff
from spile._arrays._conversion import asarray, astype, copy
from spile._arrays._creation import arange, full, full_like, ones, ones_like, zeros_like
from spile._arrays._dtypes import bfloat16, finfo, float32, iinfo, promote_types
from spile._arrays._elementary import (
    arccos,
    arcsin,
    arctan,
    arctan2,
    cos,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    sin,
    sinc,
    sqrt,
    tan,
)
from spile._arrays._joining import concatenate, stack
from spile._arrays._logic import isfinite, isinf, isnan, less
from spile._arrays._matrices import diagonal, eye, trace, tri, tril, triu
from spile._arrays._padding import pad
from spile._arrays._products import cross, matmul, tensordot, vecdot
from spile._arrays._reductions import argmax
from spile._arrays._selection import where
from spile._arrays._shapes import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    matrix_transpose,
    moveaxis,
    ndim,
    shape,
)
from spile._arrays._sorting import argsort
from spile._arrays._taking import repeat, take_along_axis
from spile._arrays._ufuncs import add, logaddexp, logical_or, maximum, minimum, multiply
