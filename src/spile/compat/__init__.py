"""Running programs that were written for JAX."""

from spile.compat._alias import install

__all__ = ["install"]
