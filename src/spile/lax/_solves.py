"""Solutions of equations, differentiated by the implicit function theorem, not through a solver."""

# mypy: allow-untyped-defs

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from spile._impl.api.differentiation import derivatives
from spile._impl.api.differentiation.custom import closure_convert, custom_jvp
from spile._impl.base.pytrees.leaves import tree_map
from spile._impl.base.source import explain
from spile._impl.ir.avals import get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ops.elementwise import neg, sub
from spile._impl.trace.basic import batch_at, instantiate_zeros, zeros
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.declare import Rules, primitive
from spile._impl.trace.rules import is_undefined_primal, zero_tangent
from spile._impl.transforms.batching import batch_call
from spile._impl.transforms.forms import FlatFunction, Staged, stage
from spile._impl.transforms.guard import call_guarded
from spile._impl.transforms.jvp import nonzero_mask
from spile._impl.transforms.masks import chosen, merge, others
from spile._native import flatten

Function = Callable[..., Any]


def _solve(functions: Sequence[FlatFunction], b: Sequence[Value]) -> list[Value]:
    """Bind the primitive on `matvec`, `solve` and perhaps `transpose_solve`, as closures."""
    staged = [stage(function, [get_aval(x) for x in b]) for function in functions]
    consts = [x for one in staged for x in one.consts]
    return linear_solve_p.bind(*consts, *b, jaxprs=tuple(one.jaxpr for one in staged))


def _unpack(args: Sequence[Any], jaxprs: Sequence[ClosedJaxpr]) -> tuple[list[Staged], list[Any]]:
    """The functions, each with its share of `args`, and the share of the right-hand side."""
    count, rest, functions = len(jaxprs[0].out_avals), list(args), []
    for jaxpr in jaxprs:
        own = len(jaxpr.in_avals) - count
        functions.append(Staged(jaxpr, rest[:own]))
        del rest[:own]
    return functions, rest


def _run(*args: Value, jaxprs: Sequence[ClosedJaxpr]) -> list[Value]:
    functions, b = _unpack(args, jaxprs)
    return functions[1](*b)


@primitive("custom_linear_solve")
class linear_solve_p(Rules):
    """The x for which `matvec(x) == b`, followed by any further results of `solve`.

    `jaxprs` are `matvec`, `solve` and perhaps `transpose_solve`. The operands are what each closes
    over, and then b.
    """

    multiple_results = True
    speculable = False
    impl = expand = _run

    def result_type(*avals, jaxprs):
        return jaxprs[1].out_avals

    def effects(*avals, jaxprs):
        return jaxprs[1].effects

    def jvp(primals, tangents, *, jaxprs):
        out = linear_solve_p.bind(*primals, jaxprs=jaxprs)
        ((matvec, *_), b), ((d_matvec, *_), db) = (
            _unpack(primals, jaxprs),
            _unpack(tangents, jaxprs),
        )
        db, moving = [instantiate_zeros(t) for t in db], nonzero_mask(d_matvec.consts)

        def product(*varied):
            consts = merge(moving, varied, others(matvec.consts, moving))
            return Staged(matvec.jaxpr, consts)(*out[: len(b)])

        if any(moving):
            _, change = derivatives.jvp(
                product, chosen(matvec.consts, moving), chosen(d_matvec.consts, moving)
            )
            db = list(map(sub, db, change))
        dx = linear_solve_p.bind(*primals[: -len(b)], *db, jaxprs=jaxprs)
        return out, [*dx[: len(b)], *map(zero_tangent, out[len(b) :])]

    def transpose(cotangents, *args, jaxprs):
        (matvec, *solvers), b = _unpack(args, jaxprs)
        if len(solvers) == 1:
            problem = "transpose_solve required for backwards mode automatic differentiation."
            raise TypeError(explain(problem, "Pass it to custom_linear_solve, or symmetric=True."))
        given = [instantiate_zeros(x) for x in cotangents[: len(b)]]
        # What a solver closes over, such as a first guess, may be a tangent. Any value will do.
        solvers = [
            Staged(jaxpr, [zeros(x.aval) if is_undefined_primal(x) else x for x in consts])
            for jaxpr, consts in solvers
        ]
        solution = _solve([_transposed(matvec, given), *solvers[::-1]], given)
        return [*[None] * (len(args) - len(b)), *solution[: len(b)]]

    def fancy_batch(axis_data, args, axes, *, jaxprs):
        if all(axis is None for axis in axes):
            return linear_solve_p.bind(*args, jaxprs=jaxprs), [None] * len(jaxprs[1].out_avals)
        (functions, b), (layouts, b_axes) = _unpack(args, jaxprs), _unpack(axes, jaxprs)

        def leading(values, value_axes):
            return [
                batch_at(x, axis, axis_data.size, 0)
                for x, axis in zip(values, value_axes, strict=True)
            ]

        def batched(function, layout, *xs):
            all_axes = [*layout.consts, *[0] * len(xs)]
            return leading(
                *batch_call(
                    Staged(function.jaxpr, []), axis_data, [*function.consts, *xs], all_axes
                )
            )

        out = _solve(
            [functools.partial(batched, *pair) for pair in zip(functions, layouts, strict=True)],
            leading(b, b_axes),
        )
        return out, [0] * len(out)

    def guard(live, *args, jaxprs):
        functions, b = _unpack(args, jaxprs)
        return _solve([functools.partial(call_guarded, live, f) for f in functions], b)


