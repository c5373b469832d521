"""How much faster than the scheduler's plan the best of a few dozen others is, for each program.

    python -m spile run benchmarks/regret.py [--seconds S] PROGRAM.py...

A program has a `build()`, as the workloads do. The other plans come from machines with one
parameter changed, and from forcing or leaving out one transformation. The winner and the chosen
plan are timed again, by turns, so that the luckiest of many timings does not count as regret.
"""

import argparse
import contextlib
import dataclasses
import runpy
import statistics
import time
from pathlib import Path
from unittest import mock

import jax

from spile._impl.backends import generate
from spile._impl.backends.compile import compile_jaxpr
from spile._impl.loops.pipeline import to_loops
from spile._impl.loops.printer import format_block
from spile._impl.model.machine import Machine

SCALED = "l1_bytes l2_bytes line_cost streams window hand_off compile_cost misprediction".split()
SCALED.append("store_and_load")
PASSES = ["order_as_in_memory", "merge_nests", "propose_reuse"]
CHANGES = """interchange, together, parallel map, map, structure of arrays, repack, merge,
    time tiles, overlap, next axis, two passes, factor, threads, buckets, fission, skip,
    arm""".split(",")
OTHERS = {
    "loops.scheduling.groups.Group.admit": lambda *_: False,
    "loops.scheduling.vectorise._interleave": lambda nest, choice, extents: choice,
    "loops.scheduling.vectorise._is_bound_by_splits": lambda *_: False,
}


def scaled(field, factor):
    def machine(*args):
        usual = Machine(*args)
        return dataclasses.replace(usual, **{field: int(getattr(usual, field) * factor)})

    return mock.patch.object(generate, "Machine", machine)


def overruled(change, answer):
    class Overruled(Machine):
        def accepts(self, name, before, after):
            return answer if name == change else super().accepts(name, before, after)

    return mock.patch.object(generate, "Machine", Overruled)


def alternatives():
    yield "chosen", contextlib.nullcontext()
    for field in SCALED:
        yield from ((f"{field} x {factor}", scaled(field, factor)) for factor in (0.25, 4))
    for name in PASSES:
        yield f"no {name}", mock.patch(f"spile._impl.loops.pipeline.{name}")
    for path, value in OTHERS.items():
        yield f"no {path.split('.')[-1]}", mock.patch(f"spile._impl.{path}", value)
    for change in map(str.strip, CHANGES):
        yield from ((f"{change}: {answer}", overruled(change, answer)) for answer in (False, True))


class Seen(Exception):
    pass


def distinct_plans(closed):
    seen, plans = set(), {}

    def unless_seen(*args):
        loops = to_loops(*args)
        if (text := format_block(loops.block)) in seen:
            raise Seen
        seen.add(text)
        return loops

    for name, change in alternatives():
        with change, mock.patch.object(generate, "to_loops", unless_seen):
            with contextlib.suppress(Seen):
                plans[name] = compile_jaxpr(closed, name)
    return plans


def fastest(program, args, seconds):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        program(*args)
        times.append(time.perf_counter() - start)
    return min(times)


def regret(path, seconds):
    module = runpy.run_path(path)
    jax.config.update("jax_enable_x64", module.get("X64", False))
    function, args = module["build"]()
    plans = distinct_plans(jax.make_jaxpr(function)(*args))
    args = jax.device_put(jax.tree.leaves(args))
    winner = min(plans, key=lambda name: fastest(plans[name], args, seconds))
    turns = [[fastest(plans[x], args, seconds) for x in ("chosen", winner)] for _ in range(3)]
    chosen, best = map(min, zip(*turns))
    ratio = 1 if winner == "chosen" else max(chosen / best, 1)
    figures = f"{len(plans):3} plans {chosen * 1e3:9.3f} ms {ratio:5.2f}"
    print(f"{Path(path).stem:24}{figures}  {winner}", flush=True)
    return ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+")
    parser.add_argument("--seconds", type=float, default=0.05, help="to time each plan for")
    options = parser.parse_args()
    ratios = [regret(path, options.seconds) for path in options.programs]
    print(f"Regret, as a geometric mean: {statistics.geometric_mean(ratios) - 1:.1%}")
