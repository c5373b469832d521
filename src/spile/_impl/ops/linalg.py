"""The Cholesky factorisation and triangular solves, on the last two axes of their operands."""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import Size, is_static
from spile._impl.ops.compare import eq, ge, gt, select
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.dot import dot_general
from spile._impl.ops.elementwise import add, conj, div, mul, neg, real, sub
from spile._impl.ops.shape import broadcasted_iota, concatenate, index_in_dim, slice
from spile._impl.ops.transcendental import sqrt
from spile._impl.trace import checks
from spile._impl.trace.basic import add_any, batch_at, batch_size, move_axis, reshape
from spile._impl.trace.core import Value
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.lowering import RoutineCall
from spile._impl.trace.rules import Zero, is_undefined_primal
from spile._native import Array

ROUTINE_TYPES = (dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128)
_LARGEST_UNROLLED = 8


def cholesky(x: ArrayLike, *, symmetrize_input: bool = True) -> Array:
    """The lower triangular `L` with `L @ L.conj().T == x`, or NaN if `x` is not positive definite.

    With `symmetrize_input`, `x` is first averaged with its conjugate transpose. Without, only its
    lower triangle is read.
    """
    if symmetrize_input and (dtype := get_aval(x).dtype) not in dtypes.INEXACT:
        x = convert_element_type(x, dtypes.float64 if dtype.itemsize == 8 else dtypes.float32)
    _require_square("cholesky", get_aval(x), ValueError)
    return cholesky_p.bind(mul(add(x, adjoint(x)), 0.5) if symmetrize_input else x)


