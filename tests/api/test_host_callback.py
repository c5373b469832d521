"""Taps and calls on one device. Each test runs with derivatives tapped and without."""

import gc
import io
import os
import re
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.experimental import host_callback as hcb
from spile.experimental.ode import odeint

J, TR = ("jvp", {}), ("transpose", {})
SCALAR = jax.ShapeDtypeStruct((), np.float32)

pytestmark = pytest.mark.usefixtures("flag")

eager_and_compiled = pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])


def batch(*dims):
    return "batch", {"batch_dims": dims}


class Log(list):
    """What taps saw: each entry is a value, or `(value, *transforms)` if there are any."""

    def record(self, arg, transforms):
        value = jax.tree.map(np.ndarray.tolist, arg)
        self.append((value, *transforms) if transforms else value)

    def __call__(self, arg, **options):
        return hcb.id_tap(self.record, arg, **options)


@pytest.fixture
def tap():
    return Log()


def printed(function, *args):
    stream = io.StringIO()
    function(lambda arg, **options: hcb.id_print(arg, output_stream=stream, **options), *args)
    return stream.getvalue()


# What Python receives and returns


@eager_and_compiled
def test_a_tap_returns_its_argument_or_the_result(run, tap):
    arg = {"a": (1.5, np.int8(2)), "b": None, "c": ()}
    returned, other = run(lambda x: (tap(x), tap((), result=[x["a"][0] * 2])))(arg)
    assert jax.tree.map(jax.typeof, returned) == jax.tree.map(jax.typeof, arg)
    assert other == [3] and tap == [{"a": (1.5, 2), "b": None, "c": ()}, ()]


@eager_and_compiled
def test_every_dtype_and_size_passes_both_ways_as_numpy(run):
    kinds = ["?", jnp.bfloat16, "f2", "f4", "i1", "i2", "i4", "u1", "u2", "u4", "c8"]
    values = [np.arange(3).astype(kind) for kind in kinds]
    values += [np.ones((3, 0), "f4"), np.arange(2**21, dtype="i4"), 1.5, 7, True, np.ones(2)]
    seen = []

    def echo(arrays):
        seen.extend(arrays)
        return arrays

    results = run(lambda xs: hcb.call(echo, xs, result_shape=xs))(values)
    for given, shown, result in zip(values, seen, results, strict=True):
        assert type(shown) is np.ndarray and shown.dtype == result.dtype == jnp.result_type(given)
        assert np.array_equal(shown, given) and np.array_equal(result, given)
        assert not result.weak_type


@eager_and_compiled
def test_the_function_owns_its_arrays(run):
    kept = []

    def keep_and_spoil(x, _):
        kept.append(x)
        x += 100

    def count(x):
        return lax.fori_loop(
            0, 2, lambda _, v: hcb.id_tap(keep_and_spoil, v) + 1, hcb.id_tap(keep_and_spoil, x)
        )

    assert run(count)(jnp.zeros(50))[0] == 2
    assert [x[0] for x in kept] == [100, 100, 101]


def test_the_function_runs_outside_every_trace(tap):
    def host(x, _):
        assert not isinstance(jnp.ones(1) + 1, jax.core.Tracer)
        tap(jax.vjp(jnp.sin, 0.0)[1](1.0)[0])

    jax.vmap(jax.grad(lambda x: x * hcb.id_tap(host, 1.0)))(jnp.ones(2))
    assert tap == [1]

    @jax.jit
    def factorial(n):
        return n * hcb.call(lambda k: factorial(k - 1) if k > 1 else 1, n, result_shape=0)

    assert factorial(np.int32(5)) == 120


@eager_and_compiled
def test_results_are_narrowed_and_meet_weak_values(run):
    def wide(x):
        return hcb.call(lambda v: v * np.int32([2])[0], x, result_shape=jax.eval_shape(jnp.sin, x))

    assert run(lambda x: lax.cond(x > 0, wide, lambda _: 0.0, x))(2.0) == 4
    assert run(lambda: lax.fori_loop(0, 2, lambda _, x: wide(x), 1.0))() == 4


@eager_and_compiled
@pytest.mark.parametrize("shape", [None, (), np.ones((0, 2), "f4")], ids=["None", "()", "empty"])
def test_a_call_runs_without_a_result(run, shape):
    calls = []
    result = run(lambda: hcb.call(lambda _: calls.append(1) or shape, (), result_shape=shape))()
    assert calls == [1] and jax.tree.structure(result) == jax.tree.structure(shape)


