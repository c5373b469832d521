"""Nothing public is without a test, and no primitive is without a rule."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import spile as jax
from spile._impl.trace import rules
from spile._impl.trace.composite import Composite
from spile._impl.trace.core import Primitive
from spile._impl.trace.declare import builtin_primitives
from tests.ops.table import LIBRARY_ROWS, ROWS
from tests.oracle import function_of, to_library

TESTS = Path(__file__).parent.parent
FAMILIES = """bitwise compare convert convolution cumulative dot elementwise indexing reductions
shape sorting transcendental windows"""
MODULES = """numpy numpy.fft numpy.linalg lax lax.linalg ops image flatten_util random nn
nn.initializers scipy.special scipy.linalg scipy.signal scipy.fft scipy.ndimage scipy.optimize
scipy.sparse.linalg scipy.cluster.vq scipy.integrate"""


def public_functions(module):
    for name, value in vars(importlib.import_module(module)).items():
        ours = getattr(value, "__module__", "").startswith("spile") and callable(value)
        if ours and not name.startswith("_") and not inspect.isclass(value):
            yield name, value


def attributes_in(sources):
    return {
        node.attr
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute)
    }


@pytest.mark.parametrize("module", MODULES.split())
def test_every_function_is_used_by_a_test(module):
    module = importlib.import_module(f"spile.{module}")
    listed = getattr(module, "__all__", ())
    names = [
        name
        for name, value in public_functions(module.__name__)
        if name in listed or not (listed or defined_elsewhere(value))
    ]
    used = attributes_in(
        [row.source for row in ROWS]
        + [
            path.read_text()
            for name in ("ops", "science")
            for path in TESTS.glob(f"{name}/test_*.py")
        ]
    )
    assert sorted(set(names) - used) == []


def test_every_composite_is_bound_by_a_test():
    used = attributes_in(
        [row.source for row in ROWS] + [(TESTS / "ops/test_composites.py").read_text()]
    )
    for module in (jax.lax, jax.lax.linalg, jax.random):
        assert {name for name, x in vars(module).items() if type(x) is Composite} <= used


def defined_elsewhere(function):
    """Control flow, collectives and special functions are tested with their own kind."""
    home = function.__module__.split(".")
    return "_special" in home or (
        home[1] == "_impl" and (home[2] != "ops" or home[3] not in FAMILIES.split())
    )


def first_order_primitives():
    modules = [f"spile._impl.ops.{name}" for name in FAMILIES.split()] + ["spile._impl.trace.basic"]
    return {
        value
        for module in modules
        for value in vars(importlib.import_module(module)).values()
        if type(value) is Primitive
    }


def test_every_primitive_has_all_its_rules():
    for primitive in first_order_primitives():
        assert builtin_primitives[primitive.name] is primitive
        assert primitive in rules.fancy_primitive_batchers
        takes_operands = primitive.name not in ("iota", "dimension_value")
        assert primitive in rules.primitive_jvps or not takes_operands
        lowerings = "elementwise element reduction cumulation routine expand".split()
        has_own_loops = primitive.name in ("dot_general", "scatter")
        assert has_own_loops or any(getattr(primitive, kind) for kind in lowerings), primitive


def test_every_primitive_is_reached_by_a_row():
    reached = set()
    for row in LIBRARY_ROWS:
        if row.traceable:
            inputs = {name: to_library(x) for name, x in row.inputs(row.dtypes[0]).items()}
            reached |= {
                eqn.primitive for eqn in jax.make_jaxpr(function_of(row.source))(**inputs).eqns
            }
    # No function stages these itself: they come from derivatives, symbolic sizes, or not at all.
    exempt = {"add_any", "dimension_value", "stage"}
    assert {p.name for p in first_order_primitives() - reached} == exempt
