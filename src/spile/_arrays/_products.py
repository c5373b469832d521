"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from spile._arrays._joining import stack
from spile._arrays._operands import as_array, promote, reject_out
from spile._arrays._shapes import moveaxis, ravel
from spile._impl.api.library import squaring
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import normalize_axes, requested_dtype
from spile._impl.ops.dot import dot_general
from spile._impl.ops.precision import PrecisionLike
from spile._impl.ops.shape import expand_dims, squeeze
from spile._impl.trace.basic import inverse_permutation, reshape, transpose
from spile._impl.trace.core import Value
from spile._native import Array


def _contract(a: Value, b: Value, summed: Any, batch: Any, precision: Any, dtype: Any) -> Value:
    return dot_general(a, b, (summed, batch), precision, requested_dtype(dtype))


def dot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Compute an inner product of vectors, or a product of matrices.

    The sum is over the last axis of `a` and the last but one of `b`, or its only one. A scalar just
    multiplies. For batches of matrices, use `matmul`.

    Args:
        a: The left factor.
        b: The right factor.
        precision: On the CPU the product always has full precision, unless this is a
            `DotAlgorithm`, which rounds the factors.
        preferred_element_type: The dtype in which to add up, and that of the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array with the remaining axes of `a`, and then those of `b`.

    Examples:
        >>> jnp.dot(jnp.array([1, 2, 3]), jnp.array([4, 5, 6]))
        Array(32, dtype=int32)
    """
    a, b = as_array("dot", a), as_array("dot", b)
    summed = ([a.ndim - 1], [max(b.ndim - 2, 0)]) if a.ndim and b.ndim else ((), ())
    return _contract(a, b, summed, ((), ()), precision, preferred_element_type)


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Compute `a @ b`: matrix products over the last two axes, broadcast over the others.

    Args:
        a: An array of shape `(..., m, k)`, or a vector of length `k`.
        b: An array of shape `(..., k, n)`, or a vector of length `k`.
        precision: On the CPU the product always has full precision, unless this is a
            `DotAlgorithm`, which rounds the factors.
        preferred_element_type: The dtype in which to add up, and that of the result.
        out_sharding: How the result is to be divided among the devices of a mesh.

    Returns:
        An array of shape `(..., m, n)`, without `m` or `n` if that factor is a vector.

    Examples:
        >>> jnp.matmul(jnp.array([[1, 2], [3, 4]]), jnp.array([1, 10]))
        Array([21, 43], dtype=int32)
    """
    a, b = as_array("matmul", a), as_array("matmul", b)
    if a.ndim == 0 or b.ndim == 0:
        problem = f"matmul got operands of the shapes {a.shape} and {b.shape}."
        raise ValueError(explain(problem, "Multiply by a scalar with `*`."))
    if b.ndim <= 2:
        return dot(a, b, precision=precision, preferred_element_type=preferred_element_type)
    # An axis along which one operand is broadcast is a free axis of the other: nothing is copied.
    rank = max(a.ndim, b.ndim) - 2
    left = {rank - a.ndim + 2 + d: size for d, size in enumerate(a.shape[:-2])}
    right = {rank - b.ndim + 2 + d: size for d, size in enumerate(b.shape[:-2])}
    shared = [d for d in left if left[d] == right.get(d)]
    for d in left.keys() & right.keys() - set(shared):
        if left[d] != 1 and right[d] != 1:
            problem = f"Incompatible shapes for matmul arguments: {a.shape} and {b.shape}"
            raise ValueError(explain(problem, "Their leading axes must broadcast together."))
        del (left if left[d] == 1 else right)[d]
    rows = [rank] if a.ndim > 1 else []
    a, b = reshape(a, (*left.values(), *a.shape[-2:])), reshape(b, (*right.values(), *b.shape[-2:]))
    batch = [[list(side).index(d) for d in shared] for side in (left, right)]
    out = _contract(a, b, ([a.ndim - 1], [b.ndim - 2]), batch, precision, preferred_element_type)
    own_left, own_right = ([d for d in side if d not in shared] for side in (left, right))
    return transpose(out, inverse_permutation([*shared, *own_left, *rows, *own_right, rank + 1]))


