import contextlib
import io

import blackjax
import jax
import jax.numpy as jnp
import optax
from blackjax.util import run_inference_algorithm

KEY, START = jax.random.key(0), {"x": jnp.array([0.5, -0.5]), "y": jnp.array(0.2)}


def log_density(p):
    return -jnp.sum((p["x"] - p["y"]) ** 2 * jnp.array([0.5, 2.0])) - jnp.log(jnp.cosh(2 * p["y"]))


def draws(key, algorithm, state, steps=10):
    """A short run, since a chain magnifies a change in the last digit at each step."""
    keep = lambda state, info: state.position
    return run_inference_algorithm(key, algorithm, steps, initial_state=state, transform=keep)[1]


def job_nuts_with_warm_up_and_chains():
    def chain(key):
        warm_up = blackjax.window_adaptation(blackjax.nuts, log_density, False)
        (state, tuned), _ = warm_up.run(key, START, num_steps=25)
        return tuned, draws(key, blackjax.nuts(log_density, **tuned), state)

    with contextlib.redirect_stderr(io.StringIO()) as text, blackjax.progress_bar():
        yield "one", chain(KEY)
        jax.effects_barrier()
    yield "bar", "100%" in text.getvalue()
    keys = jax.random.split(KEY)
    yield "vmap", jax.jit(jax.vmap(chain))(keys)
    yield "pmap", (chains := jax.pmap(chain)(keys)[1])
    yield "diagnostics", (blackjax.ess(chains["x"]), blackjax.rhat(chains["x"]))


def job_other_algorithms():
    for name, algorithm in {
        "MALA": blackjax.mala(log_density, 0.1),
        "HMC": blackjax.hmc(log_density, 0.2, jnp.ones(3), 5),
        "Barker": blackjax.barker(log_density, 0.5),
    }.items():
        yield name, draws(KEY, algorithm, algorithm.init(START))
    mclmc = blackjax.mclmc(log_density, L=1.0, step_size=0.3)
    yield "MCLMC", draws(KEY, mclmc, mclmc.init(START, KEY))
    fit = blackjax.meanfield_vi(log_density, optax.adam(0.05))
    step = lambda state, key: (fit.step(key, state)[0], None)
    yield "VI", jax.lax.scan(step, fit.init(START), jax.random.split(KEY, 30))[0].mu
