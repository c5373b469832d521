"""The batched format of compressed rows, and its conversions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spile import numpy as jnp
from spile._impl.base.source import explain
from spile._impl.ops.sparse import rows_of_entries
from spile._impl.trace.core import Value
from spile.experimental.sparse import _bcoo, _shapes
from spile.experimental.sparse._bcoo import BCOO
from spile.experimental.sparse._format import JAXSparse, require_room


class BCSR(JAXSparse):
    """Matrices whose entries lie row after row: those of row i from `indptr[i]` to `indptr[i + 1]`.

    `data` is [*batch, nse, *dense], the columns `indices` are [*batch, nse], and `indptr` is
    [*batch, rows + 1]. An entry in no row, or whose column is out of range, is padding.
    """

    indices: Value
    indptr: Value
    _leaves = ("data", "indices", "indptr")
    _static = ("shape", "indices_sorted", "unique_indices")

    def __init__(
        self,
        args: tuple[Value, Value, Value],
        *,
        shape: Sequence[int],
        indices_sorted: bool = False,
        unique_indices: bool = False,
    ) -> None:
        super().__init__(args, shape=shape)
        self.indices_sorted, self.unique_indices = bool(indices_sorted), bool(unique_indices)
        check(self)

    nse = property(lambda self: self.indices.shape[-1], doc="The entries of each matrix.")
    n_batch = property(lambda self: self.indices.ndim - 1, doc="The number of batch axes.")
    n_sparse = property(lambda self: 2, doc="The number of sparse axes.")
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
    ) -> BCSR:
        """The first `nse` elements that are not zero. Under `jit`, `nse` must be given."""
        layout = {"n_dense": n_dense, "n_batch": n_batch}
        return bcsr_fromdense(mat, nse=nse, index_dtype=index_dtype, **layout)

    @classmethod
    def from_scipy_sparse(
        cls, mat: Any, *, index_dtype: Any = None, n_dense: int = 0, n_batch: int = 0
    ) -> BCSR:
        """A copy of one of SciPy's sparse matrices, in any format."""
        _bcoo.require_scipy(mat, index_dtype := index_dtype or np.int32)
        _require_two_sparse_axes(mat.ndim - n_dense - n_batch)
        mat = mat.tocsr()
        require_room(jnp.result_type(index_dtype), [int(mat.nnz)])
        indices, indptr = mat.indices.astype(index_dtype), mat.indptr.astype(index_dtype)
        return cls((mat.data, indices, indptr), shape=mat.shape)

    @classmethod
    def from_bcoo(cls, arr: BCOO) -> BCSR:
        """The same entries, of an array that has two sparse axes."""
        _require_two_sparse_axes(arr.n_sparse)
        return _compressed(arr.sort_indices())

    def to_bcoo(self) -> BCOO:
        """The same entries in the same order, with coordinates."""
        check(self)
        batch, indptr = self.indptr.shape[:-1], _bcoo.widened(self.indptr)
        rows = rows_of_entries(indptr.reshape(math.prod(batch), indptr.shape[-1]), self.nse)
        pair = jnp.broadcast_arrays(rows.reshape(*batch, self.nse), _bcoo.widened(self.indices))
        return BCOO((self.data, jnp.stack(pair, -1)), shape=self.shape)

    def todense(self) -> Value:
        """The same elements as an ordinary array."""
        return bcsr_todense(self)

    def sum_duplicates(self, nse: int | None = None, remove_zeros: bool = True) -> BCSR:
        """One entry for each position, in order. Under `jit`, `nse` must be given."""
        return _compressed(self.to_bcoo().sum_duplicates(nse, remove_zeros))


def _require_two_sparse_axes(count: int) -> None:
    if count != 2:
        problem = f"BCSR must have 2 sparse axes, and this array would have {count}."
        raise ValueError(explain(problem, "Set n_batch and n_dense to leave two, or use BCOO."))


