"""Functions that carry a derivative rule of the user's own."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic

import numpy as np

from spile._impl.api.arguments import (
    Argnames,
    Argnums,
    Function,
    Result,
    as_positional,
    resolve_arguments,
    split_call,
    wraps,
)
from spile._impl.api.shapes import trace_call
from spile._impl.base import dtypes
from spile._impl.base.pickling import Wrapper
from spile._impl.base.pytrees.leaves import tree_map
from spile._impl.base.pytrees.nodes import Partial
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.calls.custom import (
    Derivative,
    Values,
    custom_jvp_call_p,
    custom_lin_p,
    custom_vjp_call_p,
)
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.parallel.collectives import psum_over
from spile._impl.trace.basic import add_any, instantiate_zeros
from spile._impl.trace.core import Primitive, Tracer, Value, to_array
from spile._impl.trace.rules import Zero, zero_tangent
from spile._impl.transforms.forms import call_jaxpr
from spile._impl.transforms.jvp import nonzero_mask
from spile._impl.transforms.masks import chosen, merge, others
from spile._impl.transforms.state import flatten_around
from spile._impl.transforms.tracing import flatten_results, function_name
from spile._impl.transforms.transpose import fill_zeros
from spile._native import Array, PyTreeDef, flatten


class SymbolicZero:
    """In a rule defined with `symbolic_zeros=True`, a tangent or cotangent known to be zero."""

    __slots__ = ("aval",)

    def __init__(self, aval: ShapedArray) -> None:
        self.aval = aval

    def __getattr__(self, name: str) -> Any:
        if name not in ("shape", "dtype", "ndim", "size", "weak_type"):
            raise AttributeError(f"SymbolicZero has no attribute {name!r}")
        return getattr(self.aval, name)

    def __repr__(self) -> str:
        return f"SymbolicZero({self.aval!r})"


@dataclasses.dataclass
class CustomVJPPrimal:
    """What a forward rule gets with `symbolic_zeros=True`: a leaf, and whether it has a tangent."""

    value: Any
    perturbed: bool


def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """The tree with each `CustomVJPPrimal` replaced by its value."""
    return tree_map(lambda primal: primal.value, tree)


def zero_from_primal(val: Any, symbolic_zeros: bool = False) -> Any:
    """A zero tangent for each leaf of `val`."""
    leaves, tree = flatten(val)
    return tree.unflatten(show_zeros([zero_tangent(x) for x in leaves], symbolic_zeros))


def show_zeros(tangents: Values, symbolic: bool) -> list[Value]:
    if symbolic:
        return [SymbolicZero(t.aval) if type(t) is Zero else t for t in tangents]
    return [instantiate_zeros(t) for t in tangents]


class _Call:
    """One call, in leaves. Tracers among the `nondiff` arguments lead the operands, so that a rule
    that runs later, under another trace, finds their values there.
    """

    def __init__(self, function: Function, args: Sequence[Any], nondiff: Sequence[int]) -> None:
        self.function, self.name = function, function_name(function)
        self.is_nondiff = [i in nondiff or i - len(args) in nondiff for i in range(len(args))]
        self.nondiff = chosen(args, self.is_nondiff)
        self.is_traced = [isinstance(x, Tracer) for x in self.nondiff]
        traced = chosen(self.nondiff, self.is_traced)
        self.nondiff, self.num_traced = others(self.nondiff, self.is_traced), len(traced)
        leaves, self.in_tree = flatten_around(tuple(others(args, self.is_nondiff)))
        self.operands = traced + leaves
        self.out_tree: PyTreeDef | None = None
        self.out_avals: list[ShapedArray] = []

    def bind(self, primitive: Primitive, rule: Function) -> Any:
        operands, self.operands = self.operands, []
        results = primitive.bind(*operands, call_jaxpr=self.run, rule=rule)
        assert self.out_tree is not None
        return self.out_tree.unflatten(results)

    def nondiff_args(self, operands: Values) -> list[Any]:
        return merge(self.is_traced, operands[: self.num_traced], self.nondiff)

    def all_args(self, operands: Values, leaves: Values) -> list[Any]:
        return merge(self.is_nondiff, self.nondiff_args(operands), self.in_tree.unflatten(leaves))

    def run(self, *operands: Value) -> list[Value]:
        result = self.function(*self.all_args(operands, operands[self.num_traced :]))
        return self.record(result, self.function)

    def record(self, result: Any, source: Function) -> list[Value]:
        """The leaves of a result, whose type is the same whether the function or a rule gave it."""
        leaves, tree = flatten_results(result, source)
        avals = [get_aval(x) for x in leaves]
        if self.out_tree is None:
            self.out_tree, self.out_avals = tree, avals
        elif tree != self.out_tree or not all(map(ShapedArray.matches, avals, self.out_avals)):
            problem = (
                f"The rule {function_name(source)} must give the same container structure, "
                "shapes and dtypes as "
                f"{self.name}: {self.out_tree.unflatten(self.out_avals)}, "
                f"and not {tree.unflatten(avals)}."
            )
            raise TypeError(explain(problem, "Compute its first result by calling the function."))
        return leaves

    def require_pair(self, result: Any, rule: Function, second: str) -> tuple[Any, Any]:
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            problem = (
                f"The rule {function_name(rule)} for {self.name} must produce a pair, "
                f"and gave {result!r:.200}."
            )
            raise TypeError(explain(problem, f"Return (result, {second})."))
        return result[0], result[1]


class CustomFunction(Wrapper):
    """A function with a rule of the user's own. Of several in a stack, the outermost takes all
    their rules.
    """

    fun: Function

    def __getattr__(self, name: str) -> Any:
        if name in ("defjvp", "defjvps", "defvjp", "def_vmap") and hasattr(self.fun, name):
            return getattr(self.fun, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


class _CustomDerivative(CustomFunction, Generic[Result]):
    def __init__(
        self,
        fun: Callable[..., Result],
        nondiff_argnums: Argnums = (),
        nondiff_argnames: Argnames = (),
    ) -> None:
        wraps(self, fun)
        by_name, _ = resolve_arguments(fun, "nondiff", None, nondiff_argnames)
        by_position, _ = resolve_arguments(fun, "nondiff", nondiff_argnums, ())
        self.fun, self.nondiff_argnums = fun, tuple(sorted({*by_position, *by_name}))
        self.symbolic_zeros = False

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        code = getattr(self.fun, "__code__", None)
        if (
            kwargs
            or code is None
            or code.co_argcount != len(args)
            or hasattr(self.fun, "__wrapped__")
        ):
            args = as_positional(self.fun, args, kwargs)
        return _Call(self.fun, args, self.nondiff_argnums)

    def _no_rule(self, kind: str, method: str) -> AttributeError:
        problem = f"No {kind} defined for {type(self).__name__} function {function_name(self.fun)}."
        return AttributeError(explain(problem, f"Give it one with {method}."))


class custom_jvp(_CustomDerivative[Result]):
    """A function with a forward-mode rule of your own, which serves reverse mode too.

    Use it as a decorator, and give the rule to `defjvp`. The rule takes a tuple of arguments and a
    tuple of their tangents. It returns the result and its tangent, which must be linear in the
    tangents.

    Args:
        fun: The function, which is called as usual when nothing is differentiated.
        nondiff_argnums: The positions of arguments that are not differentiated. They may be any
            Python objects, and come first in the rule.
        nondiff_argnames: The names of such arguments.

    Examples:
        >>> @jax.custom_jvp
        ... def rounded(x):
        ...     return jnp.round(x)
        >>> @rounded.defjvp
        ... def straight_through(primals, tangents):
        ...     return rounded(*primals), tangents[0]
        >>> print(rounded(2.3), jax.grad(rounded)(2.3))
        2.0 1.0
    """

    jvp: Function | None = None

    def defjvp(self, jvp: Function, symbolic_zeros: bool = False) -> Function:
        """Set the rule, `jvp(*nondiff, primals, tangents) -> (primal_out, tangent_out)`."""
        self.jvp, self.symbolic_zeros = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Set the rule from a term `jvp(tangent, primal_out, *primals)`, or None, per argument."""
        if self.nondiff_argnums:
            raise TypeError(
                explain("Can't use ``defjvps`` with ``nondiff_argnums``.", "Use defjvp.")
            )

        def rule(primals: Any, tangents: Any) -> Any:
            result = self(*primals)
            terms = [jvp(t, result, *primals) for t, jvp in zip(tangents, jvps) if jvp is not None]
            if not terms:
                return result, tree_map(
                    lambda x: SymbolicZero(get_aval(x).to_tangent_aval()), result
                )
            return result, tree_map(lambda *parts: functools.reduce(add_any, parts), *terms)

        self.defjvp(rule)

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        if self.jvp is None:
            raise self._no_rule("JVP", "defjvp")
        call = self._call(args, kwargs)
        rule = functools.partial(_jvp_rule, call, self.jvp, self.symbolic_zeros)
        return call.bind(custom_jvp_call_p, Derivative(rule, self.symbolic_zeros))


