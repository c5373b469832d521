"""Elementwise functions that can also reduce, accumulate and update."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from spile._arrays import _arithmetic, _elementary, _logic, _reductions
from spile._arrays._at import apply_in_turn, numbered, require_copy
from spile._arrays._creation import arange, ones, zeros_like
from spile._arrays._functional import vectorize
from spile._arrays._joining import concatenate
from spile._arrays._logic import isfinite
from spile._arrays._operands import as_array, reject_out, strong, truth
from spile._arrays._selection import where as choose
from spile._arrays._shapes import expand_dims, moveaxis
from spile._impl.api.control_flow.loops import fori_loop, scan
from spile._impl.api.library import compiled_if_large
from spile._impl.base import dtypes
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.pickling import Wrapper
from spile._impl.base.source import explain
from spile._impl.ir.sizes import is_static
from spile._impl.ops import cumulative, elementwise, reductions
from spile._impl.ops.arguments import normalize_axes, normalize_axis, requested_dtype
from spile._impl.ops.calls.large import call_large
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.pointwise import REALS
from spile._impl.trace.basic import broadcast_to
from spile._impl.trace.core import Value
from spile._native import Array, current_trace

Function = Callable[..., Value]

_MOST_TERMS = 256


def _broadcasting(function: Function, *args: ArrayLike) -> Any:
    return vectorize(function)(*args)


class ufunc(Wrapper):
    """A broadcasting function of scalars. `frompyfunc` makes one.

    Its methods are loops in general. `call`, `reduce`, `accumulate`, `at` and `reduceat` are faster
    versions.
    """

    _reduceat: Function | None = None

    def __init__(
        self,
        func: Function,
        /,
        nin: int,
        nout: int,
        *,
        name: str | None = None,
        nargs: int | None = None,
        identity: Any = None,
        call: Function | None = None,
        reduce: Function | None = None,
        accumulate: Function | None = None,
        at: Function | None = None,
        reduceat: Function | None = None,
    ) -> None:
        self.__name__, self.__doc__ = name or func.__name__, func.__doc__
        self.nin, self.nout, self.nargs, self.identity = nin, nout, nargs or nin, identity
        self.__module__ = getattr(func, "__module__", __name__)
        self.__qualname__ = getattr(func, "__qualname__", self.__name__)
        self._call = call or functools.partial(_broadcasting, func)
        self._reduce, self._accumulate, self._at = reduce, accumulate, at
        self._reduceat = reduceat

    def __deepcopy__(self, memo: dict[int, Any]) -> ufunc:
        return self

    def __repr__(self) -> str:
        return f"<jnp.ufunc '{self.__name__}'>"

    def __call__(self, *args: ArrayLike, out: None = None, where: None = None) -> Array:
        if out is not None or where is not None:
            problem = f"{self} takes neither `out` nor `where`: arrays are immutable."
            raise NotImplementedError(explain(problem, "Use the returned array, and jnp.where."))
        return self._call(*args)

    def _operand(self, method: str, a: ArrayLike, out: None = None) -> Value:
        reject_out(f"{self.__name__}.{method}", out)
        if (self.nin, self.nout) != (2, 1):
            raise ValueError(
                explain(f"{method} only supported for binary ufuncs", f"{self} is not one.")
            )
        return as_array(f"{self.__name__}.{method}", a)

    def _rows(self, a: Value, axis: int, dtype: Any) -> Value:
        """`a` in the dtype of the results, with `axis` first."""
        sample = ones((), a.dtype)
        return moveaxis(strong(a, requested_dtype(dtype, self(sample, sample).dtype)), axis, 0)

    @compiled_if_large
    def reduce(
        self,
        a: ArrayLike,
        axis: Any = 0,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        initial: ArrayLike | None = None,
        where: ArrayLike | None = None,
    ) -> Value:
        """Fold the function along `axis`."""
        a = self._operand("reduce", a, out)
        if self._reduce is not None:
            return self._reduce(a, axis, dtype, keepdims=keepdims, initial=initial, where=where)
        if (
            (base := _BASES.get(self))
            and dtype is None
            and a.dtype in dtypes.FLOATS
            and a.size != 0
        ):
            reduce = functools.partial(_log_sum_exp, base)
            options = axis, keepdims, initial, where
            return _reductions.reduce_with(self.__name__, a, reduce, self, self.identity, *options)
        axes = normalize_axes(axis, a.ndim)
        rows, initial = (
            self._rows(reductions.merge_axes(a, axes), -1, dtype),
            self.identity if initial is None else initial,
        )
        mask = broadcast_to(as_array("reduce", True if where is None else where), a.shape)
        mask = moveaxis(reductions.merge_axes(mask, axes), -1, 0)
        if initial is None:
            if where is not None or len(rows) == 0:
                raise ValueError(
                    explain(f"{self} has no identity to start from.", "Pass `initial`.")
                )
            initial, rows, mask = rows[0], rows[1:], mask[1:]

        def step(total: Value, item: tuple[Value, Value]) -> tuple[Value, None]:
            return choose(item[1], strong(self(total, item[0]), rows.dtype), total), None

        total = scan(
            step,
            broadcast_to(convert_element_type(initial, rows.dtype), rows.shape[1:]),
            (rows, mask),
        )[0]
        return expand_dims(total, axes) if keepdims else total

    @compiled_if_large
    def accumulate(self, a: ArrayLike, axis: int = 0, dtype: Any = None, out: None = None) -> Value:
        """The running results of `reduce`."""
        a = self._operand("accumulate", a, out)
        axis = normalize_axis(axis, a.ndim)
        if self._accumulate is not None:
            return self._accumulate(a, axis, dtype)
        if (running := _RUNNING.get(self)) and dtype is None and a.dtype in REALS:
            return strong(running(a, axis))
        rows = self._rows(a, axis, dtype)

        def step(total: Value, row: Value) -> tuple[Value, Value]:
            total = strong(self(total, row), rows.dtype)
            return total, total

        if len(rows) > 1:
            rows = concatenate([rows[:1], scan(step, rows[0], rows[1:])[1]])
        return moveaxis(rows, 0, axis)

    @compiled_if_large
    def reduceat(
        self, a: ArrayLike, indices: Any, axis: int = 0, dtype: Any = None, out: None = None
    ) -> Value:
        """Reduce from each index to the next. Where that is not larger, take the one element."""
        a = self._operand("reduceat", a, out)
        if self._reduceat is not None:
            return self._reduceat(a, indices, axis=axis, dtype=dtype)
        rows = self._rows(a, axis, dtype)
        starts = as_array("reduceat", indices)
        if starts.ndim != 1:
            raise ValueError(
                explain(f"reduceat got indices of shape {starts.shape}.", "Pass a vector.")
            )
        lengths = concatenate([starts[1:], rows.shape[0]], None) - starts
        # Terms that may be reordered are taken as many at a step as an average segment has.
        width = 1
        if self._reduce and self.identity is not None and is_static(rows.shape[0] * starts.size):
            width = max(min(rows.shape[0] // max(starts.size, 1), _MOST_TERMS), 1)

        def terms(number: Value) -> tuple[Value, Value]:
            """Which segments go on at this step, and what it gives each of them."""
            offsets = 1 + number * width + arange(width)
            within = expand_dims(offsets < lengths[:, None], range(2, rows.ndim + 1))
            block = rows[starts[:, None] + offsets]
            term = block[:, 0] if width == 1 else self.reduce(block, 1, rows.dtype, where=within)
            return within[:, 0], term

        def step(number: Value, totals: Value) -> Value:
            within, term = terms(number)
            return choose(within, strong(self(totals, term), rows.dtype), totals)

        def compensated_step(number: Value, state: tuple[Value, Value]) -> tuple[Value, Value]:
            """Kahan's summation, since terms that are added one by one would drift."""
            (totals, lost), (within, term) = state, terms(number)
            term = term + lost
            sums = choose(within, totals + term, totals)
            lost = term - (sums - totals)
            return sums, choose(within & (isfinite(lost)), lost, 0)

        steps, first = (lengths.max(initial=1) + (width - 2)) // width, rows[starts]
        if self is add and rows.dtype in dtypes.INEXACT:
            state = first, zeros_like(first)
            return moveaxis(fori_loop(0, steps, compensated_step, state)[0], 0, axis)
        return moveaxis(fori_loop(0, steps, step, first), 0, axis)

    @compiled_if_large
    def outer(self, A: ArrayLike, B: ArrayLike, /) -> Value:
        """The function of every element of `A` with every element of `B`."""
        A, B = self._operand("outer", A), self._operand("outer", B)
        return self(A.reshape(A.shape + (1,) * B.ndim), B)

    @compiled_if_large
    def at(
        self, a: ArrayLike, indices: Any, b: ArrayLike | None = None, /, *, inplace: bool = True
    ) -> Value:
        """A copy of `a` with the function applied at `indices`, as often as each is named."""
        require_copy(f"{self.__name__}.at", inplace, NotImplementedError)
        a = as_array("at", a)
        if b is not None and self._at is not None and a.dtype != dtypes.bool_:
            return self._at(a.at[indices], b)
        # A loop is compiled at any size, and as a whole it is not traced again at each call.
        call = call_large if current_trace().runs_at_once else operator.call
        return call(ufunc._at_in_turn, self, a, indices, b)

    def _at_in_turn(self, a: Value, indices: Any, b: ArrayLike | None) -> Value:
        if b is None:
            return a.at[indices].apply(self)
        places = numbered(a.shape)[indices]
        return apply_in_turn(self, a, places, broadcast_to(as_array("at", b), places.shape))


