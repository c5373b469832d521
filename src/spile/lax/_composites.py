"""JAX's primitives that are functions of ours here. Each binds as it does in JAX."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from spile import _arrays as jnp
from spile._impl.api.differentiation.derivatives import jvp, vjp
from spile._impl.api.placement.transfers import device_put, with_sharding_constraint
from spile._impl.api.protocol.showing import eval_jaxpr
from spile._impl.api.spmd import collectives
from spile._impl.base import dtypes
from spile._impl.ir.jaxpr import ClosedJaxpr
from spile._impl.ops import compare, elementwise, reductions, shape
from spile._impl.ops.convert import bitcast
from spile._impl.trace.core import Value, to_array
from spile._impl.trace.dialect import Composite
from spile.lax import (
    _arithmetic,
    _arrays,
    _collectives,
    _dispatch,
    _gathering,
    _reductions,
    _scans,
    _slicing,
    _sorting,
    _special,
)

Function = Callable[..., Any]


def _in_total_order(name: str, relation: Function) -> Composite:
    """-NaN comes first and NaN last, and -0.0 before 0.0."""

    def rank(x: Value) -> Value:
        if x.dtype not in dtypes.FLOATS:
            return x
        bits = bitcast(x, jnp.dtype(f"i{x.dtype.itemsize}"))
        return compare.select(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)

    return Composite(name, lambda x, y: relation(rank(to_array(x)), rank(to_array(y))))


def _by_jaxpr(reduce: Function, args: Any, jaxpr: Any, consts: Any, **params: Any) -> list[Value]:
    jaxpr, consts = (jaxpr.jaxpr, jaxpr.consts) if type(jaxpr) is ClosedJaxpr else (jaxpr, consts)
    operands, inits = list(args[: len(args) // 2]), list(args[len(args) // 2 :])
    return reduce(operands, inits, lambda xs, ys: eval_jaxpr(jaxpr, consts, *xs, *ys), **params)


def _reduce(*args: Value, computation: Any, jaxpr: Any, dimensions: Any) -> list[Value]:
    return _by_jaxpr(_reductions.reduce, args, jaxpr, (), dimensions=dimensions)


def _reduce_window(*args: Value, jaxpr: Any, consts: Any, **geometry: Any) -> list[Value]:
    return _by_jaxpr(_reductions.reduce_window, args, jaxpr, consts, **geometry)


def _pool(computation: Function, identity: Function, x: Value, **geometry: Any) -> Value:
    return _reductions.reduce_window(x, identity(x.dtype), computation, **geometry)


_window_sum = functools.partial(_pool, elementwise.add, lambda dtype: 0)
_window_max = functools.partial(_pool, elementwise.max, reductions.lowest)
_window_min = functools.partial(_pool, elementwise.min, reductions.highest)
_SELECTING = {compare.ge_p: _window_max, compare.le_p: _window_min}


def _select_and_gather_add(tangent: Value, x: Value, *, select_prim: Any, **geometry: Any) -> Value:
    return jvp(functools.partial(_SELECTING[select_prim], **geometry), [x], [tangent])[1]


def _select_and_scatter_add(source: Value, x: Value, *, select_prim: Any, **geometry: Any) -> Value:
    return vjp(functools.partial(_SELECTING[select_prim], **geometry), x)[1](source)[0]


def _scatter(name: str, function: Function) -> Composite:
    return Composite(f"scatter-{name}", function, ignored="update_jaxpr update_consts")


def _over_axes(name: str, function: Function) -> Composite:
    return Composite(name, lambda x, *, axes, **params: function(x, axes, **params))


def _all_gather(x: Value, *, all_gather_dimension: int, axis_size: int, **params: Any) -> Value:
    return collectives.all_gather(x, axis=all_gather_dimension, **params)


def _all_to_all(x: Value, *, tiled: bool, **params: Any) -> Value:
    """The primitive always keeps the rank."""
    return collectives.all_to_all(x, tiled=True, **params)


def _device_put(*args: Value, devices: Any, srcs: Any, copy_semantics: Any) -> list[Value]:
    return [device_put(x, device) for x, device in zip(args, devices, strict=True)]


after_all_p = Composite("after_all", _dispatch.after_all)
create_token_p = Composite("create_token", _dispatch.create_token)
copy_p = Composite("copy", jnp.copy)
device_put_p = Composite("device_put", _device_put, multiple_results=True)
sharding_constraint_p = Composite(
    "sharding_constraint",
    lambda x, *, sharding: with_sharding_constraint(x, sharding),
    ignored="context_mesh layout unconstrained_dims",
)

eq_to_p = _in_total_order("eq_to", operator.eq)
le_to_p = _in_total_order("le_to", operator.le)
lt_to_p = _in_total_order("lt_to", operator.lt)
igamma_grad_a_p = Composite("igamma_grad_a", _special.igamma_grad_a)
regularized_incomplete_beta_p = Composite("regularized_incomplete_beta", _special.betainc_p.bind)
mulhi_p = Composite("mulhi", _arithmetic.mulhi)
reduce_precision_p = Composite("reduce_precision", _arithmetic.reduce_precision)

split_p = Composite("split", shape.split, multiple_results=True)
squeeze_p = Composite("squeeze", shape.squeeze)
stack_p = Composite("stack", lambda *xs, axis: _arrays.stack(xs, axis))
tile_p = Composite("tile", _arrays.tile)
unstack_p = Composite("unstack", _arrays.unstack, multiple_results=True)

dynamic_slice_p = Composite(
    "dynamic_slice",
    lambda x, *at, slice_sizes: _slicing.dynamic_slice(
        x, at, slice_sizes, allow_negative_indices=False
    ),
)
dynamic_update_slice_p = Composite(
    "dynamic_update_slice",
    lambda x, update, *at: _slicing.dynamic_update_slice(
        x, update, at, allow_negative_indices=False
    ),
)
scatter_add_p = _scatter("add", _gathering.scatter_add)
scatter_max_p = _scatter("max", _gathering.scatter_max)
scatter_min_p = _scatter("min", _gathering.scatter_min)
scatter_mul_p = _scatter("mul", _gathering.scatter_mul)
scatter_sub_p = _scatter("sub", _gathering.scatter_sub)

approx_top_k_p = Composite("approx_top_k", _sorting.nearly_extreme, multiple_results=True)
sort_p = Composite("sort", lambda *xs, **params: _sorting.sort(xs, **params), multiple_results=True)
top_k_p = Composite("top_k", _sorting.largest, multiple_results=True)

cumlogsumexp_p = Composite("cumlogsumexp", _scans.cumlogsumexp)
reduce_p = Composite("reduce", _reduce, multiple_results=True)
reduce_window_p = Composite("reduce_window", _reduce_window, multiple_results=True)
reduce_window_max_p = Composite("reduce_window_max", _window_max)
reduce_window_min_p = Composite("reduce_window_min", _window_min)
reduce_window_sum_p = Composite("reduce_window_sum", _window_sum)
select_and_gather_add_p = Composite("select_and_gather_add", _select_and_gather_add)
select_and_scatter_add_p = Composite("select_and_scatter_add", _select_and_scatter_add)

all_gather_p = Composite("all_gather", _all_gather)
all_to_all_p = Composite("all_to_all", _all_to_all)
axis_index_p = Composite("axis_index", collectives.axis_index)
pmax_p = _over_axes("pmax", collectives.pmax)
pmin_p = _over_axes("pmin", collectives.pmin)
ppermute_p = Composite("ppermute", collectives.ppermute)
psum_p = _over_axes("psum", collectives.psum)
ragged_all_to_all_p = Composite("ragged_all_to_all", _collectives.ragged_all_to_all)
