"""The batched coordinate format, and its conversions."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spile import lax
from spile import numpy as jnp
from spile._impl.base import errors
from spile._impl.base.source import explain
from spile._impl.ops.indexing import wrap_negative
from spile._impl.trace.core import Value, concrete_value
from spile.experimental.sparse._format import (
    JAXSparse,
    Shape,
    SparseEfficiencyError,
    SparseEfficiencyWarning,
    require_room,
)


class BCOO(JAXSparse):
    """A list of values, each with its coordinates. Entries with the same coordinates add up.

    The axes are first `n_batch` with a list for each position, then `n_sparse` that coordinates
    count along, and last `n_dense` that each value fills. So `data` is [*batch, nse, *dense] and
    `indices` is [*batch, nse, n_sparse], where a batch axis of size 1 is broadcast. A negative
    index counts from the end, and an entry with any other index out of range is padding.
    """

    indices: Value
    _leaves = ("data", "indices")
    _static = ("shape", "indices_sorted", "unique_indices")

    def __init__(
        self,
        args: tuple[Value, Value],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        super().__init__(args, shape=shape)
        self.indices_sorted, self.unique_indices = bool(indices_sorted), bool(unique_indices)
        check(self)

    nse = property(lambda self: self.indices.shape[-2], doc="The length of each list.")
    n_batch = property(lambda self: self.indices.ndim - 2, doc="The number of batch axes.")
    n_sparse = property(lambda self: self.indices.shape[-1], doc="The number of sparse axes.")
    n_dense = property(
        lambda self: self.data.ndim - 1 - self.n_batch, doc="The number of dense axes."
    )

    @classmethod
    def fromdense(
        cls,
        mat: Value,
        *,
        nse: int | None = None,
        index_dtype: Any = np.int32,
        n_dense: int = 0,
        n_batch: int = 0,
    ) -> BCOO:
        """The first `nse` elements that are not zero. Under `jit`, `nse` must be given."""
        layout = {"n_dense": n_dense, "n_batch": n_batch}
        return bcoo_fromdense(mat, nse=nse, index_dtype=index_dtype, **layout)

    @classmethod
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: Any = None, n_dense: int = 0, n_batch: int = 0
    ) -> BCOO:
        """A copy of one of SciPy's sparse matrices or arrays, in any format."""
        require_scipy(mat, index_dtype := index_dtype or np.int32)
        mat = mat.tocoo()
        indices = np.stack(mat.coords, axis=1).astype(index_dtype)
        new = cls((mat.data, indices), shape=mat.shape)
        return new.update_layout(n_batch=n_batch, n_dense=n_dense, on_inefficient=None)

    def todense(self) -> Value:
        """The same elements as an ordinary array."""
        return bcoo_todense(self)

    def sort_indices(self) -> BCOO:
        """The same entries, in row-major order."""
        return bcoo_sort_indices(self)

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> BCOO:
        """One entry for each position, in order. Under `jit`, `nse` must be given."""
        return bcoo_sum_duplicates(_without_zeros(self) if remove_zeros else self, nse)

    def update_layout(
        self,
        *,
        n_batch: int | None = None,
        n_dense: int | None = None,
        on_inefficient: str | None = "error",
    ) -> BCOO:
        """The same array with other numbers of batch and dense axes: see `bcoo_update_layout`."""
        layout = {"n_batch": n_batch, "n_dense": n_dense}
        return bcoo_update_layout(self, on_inefficient=on_inefficient, **layout)


def require_scipy(mat: Any, index_dtype: Any) -> None:
    if not hasattr(mat, "tocoo"):
        problem = f"from_scipy_sparse got {type(mat).__name__}, which is not sparse."
        raise TypeError(explain(problem, "Use fromdense for an ordinary array."))
    require_room(jnp.result_type(index_dtype), mat.shape)


def parts_of_shape(mat: BCOO) -> tuple[Shape, Shape, Shape]:
    """The sizes of the batch axes, of the sparse ones and of the dense ones."""
    first, last = mat.n_batch, mat.n_batch + mat.n_sparse
    return mat.shape[:first], mat.shape[first:last], mat.shape[last:]


def check(mat: BCOO) -> None:
    if mat.indices.ndim >= 2 and mat.n_batch + mat.n_sparse <= mat.ndim:
        batch, _, dense = parts_of_shape(mat)
        stored = zip(batch, mat.data.shape, mat.indices.shape, strict=False)
        if mat.data.shape[len(batch) :] == (mat.nse, *dense) and all(
            {a, b} <= {1, n} for n, a, b in stored
        ):
            return
    problem = (
        f"Invalid data.shape={mat.data.shape} and indices.shape={mat.indices.shape} for a BCOO of "
        f"shape {mat.shape}."
    )
    fix = "Give data as [*batch, nse, *dense], and indices as [*batch, nse, n_sparse]."
    raise ValueError(explain(problem, fix))


