"""`scan`, `while_loop`, `fori_loop` and `map`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.api.arguments import Function, type_differences
from spile._impl.api.vmap import vmap
from spile._impl.base import dtypes
from spile._impl.base.config import settings
from spile._impl.base.pytrees.leaves import tree_map
from spile._impl.base.source import explain
from spile._impl.ir import sizes
from spile._impl.ir.avals import ShapedArray, get_aval, mapped_aval
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ir.sizes import Poly, Size
from spile._impl.ops.control.scan import bind_scan
from spile._impl.ops.control.while_ import bind_while
from spile._impl.ops.convert import convert_element_type, dimension_value
from spile._impl.ops.shape import concatenate, index_in_dim, slice_in_dim
from spile._impl.trace.basic import reshape
from spile._impl.trace.core import Tracer, Value, concrete_value, to_array
from spile._impl.trace.varying import pvary
from spile._impl.transforms.forms import Staged, cached_form, with_signature
from spile._impl.transforms.masks import Mask, chosen, cut, merge, others
from spile._impl.transforms.state import ByValue, State, Threaded, positions_of_mutable
from spile._impl.transforms.tracing import require_callable, trace_with_state
from spile._native import PyTreeDef, flatten, treedef_tuple

_MISSING: Any = object()


def _trace_loop_body(
    loop: str, body: Function, caller: Function, init: Any, rows: Any = _MISSING
) -> tuple[Staged, list[Value], PyTreeDef, State | None]:
    """Trace `caller(body, carry[, row])`, whose result is a tuple that starts with the carry.

    A Python number in `init` takes the dtype that the body gives it, if that is a wider one.
    Likewise a carry comes to vary over the mesh axes that the body makes it vary over.
    """
    leaves, tree = flatten(init)
    leaves = [dimension_value(x) if type(x) is Poly else x for x in leaves]
    row_avals, row_trees = ([], []) if rows is _MISSING else (rows[0], [rows[1]])
    in_tree = treedef_tuple([tree, *row_trees])
    while True:
        given = [get_aval(x) for x in leaves]
        staged, out_tree, state = trace_with_state(body, in_tree, given + row_avals, caller)
        if (returned_tree := out_tree.children()[0]) != tree:
            problem = (
                f"{loop} body function carry input and carry output must have the same pytree "
                f"structure, but it went in as {tree} and came out as {returned_tree}."
            )
            raise TypeError(explain(problem, "Return the carry in the containers that it came in."))
        returned = staged.jaxpr.out_avals[: len(leaves)]
        leaves = [
            pvary(_promoted(x, aval), aval.varying)
            for x, aval in zip(leaves, returned, strict=True)
        ]
        if given == [get_aval(x) for x in leaves]:
            break
    if all(map(ShapedArray.matches, given, returned)):
        return staged, leaves, out_tree, state
    problem = f"{loop} body function carry input and carry output must have equal types."
    lines = type_differences(
        "carry", tree, given, returned, "  {} went in as {} and came out as {}."
    )
    raise TypeError(explain(problem, f"{lines}\nStart it with that type, or convert it back."))


def _promoted(x: Value, returned: ShapedArray) -> Value:
    aval = get_aval(x)
    if not aval.weak_type or aval.dtype == returned.dtype or returned.dtype not in dtypes.ALL:
        return x
    return convert_element_type(
        x, dtypes.promote((aval.dtype, True), (returned.dtype, returned.weak_type))[0]
    )


def _scan_step(body: Function, carry: Any, row: Any) -> tuple[Any, Any]:
    result = body(carry, row)
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        problem = f"scan body output must be a pair, got {result!r:.200}."
        raise TypeError(explain(problem, "Return (carry, y), where y may be None."))
    return result[0], result[1]


def _scan_length(leaves: Sequence[Value], length: Any) -> Size:
    shapes = [get_aval(x).shape for x in leaves]
    if () in shapes:
        problem = "scan got value with no leading axis to scan over."
        raise ValueError(explain(problem, "Close over scalars, or pass a step count as `length`."))
    lengths = {shape[0] for shape in shapes}
    if length is not None:
        length = length if type(length) is Poly else int(length)
        if lengths - {length} or sizes.is_nonnegative(length) is False:
            problem = (
                f"scan got `length` argument of {length}, "
                f"which is negative or disagrees with leading axis sizes {[*lengths]}."
            )
            raise ValueError(explain(problem, "Leave `length` out when there is an array to scan."))
        return length
    if not lengths:
        problem = "scan got no values to scan over and `length` not provided."
        raise ValueError(explain(problem, "Pass xs or length."))
    if len(lengths) > 1:
        problem = f"scan got values with different leading axis sizes: {[s[0] for s in shapes]}."
        raise ValueError(explain(problem, "Give every leaf of xs one row for each step."))
    return lengths.pop()


def _unroll_factor(unroll: int | bool, length: Size) -> int:
    if operator.index(unroll) < 0:
        raise ValueError(
            explain("`unroll` must be a `bool` or a non-negative `int`.", "Leave it out.")
        )
    completely = unroll is True or (unroll is not False and unroll == 0)
    return max(length if completely and type(length) is int else int(unroll), 1)


def _scan(
    loop: str,
    body: Function,
    caller: Function,
    init: Any,
    xs: Any,
    length: Any,
    reverse: bool,
    unroll: int | bool,
) -> tuple[Any, Any]:
    arrays, xs_tree = flatten(xs)
    if positions := positions_of_mutable(arrays):
        references = ByValue(arrays, positions)

        def by_value(carry: Any, rows: list[Value]) -> Any:
            (carry, y), finals = references.call(
                lambda xs: caller(body, carry, xs_tree.unflatten(xs)), rows
            )
            return carry, (y, finals)

        final, (ys, finals) = scan(by_value, init, references.leaves, length, reverse, unroll)
        references.finish(finals)
        return final, ys
    length = _scan_length(arrays, length)
    if settings().disable_jit and length != 0:
        carry, ys = init, []
        for i in reversed(range(length)) if reverse else range(length):
            carry, y = caller(
                body, carry, xs_tree.unflatten([index_in_dim(x, i, keepdims=False) for x in arrays])
            )
            ys.append(y)
        return carry, tree_map(_stack, *(ys[::-1] if reverse else ys))
    rows = [mapped_aval(length, 0, get_aval(x)) for x in arrays], xs_tree
    staged, carry, out_tree, state = _trace_loop_body(loop, body, caller, init, rows)
    if state is not None:  # The values of the references that it writes are more carries.
        threaded, count = Threaded([state], ()), len(carry)

        def step(both: Any, rows: list[Value]) -> Any:
            carried, results = threaded.call(staged, state, both[0], [*both[1], *rows])
            return (carried, results[:count]), results[count:]

        (carried, carry), ys = scan(
            step, (threaded.carried, carry), arrays, length, reverse, unroll
        )
        threaded.finish(carried)
        return out_tree.unflatten([*carry, *ys])
    params = {"length": length, "reverse": bool(reverse), "unroll": _unroll_factor(unroll, length)}
    return out_tree.unflatten(bind_scan(staged, carry + arrays, 0, len(carry), **params))


def _stack(*rows: Value) -> Value:
    return concatenate([reshape(row, (1, *get_aval(row).shape)) for row in rows], 0)


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
) -> tuple[Any, Any]:
    """Loop over the rows of `xs`, carrying a state and collecting an output from each step.

    The body is traced once, however many steps there are. The loop is compiled outside `jit` too.

    Args:
        f: The body, `f(carry, x) -> (carry, y)`. The carry must keep its structure, shapes and
            dtypes.
        init: The first carry: an array, or a pytree of them.
        xs: An array or a pytree of arrays, whose leading axis is looped over. With None, `x` is
            None.
        length: The number of steps. It is needed only if there is no `xs`.
        reverse: Whether to go from the last row to the first. Each output stays at its row's
            position.
        unroll: A hint, which changes no result: a machine loop costs too little to need it.

    Returns:
        `(carry, ys)`: the last carry, and the outputs stacked along a new leading axis.

    Examples:
        >>> def step(total, x):
        ...     return total + x, total
        >>> lax.scan(step, jnp.int32(0), jnp.array([1, 2, 3]))
        (Array(6, dtype=int32), Array([0, 1, 3], dtype=int32))
    """
    require_callable(f, "the body of scan")
    return _scan("scan", f, _scan_step, init, xs, length, reverse, unroll)


def _as_carry(x: Any) -> Any:
    """An array, as the body gets when it is traced. It could write into a NumPy one."""
    return to_array(x) if isinstance(x, (np.ndarray, np.generic, int, float, complex)) else x


def _while(loop: str, test: Function, body: Function, caller: Function, init: Any) -> Any:
    if settings().disable_jit:
        while True:
            init = tree_map(_as_carry, init)
            if isinstance(live := test(init), Tracer) and concrete_value(live) is None:
                break
            if not live:
                return init
            (init,) = caller(body, init)
    staged, carry, out_tree, state = _trace_loop_body(loop, body, caller, init)
    avals = [get_aval(x) for x in carry]
    staged_test, test_tree, test_state = trace_with_state(test, out_tree, avals)
    answers = staged_test.jaxpr.out_avals[: test_tree.num_leaves]
    if test_tree.node_data() is not None or answers[0].shape or answers[0].dtype != dtypes.bool_:
        problem = f"cond_fun must return a boolean scalar, but got {test_tree.unflatten(answers)}."
        raise TypeError(explain(problem, "Compare, and reduce with jnp.any or jnp.all."))
    if state is None and test_state is None:
        return out_tree.unflatten(_bind_changing(staged_test, staged, carry))[0]
    return out_tree.unflatten(_while_with_state(staged_test, test_state, staged, state, carry))[0]


def _while_with_state(
    test: Staged, test_state: State | None, body: Staged, state: State | None, carry: list[Value]
) -> list[Value]:
    """The test may write too, so it runs at the end of each step, and its answer is carried."""
    threaded = Threaded([test_state, state], ())

    def tested(carried: Any, carry: list[Value]) -> Any:
        carried, (goes_on,) = threaded.call(test, test_state, carried, carry)
        return goes_on, carried, carry

    def step(whole: Any) -> Any:
        return tested(*threaded.call(body, state, *whole[1:]))

    _, carried, carry = while_loop(lambda whole: whole[0], step, tested(threaded.carried, carry))
    threaded.finish(carried)
    return carry


def _bind_changing(test: Staged, body: Staged, carry: list[Value]) -> list[Value]:
    """Carries that the body only passes on become constants, which a mapped test leaves alone."""
    jaxpr = body.jaxpr.jaxpr
    fixed = tuple(map(operator.is_, jaxpr.invars[len(body.consts) :], jaxpr.outvars))
    if not any(fixed):
        return bind_while(test, body, carry)
    constants = [to_array(x) for x in chosen(carry, fixed)]
    test = Staged(_fixed_first(test.jaxpr, fixed, False), test.consts + constants)
    body = Staged(_fixed_first(body.jaxpr, fixed, True), body.consts + constants)
    return merge(fixed, constants, bind_while(test, body, others(carry, fixed)))


@cached_form
def _fixed_first(closed: ClosedJaxpr, fixed: Mask, is_body: bool) -> ClosedJaxpr:
    consts, carry = cut(closed.jaxpr.invars, len(closed.in_avals) - len(fixed))
    outvars = others(closed.jaxpr.outvars, fixed) if is_body else None
    return with_signature(closed, [*consts, *chosen(carry, fixed), *others(carry, fixed)], outvars)


def _while_step(body: Function, carry: Any) -> tuple[Any]:
    return (body(carry),)


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Apply `body_fun` to a value for as long as `cond_fun` holds of it.

    Unlike in JAX, `grad` works through this loop.

    Args:
        cond_fun: A function from the value to a boolean scalar.
        body_fun: A function from the value to the next, which has the same structure, shapes and
            dtypes.
        init_val: The first value: an array, or a pytree of them.

    Returns:
        The first value of which `cond_fun` is false.

    Examples:
        >>> print(lax.while_loop(lambda x: x < 100, lambda x: 2 * x, 1))
        128
        >>> print(jax.grad(lambda a: lax.while_loop(lambda x: x < 100, lambda x: 2 * x, a))(1.0))
        128.0
    """
    require_callable(cond_fun, "the test of while_loop")
    require_callable(body_fun, "the body of while_loop")
    return _while("while_loop", cond_fun, body_fun, _while_step, init_val)


