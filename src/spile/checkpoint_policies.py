"""Policies for `checkpoint`, which say of each value whether the forward pass keeps it."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from spile._impl.api.arguments import Function
from spile._impl.base.source import explain
from spile._impl.ops.calls.identity import name_p
from spile._impl.ops.calls.remat import Offloadable, Recompute, Saveable
from spile._impl.trace.core import Primitive

__all__ = [
    "checkpoint_dots",
    "checkpoint_dots_with_no_batch_dims",
    "dots_saveable",
    "dots_with_no_batch_dims_saveable",
    "everything_saveable",
    "nothing_saveable",
    "offload_dot_with_no_batch_dims",
    "save_and_offload_only_these_names",
    "save_any_names_but_these",
    "save_anything_except_these_names",
    "save_from_both_policies",
    "save_only_these_names",
]


def everything_saveable(*_: Any, **__: Any) -> bool:
    """Keep every value, as if there were no checkpoint."""
    return True


def nothing_saveable(*_: Any, **__: Any) -> bool:
    """Keep no value, as with no policy."""
    return False


def dots_saveable(prim: Primitive, *args: Any, **params: Any) -> bool:
    """Keep matrix products and convolutions."""
    return prim.name in ("dot_general", "conv_general_dilated")


def dots_with_no_batch_dims_saveable(prim: Primitive, *args: Any, **params: Any) -> bool:
    """Keep the matrix products that have no batch axis."""
    return prim.name == "dot_general" and not params["dimension_numbers"][1][0]


checkpoint_dots = dots_saveable
checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable


def offload_dot_with_no_batch_dims(offload_src: str, offload_dst: str) -> Function:
    """Keep the matrix products that have no batch axis, in memory of the kind `offload_dst`."""
    return functools.partial(_offload_dots, Offloadable(offload_src, offload_dst))


def _offload_dots(answer: Offloadable, /, *args: Any, **params: Any) -> Any:
    return answer if dots_with_no_batch_dims_saveable(*args, **params) else Recompute


def _by_name(
    listed: dict[str, Any], unlisted: Any, unnamed: Any, prim: Primitive, /, *_: Any, **params: Any
) -> Any:
    """The answer for a value's name. Policies are partials, because closures do not pickle."""
    return listed.get(params["name"], unlisted) if prim is name_p else unnamed


def save_only_these_names(*names_which_can_be_saved: str) -> Function:
    """Keep the values that `checkpoint_name` gave one of these names."""
    return functools.partial(_by_name, dict.fromkeys(names_which_can_be_saved, True), False, False)


def save_any_names_but_these(*names_not_to_save: str) -> Function:
    """Keep the values that have a name, unless it is one of these."""
    return functools.partial(_by_name, dict.fromkeys(names_not_to_save, False), True, False)


def save_anything_except_these_names(*names_not_to_save: str) -> Function:
    """Keep every value, unless it has one of these names."""
    return functools.partial(_by_name, dict.fromkeys(names_not_to_save, False), True, True)


def save_and_offload_only_these_names(
    *,
    names_which_can_be_saved: Iterable[str],
    names_which_can_be_offloaded: Iterable[str],
    offload_src: str,
    offload_dst: str,
) -> Function:
    """Keep the values with the first names where they are, and move those with the second."""
    saved, offloaded = set(names_which_can_be_saved), set(names_which_can_be_offloaded)
    if both := saved & offloaded:
        problem = f"The names should be exclusive, and {sorted(both)} are both saved and offloaded."
        raise ValueError(explain(problem, "List each name once."))
    listed: dict[str, Any] = dict.fromkeys(saved, Saveable)
    listed |= dict.fromkeys(offloaded, Offloadable(offload_src, offload_dst))
    return functools.partial(_by_name, listed, Recompute, Recompute)


def save_from_both_policies(policy_1: Function, policy_2: Function) -> Function:
    """Keep what either of two policies keeps. Both must answer with bools."""
    return functools.partial(_either, policy_1, policy_2)


def _either(first: Function, second: Function, /, *args: Any, **params: Any) -> bool:
    answers = first(*args, **params), second(*args, **params)
    if not all(isinstance(answer, bool) for answer in answers):
        problem = f"The return value of the policies should be a boolean, and got {answers}."
        raise ValueError(explain(problem, "Write one policy that does the work of both."))
    return any(answers)
