"""Compiled library functions under whatever answers `import jax`: a name and seconds per line.

python library.py [--json] [PREFIX ...]
"""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from micro import fastest

SEGMENTS = np.random.default_rng(0).integers(0, 1000, 10**6).astype(np.int32)
BENCHMARKS: dict[str, tuple[Callable[[Any], Any], tuple[int, ...]]] = {
    "sort_long": (jnp.sort, (10**6,)),
    "sort_rows": (jnp.sort, (10**4, 32)),
    "argsort_long": (jnp.argsort, (10**6,)),
    "argsort_rows": (jnp.argsort, (10**3, 10**3)),
    "top_k_long": (lambda x: lax.top_k(x, 100), (10**6,)),
    "top_k_rows": (lambda x: lax.top_k(x, 10), (10**3, 10**3)),
    "top_k_short": (lambda x: lax.top_k(x, 2), (10**4, 64)),
    "cumsum_long": (jnp.cumsum, (10**6,)),
    "cumsum_rows": (lambda x: x.cumsum(1), (10**3, 10**3)),
    "cumsum_columns": (lambda x: x.cumsum(0), (10**3, 10**3)),
    "fft_long": (jnp.fft.fft, (2**18,)),
    "fft_rows": (jnp.fft.rfft, (10**3, 2**10)),
    "fft_plane": (jnp.fft.fft2, (512, 512)),
    "solve_small": (lambda x: jnp.linalg.solve(x, x[..., :1]), (10**4, 4, 4)),
    "solve_medium": (lambda x: jnp.linalg.solve(x, x[..., :1]), (2000, 16, 16)),
    "eigh_small": (jnp.linalg.eigh, (2000, 4, 4)),
    "svd_small": (jnp.linalg.svd, (2000, 4, 4)),
    "gamma": (lambda x: jax.random.gamma(jax.random.key(0), abs(x) + 0.5), (20_000,)),
    "segment_sum_scalars": (lambda x: jax.ops.segment_sum(x, SEGMENTS, 1000), (10**6,)),
    "segment_sum_rows": (lambda x: jax.ops.segment_sum(x, SEGMENTS[: len(x)], 1000), (10**5, 32)),
    "searchsorted": (lambda x: jnp.searchsorted(jnp.linspace(-3, 3, 1000), x), (10**5,)),
    "convolve": (lambda x: jnp.convolve(x, x[:100]), (10**5,)),
    "associative_scan": (lambda x: lax.associative_scan(jnp.maximum, x), (10**4, 32)),
}


def measure(name: str) -> float:
    """The fastest call in about half a second."""
    function, shape = BENCHMARKS[name]
    x = jnp.asarray(np.random.default_rng(1).normal(size=shape), jnp.float32)
    call = functools.partial(jax.jit(function), x)
    return fastest(call, 1, rounds=max(2, int(0.5 / fastest(call, 1, rounds=1))))


def main(arguments: list[str]) -> None:
    prefixes = tuple(x for x in arguments if not x.startswith("-")) or ("",)
    seconds = {name: measure(name) for name in BENCHMARKS if name.startswith(prefixes)}
    lines = [f"{name:<24} {value:.3e}" for name, value in seconds.items()]
    print(json.dumps({"seconds": seconds}) if "--json" in arguments else "\n".join(lines))


if __name__ == "__main__":
    main(sys.argv[1:])