def entries(mat: BCOO) -> tuple[Value, list[Value], Value]:
    """The values, the index along each sparse axis, and which entries are not padding.

    All have the whole batch shape. No index of a real entry is negative, and padding's value is 0.
    """
    check(mat)
    batch, sparse, dense = parts_of_shape(mat)
    indices = jnp.broadcast_to(widened(mat.indices), (*batch, mat.nse, len(sparse)))
    columns = [wrap_negative(indices[..., k], n) for k, n in enumerate(sparse)]
    exists = jnp.ones((*batch, mat.nse), bool)
    for column, size in zip(columns, sparse, strict=True):
        exists &= (column >= 0) & (column < size)
    return masked(exists, jnp.broadcast_to(mat.data, (*exists.shape, *dense))), columns, exists


def widened(indices: Value) -> Value:
    """As int32 or int64, in which arithmetic on them is safe."""
    if indices.dtype.kind == "i" and indices.dtype.itemsize >= 4:
        return indices
    wide: np.dtype = np.dtype(np.int64 if indices.dtype.itemsize == 8 else np.int32)
    if indices.dtype.itemsize == wide.itemsize:
        indices = jnp.minimum(indices, np.iinfo(wide).max)
    return indices.astype(wide)


def masked(keep: Value, data: Value) -> Value:
    keep = keep.reshape(keep.shape + (1,) * (data.ndim - keep.ndim))
    return jnp.where(keep, data, jnp.zeros((), data.dtype))


def from_entries(
    data: Value, columns: Sequence[Value], exists: Value, shape: Shape, like: Value, **flags: bool
) -> BCOO:
    """The inverse of `entries`, with indices of the dtype of `like` if they fit it."""
    sizes, dtype = shape[exists.ndim - 1 :][: len(columns)], like.dtype
    if any(type(n) is int and n > np.iinfo(dtype).max for n in sizes):
        require_room(dtype := jnp.result_type(int), sizes)
    pairs = zip(columns, sizes, strict=True)
    columns = [jnp.where(exists, column, size).astype(dtype) for column, size in pairs]
    indices = jnp.stack(columns, -1) if columns else jnp.zeros((*exists.shape, 0), dtype)
    return BCOO((masked(exists, data), indices), shape=shape, **flags)


def counting(shape: Shape, axis: int) -> Value:
    return lax.broadcasted_iota(np.int32, shape, axis)


def _places(columns: Sequence[Value], exists: Value) -> tuple[Value, ...]:
    """An index into the batch and sparse axes of the dense array."""
    return *[counting(exists.shape, k) for k in range(exists.ndim - 1)], *columns


def added_at(shape: Shape, places: tuple[Value, ...], data: Value) -> Value:
    """Zeros with `data` added at `places`, except those that are out of range."""
    total = jnp.zeros(shape, data.dtype)
    if not total.size or not data.size:
        return total
    if not places:
        return data.sum(0, dtype=data.dtype)
    if data.dtype == bool:
        return added_at(shape, places, data.astype(np.int32)) > 0
    return total.at[places].add(data, mode="drop", wrap_negative_indices=False)


def bcoo_todense(mat: BCOO) -> Value:
    """The same elements as an ordinary array."""
    data, columns, exists = entries(mat)
    return added_at(mat.shape, _places(columns, exists), data)


def sample(mat: BCOO, dense: Value) -> Value:
    """The elements of `dense` at the entries of `mat`, and 0 at its padding.

    `dense` has the same rank, and is broadcast along any axis of size 1.
    """
    data, columns, exists = entries(mat)
    if not dense.size:
        return jnp.zeros(data.shape, dense.dtype)
    places = _places(columns, exists)
    taken = dense.at[places].get(mode="clip") if places else dense[None]
    return masked(exists, jnp.broadcast_to(taken, data.shape))


def _static_count(nse: Any, function: str) -> int:
    if (count := concrete_value(nse)) is None:
        problem = f"The number of entries that {function} keeps depends on traced values."
        fix = "Pass nse= as a Python integer. Entries beyond those needed are padding."
        raise errors.ConcretizationTypeError(explain(problem, fix))
    if count < 0:
        raise ValueError(explain(f"{function} got nse={count}.", "It cannot be negative."))
    return int(count)


