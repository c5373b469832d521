"""Functions `init(key, shape, dtype)` that make the first values of a network's parameters."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, runtime_checkable

import spile.numpy as jnp
from spile import random
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape
from spile._impl.ops.arguments import as_shape, normalize_axes, normalize_axis, require_choice
from spile._impl.trace.core import Value
from spile._native import Array

__all__ = [
    "Initializer",
    "constant",
    "delta_orthogonal",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "kaiming_normal",
    "kaiming_uniform",
    "lecun_normal",
    "lecun_uniform",
    "normal",
    "ones",
    "orthogonal",
    "truncated_normal",
    "uniform",
    "variance_scaling",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

Axes = int | Sequence[int]
_P = ParamSpec("_P")

# The standard deviations of standard normal values that are cut off at a magnitude of 2.
_TRUNCATED_REAL = math.sqrt(1 - 4 * math.exp(-2) / math.sqrt(math.tau) / math.erf(math.sqrt(2)))
_TRUNCATED_COMPLEX = 0.95311164380491208  # As JAX has it, which is 1% below the exact value.


@runtime_checkable
class Initializer(Protocol):
    """What the functions of this module return."""

    def __call__(
        self, key: Value, shape: Sequence[int], dtype: Any = None, out_sharding: Any = None
    ) -> Value: ...


class _Made:
    """An initializer, which is pickled as the call that made it."""

    def __init__(self, recipe: functools.partial[Initializer], init: Initializer) -> None:
        self._recipe, self.__wrapped__, self.__name__ = recipe, init, "init"

    def __call__(self, *args: Any, **kwargs: Any) -> Value:
        return self.__wrapped__(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Made:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe, ()


def _factory(make: Callable[_P, Initializer]) -> Callable[_P, Initializer]:
    @functools.wraps(make)
    def factory(*args: _P.args, **kwargs: _P.kwargs) -> Initializer:
        return _Made(functools.partial(factory, *args, **kwargs), make(*args, **kwargs))

    return factory


def _initializer(default: Any, make: Callable[[Value, Shape, Any], Value]) -> Initializer:
    def init(
        key: Value, shape: Sequence[int], dtype: Any = default, out_sharding: Any = None
    ) -> Value:
        return make(key, as_shape(shape), dtypes.as_requested(float if dtype is None else dtype))

    return init


@_factory
def constant(value: Value, dtype: Any = None) -> Initializer:
    """Fills with `value`."""
    return _initializer(dtype, lambda key, shape, dtype: jnp.full(shape, value, dtype))


def zeros(
    key: ArrayLike, shape: Sequence[int], dtype: DTypeLike | None = None, out_sharding: Any = None
) -> Array:
    """Fills with 0."""
    return constant(0)(key, shape, dtype)


def ones(
    key: ArrayLike, shape: Sequence[int], dtype: DTypeLike | None = None, out_sharding: Any = None
) -> Array:
    """Fills with 1."""
    return constant(1)(key, shape, dtype)


def _scaled(sample: Value, factor: Value) -> Value:
    return sample * jnp.asarray(factor, sample.dtype)


@_factory
def uniform(scale: Value = 0.01, dtype: Any = None) -> Initializer:
    """Uniform on [0, scale)."""
    return _initializer(dtype, lambda *args: _scaled(random.uniform(*args), scale))


@_factory
def normal(stddev: Value = 0.01, dtype: Any = None) -> Initializer:
    """Normal, with a mean of 0."""
    return _initializer(dtype, lambda *args: _scaled(random.normal(*args), stddev))


@_factory
def truncated_normal(
    stddev: Value = 0.01, dtype: Any = None, lower: Value = -2.0, upper: Value = 2.0
) -> Initializer:
    """Standard normal values between `lower` and `upper`, times `stddev`."""
    return _initializer(
        dtype, lambda key, *rest: _scaled(random.truncated_normal(key, lower, upper, *rest), stddev)
    )


def _fans(shape: Shape, in_axis: Axes, out_axis: Axes, batch_axis: Axes) -> tuple[float, float]:
    """How many weights lead into each output, and out of each input."""
    if len(shape) < 2 and in_axis == -2:
        problem = (
            f"Can't compute input and output sizes of a {len(shape)}-dimensional weights tensor."
        )
        raise ValueError(explain(problem, "Use at least two axes, or name in_axis and out_axis."))
    inputs, outputs, batch = (
        math.prod(shape[axis] for axis in normalize_axes(axes, len(shape)))
        for axes in (in_axis, out_axis, batch_axis)
    )
    return math.prod(shape) / outputs / batch, math.prod(shape) / inputs / batch


_FAN_MODES: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
    "fan_geo_avg": lambda fan_in, fan_out: math.sqrt(fan_in * fan_out),
}


def _unit_variance(distribution: str, key: Value, shape: Shape, dtype: Any) -> Value:
    if distribution == "normal":
        return random.normal(key, shape, dtype)
    if dtype not in dtypes.COMPLEXES:
        if distribution == "uniform":
            return random.uniform(key, shape, dtype, -1) * math.sqrt(3)
        return random.truncated_normal(key, -2, 2, shape, dtype) / _TRUNCATED_REAL
    u, turn = (random.uniform(part, shape, dtypes.real_dtype(dtype)) for part in random.split(key))
    squared = (
        2 * u
        if distribution == "uniform"
        else -jnp.log1p(u * math.expm1(-4)) / _TRUNCATED_COMPLEX**2
    )
    return jnp.sqrt(squared) * jnp.exp(1j * math.tau * turn)


@_factory
def variance_scaling(
    scale: Value,
    mode: str,
    distribution: str,
    in_axis: Axes = -2,
    out_axis: Axes = -1,
    batch_axis: Axes = (),
    dtype: Any = None,
) -> Initializer:
    """A variance of `scale` over the fan that `mode` names. Unnamed axes count in both fans."""

    def make(key: Value, shape: Shape, dtype: Any) -> Value:
        require_choice("The mode of variance_scaling", mode, tuple(_FAN_MODES))
        require_choice("The distribution", distribution, ("truncated_normal", "normal", "uniform"))
        fan = _FAN_MODES[mode](*_fans(shape, in_axis, out_axis, batch_axis)) if all(shape) else 1
        return _scaled(_unit_variance(distribution, key, shape, dtype), (scale / fan) ** 0.5)

    return _initializer(dtype, make)


def _preset(name: str, scale: float, mode: str, distribution: str) -> Callable[..., Initializer]:
    def preset(
        in_axis: Axes = -2, out_axis: Axes = -1, batch_axis: Axes = (), dtype: Any = None
    ) -> Initializer:
        return variance_scaling(scale, mode, distribution, in_axis, out_axis, batch_axis, dtype)

    preset.__name__ = preset.__qualname__ = name
    preset.__doc__ = f"`variance_scaling({scale}, {mode!r}, {distribution!r})`."
    return preset


glorot_normal = xavier_normal = _preset("glorot_normal", 1, "fan_avg", "truncated_normal")
glorot_uniform = xavier_uniform = _preset("glorot_uniform", 1, "fan_avg", "uniform")
he_normal = kaiming_normal = _preset("he_normal", 2, "fan_in", "truncated_normal")
he_uniform = kaiming_uniform = _preset("he_uniform", 2, "fan_in", "uniform")
lecun_normal = _preset("lecun_normal", 1, "fan_in", "truncated_normal")
lecun_uniform = _preset("lecun_uniform", 1, "fan_in", "uniform")


@_factory
def orthogonal(scale: Value = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """Orthogonal, as a matrix whose rows run over all the axes but `column_axis`."""

    def make(key: Value, shape: Shape, dtype: Any) -> Value:
        if len(shape) < 2:
            problem = f"orthogonal initializer requires at least a 2D shape, and got {shape}."
            raise ValueError(explain(problem, "Use it for weights, not for biases."))
        axis = normalize_axis(column_axis, len(shape))
        rows = shape[:axis] + shape[axis + 1 :]
        matrix = random.orthogonal(key, math.prod(rows), (), dtype, shape[axis])
        return _scaled(jnp.moveaxis(matrix.reshape(*rows, shape[axis]), -1, axis), scale)

    return _initializer(dtype, make)


@_factory
def delta_orthogonal(scale: Value = 1.0, column_axis: int = -1, dtype: Any = None) -> Initializer:
    """A convolution's kernel that is orthogonal at its centre, and zero elsewhere."""

    def make(key: Value, shape: Shape, dtype: Any) -> Value:
        if len(shape) not in (3, 4, 5) or shape[-1] < shape[-2]:
            problem = f"delta_orthogonal cannot make a kernel of shape {shape}."
            raise ValueError(explain(problem, "Use 3 to 5 axes, and no fewer outputs than inputs."))
        centre = tuple((size - 1) // 2 for size in shape[:-2])
        matrix = orthogonal(scale, column_axis)(key, shape[-2:], dtype)
        return jnp.zeros(shape, dtype).at[centre].set(matrix)

    return _initializer(dtype, make)