def _jvp_rule(
    call: _Call, jvp: Function, symbolic_zeros: bool, primals: Values, tangents: Values
) -> tuple[Values, Values]:
    given = show_zeros(tangents[call.num_traced :], symbolic_zeros)
    trees = map(call.in_tree.unflatten, (primals[call.num_traced :], given))
    result, derivative = call.require_pair(
        jvp(*call.nondiff_args(primals), *trees), jvp, "its tangent"
    )
    results, (derivatives, tree) = call.record(result, jvp), flatten(derivative)
    name = f"Custom JVP rule {function_name(jvp)} for function {call.name}"
    if tree != call.out_tree:
        problem = (
            f"{name} must produce primal and tangent outputs with equal container (pytree) "
            f"structures, but got {call.out_tree} and {tree}."
        )
        raise TypeError(explain(problem, "Give each result a tangent."))
    checked = []
    for primal, tangent in zip(call.out_avals, derivatives, strict=True):
        expected = primal.to_tangent_aval()
        actual = tangent.aval if type(tangent) is SymbolicZero else get_aval(tangent)
        if not actual.matches(expected):
            problem = (
                f"{name} must produce primal and tangent outputs with corresponding shapes and "
                f"dtypes, but got {primal} and {actual}."
            )
            raise TypeError(explain(problem, f"Make the tangent {expected.str_short()}."))
        is_zero = type(tangent) is SymbolicZero or expected.dtype == dtypes.float0
        checked.append(Zero(expected) if is_zero else tangent)
    return results, checked


