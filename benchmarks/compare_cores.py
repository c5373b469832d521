"""Run cores.py on 1, 2 and 64 threads, and print its table in docs/performance.md.

python compare_cores.py "python -m spile run"
"""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path


def measure(command, threads):
    argv = [*shlex.split(command), str(Path(__file__).with_name("cores.py"))]
    environment = os.environ | {"SPILE_NUM_THREADS": str(threads)}
    return json.loads(subprocess.check_output(argv, env=environment))


def main(command):
    reports = [measure(command, threads) for threads in (1, 2, 64)]
    print("| Program | The second core gives | Parallelism | 64 threads on two cores take |")
    print("|---|--:|--:|--:|")
    for name in reports[0]:
        one, two, many = (report[name] for report in reports)
        if not one["bits"] == two["bits"] == many["bits"]:
            sys.exit(f"The result of {name} depends on the number of threads.")
        gain, crowding = one["seconds"] / two["seconds"], many["seconds"] / two["seconds"]
        print(f"| {name} | {gain:.2f}x | {two['parallelism']:.0f} | {crowding:.2f}x |")


if __name__ == "__main__":
    main(*sys.argv[1:])
