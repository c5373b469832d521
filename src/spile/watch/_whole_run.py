"""Importing this profiles the rest of the process, for `python -m spile run --profile`."""

import atexit
import contextlib
import sys

from spile.watch._profile import profile

_stack = contextlib.ExitStack()
_profile = _stack.enter_context(profile())


@atexit.register
def _report() -> None:
    _stack.close()
    print(_profile, file=sys.stderr)
