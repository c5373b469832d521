"""Recording values from inside compiled code, into native buffers."""

from __future__ import annotations

import contextlib
import operator
import os
import threading
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spile import _native
from spile._impl.base import config, dtypes
from spile._impl.base.meters import Handler
from spile._impl.base.pytrees.paths import keystr, tree_leaves_with_path
from spile._impl.base.source import explain
from spile._impl.ir.avals import ShapedArray, get_aval
from spile._impl.ir.jaxpr import Effect
from spile._impl.ir.sizes import is_static
from spile._impl.ops.bitwise import bitwise_and
from spile._impl.ops.callbacks.host import call_host
from spile._impl.ops.callbacks.members import map_members
from spile._impl.ops.control.cond import bind_cond
from spile._impl.ops.convert import convert_element_type
from spile._impl.ops.shape import rev
from spile._impl.trace import rules
from spile._impl.trace.basic import batch_at, batch_size, instantiate_zeros
from spile._impl.trace.core import Primitive, Value, to_array
from spile._impl.transforms.forms import stage

T = TypeVar("T")

_FORMAT = b"spile recording 1"


class _Label(NamedTuple):
    name: str
    tree: _native.PyTreeDef
    every: int
    last: int


class _Series(Handler):
    """The rows of one name and type. Compiled code holds it, so it serves every recording."""

    sink: _native.Recorder

    def __init__(self, label: _Label, avals: tuple[ShapedArray, ...]) -> None:
        self.label, self.avals = label, avals
        self.sink = _native.Recorder(avals, label.every, label.last)

    def __call__(self, *values: Value) -> None:
        self.sink.append(self.avals, values)

    def stack(self, count: int, data: bytes) -> Any:
        rows, start = np.frombuffer(data, np.uint8).reshape(count, -1), 0
        leaves: list[np.ndarray] = []
        for aval in self.avals:
            end, shape = start + aval.size * aval.storage_dtype.itemsize, (count, *aval.shape)
            part, start = rows[:, start:end].copy(), end
            if aval.dtype == dtypes.key:
                leaves.append(part.view(np.uint32).reshape(*shape, 2))
            else:
                leaves.append(np.ndarray(shape, aval.dtype, part.data if part.size else None))
        return self.label.tree.unflatten(leaves)


_all_series: dict[tuple[_Label, tuple[ShapedArray, ...]], _Series] = {}
_only_one = threading.Lock()


class _Recorded(Effect):
    repeatable = False


_EFFECTS = {_Recorded()}


def _append(*args: Value, label: _Label, guarded: bool = False) -> list[Value]:
    avals = tuple(ShapedArray(get_aval(x).shape, get_aval(x).dtype) for x in args[guarded:])
    if not is_static(*[aval.size for aval in avals]):
        problem = f"watch.record cannot stack {label.name!r}, whose shape is symbolic."
        raise ValueError(explain(problem, "Record a summary of it, such as its mean."))
    series = _all_series.setdefault((label, avals), _Series(label, avals))
    if not guarded:
        return call_host(series, args)
    branches = [stage(lambda *_: [], avals), stage(lambda *xs: call_host(series, xs), avals)]
    return bind_cond(convert_element_type(args[0], dtypes.int32), branches, args[1:])


def _batch(args: Sequence[Value], axes: Any, **params: Any) -> Any:
    """A row keeps the batch axis, unless each member has its own say in whether there is a row."""
    guarded, size = params.get("guarded", False), batch_size(args, axes)
    if guarded and axes[0] is not None:
        return map_members(lambda *member: record_p.bind(*member, **params), args, axes), []
    values = [batch_at(x, axis, size, 0) for x, axis in zip(args[guarded:], axes[guarded:])]
    return record_p.bind(*args[:guarded], *values, **params), []


def _guard(live: Value, *args: Value, label: _Label, guarded: bool = False) -> Any:
    live = bitwise_and(live, args[0]) if guarded else live
    return record_p.bind(live, *args[guarded:], label=label, guarded=True)


record_p = Primitive("record")
record_p.multiple_results, record_p.speculable = True, False
record_p.expand, record_p.guard = record_p.def_impl(_append), _guard
record_p.def_effectful_abstract_eval(lambda *avals, **params: ([], _EFFECTS))
rules.primitive_jvps[record_p] = lambda xs, _, **params: (record_p.bind(*xs, **params), [])
rules.primitive_transposes[record_p] = lambda cotangents, *args, **params: [None] * len(args)
rules.register_batcher(record_p, _batch)


def _label(name: str, tree: _native.PyTreeDef, every: int, last: int | None) -> _Label:
    if not isinstance(name, str) or not name or "\0" in name:
        problem = f"The name of a record must be some text, and got {name!r:.100}."
        raise TypeError(explain(problem, 'Call it as in watch.record("loss", loss).'))
    limits = [operator.index(every), 1 if last is None else operator.index(last)]
    if not all(1 <= limit < 2**62 for limit in limits):
        problem = f"watch.record got every={every} and last={last}."
        raise ValueError(explain(problem, "Make them at least 1."))
    return _Label(name, tree, limits[0], 0 if last is None else limits[1])