def check(mat: BCSR) -> None:
    first = mat.n_batch
    if 0 <= first <= mat.ndim - 2:
        stored = zip(mat.shape[:first], *(x.shape for x in mat.tree_flatten()[0]), strict=False)
        if (
            mat.data.shape[first:] == (mat.nse, *mat.shape[first + 2 :])
            and mat.indptr.shape[first:] == (mat.shape[first] + 1,)
            and all(set(sizes) <= {1, n} for n, *sizes in stored)
        ):
            return
    problem = (
        f"Invalid data.shape={mat.data.shape}, indices.shape={mat.indices.shape} and "
        f"indptr.shape={mat.indptr.shape} for a BCSR of shape {mat.shape}."
    )
    fix = "Give them as [*batch, nse, *dense], [*batch, nse] and [*batch, rows + 1]."
    raise ValueError(explain(problem, fix))


def _compressed(mat: BCOO) -> BCSR:
    """Of entries in order, with the whole batch shape, whose padding is last."""
    rows, batch = mat.indices[..., 0], mat.shape[: mat.n_batch]
    require_room(rows.dtype, [mat.nse])
    places = *[_bcoo.counting(rows.shape, k) for k in range(mat.n_batch)], rows.astype(int) + 1
    counts = _bcoo.added_at((*batch, mat.shape[mat.n_batch] + 1), places, jnp.ones_like(rows))
    indptr = jnp.cumsum(counts, -1, dtype=rows.dtype)
    return BCSR((mat.data, mat.indices[..., 1], indptr), shape=mat.shape)


def bcsr_fromdense(
    mat: Value,
    *,
    nse: int | None = None,
    n_batch: int = 0,
    n_dense: int = 0,
    index_dtype: Any = np.int32,
) -> BCSR:
    """The first `nse` elements that are not zero. Under `jit`, `nse` must be given."""
    _require_two_sparse_axes(jnp.ndim(mat) - n_batch - n_dense)
    layout = {"n_dense": n_dense, "n_batch": n_batch}
    return _compressed(_bcoo.bcoo_fromdense(mat, nse=nse, index_dtype=index_dtype, **layout))


def bcsr_todense(mat: BCSR) -> Value:
    """The same elements as an ordinary array."""
    return mat.to_bcoo().todense()


def bcsr_extract(indices: Value, indptr: Value, mat: Value) -> Value:
    """The elements of the dense `mat` at the entries that these columns and row starts describe."""
    mat = jnp.asarray(mat)
    data = jnp.zeros(indices.shape + mat.shape[indices.ndim + 1 :], mat.dtype)
    return _bcoo.sample(BCSR((data, indices, indptr), shape=mat.shape).to_bcoo(), mat)


def bcsr_sum_duplicates(mat: BCSR, nse: int | None = None) -> BCSR:
    """One entry for each position, in order, up to `nse`. Under `jit`, that must be given."""
    return mat.sum_duplicates(nse, remove_zeros=False)


def bcsr_broadcast_in_dim(
    mat: BCSR, *, shape: Sequence[int], broadcast_dimensions: Sequence[int], sharding: Any = None
) -> BCSR:
    """Axis k becomes axis `broadcast_dimensions[k]` of `shape`, and is repeated along the rest."""
    layout = {"shape": shape, "broadcast_dimensions": broadcast_dimensions}
    return BCSR.from_bcoo(_shapes.bcoo_broadcast_in_dim(mat.to_bcoo(), **layout))


def bcsr_concatenate(operands: Sequence[BCSR], *, dimension: int) -> BCSR:
    """The arrays end to end along an axis."""
    joined = _shapes.bcoo_concatenate([x.to_bcoo() for x in operands], dimension=dimension)
    return BCSR.from_bcoo(joined)


def as_bcoo(x: Any) -> Any:
    """A sparse array of any format as a BCOO, and anything else as it is."""
    return x.to_bcoo() if hasattr(type(x), "to_bcoo") else x
