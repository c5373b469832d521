"""The command line: `python -m spile run ...`."""

import os
import sys

from spile.compat._alias import alias_child_processes

_USAGE = """\
usage: python -m spile run (script.py | -m module | -c code) [arguments]

Runs a program as `python` would, except that `import jax` gives spile."""


def _interpreter_options() -> list[str]:
    """The options that Python was given before `-m spile`."""
    *options, last = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    if not last.startswith("-"):
        last = options.pop()
    joined = last.partition("m")[0]  # Options may share its dash, as in `-um spile`.
    return options if joined == "-" else [*options, joined]


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"], ["run", "-h"], ["run", "--help"]):
        print(_USAGE)
        return 0
    if len(arguments) < 2 or arguments[0] != "run":
        print(_USAGE, file=sys.stderr)
        return 2
    if sys.flags.ignore_environment or sys.flags.no_site or arguments[1] in ("-E", "-I", "-S"):
        print(
            "spile: the alias cannot be passed on under -E, -I or -S. Drop that option, or call "
            "spile.compat.install() at the top of the program.",
            file=sys.stderr,
        )
        return 2
    # A fresh interpreter takes this process over, so the program runs exactly as under Python.
    alias_child_processes()
    os.execv(sys.executable, [sys.executable, *_interpreter_options(), *arguments[1:]])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
