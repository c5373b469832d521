"""Leaves spile's own frames out of tracebacks, as `jax_traceback_filtering` says.

That happens where a traceback is shown: by Python, by IPython or by pytest. So no call pays for it,
and code that catches an exception finds it as it was raised.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType, TracebackType
from typing import Any

from spile._impl.base import config
from spile._impl.base.source import is_users_frame

NOTE = "spile's own frames are hidden. Set JAX_TRACEBACK_FILTERING=off to see them."

_MODES = ("auto", "off", "remove_frames", "quiet_remove_frames", "tracebackhide")
_filtering = config.define_choice("traceback_filtering", "auto", (*_MODES, None), config.Switch)


def _add_note(error: BaseException) -> None:
    notes = getattr(error, "__notes__", [])
    if isinstance(notes, list) and NOTE not in notes:
        vars(error)["__notes__"] = [*notes, NOTE]  # `add_note` fails on a frozen dataclass.


def _remove_frames(error: BaseException, seen: set[int]) -> bool:
    """Shorten the traceback of `error` and of those that led to it. Says if any frame went."""
    if id(error) in seen:
        return False
    seen.add(id(error))
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    kept = [x for x in entries if is_users_frame(x.tb_frame)]
    is_shorter = 0 < len(kept) < len(entries)  # With no frame of the user's, ours are all there is.
    if is_shorter:
        for x in reversed(kept):
            entry = TracebackType(entry, x.tb_frame, x.tb_lasti, x.tb_lineno)
        error.with_traceback(entry)
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    others = [x for x in (error.__cause__, error.__context__, *members) if x is not None]
    return any([is_shorter, *[_remove_frames(x, seen) for x in others]])


def _shortened(error: BaseException | None, entry: TracebackType | None) -> TracebackType | None:
    """The traceback to show for `error`, which `entry` is unless it had frames to hide."""
    if _filtering.value == "off" or error is None or not _remove_frames(error, set()):
        return entry
    _add_note(error)
    return error.__traceback__


def _hook_python() -> None:
    report, report_in_thread = sys.excepthook, threading.excepthook

    def excepthook(kind: Any, error: BaseException, entry: TracebackType | None) -> None:
        report(kind, error, _shortened(error, entry))

    def thread_excepthook(args: Any) -> None:
        entry = _shortened(args.exc_value, args.exc_traceback)
        report_in_thread(type(args)([args.exc_type, args.exc_value, entry, args.thread]))

    sys.excepthook, threading.excepthook = excepthook, thread_excepthook


def _hook_ipython(shell: Any) -> None:
    """`set_custom_exc` has room for one handler, which is the user's to choose."""
    show: Callable[..., None] = shell.showtraceback

    @functools.wraps(show)
    def showtraceback(exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        kind, error, entry = exc_tuple or sys.exc_info()
        entry = _shortened(error, entry)
        show(exc_tuple and (kind, error, entry), *args, **kwargs)

    shell.showtraceback = showtraceback


def _is_hidden_from_pytest(excinfo: Any) -> bool:
    if _filtering.value == "off":
        return False
    if excinfo is not None:
        _add_note(excinfo.value)
    return True


def _mark(module: ModuleType) -> None:
    vars(module)["__tracebackhide__"] = _is_hidden_from_pytest


class _MarkingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _mark(module)
        super().exec_module(module)


class _MarkingFinder:
    """Marks the private modules that load later, such as the compiler's."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("spile."):
            return None
        later = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        found = (x.find_spec(name, path, target) for x in later if hasattr(x, "find_spec"))
        spec = next(filter(None, found), None)
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _MarkingLoader(name, spec.loader.path)
        return spec


def _hook_pytest(load_hooks: list[Callable[[ModuleType], None]]) -> None:
    """pytest leaves out a frame whose globals have `__tracebackhide__`."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "spile":
            _mark(module)
    load_hooks.append(_mark)
    sys.meta_path.insert(0, _MarkingFinder)


def install(load_hooks: list[Callable[[ModuleType], None]]) -> None:
    """`load_hooks` are called with each public module that loads from now on."""
    _hook_python()
    if shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)():
        _hook_ipython(shell)
    if "pytest" in sys.modules:
        _hook_pytest(load_hooks)
