"""A type checker sees real types in the public API, and they are the ones that it has."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import spile.numpy as jnp
from spile._arrays._at import IndexedArray
from tests.public import SOURCE

PROGRAM = Path(__file__).with_name("typed_program.py")


def run(*arguments):
    child = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, timeout=200
    )
    assert child.returncode == 0, child.stdout + child.stderr


def test_mypy_accepts_the_program_and_finds_its_marked_mistakes(pytestconfig):
    """As for an installed package, mypy reports nothing about spile's own source."""
    cache = f"--cache-dir={pytestconfig.cache.mkdir('mypy')}"
    options = "--config-file=", "--follow-imports=silent", "--warn-unused-ignores", cache
    run("-m", "mypy", *options, PROGRAM)


def test_the_program_runs():
    run(PROGRAM)


def declared(name):
    stub = ast.parse((SOURCE / "_native.pyi").read_text())
    (body,) = (node.body for node in stub.body if getattr(node, "name", None) == name)
    attributes = {node.target.id for node in body if isinstance(node, ast.AnnAssign)}
    return attributes | {node.name for node in body if isinstance(node, ast.FunctionDef)}


@pytest.mark.parametrize(
    ("classes", "actual"),
    [(["Array", "ArrayImpl"], type(jnp.zeros(1))), (["_IndexedArray"], IndexedArray)],
)
def test_the_stub_has_the_members_that_python_installs(classes, actual):
    members = set().union(*map(declared, classes))
    public = {name for name in dir(actual) if not name.startswith("_")} - {"array", "index"}
    assert public - members == set()
    assert members - set(dir(actual)) == set()
