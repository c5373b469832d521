"""Each `job_*` in jobs/ runs under the alias and under JAX, and must yield the same values.

A few run by default, and all with `--full`. JAX_PYTHON names a Python with JAX and the libraries,
if this one has no JAX.
"""

import ast
import hashlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
QUICK = {"job_training_under_equinox", "job_error_if", "job_event", "job_svi"}
# Of an array's largest element. Solvers and samplers magnify a change in the last digit.
TOLERANCES = {8: 1e-6, 4: 1e-4, 2: 4e-2}
# Nearly all of the time would otherwise go to optimising under JAX.
XLA_FLAGS = [
    "--xla_backend_optimization_level=0",
    "--xla_cpu_use_fusion_emitters=false",
    "--xla_force_host_platform_device_count=2",
]


def jobs():
    """Each job, with a digest of the text that it depends on."""
    pins = (HERE / "requirements.txt").read_text() + (HERE / "worker.py").read_text()
    for path in sorted(HERE.glob("jobs/*.py")):
        nodes = ast.parse(path.read_text()).body
        own = [node for node in nodes if getattr(node, "name", "").startswith("job_")]
        shared = pins + "".join(ast.dump(node) for node in nodes if node not in own)
        for node in own:
            digest = hashlib.sha256((shared + ast.dump(node)).encode()).hexdigest()
            yield path.stem, node.name, digest


def pytest_generate_tests(metafunc):
    chosen = [job for job in jobs() if metafunc.config.getoption("full") or job[1] in QUICK]
    ids = [f"{module}-{name.removeprefix('job_')}" for module, name, _ in chosen]
    metafunc.parametrize("module, name, digest", chosen, ids=ids)


class Worker:
    def __init__(self, library, *launcher):
        self.command, self.process = [*launcher, HERE / "worker.py", library], None

    def run(self, module, name):
        if self.process is None or self.process.poll() is not None:
            flags = " ".join(XLA_FLAGS)
            environment = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen(self.command, env=environment, bufsize=-1, **pipes)
        self.process.stdin.write(f"{module} {name}\n".encode())
        self.process.stdin.flush()
        answer = pickle.load(self.process.stdout)
        if isinstance(answer, str):
            pytest.fail(f"Under {self.command[-1]}:\n{answer}", pytrace=False)
        return answer


@pytest.fixture(scope="module")
def workers():
    both = (
        Worker("spile", sys.executable, "-m", "spile", "run"),
        Worker("jax", os.environ.get("JAX_PYTHON", sys.executable)),
    )
    yield both
    for worker in both:
        if worker.process is not None:
            worker.process.communicate()


def difference(got, want):
    if got.shape != want.shape or (got.dtype != want.dtype and want.dtype.kind != "U"):
        return f"{got.dtype}{got.shape} is not {want.dtype}{want.shape}"
    if want.dtype.kind in "biuU":
        return None if np.array_equal(got, want) else f"{got} is not {want}"
    tolerance = TOLERANCES[want.real.dtype.itemsize]
    got, want = got.astype(complex), want.astype(complex)
    # The floor is for values that are zero but for rounding.
    allowed = tolerance * np.abs(want[np.isfinite(want)]).max(initial=1e-3)
    close = np.isclose(got, want, rtol=0, atol=allowed, equal_nan=True)
    return None if close.all() else f"{got[~close][:3]} is not {want[~close][:3]}"


def test_job(module, name, digest, workers, pytestconfig):
    ours, theirs = workers
    kept = pytestconfig.cache.mkdir("libraries") / digest
    if not kept.exists():
        kept.write_bytes(pickle.dumps(theirs.run(module, name)))
    actual, expected = ours.run(module, name), pickle.loads(kept.read_bytes())
    assert expected and list(actual) == list(expected)
    found = {label: difference(actual[label], want) for label, want in expected.items()}
    assert not any(found.values()), "\n".join(f"{k}: {v}" for k, v in found.items() if v)
