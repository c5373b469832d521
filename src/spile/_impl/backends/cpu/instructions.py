"""Single LLVM instructions on values of NumPy dtypes. Scalar operands are spread as needed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spile._impl.backends.cpu.ssa import Function, SsaValue, constant, mangled, type_name
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType

Operand = Any  # A Value, or a Python number that takes the dtype of the Value beside it.

_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "fadd", "fmul"})
_ZERO_IS_NEUTRAL = frozenset({"add", "or", "xor", "shl", "lshr"})


def _mask_text(positions: Sequence[int]) -> str:
    return f"<{len(positions)} x i32> <{', '.join([f'i32 {p}' for p in positions])}>"


def _is_zero(x: SsaValue) -> bool:
    return x.constant is not None and not any(x.constant.tobytes())


def _moves_words(dtype: DType, positions: Sequence[int]) -> bool:
    """Whether a shuffle rearranges whole words of 8 bytes, and does not just take a run."""
    count, first = 8 // dtype.itemsize, positions[0]
    if len(positions) % count or list(positions) == list(range(first, first + len(positions))):
        return False
    starts = positions[::count]
    return all(
        p == starts[k // count] // count * count + k % count for k, p in enumerate(positions)
    )


class Builder(Function):
    def spread(self, x: SsaValue, lanes: int) -> SsaValue:
        if x.lanes == lanes:
            return x
        if x.constant is not None:
            is_plain = x.dtype.kind in "iu" or x.dtype.char in "fd"
            return constant(x.constant.item() if is_plain else x.constant, x.dtype, lanes)
        vector = type_name(x.dtype, lanes)
        one = self.pure(f"insertelement {vector} poison, {x}, i32 0", x.dtype, lanes, [x])
        text = f"shufflevector {one}, {vector} poison, <{lanes} x i32> zeroinitializer"
        result = self.pure(text, x.dtype, lanes, [one])
        result.origin = ("spread", x)
        return result

    def align(self, *operands: Operand) -> list[SsaValue]:
        """The operands as values with the same number of lanes."""
        values = [x for x in operands if type(x) is SsaValue]
        lanes, dtype = max([x.lanes for x in values]), values[0].dtype
        return [
            self.spread(x, lanes) if type(x) is SsaValue else constant(x, dtype, lanes)
            for x in operands
        ]

    def binary(self, opcode: str, x: Operand, y: Operand) -> SsaValue:
        if type(x) is not SsaValue or type(y) is not SsaValue or x.lanes != y.lanes:
            x, y = self.align(x, y)
        if opcode in _ZERO_IS_NEUTRAL:
            if _is_zero(y):
                return x
            if _is_zero(x):
                return y if opcode in _COMMUTATIVE else x
        if opcode in _COMMUTATIVE and x.text > y.text:
            x, y = y, x
        return self.pure(f"{opcode} {x}, {y.text}", x.dtype, x.lanes, (x, y))

    def arithmetic(self, opcode: str, x: Operand, y: Operand) -> SsaValue:
        """`add`, `sub` or `mul`, for floats or integers."""
        is_float = (x if type(x) is SsaValue else y).dtype.kind == "f"
        return self.binary("f" + opcode if is_float else opcode, x, y)

    def negate(self, x: SsaValue) -> SsaValue:
        if x.dtype.kind == "f":
            return self.pure(f"fneg {x}", x.dtype, x.lanes, [x])
        return self.binary("sub", 0, x)

    def compare(self, relation: str, x: Operand, y: Operand) -> SsaValue:
        """`relation` is eq, ne, lt, le, gt or ge. Only `ne` holds of a NaN."""
        x, y = self.align(x, y)
        if x.dtype.kind == "f":
            opcode = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        elif relation in ("eq", "ne"):
            opcode = f"icmp {relation}"
        else:
            opcode = f"icmp {'s' if x.dtype.kind == 'i' else 'u'}{relation}"
        return self.pure(f"{opcode} {x}, {y.text}", dtypes.bool_, x.lanes, (x, y))

    def select(self, condition: SsaValue, then: Operand, otherwise: Operand) -> SsaValue:
        x, y = self.align(then, otherwise)
        known = condition.constant
        if known is not None and (known.all() or not known.any()):
            return x if known[0] else y
        if condition.lanes > x.lanes:
            x, y = self.spread(x, condition.lanes), self.spread(y, condition.lanes)
        return self.pure(f"select {condition}, {x}, {y}", x.dtype, x.lanes, (condition, x, y))

    def intrinsic(self, name: str, *operands: Operand) -> SsaValue:
        """An LLVM intrinsic whose operands and result have one type, such as `sqrt` or `umin`."""
        values = self.align(*operands)
        dtype, lanes = values[0].dtype, values[0].lanes
        return self.call(f"llvm.{name}.{mangled(dtype, lanes)}", dtype, lanes, *values)

    def fma(self, x: Operand, y: Operand, z: Operand) -> SsaValue:
        if self.target.has_fma:
            return self.intrinsic("fma", x, y, z)
        x, y, z = self.align(x, y, z)
        return self.binary("fadd", self.binary("fmul", x, y), z)

    def cast(self, opcode: str, x: SsaValue, dtype: DType) -> SsaValue:
        return self.pure(f"{opcode} {x} to {type_name(dtype, x.lanes)}", dtype, x.lanes, [x])

    def bitcast(self, x: SsaValue, dtype: DType) -> SsaValue:
        if x.constant is not None:
            return constant(x.constant.view(dtype), dtype, x.lanes)
        if type_name(dtype, x.lanes) != x.type:
            return self.cast("bitcast", x, dtype)
        renamed = SsaValue(x.text, dtype, x.lanes, x.depth)
        renamed.origin = x.origin if x.origin[0] == "words" else ("",)
        return renamed

    def resize(self, x: SsaValue, dtype: DType) -> SsaValue:
        """An integer or a bool as another integer dtype, wrapping around."""
        if x.dtype == dtype:
            return x
        if x.constant is not None:
            return constant(x.constant.astype(dtype), dtype, x.lanes)
        if x.dtype != dtypes.bool_ and x.dtype.itemsize >= dtype.itemsize:
            same = x.dtype.itemsize == dtype.itemsize
            return self.bitcast(x, dtype) if same else self.cast("trunc", x, dtype)
        return self.cast("sext" if x.dtype.kind == "i" else "zext", x, dtype)

    def any(self, mask: SsaValue) -> SsaValue:
        return self.across_lanes("or", mask)

    def across_lanes(self, operation: str, x: SsaValue) -> SsaValue:
        """The lanes combined by an operation on integers, such as `smin`."""
        if x.lanes == 1:
            return x
        return self.call(
            f"llvm.vector.reduce.{operation}.{mangled(x.dtype, x.lanes)}", x.dtype, 1, x
        )

    def extract(self, x: SsaValue, lane: int) -> SsaValue:
        if x.lanes == 1:
            return x
        if x.constant is not None:
            return constant(x.constant[lane % len(x.constant)], x.dtype)
        if x.origin[0] == "spread":
            return x.origin[1]
        if x.origin[0] == "pack":
            return x.origin[1][lane]
        return self.pure(f"extractelement {x}, i32 {lane}", x.dtype, 1, [x])

    def pack(self, scalars: Sequence[SsaValue]) -> SsaValue:
        dtype, lanes = scalars[0].dtype, len(scalars)
        if all(x.text == scalars[0].text for x in scalars):
            return self.spread(scalars[0], lanes)
        if all(x.constant is not None for x in scalars):
            return constant(np.concatenate([x.constant for x in scalars]), dtype)
        vector = SsaValue("poison", dtype, lanes, 0)
        for lane, x in enumerate(scalars):
            text = f"insertelement {vector}, {x}, i32 {lane}"
            vector = self.pure(text, dtype, lanes, (vector, x))
        vector = self._keep_lanes(vector) if self._is_widest(dtype, lanes) else vector
        vector.origin = ("pack", scalars)
        return vector

    def shuffle(
        self, x: SsaValue, positions: Sequence[int], second: SsaValue | None = None
    ) -> SsaValue:
        """The lanes at `positions`, where those of `second` follow those of `x`."""
        if second is None:
            if x.lanes == 1 or min(positions) == max(positions):
                return self.extract(x, positions[0])
            if list(positions) == list(range(x.lanes)):
                return x
            if x.constant is not None:
                return constant(np.broadcast_to(x.constant, x.lanes)[list(positions)], x.dtype)
            if x.origin[0] == "shuffle":
                source, earlier = x.origin[1:]
                result = self.shuffle(source, [earlier[p] for p in positions])
                return self.spread(result, len(positions))
        other = second or SsaValue("poison", x.dtype, x.lanes, 0)
        text = f"shufflevector {x}, {other}, {_mask_text(positions)}"
        result = self.pure(text, x.dtype, len(positions), (x, other))
        if self._is_widest(x.dtype, max(x.lanes, result.lanes)) and _moves_words(
            x.dtype, positions
        ):
            result = self._keep_lanes(result)
        if second is None:
            result.origin = ("shuffle", x, positions)
        return result

    def _is_widest(self, dtype: DType, lanes: int) -> bool:
        return self.target.has_masks and dtype.kind in "iuf" and lanes * dtype.itemsize >= 64

    def _keep_lanes(self, x: SsaValue) -> SsaValue:
        """Hides which lanes are used, at the cost of no instruction.

        If only the first two words of a 64-byte permutation are, LLVM 22 narrows its `vpermq` to a
        `vpermilpd` with the same indices, which that instruction reads differently.
        """
        words = x.lanes * x.dtype.itemsize // 8
        if words <= 2:
            return x

        def viewed(y: SsaValue, dtype: DType, lanes: int) -> SsaValue:
            if y.dtype == dtype:
                return y
            return self.pure(f"bitcast {y} to {type_name(dtype, lanes)}", dtype, lanes, [y])

        fenced = self.intrinsic("arithmetic.fence", viewed(x, dtypes.float64, words))
        return viewed(fenced, x.dtype, x.lanes)
