"""`jax_explicit_x64_dtypes`: 64 bits for whoever asks, while the default stays 32."""

import numpy as np
import pytest

import spile as jax
import spile.numpy as jnp
from spile._impl.base import config

explicit = config.options["explicit_x64_dtypes"]

EXPRESSIONS = """
jnp.ones(2), jnp.ones(2, float), jnp.ones(2, "f8"), jnp.arange(3), jnp.arange(3, dtype=jnp.int64)
jnp.asarray(np.ones(2)), jnp.asarray(np.full(2, 0.1), jnp.float64)
wide + 0.5, wide * x, wide.sum(), wide @ wide, jnp.where(x > 1, wide, 0.5), wide * 1j
jax.jit(jax.vmap(jnp.exp))(wide), jax.grad(lambda x: (x.astype("f8") ** 0.3).sum())(x)
lax.scan(lambda c, y: (c * 0.1 + y, c), wide[0], wide), jnp.linalg.inv(jnp.diag(wide))
jnp.result_type(wide, x).name, x.astype("i4") + x.astype("u4")
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_as_in_jax(oracle, expression):
    oracle.compare(
        "jax.config.update('jax_explicit_x64_dtypes', 'allow')\n"
        "try:\n"
        "    wide = x.astype('f8') / 3\n"
        f"    results = {expression}\n"
        "finally:\n"
        "    jax.config.update('jax_explicit_x64_dtypes', 'warn')\n"
        "results",
        x=np.float32([1, 2, 4]),
    )


@pytest.mark.parametrize(
    "source",
    """jnp.float64(0.1); x + 0.1
    jnp.arange(0, 1, 0.1, "f8"); jnp.linspace(0, 0.1, 3, dtype="f8"); x.mean()
    jnp.var(x); jnp.zeros_like(x).at[0].set(0.1); jnp.asarray(np.full(2, 0.1), "f8"); jax.nn.gelu(x)
    jax.random.normal(jax.random.key(0), (3,), "f8"); jax.scipy.special.ndtri(x); x[x.argmax()]
    jax.grad(lambda x: jnp.linalg.norm(jnp.sinc(x)))(x)""".replace("\n", ";").split(";"),
)
def test_no_digit_is_lost_on_the_way(source):
    function = lambda x: eval(source, {"jax": jax, "jnp": jnp, "np": np, "x": x})
    with jax.enable_x64():
        x = jnp.array([0.1, 0.2, 0.7])
        expected = np.asarray(function(x))
    with explicit("allow"):
        for result in (function(x), jax.jit(function)(x)):
            assert result.dtype == np.float64
            np.testing.assert_allclose(result, expected, 1e-14)


def test_a_request_can_be_refused():
    with explicit("error"), pytest.raises(ValueError, match="float64 is not available"):
        jnp.ones(2, jnp.float64)