def frompyfunc(func: Function, /, nin: int, nout: int, *, identity: Any = None) -> ufunc:
    """A `ufunc` from a traceable function of scalars."""
    return ufunc(func, nin, nout, identity=identity)


def _extreme(reduce: Function) -> Function:
    def reduction(a: Value, axis: Any, dtype: Any, **options: Any) -> Value:
        return reduce(strong(a, requested_dtype(dtype)), axis, **options)

    return reduction


def _bitwise(
    function: Function, reduce: Function, identity: int, prepare: Function = as_array
) -> dict[str, Any]:
    def reduction(a: Value, axis: Any, dtype: Any, **options: Any) -> Value:
        a = strong(prepare(function.__name__, a), requested_dtype(dtype))
        return _reductions.reduce_with(
            function.__name__, a, reduce, function, identity, axis, **options
        )

    return {"call": function, "identity": identity, "reduce": reduction}


@compiled_if_large
def _log_sum_exp(base: float, a: Value, axes: tuple[int, ...]) -> Value:
    """The largest term is left out of the sum, so that `log1p` keeps what the small ones add."""
    wide, scale = strong(a, dtypes.float32 if a.dtype.itemsize < 4 else None), math.log(base)
    largest = wide.max(axes, keepdims=True)
    is_ordinary, is_largest = isfinite(largest), wide == largest
    largest = choose(is_ordinary, elementwise.stop_gradient(largest), largest)
    gaps = choose(is_ordinary, wide - largest, 0) * scale
    ties = is_largest.sum(axes, wide.dtype)
    rest = (_elementary.exp(gaps) - is_largest).sum(axes)
    return strong(largest.squeeze(axes) + _elementary.log1p(rest + (ties - 1)) / scale, a.dtype)


