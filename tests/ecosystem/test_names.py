"""Every name of JAX's can be imported: as the real thing, or as a placeholder that raises."""

import dataclasses
import functools
import importlib
import pickle
import subprocess
import sys
import textwrap
import typing

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile._impl.api.vmappable import vmappables
from spile._loading import spile_name
from spile.compat import _src, _table
from spile.compat._placeholders import is_placeholder


def under_alias(program, **options):
    command = [sys.executable, "-m", "spile", "run", "-c", textwrap.dedent(program)]
    child = subprocess.run(command, capture_output=True, timeout=120, **options)
    assert child.returncode == 0, child.stderr.decode()
    return child.stdout


def test_every_name_in_the_table_imports():
    under_alias("""
    from spile.compat import _table
    for module in _table.modules():
        entries = _table.entries(module).items()
        names = [n for n, x in entries if not x.is_later and x.home[0].startswith("jax")]
        exec(f"from {module} import {', '.join(names)}" if names else f"import {module}", {})
    """)


def test_the_table_has_the_names_of_the_installed_jax(oracle):
    modules = ["jax", "jax.numpy", "jax._src.core", "jax._src.lax.lax", "jax.experimental.sparse"]
    source = "[dir(__import__('importlib').import_module(name)) for name in modules]"
    for module, names in zip(modules, oracle.run(source, modules=modules)):
        listed = {*_table.entries(module), "annotations"}
        unlisted = [n for n in names if n not in listed and not _table.has_module(f"{module}.{n}")]
        assert [name for name in unlisted if not name.startswith("__")] == []


def test_a_private_name_leads_to_the_real_thing():
    from spile._src import config, core, custom_derivatives, lib
    from spile._src.lax.control_flow import loops
    from spile._src.numpy import lax_numpy

    assert loops.scan is jax.lax.scan and lax_numpy.reshape is jnp.reshape
    assert core.Tracer is jax.core.Tracer and custom_derivatives.custom_jvp is jax.custom_jvp
    assert loops.core is core and loops.np is np and loops.partial is functools.partial
    assert config.config is jax.config and config.disable_jit.value is False
    assert lib.xla_client.ArrayImpl is type(jnp.ones(1))


def test_no_private_name_is_spelled_wrongly_or_hidden():
    for module, names in _src.NAMES.items():
        assert _table.has_module(module)
        for name in names if names is not _src.objects.LACKED_SCALAR_TYPES else ():
            assert not is_placeholder(getattr(importlib.import_module(spile_name(module)), name))


def test_a_dtype_that_no_array_has_can_still_be_named():
    assert jnp.dtype(jnp.int4).name == "int4" and jnp.iinfo(jnp.uint4).max == 15
    assert is_placeholder(jnp.int4)
    with pytest.raises(TypeError, match="spile lacks arrays of int4"):
        jnp.zeros(2, jnp.int4)


def test_inner_objects(oracle):
    oracle.compare("""
load = lambda name: __import__("importlib").import_module(f"{jax.__name__}.{name}")
resources, registry = load("interpreters.pxla").thread_resources, jax.tree_util.default_registry
outside = resources.env.physical_mesh
with jax.sharding.Mesh(jax.devices()[:1], "a") as mesh:
    is_current = resources.env.physical_mesh == mesh
keys, v = load("_src.random.prng").PRNGKeyArray, load("_src.numpy.vectorize")
inputs, outputs = v._parse_gufunc_signature("(m,n),()->(m)")
f, args, kwargs = v._apply_excluded(lambda *a, **k: (a, k), {1, "k"}, (1, 2, 3), dict(k=4, j=5))
[
    outside.empty, outside.size, is_current, registry.flatten_one_level(1) is None,
    list(registry.flatten_one_level({"a": 1})[0]), f(*args, **kwargs), args, kwargs,
    [isinstance(x, keys) for x in (jax.random.key(0), jax.random.PRNGKey(0))],
    v._parse_input_dimensions((np.ones((4, 2, 3)), np.ones((5, 1))), inputs),
    load("_src.numpy.index_tricks").CClass()[jnp.ones(2), jnp.zeros(2)],
    v._check_output_dims(jnp.ones, {"m": 2}, outputs)(2),
    load("dlpack").from_dlpack(np.arange(3, dtype="i4")),
    load("dlpack").is_supported_dtype(np.int8),
]
""")


