"""Times cases for sweep.py under whatever answers `import jax`: a line of JSON in, and one out."""

from __future__ import annotations

import functools
import json
import os
import sys
import time
import warnings
import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tests.ops.rows import FIXED, FRACTIONS, POSITIVE, needs_x64
from tests.oracle import function_of

LEAST_CALLS, CALLS_PER_SECOND = 3, 1500

# On one core the processor's time is the same thing, and leaves out what other programs take.
IS_PINNED = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1
clock = time.process_time if IS_PINNED else time.perf_counter


@functools.lru_cache(32)
def array(name: str, shape: tuple[int, ...], dtype: str, is_batch: bool) -> Any:
    """Random values of the kind that the table's input of this name has."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    if name == "i" and not is_batch:
        return jnp.asarray(generator.integers(0, max(3, shape[0] * 3 // 4), shape, np.int32))
    if name in FIXED:
        return jnp.asarray(generator.choice(FIXED[name].ravel(), shape))
    is_positive = name in (*POSITIVE, "z") or dtype.startswith("uint")
    low, high = (0.3, 3) if is_positive else (-0.9, 0.9) if name in FRACTIONS else (-3, 3)
    values: Any = generator.uniform(low, high, shape)
    if name == "r" or "int" in dtype:
        values = np.ceil(values * (30 if dtype.endswith("8") else 300))
    elif dtype == "bool":
        values = values > 0
    elif name == "n":
        values[generator.random(shape) < 0.1] = np.nan
    if "complex" in dtype:
        values = values + 1j * generator.uniform(low, high, shape)
    return jnp.asarray(values.astype(jnp.dtype(dtype)))


def digest(result: Any) -> float:
    """A number that changes if many elements do, and not with the signs of eigenvectors."""
    total = 0.0
    for leaf in jax.tree.leaves(result):
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jnp.number):
            values = np.abs(np.asarray(leaf).ravel()[:: 1 + leaf.size // 997].astype(complex))
            total += np.log1p(values[np.isfinite(values)]).sum()
    return total


def measure(
    source: str, dtype: str, shapes: dict[str, list[int]], mode: str, budget: float = 0.02
) -> dict[str, float]:
    """The fastest of the calls that fit in `budget` seconds."""
    jax.config.update("jax_enable_x64", needs_x64(dtype))
    inputs = {k: array(k, tuple(shape), dtype, mode == "vmap") for k, shape in shapes.items()}
    function = function_of(source, "jax")
    if mode != "eager":
        function = jax.jit(jax.vmap(function) if mode == "vmap" else function)
    jax.block_until_ready(function(**inputs))
    times: list[float] = []
    while len(times) < budget * CALLS_PER_SECOND and sum(times) < (
        budget if len(times) >= LEAST_CALLS else 0.1
    ):
        result, start = None, clock()
        result = jax.block_until_ready(function(**inputs))
        times.append(clock() - start)
    return {"seconds": min(times), "digest": digest(result)}


def main() -> None:
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        try:
            answer: dict[str, Any] = measure(**json.loads(line))
        except Exception as error:  # An old release lacks some functions.
            answer = {"error": f"{type(error).__name__}: {error}"[:200]}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
