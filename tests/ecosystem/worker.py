"""Runs jobs under whichever library answers `import jax`: `worker.py jax` or `worker.py spile`.

It reads a module's and a job's name from each line, and writes a pickle of what the job yields.
"""

import faulthandler
import importlib
import pickle
import re
import sys
import traceback

import jax
import numpy as np


def plain(value):
    """A value as its leaves, each with its path."""
    leaves = jax.tree_util.tree_leaves_with_path(value)
    is_key = lambda x: jax.dtypes.issubdtype(getattr(x, "dtype", int), jax.dtypes.prng_key)
    return {
        jax.tree_util.keystr(path): np.asarray(jax.random.key_data(x) if is_key(x) else x)
        for path, x in leaves
    }


def run(module, job):
    results = {}
    for label, value in getattr(importlib.import_module(f"jobs.{module}"), job)():
        results |= {f"{label}{path}": leaf for path, leaf in plain(value).items()}
    assert jax.jit.__module__.partition(".")[0] == sys.argv[1]
    if sys.argv[1] == "spile":
        files = [vars(x).get("__file__") or "" for x in list(sys.modules.values()) if x]
        assert not [file for file in files if re.search("site-packages/jax(lib)?/", file)]
    return results


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    jax.config.update("jax_enable_x64", True)
    for line in sys.stdin:
        faulthandler.dump_traceback_later(600, exit=True)
        try:
            answer = run(*line.split())
        except Exception:
            answer = traceback.format_exc()
        faulthandler.cancel_dump_traceback_later()
        answers.write(pickle.dumps(answer))
        answers.flush()
