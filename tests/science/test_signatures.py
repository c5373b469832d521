"""Each function and method takes every call that JAX's does: by position, and by the same names."""

import re
from inspect import Parameter

import pytest

from tests.oracle import run
from tests.public import PATHS, offered

# Gives the name, kind and default of each parameter. A default is shown only if it is plain.
PRELUDE = """
import importlib, inspect
def shown(x):
    plain = x is None or type(x) in (bool, int, float, str)
    return None if x is inspect.Parameter.empty else repr(x) if plain else "?"
def parameters(f):
    try:
        found = inspect.signature(f).parameters.values()
    except (TypeError, ValueError):
        return None
    return [(p.name, int(p.kind), shown(p.default)) for p in found if not p.name.startswith("_")]
def methods(label, owner):
    names = [name for name in dir(owner) if not name.startswith("_")]
    found = {}
    for name in names:
        try:
            value = getattr(owner, name)
        except Exception:
            continue
        if callable(value):
            found[f"{label}.{name}"] = parameters(value)
    return found
"""
OF_MODULE = (
    PRELUDE
    + """
try:
    module = importlib.import_module(jax.__name__ + path)
except ImportError:
    module = None
signatures = {}
for name in names:
    value = getattr(module, name, None)
    if callable(value):
        signatures[name] = parameters(value)
    if inspect.isclass(value) and not issubclass(value, (jax.Array, jax.core.Tracer, Exception)):
        signatures |= methods(name, value)
signatures
"""
)
OBJECTS = {
    "array": "jnp.ones(3)",
    "key": "jax.random.key(0)",
    "at": "jnp.ones(3).at[0]",
    "ufunc": "jnp.add",
    "jitted": "jax.jit(jnp.sin)",
    "tree": "jax.tree.structure([1])",
    "device": "jax.devices()[0]",
}

# The parameters that spile does not take. docs/compatibility.md has the reasons.
ABSENT = [
    # Explicit sharding, and mutable references.
    r".*: (unreduced|reduced|manual_axis_type|memory_space|is_ref|abstract_device|mesh_axis_types)",
    r"unmapped_aval: explicit_mesh_axis|shard_map: in_specs|ShapedArray.update: kwargs",
    # JAX refuses every value.
    r"(checkpoint|remat): concrete",
    # Made by the library alone, from its own inner state.
    r"(Shard|ArgInfo|Exported|Compiled|Lowered|Traced|JVPTrace|WrappedFun|PartialVal): .*",
    r"(DynamicJaxpr)?Tracer: .*",
    r"(LoweringRuleContext|ModuleContext|Jaxpr|JaxprEqn|Var|Error.tree_unflatten): .*",
    # Options of that inner state.
    r"(flatten_fun|flatten_fun_nokwargs): .*",
    r"(Closed)?Jaxpr.pretty_print: .*|Exported.mlir_module: serialized",
]
# These take JAX's calls in another way, which the comparison cannot see.
EQUIVALENT = [
    r"(array|random_gamma_grad|set_printoptions): (args|kwargs)",  # Spelled out here.
    r"(array|key).compress: .*|(debug_info|visualize_sharding): .*",  # Passed on in **kwargs.
    r"transformation(_with_aux)?2?: .*",  # JAX's list the parameters of the result too.
    r"Partial: func",  # As in functools, it is taken by position alone.
    r"check_[jv][vj]p: eps",  # The default follows the dtype.
    r"expm: max_squarings",  # By default there is no limit.
    r"breakpoint: kwargs",  # Spelled out here.
]


def refused(ours, theirs):
    """The parameters in `theirs` that a caller cannot use in the same way with `ours`."""
    by_position = [p for p in ours if p[1] <= Parameter.POSITIONAL_OR_KEYWORD]
    by_name = {
        p[0]: p for p in ours if p[1] in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
    }
    kinds = {kind for _, kind, _ in ours}
    for position, (name, kind, default) in enumerate(theirs):
        if kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            is_taken = kind in kinds
        elif position >= len(by_position) and kind == Parameter.POSITIONAL_ONLY:
            is_taken = Parameter.VAR_POSITIONAL in kinds
        else:
            places = by_position[position:][:1] or [None]
            ways = places * (kind != Parameter.KEYWORD_ONLY)
            ways += [by_name.get(name)] * (kind != Parameter.POSITIONAL_ONLY and name != "self")
            match = ways[0] if len(set(ways)) == 1 else None
            is_taken = match is not None and _is_same_default(match[2], default)
        if not is_taken:
            yield name


def _is_same_default(ours, theirs):
    return theirs is None or (ours is not None and (ours == theirs or "?" in (ours, theirs)))


def assert_takes_the_same(oracle, source, **values):
    ours, theirs = run(source, values), oracle.run(source, **values)
    gaps = [
        f"{name}: {parameter}"
        for name in ours.keys() & theirs.keys()
        if ours[name] is not None and theirs[name] is not None
        for parameter in refused(ours[name], theirs[name])
    ]
    known = re.compile("|".join(ABSENT + EQUIVALENT))
    assert sorted(gap for gap in gaps if not known.fullmatch(gap)) == []


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"jax{path}")
def test_functions_and_classes(oracle, path):
    assert_takes_the_same(oracle, OF_MODULE, path=path, names=sorted(offered(path)))


@pytest.mark.parametrize("label", OBJECTS)
def test_methods(oracle, label):
    assert_takes_the_same(oracle, f"{PRELUDE}methods(label, {OBJECTS[label]})", label=label)


@pytest.mark.parametrize(
    "ours, gaps",
    [
        ("a, b=1, *, c=None, more=0", []),
        ("a, /, b=1, *, c=None", ["a"]),
        ("x, b=1, *, c=None", ["a"]),
        ("a, *, b=1, c=None", ["b"]),
        ("a, b=2, *, c=None", ["b"]),
        ("a, b=1, *, c", ["c"]),
        ("a, b=1, **kwargs", ["c"]),
    ],
)
def test_the_comparison_finds_gaps(ours, gaps):
    pair = f"{PRELUDE}parameters(lambda {ours}: 0), parameters(lambda a, b=1, *, c=None: 0)"
    assert list(refused(*run(pair, {}))) == gaps
