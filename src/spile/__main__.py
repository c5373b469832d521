"""The command line: `spile ...`, or `python -m spile ...`."""

import sys

from spile.compat._run import run

_OVERVIEW = """\
usage: spile COMMAND [arguments]

  run       run a Python program, with `import jax` giving spile
  doctor    list what a program takes from JAX that spile lacks, without running it
  demo      melt a crystal in one compiled loop that reports as it runs
  export-c  make a C library from an exported function
  info      show the CPU, the vector width, the threads, BLAS and the cache

Each has its own --help. `spile --version` gives the release."""


def main() -> int:
    command, *arguments = sys.argv[1:] or [""]
    if command == "run":
        return run(arguments, as_module=__name__ == "__main__")
    if command == "doctor":
        from spile.compat._doctor import doctor

        return doctor(arguments)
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
