"""What a primitive's lowering rules may ask of a back end, which arrives as an argument."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from spile._impl.base.dtypes import DType
from spile._impl.ir.avals import ShapedArray
from spile._impl.ir.sizes import Size

Element = Any  # One scalar of the back end's, with a `dtype`.
Index = Sequence[Size]


class ElementBuilder(Protocol):
    """The `b` of an `element` rule. The rule's operands have `shape` and `dtype`."""

    def read(self, operand: Any, index: Index) -> Element:
        """The element at `index`, which must be in range."""

    def constant(self, value: Any, dtype: DType) -> Element: ...

    def apply(self, name: str, dtype: DType, *operands: Element) -> Element:
        """The elementwise primitive called `name`, giving `dtype`."""

    def from_index(self, index: Size, dtype: DType) -> Element: ...

    def to_index(self, element: Element, high: Size) -> Size:
        """An integer element, clamped to 0 .. high."""

    def in_range(self, element: Element, high: Size) -> Element:
        """Whether an integer element lies in 0 .. high."""

    def choose(
        self, tests: Sequence[Size], then: Callable[[], Element], otherwise: Callable[[], Element]
    ) -> Element:
        """`then()` where every test is at least 0. Reads need only be in range where chosen."""


class RoutineCall(NamedTuple):
    """A call of one of the runtime's routines, which native/runtime/abi.h lists."""

    name: str
    parameters: Sequence[Size]


class HostCall(NamedTuple):
    """A call of a Python function: see `spile._native.HostCallback`."""

    function: Callable[..., Any]
    as_numpy: bool
    # The types that `function` sees, where they are not the equation's own. The bytes are the same.
    in_avals: Sequence[ShapedArray] | None = None
    out_avals: Sequence[ShapedArray] | None = None
