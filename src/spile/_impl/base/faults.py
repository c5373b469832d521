"""The faults that checks look for, and what is said of one."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base import config, dtypes
from spile._impl.base.source import PACKAGE_FOLDER, Location, describe, explain

NON_FINITE = ("nan", "inf")
KINDS = (*NON_FINITE, "bounds", "div")
BACKWARD = "(backward)/"  # The scope of what transposition makes.

_ERRORS = dict(zip(KINDS, [FloatingPointError] * 2 + [IndexError, ZeroDivisionError], strict=True))
_FIXES = {
    "nan": "Keep the operands in the function's domain, with jnp.where or jnp.clip on its input.",
    "inf": "Scale the values down, work with logarithms, or keep a divisor away from zero.",
    "bounds": "Keep the index in range. Unchecked, a read is clamped or filled, a write dropped.",
    "div": "Keep the divisor away from zero, for example with jnp.where.",
}


def _parse(given: str | Sequence[str]) -> tuple[str, ...]:
    kinds = given.lower().replace(",", " ").split() if isinstance(given, str) else given
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        problem = f"There is no check called {unknown[0]!r}."
        raise ValueError(explain(problem, f"Choose from {', '.join(KINDS)}."))
    return tuple(kind for kind in KINDS if kind in kinds)


checks = config.define("spile_checks", "", _parse)
debug_nans = config.define_flag("debug_nans", False).described(
    "Whether an operation that makes a NaN raises `FloatingPointError`."
)
debug_infs = config.define_flag("debug_infs", False).described(
    "Whether an operation that makes an infinity raises `FloatingPointError`."
)


def active_checks() -> tuple[str, ...]:
    options = config.settings()
    return (*options.spile_checks, *["nan"] * options.debug_nans, *["inf"] * options.debug_infs)


@contextlib.contextmanager
def unchecked() -> Iterator[None]:
    with checks(()), debug_nans(False), debug_infs(False):
        yield


_PRIVATE_MODULES = ("spile._impl.", "spile._arrays.", "spile.lax._", "spile.numpy._")


def is_within_library() -> bool:
    """Whether the caller is a part of a larger function, which may well discard a NaN."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(_PRIVATE_MODULES):
            return True
        frame = frame.f_back
    return False


class Precondition(NamedTuple):
    """What a primitive requires of the operand at `position`.

    A divisor ("div") is not zero. An index ("bounds") into `axis` of the first operand lies from 0
    to `limit`, which may be a symbolic size.
    """

    kind: str
    position: int
    axis: int = 0
    limit: Any = None

    def fails(self, x: Any, limit: Any = None) -> Any:
        """Where the operand `x` breaks it. `x` and the value of `limit` are NumPy's, or traced."""
        return x == 0 if self.kind == "div" else (x < 0) | (x > limit)


def nonzero_divisor(dividend: Any, divisor: Any) -> list[Precondition]:
    return [Precondition("div", 1)]


def preconditions(
    primitive: Any, operands: Sequence[Any], params: dict[str, Any]
) -> list[Precondition]:
    """`operands` are arrays or their types."""
    rule = primitive.preconditions
    return rule(*[x.shape for x in operands], **params) if rule else []


def integer_preconditions(
    kinds: Sequence[str], primitive: Any, operands: Sequence[Any], params: dict[str, Any]
) -> list[Precondition]:
    """Those that the checks `kinds` test. Floats that break one show it, by a NaN or infinity."""
    found = preconditions(primitive, operands, params)
    return [x for x in found if x.kind in kinds and operands[x.position].dtype in dtypes.INTEGERS]


class Fault(NamedTuple):
    kind: str
    problem: str
    evidence: str

    def error(self, location: Location, context: str = "") -> Exception:
        lines = [f"{self.problem}{context}.", f"  {describe(location)}", f"  {self.evidence}"]
        error: Any = _ERRORS[self.kind]("\n".join([*lines, _FIXES[self.kind]]))
        error._reaches_caller = True  # So that it is not reported as the failure of a callback.
        return error


def holds(kind: str, x: np.ndarray) -> np.ndarray:
    """Where an array is NaN, or infinite."""
    if x.dtype not in dtypes.INEXACT:
        return np.zeros(x.shape, bool)
    return np.asarray(np.isnan(x) if kind == "nan" else np.isinf(x))


def _evidence(wrong: np.ndarray, operands: Sequence[np.ndarray], is_elementwise: bool) -> str:
    at = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    if is_elementwise:
        texts = [str(np.broadcast_to(x, wrong.shape)[at]) for x in operands]
    else:
        texts = [" ".join(np.array2string(x, threshold=12).split()) for x in operands]
    return f"{f'At index {at}, the' if at else 'The'} operands were {', '.join(texts)}."


def newly_made(
    kind: str, primitive: Any, operands: Sequence[np.ndarray], result: np.ndarray
) -> np.ndarray:
    """Where the result has a NaN or an infinity that no operand brought."""
    made = holds(kind, result)
    for x in operands if made.any() else ():
        brought = holds("nan", x) | holds(kind, x)
        made = made & ~(brought if primitive.elementwise else brought.any())
    return made


def find_made(
    kind: str, primitive: Any, operands: Sequence[np.ndarray], result: np.ndarray
) -> Fault | None:
    made = newly_made(kind, primitive, operands, result)
    if not made.any():
        return None
    problem = f"invalid value ({kind}) encountered in {primitive.name}"
    return Fault(kind, problem, _evidence(made, operands, primitive.elementwise))


def find_refused(
    kinds: Sequence[str], primitive: Any, operands: Sequence[np.ndarray], params: dict[str, Any]
) -> Fault | None:
    """An index out of range, or an integer division by zero."""
    for condition in integer_preconditions(kinds, primitive, operands, params):
        x, shape, axis = operands[condition.position], operands[0].shape, condition.axis
        if condition.kind == "div":
            zeros = condition.fails(np.broadcast_arrays(*operands)[condition.position])
            if zeros.any():
                problem = f"integer division by zero encountered in {primitive.name}"
                return Fault("div", problem, _evidence(zeros, operands, is_elementwise=True))
        elif len(outside := x[condition.fails(x, condition.limit)]):
            index = int(outside[0]) - (shape[axis] if outside[0] < 0 else 0)
            problem = f"index {index} is out of bounds for axis {axis} in {primitive.name}"
            return Fault("bounds", problem, f"The array has the shape {shape}.")
    return None
