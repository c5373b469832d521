"""`jvp`, `vjp` and their kin, for functions that take and return pytrees."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from spile._impl.api.arguments import Function
from spile._impl.api.shapes import plain_type
from spile._impl.base import dtypes
from spile._impl.base.pytrees.nodes import Partial
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ops.convert import convert_element_type
from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.eager import eager_trace
from spile._impl.trace.rules import Zero
from spile._impl.transforms.diagnostics import without_leaks
from spile._impl.transforms.forms import call_jaxpr, detached
from spile._impl.transforms.jvp import jvp_call
from spile._impl.transforms.linearize import linearize_call
from spile._impl.transforms.masks import Mask, chosen
from spile._impl.transforms.partial_eval import partial_eval_call
from spile._impl.transforms.state import ByValue, positions_of_mutable
from spile._impl.transforms.tracing import flatten_results, function_name, require_callable
from spile._impl.transforms.transpose import backward_pass, fill_zeros
from spile._native import PyTreeDef, current_trace, flatten


class _Flat:
    """A function of pytrees as one of leaves. A call records the structure of what it returns."""

    def __init__(self, function: Function, in_tree: PyTreeDef, has_aux: bool) -> None:
        require_callable(function, "the function to differentiate")
        self.function, self.in_tree, self.has_aux = function, in_tree, has_aux
        self.aux: list[Value] = []

    def __call__(self, *leaves: Value) -> list[Value]:
        result = self.function(*self.in_tree.unflatten(leaves))
        if self.has_aux:
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                problem = (
                    "expected function with aux output to return a two-element tuple, "
                    f"but {function_name(self.function)} returned {result!r:.200}."
                )
                raise TypeError(explain(problem, "Return (result, aux), or leave has_aux off."))
            result, aux = result
            self.aux[:], self.aux_tree = flatten(aux)
        results, self.out_tree = flatten_results(result, self.function)
        return results

    def with_aux(self, *answers: Any) -> tuple[Any, ...]:
        return (*answers, self.aux_tree.unflatten(self.aux)) if self.has_aux else answers


def _as_arrays(tree: PyTreeDef, values: Sequence[Value]) -> Any:
    """Derivatives and results as users get them: arrays, and NumPy's for float0."""
    dense = map(instantiate_zeros, values)
    return tree.unflatten([x if get_aval(x).dtype == dtypes.float0 else to_array(x) for x in dense])


def _checked_tangents(
    role: str, given: Any, tree: PyTreeDef, avals: Sequence[ShapedArray], error: type[Exception]
) -> list[Value]:
    """The leaves of `given`, which must be tangents of values of types `avals`."""
    leaves, given_tree = flatten(given)
    if given_tree != tree:
        problem = f"The {role} must have the same tree structure as {tree}, and has {given_tree}."
        raise error(explain(problem, "Give one for each primal value."))
    for x, primal in zip(leaves, avals, strict=True):
        actual, expected = get_aval(x), primal.to_tangent_aval()
        if role == "cotangent" and expected.dtype == dtypes.float0:
            actual = actual.update(dtype=dtypes.float0)  # It is not read, so any dtype will do.
        if not actual.matches(expected):
            problem = (
                f"The {role} of a primal of type {primal.str_short()} must have type "
                f"{expected.str_short()}: they do not match, since it has {actual.str_short()}."
            )
            kind = error if actual.dtype != expected.dtype else ValueError
            raise kind(
                explain(problem, "Use the primal's shape and dtype, or float0 for integers.")
            )
    pairs = zip(leaves, avals, strict=True)
    return [
        to_array(x) if a.dtype in dtypes.INEXACT else Zero(a.to_tangent_aval()) for x, a in pairs
    ]


def _primal_leaves(primals: Sequence[Any]) -> tuple[list[Value], PyTreeDef]:
    leaves, tree = flatten(primals)
    return [to_array(x) for x in leaves], tree


