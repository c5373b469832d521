"""Operations that move elements about, and the remaining primitives that carry jaxprs."""

# mypy: allow-untyped-defs

from __future__ import annotations

from spile._arrays._shapes import tiled
from spile._impl.api.protocol.calls import carries_jaxprs
from spile._impl.ir.avals import get_aval
from spile._impl.ops import shape as rearrange
from spile._impl.ops.calls.custom_batch import custom_vmap_p
from spile._impl.ops.calls.linear import linear_call_p
from spile._impl.ops.control.sized import sized_call_p
from spile._impl.ops.parallel.shard_map import shard_map_p
from spile._impl.ops.shape import iota_p, slice_p
from spile._impl.trace.basic import broadcast_in_dim, broadcast_in_dim_p, reshape_p, without
from spile._impl.trace.dialect import accepts, has_hints, spelling_of, spells, takes_jax_parameters
from spile.lax import _arrays, _composites
from spile.lax._solves import linear_solve_p

has_hints(broadcast_in_dim_p, sharding=None)
has_hints(iota_p, sharding=None)

spelling_of(rearrange.squeezed)(_composites.squeeze_p.bind)
spelling_of(rearrange.pieces)(_composites.split_p.bind)
spelling_of(rearrange.stacked)(_composites.stack_p.bind)
spelling_of(rearrange.unstacked)(_composites.unstack_p.bind)
spelling_of(tiled)(_composites.tile_p.bind)

for _primitive in (custom_vmap_p, linear_call_p, linear_solve_p, shard_map_p, sized_call_p):
    carries_jaxprs(_primitive)

has_hints(reshape_p, dimensions=None, sharding=None)


@accepts(reshape_p, "dimensions sharding")
def _reshape(x, *, new_sizes, dimensions=None, sharding=None):
    return _arrays.reshape(x, new_sizes, dimensions)


@spelling_of(_arrays.reordered)
def _reshape_in_order(x, *, new_sizes, dimensions=None):
    return reshape_p.bind(x, new_sizes=new_sizes, dimensions=dimensions, sharding=None)


@spelling_of(rearrange.reshaped)
def _plain_reshape(x, *, shape):
    return NotImplemented if get_aval(x).shape == shape else _reshape_in_order(x, new_sizes=shape)


def _extra_axes(longer, shorter):
    """The axes of size 1 without which one shape is the other, or None."""
    rest, extra = list(shorter), []
    for axis in reversed(range(len(longer))):
        if rest and rest[-1] == longer[axis]:
            rest.pop()
        elif longer[axis] == 1:
            extra.insert(0, axis)
        else:
            return None
    return None if rest else tuple(extra)


@spells(reshape_p)
def _add_or_remove_axes(x, *, new_sizes):
    """The library does these by reshaping, and JAX has other primitives for them."""
    shape = get_aval(x).shape
    if removed := _extra_axes(shape, new_sizes):
        return _composites.squeeze_p.bind(x, dimensions=removed)
    if added := _extra_axes(new_sizes, shape):
        return broadcast_in_dim(x, new_sizes, without(range(len(new_sizes)), added))
    return NotImplemented


def _slice(x, *, start_indices, limit_indices, strides):
    ones = (1,) * len(start_indices)
    return slice_p.bind(x, start_indices=start_indices, limit_indices=limit_indices, strides=ones)


takes_jax_parameters(slice_p, lambda params: params.get("strides") is not None, _slice)
slice_p.translate = lambda count, *, strides, **params: (
    params | {"strides": strides if any(step != 1 for step in strides) else None}
)
