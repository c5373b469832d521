"""Functions with a `vmap` rule of your own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spile._impl.api.arguments import Function, as_positional, spread_prefix, wraps
from spile._impl.api.differentiation.custom import CustomFunction
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval, unmapped_aval
from spile._impl.ir.sizes import Size
from spile._impl.ops.callbacks.members import map_batch_elements
from spile._impl.ops.calls.custom_batch import bind_custom_vmap
from spile._impl.trace.core import Value
from spile._impl.transforms.batching import axes_at
from spile._impl.transforms.masks import Mask
from spile._impl.transforms.tracing import flatten_results, function_name, require_callable
from spile._native import PyTreeDef, flatten

__all__ = ["custom_vmap", "sequential_vmap"]


class custom_vmap(CustomFunction):
    """A function that `vmap` batches by the rule given to `def_vmap`."""

    def __init__(self, fun: Function) -> None:
        require_callable(fun, "the function of custom_vmap")
        wraps(self, fun)
        self.fun = fun
        self.vmap_rule: Function | None = None

    def def_vmap(self, vmap_rule: Function) -> Function:
        """Set `vmap_rule(axis_size, in_batched, *args) -> (result, out_batched)`.

        Mapped axes come first. The two trees of booleans say which leaves have one.
        """
        self.vmap_rule = vmap_rule
        return vmap_rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.vmap_rule is None:
            problem = (
                f"No batching rule defined for custom_vmap function {function_name(self.fun)}."
            )
            raise AttributeError(explain(problem, "Give it one with def_vmap."))
        leaves, in_tree = flatten(as_positional(self.fun, args, kwargs) if kwargs else args)
        call = _Call(self.fun, self.vmap_rule, in_tree)
        results = bind_custom_vmap(call.function, call.rule, leaves)
        return call.out_tree.unflatten(results)


class _Call:
    """The function and its rule, on leaves."""

    out_tree: PyTreeDef
    out_avals: list[ShapedArray]

    def __init__(self, fun: Function, vmap_rule: Function, in_tree: PyTreeDef) -> None:
        self.fun, self.vmap_rule, self.in_tree = fun, vmap_rule, in_tree

    def function(self, *leaves: Value) -> list[Value]:
        results, self.out_tree = flatten_results(
            self.fun(*self.in_tree.unflatten(leaves)), self.fun
        )
        self.out_avals = [get_aval(x) for x in results]
        return results

    def rule(self, size: Size, batched: Mask, leaves: Sequence[Value]) -> tuple[list[Value], Mask]:
        in_batched, args = map(self.in_tree.unflatten, (batched, leaves))
        answer = self.vmap_rule(size, list(in_batched), *args)
        name = f"The custom vmap rule {function_name(self.vmap_rule)}"
        if not isinstance(answer, (tuple, list)) or len(answer) != 2:
            problem = f"{name} must produce a pair, and gave {answer!r:.200}."
            raise TypeError(explain(problem, "Return (result, out_batched)."))
        results, tree = flatten_results(answer[0], self.vmap_rule)
        if tree != self.out_tree:
            problem = f"{name} gave a result of the structure {tree}, and not {self.out_tree}."
            raise ValueError(explain(problem, "Use the containers that the function returns."))
        batched_out = tuple(map(bool, spread_prefix(answer[1], tree, "out_batched")))
        for x, axis, element in zip(results, axes_at(batched_out), self.out_avals, strict=True):
            if not get_aval(x).matches(expected := unmapped_aval(size, axis, element)):
                problem = f"{name} gave {get_aval(x).str_short()} for {expected.str_short()}."
                raise ValueError(explain(problem, "Put the mapped axis first, where there is one."))
        return results, batched_out


def sequential_vmap(f: Function) -> custom_vmap:
    """`f`, which `vmap` runs in a loop, on one element of the batch after another."""
    function = custom_vmap(f)

    @function.def_vmap
    def loop(axis_size: Size, in_batched: Any, *args: Any) -> Any:
        (leaves, in_tree), out_trees = flatten(args), []
        if not any(flatten(in_batched)[0]):
            return f(*args), False

        def element(*leaves: Value) -> list[Value]:
            results, tree = flatten(function(*in_tree.unflatten(leaves)))
            out_trees.append(tree)
            return results

        results = map_batch_elements(element, leaves, axes_at(flatten(in_batched)[0]))
        return out_trees[0].unflatten(results), True

    return function
