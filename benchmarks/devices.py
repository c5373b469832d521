"""Devices, offloading and taps, for whatever answers `import jax`.

    python devices.py [pmap] [psum] [taps] [offload]

Times are the fastest of several rounds. `pmap` needs two idle cores. `offload` and `taps` are for
spile alone, and `offload` for Linux.
"""

import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"

import resource
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def fastest(function, *args, rounds=15):
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        times.append(time.perf_counter() - start)
    return min(times[1:])


def pmap():
    """A chain of dependent steps, which one core cannot overlap or share."""

    def work(x):
        return lax.fori_loop(0, 1_000_000, lambda _, v: jnp.sin(v) + 0.5 * v, x)

    x = np.array([0.3, 0.4], np.float32)
    one, two = 2 * fastest(jax.jit(work), x[0]), fastest(jax.pmap(work), x)
    print(f"pmap: one core {one * 1e3:.1f} ms, two devices {two * 1e3:.1f} ms, {one / two:.2f}x")
    print(
        "pmap: a call that does nothing "
        f"{fastest(jax.pmap(jnp.negative), x, rounds=200) * 1e6:.0f} us"
    )


def psum():
    steps = 20_000

    def member(x):
        return lax.scan(lambda v, _: (0.25 * lax.psum(v, "n") + x, None), x, None, steps)[0]

    seconds = fastest(jax.pmap(member, "n"), np.ones(2, np.float32), rounds=7)
    print(f"psum: {seconds / steps * 1e9:.0f} ns per step")


def taps():
    from jax.experimental.host_callback import id_tap

    loop = jax.jit(lambda n: lax.fori_loop(0, n, lambda i, _: id_tap(lambda *_: None, i), 0))
    for count in (10**4, 10**7):
        loop(count)
        print(
            f"taps: peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss} "
            f"KiB after {count}"
        )


def offload():
    """The residuals take 1 GiB, and anonymous memory may grow by half of that."""
    from jax.ad_checkpoint import Offloadable, Saveable

    def gradient(fate):
        step = jax.checkpoint(lambda x, _: (jnp.sin(x), None), policy=lambda *_, **__: fate)
        return (
            jax.jit(jax.grad(lambda x: lax.scan(step, x, length=256)[0].sum())).lower(x).compile()
        )

    x = jnp.full(2**20, 0.5)
    programs = {"saved": gradient(Saveable), "on disk": gradient(Offloadable("device", "disk"))}
    with open("/proc/self/status") as status:
        used = next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmData"))
    resource.setrlimit(resource.RLIMIT_DATA, (used + 2**29, used + 2**29))
    for name, program in programs.items():
        try:
            start = time.perf_counter()
            value = float(program(x)[0])
            print(f"offload: {name}: {value:.3e} in {time.perf_counter() - start:.1f} s")
        except MemoryError:
            print(f"offload: {name}: MemoryError")


BENCHMARKS = {
    "pmap": pmap,
    "psum": psum,
    "taps": taps,
    "offload": offload,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
