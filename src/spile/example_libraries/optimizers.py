"""Optimisers as triples of pure functions: `init(params)`, `update(step, gradients, state)` and
`get_params(state)`. A step size is a number, or a schedule: a function of the step's number.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import spile.numpy as jnp
from spile import tree, tree_util
from spile._impl.base.source import explain
from spile._impl.trace.core import Value

__all__ = [
    "JoinPoint",
    "Optimizer",
    "OptimizerState",
    "Params",
    "Schedule",
    "adagrad",
    "adam",
    "adamax",
    "clip_grads",
    "constant",
    "exponential_decay",
    "inverse_time_decay",
    "l2_norm",
    "make_schedule",
    "momentum",
    "nesterov",
    "optimizer",
    "pack_optimizer_state",
    "piecewise_constant",
    "polynomial_decay",
    "rmsprop",
    "rmsprop_momentum",
    "sgd",
    "sm3",
    "unpack_optimizer_state",
]

Params = Any
Schedule = Callable[[Value], Value]
_Rules = tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]


class Optimizer(NamedTuple):
    """Three functions: to make a state, to take a step, and to read the parameters."""

    init_fn: Callable[[Params], OptimizerState]
    update_fn: Callable[[Value, Params, OptimizerState], OptimizerState]
    params_fn: Callable[[OptimizerState], Params]


class OptimizerState(NamedTuple):
    """The leaves of each parameter's state, the parameters' structure, and each state's."""

    packed_state: Sequence[Sequence[Value]]
    tree_def: Any
    subtree_defs: tuple[Any, ...]


tree_util.register_pytree_node(
    OptimizerState, lambda s: ([s.packed_state], s[1:]), lambda trees, s: OptimizerState(*s, *trees)
)


def _pack(structure: Any, states: Sequence[Any]) -> OptimizerState:
    return OptimizerState(
        tuple(map(tree.leaves, states)), structure, tuple(map(tree.structure, states))
    )


def _unpack(state: OptimizerState) -> list[Any]:
    return list(map(tree.unflatten, state.subtree_defs, state.packed_state))


def optimizer(opt_maker: Callable[..., _Rules]) -> Callable[..., Optimizer]:
    """Extends a maker of the three functions for one array to pytrees of them."""

    @functools.wraps(opt_maker)
    def make(*args: Any, **kwargs: Any) -> Optimizer:
        init_one, update_one, get_one = opt_maker(*args, **kwargs)

        def init(params: Params) -> OptimizerState:
            return _pack(tree.structure(params), [init_one(x) for x in tree.leaves(params)])

        def update(step: Value, gradients: Params, state: OptimizerState) -> OptimizerState:
            leaves, structure = tree.flatten(gradients)
            if structure != state.tree_def:
                problem = f"The gradients are a {structure}, and the parameters a {state.tree_def}."
                raise TypeError(explain(problem, "Differentiate by all the parameters."))
            new = _pack(
                structure, [update_one(step, *pair) for pair in zip(leaves, _unpack(state))]
            )
            if new.subtree_defs != state.subtree_defs:
                problem = f"An update changed {state.subtree_defs} into {new.subtree_defs}."
                raise TypeError(explain(problem, "Return a state like the one that was given."))
            return new

        return Optimizer(init, update, lambda s: s.tree_def.unflatten(map(get_one, _unpack(s))))

    return make


def _descent(step_size: Any, moments: int, direction: Callable[..., tuple[Value, ...]]) -> _Rules:
    """`direction(step, gradient, *moments)` gives what the step size scales, and new moments."""
    rate = make_schedule(step_size)

    def update(step: Value, gradient: Value, state: tuple[Value, ...]) -> tuple[Value, ...]:
        change, *kept = direction(step, gradient, *state[1:])
        return state[0] - rate(step) * change, *kept

    return lambda x: (x, *[jnp.zeros_like(x)] * moments), update, lambda state: state[0]


def _blend(old: Value, new: Value, memory: float) -> Value:
    return memory * old + (1 - memory) * new


def _over_root(x: Value, square: Value) -> Value:
    return jnp.where(square > 0, x / jnp.sqrt(jnp.where(square > 0, square, 1)), 0)


@optimizer
def sgd(step_size: Any) -> _Rules:
    """Steps against the gradient."""
    rate = make_schedule(step_size)
    return lambda x: x, lambda step, gradient, x: x - rate(step) * gradient, lambda x: x


@optimizer
def momentum(step_size: Any, mass: float) -> _Rules:
    """Steps against a decaying sum of gradients."""
    return _descent(step_size, 1, lambda _, g, velocity: (mass * velocity + g,) * 2)


@optimizer
def nesterov(step_size: Any, mass: float) -> _Rules:
    """`momentum` that looks one step ahead."""
    return _descent(step_size, 1, lambda _, g, v: (mass * (mass * v + g) + g, mass * v + g))


@optimizer
def adagrad(step_size: Any, momentum: float = 0.9) -> _Rules:
    """Divides each gradient by the root of the sum of its squares so far."""

    def direction(_: Value, g: Value, squares: Value, mean: Value) -> tuple[Value, ...]:
        mean = _blend(mean, _over_root(g, squares := squares + g * g), momentum)
        return mean, squares, mean

    return _descent(step_size, 2, direction)


@optimizer
def rmsprop(step_size: Any, gamma: float = 0.9, eps: float = 1e-8) -> _Rules:
    """Divides each gradient by the root of a running mean of its squares."""

    def direction(_: Value, g: Value, square: Value) -> tuple[Value, ...]:
        square = _blend(square, g * g, gamma)
        return g / jnp.sqrt(square + eps), square

    return _descent(step_size, 1, direction)


