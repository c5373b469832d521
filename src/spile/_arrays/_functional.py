"""Applying a user's function across an array."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from spile._arrays._conversion import asarray
from spile._arrays._creation import arange
from spile._arrays._operands import as_array, broadcast_shapes
from spile._arrays._selection import where
from spile._arrays._shapes import expand_dims, shape
from spile._impl.api.control_flow.branches import switch
from spile._impl.api.vmap import vmap
from spile._impl.base.array_types import ArrayLike, DTypeLike
from spile._impl.base.source import explain
from spile._impl.ir.avals import Shape
from spile._impl.ops.arguments import as_shape, normalize_axis
from spile._impl.trace.core import Value
from spile._native import Array

Core = tuple[str, ...]  # The names of the axes that a function sees of one argument.


def _parse_signature(signature: str) -> list[list[Core]]:
    group = r"\((\w+(,\w+)*)?\)"
    text = re.sub(r"\s", "", signature)
    if not re.fullmatch(f"{group}(,{group})*->{group}(,{group})*", text):
        raise ValueError(
            explain(f"not a valid gufunc signature: {signature}", 'Write it like "(m,n),(n)->(m)".')
        )
    return [
        [tuple(re.findall(r"\w+", core)) for core in re.findall(r"\(.*?\)", side)]
        for side in text.split("->")
    ]


def _leading_shape(full: Shape, core: Core, known: dict[str, Any]) -> Shape:
    """The shape without its core axes, whose sizes must agree with those `known`, and join them."""
    rank = len(full) - len(core)
    if rank < 0 or any(
        known.setdefault(name, n) != n for name, n in zip(core, full[rank:], strict=True)
    ):
        problem = f"The shape {full} does not end in the core dimensions {core}, given {known}."
        raise ValueError(explain(problem, "Check the signature of the vectorized function."))
    return full[:rank]


def _check_results(result: Any, cores: Sequence[Core], known: dict[str, Any]) -> None:
    results = result if isinstance(result, tuple) else (result,)
    if len(results) != len(cores):
        raise TypeError(
            explain(
                f"A vectorized function returned {len(results)} results.",
                f"Its signature names {len(cores)}.",
            )
        )
    for x, core in zip(results, cores, strict=True):
        if _leading_shape(shape(x), core, known):
            raise ValueError(
                explain(
                    f"A vectorized function returned the shape {shape(x)}.",
                    f"Its signature says {core}.",
                )
            )


def vectorize(
    pyfunc: Callable[..., Any],
    *,
    excluded: Collection[int | str] = frozenset(),
    signature: str | None = None,
) -> Callable[..., Any]:
    """Make a function of scalars, or of the core axes in `signature`, broadcast over the others.

    The arguments in `excluded`, all keyword arguments, and None are passed as they are.
    """
    if not all(isinstance(x, str) or (isinstance(x, int) and x >= 0) for x in excluded):
        raise TypeError(
            explain(f"vectorize cannot exclude {excluded}.", "Use names, or positions from 0.")
        )
    inputs, outputs = (None, None) if signature is None else _parse_signature(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        included = [i for i in range(len(args)) if i not in excluded]
        if inputs is not None and len(inputs) != len(included):
            raise TypeError(
                explain(
                    f"A vectorized function got {len(included)} arguments.",
                    f"Its signature is {signature}.",
                )
            )
        cores = {
            i: inputs[n] if inputs else () for n, i in enumerate(included) if args[i] is not None
        }
        arrays = [asarray(args[i]) for i in cores]
        known: dict[str, Any] = {}
        leading = [
            _leading_shape(x.shape, core, known)
            for x, core in zip(arrays, cores.values(), strict=True)
        ]

        def call(*elements: Value) -> Any:
            mapped = dict(zip(cores, elements, strict=True))
            result = pyfunc(*[mapped.get(i, x) for i, x in enumerate(args)], **kwargs)
            if outputs is not None:
                _check_results(result, outputs, known)
            return result

        return _broadcasting(call, arrays, leading)

    return vectorized


def _broadcasting(
    function: Callable[..., Any], arrays: Sequence[Value], leading: Sequence[Shape]
) -> Any:
    """Map over the leading axes. An argument is not mapped along one over which it is broadcast."""
    common = broadcast_shapes(*leading)
    axes: list[list[int | None]] = []
    squeezed = []
    for x, own in zip(arrays, leading, strict=True):
        own_sizes = dict(enumerate(own, len(common) - len(own)))
        axes.append([0 if own_sizes.get(d) == size else None for d, size in enumerate(common)])
        squeezed.append(
            x.reshape(*[n for d, n in own_sizes.items() if n == common[d]], *x.shape[len(own) :])
        )
    for in_axes in reversed(list(zip(*axes, strict=True))):
        function = vmap(function, in_axes)
    return function(*squeezed)


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any
) -> Array:
    """Apply a function to each line along `axis`. The axes of its result take that one's place."""
    arr = as_array("apply_along_axis", arr)
    axis = normalize_axis(axis, arr.ndim)
    function: Callable[..., Any] = lambda line: func1d(line, *args, **kwargs)
    for later in range(1, arr.ndim - axis):
        function = vmap(function, later, -1)
    for _ in range(axis):
        function = vmap(function)
    return function(arr)


def apply_over_axes(
    func: Callable[[Value, int], Value], a: ArrayLike, axes: Sequence[int]
) -> Array:
    """Apply `func(a, axis)` for each axis in turn, and put back any axis that it removes."""
    a = as_array("apply_over_axes", a)
    parameters = inspect.signature(func).parameters.values()
    is_named = any(p.name == "axis" or p.kind is p.VAR_KEYWORD for p in parameters)
    for axis in as_shape(axes):
        out = func(a, axis=axis) if is_named else func(a, axis)  # type: ignore[call-arg]
        if out.ndim not in (a.ndim, a.ndim - 1):
            raise ValueError(
                explain(
                    "function is not returning an array of the correct shape",
                    "Remove one axis at most.",
                )
            )
        a = out if out.ndim == a.ndim else expand_dims(out, axis)
    return a


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Elementwise, the last function or value whose condition holds. One more is the default."""
    x = as_array("piecewise", x)
    conditions = asarray(condlist, bool)
    if conditions.ndim == x.ndim and (len(funclist) <= 2 or not x.ndim):  # A single condition.
        conditions = conditions[None]
    if len(funclist) - len(conditions) not in (0, 1):
        problem = f"piecewise got {len(conditions)} conditions and {len(funclist)} functions."
        raise ValueError(explain(problem, "Give one function for each, and perhaps a default."))

    def branch(piece: Any) -> Callable[[Value], Value]:
        return lambda x: asarray(piece(x, *args, **kw) if callable(piece) else piece).astype(
            x.dtype
        )

    branches = [branch(piece) for piece in [*funclist, 0][: len(conditions) + 1]]
    choice = asarray(len(conditions))
    for number, condition in enumerate(conditions):
        choice = where(condition, number, choice)
    return vectorize(lambda choice, x: switch(choice, branches, x))(choice, x)


def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: DTypeLike = float, **kwargs: Any
) -> Any:
    """The array whose elements are `function` of their positions."""
    shape = as_shape(shape)
    positions = [
        expand_dims(arange(n, dtype=dtype), range(1, len(shape) - d)) for d, n in enumerate(shape)
    ]
    return vectorize(function)(*positions, **kwargs)
