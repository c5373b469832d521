"""What watching a program costs: `python -m spile run watching.py`."""

import contextlib
import runpy
import time
from pathlib import Path
from statistics import geometric_mean

import jax
import jax.numpy as jnp
from jax import lax, watch

STEPS = 1_000_000
TOOLS = {
    "off": contextlib.nullcontext,
    "progress": watch.progress,
    "profile": watch.profile,
    "nan check": lambda: watch.checks("nan"),
}


def best_seconds(call, tools, rounds=12):
    """The tools take turns, so that a slow spell of the machine falls on all of them."""
    best = [float("inf")] * len(tools)
    for _ in range(rounds):
        for k, tool in enumerate(tools):
            with tool():
                for _ in range(5):
                    start = time.perf_counter()
                    call()
                    best[k] = min(best[k], time.perf_counter() - start)
    return best


def recording_cost():
    step = lambda _, x: watch.record("x", x) + 1
    run = jax.jit(lambda x: lax.fori_loop(0, STEPS, step, x))
    off, on = best_seconds(lambda: run(jnp.float32(0)), [TOOLS["off"], watch.recording], 3)
    print(f"recording a scalar: {(on - off) / STEPS * 1e9:.1f} ns")


def slowdowns(path):
    program = runpy.run_path(str(path))
    if program["GROUP"] != "loops":
        return None
    with jax.enable_x64(program.get("X64", False)):
        function, args = program["build"]()
        jitted, args = jax.jit(function), jax.device_put(args)
        off, *others = best_seconds(lambda: jitted(*args), TOOLS.values())
    ratios = [seconds / off for seconds in others]
    print(f"{path.stem:20}", *[f"{ratio:10.3f}" for ratio in ratios], flush=True)
    return ratios


if __name__ == "__main__":
    recording_cost()
    print(f"{'time over unwatched':20}", *[f"{name:>10}" for name in list(TOOLS)[1:]])
    rows = filter(None, map(slowdowns, sorted(Path(__file__).parent.glob("programs/*.py"))))
    print(f"{'geometric mean':20}", *[f"{geometric_mean(column):10.3f}" for column in zip(*rows)])
