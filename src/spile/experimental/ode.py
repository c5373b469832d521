"""Ordinary differential equations, by the adaptive Dormand-Prince method of order 5(4)."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from spile import closure_convert, custom_jvp, jit, jvp, lax, tree, vjp, vmap
from spile import numpy as jnp
from spile._impl.api.arguments import Function
from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile._impl.transforms.masks import Mask, chosen, merge, others
from spile.custom_derivatives import SymbolicZero, linear_call, zero_from_primal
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
# How far, in tolerances, a state may stray on its way back, and how often the way may be halved.
_MOST_DRIFT, _MOST_HALVINGS = 300, 16


class _Options(NamedTuple):
    rtol: float
    atol: float
    mxstep: float
    hmax: float


class _Point(NamedTuple):
    """The time is `t + lag`: a compensated sum, so that steps shorter than its rounding count."""

    t: Value
    lag: Value
    y: Value
    slope: Value

    def until(self, t: Value) -> Value:
        return (t - self.t) - self.lag


class _Step(NamedTuple):
    start: _Point
    end: _Point
    bulge: Value

    def covers(self, t: Value) -> Value:
        return jnp.sign(self.start.until(t)) * jnp.sign(self.end.until(t)) <= 0

    def at(self, t: Value) -> Value:
        start, end = self.start, self.end
        length = start.until(end.t) + end.lag
        h = length.astype(start.y.dtype)
        part = (start.until(t) / length).astype(h.dtype)
        change = end.y - start.y
        lead = h * start.slope - change
        cubic = change - h * end.slope - lead + (1 - part) * self.bulge
        between = start.y + part * (change + (1 - part) * (lead + part * cubic))
        return jnp.where(length == 0, start.y, between)


def _combine(weights: Sequence[float], slopes: Sequence[Value]) -> Value:
    return functools.reduce(jnp.add, [w * k for w, k in zip(weights, slopes, strict=True) if w])


def _size(x: Value, scale: Value) -> Value:
    return jnp.sqrt(jnp.mean(jnp.abs(jnp.where(x == 0, 0, x / scale)) ** 2))


def _try_step(
    f: Function, start: _Point, dt: Value, limit: Value, options: _Options
) -> tuple[_Step, Value]:
    """A step of `dt` towards the time `limit`, and its error as a multiple of what is allowed."""
    room = start.until(limit)
    is_last, signed = dt >= abs(room), jnp.clip(room, -dt, dt)
    ahead = start.lag + signed
    t = jnp.where(is_last, limit, start.t + ahead)
    lag = jnp.where(is_last, 0, ahead - (t - start.t))
    slopes, h = [start.slope], signed.astype(start.y.dtype)
    for node, weights in zip(_NODES, _TABLEAU, strict=True):
        y = start.y + h * _combine(weights, slopes)
        slopes.append(f(y, t if node == 1 else start.t + (start.lag + node * signed)))
    allowed = options.atol + options.rtol * jnp.maximum(jnp.abs(start.y), jnp.abs(y))
    step = _Step(start, _Point(t, lag, y, slopes[-1]), h * _combine(_BULGE, slopes))
    return step, _size(h * _combine(_ERROR, slopes), allowed).astype(dt.dtype)


def _first_step_size(f: Function, start: _Point, limit: Value, options: _Options) -> Value:
    """From the slope, and from the curvature that one small Euler step towards `limit` shows."""
    scale, room = options.atol + options.rtol * jnp.abs(start.y), start.until(limit)
    height, steepness = _size(start.y, scale), _size(start.slope, scale)
    ratio = 0.01 * height / steepness
    is_telling = (jnp.minimum(height, steepness) >= 1e-5) & (ratio > 0) & (ratio < math.inf)
    probe = jnp.where(is_telling, ratio, 1e-6)
    h = jnp.clip(room / 2, -probe, probe)
    ahead = f(start.y + h.astype(start.y.dtype) * start.slope, start.t + h.astype(room.dtype))
    rate = jnp.maximum(steepness, _size(ahead - start.slope, scale) / abs(h))
    guess = jnp.where(rate <= 1e-15, jnp.maximum(1e-6, probe / 1000), (0.01 / rate) ** 0.2)
    # There is no guess if the probe left the domain of `f`. Rejections will shorten the step.
    dt = jnp.where(guess > 0, jnp.minimum(100 * probe, guess), probe).astype(room.dtype)
    return jnp.minimum(jnp.maximum(dt, jnp.finfo(dt.dtype).eps * abs(start.t)), options.hmax)


def _integrate(
    f: Function, y0: Value, times: Value, budget: Value, options: _Options
) -> tuple[Value, Value]:
    """The states, and the steps tried from each to the next, of which `budget` are allowed.

    No step leaves the range of the times, beyond which `f` need not exist.
    """
    finite = jnp.where(jnp.isfinite(times), times, times[0])
    earliest, latest, eps = finite.min(), finite.max(), float(jnp.finfo(times.dtype).eps)

    def limit(point: _Point, target: Value) -> Value:
        return jnp.where(point.until(target) < 0, earliest, latest)

    def advance(state: tuple[_Step, Value], target: Value) -> Any:
        def is_short(carry: Any) -> Value:
            count, last, dt = carry
            can_go_on = (count < budget) & (dt > 0)
            return can_go_on & ~last.covers(target) & jnp.isfinite(last.end.until(target))

        def attempt(carry: Any) -> Any:
            count, last, dt = carry
            end = limit(last.end, target)
            step, error = _try_step(f, last.end, dt, end, options)
            kept = tree.map(functools.partial(jnp.where, error <= 1), step, last)
            factor = jnp.where(jnp.isnan(error), 0.2, jnp.clip(0.9 * error**-0.2, 0.2, 10))
            tried = jnp.where(error <= 1, dt, jnp.minimum(dt, abs(last.end.until(end))))
            # The solution ends where the shortest step that `f` can see leaves its domain, or
            # where the shortest that the clock can count is too long.
            shortest = jnp.where(jnp.isfinite(error), eps * eps, eps) * abs(last.end.t)
            dt = jnp.where((factor < 1) & (dt <= shortest), 0, tried * factor)
            return count + 1, kept, jnp.minimum(dt, jnp.minimum(latest - earliest, options.hmax))

        count, last, dt = lax.while_loop(is_short, attempt, (0, *state))
        return (last, dt), (jnp.where(last.covers(target), last.at(target), math.nan), count)

    start = _Point(times[0], jnp.zeros_like(times[0]), y0, f(y0, times[0]))
    dt = _first_step_size(f, start, limit(start, finite[-1]), options)
    state = _Step(start, start, jnp.zeros_like(y0)), dt
    ys, counts = lax.scan(advance, state, times[1:])[1]
    return jnp.concatenate([y0[None], ys]), counts


@functools.partial(custom_jvp, nondiff_argnums=(0, 1))
def _solve(
    f: Function, options: _Options, y0: Any, times: Value, args: list[Value], budget: Value
) -> Any:
    """`_integrate` for pytrees. `f(y, t, *args)` has the structure and the types of `y`."""
    flat, unravel = ravel_pytree(y0)
    slope = lambda y, t: ravel_pytree(f(unravel(y), t, *args))[0]
    ys, counts = _integrate(slope, flat, times, budget, options)
    return lax.map(unravel, ys, batch_size=0), counts


def _row(ys: Any, index: Any) -> Any:
    return tree.map(lambda x: x[index], ys)


def _holding(f: Function, t: Value, varied: Mask, args: Sequence[Value]) -> Function:
    """`f` as a function of the state and of the `varied` arguments."""
    return lambda y, given: f(y, t, *merge(varied, given, others(args, varied)))


def _solve_sensitivity(
    f: Function, options: _Options, varied: Mask, path: Any, tangents: Any
) -> Any:
    """How the states change with the first one and with the `varied` arguments."""
    (ys, times, args, _), (dy0, dargs) = path, tangents

    def linearised(state: Any, t: Value, *values: Value) -> Any:
        args, dargs = values[: len(varied)], list(values[len(varied) :])
        primals = state[0], chosen(args, varied)
        return jvp(_holding(f, t, varied, args), primals, (state[1], dargs))

    return _solve(linearised, options, (_row(ys, 0), dy0), times, [*args, *dargs], options.mxstep)[
        0
    ][1]


class _Retreat(NamedTuple):
    """The adjoints at the time `t`, and a stack of earlier points of which `top` is the latest.

    Each has a time, a state, and the number of steps that led from it to the next.
    """

    t: Value
    y: Any
    adjoints: Any
    top: Value
    saved: tuple[Value, Any, Value]


def _is_retraced(found: Any, wanted: Any, start: Any, options: _Options) -> Value:
    found, wanted, start = (ravel_pytree(y)[0] for y in (found, wanted, start))
    rtol = options.rtol + float(jnp.finfo(found.dtype).eps)
    allowed = options.atol + rtol * jnp.maximum(jnp.abs(wanted), jnp.abs(start))
    return _size(found - wanted, allowed) <= _MOST_DRIFT


def _solve_adjoint(f: Function, options: _Options, varied: Mask, path: Any, cotangents: Any) -> Any:
    """The transpose of `_solve_sensitivity`.

    The state, its adjoint and the arguments' adjoints go back from each time to the one before. A
    damped equation is unstable backwards, and then the state does not arrive where it came from.
    Such an interval is halved, with a state in its middle that is found by going forwards.
    """
    ys, times, args, counts = path

    def backwards(state: Any, t: Value, *args: Value) -> Any:
        slope, pull_back = vjp(_holding(f, t, varied, args), state[0], chosen(args, varied))
        return slope, *tree.map(jnp.negative, pull_back(state[1]))

    def save(saved: Any, place: Any, point: Any) -> Any:
        return tree.map(lambda stack, x: stack.at[place].set(x), saved, point)

    def retreat(now: _Retreat) -> _Retreat:
        t, y, count = _row(now.saved, now.top)
        budget = 8.0 * count + 100  # An unstable solve may take ever shorter steps.
        state, span = (now.y, *now.adjoints), jnp.stack([now.t, t])
        both = _solve(backwards, options, state, span, args, budget)[0]
        found, *adjoints = _row(both, 1)

        def halve() -> _Retreat:
            middle = (t + now.t) / 2
            again, steps = _solve(
                f, options, y, jnp.stack([t, middle, now.t]), args, options.mxstep
            )
            saved = save(now.saved, now.top, (t, y, steps[0]))
            saved = save(saved, now.top + 1, (middle, _row(again, 1), steps[1]))
            return _Retreat(now.t, _row(again, 2), now.adjoints, now.top + 1, saved)

        arrive = lambda: _Retreat(t, y, tuple(adjoints), now.top - 1, now.saved)
        return lax.cond(_is_retraced(found, y, now.y, options), arrive, halve)

    def go_back(carry: Any, row: Any) -> Any:
        ((of_y, of_args), saved), (cotangent, (t, y), earlier) = carry, row
        adjoints = tree.map(jnp.add, of_y, cotangent), of_args
        start = _Retreat(t, y, adjoints, jnp.zeros((), int), save(saved, 0, earlier))
        end = lax.while_loop(
            lambda now: (now.top >= 0) & (now.top < _MOST_HALVINGS), retreat, start
        )
        adjoints = tree.map(lambda x: jnp.where(end.top < 0, x, math.nan), end.adjoints)
        return (adjoints, end.saved), None

    earlier = *_row((times, ys), slice(-1)), counts
    rows = *_row((cotangents, (times, ys)), slice(1, None)), earlier
    zeros = tree.map(jnp.zeros_like, (_row(ys, 0), chosen(args, varied)))
    stack = tree.map(lambda x: jnp.zeros_like(x, shape=(_MOST_HALVINGS, *x.shape[1:])), earlier)
    of_y0, of_args = lax.scan(go_back, (zeros, stack), rows, reverse=True)[0][0]
    return tree.map(jnp.add, of_y0, _row(cotangents, 0)), of_args


def _solve_jvp(f: Function, options: _Options, primals: Any, tangents: Any) -> Any:
    """Both directions are calls of `_solve` themselves, which gives derivatives of every order."""
    (y0, times, args, _), (dy0, dtimes, dargs, _) = primals, tangents
    is_given = lambda x: type(x) is not SymbolicZero
    (ys, counts), varied = _solve(f, options, *primals), tuple(map(is_given, dargs))
    dy0 = tree.map(lambda y, dy: dy if is_given(dy) else jnp.zeros_like(y), y0, dy0)
    if is_given(dtimes):
        # A later time is further along the same path, and a later start delays the whole path.
        slopes = lax.map(lambda row: f(*row, *args), (ys, times))
        drifts = tree.map(lambda x: vmap(jnp.multiply)(x, dtimes.astype(x.dtype)), slopes)
        dy0 = tree.map(jnp.subtract, dy0, _row(drifts, 0))
    forward, backward = (
        functools.partial(solve, f, options, varied)
        for solve in (_solve_sensitivity, _solve_adjoint)
    )
    dys = linear_call(forward, backward, (ys, times, args, counts), (dy0, chosen(dargs, varied)))
    dys = tree.map(jnp.add, dys, drifts) if is_given(dtimes) else dys
    return (ys, counts), (dys, zero_from_primal(counts, symbolic_zeros=True))


_solve.defjvp(_solve_jvp, symbolic_zeros=True)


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
    """The solution of `dy/dt = func(y, t, *args)` at the times `t`, from `y0` at `t[0]`.

    The times may rise or fall. One gives NaN if the solution ends before it, or if it is not
    reached within `mxstep` steps of the one before. No step is longer than `hmax`. Forward
    derivatives come from the sensitivity equation and gradients from its adjoint, so neither stores
    steps.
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
        slope = closed(y, t, *args_tree.unflatten(values[: len(leaves)]), *values[len(leaves) :])
        flat, unravel = ravel_pytree(y)  # A slope needs only as many elements as the state, or one.
        return unravel(jnp.broadcast_to(ravel_pytree(slope)[0], flat.shape).astype(flat.dtype))

    options = _Options(rtol, atol, mxstep, hmax)
    return jit(lambda *args: _solve(f, options, *args, mxstep)[0])(y0, t, leaves + captured)
