"""The command line: `spile ...`, or `python -m spile ...`."""

import os
import sys

from spile._impl.base import faults
from spile.compat._alias import alias_child_processes

_OVERVIEW = """\
usage: spile COMMAND [arguments]

  run       run a Python program, with `import jax` giving spile
  demo      melt a crystal in one compiled loop that reports as it runs
  export-c  make a C library from an exported function
  info      show the CPU, the vector width, the threads, BLAS and the cache

Each has its own --help. `spile --version` gives the release."""

_USAGE = """\
usage: spile run [options] (script.py | -m module | -c code) [arguments]

Runs a program as `python` would, except that `import jax` gives spile.

  --progress     show a bar for each long compiled loop
  --check KINDS  stop at the first fault of these kinds: nan,inf,bounds,div
  --profile      at the end, say where the time went"""


def _take_options(arguments: list[str]) -> list[str]:
    """Turn the leading options into the environment that they stand for, and return the rest."""
    while arguments:
        option, has_value, value = arguments[0].partition("=")
        if option in ("--progress", "--profile") and not has_value:
            os.environ[f"JAX_SPILE_{option[2:].upper()}"], arguments = "1", arguments[1:]
        elif option == "--check" and (has_value or len(arguments) > 1):
            os.environ["JAX_SPILE_CHECKS"] = kinds = value if has_value else arguments[1]
            faults.checks.check(kinds)
            arguments = arguments[1 if has_value else 2 :]
        else:
            break
    return arguments


def _interpreter_options() -> list[str]:
    """The options that Python was given before `-m spile`."""
    if __name__ != "__main__":  # The console command, which takes none.
        return []
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not last.startswith("-"):
        last = options.pop()
    joined = last.partition("m")[0]  # Options may share its dash, as in `-um spile`.
    return options if joined == "-" else [*options, joined]


def _run(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(_USAGE)
        return 0
    try:
        arguments = _take_options(arguments)
    except ValueError:
        print(f"spile: --check takes some of {','.join(faults.KINDS)}.", file=sys.stderr)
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
    os.execv(sys.executable, [sys.executable, *_interpreter_options(), *arguments])


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if command == "run":
        return _run(arguments)
    from spile._commands import COMMANDS, version

    if command in COMMANDS:
        return COMMANDS[command](arguments)
    if command in ("-h", "--help", "--version"):
        print(version() if command == "--version" else _OVERVIEW)
        return 0
    print(f"spile: there is no command {command!r}.\n" * bool(command) + _OVERVIEW, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
