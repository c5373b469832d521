"""Ordinary differential equations, by the adaptive Dormand-Prince method of order 5(4)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from spile import closure_convert, custom_vjp, jit, lax, tree, vjp
from spile import numpy as jnp
from spile._impl.api.arguments import Function
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.trace.core import Value
from spile._impl.transforms.masks import chosen, merge, others
from spile.flatten_util import ravel_pytree

__all__ = ["odeint"]

_NODES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_TABLEAU = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
# The quartic term of the interpolant, which is otherwise Hermite's cubic.
_BULGE = (
    -12715105075 / 11282082432,
    0,
    87487479700 / 32700410799,
    -10690763975 / 1880347072,
    701980252875 / 199316789632,
    -1453857185 / 822651844,
    69997945 / 29380423,
)


class _Options(NamedTuple):
    rtol: float
    atol: float
    mxstep: float
    hmax: float


class _Point(NamedTuple):
    t: Value
    y: Value
    slope: Value


class _Step(NamedTuple):
    start: _Point
    end: _Point
    bulge: Value

    def at(self, t: Value) -> Value:
        start, end, length = self.start, self.end, self.end.t - self.start.t
        h = length.astype(start.y.dtype)
        part = ((t - start.t) / jnp.where(length == 0, 1, length)).astype(h.dtype)
        change = end.y - start.y
        lead = h * start.slope - change
        cubic = change - h * end.slope - lead + (1 - part) * self.bulge
        return start.y + part * (change + (1 - part) * (lead + part * cubic))


def _combine(weights: Sequence[float], slopes: Sequence[Value]) -> Value:
    return functools.reduce(jnp.add, [w * k for w, k in zip(weights, slopes, strict=True) if w])


def _size(x: Value, scale: Value) -> Value:
    return jnp.sqrt(jnp.mean(jnp.abs(x / scale) ** 2))


def _try_step(f: Function, start: _Point, dt: Value, options: _Options) -> tuple[_Step, Value]:
    """A step, and its error as a multiple of what is allowed."""
    slopes, h = [start.slope], dt.astype(start.y.dtype)
    for node, weights in zip(_NODES, _TABLEAU, strict=True):
        y = start.y + h * _combine(weights, slopes)
        slopes.append(f(y, start.t + node * dt))
    allowed = options.atol + options.rtol * jnp.maximum(jnp.abs(start.y), jnp.abs(y))
    step = _Step(start, _Point(start.t + dt, y, slopes[-1]), h * _combine(_BULGE, slopes))
    return step, _size(h * _combine(_ERROR, slopes), allowed).astype(dt.dtype)


def _first_step_size(f: Function, start: _Point, options: _Options) -> Value:
    """From the slope, and from the curvature that one small Euler step shows."""
    scale = options.atol + options.rtol * jnp.abs(start.y)
    height, steepness = _size(start.y, scale), _size(start.slope, scale)
    probe = jnp.where(jnp.minimum(height, steepness) < 1e-5, 1e-6, 0.01 * height / steepness)
    ahead = f(start.y + probe * start.slope, start.t + probe.astype(start.t.dtype))
    rate = jnp.maximum(steepness, _size(ahead - start.slope, scale) / probe)
    guess = jnp.where(rate <= 1e-15, jnp.maximum(1e-6, probe / 1000), (0.01 / rate) ** 0.2)
    return jnp.minimum(jnp.minimum(100 * probe, guess), options.hmax).astype(start.t.dtype)


def _integrate(f: Function, y0: Value, times: Value, options: _Options) -> Value:
    def advance(state: tuple[_Step, Value], target: Value) -> Any:
        def is_short(carry: Any) -> Value:
            count, last, dt = carry
            return (last.end.t < target) & (count < options.mxstep) & (dt > 0)

        def attempt(carry: Any) -> Any:
            count, last, dt = carry
            step, error = _try_step(f, last.end, dt, options)
            kept = tree.map(functools.partial(jnp.where, error <= 1), step, last)
            factor = jnp.where(jnp.isnan(error), 0.2, jnp.clip(0.9 * error**-0.2, 0.2, 10))
            return count + 1, kept, jnp.minimum(dt * factor, options.hmax)

        _, last, dt = lax.while_loop(is_short, attempt, (0, *state))
        return (last, dt), jnp.where(last.end.t >= target, last.at(target), math.nan)

    start = _Point(times[0], y0, f(y0, times[0]))
    state = _Step(start, start, jnp.zeros_like(y0)), _first_step_size(f, start, options)
    return jnp.concatenate([y0[None], lax.scan(advance, state, times[1:])[1]])


@functools.partial(custom_vjp, nondiff_argnums=(0, 1))
def _solve(f: Function, options: _Options, y0: Any, times: Value, args: list[Value]) -> Any:
    flat, unravel = ravel_pytree(y0)

    def slope(y: Value, t: Value) -> Value:
        return ravel_pytree(f(unravel(y), t, *args))[0].astype(y.dtype)

    return lax.map(unravel, _integrate(slope, flat, times, options), batch_size=0)


def _solve_and_keep(
    f: Function, options: _Options, y0: Any, times: Value, args: list[Value]
) -> Any:
    ys = _solve(f, options, y0, times, args)
    return ys, (ys, times, args)


def _solve_adjoint(f: Function, options: _Options, kept: Any, cotangents: Any) -> Any:
    """Integrate the state, its adjoint and the arguments' adjoints from each time to the one
    before.
    """
    ys, times, args = kept
    inexact = [get_aval(x).dtype in dtypes.INEXACT for x in args]

    def backwards(state: Any, minus_t: Value, *args: Value) -> Any:
        def dynamics(y: Any, varied: list[Value]) -> Any:
            slope = tree.leaves(f(y, -minus_t, *merge(inexact, varied, others(args, inexact))))
            like, structure = tree.flatten(y)
            return structure.unflatten(
                [jnp.astype(s, x.dtype).reshape(x.shape) for s, x in zip(slope, like)]
            )

        slope, pull_back = vjp(dynamics, state[0], chosen(args, inexact))
        return tree.map(jnp.negative, slope), *pull_back(state[1])

    def time_derivative(y: Any, t: Value, cotangent: Any) -> Value:
        slope, weights = ravel_pytree(f(y, t, *args))[0], ravel_pytree(cotangent)[0]
        return jnp.dot(slope, weights).real.astype(times.dtype)

    def go_back(adjoints: Any, row: Any) -> Any:
        y, cotangent, t, earlier = row
        state = y, tree.map(jnp.add, adjoints[0], cotangent), adjoints[1]
        path = _solve(backwards, options, state, -jnp.stack([t, earlier]), args)
        return tree.map(lambda x: x[1], path[1:]), time_derivative(y, t, cotangent)

    y0, first = tree.map(lambda x: x[0], (ys, cotangents))
    rows = *tree.map(lambda x: x[1:], (ys, cotangents, times)), times[:-1]
    zeros = tree.map(jnp.zeros_like, (y0, chosen(args, inexact)))
    (of_y0, of_args), of_times = lax.scan(go_back, zeros, rows, reverse=True)
    of_times = jnp.concatenate([-time_derivative(y0, times[0], of_y0)[None], of_times])
    return tree.map(jnp.add, of_y0, first), of_times, merge(inexact, of_args, [None] * len(args))


_solve.defvjp(_solve_and_keep, _solve_adjoint)


def odeint(
    func: Function,
    y0: Any,
    t: Any,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """The solution of `dy/dt = func(y, t, *args)` at the increasing times `t`, from `y0` at `t[0]`.

    A time that is not reached within `mxstep` steps of the one before gives NaN. No step is longer
    than `hmax`. Gradients come from the adjoint equation, so they store no steps.
    """
    t = jnp.asarray(t)
    if t.dtype not in dtypes.FLOATS or t.ndim != 1:
        raise TypeError(
            explain(f"t must be an array of floats, but got {t.aval}.", "Use jnp.linspace.")
        )
    y0 = tree.map(lambda y: jnp.asarray(y, jnp.result_type(y, float)), y0)
    leaves, args_tree = tree.flatten(args)
    closed, captured = closure_convert(func, y0, t[0], *args)

    def f(y: Any, t: Value, *values: Value) -> Any:
        return closed(y, t, *args_tree.unflatten(values[: len(leaves)]), *values[len(leaves) :])

    solve = functools.partial(_solve, f, _Options(rtol, atol, mxstep, hmax))
    return jit(solve)(y0, t, leaves + captured)
