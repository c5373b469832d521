"""Layers as pairs of pure functions.

`init(rng, input_shape)` returns the output's shape and the parameters, and
`apply(params, inputs, **kwargs)` the output. A size of -1 in a shape stands for any batch.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import spile.numpy as jnp
from spile import ShapeDtypeStruct, eval_shape, lax, nn, random
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile.nn.initializers import Initializer, glorot_normal, normal, ones, zeros

__all__ = [
    "AvgPool",
    "BatchNorm",
    "Conv",
    "Conv1DTranspose",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Elu",
    "Exp",
    "FanInConcat",
    "FanInSum",
    "FanOut",
    "Flatten",
    "Gelu",
    "GeneralConv",
    "GeneralConvTranspose",
    "Identity",
    "LeakyRelu",
    "LogSoftmax",
    "MaxPool",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "SumPool",
    "Tanh",
    "elementwise",
    "glorot",
    "logsoftmax",
    "parallel",
    "randn",
    "serial",
    "shape_dependent",
]

Layer = tuple[Callable[..., Any], Callable[..., Any]]
Shape = tuple[int, ...]

glorot, randn, logsoftmax = glorot_normal, normal, nn.log_softmax
_WEIGHTS, _BIASES, _SMALL_BIASES = glorot_normal(), normal(), normal(1e-6)


def _fixed(function: Callable[[Any], Any], shape_rule: Callable[[Any], Any]) -> Layer:
    """A layer without parameters."""
    return lambda rng, shape: (shape_rule(shape), ()), lambda params, x, **_: function(x)


def _traced_shape(function: Callable[[Value], Value], shape: Shape, batch_axis: int) -> Shape:
    """The shape that a function gives, where the batch may be unknown."""
    known = list(eval_shape(function, ShapeDtypeStruct([abs(n) for n in shape], jnp.float32)).shape)
    if -1 in shape:
        known[batch_axis] = -1
    return tuple(known)


def Dense(out_dim: int, W_init: Initializer = _WEIGHTS, b_init: Initializer = _BIASES) -> Layer:
    """An affine map of the last axis."""

    def init(rng: Value, shape: Shape) -> Any:
        for_weights, for_biases = random.split(rng)
        params = W_init(for_weights, (shape[-1], out_dim)), b_init(for_biases, (out_dim,))
        return (*shape[:-1], out_dim), params

    return init, lambda params, x, **_: jnp.dot(x, params[0]) + params[1]


def _convolution(
    operation: Callable[..., Value],
    dimension_numbers: tuple[str, str, str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    W_init: Initializer | None = None,
    b_init: Initializer = _SMALL_BIASES,
) -> Layer:
    """A convolution with biases. `dimension_numbers` names the axes of input, kernel and output."""
    source, kernel, target = dimension_numbers
    steps = strides or (1,) * len(filter_shape)
    convolve = lambda x, w: operation(x, w, steps, padding, dimension_numbers=dimension_numbers)

    def init(rng: Value, shape: Shape) -> Any:
        channels, widths = {"I": shape[source.index("C")], "O": out_chan}, iter(filter_shape)
        sizes = [channels.get(axis) or next(widths) for axis in kernel]
        for_weights, for_biases = random.split(rng)
        weights = (W_init or glorot_normal(kernel.index("I"), kernel.index("O")))(
            for_weights, sizes
        )
        biases = b_init(for_biases, [out_chan if axis == "C" else 1 for axis in target])
        out = _traced_shape(
            lambda x: convolve(x.astype(weights.dtype), weights), shape, target.index("N")
        )
        return out, (weights, biases)

    return init, lambda params, x, **_: convolve(x, params[0]) + params[1]


GeneralConv = functools.partial(_convolution, lax.conv_general_dilated)
GeneralConvTranspose = functools.partial(_convolution, lax.conv_transpose)
Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))
GeneralConv.__doc__ = "A convolution layer, for the layouts that `dimension_numbers` names."
GeneralConvTranspose.__doc__ = "Like `GeneralConv`, with a transposed convolution."
Conv.__doc__ = "A convolution layer for images of shape (batch, height, width, channels)."
ConvTranspose.__doc__ = "Like `Conv`, with a transposed convolution."
Conv1DTranspose.__doc__ = "A transposed convolution for inputs of shape (batch, length, channels)."


def BatchNorm(
    axis: Any = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Initializer = zeros,
    gamma_init: Initializer = ones,
) -> Layer:
    """Standardises over `axis`, and then scales and shifts by parameters."""
    axes = (axis,) if isinstance(axis, int) else tuple(axis)

    def init(rng: Value, shape: Shape) -> Any:
        kept, keys = [n for d, n in enumerate(shape) if d not in axes], random.split(rng)
        return shape, (
            beta_init(keys[0], kept) if center else (),
            gamma_init(keys[1], kept) if scale else (),
        )

    def apply(params: Any, x: Value, **_: Any) -> Value:
        x = nn.standardize(x, axes, epsilon=epsilon)
        x = x * jnp.expand_dims(params[1], axes) if scale else x
        return x + jnp.expand_dims(params[0], axes) if center else x

    return init, apply


def elementwise(fun: Any, **fun_kwargs: Any) -> Layer:
    """A function that keeps the shape."""
    return _fixed(functools.partial(fun, **fun_kwargs), lambda shape: shape)


Tanh, Exp, Relu, Elu, Selu = map(elementwise, (jnp.tanh, jnp.exp, nn.relu, nn.elu, nn.selu))
Gelu, LeakyRelu, Sigmoid = map(elementwise, (nn.gelu, nn.leaky_relu, nn.sigmoid))
Softmax, LogSoftmax, Softplus = map(elementwise, (nn.softmax, nn.log_softmax, nn.softplus))
Identity = elementwise(lambda x: x)
Flatten = _fixed(lambda x: x.reshape(len(x), -1), lambda shape: (shape[0], math.prod(shape[1:])))
FanInSum = _fixed(sum, lambda shapes: shapes[0])


def FanOut(num: int) -> Layer:
    """A list of that many copies."""
    return _fixed(lambda x: [x] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """Joins a list of inputs along `axis`."""

    def joined(shapes: Sequence[Shape]) -> Shape:
        sizes = list(shapes[0])
        sizes[axis] = sum(shape[axis] for shape in shapes)
        return tuple(sizes)

    return _fixed(lambda inputs: jnp.concatenate(inputs, axis), joined)


def _pooling(
    combine: Callable[[Value, Value], Value],
    identity: float,
    averages: bool,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    spec: str | None = None,
) -> Layer:
    """Combines each window. `spec` names the axes; without it the batch is first, channels last."""
    axes = spec or "N" + "X" * len(window_shape) + "C"
    window, steps = (
        [1 if axis in "NC" else next(sizes) for axis in axes]
        for sizes in (iter(window_shape), iter(strides or [1] * len(window_shape)))
    )
    reduce = lambda x: lax.reduce_window(x, identity, combine, window, steps, padding)
    pool = lambda x: reduce(x) / reduce(jnp.ones_like(x)) if averages else reduce(x)
    return _fixed(pool, lambda shape: _traced_shape(pool, shape, axes.index("N")))


MaxPool = functools.partial(_pooling, lax.max, -math.inf, False)
SumPool = functools.partial(_pooling, lax.add, 0.0, False)
AvgPool = functools.partial(_pooling, lax.add, 0.0, True)
MaxPool.__doc__ = "A layer that takes the maximum of each window."
SumPool.__doc__ = "A layer that takes the sum of each window."
AvgPool.__doc__ = "A layer that takes the mean of each window."


def Dropout(rate: float, mode: str = "train") -> Layer:
    """In training, keeps each element with probability `rate`, and divides it by that."""

    def apply(params: Any, x: Value, rng: Value | None = None, **_: Any) -> Value:
        if rng is None:
            raise ValueError(explain("Dropout needs a key.", "Call apply(params, x, rng=key)."))
        return (
            jnp.where(random.bernoulli(rng, rate, x.shape), x / rate, 0) if mode == "train" else x
        )

    return Identity[0], apply


def _keys(rng: Value | None, count: int) -> Any:
    return [None] * count if rng is None else random.split(rng, count)


def serial(*layers: Layer) -> Layer:
    """One layer after another."""

    def init(rng: Value, shape: Any) -> Any:
        params = []
        for init_layer, _ in layers:
            rng, key = random.split(rng)
            shape, own = init_layer(key, shape)
            params.append(own)
        return shape, params

    def apply(params: Any, x: Any, rng: Value | None = None, **kwargs: Any) -> Any:
        for (_, apply_layer), own, key in zip(layers, params, _keys(rng, len(layers)), strict=True):
            x = apply_layer(own, x, rng=key, **kwargs)
        return x

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """Each layer on its own element of a list."""

    def init(rng: Value, shapes: Any) -> Any:
        parts = zip(layers, _keys(rng, len(layers)), shapes, strict=True)
        return tuple(zip(*[layer[0](key, shape) for layer, key, shape in parts], strict=True))

    def apply(params: Any, inputs: Any, rng: Value | None = None, **kwargs: Any) -> Any:
        parts = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [layer[1](own, x, rng=key, **kwargs) for layer, own, x, key in parts]

    return init, apply


def shape_dependent(make_layer: Callable[[Shape], Layer]) -> Layer:
    """A layer that is made once its input's shape is known."""
    return (
        lambda rng, shape: make_layer(shape)[0](rng, shape),
        lambda params, x, **kwargs: make_layer(x.shape)[1](params, x, **kwargs),
    )


# Programs import these from here, as JAX's own examples do.
elu, gelu, leaky_relu, log_softmax, relu = nn.elu, nn.gelu, nn.leaky_relu, nn.log_softmax, nn.relu
selu, sigmoid, softmax, softplus = nn.selu, nn.sigmoid, nn.softmax, nn.softplus
standardize = nn.standardize
