"""`grad` and the Jacobians, which differentiate in chosen arguments."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from spile._impl.api.arguments import (
    Argnums,
    Function,
    Params,
    as_positions,
    restrict,
    wraps,
)
from spile._impl.api.differentiation.derivatives import jvp, linearized, refuse_reduce_axes, vjp
from spile._impl.api.jit import jit
from spile._impl.api.vmap import vmap
from spile._impl.base import dtypes
from spile._impl.base.pytrees.leaves import tree_map, tree_transpose
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.compare import eq
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.shape import broadcasted_iota, split
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import Value, literal, to_array
from spile._impl.transforms.tracing import function_name, require_callable
from spile._native import flatten


def _require_dtypes(
    name: str, role: str, tree: Any, accepted: Collection[Any], holomorphic: bool
) -> None:
    accepted = dtypes.COMPLEXES if holomorphic else accepted
    for x in flatten(tree)[0]:
        dtype = get_aval(x).dtype
        if dtype in accepted:
            continue
        if holomorphic:
            problem = f"{name} with holomorphic=True requires {role} with complex dtype"
            fix = "Convert the value, or leave holomorphic off."
        elif dtype in dtypes.COMPLEXES or accepted is dtypes.FLOATS:
            problem = f"{name} requires real-valued {role} (a sub-dtype of np.floating)"
            fix = "For a complex function pass holomorphic=True, or use jvp or vjp."
        else:
            problem = f"{name} requires real- or complex-valued {role} (a sub-dtype of np.inexact)"
            fix = "Pass floats (2.0 for 2), or set allow_int=True."
        raise TypeError(explain(f"{problem}, but got {dtype}.", fix))


def _select(
    function: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, list[Any]]:
    positions = as_positions(argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        problem = (
            f"differentiating with respect to {argnums=} requires more positional arguments "
            f"than the {len(args)} that were passed."
        )
        raise TypeError(explain(problem, "Pass the differentiated arguments by position."))
    if len({position % len(args) for position in positions}) < len(positions):
        raise ValueError(explain(f"{argnums=} names an argument twice.", "List each once."))
    restricted, values = restrict(function, args, positions, kwargs)
    restricted.__name__ = function_name(function)
    return restricted, values


def _unless_single(argnums: Argnums, per_argument: Sequence[Any]) -> Any:
    return tuple(per_argument) if isinstance(argnums, Collection) else per_argument[0]


_DIFFERENTIABLE = {False: dtypes.INEXACT, True: dtypes.ALL | {dtypes.key, dtypes.float0}}


def value_and_grad(
    fun: Callable[Params, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Any = (),
) -> Callable[Params, tuple[Any, Any]]:
    """Make a function that computes both `fun` and its gradient, for the cost of the gradient.

    Args:
        fun: A function that returns one floating-point scalar.
        argnums: The position of the argument to differentiate by. A tuple of positions gives a
            tuple of derivatives.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is passed on without
            being differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its arguments and result must then be
            complex.
        allow_int: Whether integer arguments are accepted. Their derivatives have the dtype
            `float0`.
        reduce_axes: Must be empty. It remains for older callers.

    Returns:
        A function that takes the arguments of `fun` and returns `(value, gradient)`, or with
        `has_aux` `((value, aux), gradient)`.

    Examples:
        >>> jax.value_and_grad(lambda x: jnp.sum(x * x))(jnp.array([1.0, 2.0]))
        (Array(5., dtype=float32), Array([2., 4.], dtype=float32))
    """
    require_callable(fun, "the function to differentiate")
    refuse_reduce_axes(reduce_axes)

    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        function, primals = _select(fun, argnums, args, kwargs)
        _require_dtypes("grad", "inputs", primals, _DIFFERENTIABLE[bool(allow_int)], holomorphic)
        flat, value, linear, residuals = linearized(function, primals, has_aux)
        if linear.out_tree.node_data() is not None or value.aval.shape:
            what = (
                f"was {value!r:.200}"
                if linear.out_tree.node_data()
                else f"had shape: {value.shape}"
            )
            problem = f"Gradient only defined for scalar-output functions. Output {what}."
            raise TypeError(explain(problem, "Sum the result, or use has_aux, vjp or jacrev."))
        _require_dtypes("grad", "outputs", value, dtypes.FLOATS, holomorphic)
        gradients = linear.transpose(
            residuals, [literal(1, value.aval.dtype, value.aval.weak_type)]
        )
        return flat.with_aux(value) if has_aux else value, _unless_single(argnums, gradients)

    return wraps(value_and_gradient, fun)


def grad(
    fun: Callable[Params, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
    reduce_axes: Any = (),
) -> Callable[Params, Any]:
    """Make a function that computes the gradient of `fun`, by reverse mode.

    Unlike in JAX, `fun` may hold a `while_loop`, or a `fori_loop` with traced bounds.

    Args:
        fun: A function that returns one floating-point scalar.
        argnums: The position of the argument to differentiate by. A tuple of positions gives a
            tuple of derivatives.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is passed on without
            being differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its arguments and result must then be
            complex.
        allow_int: Whether integer arguments are accepted. Their derivatives have the dtype
            `float0`.
        reduce_axes: Must be empty. It remains for older callers.

    Returns:
        A function that takes the arguments of `fun`. It returns the gradient, which has the
        structure and the shapes of the chosen argument, or with `has_aux` the pair
        `(gradient, aux)`.

    Examples:
        >>> print(jax.grad(lambda x: x**3)(2.0))
        12.0
        >>> def loss(params, x):
        ...     return jnp.sum((params["w"] * x) ** 2)
        >>> jax.grad(loss)({"w": jnp.ones(2)}, jnp.array([1.0, 2.0]))
        {'w': Array([2., 8.], dtype=float32)}
    """
    value_and_gradient = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int, reduce_axes)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, gradients = value_and_gradient(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return wraps(gradient, fun)


def fwd_and_bwd(
    fun: Function, argnums: Argnums, has_aux: bool = False, jitted: bool = True
) -> tuple[Function, Function]:
    """The halves of reverse mode: `fwd(*args) -> (result, residuals)`, with `aux` third if there is
    one, and `bwd(residuals, cotangent)`, which gives the cotangents of the arguments `argnums`.
    """
    require_callable(fun, "the function to differentiate")

    def fwd(*args: Any, **kwargs: Any) -> Any:
        function, primals = _select(fun, argnums, args, kwargs)
        return vjp(function, *primals, has_aux=has_aux)

    def bwd(residuals: Function, cotangent: Any) -> Any:
        return _unless_single(argnums, residuals(cotangent))

    return (jit(fwd), jit(bwd)) if jitted else (fwd, bwd)


def _basis(tree: Any) -> Any:
    """Every unit vector of the space of `tree`, stacked along a new first axis of each leaf."""
    leaves, structure = flatten(tree)
    avals = [get_aval(x) for x in leaves]
    *starts, total = itertools.accumulate([aval.size for aval in avals], initial=0)

    def block(aval: ShapedArray, start: int) -> Value:
        row, column = (broadcasted_iota(dtypes.int32, (total, aval.size), axis) for axis in (0, 1))
        ones = convert_element_type(eq(row, column + start if start else column), aval.dtype)
        return reshape(ones, (total, *aval.shape))

    return structure.unflatten(list(map(block, avals, starts)))


def _unravel(like: Any, axis: int, x: Value) -> Any:
    """Cut an axis of `x` that runs over the space of `like` into a piece for each of its leaves."""
    leaves, structure = flatten(like)
    avals, before, after = [get_aval(leaf) for leaf in leaves], x.shape[:axis], x.shape[axis + 1 :]
    pieces = [x] if len(avals) == 1 else split(x, [aval.size for aval in avals], axis)
    return structure.unflatten(
        [reshape(p, before + a.shape + after) for p, a in zip(pieces, avals)]
    )


def jacfwd(
    fun: Callable[Params, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[Params, Any]:
    """Make a function that computes the Jacobian of `fun`, column by column.

    It uses forward mode, which suits functions with fewer inputs than outputs.

    Args:
        fun: The function to differentiate.
        argnums: The position of the argument to differentiate by. A tuple of positions gives a
            tuple of derivatives.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is passed on without
            being differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its arguments and result must then be
            complex.

    Returns:
        A function that takes the arguments of `fun`. Its result has the axes of the output and then
        those of the input. With `has_aux` it returns `(jacobian, aux)`.

    Examples:
        >>> jax.jacfwd(lambda x: x * x[0])(jnp.array([2.0, 3.0]))
        Array([[4., 0.],
               [3., 2.]], dtype=float32)
    """
    require_callable(fun, "the function to differentiate")

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, primals = _select(fun, argnums, args, kwargs)
        _require_dtypes("jacfwd", "inputs", primals, dtypes.FLOATS, holomorphic)
        aux: list[Any] = []

        def column(tangents: Any) -> Any:
            value, derivative, *aux[:] = jvp(function, primals, tangents, has_aux)
            _require_dtypes("jacfwd", "outputs", value, _DIFFERENTIABLE[True], holomorphic)
            return derivative

        columns, like = vmap(column, out_axes=-1)(_basis(primals)), _unless_single(argnums, primals)
        result = tree_map(lambda x: _unravel(like, x.ndim - 1, x), columns)
        return (result, *aux) if has_aux else result

    return wraps(jacobian, fun)


def jacrev(
    fun: Callable[Params, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Callable[Params, Any]:
    """Make a function that computes the Jacobian of `fun`, row by row.

    It uses reverse mode, which suits functions with fewer outputs than inputs.

    Args:
        fun: The function to differentiate.
        argnums: The position of the argument to differentiate by. A tuple of positions gives a
            tuple of derivatives.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is passed on without
            being differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its arguments and result must then be
            complex.
        allow_int: Whether integer arguments are accepted. Their derivatives have the dtype
            `float0`.

    Returns:
        A function that takes the arguments of `fun`. Its result has the axes of the output and then
        those of the input. With `has_aux` it returns `(jacobian, aux)`.

    Examples:
        >>> jax.jacrev(lambda x: x[:2] * x[2])(jnp.array([2.0, 3.0, 4.0]))
        Array([[4., 0., 2.],
               [0., 4., 3.]], dtype=float32)
    """
    require_callable(fun, "the function to differentiate")

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, primals = _select(fun, argnums, args, kwargs)
        _require_dtypes("jacrev", "inputs", primals, _DIFFERENTIABLE[bool(allow_int)], holomorphic)
        value, pull_back, *aux = vjp(function, *primals, has_aux=has_aux)
        _require_dtypes("jacrev", "outputs", value, dtypes.FLOATS, holomorphic)
        rows = _unless_single(argnums, vmap(pull_back)(_basis(value)))
        blocks = tree_map(lambda x: _unravel(value, 0, to_array(x)), rows)
        result = tree_transpose(flatten(rows)[1], flatten(value)[1], blocks)
        return (result, *aux) if has_aux else result

    return wraps(jacobian, fun)


def hessian(
    fun: Callable[Params, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
) -> Callable[Params, Any]:
    """Make a function that computes the second derivatives of `fun`, by forward over reverse mode.

    Args:
        fun: The function to differentiate.
        argnums: The position of the argument to differentiate by. A tuple of positions gives a
            tuple of derivatives.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is passed on without
            being differentiated.
        holomorphic: A promise that `fun` is holomorphic. Its arguments and result must then be
            complex.

    Returns:
        A function that takes the arguments of `fun`. Its result has the axes of the output, and
        then those of the input twice. With `has_aux` it returns `(hessian, aux)`.

    Examples:
        >>> jax.hessian(lambda x: x[0] ** 2 * x[1])(jnp.array([1.0, 3.0]))
        Array([[6., 2.],
               [2., 0.]], dtype=float32)
    """
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
