"""jit, its stages, and the functions that trace without running."""

import gc
import pickle
import sys
import weakref

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import errors, lax
from spile._impl.backends.compile import compilations


def count_compilations(action):
    before = compilations.total()
    action()
    return compilations.total() - before


def test_a_function_is_traced_and_compiled_once_per_signature():
    traces = []

    def f(x):
        traces.append(x.shape)
        return x + 1

    assert count_compilations(lambda: [jax.jit(f)(np.ones(n)) for n in (2, 3, 2, 3)]) == 2
    (
        jax.eval_shape(f, np.ones(2)),
        jax.make_jaxpr(f)(np.ones(2)),
        jax.grad(lambda x: jax.jit(f)(x)[0])(np.ones(2)),
    )
    assert traces == [(2,), (3,)]
    jax.jit(f).clear_cache()
    jax.jit(f)(np.ones(2))
    jax.clear_caches()
    jax.jit(f)(np.ones(2))
    assert len(traces) == 4


def test_eager_loops_are_compiled_and_found_again_by_their_structure():
    def total(scale):
        return float(lax.scan(lambda c, x: (c + scale * x, None), 0.0, np.arange(5.0))[0])

    jax.clear_caches()
    assert count_compilations(lambda: [total(2.0), total(2.0)]) == 1
    assert (total(2.0), total(3.0), total(jnp.float32(4)), total(jnp.float32(5))) == (
        20,
        30,
        40,
        50,
    )


def test_static_and_donated_arguments_by_name_and_by_position():
    @jax.jit(static_argnames="n", donate_argnums=2)
    def f(x, n, y):
        return x[:n] + y["a"]

    for call in (lambda y: f(jnp.ones(3), 2, y), lambda y: f(y=y, n=2, x=jnp.ones(3))):
        y = {"a": jnp.ones(2)}
        assert call(y).tolist() == [2, 2] and y["a"].is_deleted()
    with pytest.raises(RuntimeError, match="deleted"):
        f(jnp.ones(3), 2, y)


def address(x):
    return np.asarray(x).ctypes.data


@pytest.mark.parametrize(
    "function, reuses",
    [
        (lambda x, y: x.at[3].add(y[5]), True),
        (lambda x, y: x.at[3].set(x[7] + 1), True),
        (lambda x, y: jax.lax.fori_loop(0, 3, lambda _, x: jnp.roll(x, 1) + y, x), True),
        (lambda x, y: x, True),
        (lambda x, y: x.at[3].add(1) + x[::-1], False),
        (lambda x, y: y.at[3].add(x[0]), False),
    ],
)
def test_a_result_takes_over_the_memory_of_a_donated_argument(function, reuses):
    fresh, donating = jax.jit(lambda: jnp.arange(1000.0)), jax.jit(function, donate_argnums=0)
    expected, y = donating(fresh(), fresh()), fresh()
    before = address(x := fresh())
    result = donating(x, y)
    assert (address(result) == before) == reuses and x.is_deleted()
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(y, np.arange(1000))


def test_a_donated_argument_that_anything_else_can_see_is_copied():
    fresh = jax.jit(lambda: jnp.zeros(1000))
    update = jax.jit(lambda x, y: x.at[3].add(1).at[4].set(y[3:].sum()), donate_argnums=0)
    update(fresh(), fresh())
    view = np.asarray(x := fresh())
    assert update(x, fresh())[3] == 1 and not view.any()
    x = fresh()
    assert update(x, x)[4] == 0
    reshaped = (x := fresh()).reshape(10, 100)
    assert update(x, fresh())[3] == 1 and not reshaped.any()


def test_parallelism_is_the_work_over_its_longest_chain():
    def parallelism(function):
        return jax.jit(function).lower(jnp.ones(2**21)).compile().cost_analysis()["parallelism"]

    assert parallelism(jnp.sin) > 48 and parallelism(lambda x: x[:99].cumsum()) == 1


def test_methods_and_pickling():
    @jax.tree_util.register_static
    class Scale:
        @jax.jit
        def apply(self, x):
            """Doubles."""
            return 2 * x

    assert Scale().apply(3) == 6 and Scale.apply.__doc__ == "Doubles."
    assert pickle.loads(pickle.dumps(jax.jit(abs)))(-2) == 2


