"""NumPy arrays of any layout come in whole, and nothing done to them later changes a result."""

import functools

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax


def unaligned(x):
    copy = np.frombuffer(bytearray(x.nbytes + 1), x.dtype, offset=1).reshape(x.shape)
    copy[...] = x
    return copy


def read_only(x):
    view = x.view()
    view.flags.writeable = False
    return view


def returned_by_a_callback(x):
    return jax.jit(lambda: jax.pure_callback(lambda: x, jax.ShapeDtypeStruct(x.shape, "f4")))()


LAYOUTS = {
    "plain": lambda x: x,
    "columns first": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "unaligned": unaligned,
    "read-only": read_only,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}
ENTRANCES = {
    "asarray": jnp.asarray,
    "device_put": jax.device_put,
    "jit": jax.jit(lambda x: x),
    "a constant": lambda x: jax.jit(lambda: x)(),
    "a view": lambda x: jnp.squeeze(x),
    "arithmetic": lambda x: jnp.ones(()) * x,
    "vmap": jax.vmap(lambda x: x),
    "a carry": lambda x: lax.fori_loop(0, 2, lambda _, x: x, x),
    "a cotangent": lambda x: jax.vjp(lambda y: y, jnp.ones(x.shape))[1](x)[0],
    "a callback": returned_by_a_callback,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("entrance", ENTRANCES)
def test_an_array_keeps_the_values_that_it_was_given(entrance, layout):
    expected = np.arange(1200, dtype=np.float32).reshape(30, 40)
    owner = expected.copy()
    given = LAYOUTS[layout](owner)
    result = ENTRANCES[entrance](given)
    (given if given.flags.writeable else owner)[...] = -1
    assert isinstance(result, jax.Array) and result.dtype == np.float32
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("size", [100, 400_000])
@pytest.mark.parametrize("convert", [jnp.array, jnp.asarray, jax.device_put])
def test_an_array_that_is_converted_while_tracing_may_be_filled_again(convert, size):
    def fill_twice():
        buffer = np.ones(size, np.float32)
        first, same = convert(buffer), convert(buffer)
        buffer[-1] = 2
        second = convert(buffer)
        buffer[-1] = 3
        return first[-1], same[-1], second[-1]

    assert jax.jit(fill_twice)() == (1, 1, 2)
    assert len(jax.make_jaxpr(fill_twice)().consts) == 2


KEPT_FOR_LATER = {
    "vjp": lambda f, x: jax.vjp(f, x)[1],
    "linearize": lambda f, x: jax.linearize(f, x)[1],
    "linear_transpose": lambda f, x: jax.linear_transpose(f, x),
    "lower": lambda f, x: functools.partial(
        lambda lowered, x: lowered.compile()(x), jax.jit(f).lower(x)
    ),
    "export": lambda f, x: jax.export.export(jax.jit(f))(x).call,
}


@pytest.mark.parametrize("keep", KEPT_FOR_LATER)
def test_a_function_that_is_kept_for_later_has_its_own_constants(keep):
    factor, x = np.full(100, 2, np.float32), jnp.ones(100)
    function = KEPT_FOR_LATER[keep](lambda x: lax.mul(x, factor), x)
    factor[...] = -1
    np.testing.assert_array_equal(function(x), np.float32(2))
