"""Sparse products beside SciPy's CSR, in milliseconds. Run it under JAX, and under `spile run`."""

import timeit

import jax
import numpy as np
import scipy.sparse
from jax.experimental import sparse

ROWS = 250_000


def mesh():
    line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (500, 500))
    return scipy.sparse.kronsum(line, line)


def power_law():
    rng = np.random.default_rng(0)
    weights = rng.pareto(1.5, ROWS) + 1
    rows, columns = rng.choice(ROWS, (2, 10 * ROWS), p=weights / weights.sum())
    return scipy.sparse.coo_matrix((rng.random(rows.size), (rows, columns)), (ROWS, ROWS))


def milliseconds(function, *args):
    return 1e3 * min(
        timeit.repeat(lambda: jax.block_until_ready(function(*args)), number=1, repeat=9)
    )


def main():
    forward, backward = jax.jit(lambda a, x: a @ x), jax.jit(lambda a, x: a.T @ x)
    print(f"{'':20}{'SciPy':>9}{'BCSR':>9}{'BCOO':>9}{'BCOO.T':>9}")
    for make in (mesh, power_law):
        matrix = make().tocsr().astype(np.float32)
        rows, listed = (kind.from_scipy_sparse(matrix) for kind in (sparse.BCSR, sparse.BCOO))
        for shape in [(ROWS,), (ROWS, 32)]:
            x = np.random.default_rng(1).random(shape, np.float32)
            y = jax.device_put(x)
            np.testing.assert_allclose(forward(rows, y), matrix @ x, rtol=1e-3, atol=1e-4)
            runs = [
                (matrix.dot, x),
                (forward, rows, y),
                (forward, listed, y),
                (backward, listed, y),
            ]
            times = "".join(f"{milliseconds(*run):9.2f}" for run in runs)
            print(f"{make.__name__:12}{x.size // ROWS:<8}{times}")


if __name__ == "__main__":
    main()
