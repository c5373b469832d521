"""A recording, and the log that holds its rows."""

from __future__ import annotations

import contextlib
import os
import threading
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from spile._impl.base import config, dtypes
from spile._impl.base.pytrees.paths import keystr, tree_leaves_with_path
from spile._impl.base.source import explain
from spile.watch._recording import Label, Series, all_series

_FORMAT = b"spile recording 1"
_only_one = threading.Lock()


class Log(Mapping[str, Any]):
    """What was recorded: for each name, a pytree of NumPy arrays with one row for each call.

    It can be read from another thread while the program runs.
    """

    def __init__(self) -> None:
        self._final: dict[Series, tuple[int, bytes]] | None = None
        self._lock = threading.Lock()

    def _rows(self, name: str | None = None) -> dict[Series, tuple[int, bytes]]:
        with self._lock:
            known = list(all_series.values() if self._final is None else self._final)
            wanted = [series for series in known if name in (None, series.label.name)]
            rows = {x: x.sink.read() if self._final is None else self._final[x] for x in wanted}
        return {series: found for series, found in rows.items() if found[0]}

    def _finish(self) -> None:
        with self._lock:
            self._final = {}
            for series in list(all_series.values()):
                self._final[series] = series.sink.read()
                series.sink.clear()

    def __getitem__(self, name: str) -> Any:
        found = self._rows(name)
        if not found:
            raise KeyError(f"Nothing was recorded as {name!r}. The names are {list(self)}.")
        if len(found) > 1:
            kinds = "; ".join(f"{x.label.tree} of {', '.join(map(str, x.avals))}" for x in found)
            problem = f"{name!r} was recorded with different types or limits: {kinds}."
            raise ValueError(explain(problem, "Give each its own name."))
        ((series, rows),) = found.items()
        return series.stack(*rows)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(series.label.name for series in self._rows()))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _arrays(self) -> dict[str, tuple[Label, np.ndarray]]:
        """Each leaf under a name of its own, such as `state['x']`."""
        arrays: dict[str, tuple[Label, np.ndarray]] = {}
        for series, rows in self._rows().items():
            for path, leaf in tree_leaves_with_path(series.stack(*rows)):
                name = series.label.name + keystr(path)
                while name in arrays:
                    name += "'"
                is_foreign = leaf.dtype in (dtypes.bfloat16, dtypes.float0, *dtypes.FLOAT8S)
                leaf = np.zeros(leaf.shape) if leaf.dtype == dtypes.float0 else leaf
                arrays[name] = series.label, leaf.astype(np.float32) if is_foreign else leaf
        return arrays

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `np.load`. If that fails, what was at the path stays as it was."""
        draft = f"{os.fspath(path)}.{os.getpid()}-{threading.get_ident()}.draft"
        try:
            with zipfile.ZipFile(draft, "w") as archive:
                archive.comment = _FORMAT
                for name, (_, array) in self._arrays().items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                        np.lib.format.write_array(file, array, allow_pickle=False)
            os.replace(draft, path)
        finally:
            with contextlib.suppress(OSError):
                os.remove(draft)

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib figure with a panel for each array, which is saved if there is a path."""
        from spile.watch._plot import draw

        return draw({name: (x.every, array) for name, (x, array) in self._arrays().items()}, path)

    def _repr_html_(self) -> str:
        from spile.watch._html import recording

        return recording({name: (x.every, array) for name, (x, array) in self._arrays().items()})


@contextlib.contextmanager
def recording() -> Iterator[Log]:
    """Collect what all threads `record` within a `with` block. Only one can be open at a time.

    Returns:
        A context manager that gives a `Log`, which maps each name to NumPy arrays with a row for
        each call. The log keeps them after the block, and after an error too.

    Examples:
        >>> with jax.watch.recording() as log:
        ...     for x in (1.0, 2.0):
        ...         y = jax.watch.record("square", jnp.square(x))
        >>> dict(log)
        {'square': array([1., 4.], dtype=float32)}
    """
    if not _only_one.acquire(blocking=False):
        raise RuntimeError(explain("A recording is under way already.", "Use that one's log."))
    log = Log()
    try:
        for series in list(all_series.values()):
            series.sink.clear()  # Code that was compiled ahead of time records at all times.
        config.recording.set(True)
        yield log
    finally:
        config.recording.set(False)
        try:
            log._finish()
        finally:
            _only_one.release()