def _updating(method: str) -> Function:
    return lambda indexed, values: getattr(indexed, method)(values)


def _builtin(call: Function, nin: int = 2, **methods: Any) -> ufunc:
    for name in {"reduce", "accumulate"} & methods.keys():
        methods[name] = compiled_if_large(methods[name])
    return ufunc(call, nin, 1, call=compiled_if_large(call), **methods)


add = _builtin(
    _arithmetic.add,
    identity=0,
    reduce=_reductions.sum,
    accumulate=_reductions.cumsum,
    at=_updating("add"),
)
multiply = _builtin(
    _arithmetic.multiply,
    identity=1,
    reduce=_reductions.prod,
    accumulate=_reductions.cumprod,
    at=_updating("multiply"),
)
subtract = _builtin(_arithmetic.subtract, at=_updating("subtract"))
negative = _builtin(_arithmetic.negative, 1)
maximum = _builtin(_arithmetic.maximum, reduce=_extreme(_reductions.max), at=_updating("max"))
minimum = _builtin(_arithmetic.minimum, reduce=_extreme(_reductions.min), at=_updating("min"))
bitwise_and = _builtin(**_bitwise(_arithmetic.bitwise_and, reductions.reduce_and, -1))
bitwise_or = _builtin(**_bitwise(_arithmetic.bitwise_or, reductions.reduce_or, 0))
bitwise_xor = _builtin(**_bitwise(_arithmetic.bitwise_xor, reductions.reduce_xor, 0))
logical_and = _builtin(**_bitwise(_logic.logical_and, reductions.reduce_and, True, truth))
logical_or = _builtin(**_bitwise(_logic.logical_or, reductions.reduce_or, False, truth))
logical_xor = _builtin(**_bitwise(_logic.logical_xor, reductions.reduce_xor, False, truth))
logaddexp = _builtin(_elementary.logaddexp, identity=-math.inf)
logaddexp2 = _builtin(_elementary.logaddexp2, identity=-math.inf)

# Faster methods that serve only for real numbers.
_RUNNING = {maximum: cumulative.cummax, minimum: cumulative.cummin}
_BASES = {logaddexp: math.e, logaddexp2: 2.0}
