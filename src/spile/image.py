"""Resampling images, one axis at a time. Pixel i covers i to i + 1."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence

from spile import numpy as jnp
from spile._arrays._operands import TO_INEXACT, as_array, lifted, promote
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import as_shape, normalize_axes, require_choice
from spile._impl.ops.precision import Precision, PrecisionLike
from spile._impl.trace.core import Value
from spile._native import Array

__all__ = ["ResizeMethod", "resize", "scale_and_translate"]


class ResizeMethod(enum.Enum):
    """How a pixel is made from its neighbours."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4

    @staticmethod
    def from_string(s: str) -> ResizeMethod:
        require_choice("The method of resizing", s, tuple(_METHOD_NAMES))
        return _METHOD_NAMES[s]


_METHOD_NAMES = {
    **{method.name.lower(): method for method in ResizeMethod},
    **dict.fromkeys(["bilinear", "trilinear", "triangle"], ResizeMethod.LINEAR),
    **dict.fromkeys(["bicubic", "tricubic"], ResizeMethod.CUBIC),
}


def _lanczos(radius: int, distance: Value) -> Value:
    return jnp.where(distance < radius, jnp.sinc(distance) * jnp.sinc(distance / radius), 0)


def _catmull_rom(distance: Value) -> Value:
    near = (distance - 1) * (1.5 * distance * distance - distance - 1)
    far = -0.5 * (distance - 1) * (distance - 2) ** 2
    return jnp.select([distance < 1, distance < 2], [near, far])


_KERNELS: dict[ResizeMethod, Callable[[Value], Value]] = {
    ResizeMethod.LINEAR: lambda distance: jnp.maximum(1 - distance, 0),
    ResizeMethod.LANCZOS3: functools.partial(_lanczos, 3),
    ResizeMethod.LANCZOS5: functools.partial(_lanczos, 5),
    ResizeMethod.CUBIC: _catmull_rom,
}


def _checked(
    image: ArrayLike, shape: Sequence[int], method: str | ResizeMethod
) -> tuple[Value, Sequence[int], ResizeMethod]:
    image, shape = as_array("resize", image), as_shape(shape)
    if len(shape) != image.ndim:
        raise ValueError(
            explain(f"Cannot resample {image.shape} to {shape}.", "Give one size for each axis.")
        )
    return image, shape, ResizeMethod.from_string(method) if isinstance(method, str) else method


def scale_and_translate(
    image: ArrayLike,
    shape: Sequence[int],
    spatial_dims: Sequence[int],
    scale: ArrayLike,
    translation: ArrayLike,
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = Precision.HIGHEST,
) -> Array:
    """Move each point x to `x * scale + translation`. What no part of the image reaches is 0."""
    image, shape, method = _checked(image, shape, method)
    require_choice("The method of scale_and_translate", method, tuple(_KERNELS))
    image = lifted("scale_and_translate", image, TO_INEXACT)
    scale, translation = promote("scale_and_translate", scale, translation, lift=TO_INEXACT)
    for axis, factor, shift in zip(
        normalize_axes(spatial_dims, image.ndim), scale, translation, strict=True
    ):
        size = image.shape[axis]
        sources = (jnp.arange(shape[axis]) + 0.5 - shift) / factor
        distance = abs(sources - (jnp.arange(size)[:, None] + 0.5))
        # When shrinking, a kernel that is widened to match filters out what would alias.
        weights = _KERNELS[method](distance * jnp.minimum(factor, 1) if antialias else distance)
        total = weights.sum(0)
        covered = (sources >= 0) & (sources <= size) & (abs(total) > 1e-4)
        weights = jnp.where(covered, weights / jnp.where(covered, total, 1), 0).astype(image.dtype)
        image = jnp.moveaxis(
            jnp.tensordot(image, weights, (axis, 0), precision=precision), -1, axis
        )
    return image


def resize(
    image: ArrayLike,
    shape: Sequence[int],
    method: str | ResizeMethod,
    antialias: bool = True,
    precision: PrecisionLike = Precision.HIGHEST,
) -> Array:
    """Resample an image to `shape`."""
    image, shape, method = _checked(image, shape, method)
    changed = [axis for axis, size in enumerate(shape) if size != image.shape[axis]]
    if method is ResizeMethod.NEAREST:
        for axis in changed:
            centres = jnp.arange(shape[axis], dtype=dtypes.float32) + 0.5
            sources = (centres * image.shape[axis] / shape[axis]).astype(int)
            image = jnp.take(image, sources, axis, mode="clip")
        return image
    scale = jnp.array([shape[axis] / (image.shape[axis] or 1) for axis in changed])
    return scale_and_translate(
        image, shape, changed, scale, jnp.zeros_like(scale), method, antialias, precision
    )
