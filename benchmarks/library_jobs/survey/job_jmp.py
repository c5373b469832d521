"""JMP: a gradient in half precision, with dynamic loss scaling."""

import jax
import jax.numpy as jnp
import jmp
import numpy as np

GROUP = "arrays"
RTOL = 2e-2


def build():
    policy = jmp.get_policy("params=float32,compute=float16,output=float32")

    def run(w, x):
        scale = jmp.DynamicLossScale(jnp.float32(2**8), period=1)
        loss = lambda w: scale.scale(
            policy.cast_to_output(jnp.tanh(jnp.dot(*policy.cast_to_compute((x, w))))).mean()
        )
        grads = scale.unscale(jax.grad(loss)(w))
        finite = jmp.all_finite(grads)
        return jmp.select_tree(finite, grads, 0 * grads), scale.adjust(finite).loss_scale

    rng = np.random.default_rng(0)
    return run, (
        rng.normal(0, 0.1, (64, 32)).astype(np.float32),
        rng.normal(size=(128, 64)).astype(np.float32),
    )
