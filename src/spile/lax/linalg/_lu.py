"""Gaussian elimination with partial pivoting, and the solves that rest on it."""

# mypy: allow-untyped-defs

from __future__ import annotations

from typing import Any

from spile import _arrays as jnp
from spile._impl.api.control_flow.loops import fori_loop
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.elementwise import stop_gradient
from spile._impl.ops.indexing import take_along
from spile._impl.ops.linalg import as_more_sides, triangular_solve
from spile._impl.ops.shape import broadcasted_iota
from spile._impl.trace import checks
from spile._impl.trace.basic import broadcast_to, instantiate_zeros
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import Zero, zero_tangent
from spile._native import Array
from spile.lax.linalg._lapack import batch_first, each, lapack_primitive

_LARGEST_UNROLLED = 6


def lu(x: ArrayLike) -> list[Array]:
    """`(lu, pivots, permutation)`, where `x[permutation] == L @ U`.

    `lu` holds `U`, and below its diagonal the unit triangle `L`. Step i swapped row `pivots[i]` in.
    """
    return lu_p.bind(x)


def _lu_types(a: ShapedArray) -> list[ShapedArray]:
    m, n = a.shape[-2:]
    return [
        each(a, m, n),
        *[each(a, size, dtype=dtypes.int32) for size in (sizes.minimum(m, n), m)],
    ]


def _lu_unrolled(a: Value) -> Any:
    m, n = a.shape[-2:]
    if not sizes.is_static(m, n) or max(m, n) > _LARGEST_UNROLLED:
        return NotImplemented
    rows = [[a[..., i, j] for j in range(n)] for i in range(m)]
    for i, row in enumerate(rows):  # Each row's origin travels with it, as a last element.
        row.append(jnp.full(a.shape[:-2], i, dtypes.int32))
    pivots = []
    for j in range(min(m, n)):
        pivot, largest = jnp.full(a.shape[:-2], j, dtypes.int32), _magnitude(rows[j][j])
        for i in range(j + 1, m):
            wins = (size := _magnitude(rows[i][j])) > largest
            pivot, largest = jnp.where(wins, i, pivot), jnp.where(wins, size, largest)
        pivots.append(pivot)
        displaced = rows[j]
        for i in range(j + 1, m):
            chosen = pivot == i
            rows[j] = [jnp.where(chosen, x, y) for x, y in zip(rows[i], rows[j])]
            rows[i] = [jnp.where(chosen, x, y) for x, y in zip(displaced, rows[i])]
        divisor = jnp.where(rows[j][j] == 0, 1, rows[j][j])
        for row in rows[j + 1 :]:
            row[j] = row[j] / divisor
            row[j + 1 : n] = [x - row[j] * y for x, y in zip(row[j + 1 : n], rows[j][j + 1 : n])]
    packed = jnp.stack([jnp.stack(row[:n], -1) for row in rows], -2)
    return [packed, jnp.stack(pivots, -1), jnp.stack([row[n] for row in rows], -1)]


def _magnitude(x: Value) -> Value:
    return abs(x.real) + abs(x.imag) if x.dtype in dtypes.COMPLEXES else abs(x)  # As LAPACK has it.


def _square(triangle: Value, order: sizes.Size) -> Value:
    """Cut or extended to a square, with ones where that makes its diagonal longer."""
    triangle = triangle[..., :order, :order]
    widths = [(0, 0)] * (triangle.ndim - 2) + [(0, order - n) for n in triangle.shape[-2:]]
    is_added = jnp.arange(order) >= sizes.minimum(*triangle.shape[-2:])
    return jnp.where(jnp.eye(order, dtype=bool) & is_added, 1, jnp.pad(triangle, widths))


def _lu_jvp(primals: Any, tangents: Any) -> Any:
    # L⁻¹ dA U⁻¹ is L⁻¹ dL, which lies below the diagonal, plus dU U⁻¹, which is the rest.
    packed, pivots, permutation = results = lu_p.bind(*primals)
    m, n = packed.shape[-2:]
    lower = _square(jnp.tril(packed, -1) + jnp.eye(m, n, dtype=packed.dtype), m)
    upper = _square(jnp.triu(packed), n)
    half = triangular_solve(
        lower, permute_rows(tangents[0], permutation), left_side=True, lower=True
    )
    both = triangular_solve(upper, half)
    change = lower @ jnp.tril(both, -1) + jnp.triu(both) @ upper
    return results, [change, zero_tangent(pivots), zero_tangent(permutation)]