@optimizer
def rmsprop_momentum(
    step_size: Any, gamma: float = 0.9, eps: float = 1e-8, momentum: float = 0.9
) -> _Rules:
    """`rmsprop`, with a decaying sum of its steps."""
    rate = make_schedule(step_size)

    def direction(step: Value, g: Value, square: Value, velocity: Value) -> tuple[Value, ...]:
        square = _blend(square, g * g, gamma)
        velocity = momentum * velocity + rate(step) * g / jnp.sqrt(square + eps)
        return velocity, square, velocity

    return _descent(1, 2, direction)


def _unbiased(moment: Value, memory: float, step: Value) -> Value:
    return moment / (1 - jnp.asarray(memory, moment.dtype) ** (step + 1))


@optimizer
def adam(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> _Rules:
    """Divides a running mean of gradients by the root of one of their squares."""

    def direction(step: Value, g: Value, mean: Value, square: Value) -> tuple[Value, ...]:
        mean, square = _blend(mean, g, b1), _blend(square, g * g, b2)
        return (
            _unbiased(mean, b1, step) / (jnp.sqrt(_unbiased(square, b2, step)) + eps),
            mean,
            square,
        )

    return _descent(step_size, 2, direction)


@optimizer
def adamax(step_size: Any, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> _Rules:
    """Divides a running mean of gradients by a decaying maximum of their sizes."""

    def direction(step: Value, g: Value, mean: Value, peak: Value) -> tuple[Value, ...]:
        mean, peak = _blend(mean, g, b1), jnp.maximum(b2 * peak, abs(g))
        return _unbiased(mean, b1, step) / (peak + eps), mean, peak

    return _descent(step_size, 2, direction)


@optimizer
def sm3(step_size: Any, momentum: float = 0.9) -> _Rules:
    """`adagrad` that keeps only a bound on the squares along each axis."""

    def direction(_: Value, g: Value, mean: Value, bounds: list[Value]) -> tuple[Value, ...]:
        squares = functools.reduce(jnp.minimum, bounds) + g * g
        mean = _blend(mean, _over_root(g, squares), momentum)
        return mean, mean, largest_across(squares)

    def largest_across(x: Value) -> list[Value]:
        others = [tuple(d for d in range(x.ndim) if d != axis) for axis in range(x.ndim or 1)]
        return [x.max(axes, keepdims=True) for axes in others]

    _, update, get_params = _descent(step_size, 2, direction)
    return lambda x: (x, jnp.zeros_like(x), largest_across(jnp.zeros_like(x))), update, get_params


def constant(step_size: float) -> Schedule:
    """The same at every step."""
    return lambda step: step_size


def exponential_decay(step_size: float, decay_steps: int, decay_rate: float) -> Schedule:
    """Falls by the factor `decay_rate` in every `decay_steps`."""
    return lambda step: step_size * decay_rate ** (step / decay_steps)


def inverse_time_decay(
    step_size: float, decay_steps: int, decay_rate: float, staircase: bool = False
) -> Schedule:
    """Its inverse grows evenly, or as a `staircase` once in every `decay_steps`."""
    periods = lambda step: jnp.floor(step / decay_steps) if staircase else step / decay_steps
    return lambda step: step_size / (1 + decay_rate * periods(step))


def polynomial_decay(
    step_size: float, decay_steps: int, final_step_size: float, power: float = 1.0
) -> Schedule:
    """Reaches `final_step_size` after `decay_steps`, and stays there."""
    left = lambda step: (1 - jnp.minimum(step, decay_steps) / decay_steps) ** power
    return lambda step: final_step_size + left(step) * (step_size - final_step_size)


def piecewise_constant(boundaries: Any, values: Any) -> Schedule:
    """Moves on to the next of `values` after each of the steps in `boundaries`."""
    ends, levels = jnp.asarray(boundaries), jnp.asarray(values)
    if ends.ndim != 1 or levels.shape != (ends.size + 1,):
        problem = f"piecewise_constant got {ends.shape} boundaries and {levels.shape} values."
        raise ValueError(explain(problem, "Pass two sequences, with one value more."))
    return lambda step: levels[(step > ends).sum()]


def make_schedule(scalar_or_schedule: Any) -> Schedule:
    """A schedule as it is, and a number as a constant one."""
    if callable(scalar_or_schedule):
        return scalar_or_schedule
    if jnp.ndim(scalar_or_schedule):
        raise TypeError(explain("A step size cannot be an array.", "Pass a number or a function."))
    return constant(scalar_or_schedule)


def l2_norm(tree: Any) -> Value:
    """The length of all the leaves as one vector."""
    return jnp.sqrt(sum(jnp.vdot(x, x) for x in tree_util.tree_leaves(tree)))


def clip_grads(grad_tree: Any, max_norm: Value) -> Any:
    """Scales all leaves alike, so that their `l2_norm` is at most `max_norm`."""
    norm = l2_norm(grad_tree)
    return tree.map(lambda g: jnp.where(norm < max_norm, g, g * (max_norm / norm)), grad_tree)


class JoinPoint:
    """A leaf that holds the state of one parameter."""

    def __init__(self, subtree: Any) -> None:
        self.subtree = subtree

    def __iter__(self) -> Any:
        yield self.subtree


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """A tree like the parameters, with a `JoinPoint` for each, which can be pickled."""
    return opt_state.tree_def.unflatten(map(JoinPoint, _unpack(opt_state)))


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """The inverse of `unpack_optimizer_state`."""
    points, structure = tree.flatten(marked_pytree)
    return _pack(structure, [point.subtree for point in points])
