"""The benchmark programs give JAX's results."""

import pytest

import spile
from tests import workloads
from tests.oracle import run

SOURCE = """
from tests.workloads import load
function, args = load({!r}, jax)["build"]()
jax.tree.leaves(jax.jit(function)(*args))
"""


@pytest.mark.parametrize("path", workloads.PROGRAMS, ids=lambda path: path.stem)
def test_workload(path, oracle):
    program = workloads.load(path, spile)
    # The program's text is part of the question, since the oracle remembers its answers.
    source, x64 = f"{path.read_text()!r}\n" + SOURCE.format(str(path)), program.get("X64", False)
    results, expected = run(source, {}, x64), oracle.run(source, x64)
    workloads.assert_agree([x.value for x in results], [x.value for x in expected], program)
