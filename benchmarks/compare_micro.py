"""Run micro.py under several implementations, and set the last against the best of the others.

python compare_micro.py jax=venv/bin/python spile="python -m spile run"

A first argument such as `eager.py` names another script.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys

from run import ENVIRONMENT, HERE


def measure(command: str, script: str) -> dict[str, float | None]:
    argv = [*shlex.split(command), str(HERE / script), "--json", "-"]
    child = subprocess.run(argv, env=os.environ | ENVIRONMENT, stdout=subprocess.PIPE, check=True)
    return json.loads(child.stdout)["seconds"]


def print_row(title: str, cells: list[str]) -> None:
    print(f"{title:<24}", *(f"{cell:>14}" for cell in cells))


def main(arguments: list[str]) -> None:
    script = arguments.pop(0) if arguments and "=" not in arguments[0] else "micro.py"
    if len(arguments) < 2 or not all("=" in argument for argument in arguments):
        raise SystemExit(__doc__)
    commands = dict(argument.split("=", 1) for argument in arguments)
    columns = [measure(command, script) for command in commands.values()]
    print_row("microseconds", [*commands, "times faster"])
    for name in columns[-1]:
        *others, last = seconds = [column[name] for column in columns]
        best = min(filter(None, others), default=None)
        cells = ["n/a" if value is None else f"{value * 1e6:,.2f}" for value in seconds]
        print_row(name, [*cells, f"{best / last:.1f}x" if best and last else "-"])


if __name__ == "__main__":
    main(sys.argv[1:])
