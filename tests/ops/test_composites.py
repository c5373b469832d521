"""What the table cannot compare with JAX, which does not run it on one CPU."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile import lax

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_a_composite_has_a_type_rule():
    results, effects = lax.top_k_p.abstract_eval(jax.typeof(X), k=2, axis=1)
    assert [x.str_short() for x in results] == ["float32[3,2]", "int32[3,2]"] and not effects


def test_pbroadcast():
    spread = jax.vmap(lambda x: lax.pbroadcast(x, "a", 1), axis_name="a")
    np.testing.assert_array_equal(spread(X), X[[1, 1, 1]])
    np.testing.assert_array_equal(jax.grad(lambda x: spread(x).sum())(X)[:, 0], [0, 3, 0])
    with pytest.raises(ValueError, match="source 1"):
        spread(X[:1])


@pytest.mark.parametrize("function", [lax.ragged_all_to_all, lax.ragged_all_to_all_p.bind])
def test_ragged_all_to_all(function):
    operand, output = np.array([[1, 2, 3], [4, 5, 6]]), np.full((2, 4), -1)
    starts, sizes, targets = np.array([[[0, 1], [0, 2]], [[1, 2], [2, 1]], [[0, 1], [2, 0]]])
    exchange = lambda *args: function(*args, axis_name="a", axis_index_groups=None)
    result = jax.jit(jax.vmap(exchange, axis_name="a"))(
        operand, output, starts, sizes, targets, sizes.T
    )
    assert result.tolist() == [[1, -1, 4, 5], [6, 2, 3, -1]]


def test_tokens_pass_through_loops():
    step = lambda _, token: lax.after_all_p.bind(lax.after_all(token), lax.create_token_p.bind())
    assert lax.fori_loop(0, 3, step, lax.create_token()).size == 0


def test_sharding_constraint():
    target = jax.sharding.make_single_device_sharding(jax.devices()[0], memory_kind="pinned_host")
    options = {"context_mesh": None, "layout": None, "unconstrained_dims": frozenset()}
    assert lax.sharding_constraint_p.bind(X, sharding=target, **options).sharding == target
    assert jax.device_put(X, jax.memory.Space.Host).sharding == target


def test_scaled_matmul():
    x, scales = jnp.asarray(X[None], jnp.float8_e4m3fn), jnp.asarray(X[None, :, :2])
    scaled = X * X[:, :2].repeat(2, 1)
    np.testing.assert_array_equal(jax.nn.scaled_matmul(x, x, scales, scales)[0], scaled @ scaled.T)
    with pytest.raises(TypeError, match="scales"):
        jax.nn.scaled_matmul(x, x, scales, jnp.ones((1, 3, 3)))


def test_device_put():
    device = jax.devices()[0]
    options = {"srcs": (None, None), "copy_semantics": (None, None)}
    free, fixed = lax.device_put_p.bind(X, X + 1, devices=(None, device), **options)
    assert (free.committed, fixed.committed) == (False, True) and (fixed - free == 1).all()
