"""Runs the fuzzer, and prints a shrunk script for the first failure of each kind."""

import argparse
import itertools
import math
import sys
import time
from collections import defaultdict

from tests.fuzz import campaign
from tests.fuzz.generate import focus_of

parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("--start", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=200, help="how many programs to run")
parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
parser.add_argument("--seeds", type=int, nargs="+", help="run these seeds, and shrink each failure")
parser.add_argument("--hazards", action="store_true", help="run only those built around a hazard")
parser.add_argument("--no-shrink", action="store_true", help="print only the messages")
parser.add_argument("--first", action="store_true", help="stop at the first failure")
options = parser.parse_args()

deadline = time.monotonic() + 60 * options.minutes
total, failures, count = campaign.Outcome(), defaultdict(list), 0
seeds = (x for x in itertools.count(options.start) if not options.hazards or focus_of(x))
for seed, outcome in campaign.run(options.seeds or [*itertools.islice(seeds, options.count)]):
    campaign.add_to(total, outcome)
    count += 1
    if outcome.failure:
        failures[outcome.failure].append(seed)
        if options.seeds or len(failures[outcome.failure]) == 1:
            message = f"Seed {seed}: {outcome.failure}\n{outcome.details}"
            print(message if options.no_shrink else campaign.report(seed, outcome), flush=True)
        if options.first:
            break
    if time.monotonic() > deadline:
        break

print(f"{count} programs, of which {sum(map(len, failures.values()))} failed")
for failure, seeds in failures.items():
    print(f"  {failure}: seeds", *seeds)
if not options.seeds:
    for label, number in total.tally.items():
        print(f"{number} {label}")
    for label, missing in zip(("primitives", "rewrites"), campaign.unreached(total)):
        print(f"{len(getattr(total, label))} {label} reached. Not reached:", *missing or ["none"])
sys.exit(bool(failures))
