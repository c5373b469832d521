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


def gradient(length):
    """The backward pass makes a chain 2.6 times as long."""
    return jax.grad(lambda x: chain(round(length / 2.6))(x).sum())


def repeated(length):
    """Calls of one jitted function of 140 equations."""
    function = jax.jit(chain(140))

    def run(x):
        for _ in range(length // 140):
            x = function(x)
        return x

    return run


def first_call(function, shape):
    start = time.perf_counter()
    jax.jit(function)(np.zeros(shape, np.float32)).block_until_ready()
    return f" {time.perf_counter() - start:8.2f} s"


if __name__ == "__main__":
    jax.jit(chain(10))(1.0)
    print(
        f"{'equations':14}", *[f"{length:>10,}" for length in LENGTHS], "  gradient", "  repeated"
    )
    for name, shape in SHAPES.items():
        functions = [*map(chain, LENGTHS), gradient(80_000), repeated(70_000)]
        print(f"{name:14}" + "".join(first_call(x, shape) for x in functions), flush=True)
