"""Jobs of real MPI ranks on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import spile as jax
from spile.experimental import multihost_utils

HERE = Path(__file__).parent
OPEN_MPI = os.environ.get("OPEN_MPI_PREFIX")  # Without it, the tests use the installed MPICH.
AS_ANY_USER = ["--allow-run-as-root"]
OPEN_MPI_FLAGS = [*AS_ANY_USER, "--oversubscribe", "--bind-to", "none"]
START = """
import os, signal, sys, time
import jax, numpy as np
from jax import lax
from jax.experimental import io_callback, multihost_utils
RANK = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
barrier = multihost_utils.sync_global_devices
def sums(count, each=lambda i: None):
    step = lambda i, x: (io_callback(each, None, i), lax.psum(x, "i"))[1]
    jax.pmap(lambda x, n: lax.fori_loop(0, n[()], step, x), "i")(np.zeros(1), np.array([count]))
"""


@pytest.fixture(autouse=True)
def library(monkeypatch):
    if OPEN_MPI:
        monkeypatch.setenv("MPI4PY_LIBMPI", str(next(Path(OPEN_MPI, "lib").glob("libmpi.*40*"))))


def job(ranks, *arguments, flags=OPEN_MPI_FLAGS if OPEN_MPI else ()):
    mpiexec = Path(OPEN_MPI, "bin") if OPEN_MPI else Path(sys.executable).parent
    launcher = [mpiexec / "mpiexec", *flags, "-n", str(ranks)]
    command = [*launcher, sys.executable, "-m", "spile", "run", *arguments]
    environment = {k: v for k, v in os.environ.items() if k != "SPILE_NUM_THREADS"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    ) as launched:
        try:
            output = launched.communicate(timeout=150)[0]
        except subprocess.TimeoutExpired:
            launched.terminate()  # It ends its ranks.
            raise
    return launched.returncode, output


def pytest_generate_tests(metafunc):
    is_full = metafunc.config.getoption("--full")
    if "ranks" in metafunc.fixturenames:
        metafunc.parametrize("ranks, local", [(2, 2), *[(2, 1), (3, 1), (3, 2), (5, 1)] * is_full])
    if "failure" in metafunc.fixturenames:
        metafunc.parametrize("failure", list(FAILURES)[: None if is_full else 4])


def test_what_each_rank_checks(ranks, local):
    status, output = job(ranks, HERE / "on_each_rank.py", str(local))
    assert (status, output.count("passed")) == (0, ranks), output


def test_the_example_learns_the_same_weights_on_two_ranks():
    status, output = job(2, HERE.parent.parent / "examples" / "data_parallel.py", "--mpi")
    assert status == 0 and "2 device(s)" in output, output
    assert float(output.split()[-1].rstrip(".")) < 1e-5


if OPEN_MPI:

    def test_a_rank_that_is_bound_to_one_core_is_warned_of():
        program = f"{START}jax.distributed.initialize(); print(jax._native.thread_count())"
        status, output = job(1, "-c", program, flags=AS_ANY_USER)
        assert status == 0 and "--bind-to none" in output, output
        status, output = job(1, "-c", program)
        assert status == 0 and int(output) > 1, output


DISAGREE = "did not all reach the same collective"
FAILURES = {
    "raises in a loop": (
        "sums(9, lambda i: RANK and i == 5 and 1 / 0 or None)",
        "ZeroDivisionError",
    ),
    "is killed": ("RANK and os.kill(os.getpid(), signal.SIGKILL); barrier('a')", "Killed"),
    "finishes early": ("RANK and barrier('a')", DISAGREE),
    "loops longer": ("sums(3 + RANK)", DISAGREE),
    "raises while the other sleeps": ("1 / RANK; time.sleep(999)", "ZeroDivisionError"),
    "exits": ("RANK and sys.exit(3); barrier('a')", DISAGREE),
    "vanishes": ("RANK and os._exit(4); barrier('a')", ""),
    "is elsewhere": ("barrier(str(RANK))", DISAGREE),
    "has other shapes": ("multihost_utils.process_allgather(np.ones(1 + RANK))", DISAGREE),
    "is interrupted": (
        "signal.signal(signal.SIGALRM, signal.default_int_handler); RANK and signal.alarm(1)\n"
        "barrier('a') if RANK else time.sleep(999)",
        "KeyboardInterrupt",
    ),
    "carries on": (
        "try: sums(9, lambda i: 1 / RANK and None)\nexcept Exception: pass\nbarrier('a')",
        "out of step",
    ),
    "talks in a callback": ("sums(1, lambda i: barrier('a'))", "not from callbacks"),
}


def test_a_rank_that_fails_ends_the_job(failure):
    program, message = FAILURES[failure]
    status, output = job(2, "-c", f"{START}jax.distributed.initialize()\n{program}")
    assert status != 0 and message in output, output


def test_a_rank_that_never_joins_ends_the_job():
    absent = "time.sleep(999)" if OPEN_MPI else "None"  # Open MPI itself notices one that exits.
    program = f"jax.distributed.initialize(initialization_timeout=1) if RANK else {absent}"
    status, output = job(2, "-c", START + program)
    assert status != 0 and "did not call initialize" in output, output


def test_without_a_launcher_there_is_one_process():
    program = "import spile; spile.distributed.initialize(num_processes={})"
    run = lambda count: subprocess.run(
        [sys.executable, "-c", program.format(count)], capture_output=True, text=True
    )
    assert "mpiexec -n 4" in run(2).stderr
    assert run(1).returncode == 0


def test_the_utilities_need_no_mpi_in_one_process():
    x, mesh = np.arange(6.0, dtype=np.float32).reshape(2, 3), jax.make_mesh((1,), ("i",))
    assert multihost_utils.process_allgather(x).shape == (1, 2, 3)
    assert multihost_utils.process_allgather(x, tiled=True).shape == (2, 3)
    assert multihost_utils.broadcast_one_to_all({"a": 1}) == {"a": 1}
    sharding = jax.NamedSharding(mesh, jax.P("i"))
    made = jax.make_array_from_process_local_data(sharding, {"x": x}, {"x": (2, 3)})["x"]
    assert made.sharding == sharding and made.tolist() == x.tolist()


def test_tasks_of_srun_that_cannot_meet_are_refused():
    command = [sys.executable, "-c", "import spile; spile.distributed.initialize()"]
    environment = os.environ | {"SLURM_STEP_NUM_TASKS": "4"}
    child = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)
    assert child.returncode and "srun --mpi=pmi2" in child.stderr
