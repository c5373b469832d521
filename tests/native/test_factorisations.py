"""Batches with a matrix in each lane, and large matrices on all threads, against LAPACK."""

import numpy as np
import pytest
import scipy.linalg

import spile
import spile.numpy as jnp
from spile import _native, lax

REALS = [np.float32, np.float64]
TYPES = [*REALS, np.complex64, np.complex128]
BATCH = 47  # It fills no whole number of vectors.


@pytest.fixture(autouse=True)
def with_64_bits_and_any_threads():
    count = _native.thread_count()
    with spile.enable_x64(True):
        yield
    _native.set_thread_count(count)


def sample(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def run(function, a):
    """Its results, whose bits may depend neither on the threads nor on the order of a batch."""
    _native.set_thread_count(1)
    results = [np.asarray(x) for x in function(jnp.asarray(a))]
    _native.set_thread_count(3)
    order = np.random.default_rng(0).permutation(len(a)) if a.ndim > 2 else slice(None)
    for first, second in zip(results, function(jnp.asarray(a[order])), strict=True):
        assert first[order].tobytes() == np.asarray(second).tobytes()
    return results


def assert_close(actual, expected, ulps=30):
    """Relative to the largest element of each matrix."""
    scale = np.abs(expected).max((-2, -1), keepdims=True, initial=np.finfo(actual.dtype).tiny)
    assert (np.abs(actual - expected) / scale).max() <= ulps * np.finfo(actual.dtype).eps


def assert_orthonormal(q, ulps=30):
    assert_close(q.conj().mT @ q, np.eye(q.shape[-1]), ulps)


def awkward(m, n, dtype):
    """Matrices that are singular, repeat their values, split, are graded, or are extreme."""
    a, limits = sample((m, n), dtype), np.finfo(dtype)
    grades = np.geomspace(1, limits.eps**2, max(m, n))
    graded = a * grades[:m, None] * grades[:n]
    split = a * (np.arange(m)[:, None] // 3 == np.arange(n) // 3)
    shapes = [
        0 * a,
        1 + 0 * a,
        np.eye(m, n),
        -np.eye(m, n)[::-1],
        np.eye(m, n, 1),
        a * np.eye(m, n),
    ]
    shapes += [np.outer(a[:, 0], a[0]), graded, graded[::-1, ::-1], split, np.sign(a.real)]
    shapes += [np.eye(m, n) + limits.eps * a, np.triu(np.tril(a, 1)), a * (abs(a) > 1.5)]
    return np.stack([*shapes, a * (limits.max / 16 / max(m, n)), a * limits.tiny * 64]).astype(
        dtype
    )


def batch_of(m, n, dtype):
    hard = awkward(m, n, dtype)
    return np.concatenate([sample((BATCH - len(hard), m, n), dtype), hard])


def check_lu(a):
    packed, pivots, permutation = run(lax.linalg.lu, a)
    m, n = a.shape[-2:]
    lower = (np.tril(packed, -1) + np.eye(m, n, dtype=a.dtype))[..., :m]
    permuted = np.take_along_axis(a, permutation[..., None], -2)
    assert_close(lower @ np.triu(packed)[..., :n, :], permuted, 30 + max(m, n))
    return pivots


def check_qr(a):
    q, r = run(jnp.linalg.qr, a)
    assert_orthonormal(q, 60)
    assert_close(q @ r, a)
    return r


def check_eigh(a, **options):
    vectors, values = run(lambda a: lax.linalg.eigh(a, **options), a)
    assert_orthonormal(vectors, 60)
    assert_close(vectors * values[..., None, :] @ vectors.conj().mT, a, 100)
    assert (np.diff(values) >= 0).all()
    assert_close(run(lambda a: [jnp.linalg.eigvalsh(a)], a)[0][..., None], values[..., None], 100)
    return vectors


def check_svd(a, full_matrices=False):
    u, s, vh = run(lambda a: jnp.linalg.svd(a, full_matrices), a)
    assert_orthonormal(u, 60), assert_orthonormal(vh.mT, 60)
    rank = s.shape[-1]
    assert_close(u[..., :rank] * s[..., None, :] @ vh[..., :rank, :], a, 200)
    assert (np.diff(s) <= 0).all() and not np.signbit(s).any()
    assert_close(run(lambda a: [jnp.linalg.svdvals(a)], a)[0][..., None], s[..., None], 100)
    return u


def symmetric(a):
    return a / 2 + a.conj().mT / 2


def share_with_same_signs(vectors, expected):
    return ((vectors * expected.conj()).real.sum(-2) > 0).mean()


SHAPES = [(1, 1), (2, 2), (3, 3), (4, 3), (3, 4), (7, 2), (2, 7), (5, 1), (9, 9), (20, 17)]


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_batched_lu_and_qr_make_lapacks_choices(dtype, m, n):
    a = batch_of(m, n, dtype)
    pivots, r = check_lu(a), check_qr(a)
    for k in range(20):
        np.testing.assert_array_equal(pivots[k], scipy.linalg.lu_factor(a[k])[1])
    assert_close(r[:20], np.linalg.qr(a[:20], "r"), 1000)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("n", [1, 2, 3, 4, 9, 20])
@pytest.mark.parametrize("lower", [True, False])
def test_batched_eigh(dtype, n, lower):
    a = symmetric(batch_of(n, n, dtype))
    vectors = check_eigh(a, lower=lower)
    expected = [scipy.linalg.eigh(x, lower=lower, driver="evd")[1] for x in a[:30]]
    assert share_with_same_signs(vectors[:30], np.stack(expected)) >= (1 if n < 3 else 0.85)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize(("m", "n"), SHAPES)
def test_batched_svd(dtype, m, n):
    a = batch_of(m, n, dtype)
    check_svd(a, full_matrices=True)
    expected = np.stack([scipy.linalg.svd(x, full_matrices=False)[0] for x in a[:30]])
    assert share_with_same_signs(check_svd(a)[:30], expected) >= (1 if min(m, n) < 3 else 0.85)


@pytest.mark.parametrize("step", [1, -1])
def test_graded_batches_keep_their_small_values(step):
    grades = 10.0 ** (-3 * np.arange(5))[::step]
    noise = np.eye(5) + sample((BATCH, 5, 5), float) / 10
    banded = symmetric(np.triu(np.tril(noise, 1), -1)) * grades * grades[:, None]
    for function, a in [(jnp.linalg.eigvalsh, banded), (jnp.linalg.svdvals, np.triu(banded))]:
        a = a.astype(np.float32)
        exact = np.stack([function(x.astype(float)) for x in a])
        np.testing.assert_allclose(function(a), exact, rtol=2e-5)


@pytest.mark.parametrize("function", [jnp.linalg.eigh, jnp.linalg.svd, jnp.linalg.qr])
@pytest.mark.parametrize("shape", [(BATCH, 4, 4), (2, 130, 130)])
def test_nan_spoils_only_its_own_matrix(function, shape):
    a = symmetric(sample(shape, np.float32))
    clean = run(function, a)
    a[1, 2, 1] = np.nan
    for actual, expected in zip(run(function, a), clean):
        assert np.isnan(actual[1, 0]).all()
        np.testing.assert_array_equal(np.delete(actual, 1, 0), np.delete(expected, 1, 0))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("m", "n"), [(193, 193), (610, 70), (70, 610)])
def test_large_lu_and_qr_make_lapacks_choices(dtype, m, n):
    a = sample((m, n), dtype)
    np.testing.assert_array_equal(check_lu(a), scipy.linalg.lu_factor(a)[1])
    assert_close(check_qr(a), np.linalg.qr(a, "r"), 1000)


def test_lu_and_qr_in_many_tiles():
    a = sample((660, 650), np.float32)
    check_lu(a), check_qr(a)


@pytest.mark.parametrize(("dtype", "n"), [*zip(TYPES, [401, 290, 135, 100])])
def test_large_eigh(dtype, n):
    a = symmetric(sample((n, n), dtype))
    assert share_with_same_signs(check_eigh(a), scipy.linalg.eigh(a, driver="evd")[1]) > 0.85


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize(("m", "n"), [(270, 270), (150, 101), (101, 150), (300, 70), (70, 300)])
def test_large_svd(dtype, m, n):
    a = sample((m, n), dtype)
    check_svd(a, full_matrices=True)
    assert share_with_same_signs(check_svd(a), scipy.linalg.svd(a, full_matrices=False)[0]) > 0.85


@pytest.mark.parametrize("dtype", REALS)
def test_large_awkward_matrices(dtype):
    a = np.delete(awkward(133, 133, dtype), 1, 0)
    check_lu(a[:-1]), check_qr(a), check_eigh(symmetric(a)), check_svd(a)


@pytest.mark.parametrize("dtype", REALS)
def test_a_large_matrix_of_ones(dtype):
    """Errors are relative to its norm, which is 133 times its elements. So are LAPACK's."""
    a = np.ones((1, 133, 133), dtype)
    check_lu(a)
    (q, r), (w, v), (u, s, vh) = (
        run(f, a) for f in (jnp.linalg.qr, jnp.linalg.eigh, jnp.linalg.svd)
    )
    for product in (q @ r, v * w[:, None] @ v.mT, u * s[:, None] @ vh):
        assert_close(product, a, 30 * 133)
    for vectors in (q, v, u, vh.mT):
        assert_orthonormal(vectors, 133)
