"""What the table of operations leaves out: large, singular and invalid matrices, and solvers."""

import numpy as np
import pytest
import scipy.linalg

import spile as jax
import spile.numpy as jnp
from spile import lax
from spile.scipy import linalg, optimize

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("n", [1, 2, 12, 45, 97, 194, 1024, 2310, 70_001])
def test_fft_of_any_length(n):
    x = RNG.normal(size=(19 if n < 3000 else 2, n, 2)) @ [1, 1j]
    with jax.enable_x64():
        for kind in ("fft", "ifft"):
            expected = getattr(np.fft, kind)(x)
            np.testing.assert_allclose(
                lax.fft(x, kind, (n,)), expected, atol=1e-14 * abs(expected).max()
            )
        np.testing.assert_allclose(lax.fft(x.T, "ifft", x.T.shape), np.fft.ifft2(x.T), atol=1e-14)
        half = x[:, : n // 2 + 1]
        np.testing.assert_allclose(lax.fft(x.real, "rfft", (n,)), np.fft.rfft(x.real), atol=1e-11)
        np.testing.assert_allclose(lax.fft(half, "irfft", (n,)), np.fft.irfft(half, n), atol=1e-14)


@pytest.mark.parametrize("rows", [3, 4, 8, 13, 19])
@pytest.mark.parametrize("n", [6, 16, 45, 194, 1024])
def test_fft_of_single_precision_rows_in_whole_and_partial_groups(rows, n):
    x = (RNG.normal(size=(rows, n, 2)) @ [1, 1j]).astype(np.complex64)
    inputs = {"fft": x, "ifft": x, "rfft": x.real, "irfft": x[:, : n // 2 + 1]}
    for kind, given in inputs.items():
        expected = getattr(np.fft, kind)(given * np.float64(1), n)
        np.testing.assert_allclose(
            lax.fft(given, kind, (n,)), expected, atol=2e-6 * abs(expected).max()
        )


@pytest.mark.parametrize("n", [4, 7])
def test_the_determinant_has_its_derivative_at_singular_matrices(n):
    shift, repeated = np.eye(n, k=1), RNG.normal(size=(n, n))
    repeated[-1] = repeated[0]
    batch = np.stack([shift, repeated, np.zeros((n, n)), np.eye(n)])
    minor = lambda a, i, j: np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))
    cofactors = [
        [[(-1) ** (i + j) * minor(a, i, j) for j in range(n)] for i in range(n)] for a in batch
    ]
    with jax.enable_x64():
        actual = jax.jit(jax.vmap(jax.grad(jnp.linalg.det)))(batch)
    np.testing.assert_allclose(actual, cofactors, atol=1e-11)


@pytest.mark.parametrize("function", [jnp.linalg.det, lambda a: jnp.linalg.solve(a, a[0] ** 2)[1]])
def test_second_derivatives_in_reverse_mode(function):
    with jax.enable_x64():
        a, direction = jnp.eye(4) * 2, RNG.normal(size=(4, 4))
        slope = jax.grad(function)
        actual = jax.grad(lambda a: (slope(a) * direction).sum())(a)
        expected = (slope(a + 1e-6 * direction) - slope(a - 1e-6 * direction)) / 2e-6
    np.testing.assert_allclose(actual, expected, atol=1e-7)


def test_derivatives_of_eigenvectors():
    def system(a):
        return lax.linalg.eig(a, enable_eigvec_derivs=True)

    with jax.enable_x64():
        a, direction = RNG.normal(size=(2, 4, 4, 2)) @ [1, 1j]
        ahead, behind = system(a + 1e-6 * direction), system(a - 1e-6 * direction)
        for tangent, x, y in zip(jax.jvp(system, [a], [direction])[1], ahead, behind, strict=True):
            np.testing.assert_allclose(tangent, (x - y) / 2e-6, atol=1e-7)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", "inv qr eigvalsh svdvals eigvals cholesky".split())
def test_a_bad_batch_element_spoils_only_itself(name, bad, capfd):
    function, good = getattr(jnp.linalg, name), np.eye(9, dtype=np.float32) + 1
    spoilt = good.copy()
    spoilt[3:5, 3:5] = bad
    results = jax.tree.leaves(jax.jit(function)(np.stack([spoilt, good])))
    assert not np.isfinite(results[-1][0]).all()
    for result, expected in zip(results, jax.tree.leaves(function(good)), strict=True):
        np.testing.assert_allclose(result[1], expected, atol=1e-5)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_generalised_eigenproblems(kind):
    a, b = (x @ x.T + np.eye(4) for x in RNG.normal(size=(2, 4, 4)))
    with jax.enable_x64():
        values, vectors = linalg.eigh(a, b, type=kind, eigvals=(1, 2))
    expected = scipy.linalg.eigh(a, b, type=kind, subset_by_index=(1, 2))
    np.testing.assert_allclose(values, expected[0])
    np.testing.assert_allclose(np.abs(np.asarray(vectors)), abs(expected[1]), atol=1e-12)


def test_the_complex_schur_form_from_the_real_one():
    a = RNG.normal(size=(7, 7)).astype(np.float32)
    t, z = map(np.asarray, linalg.rsf2csf(*linalg.schur(a)))
    assert abs(t.imag).max() > 0.1 and not np.tril(t, -1).any()
    np.testing.assert_allclose(z @ t @ z.conj().T, a, atol=2e-5)


def test_a_singular_tridiagonal_system():
    ones = np.ones(2, np.float32)
    solve = lambda **options: lax.linalg.tridiagonal_solve(ones, ones, ones, jnp.eye(2), **options)
    assert np.isnan(solve()).all()
    x = np.asarray(solve(perturb_singular=True))
    np.testing.assert_allclose(x[:, 0] / x[0, 0], [1, -1], rtol=1e-5)


@pytest.mark.parametrize("x64", [False, True])
def test_minimize(x64):
    valley = lambda x, steep: (steep * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
    with jax.enable_x64(x64):
        run = lambda x, **given: optimize.minimize(valley, x, (100,), method="BFGS", **given)
        result = jax.jit(lambda x: run(x, tol=1e-3))(jnp.array([-1.2, 1.0, 0.5]))
        assert result.success and result.status == 0 and result.nit < 80
        np.testing.assert_allclose(result.x, 1, atol=1e-3)
        assert run(jnp.zeros(3), options={"maxiter": 2}).status == 1


@pytest.mark.parametrize("m, n", [(1, 16), (16, 3), (15, 16), (16, 16), (17, 16)])
def test_spectra_at_the_size_where_lapack_gets_a_fixed_workspace(m, n):
    a = np.random.default_rng(0).normal(size=(2, m, n))
    square, rank = a @ a.swapaxes(1, 2), min(m, n)
    with jax.enable_x64():
        for full_matrices in (False, True):
            u, s, vh = jnp.linalg.svd(a, full_matrices)
            np.testing.assert_allclose(u[..., :rank] * s[:, None] @ vh[:, :rank], a, atol=1e-12)
        np.testing.assert_allclose(jnp.linalg.svdvals(a), np.linalg.svd(a)[1], atol=1e-12)
        values, vectors = jnp.linalg.eigh(square)
        np.testing.assert_allclose(vectors * values[:, None] @ vectors.mT, square, atol=1e-11)