class custom_vjp(_CustomDerivative[Result]):
    """A function with a reverse-mode rule of your own. Forward mode does not apply to it.

    Use it as a decorator, and give two functions to `defvjp`. The first takes the arguments, and
    returns the result and whatever is to be saved. The second takes what was saved and the
    cotangent of the result, and returns a tuple with a cotangent for each argument.

    Args:
        fun: The function, which is called as usual when nothing is differentiated.
        nondiff_argnums: The positions of arguments that are not differentiated. They may be any
            Python objects, and come first in the backward rule. Unlike in JAX, they may be traced.
        nondiff_argnames: The names of such arguments.

    Examples:
        >>> @jax.custom_vjp
        ... def clip_gradient(x):
        ...     return x
        >>> clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))
        >>> print(jax.grad(lambda x: 100 * clip_gradient(x))(2.0))
        1.0
    """

    fwd: Function | None = None
    bwd: Function | None = None

    def defvjp(
        self,
        fwd: Function,
        bwd: Function,
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
    ) -> None:
        """Set `fwd(*args) -> (result, residuals)` and `bwd(*nondiff, residuals, cotangent)`.

        `bwd` returns a tuple with the cotangent of each argument, where None stands for zero.
        `optimize_remat` changes nothing: the compiler removes unused residuals in any case.
        """
        self.fwd, self.bwd, self.symbolic_zeros = fwd, bwd, symbolic_zeros

    def __call__(self, *args: Any, **kwargs: Any) -> Result:
        if self.fwd is None or self.bwd is None:
            raise self._no_rule("VJP", "defvjp")
        call = self._call(args, kwargs)
        rule = functools.partial(_vjp_rule, call, self.fwd, self.bwd, self.symbolic_zeros)
        return call.bind(custom_vjp_call_p, Derivative(rule, self.symbolic_zeros))


