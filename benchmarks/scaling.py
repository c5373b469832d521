"""How the first call grows with a program's length: `python -m spile run scaling.py`."""

import time

import jax
import jax.numpy as jnp
import numpy as np

LENGTHS = (1_000, 10_000, 100_000)
SHAPES = {"scalars": (), "short vectors": (12,), "arrays": (30, 100)}


def chain(length):
    """About `length` equations, whose constants differ so that no two stretches are alike."""

    def function(x):
        y = x
        for k in range(length // 5):
            x, y = jnp.sin(x) * (1 + k / length) - y / 3, x - (x.sum() if k % 50 == 0 else y)
        return x

    return function


if __name__ == "__main__":
    jax.jit(chain(10))(1.0)
    print(f"{'equations':14}", *[f"{length:>10,}" for length in LENGTHS])
    for name, shape in SHAPES.items():
        print(f"{name:14}", end="")
        for length in LENGTHS:
            start = time.perf_counter()
            jax.jit(chain(length))(np.zeros(shape, np.float32)).block_until_ready()
            print(f" {time.perf_counter() - start:8.2f} s", end="", flush=True)
        print()
