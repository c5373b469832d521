"""Eigenvalues of a tridiagonal matrix by bisection, all at once, without forming the matrix."""

from __future__ import annotations

import functools
import math
from typing import Any

import spile.numpy as jnp
from spile import custom_jvp, jit, jvp, lax
from spile._impl.trace.core import Value


def dense(d: Value, e: Value) -> Value:
    return jnp.diag(d) + jnp.diag(e, 1) + jnp.diag(e.conj(), -1)


@functools.partial(custom_jvp, nondiff_argnums=(2, 3))
@functools.partial(jit, static_argnums=(2, 3))
def eigenvalues(d: Value, e: Value, start: int, stop: int) -> Value:
    """Those from `start` up to `stop` in ascending order, to the precision of the largest entry."""
    d, e = d.real, jnp.pad(abs(e), (1, 0))
    limits, largest = jnp.finfo(d.dtype), jnp.maximum(abs(d), e).max()
    scale = jnp.where(largest == 0, 1, largest)
    rows, ranks = (d / scale, jnp.square(e / scale)), jnp.arange(start, stop, dtype="int32")

    def count_below(x: Value) -> Value:
        """The negative pivots of the matrix less `x`, by Sylvester's law of inertia."""

        def eliminate(state: Any, row: Any) -> tuple[Any, None]:
            pivot = (row[0] - x) - row[1] / state[0]
            pivot = jnp.where(abs(pivot) < limits.tiny, -limits.tiny, pivot)
            return (pivot, state[1] + (pivot < 0)), None

        return lax.scan(eliminate, (jnp.ones_like(x), jnp.zeros_like(ranks)), rows)[0][1]

    def halve(_: Value, bounds: Any) -> Any:
        low, high = bounds
        middle = (low + high) / 2
        is_above = count_below(middle) > ranks
        return jnp.where(is_above, low, middle), jnp.where(is_above, middle, high)

    bound = jnp.full(ranks.shape, 4, d.dtype)  # A row has three entries, of at most 1.
    _, high = lax.fori_loop(0, limits.nmant + 5, halve, (-bound, bound))
    return jnp.where(jnp.isfinite(largest), high * largest, math.nan)


@eigenvalues.defjvp
def _eigenvalues_jvp(start: int, stop: int, primals: Any, tangents: Any) -> tuple[Value, Value]:
    by_vectors = lambda d, e: jnp.linalg.eigvalsh(dense(d, e))[start:stop]
    return eigenvalues(*primals, start, stop), jvp(by_vectors, primals, tangents)[1]
