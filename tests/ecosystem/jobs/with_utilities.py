"""chex, jaxtyping and jax-tqdm."""

import io

import chex
import jax
import jax.numpy as jnp
import jax_tqdm
import jaxtyping as jt
import pytest
from beartype import beartype


def job_chex():
    @chex.chexify
    @jax.jit
    @chex.assert_max_traces(n=1)
    def logarithm(x):
        chex.assert_shape(x, (2,))
        chex.assert_tree_all_finite(jnp.log(x))
        return jnp.log(x)

    yield "checked", logarithm(jnp.array([1.0, 2.0]))
    with pytest.raises(AssertionError, match="non-finite"):
        logarithm(jnp.array([1.0, -2.0]))
        logarithm.wait_checks()
    with chex.fake_pmap_and_jit():
        yield "faked", jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(jnp.arange(5.0))
        yield "not traced", jax.jit(lambda x: float(x))(jnp.ones(()))
    with chex.restrict_backends(forbidden=["cpu"]), pytest.raises(RuntimeError, match="forbidden"):
        jax.jit(lambda x: x * 3)(1.0)


def job_jaxtyping():
    @jt.jaxtyped(typechecker=beartype)
    def noisy(
        key: jt.PRNGKeyArray, xs: jt.PyTree[jt.Float[jt.Array, "n"]], scale: jt.ScalarLike
    ) -> jt.Float[jt.Array, "n+1"]:
        return jnp.append(sum(xs), scale * jax.random.normal(key))

    pair = [jnp.ones(3), jnp.arange(3.0)]
    for key in (jax.random.key(0), jax.random.PRNGKey(0)):
        yield key.dtype.name, (noisy(key, pair, 2.0), jax.jit(jax.jacfwd(noisy, 2))(key, pair, 2.0))
    for wrong in ([jnp.ones(3), jnp.ones(1)], [jnp.arange(3)], [jnp.ones((3, 1))]):
        with pytest.raises(jt.TypeCheckError):
            jax.jit(noisy)(key, wrong, 2.0)
    kinds = jt.BFloat16, jt.Float8e4m3fn, jt.Key, jt.Complex, jt.UInt, jt.Bool, jt.Real
    values = [jnp.ones(2, t) for t in ("bfloat16", "float8_e4m3fn", complex, "u1", bool)]
    values += [jax.random.key(0), jax.ShapeDtypeStruct((), "f4"), 1.0]
    yield "kinds", [[isinstance(x, kind[jt.ArrayLike, "..."]) for x in values] for kind in kinds]


def job_jax_tqdm():
    text = io.StringIO()
    options = {"tqdm_type": "std", "file": text}

    @jax_tqdm.scan_tqdm(50, desc="scan", **options)
    def step(total, x):
        return total + jnp.sin(x), total

    @jax_tqdm.loop_tqdm(40, print_rate=7, desc="loop", **options)
    def body(i, total):
        return total + i

    yield "scan", jax.lax.scan(step, 0.0, jnp.arange(50))
    yield "loop", jax.lax.fori_loop(0, 40, body, 0)
    several = lambda i: jax.lax.fori_loop(0, 40, body, jax_tqdm.PBar(id=i, carry=i)).carry
    yield "mapped", jax.vmap(several)(jnp.arange(3))
    jax.effects_barrier()
    yield "bars", [f"{n}/{n}" in text.getvalue() for n in (50, 40)]