def test_a_primitive_that_only_a_private_module_names():
    [eqn] = jax.make_jaxpr(lambda x: jax.pure_callback(abs, x, x))(np.float32(1)).eqns
    assert eqn.primitive is jax._src.callback.pure_callback_p


def test_placeholders_serve_in_definitions():
    from spile.experimental import pallas

    @dataclasses.dataclass
    class Derived(pallas.GridSpec, typing.Generic[typing.AnyStr]):
        size: int
        other: pallas.BlockSpec | None = None

    @functools.singledispatch
    def kind(x):
        return "dense"

    kind.register(pallas.Slice, lambda x: "slice")
    assert kind(jnp.ones(1)) == "dense" and isinstance(Derived(2), pallas.GridSpec)
    assert not isinstance(jnp.ones(1), (pallas.Slice, pallas.BlockSpec))
    assert pallas.BlockSpec is jax._src.pallas.core.BlockSpec
    assert pallas.pallas_call_p != jax.lax.sin_p
    assert "BlockSpec" not in dir(pallas) and "live_arrays" not in jax.__all__


@pytest.mark.parametrize(
    "use",
    "x(jnp.ones(1)); x(1); bool(x); x + 1; 1 < x; x == 1; list(x); x[0]; np.asarray(x); "
    "jnp.sin(x); jnp.ones(2) * x; float(x); x.member(1)".split("; "),
)
def test_a_placeholder_raises_when_it_is_needed(use):
    from spile.experimental import pallas

    def decorated():
        pass

    for x in (pallas.program_id, pallas.pallas_call(decorated)):
        with pytest.raises(NotImplementedError, match=r"spile lacks jax\.experimental\.pallas"):
            eval(f"lambda x: {use}")(x)


def test_an_error_is_put_off_while_a_library_loads(tmp_path):
    (tmp_path / "library.py").write_text(
        "from jax.experimental import pallas\n"
        "pallas.enable_debug_checks(True)\n"
        "spec = pallas.BlockSpec((8, 8))\n"
    )
    program = """
    import pytest, library
    from jax.experimental import pallas
    with pytest.raises(NotImplementedError, match="pallas.BlockSpec, which library asked for"):
        len(library.spec)
    with pytest.raises(NotImplementedError, match="which the program asked for"):
        pallas.enable_debug_checks(True)
    """
    under_alias(program, cwd=tmp_path)


def test_a_probe_sees_the_reference_release():
    under_alias("""
    import importlib.util, jax, pytest
    from jax.experimental import hijax
    assert hasattr(jax, "Ref") and not hasattr(jax, "ArrayRef") and not hasattr(hijax, "HiPrim")
    assert importlib.util.find_spec("jax.executor") is None
    with pytest.raises(ImportError):
        from jax.experimental.hijax import HiPrim
    from jax.experimental.hijax import HiPrim
    import jax.executor
    assert hijax.HiPrim is HiPrim
    """)


def test_under_the_alias_spile_goes_by_the_names_of_jax():
    under_alias("""
    import sys, jax, jax.numpy as jnp, jaxlib
    assert "spile.random" not in sys.modules and sys.modules["jax.random"].key(0).shape == ()
    assert sys.modules["jax.random"] is jax.random and sys.modules["jax.nn"] is jax.nn
    assert (jax.__name__, jnp.__name__, jax.nn.__name__) == ("jax", "jax.numpy", "jax.nn")
    assert jnp.ones(1).__array_namespace__() is jnp and jaxlib.__version__ == jax.__version__
    assert repr(jax.Array) == "<class 'jax.Array'>"
    assert jax.jit.__module__.startswith("spile.")
    """)


