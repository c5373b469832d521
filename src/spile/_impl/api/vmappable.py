"""Types that say themselves how `vmap` maps them. To `vmap` their values are leaves."""

from __future__ import annotations

from typing import Any, NamedTuple

from spile._impl.api.arguments import Function


class Vmappable(NamedTuple):
    spec_type: type  # Of what may stand for it in `in_axes` and `out_axes`.
    to_element: Function
    from_element: Function


vmappables: dict[type, Vmappable] = {}


def register_vmappable(
    data_type: type,
    spec_type: type,
    axis_size_type: type,
    to_elt: Function,
    from_elt: Function,
    make_iota: Function | None,
) -> None:
    """Have `vmap` map values of `data_type` by these functions.

    `to_elt(enter, get_index, value, spec)` gives the element that the mapped function sees, where
    `enter(array, axis)` does so for one array. `from_elt(leave, size, element, spec)` gives the
    batch, by `leave(size, array, axis)`. Sizes are integers, so `make_iota` is never needed.
    """
    vmappables[data_type] = Vmappable(spec_type, to_elt, from_elt)


def is_vmappable(x: Any) -> bool:
    return type(x) in vmappables


def is_spec(x: Any) -> bool:
    return any(type(x) is entry.spec_type for entry in vmappables.values())
