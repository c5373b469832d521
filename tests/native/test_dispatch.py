"""Calls into machine code, and back out of it."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile._impl.base import config


def python_calls_during(function, *args, **kwargs):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize(
    "make",
    [
        lambda: jnp.ones(3),
        lambda: np.ones((2, 3)).T,
        lambda: np.int64(3),
        lambda: [1, 2.0, True, 1j, None],
        lambda: {"key": jax.random.key(0), "raw": (jax.random.PRNGKey(0),)},
    ],
)
def test_a_repeated_call_never_enters_python(make):
    function = jax.jit(lambda x, mode, *, y, z: (x, y, z), static_argnums=1, static_argnames=())
    assert python_calls_during(function, make(), "a", y=make(), z=1)
    assert python_calls_during(function, make(), "a", z=2, y=make()) == []


def test_each_signature_gets_its_own_program():
    arguments = [1, 1.0, True, np.float32(1), np.ones(1), np.ones((1, 1)), np.ones(1, "i1"), [1]]
    arguments += [(1,), {"a": 1}, {"b": 1}, jnp.float32(1), jax.random.key(0), jnp.ones(2, "u4")]
    identity = jax.jit(lambda x: x)
    for x64 in (False, True, False, True):
        with config.enable_x64(x64):
            for x in arguments:
                assert jax.tree.map(jax.typeof, identity(x)) == jax.tree.map(jax.typeof, x)


def test_static_arguments_are_told_apart_by_value_and_by_type():
    function = jax.jit(lambda x, s: x + len(repr(s)), static_argnums=-1)
    for _ in range(2):
        assert [int(function(0, s)) for s in (1, 1.0, True, -1, -2, "abc")] == [1, 3, 4, 2, 2, 5]
    with pytest.raises(ValueError, match="hash"):
        function(0, [])


def test_keywords_are_matched_by_name():
    subtract = jax.jit(lambda a=0, b=0: a - b)
    for _ in range(2):
        results = [subtract(a=5, b=2), subtract(b=2, a=5), subtract(5, b=2), subtract(b=2)]
        assert list(map(int, results)) == [3, 3, 3, -2]


def test_host_values_are_narrowed_and_python_integers_must_fit():
    double = jax.jit(lambda x: x * 2)
    for _ in range(2):
        assert double(np.arange(6)[::2]).tolist() == [0, 4, 8]
        assert double(np.arange(3, dtype=">i8")).tolist() == [0, 2, 4]
        assert int(double(np.int64(2**32 + 3))) == int(double(3)) == 6
    with pytest.raises(OverflowError):
        double(2**31)


def test_donated_arguments_are_deleted_on_every_call():
    step = jax.jit(lambda x, y: x + y, donate_argnums=0)
    for _ in range(2):
        x, y = jnp.ones(100), jnp.ones(100)
        assert float(step(x, y)[0]) == 2
        assert x.is_deleted() and not y.is_deleted()


def test_the_cache_is_bounded():
    function = jax.jit(lambda x: x)
    for number in range(520):  # Each class is a new signature for the same program.
        assert int(function(type("Integer", (int,), {})(number))) == number
    assert function._cache_size() == 512


def test_a_cycle_through_a_jitted_function_is_collected():
    class Model:
        def __init__(self):
            self.step = jax.jit(lambda x: x + 1)
            self.step.owner = self

    model = Model()
    model.step(1)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def test_a_comparison_may_clear_the_cache():
    class Hostile:
        def __hash__(self):
            return 0

        def __eq__(self, other):
            function._clear_cache()
            return True

    function = jax.jit(lambda x, _: x + 1, static_argnums=1)
    assert [int(function(n, Hostile())) for n in range(4)] == [1, 2, 3, 4]


def test_threads_share_a_function():
    function = jax.jit(lambda x: (x * x).sum())
    totals = {}

    def work(n):
        totals[n] = {int(function(np.full(100_000 + n % 2, n))) for _ in range(50)}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {n: {n * n * (100_000 + n % 2)} for n in range(4)}


def test_a_callback_may_delete_an_argument_that_is_in_use():
    x = jnp.ones(100_000) * 2

    def delete_and_overwrite():
        x.delete()
        return (jnp.ones(100_000) * 7)[0]

    scalar = jax.ShapeDtypeStruct((), np.float32)
    result = jax.jit(lambda v: v + jax.pure_callback(delete_and_overwrite, scalar))(x)
    assert (np.asarray(result) == 9).all()


def test_exceptions_are_wrapped_but_interrupts_are_not():
    def call_raising(error):
        def callback():
            raise error

        jax.jit(lambda: jax.debug.callback(callback))()

    error = KeyError("lost")
    with pytest.raises(jax.errors.JaxRuntimeError, match="KeyError: 'lost'") as caught:
        call_raising(error)
    assert caught.value.__cause__ is error
    with pytest.raises(KeyboardInterrupt):
        call_raising(KeyboardInterrupt())
