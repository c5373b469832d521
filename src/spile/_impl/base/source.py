"""Where in the user's program something happened."""

from __future__ import annotations

import linecache
import os
from types import CodeType, FrameType

from spile import _native

Location = tuple[CodeType, int] | None

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep

_native.install(internal_prefix=PACKAGE_FOLDER)
here = _native.user_frame

library_paths = [PACKAGE_FOLDER]  # Libraries add their files, and filter tracebacks by these.


def is_users_frame(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(tuple(library_paths))


def line_of(location: tuple[CodeType, int]) -> int:
    code, offset = location
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return next(lines, None) or code.co_firstlineno


def describe(location: Location) -> str:
    """For example `train.py:41, in step:  return w, loss`."""
    if location is None:
        return "an unknown place"
    code, line = location[0], line_of(location)
    text = linecache.getline(code.co_filename, line).strip()
    place = f"{os.path.basename(code.co_filename)}:{line}, in {code.co_name}"
    return f"{place}:  {text}" if text else place


def explain(problem: str, fix: str) -> str:
    """An error message: the rule that was broken, the user's line, and what to do."""
    return f"{problem}\n  {describe(here())}\n{fix}"
