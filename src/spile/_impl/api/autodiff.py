"""Derivatives of functions that take and return pytrees."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from typing import Any

from spile._impl.api.arguments import Argnums, Function, as_positions, restrict, wraps
from spile._impl.api.jit import jit
from spile._impl.api.shapes import typeof
from spile._impl.api.vmap import vmap
from spile._impl.base import dtypes
from spile._impl.base.pytrees.leaves import tree_map, tree_transpose
from spile._impl.base.pytrees.nodes import Partial
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ops.compare import eq
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.shape import broadcasted_iota, split
from spile._impl.trace.basic import instantiate_zeros, reshape
from spile._impl.trace.core import Value, literal, to_array
from spile._impl.trace.rules import Zero
from spile._impl.transforms.diagnostics import without_leaks
from spile._impl.transforms.forms import call_jaxpr
from spile._impl.transforms.jvp import jvp_call
from spile._impl.transforms.linearize import linearize_call
from spile._impl.transforms.masks import Mask, chosen
from spile._impl.transforms.partial_eval import partial_eval_call
from spile._impl.transforms.tracing import flatten_results, function_name, require_callable
from spile._impl.transforms.transpose import backward_pass, fill_zeros
from spile._native import PyTreeDef, flatten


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
    """`fun(*primals)` and its derivative in the direction `tangents`, by forward mode."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        problem = "primal and tangent arguments to jax.jvp must be tuples or lists."
        raise TypeError(explain(problem, "Write jvp(f, (x,), (dx,))."))
    leaves, tree = _primal_leaves(primals)
    directions = _checked_tangents("tangent", tangents, tree, [x.aval for x in leaves], TypeError)
    flat = _Flat(fun, tree, has_aux)
    results, derivatives = without_leaks(jvp_call, flat, leaves, directions, flat.aux)
    return flat.with_aux(_as_arrays(flat.out_tree, results), _as_arrays(flat.out_tree, derivatives))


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


def _linearize(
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


def linearize(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and the linear function that `jvp` evaluates at that point."""
    flat, result, linear, residuals = _linearize(fun, primals, has_aux)
    return flat.with_aux(result, Partial(linear.apply, residuals))


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fun(*primals)`, and a function from a cotangent of that to a tuple of those of `primals`."""
    flat, result, linear, residuals = _linearize(fun, primals, has_aux)
    return flat.with_aux(result, Partial(linear.pull_back, residuals))


def linear_transpose(fun: Function, *primals: Any) -> Function:
    """The transpose of `fun`, which is linear. Only the types of `primals` are used."""
    leaves, tree = flatten(primals)
    in_avals, flat = tuple(map(typeof, leaves)), _Flat(fun, tree, False)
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

    return Partial(transposed, residuals)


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
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """A function that gives `fun`'s scalar result and its gradient in the arguments `argnums`.

    With `has_aux`, `fun` returns `(scalar, aux)`, and that pair is the value. With `allow_int`,
    integer arguments are accepted and get gradients of dtype float0.
    """
    require_callable(fun, "the function to differentiate")

    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        function, primals = _select(fun, argnums, args, kwargs)
        _require_dtypes("grad", "inputs", primals, _DIFFERENTIABLE[bool(allow_int)], holomorphic)
        flat, value, linear, residuals = _linearize(function, primals, has_aux)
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
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """Like `value_and_grad`, giving the gradient alone, or with `has_aux` `(gradient, aux)`."""
    value_and_gradient = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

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
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The Jacobian of `fun`, column by column. It suits functions with few inputs."""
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
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The Jacobian of `fun`, row by row. It suits functions with few outputs."""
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
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The second derivative of `fun`, by forward mode over reverse mode."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
