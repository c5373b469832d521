import jax
import jax.numpy as jnp
import numpy as np
import optax

MATRIX = np.random.default_rng(0).normal(size=(4, 3))
START = {"w": jnp.ones((4, 3)), "b": jnp.full(3, 0.5)}


def loss(p):
    return optax.huber_loss(jnp.tanh(p["w"] + p["b"]), MATRIX).sum() + 0.1 * jnp.sum(p["w"] ** 2)


def job_optimisers():
    schedule = optax.warmup_cosine_decay_schedule(0.0, 0.1, 3, 12)
    for name, optimiser in {
        "adafactor": optax.adafactor(0.1, min_dim_size_to_factor=2),
        "lamb": optax.lamb(schedule),
        "noisy": optax.noisy_sgd(0.1, key=0),
        "muon": optax.contrib.muon(0.05),
        "injected": optax.inject_hyperparams(optax.rmsprop)(schedule),
        "accumulated": optax.MultiSteps(optax.apply_if_finite(optax.lion(0.1), 2), 3),
        "partitioned": optax.partition({0: optax.sgd(0.1), 1: optax.yogi(0.1)}, {"w": 0, "b": 1}),
        "L-BFGS": optax.lbfgs(),
    }.items():

        def step(carry, _, optimiser=optimiser):
            p, state = carry
            value, grad = jax.value_and_grad(loss)(p)
            update = optax.with_extra_args_support(optimiser).update
            updates, state = update(grad, state, p, value=value, grad=grad, value_fn=loss)
            return (optax.apply_updates(p, updates), state), value

        (final, _), values = jax.lax.scan(step, (START, optimiser.init(START)), length=12)
        yield name, (final, values)
