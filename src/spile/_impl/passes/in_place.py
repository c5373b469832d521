"""Rewrites that let a small update to a large array stay small."""

from __future__ import annotations

from typing import Any

from spile._impl.ir.sizes import is_static
from spile._impl.ops.compare import select_n, select_n_p
from spile._impl.ops.convert import position_dtype
from spile._impl.ops.elementwise import add
from spile._impl.ops.indexing import gather, scatter, scatter_p
from spile._impl.ops.shape import pad_p
from spile._impl.passes.algebra import equals, is_zero
from spile._impl.passes.rewrite import ELEMENTWISE, Graph, rule
from spile._impl.trace.basic import add_any_p, broadcast_to
from spile._impl.trace.core import Primitive, Value, literal
from spile._impl.trace.declare import builtin_primitives

_SMALL_SHARE = 32  # With fewer pieces than this, one fused pass over the whole array is faster.


@rule(add_any_p)
def accumulate_in_place(graph: Graph, x: Value, y: Value) -> Value:
    """A transposed gather adds into zeros; it can as well add into the other tangent."""
    for term, other in ((y, x), (x, y)):
        made = graph.producer(term, scatter_p)
        if made and is_zero(graph, made.args[0]) and other.aval.shape == term.aval.shape:
            is_sum = made.params["combine"] == "add"
            if is_sum or (made.params["combine"] == "set" and not made.args[2].aval.ndim):
                return scatter_p.bind(other, *made.args[1:], **made.params | {"combine": "add"})
    return None


@rule(add_any_p)
def accumulate_slice_in_place(graph: Graph, x: Value, y: Value) -> Value:
    """A transposed slice is padded with zeros. Adding the whole of that for each of many small
    slices would take quadratic time.
    """
    for term, other in ((y, x), (x, y)):
        made, shape = graph.producer(term, pad_p), term.aval.shape
        if not (made and is_zero(graph, made.args[1]) and other.aval.shape == shape):
            continue
        piece, config = made.args[0], made.params["padding_config"]
        if not is_static(*shape, *[n for padding in config for n in padding]):
            continue
        is_window = all(low >= 0 and high >= 0 and not gap for low, high, gap in config)
        # A pass of a few vectors is cheaper than a nest of its own, whose loop ends unforeseen.
        least = 2 * graph.machine.misprediction * graph.machine.row_piece
        if is_window and term.aval.size >= max(_SMALL_SHARE * piece.aval.size, least):
            dtype = position_dtype(max(shape))
            starts = [literal(low, dtype) for low, _, _ in config]
            return scatter(other, piece, starts, range(len(shape)), "add")
    return None


@rule(scatter_p)
def update_everything(
    graph: Graph, x: Value, updates: Value, *starts: Value, **params: Any
) -> Value:
    """`x.at[:].set(y)` is `y`, which needs no copy of `x`."""
    is_inside = params["mode"] == "clip" or all(is_zero(graph, start) for start in starts)
    if starts[0].aval.ndim or updates.aval.shape != x.aval.shape or not is_inside:
        return None
    combine = params["combine"]
    return updates if combine == "set" else builtin_primitives[combine].bind(x, updates)


@rule(ELEMENTWISE)
def operate_on_window(graph: Graph, primitive: Primitive, *args: Value, **params: Any) -> Value:
    """`x / ones.at[i].multiply(y)`, as `x.at[i].divide(y)` is traced, changes only `x[i]`."""
    if primitive.right_identity is None:
        return None
    neutral, made = primitive.right_identity, graph.producer(args[1], scatter_p)
    if made is None or not equals(graph, made.args[0], neutral):
        return None
    x, (filler, updates, *starts) = args[0], made.args
    if (
        starts[0].aval.ndim
        or x.aval.shape != filler.aval.shape
        or x.aval.dtype != filler.aval.dtype
    ):
        return None
    combine, axes = made.params["combine"], made.params["axes"]
    if combine != "set":
        updates = builtin_primitives[combine].bind(literal(neutral, x.aval.dtype), updates)
    new = primitive.bind(gather(x, starts, axes, updates.aval.shape), updates, **params)
    return scatter(x, new, starts, axes, "set", made.params["mode"])


@rule(select_n_p)
def select_inside_update(graph: Graph, which: Value, *cases: Value) -> Value:
    """Choosing between an array and its update is choosing between the old window and the new."""
    if which.aval.ndim or len(cases) != 2:
        return None
    for k in (0, 1):
        made = graph.producer(cases[k], scatter_p)
        if made and graph.same(made.args[0], cases[1 - k]) and not made.args[2].aval.ndim:
            return _choose_window(which, k, *made.args, **made.params)
    return None


def _choose_window(
    which: Value, case: int, array: Value, update: Value, *starts: Value, **params: Any
) -> Value:
    if params["combine"] not in ("set", "add"):
        return None
    old = gather(array, starts, params["axes"], update.aval.shape)
    new = update if params["combine"] == "set" else add(old, update)
    chosen = select_n(which, *((new, old) if case == 0 else (old, new)))
    return scatter(
        array, broadcast_to(chosen, old.aval.shape), starts, params["axes"], "set", params["mode"]
    )
