"""Objects that build arrays from index expressions."""

from __future__ import annotations

from typing import Any

from spile._arrays._conversion import array
from spile._arrays._creation import arange, linspace, meshgrid
from spile._arrays._joining import concatenate, stack
from spile._arrays._operands import promote
from spile._arrays._shapes import moveaxis
from spile._impl.base.pickling import Constant
from spile._impl.base.source import explain
from spile._impl.trace.core import Value


def _range_of(item: slice) -> Value:
    start = 0 if item.start is None else item.start
    if isinstance(item.step, complex):
        return linspace(start, item.stop, int(abs(item.step)))
    return arange(start, item.stop, item.step)


class _Grid(Constant):
    """Coordinates from slices. An imaginary step is a number of points, the end included."""

    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _range_of(key)
        grids = meshgrid(
            *promote("mgrid", *map(_range_of, key)), sparse=self._sparse, indexing="ij"
        )
        return grids if self._sparse else stack(grids)


class _Concatenator(Constant):
    """Joins arrays, scalars and slices. A first item "axis,ndmin,place" overrides the defaults."""

    def __init__(self, axis: int, ndmin: int, place: int) -> None:
        self._defaults = axis, ndmin, place

    def __getitem__(self, key: Any) -> Value:
        items = list(key) if isinstance(key, tuple) else [key]
        directive = items.pop(0) if isinstance(items[0], str) else ""
        numbers = [] if directive in ("", "r", "c") else directive.split(",")
        if len(numbers) > 3 or any(isinstance(item, str) for item in items):
            raise ValueError(
                explain(f"Cannot read the directive in {key!r}.", "Give at most one, first.")
            )
        axis, ndmin, place = *map(int, numbers), *self._defaults[len(numbers) :]
        out = concatenate([self._piece(item, ndmin, place) for item in items], axis)
        if directive in ("r", "c") and out.ndim == 1:
            return out[None] if directive == "r" else out[:, None]
        return out

    @staticmethod
    def _piece(item: Any, ndmin: int, place: int) -> Value:
        """The item with at least `ndmin` axes, of which its own begin at `place`."""
        own = _range_of(item) if isinstance(item, slice) else array(item)
        piece, spare = array(own, ndmin=ndmin), ndmin - own.ndim
        if spare <= 0:
            return piece
        start = place % (spare + 1)
        return moveaxis(piece, range(spare, ndmin), range(start, start + own.ndim))


class RClass(_Concatenator):
    """Joins along the first axis."""

    def __init__(self) -> None:
        super().__init__(0, 1, -1)


class CClass(_Concatenator):
    """Joins along the last axis, and takes vectors for columns."""

    def __init__(self) -> None:
        super().__init__(-1, 2, 0)


mgrid = _Grid(sparse=False)
ogrid = _Grid(sparse=True)
r_ = RClass()
c_ = CClass()
