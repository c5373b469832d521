"""Derivatives with respect to the stored values of sparse arrays. They have the same indices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from spile import numpy as jnp
from spile._impl.api.differentiation import gradients
from spile.experimental.sparse._format import is_sparse
from spile.tree_util import tree_leaves, tree_map, tree_structure

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def _values_of(tree: Any) -> Any:
    return tree_map(lambda x: x.data if is_sparse(x) else x, tree, is_leaf=is_sparse)


def _with_values(like: Any, values: Any) -> Any:
    """A Jacobian's values have leading axes for the output, which become batch axes."""

    def rebuild(x: Any, data: Any) -> Any:
        if not is_sparse(x):
            return data
        leading = data.shape[: data.ndim - x.data.ndim]
        x = tree_map(lambda y: jnp.broadcast_to(y, leading + y.shape), x) if leading else x
        return x._replace(data=data, shape=leading + x.shape)

    return tree_map(rebuild, like, values, is_leaf=is_sparse)


def _differentiate(
    transform: Function,
    fun: Function,
    argnums: Argnums,
    has_aux: bool,
    options: Any,
    at: int | None,
) -> Function:
    """`at` is where the derivative is in the pair that `transform` gives, if it gives a pair."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(fun)
    def derivative(*args: Any, **kwargs: Any) -> Any:
        chosen = {k % len(args) for k in positions if -len(args) <= k < len(args)}

        def of_values(*values: Any) -> Any:
            whole = [_with_values(args[k], x) if k in chosen else x for k, x in enumerate(values)]
            return fun(*whole, **kwargs)

        values = [_values_of(x) if k in chosen else x for k, x in enumerate(args)]
        result = transform(of_values, argnums, has_aux=has_aux, **options)(*values)
        like = args[argnums] if isinstance(argnums, int) else tuple(args[k] for k in positions)
        found, inner = result if at is None else result[at], tree_structure(_values_of(like))
        if tree_leaves(found):  # A Jacobian has one such tree for each output.
            found = tree_map(
                lambda x: _with_values(like, x), found, is_leaf=lambda x: tree_structure(x) == inner
            )
        return found if at is None else (*result[:at], found, *result[at + 1 :])

    return derivative


def value_and_grad(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any
) -> Function:
    """`jax.value_and_grad`, for arguments that may be sparse."""
    return _differentiate(gradients.value_and_grad, fun, argnums, has_aux, kwargs, 1)


def grad(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """`jax.grad`, for arguments that may be sparse."""
    return _differentiate(gradients.grad, fun, argnums, has_aux, kwargs, 0 if has_aux else None)


def jacfwd(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """`jax.jacfwd`, for arguments that may be sparse."""
    return _differentiate(gradients.jacfwd, fun, argnums, has_aux, kwargs, 0 if has_aux else None)


def jacrev(fun: Function, argnums: Argnums = 0, has_aux: bool = False, **kwargs: Any) -> Function:
    """`jax.jacrev`, for arguments that may be sparse."""
    return _differentiate(gradients.jacrev, fun, argnums, has_aux, kwargs, 0 if has_aux else None)
