"""`spile run`. It starts a fresh interpreter, so it loads as little of spile as it can first."""

import os
import re
import sys
from typing import Any

from spile.compat._alias import alias_child_processes

_USAGE = """\
usage: spile run [options] (script.py | -m module | -c code) [arguments]

Runs a program as `python` would, except that `import jax` gives spile.

  --progress     show a bar for each long compiled loop
  --check KINDS  stop at the first fault of these kinds: nan,inf,bounds,div
  --profile      at the end, say where the time went"""


def _faults() -> Any:
    from spile._impl.base import faults

    return faults


def _take_options(arguments: list[str]) -> list[str]:
    """Turn the leading options into the environment that they stand for, and return the rest."""
    while arguments:
        option, has_value, value = arguments[0].partition("=")
        if option in ("--progress", "--profile") and not has_value:
            os.environ[f"JAX_SPILE_{option[2:].upper()}"], arguments = "1", arguments[1:]
        elif option == "--check" and (has_value or len(arguments) > 1):
            kinds = value if has_value else arguments[1]
            _faults().checks.check(kinds)
            os.environ["JAX_SPILE_CHECKS"] = kinds
            arguments = arguments[1 if has_value else 2 :]
        else:
            break
    return arguments


def _interpreter_options() -> list[str]:
    """The options that Python was given before `-m spile`."""
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not last.startswith("-"):
        last = options.pop()
    joined = last.partition("m")[0]  # Options may share its dash, as in `-um spile`.
    return options if joined == "-" else [*options, joined]


def run(arguments: list[str], as_module: bool) -> int:
    if arguments in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    try:
        arguments = _take_options(arguments)
    except ValueError:
        print(f"spile: --check takes some of {','.join(_faults().KINDS)}.", file=sys.stderr)
        return 2
    if not arguments or arguments[0] == "--check":
        print(_USAGE, file=sys.stderr)
        return 2
    if sys.flags.ignore_environment or sys.flags.no_site or arguments[0] in ("-E", "-I", "-S"):
        print(
            "spile: the alias cannot be passed on under -E, -I or -S. Drop that option, or call "
            "spile.compat.install() at the top of the program.",
            file=sys.stderr,
        )
        return 2
    # A fresh interpreter takes this process over, so the program runs exactly as under Python.
    alias_child_processes()
    options = _interpreter_options() if as_module else []
    os.execv(sys.executable, [sys.executable, *options, *arguments])


def run_if_asked() -> None:
    """Carry out the command now, if Python is importing spile only on its way to it."""
    if sys.argv[0] == "-m" and re.fullmatch(r"(-\w*m)?spile", sys.orig_argv[-len(sys.argv)]):
        sys.exit(run(sys.argv[2:], as_module=True))
    if os.path.basename(sys.argv[0]) == "spile":
        sys.exit(run(sys.argv[2:], as_module=False))
