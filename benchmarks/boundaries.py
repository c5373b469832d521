"""What a foreign call inside a loop costs, and a write to one row of a large reference.

Run it under JAX, and under `spile run`. It needs a C compiler.
"""

import ctypes
import subprocess
import tempfile
import timeit
from pathlib import Path

import jax
import jax.numpy as jnp
from jax import lax

HANDLERS = Path(__file__).resolve().parent.parent / "tests" / "native" / "handlers.c"
STEPS = 200_000


def fastest(function, number):
    function()
    return min(timeit.repeat(function, number=number, repeat=9)) / number


def foreign_call():
    with tempfile.TemporaryDirectory() as folder:
        path, include = f"{folder}/handlers.so", f"-I{jax.ffi.include_dir()}"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", include, HANDLERS, "-o", path], check=True)
        jax.ffi.register_ffi_target("number", jax.ffi.pycapsule(ctypes.CDLL(path).number))
    x = jnp.ones(1)
    call = jax.ffi.ffi_call("number", jax.ShapeDtypeStruct(x.shape, x.dtype))
    loop = jax.jit(lambda x: lax.scan(lambda x, _: (call(x), None), x, length=STEPS)[0])
    seconds = fastest(lambda: loop(x).block_until_ready(), 1)
    print(f"A foreign call in a scan, with its handler: {seconds / STEPS * 1e9:.0f} ns")


def write_to_reference():
    table, row = jax.new_ref(jnp.zeros((1_000_000, 32))), jnp.ones(32)

    def write(table, i, row):
        table[i] = row

    for name, function in [("jitted", jax.jit(write)), ("outside jit", write)]:
        seconds = fastest(lambda function=function: function(table, 7, row), 100)
        print(f"A write to one row of 128 MB, {name}: {seconds * 1e6:.1f} µs")


if __name__ == "__main__":
    foreign_call()
    write_to_reference()
