"""Functions in the wrapper that `interpreters.partial_eval` expects."""

from spile._impl.api.extension import WrappedFun, wrap_init

__all__ = ["WrappedFun", "wrap_init"]
