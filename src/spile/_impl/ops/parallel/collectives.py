"""Communication along one named axis, of `size` members.

`vmap` turns a collective on its axis into array operations. For an axis of devices, each equation
is given the `stride` between their ranks before it is compiled, and becomes a call of `exchange`.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval, unmapped_aval
from spile._impl.ops import elementwise
from spile._impl.ops.convert import convert_element_type, dimension_value
from spile._impl.ops.indexing import gather
from spile._impl.ops.reductions import reduce_max, reduce_min
from spile._impl.ops.shape import broadcasted_iota, pad_in_dim, slice_in_dim
from spile._impl.trace import rules
from spile._impl.trace.basic import batch_at, move_axis, reduce_sum, reshape
from spile._impl.trace.core import NamedAxis, Primitive, Value, literal
from spile._impl.trace.declare import Rules, linear, primitive
from spile._impl.trace.lowering import RoutineCall
from spile._impl.trace.rules import AxisData
from spile._impl.trace.varying import as_they_are, pvary, pvary_p
from spile._native import current_trace

GATHER, ALL_TO_ALL, PERMUTE = range(3)
_REDUCE_IN_PARTS_FROM = 1 << 16  # Elements in all. Below, two exchanges cost more than they save.
REDUCERS: dict[str, Callable[..., Value]] = {
    "psum": reduce_sum,
    "pmax": reduce_max,
    "pmin": reduce_min,
}


def refuse_unbound(*args: Value, axis: Hashable, **params: Any) -> NoReturn:
    fix = "Give that name to an enclosing vmap, pmap or shard_map."
    raise NameError(explain(f"unbound axis name: {axis}", fix))


def find_axis(name: Hashable) -> NamedAxis:
    for axis in reversed(current_trace().axes):
        if axis.name == name:
            return axis
    refuse_unbound(axis=name)


def take_rows(x: Value, index: Value) -> Value:
    """`x[index]`, with zeros where the index is negative."""
    row = get_aval(x).shape[1:]
    return reshape(gather(x, [index], [0], (1, *row), "fill", 0), (*get_aval(index).shape, *row))


@primitive("exchange")
class exchange_p(Rules):
    """The runtime's one collective, which native/runtime/abi.h describes."""

    speculable = False
    impl = refuse_unbound

    def result_type(x, *, pattern, size, **_):
        return unmapped_aval(size, 0, x) if pattern == GATHER else x

    def routine(x, *, pattern, axis, size, stride, sources=()):
        return RoutineCall(
            "exchange", (pattern, x.size * x.storage_dtype.itemsize, stride, size, *sources)
        )


def _exchange(pattern: int, x: Value, **link: Any) -> Value:
    if "stride" not in link:
        refuse_unbound(**link)
    return exchange_p.bind(x, pattern=pattern, **link)


@primitive("device_rank")
class device_rank_p(Rules):
    """The position of the running device in its team."""

    impl = refuse_unbound

    def result_type(**_):
        return ShapedArray((), dtypes.int32)

    def routine(**_):
        return RoutineCall("device_rank", ())


@primitive("axis_index")
class axis_index_p(Rules):
    """This member's position on the axis."""

    impl, vary = refuse_unbound, as_they_are

    def result_type(*, axis, checked, **_):
        return ShapedArray((), dtypes.int32, varying=frozenset([axis] * checked))

    def expand(*, axis, size, checked, stride=None):
        if stride is None:
            refuse_unbound(axis=axis)
        along = elementwise.div(device_rank_p.bind(), literal(stride, dtypes.int32))
        return elementwise.rem(along, literal(size, dtypes.int32))

    def fancy_batch(axis_data, args, axes, **params):
        if axis_data.name == params["axis"]:
            return broadcasted_iota(dtypes.int32, (axis_data.size,), 0), 0
        return axis_index_p.bind(**params), None