def tensordot(
    a: ArrayLike,
    b: ArrayLike,
    axes: Any = 2,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
) -> Array:
    """Sum over pairs of axes. A number pairs that many last axes of `a` with the first of `b`."""
    a, b = as_array("tensordot", a), as_array("tensordot", b)
    if isinstance(axes, (int, np.integer)):
        if not 0 <= axes <= min(a.ndim, b.ndim):
            problem = f"tensordot cannot sum {axes} axes of the shapes {a.shape} and {b.shape}."
            raise TypeError(explain(problem, "Name no more axes than each array has."))
        axes = range(a.ndim - axes, a.ndim), range(axes)
    summed = [normalize_axes(side, x.ndim) for side, x in zip(axes, (a, b), strict=True)]
    return _contract(a, b, summed, ((), ()), precision, preferred_element_type)


def inner(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Sum over the last axis of each."""
    axes = (-1, -1) if np.ndim(a) and np.ndim(b) else 0
    return tensordot(a, b, axes, precision=precision, preferred_element_type=preferred_element_type)


def vdot(
    a: ArrayLike,
    b: ArrayLike,
    *,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """The inner product of the flattened arrays, with `a` conjugated."""
    return dot(
        ravel(a).conj(),
        ravel(b),
        precision=precision,
        preferred_element_type=preferred_element_type,
    )


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
) -> Array:
    """Inner products along `axis`, with `x1` conjugated, broadcast over the other axes."""
    x1, x2 = moveaxis(x1, axis, -1).conj(), moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(
            explain(
                f"vecdot got vectors of {x1.shape[-1]} and {x2.shape[-1]} elements.",
                "Make them equal.",
            )
        )
    out = matmul(
        x1[..., None, :],
        x2[..., None],
        precision=precision,
        preferred_element_type=preferred_element_type,
    )
    return squeeze(out, [-2, -1])


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Matrices times vectors, broadcast over the leading axes."""
    return squeeze(matmul(x1, as_array("matvec", x2)[..., None]), [-1])


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Conjugated vectors times matrices, broadcast over the leading axes."""
    return squeeze(matmul(as_array("vecmat", x1).conj()[..., None, :], x2), [-2])


@squaring
def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """Multiply every element of `a` by every element of `b`.

    Args:
        a: A vector. Any other array is flattened.
        b: Another one.
        out: Must be None, since arrays are immutable.

    Returns:
        A matrix of shape `(a.size, b.size)`.

    Examples:
        >>> jnp.outer(jnp.array([1, 2]), jnp.array([1, 10, 100]))
        Array([[  1,  10, 100],
               [  2,  20, 200]], dtype=int32)
    """
    reject_out("outer", out)
    return expand_dims(ravel(a), [1]) * expand_dims(ravel(b), [0])


@squaring
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a copy of `b` for each element of `a`, scaled by it."""
    a, b = promote("kron", a, b)
    rank = max(a.ndim, b.ndim)
    a, b = (expand_dims(x, range(rank - x.ndim)) for x in (a, b))
    blocks = expand_dims(a, range(1, 2 * rank, 2)) * expand_dims(b, range(0, 2 * rank, 2))
    return reshape(blocks, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


def cross(
    a: ArrayLike,
    b: ArrayLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Array:
    """The cross product. Of two plane vectors it is the one component that is not zero."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if len(a) not in (2, 3) or len(b) not in (2, 3):
        raise ValueError(
            explain("Dimension must be either 2 or 3 for cross product", "Check the axes.")
        )
    components: list[list[Value]] = [[*v, 0][:3] for v in (a, b)]
    (ax, ay, az), (bx, by, bz) = components
    if len(a) == len(b) == 2:
        return ax * by - ay * bx
    return stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axisc)