def test_what_is_pickled_under_the_alias_loads_without_it():
    saved = under_alias("""
    import pickle, sys, jax, jax.numpy as jnp
    values = jnp.arange(2), jax.random.key(1), jnp.sin, jax.nn.relu, jnp.float32, jax.P("a")
    for cls in (jax.Array, jax.core.Tracer, type(values[0])):
        assert pickle.loads(pickle.dumps(cls)) is cls
    pickle.dump(values, sys.stdout.buffer)
    """)
    assert b"jax" not in saved
    array, key, *rest = pickle.loads(saved)
    assert array.tolist() == [0, 1] and key == jax.random.key(1)
    assert rest == [jnp.sin, jax.nn.relu, jnp.float32, jax.P("a")]


def test_a_registered_type_is_an_operand(oracle):
    source = """
class Variable:
    shape, dtype = (2,), np.dtype("f8")
    def __array__(self, dtype=None, copy=None):
        return np.array([1, 2], dtype or float)
for table in (jax.interpreters.xla.canonicalize_dtype_handlers, jax.core.pytype_aval_mappings):
    table[Variable] = table[np.ndarray]
uses = [jnp.sin, lax.sin, jax.jit(lax.sin), jax.vmap(lax.sin), jax.grad(jnp.sum), jax.device_put]
[use(Variable()) for use in uses], jax.jit(lambda: lax.sin(Variable()))()
"""
    oracle.compare(source)


def test_a_registered_type_is_mapped_by_its_own_rules(oracle):
    source = """
class Box:
    def __init__(self, x, index=None):
        self.x, self.index = x, index
class Along:
    def __init__(self, axis):
        self.axis = axis
axis = lambda spec: getattr(spec, "axis", spec)
jax.interpreters.batching.register_vmappable(
    Box, Along, int,
    lambda enter, index, box, spec: Box(enter(box.x, axis(spec)), index()),
    lambda leave, size, box, spec: Box(leave(size, box.x, axis(spec))),
    None,
)
f, box = lambda b, y=1: Box(b.x * b.index + y), Box(jnp.arange(6).reshape(2, 3))
[
    jax.vmap(f, Along(1), Along(0), axis_size=3)(box).x,
    jax.vmap(f, (None, 0), 1)(box, jnp.arange(4)).x,
    jax.vmap(f, -1)(box, jnp.arange(3)).x,
]
"""
    before = dict(vmappables)
    try:
        oracle.compare(source)
    finally:
        vmappables.clear()
        vmappables.update(before)


def test_private_helpers(oracle):
    oracle.compare("""
load = lambda name: __import__("importlib").import_module(f"{jax.__name__}._src.{name}")
u, d, n, t = map(load, ("util", "dtypes", "numpy.util", "tree_util"))
lifts = d.to_complex_dtype, d.to_inexact_dtype, d.to_numeric_dtype
[
    u.partition_list([1, 0, 1], [4, 5, 6]), u.merge_lists([1, 0, 1], [4], [5, 6]),
    u.split_list([1, 2, 3, 4], [1, 2]), u.split_list_checked([1, 2], [1, 1]), u.unzip2([]),
    u.unzip3([(1, 2, 3), (4, 5, 6)]), u.safe_map(max, [1, 5], [2, 3]), u.subvals([1, 2], [(0, 5)]),
    u.tuple_insert((1, 2), 1, 3), u.tuple_delete((1, 2), 0), u.tuple_update((1, 2), 1, 3),
    u.canonicalize_axis(-1, 3), u.ceil_of_ratio(7, 2), u.curry(max)(1)(2), u.cache()(abs)(-1),
    u.concatenate([[1], [2]]), list(u.stable_unique([2, 1, 2])), u.fun_name(abs) == "abs",
    [lift(np.dtype(x)).num for lift in lifts for x in "bool i1 i8 u4 f2 c8".split()],
    [(d.dtype(x).num, d.is_weakly_typed(x)) for x in (1, True, np.ones(1), jnp.array(1.0))],
    n.promote_args_inexact("f", jnp.arange(2), np.ones((1, 2), int)), n.promote_dtypes(1, 2.0),
    n.ensure_arraylike("f", 1), t.broadcast_prefix([1, 2], [(0, 0), 0]),
]
""")
