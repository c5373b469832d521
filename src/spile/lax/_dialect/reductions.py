"""Reductions, windows and sorting."""

# mypy: allow-untyped-defs

from __future__ import annotations

from spile._impl.api.protocol.custom_rules import spell_as_custom_jvp
from spile._impl.api.protocol.showing import show_closed
from spile._impl.base import dtypes
from spile._impl.ir.avals import get_aval
from spile._impl.ops import reductions, sorting
from spile._impl.ops.shape import broadcasted_iota, rev
from spile._impl.trace.basic import reduce_sum, reduce_sum_p
from spile._impl.trace.dialect import has_hints, spelling_of, spells
from spile.lax import _composites, _reductions, _scans

has_hints(reduce_sum_p, out_sharding=None)
spell_as_custom_jvp(reductions.first_max_p)
spell_as_custom_jvp(reductions.first_min_p)
spelling_of(_scans.running_logsumexp)(_composites.cumlogsumexp_p.bind)

_POOLS = {
    reduce_sum: _composites.reduce_window_sum_p,
    reductions.first_max: _composites.reduce_window_max_p,
    reductions.first_min: _composites.reduce_window_min_p,
}


def _window_parameters(geometry):
    config, window, strides, dilation = geometry
    return {
        "window_dimensions": window,
        "window_strides": strides,
        "padding": tuple((before, after) for before, after, _ in config),
        "base_dilation": tuple(gap + 1 for *_, gap in config),
        "window_dilation": dilation,
    }


@spelling_of(_reductions.pooled)
def _pool(x, *, monoid, geometry):
    pool = _POOLS.get(monoid.pool)
    return NotImplemented if pool is None else pool.bind(x, **_window_parameters(geometry))


@spelling_of(_reductions.folded)
def _reduce(*operands, combine, axes):
    if combine.jaxpr is None:
        return NotImplemented
    return _composites.reduce_p.bind(
        *operands,
        computation=combine.function,
        jaxpr=show_closed(combine.jaxpr),
        dimensions=axes,
    )


@spelling_of(_reductions.folded_windows)
def _reduce_window(*operands, combine, geometry):
    if combine.jaxpr is None:
        return NotImplemented
    return _composites.reduce_window_p.bind(
        *operands, jaxpr=show_closed(combine.jaxpr).jaxpr, consts=(), **_window_parameters(geometry)
    )


@spelling_of(sorting.sorted_together)
def _sort(*arrays, axis, num_keys=1, descending=False, is_stable=True):
    """Reversing before a descending sort, as well as after, keeps equal keys in their order."""
    flipped = [axis] if descending else []
    results = _composites.sort_p.bind(
        *[rev(x, flipped) for x in arrays], dimension=axis, is_stable=is_stable, num_keys=num_keys
    )
    return [rev(x, flipped) for x in results]


@spelling_of(sorting.sorting_order)
def _order(*keys, axis, descending=False):
    positions = broadcasted_iota(dtypes.int32, get_aval(keys[0]).shape, axis)
    return _sort(*keys, positions, axis=axis, num_keys=len(keys), descending=descending)[-1]


spells(sorting.argsort_p)(lambda keys: _order(keys, axis=get_aval(keys).ndim - 1))
