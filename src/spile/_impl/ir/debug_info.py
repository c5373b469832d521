"""What a jaxpr says of the function that it was traced from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple


def _names_or_blanks(names: Any, count: int) -> tuple[str, ...]:
    return names if type(names) is tuple and len(names) == count else ("",) * count


def _kept(names: Any, keep: Sequence[bool]) -> tuple[str, ...] | None:
    if type(names) is not tuple:
        return None
    return tuple(name for name, kept in zip(_names_or_blanks(names, len(keep)), keep) if kept)


class DebugInfo(NamedTuple):
    """What a jaxpr was traced from, and the names of its arguments and results, for messages."""

    traced_for: str
    func_src_info: str  # As in "step at train.py:41".
    arg_names: tuple[str, ...] | None
    result_paths: Any  # Names, None, or a function that gives them once the trace has run.

    @property
    def func_name(self) -> str:
        return self.func_src_info.partition(" ")[0]

    @property
    def func_filename(self) -> str | None:
        return self.func_src_info.partition(" at ")[2].rpartition(":")[0] or None

    @property
    def func_lineno(self) -> int | None:
        return int(self.func_src_info.rpartition(":")[2]) if self.func_filename else None

    def replace_func_name(self, name: str) -> DebugInfo:
        return self._replace(func_src_info=name + self.func_src_info[len(self.func_name) :])

    def resolve_result_paths(self) -> DebugInfo:
        paths = self.result_paths
        return self._replace(result_paths=tuple(paths())) if callable(paths) else self

    def with_unknown_names(self) -> DebugInfo:
        return self._replace(arg_names=None, result_paths=None)

    def safe_arg_names(self, expected_count: int) -> tuple[str, ...]:
        return _names_or_blanks(self.arg_names, expected_count)

    def safe_result_paths(self, expected_count: int) -> tuple[str, ...]:
        return _names_or_blanks(self.result_paths, expected_count)

    def filter_arg_names(self, keep: Sequence[bool]) -> tuple[str, ...] | None:
        return _kept(self.arg_names, keep)

    def filter_result_paths(self, keep: Sequence[bool]) -> tuple[str, ...] | None:
        return _kept(self.result_paths, keep)