def triangular_solve(
    a: ArrayLike,
    b: ArrayLike,
    *,
    left_side: bool = False,
    lower: bool = False,
    transpose_a: bool = False,
    conjugate_a: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    """The `x` with `op(a) @ x == b` if `left_side`, and otherwise with `x @ op(a) == b`.

    `op` transposes and conjugates as asked. Only the `lower` or the upper triangle of `a` is read,
    and with `unit_diagonal` not its diagonal. `b` may be a vector, or a batch of them.
    """
    shape, dtype = get_aval(b).shape, get_aval(b).dtype
    if shape and len(shape) == get_aval(a).ndim - 1:
        b = reshape(b, (*shape, 1) if left_side else (*shape[:-1], 1, shape[-1]))
    x = triangular_solve_p.bind(
        a,
        b,
        left_side=bool(left_side),
        lower=bool(lower),
        transpose_a=bool(transpose_a),
        conjugate_a=bool(conjugate_a) and dtype in dtypes.COMPLEXES,
        unit_diagonal=bool(unit_diagonal),
    )
    return reshape(x, shape)


def adjoint(x: Value) -> Value:
    return _conjugate(_transposed(x))


def as_more_sides(solve: Callable[[Value], Value], b: Value, batch_axis: int, target: int) -> Value:
    """With one matrix for all, a batch is just more right-hand sides along the axis `target`."""
    b = move_axis(b, batch_axis, target)
    shape = get_aval(b).shape
    merged = (*shape[:target], shape[target] * shape[target + 1], *shape[target + 2 :])
    return reshape(solve(reshape(b, merged)), shape)


def _conjugate(x: Value) -> Value:
    return conj(x) if get_aval(x).dtype in dtypes.COMPLEXES else x


def _transposed(x: Value) -> Value:
    last = get_aval(x).ndim - 1
    return move_axis(x, last, last - 1)


def _product(x: Value, y: Value) -> Value:
    last = get_aval(x).ndim - 1
    batch = range(last - 1)
    return dot_general(x, y, (([last], [last - 1]), (batch, batch)))


def _rows_and_columns(matrix: Value) -> tuple[Value, Value]:
    """The position of each element, in shapes that broadcast against the matrix."""
    *batch, rows, columns = get_aval(matrix).shape
    ones = (1,) * len(batch)
    return (
        broadcasted_iota(dtypes.int32, (*ones, rows, 1), len(batch)),
        broadcasted_iota(dtypes.int32, (*ones, 1, columns), len(batch) + 1),
    )


def _entry(matrix: Value, row: int, column: int) -> Value:
    batch = get_aval(matrix).shape[:-2]
    return slice(matrix, (*[0] * len(batch), row, column), (*batch, row + 1, column + 1))


def _require_square(name: str, a: ShapedArray, error: type[Exception]) -> None:
    checks.require_dtype(name, a.dtype, dtypes.INEXACT)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        problem = f"{name} needs a square matrix or a batch of them, and got shape {a.shape}."
        raise error(explain(problem, "Make the last two axes equally long."))


def _is_small(order: Size) -> bool:
    return is_static(order) and order <= _LARGEST_UNROLLED


def _in_single_precision(bind: Callable[..., Value], *args: Value, **params: Any) -> Value:
    result = bind(*[convert_element_type(x, dtypes.float32) for x in args], **params)
    return convert_element_type(result, get_aval(args[0]).dtype)


def _widened(x: np.ndarray) -> np.ndarray:
    return x if x.dtype in ROUTINE_TYPES else x.astype(np.float32)


def _not_a_number(dtype: dtypes.DType) -> complex:
    return complex(math.nan, math.nan) if dtype in dtypes.COMPLEXES else math.nan


def _factor_by_numpy(a: np.ndarray) -> np.ndarray:
    failed = np.tril(np.full(a.shape[-2:], _not_a_number(a.dtype), a.dtype))
    try:
        factor = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        return failed if a.ndim == 2 else np.stack([_factor_by_numpy(element) for element in a])
    return np.where(np.isnan(factor[..., -1:, -1:]), failed, factor)


def _factor_unrolled(a: Value) -> Value:
    """A column at a time. What lies above the diagonal is computed too, and masked at the end."""
    aval = get_aval(a)
    is_complex = aval.dtype in dtypes.COMPLEXES
    rows, columns = _rows_and_columns(a)
    finished: list[Value] = []
    for j in range(aval.shape[-1]):
        column = index_in_dim(a, j, -1)
        for earlier in finished:
            column = sub(column, mul(earlier, _conjugate(_entry(earlier, j, 0))))
        pivot = real(_entry(column, j, 0)) if is_complex else _entry(column, j, 0)
        root = convert_element_type(sqrt(pivot), aval.dtype)
        finished.append(select(eq(rows, j), root, mul(column, div(1, root))))
    # A bad pivot spoils all later ones, so the last speaks for all.
    factor = select(gt(pivot, 0), concatenate(finished, aval.ndim - 1), _not_a_number(aval.dtype))
    return select(ge(rows, columns), factor, 0)


@primitive("cholesky")
class cholesky_p(Rules):
    """Factor a Hermitian matrix, given by its lower triangle. Its tangent is Hermitian too."""

    def result_type(a):
        _require_square("cholesky", a, ValueError)
        return a.strip_weak_type()

    def reference(a):
        return _factor_by_numpy(_widened(a)).astype(a.dtype, copy=False)

    def jvp(primals, tangents):
        # L⁻¹ dA L⁻ᴴ = X + Xᴴ for the lower triangular X = L⁻¹ dL, which is thus its lower half.
        factor = cholesky_p.bind(*primals)
        half = triangular_solve(factor, tangents[0], lower=True, transpose_a=True, conjugate_a=True)
        whitened = triangular_solve(factor, half, left_side=True, lower=True)
        rows, columns = _rows_and_columns(factor)
        on_diagonal = select(eq(rows, columns), mul(whitened, 0.5), 0)
        change = _product(factor, select(gt(rows, columns), whitened, on_diagonal))
        return factor, change

    def batch(args, axes):
        return cholesky_p.bind(move_axis(args[0], axes[0], 0)), 0

    def expand(a):
        aval = get_aval(a)
        a = convert_element_type(a, aval.dtype) if aval.weak_type else a
        if aval.size == 0:
            return a
        if aval.dtype not in ROUTINE_TYPES:
            return _in_single_precision(cholesky_p.bind, a)
        return _factor_unrolled(a) if _is_small(aval.shape[-1]) else NotImplemented

    def routine(a):
        batch = math.prod(a.shape[:-2])
        return RoutineCall("cholesky", [ROUTINE_TYPES.index(a.dtype), batch, a.shape[-1]])


def _substitute(a: np.ndarray, b: np.ndarray, unit_diagonal: bool) -> np.ndarray:
    """Solve `a @ x = b` for a lower triangular `a`, by halves."""
    half = a.shape[-1] // 2
    if not half:
        return b if unit_diagonal or not a.size else b / a
    top = _substitute(a[..., :half, :half], b[..., :half, :], unit_diagonal)
    rest = b[..., half:, :] - a[..., half:, :half] @ top
    return np.concatenate([top, _substitute(a[..., half:, half:], rest, unit_diagonal)], -2)


def _solve_unrolled(
    a: Value,
    b: Value,
    *,
    left_side: bool,
    lower: bool,
    transpose_a: bool,
    conjugate_a: bool,
    unit_diagonal: bool,
) -> Value:
    """Substitution on whole rows of `b` from the left, and on whole columns from the right."""
    a = conj(a) if conjugate_a else a
    axis = get_aval(b).ndim - (2 if left_side else 1)
    mirrored = transpose_a == left_side
    positions = range(get_aval(a).shape[-1])
    solved: dict[int, Value] = {}
    for i in positions if lower != mirrored else reversed(positions):
        line = index_in_dim(b, i, axis)
        for k, known in solved.items():
            line = sub(line, mul(_entry(a, k, i) if mirrored else _entry(a, i, k), known))
        solved[i] = line if unit_diagonal else mul(line, div(1, _entry(a, i, i)))
    return concatenate([solved[i] for i in positions], axis)


@primitive("triangular_solve")
class triangular_solve_p(Rules):
    """Solve for a matrix of right-hand sides. Linear in `b`."""

    def result_type(a, b, *, left_side, **params):
        _require_square("triangular_solve", a, TypeError)
        checks.require_same_dtype("triangular_solve", a, b)
        shared = -2 if left_side else -1
        if a.ndim != b.ndim or a.shape[:-2] != b.shape[:-2] or a.shape[-1] != b.shape[shared]:
            problem = f"Incompatible shapes for triangular_solve: {a.shape} and {b.shape}."
            fix = f"Give both the same batch axes, and give axis {shared} of b the size of a."
            raise TypeError(explain(problem, fix))
        return b.strip_weak_type()

    def reference(a, b, *, left_side, lower, transpose_a, conjugate_a, unit_diagonal):
        matrix, sides = _widened(a.conj() if conjugate_a else a), _widened(b)
        if transpose_a == left_side:
            matrix, lower = matrix.mT, not lower
        sides = sides if left_side else sides.mT
        if lower:
            x = _substitute(matrix, sides, unit_diagonal)
        else:
            flipped = np.flip(matrix, (-2, -1)).copy(), np.flip(sides, -2)
            x = np.flip(_substitute(*flipped, unit_diagonal), -2)
        return (x if left_side else x.mT).astype(b.dtype, copy=False)

    def jvp(primals, tangents, **params):
        (a, b), (da, db) = primals, tangents
        x = triangular_solve_p.bind(a, b, **params)
        if type(da) is not Zero:
            rows, columns = _rows_and_columns(a)
            compare = gt if params["unit_diagonal"] else ge
            da = select(
                compare(rows, columns) if params["lower"] else compare(columns, rows), da, 0
            )
            da = _transposed(da) if params["transpose_a"] else da
            da = conj(da) if params["conjugate_a"] else da
            shift = _product(da, neg(x)) if params["left_side"] else _product(neg(x), da)
            db = shift if type(db) is Zero else add_any(db, shift)
        return x, triangular_solve_p.bind(a, db, **params)

    def transpose(cotangent, a, b, *, transpose_a, **params):
        if is_undefined_primal(a):
            problem = "triangular_solve is not linear in its matrix, so it cannot be transposed."
            raise TypeError(explain(problem, "Use vjp, which linearises first."))
        return [None, triangular_solve_p.bind(a, cotangent, transpose_a=not transpose_a, **params)]

    def batch(args, axes, **params):
        if axes[0] is not None:
            size = batch_size(args, axes)
            leading = [batch_at(x, axis, size, 0) for x, axis in zip(args, axes, strict=True)]
            return triangular_solve_p.bind(*leading, **params), 0
        a, b = args
        target = get_aval(a).ndim - (1 if params["left_side"] else 2)
        solve = functools.partial(triangular_solve_p.bind, a, **params)
        return as_more_sides(solve, b, axes[1], target), target

    def expand(a, b, **params):
        aval = get_aval(b)
        b = convert_element_type(b, aval.dtype) if aval.weak_type else b
        if aval.size == 0:
            return b
        if aval.dtype not in ROUTINE_TYPES:
            return _in_single_precision(triangular_solve_p.bind, a, b, **params)
        small = _is_small(get_aval(a).shape[-1])
        return _solve_unrolled(a, b, **params) if small else NotImplemented

    def routine(a, b, *, left_side, lower, transpose_a, conjugate_a, unit_diagonal):
        sizes = [math.prod(b.shape[:-2]), *b.shape[-2:]]
        flags = map(int, (left_side, lower, transpose_a, conjugate_a, unit_diagonal))
        return RoutineCall("triangular_solve", [ROUTINE_TYPES.index(b.dtype), *sizes, *flags])