def _counted_step(body: Function, carry: Any, _: None) -> tuple[Any, None]:
    i, value = carry
    return (i + 1, body(i, value)), None


def _bounded_step(body: Function, carry: Any) -> tuple[Any]:
    i, value, upper = carry
    return ((i + 1, body(i, value), upper),)


def _is_below_bound(carry: Any) -> Value:
    return carry[0] < carry[2]


def _overflows(bound: Any, dtype: Any) -> bool:
    if bound is None or type(bound) is Poly or dtype not in dtypes.INTEGERS:
        return False
    return not np.iinfo(dtype).min <= int(bound) <= np.iinfo(dtype).max


def fori_loop(
    lower: Any, upper: Any, body_fun: Function, init_val: Any, *, unroll: int | bool | None = None
) -> Any:
    """Run `value = body_fun(i, value)` for each `i` in `range(lower, upper)`.

    The bounds may be traced. Unlike in JAX, `grad` works then too.

    Args:
        lower: The first index.
        upper: The index at which to stop, which is not included.
        body_fun: A function of the index and the value. The value must keep its structure, shapes
            and dtypes.
        init_val: The first value: an array, or a pytree of them.
        unroll: A hint, which changes no result.

    Returns:
        The value after the last step.

    Examples:
        >>> print(lax.fori_loop(1, 6, lambda i, product: product * i, 1))
        120
    """
    require_callable(body_fun, "the body of fori_loop")
    bounds = [dimension_value(x) if type(x) is Poly else to_array(x) for x in (lower, upper)]
    first, second = avals = [x.aval for x in bounds]
    dtype, weak_type = dtypes.promote(*[(aval.dtype, aval.weak_type) for aval in avals])
    if (
        first.shape
        or second.shape
        or any(aval.dtype != dtype and not aval.weak_type for aval in avals)
    ):
        problem = (
            "lower and upper arguments to fori_loop must be scalars that have equal types, "
            f"got {first} and {second}."
        )
        raise TypeError(explain(problem, "Convert one of them."))
    known = [x if type(x) is Poly else concrete_value(x) for x in (lower, upper)]
    for bound, aval in zip(known, avals, strict=True):
        if aval.weak_type and _overflows(bound, dtype):  # As 300 does, with a lower bound of int8.
            dtype, weak_type = aval.dtype, False
    start, stop = (
        convert_element_type(x, dtype, weak_type) if x.aval.dtype != dtype else x for x in bounds
    )
    if known[0] is None or known[1] is None or dtype not in dtypes.INTEGERS:
        if unroll not in (None, False, 1) or unroll is True:
            problem = (
                "Can only use `unroll` in `fori_loop` if the loop bounds are statically known."
            )
            raise ValueError(explain(problem, "Make them Python integers, or leave `unroll` out."))
        return _while(
            "fori_loop", _is_below_bound, body_fun, _bounded_step, (start, init_val, stop)
        )[1]
    low, high = (x if type(x) is Poly else int(x) for x in known if x is not None)
    length = sizes.maximum(high - low, 0)
    carry, _ = _scan(
        "fori_loop", body_fun, _counted_step, (start, init_val), None, length, False, unroll or 1
    )
    return carry[1]


