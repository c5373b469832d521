"""A result takes over a donated buffer, unless something else can still see it."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile._impl.backends.pjrt import abi, program

X = np.arange(4096, dtype=np.float32)


@pytest.fixture
def address(monkeypatch):
    fields = abi._HEAD + "buffer buffer_pointer"
    monkeypatch.setitem(abi.STRUCTS, "Buffer_UnsafePointer_Args", fields)

    def address(x):
        buffer = x.block_until_ready()._remote
        return buffer.plugin.call("Buffer_UnsafePointer", buffer=buffer.handle).buffer_pointer

    return address


def test_results_lie_where_the_arguments_of_their_types_did(device, address):
    step = jax.jit(lambda n, x, k: (x + X, k * n, x.sum()), donate_argnums=(1, 2))
    x, k = jax.device_put((X, X.astype(np.int32)), device)
    assert step.lower(2, x, k).compile().memory_analysis().alias_size_in_bytes == 2 * X.nbytes
    places, on_host = [address(x), address(k)], np.asarray(x)
    for _ in range(3):
        old, (x, k, _) = x, step(2, x, k)
        assert old.is_deleted() and [address(x), address(k)] == places
    np.testing.assert_array_equal([x, k, on_host], [4 * X, 8 * X, X])


def test_the_same_function_without_donation_leaves_its_argument(device, address):
    function, x = lambda x: x + 1, jax.device_put(X, device)
    jax.jit(function, donate_argnums=0)(jax.device_put(X, device))
    assert address(jax.jit(function)(x)) != address(x)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("share", [jnp.array, jnp.copy, lambda x: jax.device_put(x, x.device)])
def test_a_buffer_that_another_array_holds_is_left_alone(share, device):
    x = jax.device_put(X, device)
    other = share(x)
    result = jax.jit(jnp.negative, donate_argnums=0)(x)
    assert x.is_deleted()
    np.testing.assert_array_equal([result, other + 0], [-X, X])


def test_a_buffer_that_is_a_constant_of_a_program_is_left_alone(device):
    x = jax.device_put(X, device)
    add = jax.jit(lambda y: x + y)
    add(1.0)
    jax.jit(jnp.negative, donate_argnums=0)(x).block_until_ready()
    np.testing.assert_array_equal(add(1.0), X + 1)


@pytest.mark.parametrize("donated", [0, 1, (0, 1)])
def test_an_array_that_is_passed_twice(donated, device):
    x = jax.device_put(X, device)
    results = jax.jit(lambda a, b: (a + b[::-1], b - a[::-1]), donate_argnums=donated)(x, x)
    np.testing.assert_array_equal(results, [X + X[::-1], X - X[::-1]])


def test_swaps_keys_empty_arrays_and_values_from_the_host(device):
    function = jax.jit(lambda *xs: xs[::-1], donate_argnums=range(6), device=device)
    key, given = jax.random.key(5), X.copy()
    bits = jax.random.key_data(key).tolist()
    results = function(*jax.device_put((-X, X[:0], key), device), given, jnp.asarray(2 * X), 3)
    assert results[0] == 3 and jax.random.key_data(results[3]).tolist() == bits
    np.testing.assert_array_equal([results[1], results[2], results[5], given], [2 * X, X, -X, X])


def test_symbolic_shapes(device, address):
    double = jax.jit(lambda x: 2 * x, donate_argnums=0, symbolic_shapes=("n",))
    x = jax.device_put(X, device)
    place, y = address(x), double(x)
    assert address(y) == place and y.tolist() == (2 * X).tolist()


def test_a_program_with_callbacks_has_no_aliases(device, monkeypatch):
    monkeypatch.setattr(program, "load", lambda *_: None)  # This plug-in would refuse it.
    loud = jax.jit(lambda x: (jax.debug.print("{}", x), -x)[1], donate_argnums=0)
    quiet, x = jax.jit(lambda x: -x, donate_argnums=0), jax.device_put(X, device)
    texts = [function.lower(x).compile().as_text() for function in (loud, quiet)]
    assert ["aliasing_output" in text for text in texts] == [False, True]