def record(name: str, value: T, *, every: int = 1, last: int | None = None) -> T:
    """Append a pytree of arrays to the recording, if there is one, and return it.

    Only the first of each `every` calls is kept, and of those only the `last` ones.
    """
    leaves, tree = _native.flatten(value)
    label = _label(name, tree, every, last)
    if config.recording.value:
        record_p.bind(*map(to_array, leaves), label=label)
    return value


def record_grad(name: str, value: T, *, every: int = 1, last: int | None = None) -> T:
    """Return `value`. Its cotangent is recorded when the backward pass comes to it."""
    leaves, tree = _native.flatten(value)
    label = _label(name, tree, every, last)
    if not config.recording.value:
        return value
    return tree.unflatten(_tap_p.bind(*map(to_array, leaves), label=label, guarded=False))


def _tap_jvp(primals: Any, tangents: Any, *, label: _Label, guarded: bool) -> Any:
    values = map(instantiate_zeros, tangents[guarded:])
    return primals[guarded:], _tap_p.bind(*primals[:guarded], *values, label=label, guarded=guarded)


def _tap_transpose(cotangents: Any, *args: Value, label: _Label, guarded: bool) -> Any:
    values = list(map(instantiate_zeros, cotangents))
    record_p.bind(*args[:guarded], *values, label=label, guarded=guarded)
    pairs = zip(values, args[guarded:], strict=True)
    return [None] * guarded + [ct if rules.is_undefined_primal(x) else None for ct, x in pairs]


def _tap_batch(args: Sequence[Value], axes: Any, **params: Any) -> Any:
    guarded, size = params["guarded"], batch_size(args, axes)
    if guarded and axes[0] is not None:
        # From the last member to the first, so that the backward pass takes them in order.
        mirrored = [x if axis is None else rev(x, [axis]) for x, axis in zip(args, axes)]
        results = map_members(lambda *member: _tap_p.bind(*member, **params), mirrored, axes)
        results = [rev(x, [0]) for x in results]
    else:
        values = [batch_at(x, axis, size, 0) for x, axis in zip(args[guarded:], axes[guarded:])]
        results = _tap_p.bind(*args[:guarded], *values, **params)
    return results, [0] * len(results)


def _tap_guard(live: Value, *args: Value, label: _Label, guarded: bool) -> Any:
    live = bitwise_and(live, args[0]) if guarded else live
    return _tap_p.bind(live, *args[guarded:], label=label, guarded=True)


# The identity, which becomes a record when it is transposed.
_tap_p = Primitive("record_grad")
_tap_p.multiple_results, _tap_p.guard = True, _tap_guard
_tap_p.expand = _tap_p.def_impl(lambda *args, label, guarded: list(args[guarded:]))
_tap_p.def_abstract_eval(_tap_p.expand)
rules.primitive_jvps[_tap_p], rules.primitive_transposes[_tap_p] = _tap_jvp, _tap_transpose
rules.register_batcher(_tap_p, _tap_batch)


class Log(Mapping[str, Any]):
    """What was recorded: for each name, a pytree of NumPy arrays with one row for each call.

    It can be read from another thread while the program runs.
    """

    def __init__(self) -> None:
        self._final: dict[_Series, tuple[int, bytes]] | None = None
        self._lock = threading.Lock()

    def _rows(self, name: str | None = None) -> dict[_Series, tuple[int, bytes]]:
        with self._lock:
            known = list(_all_series.values() if self._final is None else self._final)
            wanted = [series for series in known if name in (None, series.label.name)]
            rows = {x: x.sink.read() if self._final is None else self._final[x] for x in wanted}
        return {series: found for series, found in rows.items() if found[0]}

    def _finish(self) -> None:
        with self._lock:
            self._final = {}
            for series in list(_all_series.values()):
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

    def _arrays(self) -> dict[str, tuple[_Label, np.ndarray]]:
        """Each leaf under a name of its own, such as `state['x']`."""
        arrays: dict[str, tuple[_Label, np.ndarray]] = {}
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

        figure = draw({name: (x.every, array) for name, (x, array) in self._arrays().items()}, path)
        return figure


@contextlib.contextmanager
def recording() -> Iterator[Log]:
    """Collect what all threads record within a block. The log keeps it, after an error too."""
    if not _only_one.acquire(blocking=False):
        raise RuntimeError(explain("A recording is under way already.", "Use that one's log."))
    log = Log()
    try:
        for series in list(_all_series.values()):
            series.sink.clear()  # Code that was compiled ahead of time records at all times.
        config.recording.set(True)
        yield log
    finally:
        config.recording.set(False)
        try:
            log._finish()
        finally:
            _only_one.release()
