"""Run the test suites of JAX's libraries under spile, and say how much of what JAX passes it does.

    python tools/library_suites.py FOLDER [LIBRARY ...]

FOLDER holds the unpacked source distributions, and gets the outcomes, so that a later run carries
on from this one. This Python must have JAX, spile, the libraries and what their tests import.

The tests are listed under JAX, and a seeded sample of them runs under spile. Only those that fail
there run under JAX too. The rate is passes / (passes + failures that JAX passes), where a skip
that JAX does not share is a failure. This file is also the pytest plug-in of those runs.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

Outcomes = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Suite:
    tests: str
    devices: int = 1
    online: tuple[str, ...] = ()  # Files that download data or name remote storage.
    process_per_file: bool = False


SUITES = {
    "chex": Suite("chex", process_per_file=True),
    "optax": Suite("optax", devices=8),
    "flax": Suite("tests", devices=4, online=("checkpoints_test.py", "io_test.py")),
    "numpyro": Suite("test", online=("test_examples.py", "test_example_utils.py")),
    "blackjax": Suite("tests", devices=2),
}


# The plug-in. SUITE_JOB names a file that says which tests to run, and where the outcomes go.


class TimeLimit(BaseException):
    """Not an Exception, so that the code under test does not catch it."""


def refuse_network(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise OSError("These tests may not use the network.")


class Recorder:
    def __init__(self, job: dict[str, Any]) -> None:
        self.job = job

    def note(self, test: str, outcome: str, detail: str = "", seconds: float = 0) -> None:
        entry = {"test": test, "outcome": outcome, "detail": detail[-4000:], "seconds": seconds}
        with open(self.job["outcomes"], "a") as file:
            print(json.dumps(entry), file=file)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        for test in self.job["tests"] or () if report.failed else ():
            if test.startswith(f"{report.nodeid}::"):
                self.note(test, "failed", report.longreprtext)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.job["tests"] is None:
            Path(self.job["outcomes"]).write_text(json.dumps([item.nodeid for item in items]))
        wanted = set(self.job["tests"] or ())
        items[:] = [item for item in items if item.nodeid in wanted]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        def expire(*_: Any) -> None:
            raise TimeLimit(f"over {self.job['limit']} s of processor time")

        self.note(item.nodeid, "crashed")  # It stands if the process dies.
        self.reports: list[pytest.TestReport] = []
        start = time.process_time()
        signal.signal(signal.SIGPROF, expire)
        signal.setitimer(signal.ITIMER_PROF, self.job["limit"])
        signal.alarm(10 * self.job["limit"])  # Ends a process that no longer runs handlers.
        try:
            return (yield)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            signal.alarm(0)
            worst = min(self.reports, key=lambda report: (not report.failed, not report.skipped))
            self.note(item.nodeid, worst.outcome, worst.longreprtext, time.process_time() - start)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)


def pytest_configure(config: pytest.Config) -> None:
    sys.addaudithook(refuse_network)
    config.pluginmanager.register(Recorder(json.loads(Path(os.environ["SUITE_JOB"]).read_text())))


# The runs.


def file_of(test: str) -> str:
    return test.partition("::")[0]


class Runner:
    def __init__(self, library: str, options: argparse.Namespace) -> None:
        self.library, self.suite, self.options = library, SUITES[library], options
        [self.source] = options.folder.glob(f"{library}-*/")

    def path(self, name: str) -> Path:
        return self.options.folder / "outcomes" / f"{self.library}.{name}"

    def pytest(self, under: str, arguments: list[str], tests: list[str] | None, to: Path) -> None:
        job = {"tests": tests, "outcomes": str(to), "limit": self.options.limit}
        self.path("job").write_text(json.dumps(job))
        folders = [str(Path(__file__).parent.resolve()), os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "SUITE_JOB": str(self.path("job")),
            "PYTHONPATH": os.pathsep.join(filter(None, folders)),
            "PYTHONHASHSEED": "0",
            "JAX_PLATFORMS": "cpu",
        }
        if self.suite.devices > 1:
            flag = f"--xla_force_host_platform_device_count={self.suite.devices}"
            environment["XLA_FLAGS"] = flag
        command = [sys.executable, *(["-m", "spile", "run"] if under == "spile" else [])]
        command += ["-m", "pytest", "-p", Path(__file__).stem, "--tb=short", "--color=no"]
        command += ["--continue-on-collection-errors", *arguments]
        with self.path(f"{under}.log").open("w") as log:
            subprocess.run(command, cwd=self.source, env=environment, stdout=log, stderr=log)

    def listed(self) -> list[str]:
        if not self.path("tests").exists():
            ignored = [f"--ignore-glob=*/{name}" for name in self.suite.online]
            self.pytest("jax", [self.suite.tests, *ignored], None, self.path("tests"))
        return sorted(json.loads(self.path("tests").read_text()))

    def sample(self) -> list[str]:
        """A smaller sample is a part of every larger one."""
        tests = self.listed()
        random.Random(0).shuffle(tests)
        return tests[: self.options.sample]

    def outcomes(self, under: str) -> Outcomes:
        lines = self.path(under).read_text().splitlines() if self.path(under).exists() else []
        return {entry["test"]: entry for entry in map(json.loads, lines)}

    def forget(self, under: str, tests: list[str]) -> None:
        kept = [entry for test, entry in self.outcomes(under).items() if test not in tests]
        self.path(under).write_text("".join(f"{json.dumps(entry)}\n" for entry in kept))

    def run(self, under: str, tests: list[str]) -> None:
        """Give each of the tests an outcome, in a new process after each crash."""
        while left := sorted(set(tests) - self.outcomes(under).keys()):
            if self.suite.process_per_file:
                left = [test for test in left if file_of(test) == file_of(left[0])]
            self.pytest(under, sorted(set(map(file_of, left))), left, self.path(under))
            if self.outcomes(under).keys().isdisjoint(left):
                recorder = Recorder({"outcomes": self.path(under)})
                for test in left:
                    recorder.note(test, "failed", "It was not collected.")

    def passing(self, under: str, tests: list[str]) -> list[str]:
        known = self.outcomes(under)
        return [test for test in tests if known.get(test, {}).get("outcome") == "passed"]

    def measure(self) -> str:
        sample = self.sample()
        if self.options.again:
            lost = set(sample) - set(self.passing("spile", sample))
            shared = set(self.outcomes("jax")) - set(self.passing("jax", sample))
            self.forget("spile", sample if self.options.again == "all" else list(lost - shared))
        self.run("spile", sample)
        passed = self.passing("spile", sample)
        failed = [test for test in sample if test not in passed]
        if self.options.no_jax:
            return f"{self.library}: {len(passed)} of {len(sample)} pass"
        self.run("jax", failed)
        ours, known = self.passing("jax", failed), self.outcomes("spile")
        details = (f"{'=' * 20} {test}\n{known[test]['detail']}\n" for test in ours)
        self.path("differences").write_text("".join(details))
        rate = len(passed) / (len(passed) + len(ours))
        counts = len(self.listed()), len(sample), len(passed), len(ours), len(failed) - len(ours)
        return f"| {self.library} | {' | '.join(f'{n:,}' for n in counts)} | {rate:.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("libraries", nargs="*", metavar="LIBRARY", help=", ".join(SUITES))
    parser.add_argument("--sample", type=int, default=300, help="tests of each library")
    parser.add_argument("--limit", type=int, default=60, help="processor seconds for each test")
    parser.add_argument("--again", choices=["failed", "all"], help="what spile runs once more")
    parser.add_argument("--no-jax", action="store_true", help="stop after spile's run")
    options = parser.parse_intermixed_args()
    if unknown := set(options.libraries) - set(SUITES):
        parser.error(f"no suite is known for {', '.join(unknown)}")
    (options.folder / "outcomes").mkdir(exist_ok=True)
    print("| Library | Tests | Sample | Pass | Pass only under JAX | Pass under neither | Rate |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for library in options.libraries or SUITES:
        print(Runner(library, options).measure(), flush=True)


if __name__ == "__main__":
    main()