def _transposed(linear: FlatFunction, like: Sequence[Value]) -> FlatFunction:
    """Only the types of `like` are used: its values may be tangents, which are not yet known."""
    avals = [get_aval(x) for x in like]
    return lambda *xs: derivatives.vjp(lambda *ys: list(linear(*ys)), *map(zeros, avals))[1](
        list(xs)
    )


def _leaves_like(result: Any, like: Any, source: str) -> list[Value]:
    (leaves, tree), (expected, expected_tree) = flatten(result), flatten(like)
    if tree != expected_tree:
        problem = f"{source} returned the structure {tree}, and was given {expected_tree}."
        raise TypeError(explain(problem, "Make them the same."))
    if [get_aval(x).shape for x in leaves] != [get_aval(x).shape for x in expected]:
        problem = (
            f"{source} returned {list(map(get_aval, leaves))} for {list(map(get_aval, expected))}."
        )
        raise ValueError(explain(problem, "Make the shapes the same."))
    return leaves


def custom_linear_solve(
    matvec: Function,
    b: Any,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, differentiated as the solution of `matvec(x) == b`.

    Reverse mode needs `transpose_solve(vecmat, b)`, unless the map is `symmetric`.
    """
    leaves, tree = flatten(b)
    aux_trees = []

    def product(*xs: Value) -> list[Value]:
        return _leaves_like(matvec(tree.unflatten(xs)), b, "matvec")

    def vecmat(x: Any) -> Any:
        return tree.unflatten(_transposed(product, leaves)(*flatten(x)[0]))

    def flat(solver: Function, operator: Function, *xs: Value) -> list[Value]:
        result = solver(operator, tree.unflatten(xs))
        x, aux = result if has_aux else (result, None)
        extras, aux_tree = flatten(aux)
        aux_trees.append(aux_tree)
        return [*_leaves_like(x, b, "solve"), *extras]

    functions: list[FlatFunction] = [product, functools.partial(flat, solve, matvec)]
    if symmetric or transpose_solve is not None:
        functions.append(
            functools.partial(flat, transpose_solve or solve, matvec if symmetric else vecmat)
        )
    out = _solve(functions, leaves)
    x = tree.unflatten(out[: len(leaves)])
    return (x, aux_trees[0].unflatten(out[len(leaves) :])) if has_aux else x


def custom_root(
    f: Function, initial_guess: Any, solve: Function, tangent_solve: Function, has_aux: bool = False
) -> Any:
    """`solve(f, initial_guess)`, differentiated as a root of `f`.

    `tangent_solve(g, y)` finds the x for which a linear `g(x) == y`.
    """
    guess = tree_map(to_array, initial_guess)
    residual, parameters = closure_convert(f, guess)
    search, search_consts = closure_convert(lambda x: solve(f, x), guess)
    invert, invert_consts = closure_convert(
        lambda x, y: tangent_solve(derivatives.linearize(f, x)[1], y), guess, guess
    )

    @custom_jvp
    def root(guess: Any, parameters: Any, search_consts: Any, invert_consts: Any) -> Any:
        result = search(guess, *search_consts)
        x, aux = result if has_aux else (result, None)
        _leaves_like(x, guess, "solve")
        return x, aux

    @root.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        x, aux = root(*primals)
        _, change = derivatives.jvp(lambda *p: residual(x, *p), primals[1], tangents[1])
        still = tree_map(lambda leaf: instantiate_zeros(zero_tangent(leaf)), aux)
        return (x, aux), (tree_map(neg, invert(x, change, *primals[3])), still)

    x, aux = root(guess, parameters, search_consts, invert_consts)
    return (x, aux) if has_aux else x
