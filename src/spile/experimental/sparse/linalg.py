"""Linear systems and eigenvectors of sparse matrices."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from spile import lax
from spile import numpy as jnp
from spile._impl.api.host.callbacks import pure_callback
from spile._impl.api.jit import jit
from spile._impl.api.shapes import ShapeDtypeStruct
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile.experimental.sparse._bcoo import entries
from spile.experimental.sparse._bcsr import BCSR

__all__ = ["lobpcg_standard", "spsolve"]


def _solve_by_superlu(transposed: bool, *arrays: Value) -> np.ndarray:
    import scipy.sparse.linalg  # It is slow to load.

    data, rows, columns, exists, b = map(np.asarray, arrays)
    pair = (columns[exists], rows[exists]) if transposed else (rows[exists], columns[exists])
    matrix = scipy.sparse.csc_array((data[exists], pair), shape=(b.size, b.size))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", scipy.sparse.linalg.MatrixRankWarning)
        return np.asarray(scipy.sparse.linalg.spsolve(matrix, b), b.dtype).reshape(b.shape)


def spsolve(
    data: Value, indices: Value, indptr: Value, b: Value, tol: float = 1e-6, reorder: int = 1
) -> Value:
    """Solve `A @ x = b` for a square matrix in compressed rows, by SciPy's SuperLU.

    A singular matrix gives NaN. `tol` and `reorder` steer a GPU's solver, and change nothing.
    """
    data, b = jnp.asarray(data), jnp.asarray(b)
    if data.dtype != b.dtype or b.dtype.char not in "fdFD":
        problem = f"spsolve got data of dtype {data.dtype} and b of dtype {b.dtype}."
        raise ValueError(
            explain(problem, "Give both one float or complex dtype of 32 bits or more.")
        )
    if (data.ndim, b.ndim) != (1, 1):
        problem = f"spsolve takes vectors, and got data.shape={data.shape} and b.shape={b.shape}."
        raise ValueError(explain(problem, "Use vmap for several systems."))
    matrix = BCSR((data, indices, indptr), shape=(b.size, b.size))
    values, (rows, columns), exists = entries(matrix.to_bcoo())

    def solve(transposed: bool, _: Any, b: Value) -> Value:
        function, like = _SOLVERS[transposed], ShapeDtypeStruct(b.shape, b.dtype)
        return pure_callback(
            function, like, values, rows, columns, exists, b, vmap_method="sequential"
        )

    forward, backward = (functools.partial(solve, transposed) for transposed in (False, True))
    return lax.custom_linear_solve(lambda x: matrix @ x, b, forward, backward) if b.size else b


_SOLVERS = [functools.partial(_solve_by_superlu, transposed) for transposed in (False, True)]


def lobpcg_standard(
    A: Value | Callable[[Value], Value], X: Value, m: int = 100, tol: Any = None
) -> tuple[Value, Value, Value]:
    """The k largest eigenvalues of a Hermitian matrix, their vectors, and the steps taken.

    `A` is a matrix, dense or sparse, or a function that multiplies columns by one. `X` [n, k] is
    the first guess, with 5k < n. It stops after `m` steps, or when each residual's norm is below
    `10 * n * tol * (|value| + |A @ vector|)`. The default `tol` is the dtype's epsilon.
    """
    X = jnp.asarray(X)
    if X.ndim != 2 or not 0 < 5 * X.shape[1] < X.shape[0]:
        problem = f"lobpcg_standard needs X of shape [n, k] with 0 < 5k < n, and got {X.shape}."
        raise ValueError(explain(problem, "For this many vectors, use jnp.linalg.eigh."))
    tol = jnp.finfo(X.dtype).eps if tol is None else tol
    return _lobpcg(A, X, m, tol) if callable(A) else _lobpcg_of_matrix(A, X, m, tol)


def _lobpcg(multiply: Callable[[Value], Value], X: Value, m: int, tol: Value) -> Any:
    n, k = X.shape

    def best_within(directions: Value) -> tuple[Value, ...]:
        # Householder's basis is orthonormal even once the directions have become dependent.
        basis = jnp.linalg.qr(directions)[0]
        image = multiply(basis)
        if (image.shape, image.dtype) != (basis.shape, basis.dtype):
            problem = f"A must keep the type {basis.aval} of its operand, and gave {image.aval}."
            raise ValueError(explain(problem, "Give a square A of the dtype of X."))
        values, weights = jnp.linalg.eigh(basis.conj().T @ image)
        values, weights = values[::-1][:k], weights[:, ::-1][:, :k]
        return values, basis @ weights, image @ weights, basis[:, k:] @ weights[k:]

    def goes_on(state: Any) -> Value:
        steps, values, vectors, image, _ = state
        scale = jnp.abs(values) + jnp.linalg.norm(image, axis=0)
        errors = jnp.linalg.norm(image - vectors * values, axis=0)
        return (steps < m) & (errors > 10 * n * tol * scale).any()

    def step(state: Any) -> Any:
        steps, values, vectors, image, last_move = state
        return steps + 1, *best_within(jnp.hstack([vectors, image - vectors * values, last_move]))

    steps, values, vectors, *_ = lax.while_loop(goes_on, step, (jnp.array(0), *best_within(X)))
    return values, vectors, steps


@jit
def _lobpcg_of_matrix(A: Any, X: Value, m: int, tol: Value) -> Any:
    return _lobpcg(lambda x: A @ x, X, m, tol)
