"""The line and the named scopes that an equation is attributed to."""

from spile._impl.api.protocol.source_info import (
    NameStack,
    SourceInfo,
    current,
    current_name_stack,
    extend_name_stack,
    new_name_stack,
    new_source_info,
    reset_name_stack,
    set_name_stack,
    summarize,
    transform_name_stack,
    user_context,
)
from spile._impl.base.source import library_paths as _library_paths

__all__ = [
    "NameStack",
    "SourceInfo",
    "current",
    "current_name_stack",
    "extend_name_stack",
    "new_name_stack",
    "new_source_info",
    "register_exclusion",
    "reset_name_stack",
    "set_name_stack",
    "summarize",
    "transform_name_stack",
    "user_context",
]


def register_exclusion(path: str) -> None:
    """Count the files under `path` as a library's, so that errors name the line that called it."""
    _library_paths.append(path)
