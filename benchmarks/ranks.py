"""What crossing MPI ranks gains and costs. Each rank needs an idle core.

    mpiexec -n 2 python ranks.py

Times are the fastest of several rounds, of the slowest rank. The bare `MPI_Allreduce` is a loop in
C, which `mpicc` compiles.
"""

import os

os.environ["SPILE_NUM_THREADS"] = "1"

import ctypes
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

import spile as jax
import spile.numpy as jnp
from spile import P, lax

WORLD = MPI.COMM_WORLD
BARE = """
#include <mpi.h>
void sums(float* in, float* out, int count, int steps) {
  while (steps--) MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}
"""


def report(text):
    if WORLD.rank == 0:
        print(text, flush=True)


def fastest(*functions, rounds=9):
    """The functions take turns, so that all meet the same noise."""
    times = np.empty((rounds + 1, len(functions)))
    for round_, k in np.ndindex(times.shape):
        WORLD.Barrier()
        start = time.perf_counter()
        functions[k]()
        times[round_, k] = WORLD.allreduce(time.perf_counter() - start, MPI.MAX)
    return times[1:].min(0)


def mapped(function, devices, in_specs, out_specs):
    mesh = jax.sharding.Mesh(devices, "i")
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs))


def training():
    """A network with 33,000 weights, whose gradient is summed over the ranks in each step."""

    def loss(weights, x):
        return lax.pmean(jnp.mean((jnp.tanh(x @ weights[0]) @ weights[1] - x) ** 2), "i")

    def train(weights, x):
        step = lambda _, w: [a - 0.1 * g for a, g in zip(w, jax.grad(loss)(w, x))]
        return lax.fori_loop(0, 40, step, weights)

    rng = np.random.default_rng(0)
    weights = [jnp.asarray(rng.normal(size=shape) / 16) for shape in [(64, 256), (256, 64)]]
    x = jnp.asarray(rng.normal(size=(2048, 64)))
    alone, together = (
        mapped(train, devices, (P(), P("i")), P())
        for devices in (jax.local_devices(), jax.devices())
    )
    one, all_ = fastest(lambda: WORLD.rank or alone(weights, x), lambda: together(weights, x))
    report(
        f"training: one core {one * 1e3:.1f} ms, {WORLD.size} ranks {all_ * 1e3:.1f} ms, "
        f"{one / all_:.2f} times as fast"
    )


def sums(bare, count, steps):
    def loop(x):
        return lax.scan(lambda v, _: (0.25 * lax.psum(v, "i") + x, None), x, None, steps)[0]

    ours, x = jax.pmap(loop, "i"), np.ones((1, count), np.float32)
    out = np.empty_like(x)
    times = fastest(lambda: ours(x), lambda: bare(x.ctypes, out.ctypes, count, steps)) / steps
    report(
        f"psum of {4 * count} bytes in a scan: {times[0] * 1e6:.2f} us, "
        f"MPI_Allreduce {times[1] * 1e6:.2f} us, ratio {times[0] / times[1]:.2f}"
    )


def launch():
    call, x = mapped(lambda x: lax.psum(x, "i"), jax.devices(), P("i"), P()), jnp.ones(WORLD.size)
    report(f"a call with one psum: {fastest(lambda: call(x), rounds=200)[0] * 1e6:.0f} us")


if __name__ == "__main__":
    jax.distributed.initialize()
    with tempfile.TemporaryDirectory() as folder:
        beside = Path(sys.executable).with_name("mpicc")
        command = [beside if beside.exists() else "mpicc", "-O2", "-shared", "-fPIC", "-xc", "-"]
        subprocess.run([*command, "-o", f"{folder}/bare.so"], input=BARE, text=True, check=True)
        bare = ctypes.CDLL(f"{folder}/bare.so").sums
    training()
    sums(bare, 1, 50_000)
    sums(bare, 2**20, 20)
    launch()
