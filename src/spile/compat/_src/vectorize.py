"""The steps of `numpy.vectorize`, from which libraries put together their own."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from spile._arrays import _functional
from spile._arrays._functional import Core
from spile.numpy import broadcast_shapes, shape

Function = Callable[..., Any]


def _parse_gufunc_signature(signature: str) -> tuple[list[Core], ...]:
    return tuple(_functional._parse_signature(signature))


def _parse_input_dimensions(
    args: Sequence[Any], input_core_dims: Sequence[Core], error_context: str = ""
) -> tuple[tuple[int, ...], dict[str, int]]:
    """The shape over which the function is mapped, and the size of each core axis."""
    sizes: dict[str, int] = {}
    pairs = zip(args, input_core_dims, strict=True)
    leading = [_functional._leading_shape(shape(x), core, sizes) for x, core in pairs]
    return broadcast_shapes(*leading), sizes


def _check_output_dims(
    func: Function,
    dim_sizes: dict[str, int],
    expected_output_core_dims: Sequence[Core],
    error_context: str = "",
) -> Function:
    def checked(*args: Any) -> Any:
        result = func(*args)
        _functional._check_results(result, expected_output_core_dims, dict(dim_sizes))
        return result

    return checked


def _apply_excluded(
    func: Function, excluded: Collection[int | str], args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, list[Any], dict[str, Any]]:
    """`func` with the excluded arguments bound, and the arguments that remain."""

    def bound(*free: Any, **free_keywords: Any) -> Any:
        rest = iter(free)
        full = [x if i in excluded else next(rest) for i, x in enumerate(args)]
        return func(*full, **{k: x for k, x in kwargs.items() if k in excluded}, **free_keywords)

    remaining = [x for i, x in enumerate(args) if i not in excluded]
    return bound, remaining, {k: x for k, x in kwargs.items() if k not in excluded}