def test_the_device_is_passed_on_request():
    seen = []
    jax.jit(lambda: hcb.id_tap(lambda *_, device: seen.append(device), (), tap_with_device=True))()
    hcb.call(lambda _, device: seen.append(device), (), call_with_device=True)
    assert seen == jax.devices()[:1] * 2


def call_with(result_shape):
    return lambda x: hcb.call(abs, x, result_shape=result_shape)


@pytest.mark.parametrize(
    ("mistake", "error", "phrase"),
    [
        (
            lambda: hcb.id_tap(print, 1, y=2),
            TypeError,
            "^Support for ..kwargs in ``id_tap`` has been removed.(?s:.*)functools.partial",
        ),
        (lambda: hcb.id_tap(1, 1), TypeError, "Expected a callable value"),
        (lambda: hcb.call(1, 1), TypeError, "Expected a callable value"),
        (lambda: hcb.id_print("text"), TypeError, "is not a valid JAX type"),
        (lambda: hcb.id_print(1, result="text"), TypeError, "is not a valid JAX type"),
        (lambda: call_with("3")(1), ValueError, "must have 'shape' and 'dtype' attributes"),
        (lambda: call_with(abs)(1), ValueError, "The values must be either numeric scalars"),
        (
            lambda: jax.vmap(call_with(1.0))(np.ones(2)),
            NotImplementedError,
            "batching rules are implemented only for id_tap, not for call",
        ),
        (
            lambda: jax.grad(call_with(1.0))(1.0),
            NotImplementedError,
            "JVP rule is implemented only for id_tap, not for call",
        ),
        (
            lambda: jax.mask(call_with(1.0), ["n"], "")([np.ones(2)], {"n": 1}),
            NotImplementedError,
            "masking rules are implemented only for id_tap, not for call",
        ),
    ],
)
def test_mistakes_are_reported_at_once(mistake, error, phrase):
    with pytest.raises(error, match=phrase):
        mistake()


# When callbacks run


@eager_and_compiled
def test_nothing_is_dropped_merged_hoisted_or_reordered(run, tap):
    def body(i, x):
        tap(1), tap(1), tap(())
        jax.jit(lambda: tap(2))(), jax.checkpoint(lambda: tap(3))(), jax.named_call(tap)(4)
        return x

    function = run(lambda: lax.fori_loop(0, 2, body, 0.0) * 0)
    function(), function()
    assert tap == [1, 1, (), 2, 3, 4] * 4


def test_tracing_runs_nothing(tap):
    jax.make_jaxpr(tap)(1), jax.eval_shape(tap, 1), jax.jit(tap).lower(1).compile()
    assert "host_call" in jax.xla_computation(tap)(1).as_hlo_text()
    assert tap == []


@eager_and_compiled
def test_control_flow(run, tap):
    def program(n):
        lax.switch(n, [lambda k=k: tap(10 * k) for k in range(3)])
        lax.scan(lambda c, x: (c, tap(x)), None, jnp.array([7, 8]), reverse=True)
        lax.while_loop(lambda v: tap(v > 0), lambda v: tap(v - 1), n)

    run(program)(2)
    assert tap == [20, 8, 7, True, 1, True, 0, False]


