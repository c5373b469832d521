"""This process's link to the others, over which teams of devices run one at a time."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from spile import _native
from spile._impl.base import dtypes
from spile._impl.base.placement.devices import local_device
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray
from spile._impl.ops.parallel.collectives import GATHER, PERMUTE

MOST_LOCAL_DEVICES = 128  # See native/runtime/mpi_team.h.


class Link:
    def __init__(self, mpi: bytes) -> None:
        self._mpi, self._busy, self._pid = mpi, threading.Lock(), os.getpid()
        self.is_broken = False  # Messages are under way that nobody will take.

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    @contextlib.contextmanager
    def team(self, processes: Sequence[int], purpose: str) -> Iterator[_native.Team]:
        """Devices in these processes, each of which must give the same `purpose`."""
        if self.is_inherited:
            problem = "A forked child cannot talk to the other processes of its parent's job."
            raise RuntimeError(explain(problem, "Do this in the parent."))
        if self.is_broken:
            problem = "An earlier operation across processes failed, so they are out of step."
            raise RuntimeError(explain(problem, "Save what is local, and start the job again."))
        if not self._busy.acquire(blocking=False):
            problem = "Another operation across processes is running, and their order must be one."
            raise RuntimeError(explain(problem, "Start them from one thread, not from callbacks."))
        try:
            yield _native.Team(tuple(processes), self._mpi, zlib.crc32(ascii(purpose).encode()))
        except BaseException:
            self.is_broken = True
            raise
        finally:
            self._busy.release()


current: Link | None = None


def require_link() -> Link:
    if current is None:
        problem = "This needs other processes, and this one is not part of a job."
        raise RuntimeError(explain(problem, "Use it before jax.distributed.shutdown()."))
    return current


def _exchange(
    processes: Sequence[int], data: np.ndarray, purpose: str, source: int | None = None
) -> np.ndarray:
    """The exchange of native/runtime/abi.h: a gather, or else what `source` has."""
    count = len(processes)
    shape = (count, *data.shape) if source is None else data.shape
    if not data.dtype.itemsize:
        return np.empty(shape, data.dtype)
    flat = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    pattern, sources = (GATHER, []) if source is None else (PERMUTE, [source] * count)
    routine = _native.ROUTINES.index("exchange")
    request = np.array([routine, pattern, flat.size, 1, count, *sources], np.int64)
    in_avals = [ShapedArray(x.shape, x.dtype) for x in (request, flat)]
    out_aval = ShapedArray((math.prod(shape) * data.dtype.itemsize,), dtypes.uint8)
    run = _native.Executable(_native.RUN_ROUTINE, None, in_avals, [], [out_aval], [], True)
    with require_link().team(processes, f"{purpose} {data.dtype} {data.shape}") as team:
        results = team.run(processes.index(local_device(0).process_index), run, (request, flat))
    assert results is not None  # Only another device of this process could have abandoned it.
    return results[0]._value.view(data.dtype).reshape(shape)


def all_gather(processes: Sequence[int], data: np.ndarray, purpose: str) -> np.ndarray:
    """The `data` of each of these processes, along a new first axis. It is read-only."""
    return _exchange(processes, data, purpose)


def broadcast(processes: Sequence[int], data: np.ndarray, source: int) -> np.ndarray:
    """The `data` of `processes[source]`. It is read-only."""
    return _exchange(processes, data, f"broadcast {source}", source)
