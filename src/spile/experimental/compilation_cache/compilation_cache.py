"""Turning the persistent compilation cache on, as `jax_compilation_cache_dir` does."""

import os as _os

from spile._impl.base import config as _config

__all__ = ["reset_cache", "set_cache_dir"]


def set_cache_dir(path: str | _os.PathLike[str] | None) -> None:
    """Keep machine code in this folder, for this process and later ones."""
    _config.cache_dir.set(path)


def reset_cache() -> None:
    """Forget what is known of the cache's folder, such as that it could not be written to."""
    from spile._impl.backends import cache_files

    cache_files.forget_failures()
