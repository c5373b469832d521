"""Nothing public is without a test, and no primitive is without a rule."""

import ast
import functools
import importlib
import inspect
from pathlib import Path

import pytest

import spile as jax
from spile._impl.trace import rules
from spile._impl.trace.core import Primitive
from spile._impl.trace.declare import builtin_primitives
from spile._impl.trace.dialect import Composite
from tests.ops.table import LIBRARY_ROWS, ROWS
from tests.oracle import function_of, to_library

TESTS = Path(__file__).parent.parent
FAMILIES = """bitwise compare convert convolution cumulative dot elementwise indexing reductions
shape sorting transcendental windows"""
MODULES = """numpy numpy.fft numpy.linalg lax lax.linalg ops image flatten_util random nn
nn.initializers scipy.special scipy.linalg scipy.signal scipy.fft scipy.ndimage scipy.optimize
scipy.sparse.linalg scipy.cluster.vq scipy.integrate"""
ORACLE_SCOPE = {"jax": "spile", "jnp": "spile.numpy", "lax": "spile.lax"}


def public_functions(module):
    for name, value in vars(importlib.import_module(module)).items():
        ours = getattr(value, "__module__", "").startswith("spile") and callable(value)
        if ours and not name.startswith("_") and not inspect.isclass(value):
            yield name, value


def module_named(node, scope):
    """The module that an expression such as `jax.scipy.special` stands for, or else None."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    if isinstance(node, ast.Attribute) and (owner := module_named(node.value, scope)):
        return f"{owner}.{node.attr}"
    return None


def names_in(source, scope=ORACLE_SCOPE):
    """The full names, such as "spile.numpy.sum", of all that a text reads from modules."""
    scope, nodes = dict(scope), list(ast.walk(ast.parse(source)))
    for node in nodes:
        if isinstance(node, ast.Import):
            scope |= {x.asname: x.name for x in node.names if x.asname}
        elif isinstance(node, ast.ImportFrom):
            scope |= {x.asname or x.name: f"{node.module}.{x.name}" for x in node.names}
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            if module := module_named(node.value, scope):
                scope[node.targets[0].id] = module
    return {module_named(node, scope) for node in nodes} - {None}


@functools.cache
def names_used(*patterns):
    """By the rows of the table, and by these test files."""
    files = [path for pattern in patterns for path in TESTS.glob(pattern) if path != Path(__file__)]
    in_files = [names_in(path.read_text(), {}) for path in files]
    return set().union(*in_files, *[names_in(row.source) for row in ROWS])


def test_a_name_counts_only_for_its_own_module():
    used = names_in("la = jnp.linalg; np.sum(x), x.max(), lax.abs(x), la.det(m)")
    assert {"spile.lax.abs", "spile.numpy.linalg.det"} <= used
    assert not used & {f"spile.numpy.{name}" for name in ("sum", "max", "abs", "det")}


@pytest.mark.parametrize("module", MODULES.split())
def test_every_function_is_used_by_a_test(module):
    module = importlib.import_module(f"spile.{module}")
    listed = getattr(module, "__all__", ())
    names = [
        name
        for name, value in public_functions(module.__name__)
        if name in listed or not (listed or defined_elsewhere(value))
    ]
    used = names_used("ops/test_*.py", "science/test_*.py")
    assert sorted(name for name in names if f"{module.__name__}.{name}" not in used) == []


def test_every_composite_is_bound_by_a_test():
    used = names_used("ops/test_composites.py")
    for module in (jax.lax, jax.lax.linalg, jax.random):
        composites = [name for name, x in vars(module).items() if type(x) is Composite]
        assert [name for name in composites if f"{module.__name__}.{name}" not in used] == []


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
                eqn.primitive
                for eqn in jax.make_jaxpr(function_of(row.source))(**inputs).original().eqns
            }
    # No function stages these itself: they come from derivatives, symbolic sizes, or not at all.
    exempt = {"add_any", "dimension_value", "stage", "undefined"}
    assert {p.name for p in first_order_primitives() - reached} == exempt
