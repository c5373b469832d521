"""`cond` and `switch`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from spile._impl.api.arguments import Function, type_differences
from spile._impl.base import dtypes
from spile._impl.base.config import settings
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import Operand
from spile._impl.ops.compare import ne
from spile._impl.ops.control.cond import bind_cond
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.elementwise import clamp
from spile._impl.trace.core import Value, concrete_value, literal, to_array
from spile._impl.transforms.forms import Staged
from spile._impl.transforms.state import Threaded
from spile._impl.transforms.tracing import Stateful, require_callable, trace_with_state
from spile._native import flatten

_MISSING: Any = object()


def _branch(
    name: str, index: Value, branches: Sequence[Function], labels: Sequence[str], operands: Any
) -> Any:
    for branch in branches:
        require_callable(branch, f"a branch of {name}")
    if settings().disable_jit and (known := concrete_value(index)) is not None:
        return branches[int(known)](*operands)
    leaves, in_tree = flatten(operands)
    avals = [get_aval(x) for x in leaves]
    traced = [trace_with_state(branch, in_tree, avals) for branch in branches]
    if any(state for _, _, state in traced):
        return _branch_with_state(name, index, traced, labels, leaves)
    (first, tree, _), *rest = traced
    for label, (other, other_tree, _) in zip(labels[1:], rest, strict=True):
        if other_tree != tree:
            problem = (
                f"{name} branch outputs must have the same pytree structure, but {labels[0]} "
                f"gives {tree} and {label} gives {other_tree}."
            )
            raise TypeError(explain(problem, "Return the same containers from each."))
        if not all(map(ShapedArray.matches, first.jaxpr.out_avals, other.jaxpr.out_avals)):
            text = f"  {{}} is {{}} from {labels[0]} and {{}} from {label}."
            lines = type_differences(
                "output", tree, first.jaxpr.out_avals, other.jaxpr.out_avals, text
            )
            problem = f"{name} branches must have equal output types."
            raise TypeError(explain(problem, f"{lines}\nConvert or broadcast one of them."))
    results = bind_cond(index, [staged for staged, _, _ in traced], leaves)
    # What every branch only passes on does not depend on the index, which matters under vmap.
    for position, (x, *alike) in enumerate(zip(*[_passed_on(s, leaves) for s, _, _ in traced])):
        if x is not None and all(other is x for other in alike):
            results[position] = to_array(x)
    return tree.unflatten(results)


def _branch_with_state(
    name: str, index: Value, traced: Sequence[Stateful], labels: Sequence[str], leaves: list[Any]
) -> Any:
    """Each branch gives the values of all the references that any of them writes."""
    threaded = Threaded([state for _, _, state in traced], leaves)

    def run(branch: Stateful) -> Any:
        carried, results = threaded.call(branch[0], branch[2], threaded.carried, leaves)
        return branch[1].unflatten(results), carried

    result, carried = _branch(name, index, [functools.partial(run, x) for x in traced], labels, ())
    threaded.finish(carried)
    return result


def _passed_on(branch: Staged, operands: Sequence[Value]) -> list[Value | None]:
    """For each result of `branch`, the operand or the constant that it is, or else None."""
    jaxpr = branch.jaxpr.jaxpr
    values: dict[Operand, Value] = dict(zip(jaxpr.invars, (*branch.consts, *operands), strict=True))
    return [values.get(var) for var in jaxpr.outvars]


def _operands(operands: tuple[Any, ...], operand: Any) -> tuple[Any, ...]:
    if operand is not _MISSING and operands:
        problem = "if 'operand' keyword is passed then no positional operands can be passed."
        raise TypeError(explain(problem, "Pass all of them by position."))
    return operands if operand is _MISSING else (operand,)


def cond(
    pred: Any, true_fun: Function, false_fun: Function, *operands: Any, operand: Any = _MISSING
) -> Any:
    """Call one of two functions, as an `if` does, on a condition that may be traced.

    Both are traced, and only the chosen one runs. Under `vmap` with a mapped `pred`, both run and
    each batch element takes its own result.

    Args:
        pred: A boolean scalar, or a number that counts as true unless it is 0.
        true_fun: The function to call if `pred` is true.
        false_fun: The function to call otherwise. Its result has the same structure, shapes and
            dtypes.
        *operands: The arguments of whichever is called.
        operand: An older way to pass a single argument.

    Returns:
        The result of the chosen function.

    Examples:
        >>> x = jnp.float32(-4)
        >>> lax.cond(x > 0, jnp.sqrt, jnp.abs, x)
        Array(4., dtype=float32)
    """
    if (
        len(operands) == 2
        and not callable(true_fun)
        and all(map(callable, (false_fun, operands[1])))
    ):
        # The older form, cond(pred, true_operand, true_fun, false_operand, false_fun).
        on_true, on_false = false_fun, operands[1]
        return cond(pred, lambda x, _: on_true(x), lambda _, x: on_false(x), true_fun, operands[0])
    if (
        pred is None
        or isinstance(pred, Sequence)
        or get_aval(pred).shape
        or get_aval(pred).dtype not in dtypes.ALL
    ):
        problem = f"Pred must be a scalar, got {pred!r:.200}."
        raise TypeError(explain(problem, "Use jnp.where to choose element by element."))
    if (dtype := get_aval(pred).dtype) != dtypes.bool_:
        pred = ne(pred, literal(0, dtype))
    index, labels = convert_element_type(pred, dtypes.int32), ("false_fun", "true_fun")
    return _branch("cond", index, (false_fun, true_fun), labels, _operands(operands, operand))


def switch(
    index: Any, branches: Sequence[Function], *operands: Any, operand: Any = _MISSING
) -> Any:
    """Call one of several functions, by an index that may be traced.

    Args:
        index: An integer scalar. One that is out of range takes the nearest branch.
        branches: A sequence of functions whose results have the same structure, shapes and dtypes.
        *operands: The arguments of whichever is called.
        operand: An older way to pass a single argument.

    Returns:
        `branches[index](*operands)`.

    Examples:
        >>> lax.switch(1, [jnp.min, jnp.max, jnp.sum], jnp.array([1, 5, 3]))
        Array(5, dtype=int32)
    """
    aval, branches, operands = get_aval(index), tuple(branches), _operands(operands, operand)
    if aval.shape or aval.dtype not in dtypes.INTEGERS:
        problem = f"Branch index must be scalar, and an integer, got {aval.str_short()}."
        raise TypeError(explain(problem, "Convert it with astype(int), or map switch with vmap."))
    if not branches:
        raise ValueError(explain("Empty branch sequence.", "Give switch at least one."))
    if len(branches) == 1:
        return branches[0](*operands)
    dtype = aval.dtype if aval.dtype.itemsize >= 4 else dtypes.int32
    index = convert_element_type(index, dtype)
    index = convert_element_type(
        clamp(literal(0, dtype), index, literal(len(branches) - 1, dtype)), dtypes.int32
    )
    return _branch(
        "switch", index, branches, [f"branch {i}" for i in range(len(branches))], operands
    )
