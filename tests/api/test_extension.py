"""Primitives that other packages define, and the other names that libraries build on."""

import gc
import subprocess
import sys

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import api_util, lax, watch
from spile.experimental import checkify
from spile.extend import linear_util
from spile.extend.core import Primitive, find_top_trace, get_opaque_trace_state, primitives
from spile.interpreters import ad, batching, mlir
from spile.interpreters import partial_eval as pe
from spile.test_util import check_grads


def define(name, function):
    primitive = Primitive(name)
    primitive.def_impl(function)
    primitive.def_abstract_eval(
        lambda *avals, **params: jax.typeof(
            jax.eval_shape(lambda *xs: function(*xs, **params), *avals)
        )
    )
    mlir.register_lowering(primitive, mlir.lower_fun(function, multiple_results=False))
    return primitive


# Named like a built-in primitive, whose rewrites must leave it alone.
scaled_p = define("mul", lambda x, y: 2 * x * y)
ad.primitive_jvps[scaled_p] = lambda primals, tangents: (
    scaled_p.bind(*primals),
    scaled_p.bind(ad.instantiate_zeros(tangents[0]), primals[1])
    + scaled_p.bind(primals[0], ad.instantiate_zeros(tangents[1])),
)
ad.primitive_transposes[scaled_p] = lambda cotangent, x, y: (
    (scaled_p.bind(cotangent, y), None)
    if ad.is_undefined_primal(x)
    else (None, scaled_p.bind(x, cotangent))
)
batching.primitive_batchers[scaled_p] = lambda args, axes: (
    scaled_p.bind(*jnp.broadcast_arrays(*args)),
    0,
)


def test_a_foreign_primitive_under_every_transformation():
    def f(x):
        return lax.fori_loop(0, 2, lambda _, v: scaled_p.bind(scaled_p.bind(v, x), 1.0), x)

    assert f(1.0) == 16
    assert jax.jit(jax.vmap(jax.grad(jax.grad(jax.checkpoint(f)))))(
        np.array([1.0, 2.0])
    ).tolist() == [96, 192]


def test_a_foreign_primitive_stays_whole_until_it_is_compiled():
    any_member_p, seen = define("any_member", jnp.any), []

    def rule(size, name, _, args, axes):
        seen.append((size, name, axes))
        return any_member_p.bind(*args), None

    batching.axis_primitive_batchers[any_member_p] = rule
    f = jax.jit(lambda n: lax.while_loop(lambda c: any_member_p.bind(c < n), lambda c: c + 1, 0))
    assert f(2) == 2 and jax.vmap(f, out_axes=None, axis_name="i")(np.array([1, 3, 2])) == 3
    assert seen[0] == (3, "i", (0,))


@pytest.mark.parametrize(
    "table",
    [jnp.array(True), np.arange(3), np.arange(500.0) * 1j, np.ones(0)],
    ids=lambda x: str(x.shape),
)
def test_a_lowering_may_close_over_arrays_inside_a_loop(table):
    add_table_p = define("add_table", lambda x: x + table)
    start = jnp.zeros(table.shape, jnp.result_type(table, 0))
    result = lax.fori_loop(
        0, 2, lambda i, x: lax.cond(i >= 0, add_table_p.bind, lambda v: v, x), start
    )
    np.testing.assert_array_equal(result, 2 * table)


def test_a_lowering_to_mlir_fails_only_when_compiled():
    primitive = define("opaque", jnp.sin)
    mlir.register_lowering(primitive, lambda ctx, x: x)
    assert primitive.bind(0.0) == 0 and jax.eval_shape(primitive.bind, 0.0).shape == ()
    with pytest.raises(NotImplementedError, match="lower_fun"):
        jax.jit(primitive.bind)(0.0)


@pytest.mark.parametrize("platforms", [(None, "cpu", "tpu"), ("tpu", "cpu", None)])
def test_the_lowering_for_the_cpu_wins(platforms):
    primitive = define("by_platform", jnp.sin)
    for platform in platforms:
        rule = mlir.lower_fun(jnp.cos if platform == "cpu" else jnp.sin, multiple_results=False)
        mlir.register_lowering(primitive, rule, platform=platform)
    assert jax.jit(primitive.bind)(0.0) == 1


