"""Telling the frames of libraries from the user's."""

from spile._impl.base.source import library_paths as _library_paths


def register_exclusion(path: str) -> None:
    """Count the files under `path` as a library's, so that errors name the line that called it."""
    _library_paths.append(path)
