"""Many calls, many compilations and many threads. The long runs need --full."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax

# In a process of its own, so that what it counts is its own.
MEASURE = """
import gc, json, os, sys
import numpy as np
import spile as jax, spile.numpy as jnp
from spile import _native, lax
from spile._impl.backends import compile, generate  # Or they would load during a measurement.
from spile._impl.backends.cpu.llvm import Library

def held():
    gc.collect()
    return {
        "bytes": int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
        "blocks": sys.getallocatedblocks(),
        "buffers": _native.allocation_count(),
        "mappings": len(open("/proc/self/maps").readlines()),
        "libraries": sum(type(x) is Library for x in gc.get_objects()),
    }

def growth(step, warm, count):
    for k in range(warm):
        step(k)
    before = held()
    for k in range(warm, warm + count):
        step(k)
    print(json.dumps({name: x - before[name] for name, x in held().items()}))
"""
CALLS = """
echo = lambda x: jax.pure_callback(lambda x: x, x, x)
f = jax.jit(lambda tree, key, n: ({"x": echo(tree["x"]) * 2}, jax.random.split(key)[0], n + 1))
tree, key = {"x": np.ones(100, np.float32)}, jax.random.key(0)
growth(lambda k: f(tree, key, k), 1000, COUNT)
"""
COMPILATIONS = """
x = jnp.ones(100)
loop = lambda x, k: lax.fori_loop(0, 3, lambda _, x: x * k + 1, x).sum()
growth(lambda k: jax.jit(lambda x: loop(x, k))(x), WARM, COUNT)
"""

LOADS = """
from spile._impl.backends.cpu import llvm
code = llvm.Machine(*llvm.host()).compile("define void @f() { ret void }")
growth(lambda k: Library([code], "f"), 200, COUNT)
"""


def growth(program, **numbers):
    source = MEASURE + "".join(f"{name} = {n}\n" for name, n in numbers.items()) + program
    return json.loads(subprocess.check_output([sys.executable, "-c", source]))


@pytest.mark.uninstrumented
def test_memory_is_flat_over_a_million_calls():
    grown = growth(CALLS, COUNT=1_000_000)
    assert grown["bytes"] < 2**20 and grown["blocks"] < 100 and grown["buffers"] == 0, grown


@pytest.mark.uninstrumented
def test_memory_is_flat_over_compilations_that_are_dropped(pytestconfig):
    warm, count = (5000, 10_000) if pytestconfig.getoption("--full") else (30, 150)
    grown = growth(COMPILATIONS, WARM=warm, COUNT=count)
    assert grown["libraries"] == 0 and grown["mappings"] < 30, grown
    assert grown["bytes"] < 4 * 2**20 and grown["blocks"] < 2000, grown


@pytest.mark.uninstrumented
def test_the_linker_keeps_nothing_of_code_that_is_unloaded():
    assert growth(LOADS, COUNT=1000)["bytes"] < 2**20


def test_eight_threads_trace_compile_and_call_at_once(pytestconfig):
    def model(x, scale):
        step = lambda c, row: (jnp.tanh(c + row * scale), None)
        return lax.scan(step, x[0], x)[0].sum() + (x @ x.T).trace()

    shared, start = jax.jit(jax.grad(model)), threading.Barrier(8)

    def work(number):
        results = []
        for size in range(2, 40 if pytestconfig.getoption("--full") else 4):
            x = np.random.default_rng(size).normal(size=(size, 20_000)).astype(np.float32)
            start.wait(timeout=100)
            with jax.enable_x64(number == 0):  # Options are a thread's own.
                own = jax.jit(lambda x, size=size: (x * number).sum(1) + size)
                np.testing.assert_allclose(own(x), (x * number).sum(1) + size, atol=0.01)
                assert (jnp.zeros(1).dtype == np.float64) == (number == 0)
            results.append([np.asarray(shared(x, 0.5)) for _ in range(5)][-1])
            if number == 1:
                jax.clear_caches()
        return results

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:
            first, *others = pool.map(work, range(8))
    finally:
        sys.setswitchinterval(interval)
    for results in others:
        for got, want in zip(results, first, strict=True):
            np.testing.assert_array_equal(got, want)
    x = np.random.default_rng(2).normal(size=(2, 20_000)).astype(np.float32)
    with jax.disable_jit():
        np.testing.assert_allclose(first[0], jax.grad(model)(x, 0.5), atol=1e-5)