@pytest.mark.parametrize(
    "lowering, message",
    [
        (lambda x: [x[:2]], r"gives \(float32\[2\]\), but .* \(float32\[50\]\)"),
        (lambda x: [x.astype("int8")], "int8"),
        (lambda x: [x, x], "2 results"),
    ],
)
def test_a_lowering_must_give_the_declared_types(lowering, message):
    primitive = define("misdeclared", jnp.sin)
    mlir.register_lowering(primitive, mlir.lower_fun(lowering))
    with pytest.raises(ValueError, match=rf"{message}.*\n  test_extension.py"):
        jax.jit(lambda x: 2 * primitive.bind(x))(jnp.ones(50))


def test_an_interpreter_can_name_the_built_in_primitives():
    eqns = jax.make_jaxpr(lambda x: lax.linalg.cholesky(lax.sin(x), symmetrize_input=False))(
        np.eye(2)
    ).eqns
    assert [eqn.primitive for eqn in eqns[:2]] == [primitives.sin_p, primitives.cholesky_p]
    assert not hasattr(primitives, "sin") and not hasattr(primitives, "absent_p")


def test_known_results_can_be_staged_one_by_one():
    flat = linear_util.wrap_init(lambda x, y: [x + y, y + 1, y * 3])
    inputs = [pe.PartialVal.unknown(jax.typeof(1.0)), pe.PartialVal.known(2.0)]
    jaxpr, results, consts = pe.trace_to_jaxpr_nounits(flat, inputs, [False, True, False])
    assert [result.get_known() for result in results] == [None, None, 6]
    assert jax.core.eval_jaxpr(jaxpr, consts, 5.0) == [7, 3]


def test_a_lowering_may_call_python():
    primitive, calls = define("sorted", jnp.sort), []

    def on_host(x):
        calls.append(type(x))
        return [np.sort(x)]

    def rule(ctx, x):
        results, _, keepalive = mlir.emit_python_callback(
            ctx, on_host, None, [x], ctx.avals_in, ctx.avals_out, has_side_effect=False
        )
        ctx.module_context.add_keepalive(keepalive)
        return mlir.lower_fun(jnp.negative, multiple_results=False)(ctx, *results)

    mlir.register_lowering(primitive, rule)
    twice = jax.jit(lambda x: lax.fori_loop(0, 2, lambda _, v: primitive.bind(v), x))
    assert twice(np.array([3.0, 1.0, 2.0])).tolist() == [3, 2, 1] and calls == [np.ndarray] * 2


def test_the_shorthands_for_rules():
    product_p, exp_p = define("product", lambda x, y: x * y), define("exp", jnp.exp)
    total_p = define("total", lambda x, axes: x.sum(axes))
    ad.defbilinear(product_p, lambda ct, x, y: ct * y, lambda ct, x, y: ct * x)
    ad.defjvp2(exp_p, lambda tangent, result, x: product_p.bind(tangent, result))
    ad.deflinear2(total_p, lambda ct, x, axes: [jnp.full(x.aval.shape, ct)])
    batching.defbroadcasting(product_p)
    batching.defvectorized(exp_p)
    batching.defreducer(total_p)

    def both(x, y):
        ours = lambda x: total_p.bind(
            product_p.bind(exp_p.bind(x), product_p.bind(x, y)), axes=(0,)
        )
        return [jax.value_and_grad(f)(x) for f in (ours, lambda x: (jnp.exp(x) * x * y).sum())]

    ours, plain = jax.jit(jax.vmap(both, (1, None)))(np.arange(6.0).reshape(3, 2), np.arange(3.0))
    for got, want in zip(ours, plain):
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_staging_and_pruning_a_flat_function():
    table = jnp.arange(2.0)
    flat = linear_util.wrap_init(lambda x, y: [jax.jit(jnp.sin)(x), y * table])
    jaxpr, avals, consts = pe.trace_to_jaxpr_dynamic(flat, [jax.typeof(table)] * 2)
    assert avals == [jax.typeof(table)] * 2 and consts[0] is table
    pruned, used = pe.dce_jaxpr(jaxpr, [False, True])
    assert used == [False, True] and jax.core.eval_jaxpr(pruned, consts, table)[0][1] == 1
    assert [len([*jax.extend.core.subjaxprs(j)]) for j in (jaxpr, pruned)] == [1, 0]


