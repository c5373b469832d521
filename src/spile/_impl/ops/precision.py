"""How exactly a product is asked to be computed."""

# mypy: allow-untyped-defs

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from spile._impl.base import config, dtypes
from spile._impl.base.source import explain


class Precision(enum.Enum):
    """How much accuracy a product may trade for speed. On a CPU it trades none."""

    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2

    @classmethod
    def _missing_(cls, value: object) -> Precision | None:
        return cls(_PRECISION_NAMES[value]) if value in _PRECISION_NAMES else None

    def __repr__(self) -> str:
        return f"Precision.{self.name}"

    def __str__(self) -> str:
        return self.name


_PRECISION_NAMES: dict[Any, int] = {
    **dict.fromkeys([None, "default", "bfloat16", "fastest"], 0),
    **dict.fromkeys(["high", "tensorfloat32", "bfloat16_3x"], 1),
    **dict.fromkeys(["highest", "float32"], 2),
}


class DotAlgorithm(NamedTuple):
    """The dtypes to which a product rounds its operands, and the one in which it sums.

    Operands that are split into several components are not rounded at all.
    """

    lhs_precision_type: Any
    rhs_precision_type: Any
    accumulation_type: Any
    lhs_component_count: int = 1
    rhs_component_count: int = 1
    num_primitive_operations: int = 1
    allow_imprecise_accumulation: bool = False


class DotAlgorithmPreset(enum.Enum):
    """Algorithms by name. Those that imitate float32 on an accelerator use float32 itself."""

    DEFAULT = None
    F16_F16_F16 = DotAlgorithm(dtypes.float16, dtypes.float16, dtypes.float16)
    F16_F16_F32 = DotAlgorithm(dtypes.float16, dtypes.float16, dtypes.float32)
    BF16_BF16_BF16 = DotAlgorithm(dtypes.bfloat16, dtypes.bfloat16, dtypes.bfloat16)
    BF16_BF16_F32 = DotAlgorithm(dtypes.bfloat16, dtypes.bfloat16, dtypes.float32)
    F32_F32_F32 = DotAlgorithm(dtypes.float32, dtypes.float32, dtypes.float32)
    F64_F64_F64 = DotAlgorithm(dtypes.float64, dtypes.float64, dtypes.float64)
    BF16_BF16_F32_X3 = BF16_BF16_F32_X6 = BF16_BF16_F32_X9 = F32_F32_F32
    TF32_TF32_F32 = TF32_TF32_F32_X3 = F32_F32_F32


PrecisionLike = (
    DotAlgorithm
    | DotAlgorithmPreset
    | None
    | str
    | Precision
    | tuple[str, str]
    | tuple[Precision, Precision]
)
default_matmul_precision = config.define_choice(
    "default_matmul_precision", None, tuple(_PRECISION_NAMES)
).described("The precision of the products that do not ask for one.")


def precision_pair(precision: Any) -> tuple[Precision, Precision] | None:
    precision = default_matmul_precision.value if precision is None else precision
    if precision is None:
        return None
    pair = precision if isinstance(precision, (tuple, list)) else (precision, precision)
    if len(pair) != 2 or not all(type(p) is Precision or p in list(_PRECISION_NAMES) for p in pair):
        problem = f"Precision argument must be a Precision, its name, or a pair: got {precision!r}."
        raise ValueError(explain(problem, 'Use None, "default", "high" or "highest".'))
    return Precision(pair[0]), Precision(pair[1])
