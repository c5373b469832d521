"""The tables in which a primitive's rules are registered."""

from spile.interpreters import ad, batching, mlir, partial_eval

__all__ = ["ad", "batching", "mlir", "partial_eval"]
