"""Checking derivatives against finite differences."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.api.arguments import Function
from spile._impl.api.differentiation.derivatives import jvp, vjp
from spile._impl.base import dtypes
from spile._impl.base.pytrees.leaves import tree_leaves, tree_map
from spile._impl.ir.avals import get_aval

__all__ = ["check_grads", "check_jvp", "check_vjp"]

# By the bytes of a real element: a step that balances rounding and truncation, and what is left.
_STEPS, _TOLERANCES = {2: 1e-1, 4: 3e-3, 8: 1e-5}, {2: 1e-1, 4: 2e-3, 8: 1e-5}


def _random_tangent(rng: np.random.Generator, tree: Any) -> Any:
    def leaf(x: Any) -> np.ndarray:
        aval = get_aval(x).to_tangent_aval()
        if aval.dtype == dtypes.float0:
            return np.zeros(aval.shape, aval.dtype)
        real, imaginary = rng.normal(size=(2, *aval.shape))
        return np.asarray(
            real + 1j * imaginary if aval.dtype in dtypes.COMPLEXES else real, aval.dtype
        )

    return tree_map(leaf, tree)


def _inexact(tree: Any) -> list[np.ndarray]:
    leaves = [x for x in tree_leaves(tree) if get_aval(x).dtype in dtypes.INEXACT]
    return [np.asarray(x).astype(np.complex128) for x in leaves]


def _width(tree: Any) -> int:
    kinds = {get_aval(x).dtype for x in tree_leaves(tree)} & dtypes.INEXACT
    return min((dtypes.real_dtype(dtype).itemsize for dtype in kinds), default=8)


def _difference(
    f: Function, args: Sequence[Any], direction: Any, eps: float | None
) -> list[np.ndarray]:
    step = eps or _STEPS[_width(args)]

    def at(distance: float) -> list[np.ndarray]:
        move = lambda x, t: x if t.dtype == dtypes.float0 else x + (distance * t).astype(t.dtype)
        return _inexact(f(*tree_map(move, tuple(args), direction)))

    return [
        (ahead - behind) / (2 * step) for ahead, behind in zip(at(step), at(-step), strict=True)
    ]


def _assert_close(
    actual: Sequence[Any], expected: Sequence[Any], like: Any, atol: Any, rtol: Any, label: str
) -> None:
    default = _TOLERANCES[_width(like)]
    tolerances = (default if given is None else given for given in (rtol, atol))
    relative, absolute = tolerances
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, relative, absolute, err_msg=label)


def check_jvp(
    f: Function,
    f_jvp: Function,
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """Raise AssertionError unless `f_jvp(primals, tangents)` is the derivative of `f` at `args`."""
    direction = _random_tangent(np.random.default_rng(0), tuple(args))
    actual = _inexact(f_jvp(tuple(args), direction))
    expected = _inexact(f(*args)) + _difference(f, args, direction, eps)
    _assert_close(actual, expected, args, atol, rtol, err_msg)


def check_vjp(
    f: Function,
    f_vjp: Function,
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """Raise AssertionError unless `f_vjp(*args)` gives `f`'s value and transposed derivative."""

    def pairing(xs: Sequence[np.ndarray], ys: Sequence[np.ndarray]) -> float:
        return sum(np.sum(x * y).real for x, y in zip(xs, ys, strict=True))

    rng, (value, pull_back) = np.random.default_rng(0), f_vjp(*args)
    direction, cotangent = _random_tangent(rng, tuple(args)), _random_tangent(rng, value)
    actual = [*_inexact(value), pairing(_inexact(pull_back(cotangent)), _inexact(direction))]
    expected = [
        *_inexact(f(*args)),
        pairing(_inexact(cotangent), _difference(f, args, direction, eps)),
    ]
    _assert_close(actual, expected, args, atol, rtol, err_msg)


def check_grads(
    f: Function,
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise AssertionError unless `f`'s derivatives, up to `order` in these modes, are right."""

    def forward(*primals: Any) -> Any:
        return jvp(f, primals, _random_tangent(np.random.default_rng(order), primals))[1]

    def reverse(*primals: Any) -> Any:
        value, pull_back = vjp(f, *primals)
        return pull_back(_random_tangent(np.random.default_rng(order), value))

    if "fwd" in modes:
        check_jvp(f, functools.partial(jvp, f), args, atol, rtol, eps, "forward mode")
    if "rev" in modes:
        check_vjp(f, functools.partial(vjp, f), args, atol, rtol, eps, "reverse mode")
    for mode, derivative in (("fwd", forward), ("rev", reverse)):
        if order > 1 and mode in modes:
            check_grads(derivative, args, order - 1, modes, atol, rtol, eps)
