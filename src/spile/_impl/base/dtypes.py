"""Dtypes: their kinds, their narrowing when 64-bit mode is off, and how they promote."""

from __future__ import annotations

import functools
from typing import Any

import ml_dtypes
import numpy as np

from spile._impl.base.absent import SEE_DOCS
from spile._impl.base.config import settings
from spile._impl.base.errors import TypePromotionError
from spile._impl.base.source import explain

DType = Any  # np.dtype or ExtendedDType


class extended(np.generic):
    """The scalar type of dtypes that NumPy does not know."""


class prng_key(extended):
    """The scalar type of typed random keys."""


class ExtendedDType:
    """An opaque element type, held in memory as one element of `storage`."""

    kind = "x"
    name: str
    type: type
    storage: np.dtype

    @property
    def itemsize(self) -> int:
        return self.storage.itemsize

    def __repr__(self) -> str:
        return self.name


class KeyDType(ExtendedDType):
    """A threefry key: its first word is the low half of the uint64, its second the high half."""

    name = "key<fry>"
    type = prng_key
    storage = np.dtype(np.uint64)

    def __reduce__(self) -> str:
        return "key"


key = KeyDType()
float0 = np.dtype([("float0", np.void, 0)])
bool_ = np.dtype(np.bool_)
int8, int16, int32, int64 = (np.dtype(f"i{n}") for n in (1, 2, 4, 8))
uint8, uint16, uint32, uint64 = (np.dtype(f"u{n}") for n in (1, 2, 4, 8))
float16, float32, float64 = (np.dtype(f"f{n}") for n in (2, 4, 8))
bfloat16 = np.dtype(ml_dtypes.bfloat16)
complex64, complex128 = np.dtype("c8"), np.dtype("c16")

SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
INTEGERS = SIGNED | UNSIGNED
FLOAT8S = frozenset(
    np.dtype(getattr(ml_dtypes, f"float8_{layout}"))
    for layout in "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz".split()
)
SHORT_FLOATS = FLOAT8S | {bfloat16, float16}  # They are computed on as float32.
FLOATS = SHORT_FLOATS | {float32, float64}
COMPLEXES = frozenset({complex64, complex128})
INEXACT = FLOATS | COMPLEXES
NUMBERS = INTEGERS | INEXACT
ALL = NUMBERS | {bool_}

PYTHON_SCALARS: dict[type, DType] = {bool: bool_, int: int64, float: float64, complex: complex128}
_NARROWED = {int64: int32, uint64: uint32, float64: float32, complex128: complex64}


def storage_dtype(dtype: DType) -> np.dtype:
    if not isinstance(dtype, ExtendedDType):
        return dtype
    if not hasattr(dtype, "storage"):
        problem = f"spile lacks dtypes that a library defines, such as {type(dtype).__name__}."
        raise NotImplementedError(explain(problem, SEE_DOCS))
    return dtype.storage


def canonicalize(dtype: Any) -> DType:
    """The dtype that stands for `dtype`, which is a 32-bit one unless 64-bit mode is on."""
    if isinstance(dtype, ExtendedDType):
        return dtype
    dtype = np.dtype(dtype)
    if dtype not in ALL and dtype != float0:
        dtype = dtype.newbyteorder("=")
        if dtype not in ALL:
            if dtype.type.__module__ == "ml_dtypes":
                problem = f"spile lacks arrays of {dtype}, so it is not a valid JAX type here."
                raise TypeError(explain(problem, SEE_DOCS))
            problem = f"Dtype {dtype} is not a valid JAX type for an array."
            raise TypeError(explain(problem, "Use a boolean, integer, float or complex dtype."))
    return dtype if settings().enable_x64 else _NARROWED.get(dtype, dtype)


def as_requested(dtype: Any) -> DType:
    """`canonicalize`, for a dtype that someone named. An option may let that keep its 64 bits."""
    canonical = canonicalize(dtype)
    if settings().explicit_x64_dtypes != "allow" or canonical not in ALL:
        return canonical
    is_generic = isinstance(dtype, type) and dtype in PYTHON_SCALARS
    return canonical if is_generic else np.dtype(dtype).newbyteorder("=")


def tangent_dtype(dtype: DType) -> DType:
    return dtype if dtype in INEXACT else float0


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype in COMPLEXES else dtype


def infinity(dtype: DType) -> float:
    """What no float of this dtype exceeds. Some 8-bit ones have no infinity."""
    if dtype in FLOAT8S and "fn" in dtype.name:
        return float(ml_dtypes.finfo(dtype).max)
    return np.inf


def short_name(dtype: DType) -> str:
    """For example `f32`."""
    if dtype == float0:
        return "float0"
    name: str = dtype.name
    for long, short in (("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c")):
        name = name.replace(long, short)
    return name


# Each type's immediate successors in the promotion lattice. Strings stand for the weak types.
_WIDER: dict[Any, tuple[Any, ...]] = {
    bool_: ("weak int",),
    "weak int": (uint8, int8),
    uint8: (uint16, int16),
    uint16: (uint32, int32),
    uint32: (uint64, int64),
    uint64: ("weak float",),
    int8: (int16,),
    int16: (int32,),
    int32: (int64,),
    int64: ("weak float",),
    "weak float": (*SHORT_FLOATS, "weak complex"),
    **dict.fromkeys(FLOAT8S, ()),
    bfloat16: (float32,),
    float16: (float32,),
    float32: (float64, complex64),
    float64: (complex128,),
    "weak complex": (complex64,),
    complex64: (complex128,),
    complex128: (),
}
_WEAK_DEFAULTS = {"weak int": int64, "weak float": float64, "weak complex": complex128}


@functools.cache
def _upper_bounds(node: Any) -> frozenset[Any]:
    return frozenset({node}).union(*map(_upper_bounds, _WIDER[node]))


def _lattice_node(dtype: DType, weak: bool) -> Any:
    if not weak or dtype == bool_:
        return dtype
    return "weak int" if dtype in INTEGERS else "weak float" if dtype in FLOATS else "weak complex"


@functools.cache
def _join(types: frozenset[tuple[DType, bool]]) -> tuple[DType, bool]:
    distinct = {dtype for dtype, _ in types}
    all_weak = all(weak for _, weak in types)
    if len(distinct) == 1:
        return next(iter(distinct)), all_weak
    nodes = [_lattice_node(dtype, weak and not all_weak) for dtype, weak in types]
    common = distinct <= ALL and frozenset.intersection(*map(_upper_bounds, nodes))
    if not common:
        names = " and ".join(sorted(map(str, distinct)))
        raise TypePromotionError(explain(f"{names} have no common dtype.", "Convert one first."))
    least = next(node for node in common if _upper_bounds(node) == common)
    return (_WEAK_DEFAULTS[least], True) if isinstance(least, str) else (least, all_weak)


def promote(*types: tuple[DType, bool]) -> tuple[DType, bool]:
    """The canonical `(dtype, weak_type)` to which values of these types are converted together."""
    dtype, weak = _join(frozenset(types))
    if settings().explicit_x64_dtypes == "allow" and any(x in _NARROWED for x, _ in types):
        return dtype, weak
    return canonicalize(dtype), weak