def test_nothing_holds_on_to_arrays_or_to_a_dead_function():
    constant = jnp.ones(1000)
    function = jax.jit(lambda x, c=constant: x * c)
    gc.disable()
    try:
        argument = jnp.ones(1000)
        references = [weakref.ref(function(argument)), weakref.ref(argument)]
        del argument
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()
    reference = weakref.ref(constant)
    del function, constant
    gc.collect()
    assert reference() is None


def test_the_stages():
    function = jax.jit(lambda x, n: {"y": jnp.sin(x) * n}, static_argnums=1)
    traced = function.trace(jax.ShapeDtypeStruct((2,), np.float32), 3)
    assert traced.out_info == {"y": jax.ShapeDtypeStruct((2,), np.float32)}
    assert [eqn.primitive.name for eqn in traced.jaxpr.eqns] == ["sin", "mul"]
    compiled = traced.lower().compile()
    assert "sin" in traced.lower().as_text() and "define" in compiled.as_text()
    assert (compiled(np.ones(2))["y"] == function(np.ones(2), 3)["y"]).all()
    for call, phrase in [
        (lambda: compiled(np.ones(3)), "Argument types differ"),
        (lambda: compiled([np.ones(2)]), "pytree"),
        (lambda: jax.vmap(compiled)(np.ones((1, 2))), "Cannot apply JAX transformations"),
    ]:
        with pytest.raises(TypeError, match=phrase):
            call()


def test_disable_jit_gives_python_the_values():
    seen = []

    def body(i, x):
        seen.append(int(i))
        return lax.cond(i > 0, lambda: x * int(i), lambda: x + 1)

    with jax.disable_jit(disable=True):
        assert jax.jit(lambda n: lax.fori_loop(0, n, body, 1))(jnp.int32(4)) == 12
        assert lax.while_loop(lambda x: int(x) < 5, lambda x: 2 * x, 1) == 8
    assert seen == [0, 1, 2, 3]


def test_constants_are_staged_unless_asked_for_now():
    def probe(x):
        staged = isinstance(jnp.array(1) + 1, jax.core.Tracer)
        with jax.ensure_compile_time_eval():
            now = int(jax.jit(jnp.add)(jnp.array(1), 1))
            return staged, now + 0 * x, isinstance(x + 1, jax.core.Tracer)

    assert jax.jit(probe)(0) == (True, 2, True)
    assert not jax.vmap(probe, out_axes=(None, 0, None))(np.ones(1))[0]


def test_captured_constants_are_listed_once_in_order_of_first_use():
    a, b = np.ones(2, "f4"), jnp.ones(2)
    closed = jax.make_jaxpr(lambda x: b * x + a * b)(1.0)
    assert [id(x) for x in closed.consts] == [id(b), id(a)]
    assert jax.core.eval_jaxpr(closed.jaxpr, [2 * b, 3 * a], 1.0)[0].tolist() == [8, 8]


def test_a_numpy_array_counts_as_it_was_when_it_was_used():
    def f(x):
        scratch = np.zeros(100)
        for step in (1, 10):
            scratch[:] = step
            x = lax.add(x, scratch)
        scratch[:] = 100
        return x[0]

    assert jax.jit(f)(jnp.zeros(100)) == f(jnp.zeros(100)) == 11


def test_a_constant_keeps_the_precision_under_which_it_was_captured():
    @jax.custom_jvp
    def f(x):
        with jax.enable_x64():
            return ((x.astype("f8") + np.array([1 + 2.0**-40])) - 1).astype("f4")

    f.defjvps(lambda t, *_: t)
    assert jax.jit(f)(jnp.zeros(1)) == 2.0**-40


def test_eval_shape_keeps_weak_types():
    assert jax.eval_shape(lambda: 1.0) == jax.ShapeDtypeStruct((), "f4", weak_type=True)
    described = jax.ShapeDtypeStruct((2,), "i1")
    assert jax.eval_shape(lambda: described) == described
    assert jax.eval_shape(lambda x: x + 1, jax.eval_shape(lambda: 1)).weak_type
    assert jax.make_jaxpr(jnp.sum, return_shape=True)(np.ones(3))[1] == jax.ShapeDtypeStruct(
        (), "f4"
    )


