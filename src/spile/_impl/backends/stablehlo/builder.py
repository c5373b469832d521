"""StableHLO operations as text. A shape with a symbolic size takes an operation's dynamic form."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType
from spile._impl.ir import sizes
from spile._impl.ir.avals import Shape, ShapedArray
from spile._impl.ir.sizes import Atom, Size, is_static

_ELEMENTS: dict[DType, str] = {
    **{t: f"i{8 * t.itemsize}" for t in dtypes.SIGNED},
    **{t: f"ui{8 * t.itemsize}" for t in dtypes.UNSIGNED},
    **{t: f"f{8 * t.itemsize}" for t in (dtypes.float16, dtypes.float32, dtypes.float64)},
    **{t: f"complex<f{4 * t.itemsize}>" for t in (dtypes.complex64, dtypes.complex128)},
    **{t: "f8" + t.name.removeprefix("float8_").upper() for t in dtypes.FLOAT8S},
    dtypes.bfloat16: "bf16",
    dtypes.bool_: "i1",
}

TOKEN = np.dtype(object)  # As the dtype of a scalar, the type of a token.


class Tensor(NamedTuple):
    name: str
    shape: Shape
    dtype: DType

    @property
    def type(self) -> str:
        return type_text(self.shape, self.dtype)


def held_dtype(dtype: DType) -> DType:
    return dtypes.bool_ if dtype == dtypes.float0 else dtypes.storage_dtype(dtype)


def type_text(shape: Shape, dtype: DType) -> str:
    if dtype == TOKEN:
        return "!stablehlo.token"
    return f"tensor<{''.join(f'{n}x' if is_static(n) else '?x' for n in shape)}{_ELEMENTS[dtype]}>"


def array(numbers: Iterable[Any]) -> str:
    text = ", ".join(map(str, numbers))
    return f"array<i64: {text}>" if text else "array<i64>"


def _dense(value: np.ndarray) -> str:
    if not value.size:
        return ""
    if value.dtype == dtypes.bool_ or (not value.ndim and value.dtype.kind in "iu"):
        return str(value.tolist()).lower()
    if not value.ndim and value.dtype.kind == "f" and np.isfinite(value):
        return np.format_float_scientific(float(value), trim="0")
    return f'"0x{value.tobytes().hex().upper()}"'


Region = tuple[Sequence[Any], Callable[..., Sequence[Tensor]]]  # Its parameters' types, its body.


class Builder:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.dimensions: dict[Atom, Tensor] = {}
        self.suffix = ""  # Goes after each operation.
        self._numbers = itertools.count()

    def new(self, shape: Sequence[Size], dtype: DType) -> Tensor:
        return Tensor(f"%{next(self._numbers)}", tuple(shape), held_dtype(dtype))

    def many(
        self,
        name: str,
        operands: Sequence[Tensor],
        types: Sequence[Any],
        regions: Sequence[Region] = (),
        **attributes: Any,
    ) -> list[Tensor]:
        """An operation with results of these types, which have a shape and a dtype."""
        bodies = ", ".join([self._region(*region) for region in regions])
        results = [self.new(x.shape, x.dtype) for x in types]
        parts = [
            f"{', '.join(x.name for x in results)} = " if results else "",
            f'"{name if "." in name else "stablehlo." + name}"',
            f"({', '.join(x.name for x in operands)})",
            f" ({bodies})" if bodies else "",
            f" {{{', '.join(f'{key} = {x}' for key, x in attributes.items())}}}"
            if attributes
            else "",
            f" : ({', '.join(x.type for x in operands)}) -> ({', '.join(x.type for x in results)})",
        ]
        self.lines += ("".join(parts) + self.suffix).split("\n")
        return results

    def one(
        self, name: str, operands: Sequence[Tensor], like: Any = None, **options: Any
    ) -> Tensor:
        return self.many(name, operands, [operands[0] if like is None else like], **options)[0]

    def _region(self, types: Sequence[Any], body: Callable[..., Sequence[Tensor]]) -> str:
        outer, self.lines = self.lines, []
        parameters = [self.new(x.shape, x.dtype) for x in types]
        self.many("return", body(*parameters), [])
        inner, self.lines = self.lines, outer
        head = f"^bb0({', '.join(f'{x.name}: {x.type}' for x in parameters)}):"
        return "\n".join(["{", *[head] * bool(parameters), *[f"  {line}" for line in inner], "}"])

    def constant(self, value: Any, dtype: DType) -> Tensor:
        value = np.zeros(np.shape(value), bool) if dtype == dtypes.float0 else value
        value = np.array(value, held_dtype(dtype))
        text = f"dense<{_dense(value)}> : {type_text(value.shape, value.dtype)}"
        return self.one("constant", [], value, value=text)

    def full(self, value: Any, like: Any) -> Tensor:
        return self.broadcast(self.constant(value, like.dtype), like.shape, ())

    def compare(self, relation: str, x: Tensor, y: Tensor) -> Tensor:
        direction = f"#stablehlo<comparison_direction {relation.upper()}>"
        # The type is optional, but without it some plug-ins fold signed constants as unsigned.
        order = "SIGNED" if x.dtype.kind == "i" else "UNSIGNED" if x.dtype.kind in "ub" else "FLOAT"
        like, kind = x._replace(dtype=dtypes.bool_), f"#stablehlo<comparison_type {order}>"
        return self.one("compare", [x, y], like, comparison_direction=direction, compare_type=kind)

    def select(self, which: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
        return self.one("select", [which, then, otherwise], then)

    def convert(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.one("convert", [x], x._replace(dtype=dtype))

    # Shapes

    def size(self, size: Size) -> Tensor:
        terms = []
        for monomial, factor in sizes.terms_of(size).items():
            terms.append(self.constant(factor, dtypes.int32))
            for atom in monomial:
                terms[-1] = self.one("multiply", [terms[-1], self._atom(atom)])
        while len(terms) > 1:
            terms.append(self.one("add", [terms.pop(), terms.pop()]))
        return terms[0] if terms else self.constant(0, dtypes.int32)

    def _atom(self, atom: Atom) -> Tensor:
        if atom.operation is None:
            return self.dimensions[atom]
        x, y = map(self.size, atom.operands)
        if atom.operation in ("min", "max"):
            return self.one(f"{atom.operation}imum", [x, y])
        rest = self.one("remainder", [self.one("add", [self.one("remainder", [x, y]), y]), y])
        return (
            rest
            if atom.operation == "mod"
            else self.one("divide", [self.one("subtract", [x, rest]), y])
        )

    def vector(self, numbers: Sequence[Size]) -> Tensor:
        parts = [self.reshape(self.size(n), (1,)) for n in numbers]
        return self.concatenate(parts, 0)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        first, total = parts[0].shape, sum(x.shape[axis] for x in parts)
        like = parts[0]._replace(shape=(*first[:axis], total, *first[axis + 1 :]))
        return self.one("concatenate", parts, like, dimension=axis) if parts[1:] else parts[0]

    def _shaped(self, name: str, operands: list[Tensor], like: Any, **attributes: Any) -> Tensor:
        if is_static(*like.shape):
            return self.one(name, operands, like, **attributes)
        return self.one(f"dynamic_{name}", [*operands, self.vector(like.shape)], like, **attributes)

    def reshape(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        like = ShapedArray(shape, x.dtype)
        return x if x.shape == like.shape else self._shaped("reshape", [x], like)

    def broadcast(self, x: Tensor, shape: Sequence[Size], axes: Iterable[int]) -> Tensor:
        like = ShapedArray(shape, x.dtype)
        if x.shape == like.shape:
            return x
        return self._shaped("broadcast_in_dim", [x], like, broadcast_dimensions=array(axes))

    def iota(self, like: Any, axis: int) -> Tensor:
        return self._shaped("iota", [], like, iota_dimension=axis)

    def with_sizes(self, name: str, operands: list[Tensor], like: Any, **numbers: Any) -> Tensor:
        """An operation whose lists of numbers are attributes, or operands if any is symbolic."""
        if all(is_static(*x) for x in (*numbers.values(), operands[0].shape)):
            return self.one(name, operands, like, **{key: array(x) for key, x in numbers.items()})
        dynamic = "real_dynamic_slice" if name == "slice" else f"dynamic_{name}"
        return self.one(dynamic, [*operands, *map(self.vector, numbers.values())], like)