def test_traces_can_be_told_apart():
    states = [get_opaque_trace_state()]

    def inner(x, outer):
        main = find_top_trace([x]).main
        assert isinstance(x, ad.JVPTracer) and x._trace.main is main is not outer._trace.main
        states.append(get_opaque_trace_state())
        assert states[-1] == get_opaque_trace_state() != states[0]
        return x

    jax.jvp(lambda y: jax.jvp(lambda x: inner(x, y), (1.0,), (1.0,)), (1.0,), (1.0,))
    gc.collect()
    assert states[0] == get_opaque_trace_state() and states[1]() is None


def test_partial_evaluation_of_a_python_function():
    def f(known, unknown):
        a, b = lax.scan(lambda c, _: ((c[0] + 1, c[1] * c[0]), None), (known, unknown), length=2)[0]
        return {"a": a if a > 0 else -a, "b": b}

    wrapped = linear_util.wrap_init(f, debug_info=api_util.debug_info("test", f, (), {}))
    flat, out_tree = api_util.flatten_fun_nokwargs(wrapped, jax.tree.structure((0, 0)))
    aval = jax.core.ShapedArray((), np.float32)
    jaxpr, results, consts = pe.trace_to_jaxpr_nounits(
        flat, [pe.PartialVal.known(2.0), pe.PartialVal.unknown(aval)]
    )
    assert out_tree().unflatten(results) == {"a": (None, 4), "b": (aval, None)}
    assert jax.core.eval_jaxpr(jaxpr, consts, 10.0) == [60]


def test_check_grads_tells_right_rules_from_wrong_ones():
    check_grads(
        lambda x, p: jnp.sin(x * p["z"]) * p["n"], (np.ones(2, "f4"), {"z": 0.5j, "n": 2}), order=2
    )
    wrong = jax.custom_jvp(jnp.sin)
    wrong.defjvps(lambda t, _, x: lax.stop_gradient(jnp.cos(x)) * t)
    check_grads(wrong, (1.0,), order=1)
    for mode in ("fwd", "rev"):
        with pytest.raises(AssertionError):
            check_grads(wrong, (1.0,), order=2, modes=[mode])


def test_private_names_and_placeholders_under_the_alias():
    program = """
import jax, jax._src.state.types, pytest
from jax._src.tree_util import _registry
from jax._src import core
from jax.config import config
from jax.experimental import hijax, pallas

assert dict in _registry and jax._src.core is core and config is jax.config
assert core.trace_state_clean() and not jax.jit(core.trace_state_clean)()
class Derived(hijax.MutableHiType): pass
assert not isinstance(1, (Derived, jax._src.state.types.TransformedRef))
with pytest.raises(NotImplementedError, match="spile lacks jax.experimental.pallas.BlockSpec"):
    pallas.BlockSpec(1)
assert not hasattr(jax, "ArrayRef")
"""
    subprocess.run([sys.executable, "-m", "spile", "run", "-c", program], check=True)


NAMESAKES = "scatter gather div neg add_any iota scan while cond optimization_barrier known_array"


@pytest.mark.parametrize("name", NAMESAKES.split())
def test_a_foreign_primitive_is_not_taken_for_the_built_in_one_of_its_name(name):
    foreign, x = define(name, lambda x, y: 3 * x + y), jnp.arange(4)

    def f(x):
        return lax.fori_loop(0, 40, lambda i, y: foreign.bind(x, 0 * y), x)

    expected = [0, 3, 6, 9]
    assert jax.jit(f)(x).tolist() == expected
    with watch.checks():
        assert foreign.bind(x, 0 * x).tolist() == jax.jit(f)(x).tolist() == expected
    error, result = checkify.checkify(f, checkify.all_checks)(x)
    assert error.get() is None and result.tolist() == expected


@pytest.mark.parametrize("name", ["optimization_barrier", "known_array", "concatenate", "scatter"])
def test_a_namesake_without_a_lowering_is_refused(name):
    foreign = Primitive(name)
    foreign.def_abstract_eval(lambda x: x)
    with pytest.raises(NotImplementedError, match="it has no lowering"):
        jax.jit(foreign.bind)(jnp.ones(3))
