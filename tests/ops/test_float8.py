"""The 8-bit floats: every conversion, and a sample of what is computed on them."""

import ml_dtypes
import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp

NAMES = "e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz".split()
for_each_dtype = pytest.mark.parametrize("name", [f"float8_{name}" for name in NAMES])


def assert_identical(actual, expected):
    actual, expected = (np.asarray(x).astype(np.float32) for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*[np.signbit(x[x == 0]) for x in (actual, expected)])


@for_each_dtype
def test_every_value_and_every_tie_converts_as_in_ml_dtypes(name):
    dtype = getattr(ml_dtypes, name)
    every = np.arange(256, dtype=np.uint8).view(dtype)
    assert_identical(jax.jit(lambda x: x.astype("f4"))(every), every)
    values = np.unique(every.astype("f4"))
    values = values[np.isfinite(values)]
    values = np.array([*values, 2 * values[-1] - values[-2], 2 * values[0] - values[1]])
    ties = (np.sort(values)[1:] + np.sort(values)[:-1]) / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    x = np.concatenate(
        [values, ties, *near, [np.nan, np.inf, -np.inf, -0.0, -1e-40, 3e38]], dtype="f4"
    )
    with np.errstate(all="ignore"):
        assert_identical(jax.jit(lambda x: x.astype(getattr(jnp, name)))(x), x.astype(dtype))


@for_each_dtype
@pytest.mark.parametrize("jit", [False, True])
def test_matches_jax(name, jit, oracle):
    source = """(x + 1, x * x, -x / 2, x * True, x > 0, jnp.exp(x), x.max(), x.min(0), x.argmax(),
        jnp.sort(x), jnp.isfinite(x), x.astype(int), x.at[0].set(2), lax.cummax(x),
        jnp.dot(x, x.T, preferred_element_type=jnp.float32),
        jax.grad(lambda x: (x * x)[0, 0])(x))"""
    source = f"[y.astype(jnp.float32) if y.dtype == x.dtype else y for y in {source}]"
    oracle.compare(
        source, jit=jit, x=np.array([[0.5, -1.5, 2], [1, 0.25, -3]], getattr(ml_dtypes, name))
    )


@for_each_dtype
def test_promotion_must_be_asked_for(name):
    x = jnp.ones(2, getattr(jnp, name))
    assert jnp.issubdtype(x.dtype, jnp.floating) and (x + jnp.ones(2, int)).dtype == x.dtype
    for other in (jnp.ones(2), 1j, jnp.ones(2, jnp.bfloat16)):
        with pytest.raises(jax.dtypes.TypePromotionError):
            x + other
