"""The cost model: that it alone decides, and that what lies outside it stays small."""

import ast
from pathlib import Path

import spile as jax
import spile.numpy as jnp
from spile._impl.model.machine import Machine, serial
from tests.backend.test_plans import data

SOURCE = Path(jax.__file__).parent / "_impl"


def thresholds():
    """Each number that a module of the scheduler or of the passes names, with its line."""
    for path in [*SOURCE.glob("loops/**/*.py"), *SOURCE.glob("passes/*.py")]:
        lines = path.read_text().splitlines()
        for node in ast.parse(path.read_text()).body:
            leaves = [x for x in ast.walk(node) if isinstance(x, ast.Constant)]
            if isinstance(node, ast.Assign) and {type(x.value) for x in leaves} & {int, float}:
                if getattr(node.targets[0], "id", "").isupper():
                    yield lines[node.lineno - 2], lines[node.lineno - 1]


def test_few_thresholds_lie_outside_the_machine_and_each_has_its_reason():
    found = list(thresholds())
    assert 0 < len(found) <= 20
    assert [line for above, line in found if "#" not in line and not above.startswith("#")] == []


def test_threads_pay_only_beyond_a_few_hand_offs():
    machine = Machine(64, 32)
    for work, pays in [(machine.hand_off, False), (4 * machine.hand_off, True)]:
        shared = machine.shared(serial(work), machine.chunks_for(work))
        assert machine.accepts("threads", serial(work), shared) == pays


def test_a_dump_gives_each_verdict(tmp_path):
    jax.config.update("jax_spile_dump_to", str(tmp_path))
    try:
        jax.jit(lambda x, y: (jnp.sin(x), jnp.sin(y)))(data(100_000), data(1000))
    finally:
        jax.config.update("jax_spile_dump_to", "")
    (dump,) = tmp_path.glob("*/*verdicts.txt")
    verdicts = sorted(line.split()[:2] for line in dump.read_text().splitlines())
    assert verdicts == [["no", "threads"], ["yes", "threads"]]