lu_p = lapack_primitive("lu", _lu_types, unrolled=_lu_unrolled, jvp=_lu_jvp)


def lu_pivots_to_permutation(pivots: ArrayLike, permutation_size: int) -> Array:
    """The order in which the swaps that `lu` reports leave that many rows."""
    pivots = jnp.asarray(pivots)
    if pivots.dtype != dtypes.int32 or not pivots.ndim or pivots.shape[-1] > permutation_size:
        problem = f"{pivots.aval.str_short()} cannot be the pivots of {permutation_size} rows."
        raise ValueError(explain(problem, "Pass the int32 pivots that lu returned."))
    positions = broadcasted_iota(
        dtypes.int32, (*pivots.shape[:-1], permutation_size), pivots.ndim - 1
    )

    def swap(i: Value, order: Value) -> Value:
        other = pivots[..., i, None]
        source = jnp.where(positions == i, other, jnp.where(positions == other, i, positions))
        return take_along(order, source, order.ndim - 1)

    return fori_loop(0, pivots.shape[-1], swap, positions) if pivots.size else positions


def permute_rows(x: Value, permutation: Value) -> Value:
    if x.size == 0:
        return x
    return take_along(x, broadcast_to(permutation[..., None], x.shape), x.ndim - 2)


def solve_factored(packed: Value, permutation: Value, b: Value, *, transposed: bool) -> Value:
    """Solve with a matrix, or with its transpose, given what `lu` made of it."""
    if b.size == 0:
        return b
    x = b if transposed else permute_rows(b, permutation)
    for lower in (not transposed, transposed):
        x = triangular_solve(
            packed, x, left_side=True, lower=lower, transpose_a=transposed, unit_diagonal=lower
        )
    if not transposed:
        return x
    rows = jnp.arange(packed.shape[-1], dtype=dtypes.int32)
    return permute_rows(x, jnp.argmax(permutation[..., None, :] == rows[:, None], -1))


def solve(a: Value, b: Value) -> Value:
    """The `x` with `a @ x == b`, for matrices whose batch axes broadcast."""
    batch = jnp.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    packed, _, permutation = lu(stop_gradient(a))
    if a.ndim == 2 and batch:  # One matrix, for what are just more right-hand sides.
        sides = jnp.moveaxis(b, -2, 0)
        flat = sides.reshape(len(sides), sides[:1].size)
        x = lu_solve_p.bind(a, packed, permutation, flat, transposed=False)
        return jnp.moveaxis(x.reshape(sides.shape), 0, -2)
    a, packed, b = (broadcast_to(x, batch + x.shape[-2:]) for x in (a, packed, b))
    permutation = broadcast_to(permutation, a.shape[:-1])
    return lu_solve_p.bind(a, packed, permutation, b, transposed=False)


def _solve_given_factors(a: Value, *operands: Value, transposed: bool) -> Value:
    return solve_factored(*operands, transposed=transposed)


@primitive("lu_solve")
class lu_solve_p(Rules):
    """A solve that is differentiated through the matrix, so that its factors need no derivative."""

    impl = _solve_given_factors
    expand = _solve_given_factors

    def result_type(a, packed, permutation, b, *, transposed):
        checks.require_same_dtype("solve", a, b)
        return b.strip_weak_type()

    def jvp(primals, tangents, *, transposed):
        (a, *factors, b), (da, *_, db) = primals, tangents
        x = lu_solve_p.bind(a, *factors, b, transposed=transposed)
        if type(da) is not Zero:
            shift = (da.mT if transposed else da) @ -x
            db = shift if type(db) is Zero else db + shift
        return x, lu_solve_p.bind(a, *factors, instantiate_zeros(db), transposed=transposed)

    def transpose(cotangent, a, packed, permutation, b, *, transposed):
        solved = lu_solve_p.bind(a, packed, permutation, cotangent, transposed=not transposed)
        return [None, None, None, solved]

    def batch(args, axes, *, transposed):
        if any(axis is not None for axis in axes[:3]):
            return lu_solve_p.bind(*batch_first(args, axes), transposed=transposed), 0
        columns = get_aval(args[0]).ndim - 1
        solve = lambda b: lu_solve_p.bind(*args[:3], b, transposed=transposed)
        return as_more_sides(solve, args[3], axes[3], columns), columns
