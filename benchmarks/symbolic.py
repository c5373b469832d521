"""One export with a symbolic batch against code compiled for each size: `python symbolic.py`."""

import runpy
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from spile import compat

compat.install()
import jax  # noqa: E402

PROGRAMS = Path(__file__).parent / "programs"
# The shapes of each program's arguments, and the batch sizes that it is served at.
CASES = {
    "mlp_train": ((None, None, None, "b, _", "b"), range(17, 517, 5)),
    "softmax_layernorm": ((None, "b, _", "b"), range(41, 4141, 41)),
}
TIMED_SIZES = 8


def best_seconds(*calls):
    """The calls take turns, so that a slow spell of the machine falls on all of them."""
    best, end = [float("inf")] * len(calls), time.perf_counter() + 0.5
    while time.perf_counter() < end:
        for k, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[k] = min(best[k], time.perf_counter() - start)
    return best


def measure(name, shapes, sizes):
    function, args = runpy.run_path(str(PROGRAMS / f"{name}.py"))["build"]()
    exported = jax.export.export(jax.jit(function))(*jax.export.symbolic_args_specs(args, shapes))

    def arguments(size):
        pairs = zip(args, shapes)
        return jax.device_put([np.resize(x, (size, *x.shape[1:])) if s else x for x, s in pairs])

    compilations, ratios = [], []
    with jax.monitoring.event_duration_listener(lambda *event, **_: compilations.append(event)):
        for size in sizes:
            exported.call(*arguments(size))
    for size in sizes[:: len(sizes) // TIMED_SIZES + 1]:
        given, jitted = arguments(size), jax.jit(function)
        jitted(*given)
        fixed, symbolic = best_seconds(lambda: jitted(*given), lambda: exported.call(*given))  # noqa: B023
        ratios.append(fixed / symbolic)
    speed = f"mean {geometric_mean(ratios):.2f}, worst {min(ratios):.2f}"
    print(f"{name}: {len(sizes)} sizes, {len(compilations)} compilation; relative speed: {speed}")
    print("  by size:", *[f"{ratio:.2f}" for ratio in ratios])


if __name__ == "__main__":
    for name, case in CASES.items():
        measure(name, *case)