def test_barriers_are_safe_anywhere(tap):
    hcb.stop_outfeed_receiver()
    hcb.anything = 1
    function = jax.jit(
        lambda n: hcb.id_tap(lambda *args: (hcb.barrier_wait("inside"), tap.record(*args)), n)
    )
    threads = [
        threading.Thread(target=lambda n=n: (function(n), hcb.barrier_wait())) for n in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(tap) == [0, 1, 2, 3]


# Text


def test_the_text_of_id_print(capsys):
    matrices = jnp.eye(2), jnp.ones((2, 2))
    assert printed(lambda show: show(matrices, step="warm-up", tap_with_device=True)) == (
        "device: cpu:0 step: warm-up\n( [[1. 0.]\n [0. 1.]] [[1. 1.]\n [1. 1.]] )\n"
    )
    assert printed(
        lambda show: jax.vmap(lambda v: show({"v": v, "k": [2, None]}, at="top"))(
            np.array([5.0, 15.0])
        )
    ) == (
        "at: top transforms: [('batch', {'batch_dims': (None, 0)})]\n{ k=[ 2 None ] v=[ 5. 15.] }\n"
    )
    assert printed(lambda show: show(((np.arange(10.0), 100 * np.arange(10.0)), (True, ())))) == (
        "( ( [0. 1. 2. 3. 4. 5. 6. 7. 8. 9.]\n"
        "    [  0. 100. 200. 300. 400. 500. 600. 700. 800. 900.] )\n"
        "  ( True (  ) ) )\n"
    )
    assert printed(lambda show: show(np.arange(9), threshold=4)) == "[0 1 2 ... 6 7 8]\n"
    assert "\n" not in printed(lambda show: show([10] + [1] * 37))[:-1]
    assert printed(lambda show: show([100] + [1] * 37)).count("\n") == 38
    jax.jit(hcb.id_print)((8,))
    assert capsys.readouterr().out == "( 8 )\n"


def test_a_transform_without_parameters_is_printed_by_name(flag):
    text = printed(lambda show: jax.jvp(show, (6.0,), (2.0,)))
    assert text == ("transforms: ['jvp']\n( 6. 2. )\n" if flag else "6.\n")


def test_a_tap_in_a_printed_jaxpr(flag):
    def equation(out, operand, *transforms):
        params = ["arg_treedef=PyTreeDef(*)", "callback=", "identity=True", *transforms]
        return [
            f"    {out}:f32[] = outside_call[",
            *(f"      {p}" for p in params),
            f"    ] {operand}",
        ]

    lines = ["{ lambda ; a:f32[]. let", "    b:f32[] = mul a 4.0:f32[]"]
    lines += equation("c", "b", *["transforms=()"] * flag)
    lines += ["    _:f32[] = mul c 7.0:f32[]", "    d:f32[] = mul 1.0:f32[] 7.0:f32[]"]
    if flag:
        lines += equation("e", "d", "transforms=(('jvp',), ('transpose',))")
        lines += ["    f:f32[] = mul e 4.0:f32[]", "  in (f,) }"]
    else:
        lines += ["    e:f32[] = mul d 4.0:f32[]", "  in (e,) }"]
    text = str(jax.make_jaxpr(jax.grad(lambda v: hcb.id_print(v * 4.0) * 7.0))(np.float32(1)))
    assert re.sub("callback=.*", "callback=", text).splitlines() == lines


# Failures


def fail(*_):
    raise KeyError("depth")


def assert_recorded(kind):
    with pytest.raises(
        hcb.TapFunctionException,
        match=r"^There were exceptions during callback processing\. Last one was: Traceback",
    ) as caught:
        hcb.barrier_wait()
    assert type(caught.value.__cause__) is kind
    hcb.barrier_wait()
    return str(caught.value)


@eager_and_compiled
def test_a_failed_tap_is_logged_and_the_program_goes_on(run, tap, caplog):
    assert run(lambda x: tap(hcb.id_tap(fail, x) + 1))(1) == 2
    assert tap == [2] and "KeyError" in caplog.text
    assert assert_recorded(KeyError).endswith("KeyError: 'depth'\n")
    with pytest.raises(SystemExit):
        run(lambda: hcb.id_tap(lambda *_: sys.exit(), ()))()


@eager_and_compiled
@pytest.mark.parametrize(
    ("function", "kind", "phrase"),
    [
        (fail, KeyError, "depth"),
        (lambda x: (x, x), TypeError, "should have returned a result with pytree .* but returned"),
        (lambda x: x[None], TypeError, "should have returned a result with abstract values"),
        (lambda x: np.int32(1), TypeError, "should have returned a result with abstract values"),
    ],
)
def test_a_failed_call_stops_the_program(run, tap, function, kind, phrase):
    with pytest.raises(RuntimeError, match=phrase) as caught:
        run(lambda x: tap(hcb.call(function, x, result_shape=SCALAR)))(1.0)
    assert type(caught.value.__cause__) is kind and tap == []
    assert_recorded(kind)


def test_failures_leak_nothing():
    kept = []

    def keep_and_fail(x):
        kept.append(weakref.ref(x))
        fail()

    function = jax.jit(lambda x: hcb.call(keep_and_fail, jnp.cumsum(x), result_shape=x) + x)
    x, counts = jnp.ones(100_000), []
    for _ in range(20):
        with pytest.raises(RuntimeError):
            function(x)
        counts.append(jax._native.allocation_count())
    assert_recorded(KeyError)
    gc.collect()
    assert counts[2] == counts[-1] and not any(reference() is not None for reference in kept)


# vmap


@eager_and_compiled
def test_a_tap_sees_the_whole_batch(run, tap):
    run(jax.vmap(lambda x: (tap((x, 1)), tap(2)), 1))(np.array([[3, 4]]))
    assert tap == [(([[3, 4]], 1), batch(1, None)), 2]
    p, q = np.arange(4), np.array([1, 2])
    run(jax.vmap(lambda q: jax.vmap(lambda p: tap(p * q))(p)))(q)
    assert tap[2:] == [(np.outer(q, p).tolist(), batch(0), batch(0))]


@eager_and_compiled
def test_taps_see_all_batch_elements_in_mapped_control_flow(run, tap):
    run(jax.vmap(lambda v: lax.cond(v > 0, lambda: tap(v), lambda: tap(-v))))(np.array([1, 2]))
    assert tap == [([-1, -2], batch(0)), ([1, 2], batch(0))]
    tap.clear()
    loop = jax.vmap(lambda v: lax.while_loop(lambda v: tap(v > 1), lambda v: tap(v - 2), v))
    assert run(loop)(np.array([5, 2, 0])).tolist() == [1, 0, 0]
    assert [seen for seen, _ in tap] == [[1, 1, 0], [3, 0, -2], [1, 0, 0], [1, -2, -2], [0, 0, 0]]


# Differentiation


@eager_and_compiled
@pytest.mark.parametrize("inner", [lambda f: f, jax.jit], ids=["plain", "nested_jit"])
@pytest.mark.parametrize(
    ("transform", "result", "off", "on"),
    [
        (lambda f: lambda v: jax.jvp(f, (v,), (0.5,))[1], 6, [6], [((6, 2), J)]),
        (jax.grad, 12, [6], [6, (1.5, J, TR)]),
        (lambda f: jax.grad(jax.grad(f)), 8, [6], [6, (1.5, J, TR), (4, J, TR, J, TR), (1, J, TR)]),
        (lambda f: jax.grad(jax.checkpoint(f)), 12, [6, 6], [6, 6, (1.5, J, TR)]),
        (lambda f: lambda v: jax.linearize(f, v)[1](0.5), 6, [6], [6, ((6, 2), J)]),
    ],
    ids=["jvp", "grad", "grad_of_grad", "checkpoint", "linearize"],
)
def test_derivatives(run, inner, tap, flag, transform, result, off, on):
    assert run(transform(inner(lambda v: tap(4 * v) * v)))(1.5) == result
    assert tap == (on if flag else off)


@eager_and_compiled
def test_which_backward_taps_fire(run, tap, flag):
    def f(v):
        tap(v + 10)
        kept = tap(v + 20, result=3 * v)
        count, value = tap((jnp.int32(7), kept))
        return value * count + tap(2.0)

    assert run(jax.grad(f))(1.0) == 21
    assert tap == [11, 21, (7, 3), 2] + [((False, 7), J, TR), (0, J, TR)] * flag


@eager_and_compiled
def test_backward_taps_in_a_scan(run, tap, flag):
    def step(carry, x):
        used, unused = carry
        return (tap(used * x), tap(unused + used)), None

    run(jax.grad(lambda v: lax.scan(step, (v, v), jnp.array([2.0, 3.0]))[0][0]))(1.0)
    assert tap == [2, 2, 6, 4] + [(1, J, TR), (3, J, TR)] * flag


@eager_and_compiled
def test_vmap_and_grad(run, tap, flag):
    def g(v):
        return tap((v + 1, 4 * v))[1] * v

    x, forward = np.array([1.0, 2.0]), (([2, 3], [4, 8]), batch(0, 0))
    run(jax.vmap(jax.grad(g)))(x)
    assert tap == [forward] + [((0, [1, 2]), J, TR, batch(None, 0))] * flag
    tap.clear()
    run(jax.grad(lambda x: jax.vmap(g)(x).sum()))(x)
    assert tap == [forward] + [(([0, 0], [1, 2]), batch(0, 0), J, TR)] * flag


@eager_and_compiled
def test_a_checkpoint_repeats_its_callbacks(run, tap):
    def inner(v):
        tap(1)
        return v * hcb.call(lambda _: tap.append("call") or 2.0, (), result_shape=SCALAR)

    run(jax.grad(lambda v: tap(2) * jax.checkpoint(inner)(v)))(1.0)
    assert tap == [2, 1, "call", 1, "call"]


def test_the_flag_starts_from_the_environment_and_a_failure_does_not_disturb_the_exit(flag):
    program = (
        "import spile; print(spile.config.jax_host_callback_ad_transforms);"
        "spile.experimental.host_callback.id_tap(lambda *_: 1 / 0, 1)"
    )
    environment = os.environ | {"JAX_HOST_CALLBACK_AD_TRANSFORMS": str(int(flag))}
    assert (
        subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
        == f"{flag}\n"
    )


def test_the_flag_is_part_of_the_cache_key(tap, flag):
    function = jax.jit(jax.grad(tap))
    function(2.0)
    jax.config.FLAGS.jax_host_callback_ad_transforms = not flag
    function(2.0)
    assert len(tap) == 3


@eager_and_compiled
def test_mixed_leaves_differentiate_to_any_order(run, tap):
    def pulled_back(f):
        return lambda *args: jax.vjp(f, *args[:-1])[1](args[-1])

    def ones(tree):
        return jax.tree.map(
            lambda x: np.ones(x.shape, jax.core.primal_dtype_to_tangent_dtype(x.dtype)), tree
        )

    results = []
    for show in (tap, lambda x: x):
        f, args = (
            (lambda x, n, show=show: show((x * x * x * n, n + 1))),
            (np.float32(2), np.int32(3)),
        )
        for _ in range(3):
            f, args = pulled_back(f), (*args, ones(jax.eval_shape(f, *args)))
        results.append(jax.tree.leaves(run(f)(*args)))
    assert results[0][1].dtype == jax.dtypes.float0 and results[0][0] != 0
    assert [x.tolist() for x in results[0]] == [x.tolist() for x in results[1]]
    assert jax.jvp(tap, ((1.0, 2),), ((3.0, np.zeros((), jax.dtypes.float0)),))[1][0] == 3


@eager_and_compiled
def test_taps_in_a_custom_jvp_rule(run, tap):
    f = jax.custom_jvp(lambda x: tap(x) * 2)
    f.defjvp(lambda primals, tangents: (f(*primals), tap(3 * tangents[0]) * 2))
    run(lambda x: jax.jvp(f, (x,), (0.5,)))(1.0)
    assert tap == [1, 1.5]
    tap.clear()
    assert run(jax.grad(lambda x: lax.fori_loop(0, 2, lambda _, v: f(v), x)))(1.0) == 36
    assert tap == [1, 2, (2, TR), (12, TR)]


def test_an_eager_jvp_runs_only_the_rule(tap):
    show_tangents = jax.custom_jvp(lambda x: None)
    show_tangents.defjvp(lambda primals, tangents: (primals, tap(tangents)))
    jax.jvp(lambda x: (show_tangents(x), x)[1], (1.0,), (0.5,))
    assert tap == [(0.5,)]


@eager_and_compiled
def test_a_custom_vjp_differentiates_a_call(run, tap):
    @jax.custom_vjp
    def exp(x):
        return hcb.call(np.exp, x, result_shape=x)

    exp.defvjp(lambda x: (exp(x), x), lambda x, g: (g * exp(x),))
    assert run(jax.grad(jax.grad(exp)))(0.0) == 1
    watched = jax.custom_vjp(lambda x: x)
    watched.defvjp(lambda x: (x, None), lambda _, g: (tap(g),))
    run(jax.vmap(jax.grad(lambda x: watched(x) * x)))(np.array([2.0, 3.0]))
    assert tap == [([2, 3], batch(0))]


def test_odeint_accepts_taps(tap):
    gradient = jax.grad(lambda k: odeint(lambda y, t: tap(-k * y), 1.0, np.array([0.0, 1.0]))[1])(
        0.5
    )
    np.testing.assert_allclose(gradient, -np.exp(-0.5), rtol=1e-5)
    assert len(tap) > 12


# mask


def test_taps_under_mask(tap, flag):
    def masked(show):
        return jax.mask(lambda v: jnp.sum(show((v, -v))[0]), ["k"], "")

    x, mask = np.array([7.0, 8.0, 9.0]), ("mask", {"logical_shapes": 5})
    assert printed(lambda show: masked(show)([x], {"k": 2})) == (
        "transforms: [('mask', {'logical_shapes': 5})]\n"
        "( ( [7. 8. 9.] [-7. -8. -9.] ) ( ( 2 ) ( 2 ) ) )\n"
    )
    assert jax.vmap(masked(tap))([np.stack([x, x])], {"k": np.array([1, 2])}).tolist() == [7, 15]
    assert tap.pop()[1:] == (mask, batch(0, 0, 0, 0))
    assert jax.jvp(lambda v: masked(tap)([v], {"k": 2}), (x,), (x,)) == (15, 15)
    padded = [7, 8, 9], [-7, -8, -9]
    primals, tangents = (padded, ((2,), (2,))), (padded, ((False,), (False,)))
    assert tap == [((primals, tangents), mask, J) if flag else (primals, mask)]
