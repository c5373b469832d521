"""Minimising a smooth function of a vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import spile.numpy as jnp
from spile import lax, tree, value_and_grad
from spile._impl.base.array_types import ArrayLike
from spile._impl.base.source import explain
from spile._impl.ops.arguments import require_choice
from spile._impl.trace.core import Value

__all__ = ["OptimizeResults", "minimize"]

_SUFFICIENT_DECREASE, _CURVATURE = 1e-4, 0.9  # Wolfe's conditions.
_CONVERGED, _OUT_OF_STEPS, _SEARCH_FAILED = 0, 1, 3


class OptimizeResults(NamedTuple):
    """`status` is 0 on convergence, 1 if the steps ran out, and 3 if a line search failed."""

    x: Value
    success: Value
    status: Value
    fun: Value
    jac: Value
    hess_inv: Value
    nfev: Value
    njev: Value
    nit: Value


class _Point(NamedTuple):
    x: Value
    value: Value
    gradient: Value


def _choose(condition: Value, chosen: Any, otherwise: Any) -> Any:
    return tree.map(lambda x, y: jnp.where(condition, x, y), chosen, otherwise)


def _search_line(
    evaluate: Callable[[Value], _Point], start: _Point, direction: Value, most_trials: int
) -> tuple[_Point, Value, Value]:
    """A point that meets Wolfe's conditions, whether it does, and how many were tried.

    The step doubles until it is too long. From then on a parabola narrows the bracket.
    """
    slope = start.gradient @ direction
    rounding = 4 * jnp.finfo(start.value.dtype).eps * abs(start.value)

    def try_step(state: Any) -> Any:
        _, _, count, step, short, long = state
        point = evaluate(start.x + step * direction)
        new_slope, rise = point.gradient @ direction, point.value - start.value
        # Near a minimum rounding hides the decrease, and the slope must speak for it.
        falls = (rise <= _SUFFICIENT_DECREASE * step * slope) | (rise <= rounding) & (
            new_slope <= -_CURVATURE * slope
        )
        falls &= jnp.isfinite(new_slope)
        short, long = jnp.where(falls, step, short), jnp.where(falls, long, step)
        vertex = jnp.nan_to_num(-slope * step * step / (2 * (rise - slope * step)))
        inside = jnp.clip(vertex, 0.9 * short + 0.1 * long, (short + long) / 2)
        step = jnp.where(long == math.inf, 2 * step, jnp.where(falls, (short + long) / 2, inside))
        return point, falls & (new_slope >= _CURVATURE * slope), count + 1, step, short, long

    state = start, False, 0, *[jnp.full_like(slope, x) for x in (1, 0, math.inf)]
    return lax.while_loop(lambda s: ~s[1] & (s[2] < most_trials), try_step, state)[:3]


def _bfgs(
    function: Callable[[Value], Value],
    x0: Value,
    maxiter: int | None = None,
    norm: float = math.inf,
    gtol: float = 1e-5,
    line_search_maxiter: int = 30,
) -> OptimizeResults:
    steps = 200 * x0.size if maxiter is None else maxiter
    evaluate = lambda x: _Point(x, *value_and_grad(function)(x))

    def has_converged(point: _Point) -> Value:
        # Outside its domain a function may be NaN or infinite, and yet have a gradient of 0.
        return (jnp.linalg.norm(point.gradient, norm) < gtol) & jnp.isfinite(point.value)

    def step(state: Any) -> Any:
        point, inverse, _, evaluations, count = state
        direction = -inverse @ point.gradient
        direction /= jnp.where(count == 0, jnp.maximum(jnp.linalg.norm(direction), 1), 1)
        new, found, trials = _search_line(evaluate, point, direction, line_search_maxiter)
        moved, change = new.x - point.x, new.gradient - point.gradient
        scaled, image = moved / (moved @ change), inverse @ change
        correction = jnp.outer(scaled, (moved + (change @ image) * scaled) / 2 - image)
        updated = inverse + correction + correction.T
        inverse = jnp.where(found & jnp.isfinite(updated).all(), updated, inverse)
        return _choose(found, new, point), inverse, found, evaluations + trials, count + 1

    start = evaluate(x0), jnp.eye(x0.size, dtype=x0.dtype), True, 1, 0
    point, inverse, found, evaluations, count = lax.while_loop(
        lambda state: ~has_converged(state[0]) & state[2] & (state[4] < steps), step, start
    )
    success = has_converged(point)
    status = jnp.where(success, _CONVERGED, jnp.where(found, _OUT_OF_STEPS, _SEARCH_FAILED))
    return OptimizeResults(
        point.x,
        success,
        status,
        point.value,
        point.gradient,
        inverse,
        evaluations,
        evaluations,
        count,
    )


def minimize(
    fun: Callable[..., Value],
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """Minimise `fun(x, *args)` from the vector `x0`, by the `method` "BFGS".

    The `options` are `maxiter`, `line_search_maxiter`, and the `norm` of the gradient that must
    fall below `gtol`, for which `tol` is another name.
    """
    require_choice("The method of minimize", method.upper(), ("BFGS",))
    if not isinstance(args, tuple):
        raise TypeError(explain(f"args must be a tuple, and got {args!r:.80}.", "Write (arg,)."))
    chosen: dict[str, Any] = ({} if tol is None else {"gtol": tol}) | dict(options or {})
    return _bfgs(lambda x: fun(x, *args), jnp.asarray(x0, jnp.result_type(x0, 1.0)), **chosen)
