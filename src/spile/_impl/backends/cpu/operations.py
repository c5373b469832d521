"""The elementwise primitives, by name, as LLVM instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from spile._impl.backends.cpu import conversions, threefry
from spile._impl.backends.cpu.instructions import Builder
from spile._impl.backends.cpu.math import FUNCTIONS
from spile._impl.backends.cpu.math.rare import out_of_line
from spile._impl.backends.cpu.ssa import SsaValue, constant, mangled
from spile._impl.base import dtypes
from spile._impl.base.dtypes import DType

Operation = Callable[..., SsaValue]

# Past this many instructions of inlined math in a module, calls keep compile time linear and low.
_INLINING_BUDGET = 2500


def apply(b: Builder, name: str, dtype: DType, *operands: SsaValue) -> SsaValue:
    if name == "convert_element_type":
        return conversions.convert(b, operands[0], dtype)
    if name == "bitcast_convert_type":
        return b.bitcast(operands[0], dtype)
    if name == "select_n":
        return _select_n(b, *operands)
    if name == "nextafter":
        return _nextafter(b, *operands)
    if operands[0].dtype in dtypes.SHORT_FLOATS:
        wide = [conversions.convert(b, x, dtypes.float32) for x in operands]
        return conversions.convert(b, apply(b, name, dtypes.float32, *wide), dtype)
    if name in _SHORT:
        return _SHORT[name](b, *operands)
    return b.shared(name, operands, lambda: _inline_or_call(b, name, operands))


def _inline_or_call(b: Builder, name: str, operands: Sequence[SsaValue]) -> SsaValue:
    module, build = b.module, _LONG[name]
    is_inlined = module.inlined_instructions < _INLINING_BUDGET
    if not is_inlined or name in FUNCTIONS:
        operands = b.align(*operands)
    if is_inlined:
        before = b.instruction_count
        result = build(b, *operands)
        module.inlined_instructions += b.instruction_count - before
        return result
    return out_of_line(b, build, *operands)


def _select_n(b: Builder, which: SsaValue, *cases: SsaValue) -> SsaValue:
    if which.dtype == dtypes.bool_:
        return b.select(which, cases[-1], cases[0])
    result = cases[0]
    for k, case in enumerate(cases[1:], 1):
        result = b.select(b.compare("ge", which, k), case, result)
    return result


def _arithmetic(opcode: str, on_bools: str, b: Builder, x: SsaValue, y: SsaValue) -> SsaValue:
    return b.binary(on_bools, x, y) if x.dtype == dtypes.bool_ else b.arithmetic(opcode, x, y)


def _add_tangents(b: Builder, x: SsaValue, y: SsaValue) -> SsaValue:
    """Transposed slices are mostly zeros, and the sign of a zero tangent means nothing."""
    for term, other in ((x, y), (y, x)):
        if term.constant is not None and not term.constant.any():
            return other
    return _arithmetic("add", "or", b, x, y)


def _divide(is_remainder: bool, b: Builder, x: SsaValue, y: SsaValue) -> SsaValue:
    if x.dtype.kind == "f":
        return apply(b, "fmod", x.dtype, x, y) if is_remainder else b.binary("fdiv", x, y)
    signed = x.dtype.kind == "i"
    opcode = ("s" if signed else "u") + ("rem" if is_remainder else "div")
    if y.constant is not None and (y.constant > 0).all():
        return b.binary(opcode, x, y)
    # The two cases that trap divide by 1 instead, which is already right for MIN / -1.
    traps = by_zero = b.compare("eq", y, 0)
    if signed:
        lowest = b.compare("eq", x, np.iinfo(x.dtype).min)
        traps = b.binary("or", by_zero, b.binary("and", lowest, b.compare("eq", y, -1)))
    x, y = b.align(x, b.select(traps, 1, y))
    if x.lanes > 1 and x.dtype.itemsize <= 4:  # Only floats are divided in vectors. This is exact.
        wide = [b.cast("sitofp" if signed else "uitofp", z, dtypes.float64) for z in (x, y)]
        result = b.cast("fptosi" if signed else "fptoui", b.binary("fdiv", *wide), x.dtype)
        result = b.binary("sub", x, b.binary("mul", result, y)) if is_remainder else result
    else:
        result = b.binary(opcode, x, y)
    return b.select(by_zero, x if is_remainder else _all_ones(x.dtype), result)


def _all_ones(dtype: DType) -> SsaValue:
    return constant(np.array(-1).astype(dtype), dtype)


def _extreme(name: str, b: Builder, x: SsaValue, y: SsaValue) -> SsaValue:
    if x.dtype.kind == "f":
        is_x86 = b.target.triple.startswith("x86_64")
        return _x86_extreme(name, b, x, y) if is_x86 else b.intrinsic(f"{name}imum", x, y)
    if x.dtype == dtypes.bool_:
        return b.binary("or" if name == "max" else "and", x, y)
    return b.intrinsic(("s" if x.dtype.kind == "i" else "u") + name, x, y)


def _x86_extreme(name: str, b: Builder, x: SsaValue, y: SsaValue) -> SsaValue:
    """The instruction gives its second operand for a NaN or a tie, so it is asked both ways."""
    relation, bits = "gt" if name == "max" else "lt", np.dtype(f"u{x.dtype.itemsize}")
    x, y = (y, x) if y.constant is not None else (x, y)
    first = b.select(b.compare(relation, x, y), x, y)
    if x.constant is not None and (np.abs(x.constant) > 0).all():
        return first
    second = b.select(b.compare(relation, y, x), y, x)
    both = b.binary(
        "and" if name == "max" else "or", b.bitcast(first, bits), b.bitcast(second, bits)
    )
    if name == "max":
        x, y = b.align(x, y)
        is_nan = b.pure(f"fcmp uno {x}, {y.text}", dtypes.bool_, x.lanes, (x, y))
        both = b.binary("or", both, b.cast("sext", is_nan, bits))
    return b.bitcast(both, x.dtype)


def _abs(b: Builder, x: SsaValue) -> SsaValue:
    if x.dtype.kind == "f":
        return b.intrinsic("fabs", x)
    return b.intrinsic("smax", x, b.negate(x)) if x.dtype.kind == "i" else x


def _sign(b: Builder, x: SsaValue) -> SsaValue:
    positive = b.select(b.compare("gt", x, 0), 1, x)
    return positive if x.dtype.kind == "u" else b.select(b.compare("lt", x, 0), -1, positive)


def _shift(opcode: str, b: Builder, x: SsaValue, count: SsaValue) -> SsaValue:
    bits = 8 * x.dtype.itemsize
    if opcode != "ashr" and x.origin[0] == "words" and count.text == "32":
        return b.bitcast(threefry.move_word(b, x, upwards=opcode == "shl"), x.dtype)
    count = b.bitcast(count, np.dtype(f"u{x.dtype.itemsize}"))
    if count.constant is not None and (count.constant < bits).all():
        return b.binary(opcode, x, count)
    shifted = b.binary(opcode, x, b.intrinsic("umin", count, bits - 1))
    return shifted if opcode == "ashr" else b.select(b.compare("lt", count, bits), shifted, 0)


def _leading_zeros(b: Builder, x: SsaValue) -> SsaValue:
    name = f"llvm.ctlz.{mangled(x.dtype, x.lanes)}"
    return b.call(name, x.dtype, x.lanes, x, constant(False, dtypes.bool_))


def _nextafter(b: Builder, x: SsaValue, towards: SsaValue) -> SsaValue:
    integer = np.dtype(f"i{x.dtype.itemsize}")
    bits, sign = b.bitcast(x, integer), np.iinfo(integer).min
    u, v = (
        conversions.convert(b, z, dtypes.float32) if z.dtype in dtypes.SHORT_FLOATS else z
        for z in (x, towards)
    )
    grows = b.compare("eq", b.compare("lt", u, v), b.compare("gt", u, 0))
    stepped = b.binary("add", bits, b.select(grows, constant(1, integer), -1))
    smallest = b.binary("or", b.binary("and", b.bitcast(towards, integer), sign), 1)
    moved = b.bitcast(b.select(b.compare("eq", u, 0), smallest, stepped), x.dtype)
    result = b.select(b.compare("eq", u, v), towards, moved)
    return b.select(b.compare("ne", u, u), x, b.select(b.compare("ne", v, v), towards, result))


def _intrinsic(name: str, b: Builder, *operands: SsaValue) -> SsaValue:
    return b.intrinsic(name, *operands)


def _binary(opcode: str, b: Builder, x: SsaValue, y: SsaValue) -> SsaValue:
    return b.binary(opcode, x, y)


def _compare(relation: str, b: Builder, x: SsaValue, y: SsaValue) -> SsaValue:
    return b.compare(relation, x, y)


_SHORT: dict[str, Operation] = {
    "add": partial(_arithmetic, "add", "or"),
    "add_any": _add_tangents,
    "sub": partial(_arithmetic, "sub", "xor"),
    "mul": partial(_arithmetic, "mul", "and"),
    "div": partial(_divide, False),
    "rem": partial(_divide, True),
    "fma": Builder.fma,
    "fms": lambda b, x, y, z: b.fma(x, y, b.negate(z)),
    "fnma": lambda b, x, y, z: b.fma(b.negate(x), y, z),
    "neg": Builder.negate,
    "abs": _abs,
    "sign": _sign,
    "max": partial(_extreme, "max"),
    "min": partial(_extreme, "min"),
    "round": partial(_intrinsic, "roundeven"),
    "population_count": partial(_intrinsic, "ctpop"),
    "clz": _leading_zeros,
    "not": lambda b, x: b.binary("xor", x, _all_ones(x.dtype)),
    "shift_left": partial(_shift, "shl"),
    "shift_right_logical": partial(_shift, "lshr"),
    "shift_right_arithmetic": partial(_shift, "ashr"),
    **{name: partial(_intrinsic, name) for name in ("floor", "ceil", "sqrt")},
    **{name: partial(_binary, name) for name in ("and", "xor")},
    "or": lambda b, x, y: b.bitcast(threefry.either(b, x, y), x.dtype),
    **{name: partial(_compare, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_LONG: dict[str, Operation] = {**FUNCTIONS, "threefry2x32": threefry.threefry2x32}