def _vjp_rule(
    call: _Call,
    fwd: Function,
    bwd: Function,
    symbolic_zeros: bool,
    primals: Values,
    tangents: Values,
) -> tuple[Values, Values]:
    leaves, tangents = primals[call.num_traced :], tangents[call.num_traced :]
    in_avals, perturbed = [get_aval(x) for x in leaves], nonzero_mask(tangents)
    given = list(map(CustomVJPPrimal, leaves, perturbed)) if symbolic_zeros else leaves
    result, residuals = call.require_pair(fwd(*call.all_args(primals, given)), fwd, "residuals")
    results, (saved, saved_tree) = call.record(result, fwd), flatten(residuals)
    is_array = [isinstance(x, (Array, np.ndarray)) for x in saved]
    python_values = others(saved, is_array)
    inexact = tuple(aval.dtype in dtypes.INEXACT for aval in call.out_avals)

    def backward(arrays: Values, cotangents: Values) -> Values:
        assert call.out_tree is not None
        residuals = saved_tree.unflatten(merge(is_array, arrays[call.num_traced :], python_values))
        shown = show_zeros(fill_zeros(inexact, cotangents, call.out_avals), symbolic_zeros)
        answer = bwd(*call.nondiff_args(arrays), residuals, call.out_tree.unflatten(shown))
        return chosen(_checked_cotangents(answer, call.in_tree, in_avals), perturbed)

    arrays = [*primals[: call.num_traced], *chosen(saved, is_array)]
    out_avals = tuple(map(get_aval, chosen(results, inexact)))
    derivatives = custom_lin_p.bind(
        *arrays,
        *chosen(tangents, perturbed),
        num_res=len(arrays),
        backward=backward,
        out_avals=out_avals,
    )
    return results, fill_zeros(inexact, derivatives, call.out_avals)


def _checked_cotangents(
    answer: Any, in_tree: PyTreeDef, avals: Sequence[ShapedArray]
) -> list[Value]:
    answer = tuple(answer) if type(answer) is list else answer
    entries, tree = flatten(answer, lambda x: x is None)
    try:
        covered = (
            tree.flatten_up_to(in_tree.unflatten(avals)) if isinstance(answer, tuple) else None
        )
    except ValueError:
        covered = None
    if covered is None or any(
        x is not None and len(flatten(c)[0]) != 1 for x, c in zip(entries, covered)
    ):
        problem = (
            "Custom VJP bwd rule must produce an output with the same container (pytree) structure "
            f"as the args tuple of the primal function, {in_tree}, but produced {tree}."
        )
        raise TypeError(explain(problem, "Return a tuple with a cotangent or None per argument."))
    pairs = zip(entries, covered, strict=True)
    return [
        _checked_cotangent(x, aval) for x, subtree in pairs for aval in flatten_around(subtree)[0]
    ]


def _checked_cotangent(x: Any, primal: ShapedArray) -> Value:
    expected = primal.to_tangent_aval()
    if x is None or type(x) is SymbolicZero or dtypes.float0 in (expected.dtype, get_aval(x).dtype):
        return Zero(expected)
    actual = get_aval(x)
    if actual.shape != expected.shape:
        problem = (
            "Custom VJP bwd rule must produce an output with the same type as the "
            "args tuple of the "
            f"primal function, but gave {actual.str_short()} for an argument of "
            f"{primal.str_short()}."
        )
        raise ValueError(explain(problem, "Sum the cotangent over the axes that were broadcast."))
    x = psum_over(x, sorted(actual.varying - expected.varying, key=str))
    return (
        to_array(x) if actual.dtype == expected.dtype else convert_element_type(x, expected.dtype)
    )


def closure_convert(fun: Function, *example_args: Any) -> tuple[Function, list[Value]]:
    """`fun` with the traced values that it closes over as last arguments, and those values."""
    call = split_call(example_args, {})
    (jaxpr, consts), out_tree = trace_call(fun, call)
    in_tree, is_traced = call.tree, [isinstance(x, Tracer) for x in consts]
    fixed, count = others(consts, is_traced), len(example_args)

    def converted(*args: Any) -> Any:
        leaves, tree = flatten((args[:count], {}))
        if tree != in_tree:
            problem = (
                f"The inputs to the closure must have the structure {in_tree}, and have {tree}."
            )
            raise ValueError(
                explain(problem, "Pass arguments like those that it was converted for.")
            )
        return out_tree.unflatten(
            call_jaxpr(jaxpr, *merge(is_traced, args[count:], fixed), *leaves)
        )

    return converted, chosen(consts, is_traced)


def custom_gradient(fun: Function) -> custom_vjp:
    """Define a reverse-mode rule in one function, which returns `(result, pull_back)`."""

    def fwd(*args: Any) -> Any:
        result, pull_back = fun(*args)
        zeros = tree_map(lambda x: instantiate_zeros(zero_tangent(x)), result)
        converted, residuals = closure_convert(pull_back, zeros)
        return result, (Partial(converted), residuals, len(args))

    def bwd(saved: Any, cotangent: Any) -> Any:
        converted, residuals, count = saved
        answer = converted(cotangent, *residuals)
        return answer if count != 1 or isinstance(answer, tuple) else (answer,)

    function = custom_vjp(wraps(lambda *args: fun(*args)[0], fun))
    function.defvjp(fwd, bwd)
    return function
