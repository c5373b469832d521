"""The older form of `jax.export`, in which a function need not be jitted."""

import sys as _sys
import types as _types
from collections.abc import Callable as _Callable
from typing import Any as _Any

import spile as _spile
from spile import export as _export
from spile.export import Exported, deserialize, symbolic_shape

__all__ = ["Exported", "call_exported", "deserialize", "export", "poly_spec", "symbolic_shape"]


def export(fun_jax: _Callable[..., _Any], **options: _Any) -> _Callable[..., Exported]:
    """`jax.export.export`, for any function."""
    return _export.export(fun_jax if hasattr(fun_jax, "lower") else _spile.jit(fun_jax), **options)


def call_exported(exported: Exported) -> _Callable[..., _Any]:
    """The function that runs `exported`."""
    return exported.call


def poly_spec(arg_shape: _Any, arg_dtype: _Any, polymorphic_shape: str | None) -> _Any:
    """The type of an argument, with its shape given as text."""
    return _spile.ShapeDtypeStruct(symbolic_shape(polymorphic_shape, like=arg_shape), arg_dtype)


class _CallableModule(_types.ModuleType):
    __call__ = staticmethod(export)


_sys.modules[__name__].__class__ = _CallableModule
