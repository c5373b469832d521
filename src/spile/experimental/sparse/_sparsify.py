"""`sparsify`: trace a function on dense arrays, and replay it with a sparse rule for each step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from spile import lax, tree_util
from spile import numpy as jnp
from spile._impl.api.differentiation.custom import custom_jvp
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import ClosedJaxpr, Literal
from spile._impl.trace.core import Primitive, Value, on_behalf_of, to_array
from spile._impl.transforms.masks import cut
from spile._impl.transforms.tracing import require_callable, trace_function
from spile._native import flatten
from spile.experimental.sparse import _matrices, _products, _shapes
from spile.experimental.sparse._bcoo import BCOO, entries, masked
from spile.experimental.sparse._bcsr import BCSR, as_bcoo
from spile.experimental.sparse._format import is_sparse

# These map 0 to 0. The linear ones need not add up an element's entries first.
_LINEAR = frozenset("neg real imag conj copy".split())
_KEEP_ZERO = frozenset(
    "abs asin asinh atan atanh bessel_i1e cbrt ceil erf expm1 floor log1p round sign sin sinh sqrt "
    "square tan tanh convert_element_type integer_pow".split()
)


def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., Any]:
    """`f`, which is written for dense arrays, as a function that takes sparse ones too.

    Positional arguments are traced, and keywords are static. A step whose result would be dense,
    such as `cos`, raises `NotImplementedError`. `use_tracer` changes nothing.
    """
    require_callable(f, "the function of sparsify")

    @functools.wraps(f)
    def sparsified(*args: Any, **static: Any) -> Any:
        leaves, tree = flatten(args, is_sparse)
        avals = [ShapedArray(x.shape, x.dtype) if is_sparse(x) else get_aval(x) for x in leaves]
        # A function may read state that has changed, so its trace is not kept.
        staged, out_tree = trace_function(functools.partial(f, **static), tree, avals)
        return out_tree.unflatten(_replay(staged.jaxpr, *staged.consts, *leaves))

    return sparsified


def _replay(closed: ClosedJaxpr, *args: Any) -> list[Any]:
    env = dict(zip(closed.jaxpr.invars, args, strict=True))

    def read(operands: Sequence[Any]) -> list[Any]:
        return [x.val if type(x) is Literal else env[x] for x in operands]

    for eqn in closed.eqns:
        operands, primitive = read(eqn.invars), eqn.primitive
        if any(map(is_sparse, operands)):
            operands = [x if is_sparse(x) else to_array(x) for x in operands]
            results = on_behalf_of(eqn, _apply, [primitive, *operands], eqn.params)
        else:
            results = on_behalf_of(eqn, primitive.bind, operands, eqn.params)
        env.update(zip(eqn.outvars, results if primitive.multiple_results else [results]))
    return read(closed.jaxpr.outvars)


def _refusal(what: str) -> Exception:
    fix = "If a dense array is what you want, convert the operand with sparse.todense."
    return NotImplementedError(explain(f"The sparse rule for {what} is not implemented.", fix))


def _apply(primitive: Primitive, /, *args: Any, **params: Any) -> Any:
    name = primitive.name if primitive.is_builtin else ""
    if name in _LINEAR | _KEEP_ZERO:
        return _elementwise(primitive, *args, **params)
    if primitive.is_call and "jaxpr" in params:
        return _replay(params["jaxpr"], *args)
    if name in _RULES:
        return _RULES[name](*args, **params)
    if name not in _BCOO_RULES:
        raise _refusal(primitive.name)
    result = _BCOO_RULES[name](*map(as_bcoo, args), **params)
    if isinstance(result, BCOO) and not result.shape and name == "reduce_sum":
        return result.todense()
    is_compressed = all(isinstance(x, BCSR) for x in args if is_sparse(x))
    keeps_format = is_compressed and isinstance(result, BCOO) and result.n_sparse == 2
    return BCSR.from_bcoo(result) if keeps_format else result


def _elementwise(primitive: Primitive, x: Any, **params: Any) -> Any:
    if params.get("y", 1) <= 0:
        raise _refusal(f"the power {params['y']}, whose result would be dense,")
    is_linear = primitive.name in _LINEAR
    if dtype := params.get("new_dtype"):
        is_linear = x.dtype == dtype or all(
            jnp.issubdtype(t, jnp.inexact) for t in (x.dtype, dtype)
        )
    if not isinstance(x, (BCOO, BCSR)):
        x = as_bcoo(x)
    if not (is_linear or x.unique_indices):
        x = x.sum_duplicates(x.nse, remove_zeros=False)
    return x._replace(data=primitive.bind(x.data, **params))


def _add(x: Any, y: Any) -> Any:
    shape = jnp.broadcast_shapes(x.shape, y.shape)
    if is_sparse(x) and is_sparse(y):
        return _shapes.joined([_products.broadcast_to(z, shape) for z in (x, y)])
    x, y = (x, y) if is_sparse(x) else (y, x)
    if y.shape != shape:
        raise _refusal("the sum with a smaller dense array, which would be a large dense one,")
    return x.todense() + y


def _negated(x: Any) -> Any:
    return x._replace(data=-x.data) if is_sparse(x) else -x


def _scaled(operation: Callable[[Value, Value], Value], x: Any, y: Value) -> Any:
    if y.ndim:
        x = _products.broadcast_to(as_bcoo(x), jnp.broadcast_shapes(x.shape, y.shape))
        exists = entries(x)[2]
        # Padding meets 1, so that neither it nor its derivative is NaN.
        y = _products.aligned(x, y)
        y += masked(~exists, jnp.ones_like(y))
    return x._replace(data=operation(x.data, y))


def _mul(x: Any, y: Any) -> Any:
    if is_sparse(x) and is_sparse(y):
        return _products.bcoo_multiply_sparse(as_bcoo(x), as_bcoo(y))
    return _scaled(jnp.multiply, *((x, y) if is_sparse(x) else (y, x)))


def _div(x: Any, y: Any) -> Any:
    if is_sparse(y):
        raise _refusal("division by a sparse array, whose result would be dense,")
    if not jnp.issubdtype(x.dtype, jnp.inexact):
        x = x.sum_duplicates(x.nse, remove_zeros=False)
    return _scaled(lambda a, b: lax.div(*jnp.broadcast_arrays(a, b)), x, y)


def _convolve(lhs: Any, rhs: Any, **params: Any) -> BCOO:
    """The native convolution has a first axis for groups, and features last."""
    if lhs.shape[0] != 1:
        raise _refusal("a convolution with groups")
    lhs, rhs = (
        _shapes.bcoo_squeeze(x, dimensions=[0]) if is_sparse(x) else x[0] for x in (lhs, rhs)
    )
    last = lhs.ndim - 1
    images, kernel = (0, last, *range(1, last)), (last, last - 1, *range(last - 1))
    numbers = lax.ConvDimensionNumbers(images, kernel, images)
    result = _products.bcoo_conv_general_dilated(lhs, rhs, dimension_numbers=numbers, **params)
    return _shapes.bcoo_reshape(result, new_sizes=(1, *result.shape))


def _concatenate(*operands: Any, dimension: int) -> BCOO:
    if not all(map(is_sparse, operands)):
        raise _refusal("joining sparse arrays with dense ones")
    return _shapes.bcoo_concatenate(operands, dimension=dimension)


def _gather(mat: Any, *starts: Any, fill_value: Any, **params: Any) -> BCOO:
    if any(map(is_sparse, starts)):
        raise _refusal("a sparse index")
    return _shapes.windows(mat, *starts, **params)


def _custom_jvp_call(*args: Any, call_jaxpr: ClosedJaxpr, **_: Any) -> list[Any]:
    call = custom_jvp(functools.partial(_replay, call_jaxpr))

    @call.defjvp
    def refuse(primals: Any, tangents: Any) -> Any:
        raise _refusal("the derivative of a custom_jvp function")

    return call(*args)


def _unflagged(values: Sequence[Any]) -> list[Any]:
    """What is known of the order of indices is part of a type, which a loop must keep."""
    flags = {"indices_sorted": False, "unique_indices": False}
    return [x._replace(**flags) if isinstance(x, (BCOO, BCSR)) else x for x in values]


def _cond(index: Value, *args: Any, branches: Sequence[ClosedJaxpr]) -> list[Any]:
    def run(branch: ClosedJaxpr) -> list[Any]:
        return _unflagged(_replay(branch, *args))

    return lax.switch(index.astype(int), [functools.partial(run, x) for x in branches])


def _while(
    *args: Any,
    cond_jaxpr: ClosedJaxpr,
    body_jaxpr: ClosedJaxpr,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[Any]:
    of_test, of_body, carry = cut(args, cond_nconsts, body_nconsts)
    return lax.while_loop(
        lambda state: _replay(cond_jaxpr, *of_test, *state)[0],
        lambda state: _unflagged(_replay(body_jaxpr, *of_body, *state)),
        _unflagged(carry),
    )


def _scan(
    *args: Any, jaxpr: ClosedJaxpr, num_consts: int, num_carry: int, **params: Any
) -> list[Any]:
    constants, carry, xs = cut(args, num_consts, num_carry)
    if any(is_sparse(x) and not getattr(x, "n_batch", 0) for x in xs):
        raise _refusal("a scan along a sparse axis")

    def spread(x: Any) -> Any:
        return tree_util.tree_map(lambda y: jnp.broadcast_to(y, (len(x), *y.shape[1:])), x)

    def reshaped(values: Sequence[Any], change: Callable[[Any], Any]) -> list[Any]:
        return [x._replace(shape=change(x.shape)) if is_sparse(x) else x for x in values]

    def step(state: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
        rows = reshaped(rows, lambda shape: shape[1:])
        state, made = cut(_replay(jaxpr, *constants, *state, *rows), num_carry)
        return _unflagged(state), list(made)

    options = {name: params[name] for name in ("length", "reverse", "unroll")}
    xs = [spread(x) if is_sparse(x) else x for x in xs]
    carry, ys = lax.scan(step, _unflagged(carry), xs, **options)
    return [*carry, *reshaped(ys, lambda shape: (params["length"], *shape))]


# These take any format, and the others are given a BCOO.
_RULES: dict[str, Callable[..., Any]] = {
    "todense": lambda x: x.todense(),
    "stop_gradient": lax.stop_gradient,
    "dot_general": _matrices.dot_general,
    "mul": _mul,
    "div": _div,
    "custom_jvp_call": _custom_jvp_call,
    "cond": _cond,
    "while": _while,
    "scan": _scan,
}
_BCOO_RULES: dict[str, Callable[..., Any]] = {
    "add": _add,
    "add_any": _add,
    "sub": lambda x, y: _add(x, _negated(y)),
    "broadcast_in_dim": _shapes.bcoo_broadcast_in_dim,
    "concatenate": _concatenate,
    "conv_general_dilated": _convolve,
    "gather": _gather,
    "reduce_sum": _shapes.bcoo_reduce_sum,
    "reshape": _shapes.bcoo_reshape,
    "rev": _shapes.bcoo_rev,
    "slice": _shapes.bcoo_slice,
    "transpose": _shapes.bcoo_transpose,
}


def bcoo_gather(
    operand: BCOO,
    start_indices: Value,
    dimension_numbers: Any,
    slice_sizes: Sequence[int],
    *,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    mode: Any = None,
    fill_value: Any = None,
) -> BCOO:
    """`lax.gather` of a sparse array. Where it would fill, the result is zero."""
    if fill_value not in (None, 0):
        raise _refusal(f"gather with fill_value={fill_value}")
    options = {"dimension_numbers": dimension_numbers, "slice_sizes": slice_sizes, "mode": mode}
    return sparsify(lax.gather)(operand, start_indices, **options)
