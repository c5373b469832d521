"""The release of JAX whose behaviour spile has."""

from spile import __version__, __version_info__

__all__ = ["__version__", "__version_info__"]