def jvp(fun: Function, primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Compute `fun` and its derivative in one direction, by forward mode.

    Args:
        fun: The function to differentiate.
        primals: A tuple or a list of the arguments of `fun`.
        tangents: The direction. It has the structure, shapes and dtypes of `primals`.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is passed on without
            being differentiated.

    Returns:
        `(result, tangent)`, where `tangent` is the Jacobian times `tangents`. With `has_aux`, `aux`
        comes third.

    Examples:
        >>> y, slope = jax.jvp(lambda x: x**2, (3.0,), (1.0,))
        >>> print(y, slope)
        9.0 6.0
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        problem = "primal and tangent arguments to jax.jvp must be tuples or lists."
        raise TypeError(explain(problem, "Write jvp(f, (x,), (dx,))."))
    if positions := positions_of_mutable(flatten(primals)[0]):
        return _jvp_of_references(fun, primals, tangents, has_aux, positions)
    leaves, tree = _primal_leaves(primals)
    directions = _checked_tangents("tangent", tangents, tree, [x.aval for x in leaves], TypeError)
    flat = _Flat(fun, tree, has_aux)
    results, derivatives = without_leaks(jvp_call, flat, leaves, directions, flat.aux)
    return flat.with_aux(_as_arrays(flat.out_tree, results), _as_arrays(flat.out_tree, derivatives))


def _jvp_of_references(
    fun: Function, primals: Any, tangents: Any, has_aux: bool, positions: list[int]
) -> tuple[Any, ...]:
    """The tangent of a reference is another, which is written along with it."""
    (leaves, tree), (directions, given_tree) = flatten(primals), flatten(tangents)
    if given_tree != tree or positions_of_mutable(directions) != positions:
        problem = "The tangents must have the structure of the primals, with a Ref for each Ref."
        raise TypeError(explain(problem, "Make one with new_ref."))
    pair = ByValue(leaves, positions), ByValue(directions, positions)

    def by_value(*values: Value) -> Any:
        result, finals = pair[0].call(lambda xs: fun(*tree.unflatten(xs)), values)
        return ((result[0], finals), result[1]) if has_aux else (result, finals)

    primal, tangent, *aux = jvp(by_value, pair[0].leaves, pair[1].leaves, has_aux)
    pair[0].finish(primal[1])
    pair[1].finish(tangent[1])
    return primal[0], tangent[0], *aux


@dataclasses.dataclass(frozen=True)
class _LinearMap:
    """A linear jaxpr between the masked leaves of two pytrees. Residuals are its first inputs."""

    jaxpr: ClosedJaxpr
    in_tree: PyTreeDef
    in_avals: tuple[ShapedArray, ...]
    in_mask: Mask
    out_tree: PyTreeDef
    out_avals: tuple[ShapedArray, ...]
    out_mask: Mask

    def apply(self, residuals: list[Value], *tangents: Any) -> Any:
        leaves = _checked_tangents("tangent", tangents, self.in_tree, self.in_avals, ValueError)
        results = call_jaxpr(self.jaxpr, *residuals, *chosen(leaves, self.in_mask))
        return _as_arrays(self.out_tree, fill_zeros(self.out_mask, results, self.out_avals))

    def pull_back(self, residuals: list[Value], *args: Any) -> Any:
        if len(args) != 1:
            problem = f"The function returned by vjp takes one argument, and got {len(args)}."
            raise TypeError(explain(problem, "Pass the cotangents as one tuple, like the result."))
        leaves = _checked_tangents("cotangent", args[0], self.out_tree, self.out_avals, ValueError)
        return self.transpose(residuals, leaves)

    def transpose(self, residuals: list[Value], cotangents: list[Value]) -> Any:
        linear = (False,) * len(residuals) + (True,) * sum(self.in_mask)
        results = backward_pass(self.jaxpr, linear, residuals, chosen(cotangents, self.out_mask))
        results = fill_zeros(self.in_mask, results, self.in_avals)
        return _as_arrays(self.in_tree, list(map(_as_weak_as, results, self.in_avals)))


def _as_weak_as(cotangent: Value, primal: ShapedArray) -> Value:
    """So that a Python number, once updated by its gradient, still has the type that it had."""
    if not primal.weak_type or type(cotangent) is Zero or get_aval(cotangent).weak_type:
        return cotangent
    return convert_element_type(cotangent, primal.dtype, weak_type=True)


def linearized(
    function: Function, primals: Sequence[Any], has_aux: bool
) -> tuple[_Flat, Any, _LinearMap, list[Value]]:
    leaves, tree = _primal_leaves(tuple(primals))
    flat = _Flat(function, tree, has_aux)
    results, (jaxpr, residuals), in_mask, out_mask = without_leaks(
        linearize_call, flat, leaves, flat.aux
    )
    in_avals, out_avals = tuple(map(get_aval, leaves)), tuple(map(get_aval, results))
    linear = _LinearMap(jaxpr, tree, in_avals, in_mask, flat.out_tree, out_avals, out_mask)
    return flat, _as_arrays(flat.out_tree, results), linear, residuals


def _for_later(function: Function, residuals: list[Value]) -> Partial:
    return Partial(function, detached(residuals) if current_trace() is eager_trace else residuals)


def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Compute `fun`, and make its linear approximation at that point.

    This is cheaper than `jvp` for many directions at one point, but keeps intermediate values.

    Args:
        fun: The function to differentiate.
        *primals: The arguments of `fun`.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is passed on without
            being differentiated.

    Returns:
        `(result, push_forward)`. `push_forward` takes a tangent for each of `primals`, and returns
        that of the result. With `has_aux`, `aux` comes third.

    Examples:
        >>> y, push_forward = jax.linearize(lambda x: x**2, 3.0)
        >>> print(y, push_forward(1.0), push_forward(0.5))
        9.0 6.0 3.0
    """
    flat, result, linear, residuals = linearized(fun, primals, has_aux)
    return flat.with_aux(result, _for_later(linear.apply, residuals))


def refuse_reduce_axes(reduce_axes: Any) -> None:
    """JAX still has this parameter, and takes no value for it but the empty default."""
    if reduce_axes:
        problem = "The reduce_axes argument is deprecated."
        raise NotImplementedError(explain(problem, "Apply psum to the result instead."))


def vjp(
    fun: Function, *primals: Any, has_aux: bool = False, reduce_axes: Any = ()
) -> tuple[Any, ...]:
    """Compute `fun`, and make the function that carries a gradient back through it.

    Args:
        fun: The function to differentiate.
        *primals: The arguments of `fun`.
        has_aux: Whether `fun` returns a pair `(result, aux)`, of which `aux` is passed on without
            being differentiated.
        reduce_axes: Must be empty. It remains for older callers.

    Returns:
        `(result, pull_back)`. `pull_back` takes a cotangent shaped like the result, and returns a
        tuple with a cotangent for each of `primals`. With `has_aux`, `aux` comes third.

    Examples:
        >>> y, pull_back = jax.vjp(lambda a, b: a * b, 2.0, 5.0)
        >>> print(y, *pull_back(1.0))
        10.0 5.0 2.0
    """
    refuse_reduce_axes(reduce_axes)
    flat, result, linear, residuals = linearized(fun, primals, has_aux)
    return flat.with_aux(result, _for_later(linear.pull_back, residuals))


def linear_transpose(fun: Function, *primals: Any, reduce_axes: Any = ()) -> Function:
    """Make the transpose of a linear function, without running the function.

    Args:
        fun: A function that is linear in all its arguments.
        *primals: Example arguments. Only their shapes and dtypes are used.
        reduce_axes: Must be empty. It remains for older callers.

    Returns:
        A function from a value shaped like the result of `fun` to a tuple shaped like `primals`.

    Examples:
        >>> jax.linear_transpose(jnp.sum, jnp.zeros(3))(jnp.float32(2))
        (Array([2., 2., 2.], dtype=float32),)
    """
    refuse_reduce_axes(reduce_axes)
    leaves, tree = flatten(primals)
    in_avals, flat = tuple(map(plain_type, leaves)), _Flat(fun, tree, False)
    *_, (jaxpr, residuals) = partial_eval_call(flat, in_avals, instantiate=True)
    out_avals = tuple(jaxpr.out_avals)
    kinds = {aval.dtype for aval in in_avals + out_avals}
    if not (kinds <= dtypes.INEXACT or kinds <= dtypes.INTEGERS):
        problem = (
            "linear_transpose only supports [float or complex] -> [float or complex], "
            "and integer -> integer functions."
        )
        raise TypeError(explain(problem, f"Convert some of {sorted(map(str, kinds))}."))
    all_in, all_out = (True,) * len(in_avals), (True,) * len(out_avals)
    linear = _LinearMap(jaxpr, tree, in_avals, all_in, flat.out_tree, out_avals, all_out)

    def transposed(residuals: list[Value], cotangent: Any) -> Any:
        given, given_tree = flatten(cotangent)
        if given_tree != flat.out_tree or not all(
            map(ShapedArray.matches, map(get_aval, given), out_avals)
        ):
            problem = (
                "cotangent type does not match function output, "
                f"{flat.out_tree.unflatten(out_avals)}."
            )
            raise TypeError(explain(problem, "Pass a value of that structure, shape and dtype."))
        return linear.transpose(residuals, [to_array(x) for x in given])

    return _for_later(transposed, residuals)
