"""Write the table of libraries in docs/libraries.md. `make library-table` sets up for it.

    python library_table.py library_jobs=env/bin/python library_jobs/learning=other/bin/python

Each folder has jobs and a requirements.txt, in which a comment names the jobs of a library, as in
`mujoco-mjx==3.17.0  # jobs: job_mjx`. Its Python has those libraries, JAX and spile.
"""

from __future__ import annotations

import argparse
import re
import statistics
from collections.abc import Iterator
from pathlib import Path

import run

PAGE = Path(__file__).resolve().parent.parent / "docs" / "libraries.md"
HEADER = "| Library | Version | Job | Runs | Speed | First call |\n|---|---|---|---|--:|--:|\n"


def jobs_in(folder: Path) -> Iterator[tuple[str, str, Path]]:
    """Each job, after the name and the version of its library."""
    pins = (folder / "requirements.txt").read_text()
    for library, version, names in re.findall(r"^(\S+)==(\S+).*# jobs: (.*)", pins, re.MULTILINE):
        yield from ((library, version, folder / f"{name}.py") for name in names.split())


def verdict(failures: dict[str, str]) -> str:
    if "jax" in failures:
        return "not under JAX 0.10.2 either"
    if lack := re.search(r"spile lacks ([\w.]*\w), which", failures.get("spile", "")):
        return f"no: needs `{lack[1]}`"
    return "no" if failures else "yes"


def line(library: str, version: str, row: run.Row, with_times: bool) -> str:
    ratios = [row.ratio(metric, "spile", "jax") if with_times else None for metric in run.METRICS]
    figures = [f"{ratio:.2f}x" if ratio else "" for ratio in ratios]
    cells = [library, version, row.name.removeprefix("job_"), verdict(row.failures), *figures]
    return f"| {' | '.join(cells)} |\n"


def write(lines: list[str]) -> None:
    before, found, rest = PAGE.read_text().partition(HEADER)
    if not found:
        raise SystemExit(f"{PAGE} has no table with this header:\n{HEADER}")
    after = re.sub(r"\A(\|.*\n)*", "", rest)
    PAGE.write_text(before + HEADER + "".join(sorted(lines, key=str.lower)) + after)


def summary(rows: list[run.Row]) -> str:
    """The figures that the README and docs/performance.md quote."""
    parts = []
    for title, metric in zip(("Speed", "First call"), run.METRICS, strict=True):
        ratios = [ratio for row in rows if (ratio := row.ratio(metric, "spile", "jax"))]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            parts.append(
                f"{title}: {mean:.2f}x over {len(ratios)} jobs, and {min(ratios):.2f}x at worst"
            )
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pairs", nargs="+", metavar="FOLDER=PYTHON")
    parser.add_argument("--no-times", action="store_true", help="for a machine that is busy")
    args, lines, rows = parser.parse_args(), [], []
    for folder, python in (pair.split("=", 1) for pair in args.pairs):
        for library, version, path in jobs_in(Path(folder)):
            commands = {"jax": python, "spile": f"{python} -m spile run"}
            row = run.run(run.read_workload(path), commands, "jax")
            rows.append(row)
            lines.append(line(library, version, row, not args.no_times))
            print(lines[-1], end="", flush=True)
    write(lines)
    if not args.no_times:
        print(summary(rows))


if __name__ == "__main__":
    main()
