"""A user's program. tests/test_types.py has mypy check it, and runs it to see that mypy is right.

A line that ignores an error must have that error, since unused ignores are errors too.
"""

import functools
from typing import TYPE_CHECKING, Any, assert_type

import numpy as np

import spile as jax
import spile.numpy as jnp
from spile import Array, lax
from spile.typing import ArrayLike


def arrays(*values: Array) -> None:
    assert all(isinstance(value, Array) for value in values)


x, key = jnp.arange(4.0), jax.random.key(0)
m = jnp.eye(4)

arrays(
    assert_type(x, Array),
    assert_type(jnp.array([1, 2]), Array),
    assert_type(jnp.sum(x), Array),
    assert_type(jnp.sin(1.0), Array),
    assert_type(jnp.abs(np.ones(2)), Array),
    assert_type(jnp.add(x, 1), Array),
    assert_type(jnp.less(x, 1), Array),
    assert_type(jnp.where(x > 1, x, 0), Array),
    assert_type(jnp.linspace(0, 1, 3), Array),
    assert_type(jnp.einsum("i,i", x, x), Array),
    assert_type(jnp.linalg.solve(m, x), Array),
    assert_type(jnp.linalg.eigh(m).eigenvalues, Array),
    assert_type(jnp.fft.fft(x), Array),
    assert_type(jax.nn.relu(x), Array),
    assert_type(jax.nn.softmax(x), Array),
    assert_type(jax.random.normal(key, (2,)), Array),
    assert_type(jax.scipy.special.gammaln(x), Array),
    assert_type(jax.scipy.stats.norm.logpdf(x, scale=2), Array),
    assert_type(jnp.concatenate([x, np.ones(2)], dtype="float32"), Array),
    assert_type(jnp.stack(m), Array),
    assert_type(jnp.mean(m, axis=(0, 1), dtype=jnp.float32, where=None), Array),
    assert_type(lax.exp(x), Array),
    assert_type(lax.igamma(1.0, x), Array),
    assert_type(lax.dynamic_slice(x, (1,), (2,)), Array),
    *assert_type(jnp.split(x, 2), list[Array]),
)
arrays(
    assert_type(2 * x + 1.5, Array),
    assert_type(-((m @ x) ** 2), Array),
    assert_type((x == 1) | (x >= 2), Array),
    assert_type(x[1:], Array),
    assert_type(x.at[0].set(1).at[1].add(2), Array),
    assert_type(m.T.reshape(2, 8).sum(axis=0).astype(jnp.int32), Array),
    *assert_type(list(m), list[Array]),
)
assert assert_type(x.shape, tuple[int, ...]) == (4,)
assert assert_type(x.ndim, int) == 1
assert assert_type(x.dtype, np.dtype[Any]) == jnp.float32
assert float(x[1]) == 1


def loss(w: Array, scale: ArrayLike = 1.0) -> Array:
    return jnp.sum(w * w) * scale


@jax.jit(static_argnames="n")
def head(v: Array, n: int) -> Array:
    return v[:n]


@functools.partial(jax.jit, static_argnums=1)
def tail(v: Array, n: int) -> Array:
    return v[n:]


@jax.tree_util.register_static
class Model:
    @jax.jit
    def apply(self, v: Array) -> Array:
        return 2 * v


arrays(
    assert_type(jax.jit(loss)(x, scale=2), Array),
    assert_type(head(x, n=2), Array),
    tail(x, 2),
    assert_type(Model().apply(x), Array),
    assert_type(jax.vmap(loss)(m), Array),
    assert_type(jax.checkpoint(loss)(x), Array),
    assert_type(jax.custom_jvp(jnp.sin), jax.custom_jvp[Array]).fun(x),
    jax.jit(jax.vmap(jax.grad(loss)))(m),
    *assert_type(jax.value_and_grad(loss)(x), tuple[Any, Any]),
)
assert isinstance(assert_type(head.lower(x, n=2), jax.stages.Lowered), jax.stages.Lowered)

if TYPE_CHECKING:
    jax.jit(loss)("text")  # type: ignore[arg-type]
    jax.jit(loss, static_argnum=1)  # type: ignore[call-overload]
    jax.grad(loss)(x, size=2)  # type: ignore[call-arg]
    jax.vmap(loss)()  # type: ignore[call-arg]
    jnp.sum(x, axes=0)  # type: ignore[call-arg]
    jnp.sum([1, 2])  # type: ignore[arg-type]
    jnp.sum(x, axis="rows")  # type: ignore[arg-type]
    jnp.sin(None)  # type: ignore[arg-type]
    jnp.add(x, "text")  # type: ignore[arg-type]
    jnp.zeros(2, dtype=32)  # type: ignore[arg-type]
    jnp.linalg.solve(m, [1, 2, 3, 4])  # type: ignore[arg-type]
    lax.exp([1.0])  # type: ignore[arg-type]
    jax.nn.softmax([1.0])  # type: ignore[arg-type]
    jax.random.normal(None)  # type: ignore[arg-type]
    jax.scipy.linalg.expm("m")  # type: ignore[arg-type]
    x.sum(axes=0)  # type: ignore[call-arg]
    _ = x + "text"  # type: ignore[operator]
    x.summ()  # type: ignore[attr-defined]
    x[0] = 1  # type: ignore[index]
    count: int = jnp.sum(x)  # type: ignore[assignment]
