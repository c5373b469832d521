"""The matrix exponential, by scaling and squaring a Taylor polynomial.

The usual method is accurate only relative to the norm, and so loses the slow rates of a stiff
matrix and the small elements of a badly scaled one. Two things prevent that here:

- There are only products and sums, and no pivoting. Their relative errors are the same in any units
  of the coordinates, so the matrix needs no balancing.
- A diagonal element is kept as its distance from 1 while it is near 1, as `expm1` would give it.
  Scaling further than a slow rate needs then does it no harm.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import spile.numpy as jnp
from spile import custom_jvp, jit, jvp, lax
from spile._arrays._operands import promote_inexact
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import require_choice
from spile._impl.trace.core import Value
from spile._native import Array
from spile.custom_derivatives import linear_call
from spile.lax._series import in_double
from spile.lax.linalg._lapack import diagonal_of, on_diagonal, require_matrix

# Up to this norm the polynomials are exact to rounding. Their degrees are 3 * 4 and 4 * 5.
_REACH = 1.4
_SINGLE_BLOCKS, _DOUBLE_BLOCKS = (3, 4), (4, 5)
# Saving more squarings than this would cost the small elements their accuracy.
_MOST_SAVED = 3
# Each squaring can double the error, so beyond this norm single precision is not enough.
_SINGLE_NORM = 256
# The norms that JAX reaches with no squaring, from which `max_squarings` counts.
_SINGLE_PADE_REACH, _DOUBLE_PADE_REACH = 3.925724783138660, 5.371920351148152
# A rate that has not died away after this many doublings has an error of 1e-3 in double precision.
_MOST_DOUBLINGS = 44


class _Power(NamedTuple):
    """`exp(a / 2**left)`, which is `diag(is_near_one) + rest / 2**left`.

    `rest` stays on the scale of `a`, so that no element of it underflows. `doublings` counts the
    squarings in which each diagonal element was neither near 0 nor near 1.
    """

    left: Value
    is_near_one: Value
    rest: Value
    doublings: Value


def _norm(a: Value) -> Value:
    return abs(lax.stop_gradient(a)).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)


def _squarings(norm: Value) -> Value:
    return jnp.where((norm > _REACH) & (norm < math.inf), jnp.ceil(jnp.log2(norm / _REACH)), 0)


def _first_power(a: Value) -> _Power:
    """Paterson and Stockmeyer's scheme: Horner's rule in one power, over blocks of lower ones."""
    width, count = _DOUBLE_BLOCKS if a.real.dtype == dtypes.float64 else _SINGLE_BLOCKS
    most = _squarings(_norm(a))
    powers, scale = [a], jnp.exp2(-most)  # Each power of `a * scale` is divided by `scale`.
    while len(powers) < width:
        powers.append(powers[-1] @ (a * scale))
    # Powers grow more slowly than the norm allows, which saves squarings (Al-Mohy and Higham).
    growth = jnp.maximum(*[(_norm(powers[k - 1]) * scale) ** (1 / k) for k in (2, 3)])
    left = jnp.maximum(_squarings(growth / scale), most - _MOST_SAVED)
    powers = [x * jnp.exp2(k * (most - left)) for k, x in enumerate(powers)]
    blocks = [
        sum(x * (1 / math.factorial(width * block + k)) for k, x in enumerate(powers, 1))
        for block in reversed(range(count))
    ]
    highest, column = powers[-1] * jnp.exp2(-left), (*a.shape[:-1], 1)
    rest = functools.reduce(lambda total, block: block + total @ highest, blocks)
    return _Power(left, jnp.ones(column, bool), rest, jnp.zeros(column, left.dtype))


def _square(power: _Power) -> _Power:
    left, was_near_one, rest, doublings = power
    scale = jnp.exp2(-left)
    leaves = was_near_one & (abs(diagonal_of(rest)[..., None]) * scale > 0.5)
    rest = jnp.where(on_diagonal(rest) & leaves, rest + 1 / scale, rest)
    is_near_one = was_near_one & ~leaves
    ones, small = is_near_one.astype(rest.dtype), rest * scale
    mixed = jnp.where(is_near_one | is_near_one.mT, rest * (ones + ones.mT), 0)
    doublings += abs(diagonal_of(small)[..., None]) > 2**-12
    squared = _Power(left - 1, is_near_one, (mixed + rest @ small) / 2, doublings)
    return _Power(*[jnp.where(left > 0, new, old) for new, old in zip(squared, power)])


def _scale_and_square(a: Value) -> Value:
    start = _first_power(a)
    _, is_near_one, rest, doublings = lax.while_loop(lambda p: (p.left > 0).any(), _square, start)
    is_known = (doublings <= _MOST_DOUBLINGS).all(-2, keepdims=True) & jnp.isfinite(_norm(a))
    result = jnp.where(on_diagonal(rest) & is_near_one, rest + 1, rest)
    return result * jnp.where(is_known, 1, math.nan)  # A product takes NaN into derivatives too.


def _derivative(a: Value, direction: Value) -> Value:
    return jvp(_scale_and_square, [a], [direction])[1]


def _precisely(function: Any, a: Value, *others: Value) -> Value:
    """`function(a, *others)`, in double precision for each matrix that needs it."""
    if a.real.dtype == dtypes.float64:
        return function(a, *others)
    is_large = _norm(a) > _SINGLE_NORM
    quick = function(jnp.where(is_large, 0, a), *others)

    def redo(state: Any) -> Any:
        is_due, result = state  # Reading `is_due` keeps the work from being hoisted out.
        precise = in_double(function)(jnp.where(is_due, a, 0), *others)
        return jnp.zeros_like(is_due), jnp.where(is_due, precise, result)

    # A loop of at most one step, because under `vmap` a `cond` would always run both branches.
    return lax.while_loop(lambda state: state[0].any(), redo, (is_large, quick))[1]


@custom_jvp
def _expm(a: Value) -> Value:
    return _precisely(_scale_and_square, a)


@_expm.defjvp
def _expm_jvp(primals: Any, tangents: Any) -> tuple[Value, Value]:
    """The derivative at `a` has that at `a.mT` as its transpose, so no squaring is stored."""
    (a,), (direction,) = primals, tangents
    change = functools.partial(_precisely, _derivative)
    return _expm(a), linear_call(change, lambda a, x: change(a.mT, x), a, direction)


_compiled_expm = jit(_expm)


def expm(
    A: ArrayLike, *, upper_triangular: bool = False, max_squarings: int | None = None
) -> Array:
    """The matrix exponential. It is NaN where rounding errors would swamp it.

    So it is if the norm exceeds about `5 * 2**max_squarings`. `upper_triangular` has no effect.
    """
    (a,) = promote_inexact("expm", jnp.asarray(A))
    require_matrix("expm", a, square=True)
    if max_squarings is not None:
        reach = _DOUBLE_PADE_REACH if a.real.dtype == dtypes.float64 else _SINGLE_PADE_REACH
        a = jnp.where(jnp.log2(_norm(a) / reach) > max_squarings, math.nan, a)
    return _compiled_expm(a.astype(jnp.promote_types(a.dtype, dtypes.float32))).astype(a.dtype)


def expm_frechet(
    A: ArrayLike, E: ArrayLike, *, method: str | None = None, compute_expm: bool = True
) -> Any:
    """`expm(A)` if `compute_expm`, and its derivative in the direction `E`."""
    require_choice("The method of expm_frechet", method, (None, "SPS", "blockEnlarge"))
    a, e = promote_inexact("expm_frechet", jnp.asarray(A), jnp.asarray(E))
    if a.shape != e.shape:
        problem = f"expm_frechet got matrices of the shapes {a.shape} and {e.shape}."
        raise ValueError(explain(problem, "The direction must have the shape of the matrix."))
    value, change = jvp(expm, [a], [e])
    return (value, change) if compute_expm else change
