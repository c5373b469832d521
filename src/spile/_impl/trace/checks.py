"""What the type rules of many primitives require of their operands."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import Shape, ShapedArray


def require_dtype(name: str, dtype: DType, accepted: Collection[DType]) -> None:
    if dtype not in accepted:
        names = ", ".join(sorted(map(dtypes.short_name, accepted)))
        problem = f"{name} does not accept dtype {dtype}. It takes {names}."
        raise TypeError(explain(problem, "Convert the operand with astype."))


def require_same_dtype(name: str, *avals: ShapedArray) -> DType:
    dtype = avals[0].dtype
    for aval in avals:
        if aval.dtype != dtype:
            names = ", ".join(str(x.dtype) for x in avals)
            problem = f"lax.{name} requires arguments to have the same dtypes, got {names}."
            raise TypeError(explain(problem, "Convert one, or use jax.numpy, which promotes."))
    return dtype


def require_distinct_axes(
    name: str, axes: Sequence[int], ndim: int, error: type[Exception] = TypeError
) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < ndim for axis in axes):
        problem = f"{name} got the axes {tuple(axes)} for an array of rank {ndim}."
        raise error(explain(problem, "Name each axis once, from 0 to the rank less one."))


def require_one_per_axis(name: str, ndim: int, **sequences: Sequence[object]) -> None:
    for label, sequence in sequences.items():
        if len(sequence) != ndim:
            problem = f"{name} got {label} = {sequence} for {ndim} axes."
            raise TypeError(explain(problem, "Give one entry for each axis."))


def require_valid_shape(name: str, shape: Shape) -> None:
    if not sizes.assume_nonnegative(*shape):
        problem = f"{name} cannot make an array of shape {shape}."
        raise TypeError(explain(problem, "Sizes must be nonnegative."))


def require_int32_positions(name: str, length: sizes.Size, fix: str = "Split the axis.") -> None:
    if not sizes.assume_nonnegative(2**31 - 1 - length):
        problem = f"{name} counts in int32, which cannot hold the positions of {length} elements."
        raise ValueError(explain(problem, fix))


def broadcast_shape(name: str, *avals: ShapedArray) -> Shape:
    """The result's shape, for operands that are scalars or of one rank."""
    shape: Shape = ()
    for aval in avals:
        if not shape:
            shape = aval.shape
        elif aval.shape and aval.shape != shape:
            pairs = list(zip(shape, aval.shape, strict=False))
            if aval.ndim != len(shape) or any(a != b and a != 1 and b != 1 for a, b in pairs):
                shapes = ", ".join(str(x.shape) for x in avals)
                problem = f"{name} got incompatible shapes for broadcasting: {shapes}."
                raise TypeError(explain(problem, "Make the sizes on each axis equal, or 1."))
            shape = tuple(b if a == 1 else a for a, b in pairs)
    return shape
