"""Joining the processes of an MPI job, so that their devices can work together."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import os
import re
import struct
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from spile import _native
from spile._impl.api.jit import clear_caches
from spile._impl.base import config
from spile._impl.base.placement import devices
from spile._impl.base.source import explain
from spile._impl.ops.arguments import warn
from spile._impl.ops.calls.execution import install_divider
from spile._impl.ops.parallel.processes import link
from spile._impl.ops.parallel.processes.divided import divided_program

__all__ = ["initialize", "is_initialized", "shutdown"]

_FUNCTIONS = "Isend Irecv Test Cancel Get_count Error_class".split()  # As in mpi_team.h.
_LAUNCH = "Start the program as in `mpiexec -n 4 python -m spile run train.py`."
_MISMATCH = "Use the mpiexec of the MPI that mpi4py loads."
# Where launchers say how many processes they started, and what to do if MPI does not know of them.
_JOB_SIZES = {
    "OMPI_COMM_WORLD_SIZE": _MISMATCH,
    "PMI_SIZE": _MISMATCH,
    "SLURM_STEP_NUM_TASKS": "Use `srun --mpi=pmi2` for MPICH, or `--mpi=pmix` for Open MPI.",
}

_communicator: Any = None


def is_initialized() -> bool:
    """Whether this process is part of a job."""
    return link.current is not None


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    local_device_ids: int | Sequence[int] | None = None,
    cluster_detection_method: str | None = None,
    initialization_timeout: int = 300,
    heartbeat_timeout_seconds: int = 100,
    shutdown_timeout_seconds: int = 300,
    coordinator_bind_address: str | None = None,
    slice_index: int | None = None,
    partition_index: int | None = None,
) -> None:
    """Meet the other processes that `mpiexec` started. Each must call this, once.

    `num_processes` and `process_id` are MPI's, and are checked if they are given. If the others do
    not come within `initialization_timeout` seconds, the process ends. MPI finds and watches them
    itself, so the other arguments change nothing.
    """
    global _communicator
    if _communicator is not None:
        problem = "distributed.initialize should only be called once."
        raise RuntimeError(explain(problem, "Ask jax.distributed.is_initialized() first."))
    with _deadline(initialization_timeout):
        mpi = _start_mpi()
        rank, size = mpi.COMM_WORLD.rank, mpi.COMM_WORLD.size
        _communicator = mpi.COMM_WORLD.Dup()
        _end_job_with_this_process()
        if num_processes not in (None, size) or process_id not in (None, rank):
            problem = (
                f"distributed.initialize was told that this is process {process_id} of "
                f"{num_processes}, and MPI says that it is {rank} of {size}."
            )
            raise ValueError(explain(problem, f"Leave both out. {_LAUNCH}"))
        _communicator.Set_errhandler(mpi.ERRORS_RETURN)
        counts = _communicator.allgather(len(devices.local_devices()))
        _share_cores(_communicator.Split_type(mpi.COMM_TYPE_SHARED))
        _agree_on_instructions()
    most = link.MOST_LOCAL_DEVICES if mpi.Query_thread() == mpi.THREAD_MULTIPLE else 1
    if max(counts) > most:
        problem = f"A process has {max(counts)} devices, and with this MPI it can have {most}."
        raise ValueError(explain(problem, "Start more processes, with fewer devices each."))
    library = ctypes.CDLL(mpi.__file__)
    words = [ctypes.cast(library[f"MPI_{name}"], ctypes.c_void_p).value for name in _FUNCTIONS]
    words += [_communicator.handle, mpi.BYTE.handle, mpi.ERR_TRUNCATE]
    link.current = link.Link(struct.pack(f"{len(words)}P", *words))
    devices.join_processes(rank, counts)
    install_divider(divided_program)
    clear_caches()  # A pmap that was traced before knew only this process.


def shutdown() -> None:
    """Wait for the other processes to finish, and leave the job. Exiting does this too."""
    if link.current is None or link.current.is_inherited:
        return
    link.all_gather(range(_communicator.size), np.zeros(0, np.uint8), "shutdown")
    link.current = None
    devices.leave_processes()
    clear_caches()


def _start_mpi() -> Any:
    try:
        import mpi4py

        # These count unless it has been started already.
        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        problem = f"Several processes need MPI, which cannot be loaded: {error}"
        fix = "Install spile with the extra `mpi`, which is `pip install mpi4py mpich`."
        raise ImportError(explain(problem, fix)) from error
    if not MPI.Is_initialized():  # Through ctypes the GIL is free, so the deadline can pass.
        start = ctypes.CDLL(MPI.__file__).MPI_Init_thread
        start(None, None, MPI.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
    variable = next((name for name in _JOB_SIZES if os.environ.get(name)), "")
    asked = os.environ.get(variable, "1")
    if MPI.COMM_WORLD.size == 1 and asked != "1":  # Each would quietly do all the work alone.
        problem = f"The launcher started {asked} processes, and mpi4py's MPI sees only this one."
        raise RuntimeError(explain(problem, _JOB_SIZES[variable]))
    return MPI


@contextlib.contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """MPI's start cannot be interrupted, so a process that waits in vain has to end."""

    def give_up() -> None:
        message = f"spile: the other processes did not call initialize within {seconds} s."
        print(message, file=sys.stderr, flush=True)
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _share_cores(host: Any) -> None:
    """Each core counts for an equal part to all the processes that may run on it."""
    has_affinity = hasattr(os, "sched_getaffinity")
    own = os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))
    everyones, allowed = host.allgather(own), _native.thread_count()
    host.Free()
    share = sum(1 / sum(core in cores for cores in everyones) for core in own)
    if allowed < len(own):  # A container's quota, which they share as well.
        share = min(share, allowed / len(everyones))
    chosen = os.environ.get("SPILE_NUM_THREADS", "").strip() or os.environ.get(
        "OMP_NUM_THREADS", ""
    )
    if not re.match(r"\s*0*[1-9]", chosen):
        _native.set_thread_count(max(int(share + 1e-6), 1))
    if has_affinity and os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") == "0":
        _warn_of_idle_cores(set().union(*everyones))