def _map_step(function: Function, carry: None, row: Any) -> tuple[None, Any]:
    return None, function(row)


def map_rows(f: Function, xs: Any, *, batch_size: int | None = None) -> Any:
    """Apply `f` to each row of `xs` in turn. This needs less memory than `vmap`.

    Args:
        f: A function of one row.
        xs: An array or a pytree of arrays, whose leading axis is looped over.
        batch_size: If given, this many rows are done at a time, by `vmap`. It need not divide their
            number.

    Returns:
        The results, stacked along a new leading axis.

    Examples:
        >>> lax.map(jnp.sum, jnp.array([[1, 2], [3, 4]]))
        Array([3, 7], dtype=int32)
    """
    require_callable(f, "the function of map")
    if batch_size is None:
        return _scan("map", f, _map_step, None, xs, None, False, 1)[1]
    length, batched = _scan_length(flatten(xs)[0], None), vmap(f)
    if batch_size < 0:
        raise ValueError(
            explain(f"batch_size cannot be {batch_size}.", "Use 0 for all rows at once.")
        )
    if batch_size == 0 or length <= batch_size:
        return batched(xs)
    count, whole = length // batch_size, length - length % batch_size
    batches = tree_map(
        lambda x: reshape(slice_in_dim(x, 0, whole), (count, batch_size, *x.shape[1:])), xs
    )
    ys = tree_map(lambda y: reshape(y, (whole, *y.shape[2:])), map_rows(batched, batches))
    if whole == length:
        return ys
    rest = batched(tree_map(lambda x: slice_in_dim(x, whole, length), xs))
    return tree_map(lambda *parts: concatenate(parts, 0), ys, rest)
