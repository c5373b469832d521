"""Random programs give the reference's results, and between them reach all of the compiler."""

import os
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest

from spile._impl.model.machine import Machine
from tests.fuzz import campaign, counts, inputs
from tests.fuzz.check import Wasteful, compare
from tests.fuzz.generate import generate
from tests.fuzz.shrink import shrink

SAMPLE = range(225)  # Each template has its turn, and each hazard several.


def test_random_programs(pytestconfig):
    total, failed = campaign.Outcome(), []
    for seed, outcome in campaign.run(range(5000) if pytestconfig.getoption("full") else SAMPLE):
        campaign.add_to(total, outcome)
        if outcome.failure:
            failed.append((seed, outcome))
    if failed:
        seeds = [seed for seed, _ in failed]
        pytest.fail(f"Seeds {seeds} failed.\n{campaign.report(*failed[0])}", pytrace=False)
    assert campaign.unreached(total) == ([], [])
    assert total.rewrites["recompute_from_checkpoints"] > 3
    assert total.tally["programs with a symbolic axis"] > 10


def test_a_seed_always_gives_the_same_program():
    assert generate(7).script() == generate(7).script() != generate(8).script()


def test_a_crash_is_charged_to_its_program_and_the_rest_still_run():
    def fine():
        return replace(generate(1), passes=())

    def crash():
        os._exit(9)

    failures = [outcome.failure for outcome in campaign.outcomes([fine, crash, fine])]
    assert failures == ["", "a crash or a hang, with exit code 9", ""]


def test_shrinking_keeps_only_what_a_failure_needs():
    def multiplies(program):
        return "dot_general" in program.source()

    program = next(p for p in map(generate, range(200)) if multiplies(p) and len(p.body) > 8)
    small = shrink(program, multiplies)
    assert multiplies(small) and not small.transforms
    assert len(small.outputs) == 1 and len(small.body) <= 4


def test_a_plan_that_doubles_at_each_link_of_a_chain_is_caught(monkeypatch):
    # A plan that exceeds the usual limit takes minutes to compile, so this one is stricter.
    monkeypatch.setattr(counts, "FACTORS", counts.FACTORS._replace(code=25))
    monkeypatch.setattr(counts, "ALLOWANCES", counts.ALLOWANCES._replace(code=0))

    def run():
        links = lambda x: [inputs.chain(x, x[0], ["dynamic_roll"], 8)]
        compare(links, lambda n: [inputs.sample(0, (300,), "int32")], [True], (True,), (), "host")

    run()
    with mock.patch(
        "spile._impl.backends.generate.Machine", partial(Machine, store_and_load=10**9)
    ):
        with pytest.raises(Wasteful):
            run()
