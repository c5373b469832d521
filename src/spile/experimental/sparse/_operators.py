"""The operators and methods of sparse arrays, and how `vmap` maps them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

from spile import numpy as jnp
from spile import tree_util
from spile._arrays._operands import OPERAND_TYPES
from spile._impl.api.vmappable import register_vmappable
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile.experimental.sparse._bcoo import BCOO
from spile.experimental.sparse._bcsr import BCSR
from spile.experimental.sparse._format import JAXSparse, is_sparse
from spile.experimental.sparse._sparsify import sparsify


def _binary(function: Callable[[Value, Value], Value], reflected: bool) -> Callable[..., Any]:
    def method(self: JAXSparse, other: Any) -> Any:
        if not (is_sparse(other) or isinstance(other, OPERAND_TYPES)):
            return NotImplemented
        return sparsify(function)(*((other, self) if reflected else (self, other)))

    return method


def _as_dense_does(name: str, doc: str | None = None) -> Callable[..., Any]:
    """The method of ordinary arrays. Only `self` is traced, so the rest may be static."""

    def method(self: JAXSparse, *args: Any, **kwargs: Any) -> Any:
        return sparsify(lambda x: getattr(x, name)(*args, **kwargs))(self)

    method.__name__, method.__doc__ = name, doc
    return method


def _transpose(self: Any, axes: Any = None) -> Any:
    """The array with its axes in this order, or else reversed."""
    return sparsify(jnp.transpose)(self, axes=axes)


def _rows(self: Any) -> Iterator[Any]:
    return (self[k] for k in range(len(self)))


def _enter(enter: Callable[..., Value], index: Any, mat: Any, axis: int | None) -> Any:
    if axis is None:
        return mat
    if not 0 <= (axis := axis + mat.ndim * (axis < 0)) < mat.n_batch:
        problem = f"Cannot map in_axis={axis} of {mat}, which is not a batch axis."
        raise ValueError(explain(problem, "Make it one with update_layout(n_batch=...)."))

    def element(x: Value) -> Value:
        return enter(x, axis) if x.shape[axis] == mat.shape[axis] else x.squeeze(axis)

    shape = mat.shape[:axis] + mat.shape[axis + 1 :]
    return tree_util.tree_map(element, mat)._replace(shape=shape)


def _leave(leave: Callable[..., Value], size: int, mat: Any, axis: int | None) -> Any:
    if axis is not None and not 0 <= (axis := axis + (mat.ndim + 1) * (axis < 0)) <= mat.n_batch:
        problem = f"Cannot add out_axis={axis} to {mat}: batch axes come before all others."
        raise ValueError(explain(problem, "Use out_axes=0."))
    shape = mat.shape if axis is None else (*mat.shape[:axis], size, *mat.shape[axis:])
    return tree_util.tree_map(lambda x: leave(size, x, axis), mat)._replace(shape=shape)


def install() -> None:
    for name in ("add", "sub", "mul", "truediv", "matmul"):
        function = jnp.matmul if name == "matmul" else getattr(operator, name)
        setattr(JAXSparse, f"__{name}__", _binary(function, False))
        setattr(JAXSparse, f"__r{name}__", _binary(function, True))
    for name in "neg pos abs pow getitem".split():
        setattr(JAXSparse, f"__{name}__", _as_dense_does(f"__{name}__"))
    JAXSparse.__iter__ = _rows  # type: ignore[attr-defined]
    JAXSparse.sum = _as_dense_does("sum", "The sum over some axes, or a dense scalar.")  # type: ignore[attr-defined]
    docs = {"astype": "A copy in another dtype.", "reshape": "The same elements in another shape."}
    docs["transpose"] = "The array with its axes permuted, or else reversed."
    for cls in (BCOO, BCSR):
        for name, doc in docs.items():
            setattr(cls, name, _as_dense_does(name, doc))
        register_vmappable(cls, int, int, _enter, _leave, None)
    BCOO.transpose = _transpose  # type: ignore[method-assign]
