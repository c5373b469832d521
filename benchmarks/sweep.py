"""Time every expression of the table of operations on large arrays, eager and compiled.

    python -m benchmarks.sweep jax=venv/bin/python spile="python -m spile run"

The last label is set against the fastest of the others, and the cases where it is behind are
listed. The others' times are kept in build/sweep for each number of cores, so a second run measures
them again only where the last seems behind. On a busy machine, use `taskset -c 0`.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import select
import shlex
import subprocess
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from benchmarks.run import ENVIRONMENT, HERE
from benchmarks.sweep_cases import cases, crc

Answer = dict[str, Any]

LEVEL, FAR_BEHIND = 0.9, 0.5
LEAST_SECONDS = 5e-5  # A case that neither side takes this long for measures only dispatch.
# A case that seems behind is timed for longer. That sees through noise, and reaches the calls of an
# exact operation that eager mode compiles only once it has been repeated.
BRIEF_S, LONG_S = 0.02, 0.15
ROUNDS = 3
TIMEOUT_S = 30
CASES_PER_PROCESS = 400  # Compiled programs pile up.


class Timer:
    """One implementation's process, and a file of all its answers."""

    def __init__(self, label: str, command: str, folder: Path) -> None:
        self.command = [*shlex.split(command), str(HERE / "sweep_timer.py")]
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self.path = folder / f"{label}-{cores}.jsonl"
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.answers: dict[str, Answer] = dict(map(json.loads, lines))
        self.process: subprocess.Popen[str] | None = None
        self.asked = 0

    def recall(self, request: str) -> Answer:
        return self.answers.get(request) or self.measure(request)

    def measure(self, request: str, budget: float = BRIEF_S) -> Answer:
        self.asked += 1
        if self.asked % CASES_PER_PROCESS == 0:
            self.stop()
        process = self.process = self.process or subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ENVIRONMENT | {"PYTHONPATH": str(HERE.parent)},
            text=True,
        )
        assert process.stdout
        print(json.dumps(json.loads(request) | {"budget": budget}), file=process.stdin, flush=True)
        is_ready = select.select([process.stdout], [], [], TIMEOUT_S)[0]
        if line := is_ready and process.stdout.readline():
            answer = json.loads(line)
        else:
            answer = {"error": "crashed" if is_ready else "timed out"}
            self.stop()
        if "error" in answer and budget == LONG_S:  # The brief measurement stands.
            return self.answers[request]
        self.answers[request] = answer
        with self.path.open("a") as file:
            print(json.dumps([request, answer]), file=file)
        return answer

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.communicate()
        self.process = None


def seconds(answer: Answer) -> float:
    return answer.get("seconds", math.inf)


def remark(theirs: Answer, ours: Answer) -> str:
    """Results differ without a fault where a product overflows, or JAX's `max` drops a NaN."""
    if "error" in ours:
        return ours["error"]
    is_same = math.isclose(theirs["digest"], ours["digest"], rel_tol=0.02)
    return "" if is_same else "the results differ"


def by_turns(request: str, peers: list[Timer], ours: Timer) -> tuple[Answer, Answer]:
    """The fastest peer's answer and ours, from the round with the median ratio.

    A shared host's speed changes by half from one minute to the next, so times from an earlier run
    serve only to pick the cases that get here.
    """
    able = [peer for peer in peers if "error" not in peer.recall(request)]
    rounds = []
    for _ in range(ROUNDS):
        theirs = min((peer.measure(request, LONG_S) for peer in able), key=seconds)
        rounds.append((theirs, ours.measure(request, LONG_S)))
    return sorted(rounds, key=lambda pair: seconds(pair[0]) / seconds(pair[1]))[ROUNDS // 2]


def compare(request: str, peers: list[Timer], ours: Timer, under: float | None) -> float | None:
    """How many times faster we are, if the case counts. One that is behind is printed."""
    theirs = min((peer.recall(request) for peer in peers), key=seconds)
    if "error" in theirs:
        return None
    answer = ours.answers.get(request)
    is_settled = under and answer and not remark(theirs, answer)
    if not (is_settled and seconds(theirs) >= under * seconds(answer)):
        answer = ours.measure(request)
        if "error" not in answer and seconds(theirs) < LEVEL * seconds(answer):
            theirs, answer = by_turns(request, peers, ours)
    if max(seconds(theirs), seconds(answer)) < LEAST_SECONDS:
        return None
    ratio, note = seconds(theirs) / seconds(answer), remark(theirs, answer)
    if note or ratio < max(LEVEL, under or 0):
        source, dtype, shapes, mode = json.loads(request).values()
        sizes = " ".join(f"{k}={'x'.join(map(str, shape))}" for k, shape in shapes.items() if shape)
        times = f"{1e3 * seconds(theirs):8.3f} {1e3 * seconds(answer):8.3f} ms"
        print(f"{ratio:5.2f}x {times}  {mode:5} {dtype} {source}  [{sizes}] {note}", flush=True)
    return ratio


def summarise(title: str, ratios: list[float]) -> None:
    level = sum(ratio >= LEVEL for ratio in ratios) / len(ratios)
    far = sum(ratio < FAR_BEHIND for ratio in ratios)
    mean = geometric_mean(ratios) if min(ratios) else 0
    print(
        f"{title:5} {len(ratios):5} cases: {level:.1%} at {LEVEL} or more, {far} under"
        f" {FAR_BEHIND}; worst {min(ratios):.2f}x, median {median(ratios):.2f}x,"
        f" geometric mean {mean:.2f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+", metavar="LABEL=COMMAND")
    parser.add_argument("--only", nargs="+", default=[""], help="expressions with such a text")
    parser.add_argument("--dtype", help="rows that list this dtype, in place of each row's first")
    parser.add_argument("--modes", nargs="+", default=["jit", "vmap", "eager"])
    parser.add_argument("--every", type=int, default=1, help="a fixed sample of one in so many")
    parser.add_argument("--under", type=float, help="measure again only cases under this ratio")
    parser.add_argument("--cache", type=Path, default=HERE.parent / "build" / "sweep")
    options = parser.parse_args()
    if len(options.commands) < 2 or not all("=" in text for text in options.commands):
        parser.error("give two or more of LABEL=COMMAND")
    options.cache.mkdir(parents=True, exist_ok=True)
    commands = dict(text.split("=", 1) for text in options.commands)
    *peers, ours = timers = [Timer(*item, options.cache) for item in commands.items()]
    ratios: dict[str, list[float]] = {}

    def is_wanted(source: str) -> bool:
        return crc(source) % options.every == 0 and any(text in source for text in options.only)

    try:
        for case in cases(options.dtype, is_wanted, options.cache / "shapes.jsonl"):
            for mode in [mode for mode in case.modes if mode in options.modes]:
                fields = {"source": case.source, "dtype": case.dtype, "shapes": case.shapes}
                ratio = compare(json.dumps(fields | {"mode": mode}), peers, ours, options.under)
                if ratio is not None:
                    ratios.setdefault(mode, []).append(ratio)
    finally:
        for timer in timers:
            timer.stop()
    if not ratios:
        raise SystemExit("No case was measured.")
    for title, chosen in (ratios | {"all": [x for xs in ratios.values() for x in xs]}).items():
        summarise(title, chosen)


if __name__ == "__main__":
    main()