def bcoo_fromdense(
    mat: Value,
    *,
    nse: int | None = None,
    n_batch: int = 0,
    n_dense: int = 0,
    index_dtype: Any = np.int32,
) -> BCOO:
    """The first `nse` elements that are not zero. Under `jit`, `nse` must be given."""
    mat = jnp.asarray(mat)
    require_layout(mat.ndim, n_batch, n_dense)
    batch, sparse = mat.shape[:n_batch], mat.shape[n_batch : mat.ndim - n_dense]
    require_room(index_dtype := jnp.result_type(index_dtype), sparse)
    present = (mat != 0).any(tuple(range(mat.ndim - n_dense, mat.ndim)))
    present = present.reshape(*batch, math.prod(sparse))
    nse = _static_count(present.sum(-1).max(initial=0) if nse is None else nse, "fromdense")
    slots = jnp.where(present, jnp.cumsum(present, -1) - 1, nse)
    flat = added_at((*batch, nse), _places([slots], slots), counting(slots.shape, n_batch))
    exists = counting(flat.shape, n_batch) < present.sum(-1, keepdims=True)
    data = jnp.zeros((*flat.shape, *mat.shape[mat.ndim - n_dense :]), mat.dtype)
    like, flags = jnp.zeros((), index_dtype), {"indices_sorted": True, "unique_indices": True}
    pattern = from_entries(data, unravel(flat, sparse), exists, mat.shape, like, **flags)
    return pattern._replace(data=sample(pattern, mat))


def ravel(columns: Sequence[Value], sizes: Shape, like: Value) -> Value:
    """Row-major positions, of the shape of `like`."""
    require_room(dtype := jnp.result_type(int), [math.prod(sizes)])
    flat = jnp.zeros(like.shape, dtype)
    for column, size in zip(columns, sizes, strict=True):
        flat = flat * size + column.astype(dtype)
    return flat


def unravel(flat: Value, sizes: Shape) -> list[Value]:
    return [flat // math.prod(sizes[k + 1 :]) % size for k, size in enumerate(sizes)]


def _sorting_order(columns: Sequence[Value], exists: Value) -> Value:
    return jnp.lexsort([*[jnp.where(exists, x, 0) for x in reversed(columns)], ~exists])


def _permuted(x: Value, order: Value) -> Value:
    return x[_places([order], order)] if x.size else x


def bcoo_sort_indices(mat: BCOO) -> BCOO:
    """The same entries in row-major order, with padding last."""
    data, columns, exists = entries(mat)
    order = _sorting_order(columns, exists)
    data, exists, *columns = (_permuted(x, order) for x in (data, exists, *columns))
    flags = {"indices_sorted": True, "unique_indices": mat.unique_indices}
    return from_entries(data, columns, exists, mat.shape, mat.indices, **flags)


def number_positions(columns: Sequence[Value], exists: Value) -> tuple[Value, Value]:
    """Each entry's rank among the distinct positions, and whether it is the first one there."""
    order = _sorting_order(columns, exists)
    is_new = counting(order.shape, order.ndim - 1) == 0
    for column in columns:
        column = _permuted(column, order)
        is_new |= column != jnp.roll(column, 1, -1)
    ranks = jnp.cumsum(is_new, -1) - 1
    ranks, is_new = (added_at(order.shape, _places([order], order), x) for x in (ranks, is_new))
    return ranks, is_new & exists


def bcoo_sum_duplicates(mat: BCOO, nse: int | None = None) -> BCOO:
    """One entry for each position, in order, up to `nse`. Under `jit`, that must be given."""
    data, columns, exists = entries(mat)
    ranks, is_first = number_positions(columns, exists)
    count = is_first.sum(-1, keepdims=True)
    nse = _static_count(count.max(initial=0) if nse is None else nse, "sum_duplicates")
    shape, places = (*exists.shape[:-1], nse), _places([ranks], exists)
    data = added_at(shape + data.shape[len(shape) :], places, data)
    columns = [added_at(shape, places, masked(is_first, x)) for x in columns]
    exists = counting(shape, mat.n_batch) < count
    flags = {"indices_sorted": True, "unique_indices": True}
    return from_entries(data, columns, exists, mat.shape, mat.indices, **flags)


def _without_zeros(mat: BCOO) -> BCOO:
    data, columns, exists = entries(mat)
    exists &= (data != 0).any(tuple(range(exists.ndim, data.ndim)))
    return from_entries(data, columns, exists, mat.shape, mat.indices)


def bcoo_extract(sparr: BCOO, arr: Value, *, assume_unique: bool | None = None) -> BCOO:
    """The elements of `arr` at the entries of `sparr`. A repeated position is given it once."""
    arr = jnp.asarray(arr)
    if not isinstance(sparr, BCOO):
        problem = f"bcoo_extract takes a BCOO first, and got {type(sparr).__name__}."
        raise TypeError(explain(problem, "Pass the pattern as a BCOO."))
    if arr.shape != sparr.shape:
        problem = f"bcoo_extract got the shapes {sparr.shape} and {arr.shape}."
        raise ValueError(explain(problem, "They must be the same."))
    data = sample(sparr, arr)
    if not (sparr.unique_indices if assume_unique is None else assume_unique):
        data = masked(number_positions(*entries(sparr)[1:])[1], data)
    return sparr._replace(data=data)


def require_layout(ndim: int, n_batch: int, n_dense: int) -> None:
    if min(n_batch, n_dense) < 0 or n_batch + n_dense > ndim:
        problem = f"An array of {ndim} axes cannot have n_batch={n_batch} and n_dense={n_dense}."
        raise ValueError(explain(problem, "Neither may be negative, nor their sum above ndim."))


def bcoo_update_layout(
    mat: BCOO,
    *,
    n_batch: int | None = None,
    n_dense: int | None = None,
    on_inefficient: str | None = "error",
) -> BCOO:
    """The same array with other numbers of batch and dense axes.

    More of either multiplies what is stored. That is an "error", a "warn"ing, or with None allowed.
    """
    n_batch = mat.n_batch if n_batch is None else n_batch
    n_dense = mat.n_dense if n_dense is None else n_dense
    require_layout(mat.ndim, n_batch, n_dense)
    if on_inefficient not in ("error", "warn", None):
        problem = f"update_layout got on_inefficient={on_inefficient!r}."
        raise ValueError(explain(problem, "Use 'error', 'warn' or None."))
    gained = (
        mat.shape[mat.n_batch : n_batch] + mat.shape[mat.ndim - n_dense : mat.ndim - mat.n_dense]
    )
    if on_inefficient and math.prod(gained) > 1:
        problem = f"This layout of {mat} stores {math.prod(gained)} times as much."
        text = explain(problem, "Pass on_inefficient=None to allow it.")
        if on_inefficient == "error":
            raise SparseEfficiencyError(text)
        warnings.warn(text, SparseEfficiencyWarning, stacklevel=2)
    steps: list[tuple[Callable[[BCOO], BCOO], int]] = [
        (_dense_to_sparse, mat.n_dense - n_dense),
        (_batch_to_sparse, mat.n_batch - n_batch),
        (_sparse_to_dense, n_dense - mat.n_dense),
        (_sparse_to_batch, n_batch - mat.n_batch),
    ]
    for step, count in steps:
        for _ in range(count):
            mat = step(mat)
    return mat


def _merged(x: Value, axis: int) -> Value:
    return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])


