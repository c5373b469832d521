"""Making sparse arrays, and making them dense."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from spile import numpy as jnp
from spile import random
from spile._impl.api.vmap import vmap
from spile._impl.base.source import explain
from spile._impl.ops.sparse import todense_p
from spile._impl.trace.core import Tracer, Value
from spile.experimental.sparse._bcoo import (
    BCOO,
    bcoo_sum_duplicates,
    from_entries,
    require_layout,
    unravel,
    with_layout,
)
from spile.experimental.sparse._bcsr import BCSR
from spile.experimental.sparse._format import is_sparse, require_room
from spile.experimental.sparse._matrices import COO, CSR


def todense(arr: Any) -> Value:
    """An ordinary array with the same elements. It works inside `sparsify` too."""
    if is_sparse(arr):
        return arr.todense()
    return todense_p.bind(arr) if isinstance(arr, Tracer) else jnp.asarray(arr)


def _in_format(mat: BCOO, sparse_format: str) -> Any:
    if sparse_format == "bcoo":
        return mat._replace(indices_sorted=True, unique_indices=True)
    if sparse_format == "coo":
        return COO._from_sorted(mat)
    if sparse_format == "csc":
        return _in_format(mat.T, "csr").T
    if sparse_format not in ("bcsr", "csr"):
        problem = f"There is no sparse_format {sparse_format!r}."
        raise ValueError(explain(problem, "Use 'bcoo', 'bcsr', 'coo', 'csr' or 'csc'."))
    rows = BCSR.from_bcoo(mat)
    return rows if sparse_format == "bcsr" else CSR(rows.tree_flatten()[0], shape=rows.shape)


def _layout(shape: Sequence[int], n_batch: int, n_dense: int) -> list[tuple[int, ...]]:
    shape = tuple(map(operator.index, shape))
    require_layout(len(shape), n_batch, n_dense)
    last = len(shape) - n_dense
    return [shape[:n_batch], shape[n_batch:last], shape[last:]]


def _blank(
    shape: Sequence[int], dtype: Any, like: Value, n_batch: int = 0, n_dense: int = 0, nse: int = 0
) -> BCOO:
    batch, sparse, dense = _layout(shape, n_batch, n_dense)
    data, exists = jnp.zeros((*batch, nse, *dense), dtype), jnp.zeros((*batch, nse), bool)
    return from_entries(data, [exists] * len(sparse), exists, tuple(shape), like)


def empty(
    shape: Sequence[int],
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
    **kwds: int,
) -> Any:
    """An array of zeros. The keywords are `n_batch`, `n_dense` and `nse`."""
    return _in_format(_blank(shape, dtype, jnp.zeros((), index_dtype), **kwds), sparse_format)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
    **kwds: int,
) -> Any:
    """A matrix with ones on its k-th diagonal. The keywords are `n_batch` and `n_dense`."""
    shape, like = (N, N if M is None else M), jnp.zeros((), index_dtype)
    layout = _blank(shape, dtype, like, **kwds)
    n_batch, n_dense = layout.n_batch, layout.n_dense
    rows = jnp.arange(N)[:, None] if n_batch else jnp.arange(max(-k, 0), min(N, shape[1] - k))
    columns = [rows + k] if n_batch else [rows, rows + k]
    exists = (columns[-1] >= 0) & (columns[-1] < shape[1])
    mat = from_entries(jnp.ones(rows.shape, dtype), columns, exists, shape, like)
    mat = with_layout(mat, n_batch, n_dense)
    return _in_format(mat if mat.n_sparse else bcoo_sum_duplicates(mat, 1), sparse_format)


def random_bcoo(
    key: Value,
    shape: Sequence[int],
    *,
    dtype: Any = None,
    indices_dtype: Any = None,
    nse: float = 0.2,
    n_batch: int = 0,
    n_dense: int = 0,
    unique_indices: bool = True,
    sorted_indices: bool = False,
    generator: Callable[..., Value] = random.uniform,
    **kwds: Any,
) -> BCOO:
    """Values from `generator` at random positions. An `nse` below 1 is the share that is filled."""
    batch, sparse, dense = _layout(shape, n_batch, n_dense)
    size = math.prod(sparse)
    if not 0 <= nse <= size:
        problem = f"random_bcoo got nse={nse}, and there are {size} positions."
        raise ValueError(explain(problem, "Give a count up to that, or a share below 1."))
    require_room(jnp.result_type(int), [size])
    lists = (*batch, math.ceil(nse * size) if 0 < nse < 1 else operator.index(nse))  # type: ignore[arg-type]
    keys = random.split(key, 1 + math.prod(batch))
    data = generator(keys[0], shape=lists + dense, dtype=jnp.result_type(dtype or float), **kwds)
    choose = vmap(lambda key: random.choice(key, size, lists[-1:], replace=not unique_indices))
    flat = choose(keys[1:]).reshape(lists)
    like, exists = jnp.zeros((), indices_dtype or int), jnp.ones(lists, bool)
    mat = from_entries(data, unravel(flat, sparse), exists, tuple(shape), like)
    return mat.sort_indices() if sorted_indices else mat
