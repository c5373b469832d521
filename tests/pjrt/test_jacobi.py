"""`eigh` and `svd` under `jit` on a plug-in, against NumPy and their definitions."""

import numpy as np

import spile as jax
import spile.numpy as jnp
from spile._impl.backends.stablehlo import jacobi


def pytest_generate_tests(metafunc):
    cases = [("f4", 31, 12), ("c16", 6, 9)]
    if metafunc.config.getoption("full"):
        shapes = [(1, 1), (2, 5), (80, 80)]
        cases += [(dtype, *shape) for dtype in ("f4", "f8", "c8", "c16") for shape in shapes]
    if "dtype" in metafunc.fixturenames:
        metafunc.parametrize("dtype, m, n", cases)


def adjoint(a):
    return a.conj().mT


def hard_matrices(dtype, m, n):
    """Hermitian if they are square, but for the random ones."""
    rng, info, k = np.random.default_rng(0), np.finfo(dtype), min(m, n)
    unit = 1j if np.dtype(dtype).kind == "c" else 0
    normal = lambda *shape: rng.normal(size=shape) + unit * rng.normal(size=shape)
    left = np.linalg.qr(normal(m, k))[0]
    right = left if m == n else np.linalg.qr(normal(n, k))[0]
    spectra = [np.logspace(0, -30, k), np.arange(k) % 2, np.ones(k), (-1.0) ** np.arange(k)]
    matrices = [left * values @ adjoint(right) for values in spectra]
    matrices += [normal(m, n) * x for x in (1, info.max / 1e3, info.tiny * 1e20)]
    matrices += [np.eye(m, n) + info.eps**0.6 * normal(m, n), np.eye(m, n)[::-1]]
    matrices += [np.ones((m, n)), np.zeros((m, n)), normal(m, n) * np.logspace(0, -25, n)]
    return np.array([*matrices, np.triu(normal(m, n), 2), normal(m, n) * np.eye(m, 1)], dtype)


def on(device, function, a):
    with jax.enable_x64():
        results = jax.jit(function)(jax.device_put(a, device))
        assert all(x.device is device and x._remote for x in jax.tree.leaves(results))
        return jax.tree.map(lambda x: np.asarray(x, np.result_type(x.dtype, "f8")), results)


def assert_near(got, want, norms, a):
    bound = (10 + max(a.shape[-2:])) * np.finfo(a.dtype).eps * norms
    errors = abs(got - want).reshape(len(a), -1).max(-1)
    assert (errors <= bound).all(), errors / bound


def test_eigh(dtype, m, n, device):
    a = hard_matrices(dtype, m, m)
    a = (a + adjoint(a)) / 2
    (w, v), alone = on(device, lambda a: (jnp.linalg.eigh(a), jnp.linalg.eigvalsh(a)), a)
    expected = np.linalg.eigvalsh(a.astype("c16"))
    norms = abs(expected).max(-1)
    for got, want in [(w, expected), (alone, expected), (a @ v, v * w[:, None])]:
        assert_near(got, want, norms, a)
    assert_near(adjoint(v) @ v, np.eye(m), 1, a)


def test_svd(dtype, m, n, device):
    a, k = hard_matrices(dtype, m, n), min(m, n)
    three = lambda a: (jnp.linalg.svd(a), jnp.linalg.svd(a, False), jnp.linalg.svdvals(a))
    *factors, alone = on(device, three, a)
    expected = np.linalg.svd(a.astype("c16"), compute_uv=False)
    assert_near(alone, expected, expected[:, 0], a)
    for (u, s, vh), sizes in zip(factors, [(m, n), (k, k)]):
        assert_near(s, expected, expected[:, 0], a)
        assert_near(u[..., :k] * s[:, None] @ vh[:, :k], a, expected[:, 0], a)
        assert_near(adjoint(u) @ u, np.eye(sizes[0]), 1, a)
        assert_near(vh @ adjoint(vh), np.eye(sizes[1]), 1, a)


def test_what_is_not_finite_or_does_not_converge_is_nan_and_spares_the_others(device, monkeypatch):
    monkeypatch.setattr(jacobi, "_MOST_SWEEPS", 1)
    a = np.array([np.diag([2, 1, x]) for x in (3, np.inf, np.nan, 3)], "f4")
    a[3] += 1
    (w, v), (u, s, vh) = on(device, lambda a: (jnp.linalg.eigh(a), jnp.linalg.svd(a)), a)
    assert w[0].tolist() == [1, 2, 3] and s[0].tolist() == [3, 2, 1]
    assert all(np.isnan(x[1:]).all() for x in (w, v, u, s, vh))


def test_gradients_under_strict_promotion(device):
    a = np.random.default_rng(1).normal(size=(4, 4))
    slope = jax.grad(lambda a: jnp.linalg.eigh(a)[0][-1] + jnp.linalg.svdvals(a)[0])
    with jax.enable_x64():
        expected = slope(a)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        np.testing.assert_allclose(on(device, slope, a), expected, atol=1e-13)
