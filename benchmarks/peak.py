"""Large products, as a share of the rate at which this machine can multiply and add.

    python benchmarks/peak.py [--seconds 1]

That rate is measured on all cores, with independent multiply-adds on registers, in turns with each
product, since a shared host's speed drifts.
"""

from __future__ import annotations

import argparse
import ctypes
import functools
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llvmlite.binding as llvm
import numpy as np

import spile
import spile.numpy as jnp

SUMS, STEPS = 12, 2_000_000  # Enough sums to hide the latency, and few enough for 16 registers.
PRODUCTS = [
    ("ik,kj", 1024, 1024, 1024),
    ("ik,kj", 2048, 2048, 2048),
    ("ki,kj", 2048, 2048, 2048),
    ("ik,jk", 2048, 2048, 2048),
    ("ik,kj", 1500, 1700, 1900),
]


@functools.cache
def multiply_adds() -> tuple[Callable[[], None], int, Any]:
    """A loop of them, its count of float32 operations, and the owner of its code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    lanes = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    vector = f"<{lanes} x float>"
    fma, sums = f"{vector} @llvm.fma.v{lanes}f32", range(SUMS)
    lines = [
        f"declare {fma}({vector}, {vector}, {vector})",
        "define void @run(ptr %memory) {\nstart:",
        f"%x = load {vector}, ptr %memory, align 1",
        *[f"%first{k} = load volatile {vector}, ptr %memory, align 1" for k in sums],
        "br label %loop\nloop:\n%step = phi i64 [0, %start], [%next, %loop]",
        *[f"%sum{k} = phi {vector} [%first{k}, %start], [%new{k}, %loop]" for k in sums],
        *[f"%new{k} = call {fma}({vector} %x, {vector} %x, {vector} %sum{k})" for k in sums],
        f"%next = add i64 %step, 1\n%more = icmp ult i64 %next, {STEPS}",
        "br i1 %more, label %loop, label %end\nend:",
        *[f"store volatile {vector} %new{k}, ptr %memory, align 1" for k in sums],
        "ret void\n}",
    ]
    target = llvm.Target.from_default_triple()
    machine = target.create_target_machine(llvm.get_host_cpu_name(), features.flatten())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    engine.finalize_object()
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("run"))
    return lambda: run((ctypes.c_float * lanes)(*[1.1] * lanes)), 2 * lanes * SUMS * STEPS, engine


def timed(call: Callable[[], Any], clock: Callable[[], float]) -> float:
    start = clock()
    call()
    return clock() - start


def peak(cores: int, clock: Callable[[], float]) -> float:
    """Float32 operations a second, of all the cores at once."""
    run, operations, _ = multiply_adds()
    with ThreadPoolExecutor(cores) as pool:
        return cores * operations / min(pool.map(timed, [run] * cores, [clock] * cores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each product")
    seconds = parser.parse_args().seconds
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    assert cores
    clock = time.thread_time if cores == 1 else time.perf_counter  # One core may then be shared.
    spile.config.update("jax_enable_x64", True)
    generator = np.random.default_rng(0)
    print(f"{'GFLOP/s':36} product    peak  share")
    for dtype in map(np.dtype, ("float32", "float64")):
        for spec, *extents in PRODUCTS:
            sizes = dict(zip("ijk", extents))
            shapes = [[sizes[axis] for axis in axes] for axes in spec.split(",")]
            operands = [jnp.asarray(generator.random(shape, dtype) - 0.5) for shape in shapes]
            call = functools.partial(spile.jit(functools.partial(jnp.einsum, spec)), *operands)
            call()
            times, peaks = [], []
            while len(times) < 2 or sum(times) < seconds:
                times.append(timed(call, clock))
                peaks.append(peak(cores, clock) * 4 / dtype.itemsize)
            rate, most = 2 * np.prod(extents) / min(times), max(peaks)
            title = f"{dtype} {spec} {' x '.join(map(str, extents))}"
            print(f"{title:36} {rate / 1e9:7.1f} {most / 1e9:7.1f} {rate / most:6.0%}", flush=True)


if __name__ == "__main__":
    main()
