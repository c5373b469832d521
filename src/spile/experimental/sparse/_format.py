"""What all sparse formats share."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from spile import numpy as jnp
from spile._impl.base.source import explain
from spile._impl.ir.sizes import Poly
from spile._impl.trace.core import Tracer, Value
from spile.tree_util import register_pytree_node_class

Shape = tuple[Any, ...]


class SparseEfficiencyError(ValueError):
    """The result would store far more than its operand does."""


class SparseEfficiencyWarning(UserWarning):
    """The result stores far more than its operand does."""


class CuSparseEfficiencyWarning(SparseEfficiencyWarning):
    """JAX's warning about cuSPARSE, for programs that filter it. spile has no cause to give it."""


class JAXSparse:
    """The base of the sparse formats. Each is a pytree of its values and its index arrays."""

    data: Value
    shape: Shape
    _leaves: tuple[str, ...] = ()
    _static: tuple[str, ...] = ("shape",)
    __array_ufunc__ = None  # So that `ndarray @ sparse` comes to `__rmatmul__`.
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, args: Sequence[Value], *, shape: Sequence[int]) -> None:
        self.shape = tuple(n if type(n) is Poly else operator.index(n) for n in shape)
        if any(n < 0 for n in self.shape):
            raise ValueError(explain(f"{self.shape} is not a shape.", "Sizes cannot be negative."))
        if not self._leaves:
            return
        if len(args) != len(self._leaves):
            problem = f"{type(self).__name__} is made of {self._leaves}, and got {len(args)} items."
            raise ValueError(explain(problem, "To convert a dense array, use fromdense."))
        for name, x in zip(self._leaves, map(jnp.asarray, args), strict=True):
            if name != "data" and not jnp.issubdtype(x.dtype, jnp.integer):
                problem = f"The {name} of a sparse array must be integers, and are {x.dtype}."
                raise TypeError(explain(problem, "Convert them with astype(int)."))
            setattr(self, name, x)

    def __init_subclass__(cls) -> None:
        if "_leaves" in vars(cls):
            register_pytree_node_class(cls)

    def tree_flatten(self) -> tuple[tuple[Value, ...], Any]:
        """The arrays, and a dictionary of what is static."""
        static = _Static({name: getattr(self, name) for name in self._static})
        return tuple(getattr(self, name) for name in self._leaves), static

    @classmethod
    def tree_unflatten(cls, aux_data: Any, children: Sequence[Any]) -> Self:
        """The inverse of `tree_flatten`. It checks nothing, since leaves may be of any type."""
        new = object.__new__(cls)
        vars(new).update(aux_data, **dict(zip(cls._leaves, children, strict=True)))
        return new

    def _replace(self, **changes: Any) -> Self:
        new = object.__new__(type(self))
        vars(new).update(vars(self), **changes)
        return new

    dtype = property(lambda self: self.data.dtype, doc="The dtype of the values.")
    nse = property(lambda self: self.data.size, doc="How many entries are stored, with padding.")
    ndim = property(lambda self: len(self.shape), doc="The number of axes.")
    size = property(lambda self: math.prod(self.shape), doc="The size of the dense array.")
    T = property(lambda self: self.transpose(), doc="The array with its axes reversed.")

    def __len__(self) -> int:
        return int(self.shape[0])

    def __repr__(self) -> str:
        try:
            extra = [name for name in ("n_batch", "n_dense") if getattr(self, name, 0)]
            facts = "".join(f", {name}={getattr(self, name)}" for name in ["nse", *extra])
            text = f"{type(self).__name__}({self.dtype}{list(self.shape)}{facts})"
        except (AttributeError, IndexError):
            return f"{type(self).__name__}(<invalid>)"
        return f"{type(self.data).__name__}[{text}]" if isinstance(self.data, Tracer) else text

    def block_until_ready(self) -> Self:
        """The array itself, which is always ready."""
        return self

    def todense(self) -> Value:
        """The same elements as an ordinary array."""
        raise NotImplementedError(f"{type(self).__name__} does not define todense.")

    def transpose(self, axes: Sequence[int] | None = None) -> Any:
        """The array with its axes permuted, or else reversed."""
        raise NotImplementedError(f"{type(self).__name__} does not define transpose.")


class _Static(dict[str, Any]):
    """A tree's structure is hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.values()))


def is_sparse(x: Any) -> bool:
    return isinstance(x, JAXSparse)


def require_room(index_dtype: Any, sizes: Sequence[Any]) -> None:
    """Padding is written as the size of its axis, so that too must fit."""
    if (most := max((n for n in sizes if type(n) is int), default=0)) > np.iinfo(index_dtype).max:
        problem = f"Sparse indices of dtype {np.dtype(index_dtype)} cannot count to {most}."
        raise ValueError(explain(problem, "Use a wider index_dtype, and jax_enable_x64 for int64."))
