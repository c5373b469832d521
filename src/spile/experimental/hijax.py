"""Types that a library defines, whose values hold arrays and may be mutable.

A value of such a type is never traced. Its primitives run as `to_lojax` at once, and it crosses
`jit`, loops and branches as the arrays that it holds, the way a `Ref` does.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from spile._impl.api.references import AbstractRef
from spile._impl.ir.avals import AbstractValue, ShapedArray
from spile._impl.ops.calls.custom import custom_jvp_call_p
from spile._impl.trace import mutable
from spile._impl.trace.basic import instantiate_zeros
from spile._impl.trace.core import Primitive, Value
from spile._impl.trace.rules import Zero, is_undefined_primal

__all__ = [
    "AbstractRef",
    "AbstractValue",
    "HiPrimitive",
    "HiType",
    "MutableHiType",
    "ShapedArray",
    "Zero",
    "aval_method",
    "aval_property",
    "control_flow_allowed_effects",
    "instantiate_zeros",
    "is_undefined_primal",
    "register_hitype",
]


class HiType(AbstractValue):
    """The base of a type of immutable values. It defines `lo_ty`, `lower_val` and `raise_val`."""

    is_high, has_qdd = True, False


class MutableHiType(AbstractValue):
    """The base of a type of mutable values, each of which gives its present state by `cur_qdd()`.

    It defines `lo_ty_qdd`, `new_from_loval`, `read_loval` and `update_from_loval`.
    """

    is_high, has_qdd = True, True


@dataclasses.dataclass(frozen=True)
class _Kind(mutable.StateType):
    declared: Any
    state: Any  # None for an immutable value.

    def __repr__(self) -> str:
        return f"{self.declared!r} holding ({', '.join(map(str, self.array_types()))})"

    def shown(self) -> Any:
        return self.declared

    def array_types(self) -> list[ShapedArray]:
        declared = self.declared
        return list(declared.lo_ty_qdd(self.state) if declared.has_qdd else declared.lo_ty())

    def build(self, values: Sequence[Value]) -> Any:
        if not self.declared.has_qdd:
            return self.declared.raise_val(*values)
        return mutable.adopt(self.declared.new_from_loval(self.state, *values))

    def contents(self, x: Any) -> list[Value]:
        if not self.declared.has_qdd:
            return list(self.declared.lower_val(x))
        return list(self.declared.read_loval(self.state, mutable.locate(x)))

    def store(self, x: Any, values: Sequence[Value]) -> None:
        self.declared.update_from_loval(self.state, mutable.locate(x, writes=True), *values)


_declared_types: dict[type, Callable[[Any], Any]] = {}


def register_hitype(val_cls: type, typeof_fn: Callable[[Any], Any]) -> None:
    """Let values of a class be arguments and results. `typeof_fn` gives the type of one."""

    def kind_of(x: Any) -> _Kind:
        declared = typeof_fn(x)
        return _Kind(declared, mutable.cur_qdd(x) if declared.has_qdd else None)

    _declared_types[val_cls] = typeof_fn
    mutable.register(val_cls, kind_of, "Pass the arrays that it holds.")


def _is_mutable(x: Any) -> bool:
    return type(x) in _declared_types and bool(_declared_types[type(x)](x).has_qdd)


class HiPrimitive(Primitive):
    """An operation on such values. A subclass defines `to_lojax`, in terms of their arrays."""

    def to_lojax(self, *args: Any, **params: Any) -> Any:
        """What the primitive does."""
        raise NotImplementedError(f"The primitive '{self.name}' does not define to_lojax.")

    def bind(self, *args: Any, **params: Any) -> Any:
        """Apply the primitive."""
        located = [mutable.locate(x, writes=True) if _is_mutable(x) else x for x in args]
        result = self.to_lojax(*located, **params)
        results = result if self.multiple_results else [result]
        for x in filter(_is_mutable, results):
            mutable.adopt(x)
        if not hasattr(self, "jvp") or mutable.any_in([*args, *results]):
            return result
        return self._bind_with_rule(args, params)

    def _bind_with_rule(self, args: Sequence[Value], params: dict[str, Any]) -> Any:
        """From arrays to arrays, the primitive's own derivative is used, and not its lowering's."""

        def listed(result: Any) -> list[Any]:
            return list(result) if self.multiple_results else [result]

        results = custom_jvp_call_p.bind(
            *args,
            call_jaxpr=lambda *xs: listed(self.to_lojax(*xs, **params)),
            rule=lambda *pair: tuple(map(listed, self.jvp(*pair, **params))),  # type: ignore[attr-defined]
        )
        return results if self.multiple_results else results[0]


class aval_method(NamedTuple):
    """A method for the tracers of a type. It is never called, since values are not traced."""

    fun: Callable[..., Any]


class aval_property(NamedTuple):
    """A property for the tracers of a type. It is never read, since values are not traced."""

    fget: Callable[..., Any]


class control_flow_allowed_effects:
    """The effects that a loop or a branch may have, which here are all."""

    @staticmethod
    def add_type(effect_type: type) -> None:
        """Changes nothing."""
