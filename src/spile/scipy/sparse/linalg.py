"""Iterative solvers of `A x = b`, where `A` is a matrix or a linear function of pytrees.

Each stops once the residual's norm is at most `max(tol * norm(b), atol)`, or after `maxiter` steps.
`M` approximates the inverse of `A`. Derivatives come from a second solve.

Each returns the solution and `info`, as SciPy's do. That is 0 on convergence, -1 if the solution is
not finite, and otherwise the number of steps that failed to converge.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import spile.numpy as jnp
from spile import lax, tree
from spile._impl.base.source import explain
from spile._impl.ops.arguments import require_choice
from spile._impl.trace.core import Value
from spile._native import Array
from spile.flatten_util import ravel_pytree
from spile.scipy.linalg import solve_triangular

__all__ = ["bicgstab", "cg", "gmres"]

Map = Callable[[Any], Any]
_norm = jnp.linalg.norm


class _Outcome(NamedTuple):
    x: Value
    residual: Value
    steps: Value


def _as_function(operator: Any) -> Map:
    if operator is None or callable(operator):
        return operator or (lambda x: x)
    shape = getattr(operator, "shape", None)
    if shape is None or len(shape) != 2 or shape[0] != shape[1]:
        problem = (
            f"A linear operator must be a function or a square matrix, and got {operator!r:.80}."
        )
        raise (TypeError if shape is None else ValueError)(
            explain(problem, "Wrap it in a function.")
        )
    return lambda x: operator @ x


def _solve(
    method: Callable[..., _Outcome],
    A: Any,
    b: Any,
    x0: Any,
    tol: float,
    atol: float,
    maxiter: int | None,
    M: Any,
) -> tuple[Any, Value]:
    """`method(multiply, precondition, b, x, target, steps)` works on flat vectors."""
    b = tree.map(jnp.asarray, b)
    shapes = [(tree.structure(x), [jnp.shape(leaf) for leaf in tree.leaves(x)]) for x in (x0, b)]
    if x0 is not None and shapes[0] != shapes[1]:
        problem = f"x0 and b must have matching trees and shapes: {shapes[0]} and {shapes[1]}."
        raise ValueError(explain(problem, "Start from jax.tree.map(jnp.zeros_like, b)."))

    def solve(operator: Map, side: Any, guess: Any = None) -> tuple[Any, Value]:
        flat, unravel = ravel_pytree(side)
        multiply, precondition = (
            lambda x, f=f: ravel_pytree(f(unravel(x)))[0] for f in (operator, _as_function(M))
        )
        unit = _magnitude(flat)  # In this unit, squares neither overflow nor vanish.
        flat, start = flat / unit, jnp.zeros_like(flat)
        size, rounding = _norm(flat), math.sqrt(jnp.finfo(unit.dtype).eps)
        if guess is not None:
            # The rounding errors of a guess on a far larger scale would swamp the solution. That
            # is the usual case when `side` is a tangent, and the guess was meant for `b`.
            start = ravel_pytree(guess)[0].astype(flat.dtype) / unit
            start = jnp.where(rounding * _norm(multiply(start)) <= size, start, 0)
        target = jnp.maximum(tol * size, atol / unit)
        limit = 10 * flat.size if maxiter is None else maxiter
        x, residual, steps = method(multiply, precondition, flat, start, target, limit)
        # A residual that is updated step by step can drift away from the true one.
        is_close = _norm(flat - multiply(x)) <= target + rounding * size
        info = jnp.where((_norm(residual) <= target) & is_close, 0, jnp.maximum(steps, 1))
        x = jnp.where(jnp.isfinite(residual).all(), x * unit, math.nan)
        return unravel(x), jnp.where(jnp.isfinite(x).all(), info, -1)

    is_symmetric = method is _cg and not any(map(jnp.iscomplexobj, tree.leaves(b)))
    from_guess = functools.partial(solve, guess=x0)
    return lax.custom_linear_solve(_as_function(A), b, from_guess, solve, is_symmetric, True)


def _magnitude(x: Value) -> Value:
    """A power of 2 near the largest element, by which to divide without rounding."""
    largest = abs(lax.stop_gradient(x)).max(initial=0)
    return jnp.ldexp(jnp.ones_like(largest), jnp.frexp(largest)[1] - 1)


def _iterate(
    step: Callable[..., Any], state: tuple[Value, ...], target: Value, steps: int
) -> _Outcome:
    """The state begins with the solution so far and its residual."""
    goes_on = lambda carry: (carry[0] < steps) & (_norm(carry[1][1]) > target)
    count, state = lax.while_loop(goes_on, lambda c: (c[0] + 1, step(*c[1])), (0, state))
    return _Outcome(state[0], state[1], count)


def _over(x: Value, y: Value) -> Value:
    """A ratio that is zero where the method has broken down or has finished."""
    return jnp.where(y == 0, 0, x / jnp.where(y == 0, 1, y))


def _cg(
    multiply: Map, precondition: Map, b: Value, x: Value, target: Value, steps: int
) -> _Outcome:
    def step(x: Value, residual: Value, direction: Value, last_size: Value) -> Any:
        improved = precondition(residual)
        size = jnp.vdot(residual, improved).real
        direction = improved + _over(size, last_size) * direction
        image = multiply(direction)
        length = size / jnp.vdot(direction, image).real
        return x + length * direction, residual - length * image, direction, size

    return _iterate(
        step, (x, b - multiply(x), jnp.zeros_like(x), jnp.zeros((), x.real.dtype)), target, steps
    )


def _bicgstab(
    multiply: Map, precondition: Map, b: Value, x: Value, target: Value, steps: int
) -> _Outcome:
    shadow = b - multiply(x)

    def step(x: Value, residual: Value, carried: Value, last_scale: Value) -> Any:
        overlap = jnp.vdot(shadow, residual)
        direction = residual + overlap * last_scale * carried
        image = multiply(first := precondition(direction))
        length = _over(overlap, jnp.vdot(shadow, image))
        halfway = residual - length * image
        turned = multiply(second := precondition(halfway))
        weight = _over(jnp.vdot(turned, halfway), jnp.vdot(turned, turned))
        x += length * first + weight * second
        return (
            x,
            halfway - weight * turned,
            direction - weight * image,
            _over(length, overlap * weight),
        )

    return _iterate(step, (x, shadow, jnp.zeros_like(x), jnp.zeros((), x.dtype)), target, steps)


def _gmres(
    multiply: Map, precondition: Map, b: Value, x: Value, target: Value, steps: int, restart: int
) -> _Outcome:
    restart, eps = min(restart, b.size), jnp.finfo(b.dtype).eps

    def extend(k: Value, state: Any) -> Any:
        """Arnoldi's step. A vector that adds nothing new is left as zero."""
        basis, columns = state
        vector = multiply(precondition(basis[k]))
        size, parts = _norm(vector), jnp.zeros(restart + 1, b.dtype)
        for _ in range(2):  # Once is not enough to keep the basis orthogonal.
            overlaps = basis.conj() @ vector
            vector, parts = vector - overlaps @ basis, parts + overlaps
        rest = jnp.where(_norm(vector) > eps * size, _norm(vector), 0)
        return basis.at[k + 1].set(_over(vector, rest)), columns.at[k].set(
            parts.at[k + 1].set(rest)
        )

    def cycle(x: Value, residual: Value) -> Any:
        basis = jnp.zeros((restart + 1, b.size), b.dtype).at[0].set(residual / _norm(residual))
        basis, columns = lax.fori_loop(
            0, restart, extend, (basis, jnp.zeros((restart, restart + 1), b.dtype))
        )
        q, r = jnp.linalg.qr(columns.T)
        unused = r.diagonal() == 0
        weights = solve_triangular(r + jnp.diag(unused), jnp.where(unused, 0, q[0].conj()))
        x += precondition(_norm(residual) * weights @ basis[:-1])
        return x, b - multiply(x)

    return _iterate(cycle, (x, b - multiply(x)), target, steps)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, Array]:
    """Conjugate gradients, for a positive definite `A`."""
    return _solve(_cg, A, b, x0, tol, atol, maxiter, M)


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, Array]:
    """Stabilised biconjugate gradients, for any `A`."""
    return _solve(_bicgstab, A, b, x0, tol, atol, maxiter, M)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """Least residuals over `restart` directions in each step."""
    require_choice("solve_method", solve_method, ("batched", "incremental"))
    return _solve(functools.partial(_gmres, restart=restart), A, b, x0, tol, atol, maxiter, M)