def _declare_reduction(name: str, **own_rules: Any) -> Primitive:
    reduce = REDUCERS[name]

    def result_type(x: ShapedArray, *, axis: Hashable, **_: Any) -> ShapedArray:
        return x.update(varying=x.varying - {axis})

    def expand(x: Value, *, checked: bool, **link: Any) -> Value:
        """Every device combines the values in the same order, so all get the same bits."""
        size, aval = link["size"], get_aval(x)
        if size <= 2 or size * aval.size < _REDUCE_IN_PARTS_FROM:
            return reduce(_exchange(GATHER, x, **link), (0,))
        padded = pad_in_dim(reshape(x, (aval.size,)), 0, 0, (0, -aval.size % size, 0))
        parts = _exchange(ALL_TO_ALL, reshape(padded, (size, padded.size // size)), **link)
        whole = reshape(_exchange(GATHER, reduce(parts, (0,)), **link), padded.shape)
        return reshape(slice_in_dim(whole, 0, aval.size), aval.shape)

    def fancy_batch(axis_data: AxisData, args: Any, axes: Any, **params: Any) -> Any:
        (x,), (at,) = args, axes
        if axis_data.name != params["axis"]:
            return declared.bind(x, **params), at
        if at is not None:
            return reduce(x, (at,)), None
        count = convert_element_type(dimension_value(axis_data.size), get_aval(x).dtype, True)
        return elementwise.mul(x, count) if name == "psum" else x, None

    fields = {
        "__doc__": f"{name} over the axis.",
        "speculable": False,
        "impl": refuse_unbound,
        "vary": as_they_are,
    }
    fields |= {rule.__name__: rule for rule in (result_type, expand, fancy_batch)}
    declared = primitive(name)(type(name, (), fields | own_rules))
    return declared


def _transpose_psum(cotangent: Value, x: Value, **params: Any) -> list[Value]:
    if params["checked"]:
        return [pvary(cotangent, frozenset([params["axis"]]))]
    return [psum_p.bind(cotangent, **params)]


psum_p: Primitive = _declare_reduction("psum", jvp=linear, transpose=_transpose_psum)
pmax_p, pmin_p = _declare_reduction("pmax"), _declare_reduction("pmin")


def on_axis(declared: Primitive, name: Hashable, x: Value, **params: Any) -> Value:
    """Apply a collective of one operand along the axis in scope that has this name."""
    axis = find_axis(name)
    if declared.name in REDUCERS:
        params["checked"] = axis.is_checked
    return declared.bind(
        pvary(x, frozenset([name] * axis.is_checked)), axis=name, size=axis.size, **params
    )


def psum_over(x: Value, names: Sequence[Hashable]) -> Value:
    for name in names:
        x = on_axis(psum_p, name, x)
    return x


rules.primitive_transposes[pvary_p] = lambda cotangent, x, *, axes: [psum_over(cotangent, axes)]


@primitive("all_gather")
class all_gather_p(Rules):
    """The operands of all members, along a new first axis."""

    speculable = False
    impl, jvp = refuse_unbound, linear

    def result_type(x, *, size, **_):
        return unmapped_aval(size, 0, x)

    def expand(x, **link):
        return _exchange(GATHER, x, **link)

    def transpose(cotangent, x, **link):
        return [reduce_sum(all_to_all_p.bind(cotangent, **link), (0,))]

    def fancy_batch(axis_data, args, axes, **link):
        (x,), (at,) = args, axes
        if axis_data.name == link["axis"]:
            return batch_at(x, at, axis_data.size, 0), None
        return all_gather_p.bind(x, **link), None if at is None else at + 1


@primitive("all_to_all")
class all_to_all_p(Rules):
    """Row j of member i's result is row i of member j's operand."""

    speculable = False
    impl, jvp = refuse_unbound, linear

    def result_type(x, **_):
        return x

    def expand(x, **link):
        return _exchange(ALL_TO_ALL, x, **link)

    def transpose(cotangent, x, **link):
        return [all_to_all_p.bind(cotangent, **link)]

    def fancy_batch(axis_data, args, axes, **link):
        (x,), (at,) = args, axes
        if axis_data.name == link["axis"]:
            return batch_at(x, at, axis_data.size, 0), 1
        if at == 0:
            x, at = move_axis(x, 0, 1), 1
        return all_to_all_p.bind(x, **link), at


@primitive("ppermute")
class ppermute_p(Rules):
    """Member i gets the operand of member `sources[i]`, or zeros if that is -1."""

    speculable = False
    impl, jvp = refuse_unbound, linear

    def result_type(x, **_):
        return x

    def expand(x, **link):
        return _exchange(PERMUTE, x, **link)

    def transpose(cotangent, x, *, sources, **link):
        receivers = {source: member for member, source in enumerate(sources)}
        back = tuple(receivers.get(member, -1) for member in range(len(sources)))
        return [ppermute_p.bind(cotangent, sources=back, **link)]

    def fancy_batch(axis_data, args, axes, **params):
        (x,), (at,) = args, axes
        if axis_data.name != params["axis"]:
            return ppermute_p.bind(x, **params), at
        return take_rows(
            batch_at(x, at, axis_data.size, 0), np.array(params["sources"], np.int32)
        ), 0


COLLECTIVES = frozenset(
    {axis_index_p, psum_p, pmax_p, pmin_p, all_gather_p, all_to_all_p, ppermute_p}
)
