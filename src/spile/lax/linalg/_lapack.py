"""What the primitives that call LAPACK have in common. native/runtime/abi.h lists the methods."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from spile import _arrays as jnp
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.sizes import Size, is_static
from spile._impl.ops.linalg import ROUTINE_TYPES
from spile._impl.ops.routines import routine_impl
from spile._impl.ops.shape import broadcasted_iota
from spile._impl.trace import checks
from spile._impl.trace.basic import batch_at, batch_size, broadcast_to
from spile._impl.trace.core import Primitive, Rule, Value
from spile._impl.trace.declare import primitive
from spile._impl.trace.lowering import RoutineCall

_METHODS = (
    "lu qr householder_product eigh svd eig schur hessenberg tridiagonal tridiagonal_solve".split()
)


def _require_countable(name: str, m: Size, n: Size) -> None:
    """LAPACK counts elements in 32 bits, those of its workspaces too."""
    if not is_static(m, n):
        return  # The runtime makes the same test.
    count = {"eigh": 2.01 * m * n, "svd": 2 * m * n + 4 * min(m, n) ** 2}.get(name, m * n)
    if count >= 2**31:
        problem = f"{name} of a {m} by {n} matrix needs more elements than LAPACK can count."
        raise ValueError(explain(problem, "Use an iterative method, or work on blocks."))


def lapack_primitive(
    name: str,
    results: Rule,
    options: Rule | None = None,
    *,
    square: bool = False,
    matrix: int = 0,
    unrolled: Rule | None = None,
    **rules: Any,
) -> Primitive:
    """Declare a primitive whose operands and results all begin with the same batch axes.

    `results(*avals, **params)` gives the types of the results, and `options` the method's options.
    The operand at position `matrix` gives the sizes. `unrolled` is a rule like `expand`.
    """

    def result_type(*avals: ShapedArray, **params: Any) -> list[ShapedArray]:
        require_matrix(name, avals[matrix], square)
        checks.require_dtype(name, checks.require_same_dtype(name, *avals), ROUTINE_TYPES)
        return results(*avals, **params)

    def routine(*avals: ShapedArray, **params: Any) -> RoutineCall:
        *batch, m, n = avals[matrix].shape
        kind = [ROUTINE_TYPES.index(avals[matrix].dtype), _METHODS.index(name)]
        _require_countable(name, m, n)
        chosen = options(*avals, **params) if options else []
        return RoutineCall("factorise", [*kind, math.prod(batch), m, n, *chosen])

    def of_nothing(args: Sequence[Value], params: dict[str, Any]) -> list[Value]:
        avals = [get_aval(x) for x in args]
        return [_neutral(aval, avals[matrix].ndim) for aval in result_type(*avals, **params)]

    def impl(*args: Value, **params: Any) -> list[Value]:
        return run(*args, **params) if get_aval(args[matrix]).size else of_nothing(args, params)

    def expand(*args: Value, **params: Any) -> Any:
        if get_aval(args[matrix]).size == 0:
            return of_nothing(args, params)
        return unrolled(*args, **params) if unrolled else NotImplemented

    def batch(args: Sequence[Value], axes: Sequence[int | None], **params: Any) -> Any:
        outputs = declared.bind(*batch_first(args, axes), **params)
        return outputs, [0] * len(outputs)

    run = routine_impl(result_type, routine)
    rules |= {"result_type": result_type, "routine": routine, "impl": impl, "expand": expand}
    declared = primitive(name)(type(name, (), rules | {"batch": batch, "multiple_results": True}))
    return declared


def _neutral(aval: ShapedArray, matrix_rank: int) -> Value:
    """What a factorisation of an empty matrix gives: identities, and positions in order."""
    if aval.ndim < matrix_rank:
        return broadcasted_iota(aval.dtype, aval.shape, aval.ndim - 1)
    return broadcast_to(jnp.eye(aval.shape[-2], aval.shape[-1], dtype=aval.dtype), aval.shape)


def batch_first(args: Sequence[Value], axes: Sequence[int | None]) -> list[Value]:
    size = batch_size(args, axes)
    return [batch_at(x, axis, size, 0) for x, axis in zip(args, axes, strict=True)]


def require_matrix(name: str, a: Any, square: bool = False) -> None:
    if a.ndim < 2 or (square and a.shape[-1] != a.shape[-2]):
        kind = "square matrix" if square else "matrix"
        problem = f"{name} needs a {kind} or a batch of them, and got shape {a.shape}."
        raise ValueError(explain(problem, "The last two axes are the rows and the columns."))


def each(a: ShapedArray, *sizes: Size, dtype: Any = None) -> ShapedArray:
    """The type of an array of these sizes for each matrix in `a`."""
    return ShapedArray((*a.shape[:-2], *sizes), a.dtype if dtype is None else dtype)


def each_real(a: ShapedArray, *sizes: Size) -> ShapedArray:
    return each(a, *sizes, dtype=dtypes.real_dtype(a.dtype))


def diagonal_of(a: Value) -> Value:
    return jnp.diagonal(a, 0, -2, -1)


def on_diagonal(a: Value) -> Value:
    """True on the diagonal of matrices like `a`."""
    return jnp.eye(a.shape[-2], a.shape[-1], dtype=bool)