def test_named_scopes_label_equations():
    def f(x, *, label):
        with jax.named_scope(label):
            return jnp.sin(x)

    closed = jax.make_jaxpr(jax.grad(lambda x: jax.named_call(f, name="outer")(x, label="inner")))(
        1.0
    )
    assert {eqn.scope for eqn in closed.eqns} == {"outer/inner/"}


def test_options(monkeypatch):
    from spile.config import config

    assert config is jax.config and config.values["jax_enable_x64"] is config.x64_enabled is False
    defaults = [config.jax_host_callback_inline, config.FLAGS.jax_host_callback_outfeed]
    assert [*defaults, config.read("jax_host_callback_max_queue_byte_size")] == [
        False,
        False,
        256000000,
    ]
    for words, expected in [
        ("--jax_host_callback_inline --other --jax_host_callback_max_queue_byte_size 5", (True, 5)),
        (
            "--nojax_host_callback_inline --jax_host_callback_max_queue_byte_size=256000000",
            (False, 256000000),
        ),
    ]:
        monkeypatch.setattr(sys, "argv", ["program", *words.split()])
        config.parse_flags_with_absl()
        assert (
            config.jax_host_callback_inline,
            config.jax_host_callback_max_queue_byte_size,
        ) == expected
    with pytest.raises(AttributeError, match="Unrecognized config option"):
        config.update("jax_nothing", 1)


def leak():
    escaped = []
    jax.jit(escaped.append)(1.0)
    return escaped[0]


def test_a_mistake_names_the_users_line_and_a_fix():
    def f(count, x):
        positive = x > 0
        return count if positive else -count

    with pytest.raises(errors.TracerBoolConversionError) as caught:
        jax.jit(f)(1, 2)
    for phrase in ("positive = x > 0", "in f:  return count if positive else -count", "lax.cond"):
        assert phrase in str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "error", "phrase"),
    [
        (lambda: jax.jit(1), TypeError, "Expected a callable value"),
        (lambda: jax.jit(lambda p: p)({"w": "text"}), TypeError, r"argument p\['w'\]"),
        (lambda: jax.jit(lambda: jax.eval_shape(int))(), TypeError, "has no value"),
        (lambda: jax.jit(lambda: "text")(), TypeError, "not a valid JAX type"),
        (lambda: jax.jit(lambda x: x, static_argnums=0)([]), ValueError, "Non-hashable static"),
        (lambda: jax.jit(lambda x: x, static_argnums=1), ValueError, "out of range"),
        (lambda: jax.jit(lambda x: x, static_argnames="y"), ValueError, "invalid names"),
        (
            lambda: jax.jit(lambda x: x, static_argnums=0, donate_argnames="x"),
            ValueError,
            "intersect",
        ),
        (lambda: jax.jit(lambda n: range(n))(1), errors.TracerIntegerConversionError, "static"),
        (lambda: jax.jit(lambda n: int(jnp.array(1)))(1), errors.ConcretizationTypeError, "NumPy"),
        (lambda: jax.grad(float)(1.0), errors.ConcretizationTypeError, "float"),
        (lambda: jax.jit(np.sin)(1.0), errors.TracerArrayConversionError, "jax.numpy"),
        (lambda: leak() + 1, errors.UnexpectedTracerError, "escaped"),
        (lambda: jax.jit(jnp.sin)(leak()), errors.UnexpectedTracerError, "escaped"),
        (lambda: jax.jit(leak().__add__)(1), errors.UnexpectedTracerError, "escaped"),
        (lambda: jax.grad(lambda y: y * leak())(1.0), errors.UnexpectedTracerError, "escaped"),
        (
            lambda: lax.scan(lambda c, _: (c, c), leak(), length=1),
            errors.UnexpectedTracerError,
            "escaped",
        ),
    ],
)
def test_mistakes(mistake, error, phrase):
    with pytest.raises(error, match=phrase):
        mistake()