def _dense_to_sparse(mat: BCOO) -> BCOO:
    (data, columns, exists), axis = entries(mat), mat.n_batch
    grid = data.shape[: axis + 2]
    exists, *columns = (jnp.broadcast_to(x[..., None], grid) for x in (exists, *columns))
    data, exists, *columns = (
        _merged(x, axis) for x in (data, exists, *columns, counting(grid, axis + 1))
    )
    unique = mat.unique_indices
    return from_entries(data, columns, exists, mat.shape, mat.indices, unique_indices=unique)


def _batch_to_sparse(mat: BCOO) -> BCOO:
    (data, columns, exists), axis = entries(mat), mat.n_batch - 1
    data, exists, *columns = (
        _merged(x, axis) for x in (data, exists, counting(exists.shape, axis), *columns)
    )
    unique = mat.unique_indices
    return from_entries(data, columns, exists, mat.shape, mat.indices, unique_indices=unique)


def _sparse_to_dense(mat: BCOO) -> BCOO:
    (data, (*columns, last), exists), axis = entries(mat), mat.n_batch + 1
    grid = (*last.shape, mat.shape[mat.ndim - mat.n_dense - 1])
    data = masked(last[..., None] == counting(grid, axis), jnp.expand_dims(data, axis))
    return from_entries(data, columns, exists, mat.shape, mat.indices)


def _sparse_to_batch(mat: BCOO) -> BCOO:
    (data, (first, *columns), exists), axis = entries(mat), mat.n_batch
    grid = (*mat.shape[: axis + 1], mat.nse)
    data, exists, first, *columns = (
        jnp.expand_dims(x, axis) for x in (data, exists, first, *columns)
    )
    exists &= first == counting(grid, axis)
    return from_entries(data, columns, exists, mat.shape, mat.indices)


def with_layout(mat: BCOO, n_batch: int | None = None, n_dense: int | None = None) -> BCOO:
    return bcoo_update_layout(mat, n_batch=n_batch, n_dense=n_dense, on_inefficient=None)
