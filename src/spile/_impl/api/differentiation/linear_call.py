"""`linear_call`: a linear function with a transpose of the user's own."""

from __future__ import annotations

from typing import Any

from spile._impl.api.arguments import Function
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ops.calls.linear import bind_linear
from spile._impl.trace.core import Value
from spile._impl.transforms.tracing import flatten_results, function_name, require_callable
from spile._native import flatten


def linear_call(
    fun: Function, fun_transpose: Function, residual_args: Any, linear_args: Any
) -> Any:
    """`fun(residual_args, linear_args)`, whose transpose is `fun_transpose(residual_args, ct)`."""
    require_callable(fun, "the function of linear_call")
    require_callable(fun_transpose, "the transpose of linear_call")
    (residuals, residual_tree), (args, in_tree) = flatten(residual_args), flatten(linear_args)
    in_avals, count, out_trees = [get_aval(x) for x in args], len(residuals), []

    def function(*leaves: Value) -> list[Value]:
        result = fun(residual_tree.unflatten(leaves[:count]), in_tree.unflatten(leaves[count:]))
        results, tree = flatten_results(result, fun)
        out_trees.append(tree)
        return results

    def transposed(*leaves: Value) -> list[Value]:
        cotangent = out_trees[0].unflatten(leaves[count:])
        result = fun_transpose(residual_tree.unflatten(leaves[:count]), cotangent)
        results, tree = flatten_results(result, fun_transpose)
        avals = [get_aval(x) for x in results]
        if tree != in_tree or not all(map(ShapedArray.matches, avals, in_avals)):
            problem = (
                f"The transpose {function_name(fun_transpose)} must give the type of the linear "
                f"arguments, {in_tree.unflatten(in_avals)}, and gave {tree.unflatten(avals)}."
            )
            raise TypeError(explain(problem, "Return a cotangent for each linear argument."))
        return results

    results = bind_linear(function, transposed, residuals, args)
    return out_trees[0].unflatten(results)
