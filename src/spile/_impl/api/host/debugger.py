"""`debug.breakpoint`: a prompt that shows the Python frames that were traced, with real values."""

from __future__ import annotations

import cmd
import linecache
import os
import pprint
import sys
import threading
import traceback
from types import FrameType
from typing import IO, Any, NamedTuple

from spile._impl.api.host.debug import debug_callback
from spile._impl.base.source import PACKAGE_FOLDER
from spile._impl.trace.core import Tracer
from spile._impl.trace.eager import is_within
from spile._native import current_trace, flatten

_terminal = threading.RLock()


class _Frame(NamedTuple):
    filename: str
    line: int
    function: str
    globals: dict[str, Any]
    locals: dict[str, Any]

    def __str__(self) -> str:
        source = linecache.getline(self.filename, self.line).strip()
        return f"{os.path.basename(self.filename)}:{self.line}, in {self.function}:  {source}"


class _Prompt(cmd.Cmd):
    """Anything that is not a command is evaluated as an expression in the current frame."""

    prompt = "(jdb) "

    def __init__(self, frames: list[_Frame], stdin: IO[str] | None, stdout: IO[str] | None) -> None:
        super().__init__(stdin=stdin, stdout=stdout)
        self.use_rawinput = stdin is None and stdout is None
        self.frames, self.depth = frames, 0

    def _say(self, text: object) -> None:
        print(text, file=self.stdout)

    def _evaluate(self, expression: str, show: Any) -> None:
        frame = self.frames[self.depth]
        try:
            self._say(show(eval(expression, frame.globals | frame.locals)))
        except Exception as error:
            self._say(f"*** {traceback.format_exception_only(error)[-1].strip()}")

    def _move(self, step: int) -> None:
        self.depth = min(max(self.depth + step, 0), len(self.frames) - 1)
        self._say(self.frames[self.depth])

    def default(self, line: str) -> None:
        self.do_p(line)

    def do_p(self, expression: str) -> None:
        """Print the value of an expression."""
        self._evaluate(expression, repr)

    def do_pp(self, expression: str) -> None:
        """Print the value of an expression, over several lines."""
        self._evaluate(expression, pprint.pformat)

    def do_up(self, _: str) -> None:
        """Go to the caller's frame."""
        self._move(1)

    def do_down(self, _: str) -> None:
        """Go to the callee's frame."""
        self._move(-1)

    def do_where(self, _: str) -> None:
        """Show all frames, the outermost first."""
        for depth, frame in reversed(list(enumerate(self.frames))):
            self._say(f"{'>' if depth == self.depth else ' '} {frame}")

    def do_list(self, _: str) -> None:
        """Show the source around the current line."""
        frame = self.frames[self.depth]
        for number in range(max(frame.line - 4, 1), frame.line + 5):
            if text := linecache.getline(frame.filename, number):
                self._say(f"{'->' if number == frame.line else '  '} {number:4} {text.rstrip()}")

    def do_continue(self, _: str) -> bool:
        """Let the program go on."""
        return True

    def do_quit(self, _: str) -> bool:
        """End the program."""
        raise SystemExit(0)

    do_u, do_d, do_l, do_q = do_up, do_down, do_list, do_quit
    do_w = do_bt = do_where
    do_c = do_cont = do_EOF = do_continue


def _user_frames(frame: FrameType | None, with_internal: bool) -> list[_Frame]:
    stack = [(f.f_code, line, f) for f, line in traceback.walk_stack(frame)]
    return [
        _Frame(code.co_filename, line, code.co_name, f.f_globals, dict(f.f_locals))
        for code, line, f in stack
        if with_internal or not code.co_filename.startswith(PACKAGE_FOLDER)
    ]


def _take_traced(frames: list[_Frame]) -> dict[tuple[int, str], Any]:
    """Remove from the frames the variables that hold tracers, and return those still in scope."""
    traced = {}
    for depth, frame in enumerate(frames):
        for name, value in list(frame.locals.items()):
            try:
                tracers = [x for x in flatten(value)[0] if isinstance(x, Tracer)]
            except (TypeError, ValueError, RecursionError):  # Not every Python value is a pytree.
                continue
            if tracers:
                del frame.locals[name]
            if tracers and all(is_within(current_trace(), x._trace) for x in tracers):
                traced[depth, name] = value
    return traced


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: Any = None,
    stdin: IO[str] | None = None,
    stdout: IO[str] | None = None,
) -> Any:
    """Stop at a prompt when the program gets here. Type `help` there for the commands.

    `num_frames` limits how many frames are captured, and `filter_frames` hides spile's own.
    There is one prompt, whatever `backend` says. `token` is returned.
    """
    frames = _user_frames(sys._getframe(1), not filter_frames)[:num_frames]

    def stop(values: dict[tuple[int, str], Any]) -> None:
        filled = [frame._replace(locals=dict(frame.locals)) for frame in frames]
        for (depth, name), value in values.items():
            filled[depth].locals[name] = value
        with _terminal:
            _Prompt(filled, stdin, stdout).cmdloop(f"Entering jdb at {filled[0]}")

    if frames:
        debug_callback(stop, _take_traced(frames))
    return token
