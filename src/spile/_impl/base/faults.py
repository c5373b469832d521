"""The faults that checks look for, and what is said of one."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spile._impl.base import config, dtypes
from spile._impl.base.source import PACKAGE_FOLDER, Location, describe, explain

KINDS = ("nan", "inf", "bounds", "div")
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


def is_within_library() -> bool:
    """Whether the caller is a part of a larger function, which may well discard a NaN."""
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(("spile._impl.", "spile.lax._", "spile.numpy._")):
            return True
        frame = frame.f_back
    return False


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


def index_limits(name: str, shapes: Sequence[Any], params: dict[str, Any]) -> list[Any]:
    """The greatest valid value of each index operand of a gather or a scatter. They come last."""
    shape = shapes[0]
    window = params["sizes"] if name == "gather" else shapes[1][len(shapes[1]) - len(shape) :]
    return [shape[axis] - window[axis] for axis in params["axes"]]


def find_refused(
    kinds: Sequence[str], name: str, operands: Sequence[np.ndarray], params: dict[str, Any]
) -> Fault | None:
    """An index out of range, or an integer division by zero."""
    if "div" in kinds and name in ("div", "rem") and operands[1].dtype in dtypes.INTEGERS:
        zeros = np.broadcast_arrays(*operands)[1] == 0
        if zeros.any():
            problem = f"integer division by zero encountered in {name}"
            return Fault("div", problem, _evidence(zeros, operands, is_elementwise=True))
    if "bounds" in kinds and name in ("gather", "scatter"):
        shape, limits = operands[0].shape, index_limits(name, [x.shape for x in operands], params)
        for axis, starts, limit in zip(params["axes"], operands[-len(limits) :], limits):
            if len(outside := starts[(starts < 0) | (starts > limit)]):
                index = int(outside[0]) - (shape[axis] if outside[0] < 0 else 0)
                problem = f"index {index} is out of bounds for axis {axis} in {name}"
                return Fault("bounds", problem, f"The array has the shape {shape}.")
    return None
