"""The first call in a new process whose compilation cache is warm.

python warm_cache.py LABEL=COMMAND ...     The last is set against the best of the others.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

FIRST_CALL = """
import runpy, sys, time, jax
workload = runpy.run_path(sys.argv[1])
jax.config.update("jax_enable_x64", workload.get("X64", False))
jax.config.update("jax_compilation_cache_dir", sys.argv[2])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)
function, args = workload["build"]()
args = jax.block_until_ready(jax.device_put(args))
start = time.perf_counter()
jax.block_until_ready(jax.jit(function)(*args))
print(time.perf_counter() - start)
"""


def warm_seconds(command, path):
    with tempfile.TemporaryDirectory() as folder:
        argv = [*shlex.split(command), "-c", FIRST_CALL, path, folder]
        subprocess.check_output(argv)
        return float(subprocess.check_output(argv))


if __name__ == "__main__":
    commands, ratios = dict(pair.split("=", 1) for pair in sys.argv[1:]), []
    print(f"{'ms':20}", *[f"{label:>11}" for label in commands])
    for path in sorted(Path(__file__).parent.glob("programs/*.py")):
        *peers, ours = times = [warm_seconds(command, path) for command in commands.values()]
        ratios.append(min(peers) / ours)
        print(f"{path.stem:20}", *[f"{1000 * x:11.0f}" for x in times], f"{ratios[-1]:6.1f}x")
    print(f"geometric mean: {geometric_mean(ratios):.2f}x")