def _warn_of_idle_cores(used: set[int]) -> None:
    """By default, Open MPI binds each rank of a small job to one core."""
    with contextlib.suppress(OSError):
        if len(allowed := os.sched_getaffinity(os.getppid())) >= 2 * len(used):
            warn(
                f"Open MPI has bound this host's processes to {len(used)} of its {len(allowed)} "
                "CPUs, so the others stay idle. Start the job with `mpiexec --bind-to none`.",
                RuntimeWarning,
            )


def _agree_on_instructions() -> None:
    """The order of a sum follows from the target, and a `psum` must give all the same bits."""
    from spile._impl.backends.cpu.target import current_target

    def do_agree() -> bool:
        target = current_target()
        own = target.vector_bytes, target.vector_registers, target.has_fma, target.has_masks
        return len(set(_communicator.allgather((*own, target.line_bytes)))) == 1

    if not do_agree():
        config.max_isa.set("avx2")
        if not do_agree():
            problem = "The processors of this job are too unlike to compute the same bits."
            raise RuntimeError(explain(problem, "Use machines of one kind, or all with AVX2."))


def _abort() -> NoReturn:
    print(f"spile: process {_communicator.rank} failed, which ends the job.", file=sys.stderr)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    time.sleep(0.2)  # The launcher drops the output that it has not read yet.
    _communicator.Abort(1)
    os._exit(1)


def _end_job_with_this_process() -> None:
    """If it fails, the others must not wait for it."""
    pid, report = os.getpid(), sys.excepthook

    def has_company() -> bool:
        return os.getpid() == pid and _communicator.size > 1

    def on_exception(*exception: Any) -> None:
        report(*exception)
        if has_company():
            _abort()

    def on_exit() -> None:
        if not has_company():
            return
        if hasattr(sys, "last_value"):  # An exception that went to somebody else's hook.
            _abort()
        try:
            shutdown()
        except BaseException as error:
            print(f"spile: on leaving the job: {error}", file=sys.stderr)
            _abort()

    sys.excepthook = on_exception
    atexit.register(on_exit)
