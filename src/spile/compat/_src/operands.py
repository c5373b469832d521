"""How `jax._src.numpy.util` checks and promotes operands, for libraries that extend `numpy`."""

from __future__ import annotations

from typing import Any

from spile._arrays import _operands
from spile._arrays._operands import TO_INEXACT, TO_NUMBER, align_ranks, as_array
from spile._impl.trace.core import Value


def ensure_arraylike_tuple(fun_name: str, tup: Any) -> tuple[Value, ...]:
    return tuple(as_array(fun_name, x) for x in tup)


def ensure_arraylike(fun_name: str, /, *args: Any) -> Any:
    arrays = ensure_arraylike_tuple(fun_name, args)
    return arrays[0] if len(arrays) == 1 else arrays


def check_arraylike(fun_name: str, *args: Any) -> None:
    ensure_arraylike_tuple(fun_name, args)


def promote_dtypes(*args: Any) -> list[Value]:
    return _operands.promote("promote_dtypes", *args)


def promote_dtypes_inexact(*args: Any) -> list[Value]:
    return _operands.promote("promote_dtypes", *args, lift=TO_INEXACT)


def promote_dtypes_numeric(*args: Any) -> list[Value]:
    return _operands.promote("promote_dtypes", *args, lift=TO_NUMBER)


def promote_shapes(fun_name: str, *args: Any) -> list[Value]:
    return list(align_ranks(*ensure_arraylike_tuple(fun_name, args)))


def promote_args(fun_name: str, *args: Any) -> list[Value]:
    return promote_shapes(fun_name, *_operands.promote(fun_name, *args))


def promote_args_inexact(fun_name: str, *args: Any) -> list[Value]:
    return promote_shapes(fun_name, *_operands.promote(fun_name, *args, lift=TO_INEXACT))
