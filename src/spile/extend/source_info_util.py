"""Telling the frames of libraries from the user's."""

from spile._impl.base.source import library_paths as _library_paths

register_exclusion = _library_paths.append
