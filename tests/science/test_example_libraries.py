"""Training runs give what they give under JAX."""

import pickle

import numpy as np
import pytest

import spile as jax
from spile.example_libraries import optimizers

LOAD = "{0} = __import__(jax.__name__ + '.example_libraries.{0}', fromlist=['{0}'])\n"


@pytest.mark.parametrize(
    "made",
    [
        "sgd(o.piecewise_constant([0, 1], [0.3, 0.2, 0.1])), o.momentum(0.1, 0.9)",
        "adagrad(o.exponential_decay(0.1, 2, 0.5)), o.rmsprop(0.1), o.rmsprop_momentum(0.1)",
        "sm3(0.1), o.nesterov(0.1, 0.9)",
        "adam(o.inverse_time_decay(0.1, 2, 0.5, True)), o.adamax(o.polynomial_decay(0.1, 2, 0.01))",
    ],
)
def test_optimizers(oracle, made):
    source = f"""
o = optimizers
def train(init, update, get_params):
    def step(i, state):
        gradients = jax.tree.map(jnp.sin, get_params(state))
        return update(i, o.clip_grads(gradients, 1.5), state)
    return get_params(step(2, step(1, step(0, init({{"w": x, "b": x[0]}})))))
jax.jit(lambda: [train(*made) for made in [o.{made}]])()
"""
    x = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
    oracle.compare(LOAD.format("optimizers") + source, tolerance=10, x=x)


def test_a_state_can_be_pickled_and_must_match_its_gradients():
    init, update, get_params = optimizers.adam(0.1)
    state = init({"w": np.ones(2, np.float32)})
    stored = pickle.dumps(optimizers.unpack_optimizer_state(state))
    restored = optimizers.pack_optimizer_state(pickle.loads(stored))
    assert jax.tree.structure(restored) == jax.tree.structure(state)
    np.testing.assert_array_equal(get_params(restored)["w"], [1, 1])
    with pytest.raises(TypeError, match="gradients"):
        update(0, [np.ones(2)], state)


def test_stax(oracle):
    source = """
s = stax
branches = s.parallel(s.AvgPool((2, 2), padding="SAME"), s.serial(s.Conv(2, (1, 1)), s.Gelu))
init, apply = s.serial(
    s.Conv(2, (2, 3), padding="SAME"), s.BatchNorm(), s.Relu, s.FanOut(2), branches, s.FanInSum,
    s.MaxPool((2, 2), (2, 1)), s.ConvTranspose(3, (2, 2), (2, 1)), s.SumPool((2, 2)), s.Flatten,
    s.FanOut(2), s.parallel(s.Identity, s.Tanh), s.FanInConcat(), s.Dropout(0.8),
    s.shape_dependent(lambda shape: s.Dense(shape[1] // 10)), s.LogSoftmax,
)
shapes = []
def run(key):
    shape, params = init(key, (2, *x.shape[1:]))
    shapes.append(tuple(map(int, shape)))
    return params[0], apply(params, x, rng=key)
jax.jit(run)(jax.random.key(0)), shapes
"""
    x = np.random.default_rng(0).normal(size=(2, 4, 4, 3)).astype(np.float32)
    oracle.compare(LOAD.format("stax") + source, tolerance=10, x=x)
