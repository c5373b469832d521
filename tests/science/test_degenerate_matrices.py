"""Derivatives at repeated values and at deficient rank are true, or else NaN."""

import functools

import numpy as np
import pytest
import scipy.linalg

import spile as jax
import spile.numpy as jnp
from spile.scipy import linalg


@pytest.fixture(autouse=True)
def double():
    with jax.enable_x64():
        yield


def draw(seed, shape, dtype=float):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imaginary if dtype is complex else real


def singular_values(values, shape=None, dtype=float):
    """A dense matrix that has these, up to rounding."""
    sizes = enumerate(shape or [len(values)] * 2)
    u, v = (np.linalg.qr(draw(seed, (size, len(values)), dtype))[0] for seed, size in sizes)
    return (u * values) @ v.conj().T


def eigenvalues(values, dtype=float):
    v = np.linalg.qr(draw(0, (len(values),) * 2, dtype))[0]
    return (v * values) @ v.conj().T


def of_svd(function):
    return lambda a: function(*jnp.linalg.svd(a, full_matrices=False))


def of_eigh(function):
    return lambda a: function(*jnp.linalg.eigh(a))


def projector(v):
    return v @ v.conj().T


def fitted(a, **options):
    x, residuals, _, _ = jnp.linalg.lstsq(a, jnp.arange(1.0, len(a) + 1), **options)
    return jnp.concatenate([x, residuals])


def polar(a):
    return jnp.concatenate([x.ravel() for x in (*linalg.polar(a), linalg.polar(a, "left")[1])])


def corotated(a, volume=1):
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    return ((a - u @ vh) ** 2).sum() + (s.prod() - volume) ** 2


nearest_unitary = of_svd(lambda u, s, vh: u @ vh)
rebuilt = of_svd(lambda u, s, vh: (u * s) @ vh)
root = of_eigh(lambda w, v: (v * jnp.sqrt(w)) @ v.conj().T)
logarithm = of_eigh(lambda w, v: (v * jnp.log(w)) @ v.conj().T)
lowest_pair = of_eigh(lambda w, v: w[0] * projector(v[:, :1]))
rotation_and_volume = of_svd(lambda u, s, vh: u @ vh * s.prod())
hencky = of_svd(lambda u, s, vh: (u * jnp.log(s)) @ vh)
nuclear = lambda a: jnp.linalg.norm(a, "nuc")
truncated = lambda a: jnp.linalg.pinv(a, rtol=0.3)

ROTATION, UNITARY = singular_values([1, 1, 1]), singular_values([1, 1, 1], dtype=complex)
TALL, WIDE = singular_values([2, 1, 1], (5, 3)), singular_values([2, 2, 1], (3, 4), complex)

# A function that is smooth at a matrix, and the derivatives that must be finite: by the forward or
# the reverse mode, and of the second order. The others may be NaN.
SMOOTH = {
    "u @ vh at the identity": (nearest_unitary, np.eye(3), "forward reverse"),
    "u @ vh at a rotation": (nearest_unitary, ROTATION, "forward reverse"),
    "u @ vh, complex": (nearest_unitary, UNITARY, "forward reverse"),
    "u @ vh, tall": (nearest_unitary, TALL, "forward reverse"),
    "u @ vh, wide": (nearest_unitary, WIDE, "forward reverse"),
    "corotated at rest": (corotated, np.eye(3), "reverse"),
    "corotated, turned": (corotated, ROTATION, "reverse"),
    "corotated, under pressure": (lambda a: corotated(a, 2), np.eye(3), "reverse"),
    "corotated, stretched": (corotated, TALL, "reverse"),
    "u @ vh and s at the identity": (rotation_and_volume, np.eye(3), "reverse"),
    "u @ vh and s, complex": (rotation_and_volume, 2 * UNITARY, "reverse"),
    "Hencky energy at rest": (lambda a: (hencky(a) ** 2).sum(), np.eye(3), "reverse"),
    "trace of a root": (lambda a: root(a).trace(), eigenvalues([1, 1, 3]), "reverse"),
    "diagonal of a root": (lambda a: root(a).diagonal(), np.eye(3), "reverse"),
    "svd with no ties": (rebuilt, draw(0, (4, 3), complex), "forward reverse second"),
    "svd with no ties, wide": (rebuilt, draw(0, (2, 3)), "forward reverse second"),
    "svd rebuilt at the identity": (rebuilt, np.eye(3), ""),
    "svd rebuilt at a rotation": (rebuilt, ROTATION, ""),
    "svd rebuilt at zero": (rebuilt, np.zeros((3, 2)), ""),
    "svd rebuilt with a zero column": (rebuilt, np.eye(3, 2) * [1, 0], ""),
    "svd rebuilt at rank 1": (rebuilt, singular_values([1, 0, 0], (4, 3)), "reverse"),
    "leading singular triple": (
        of_svd(lambda u, s, vh: s[0] * u[:, :1] @ vh[:1]),
        singular_values([2, 0, 0], (4, 3)),
        "forward reverse",
    ),
    "null vector": (
        of_svd(lambda u, s, vh: projector(vh[2:].T)),
        singular_values([1, 1, 0], (4, 3)),
        "forward reverse",
    ),
    "sum of the values": (of_svd(lambda u, s, vh: (s**3).sum()), ROTATION, "reverse"),
    "nuclear norm": (nuclear, TALL, "forward reverse second"),
    "spectral norm": (lambda a: jnp.linalg.norm(a, 2), TALL, "forward reverse"),
    "polar": (polar, ROTATION, "forward reverse second"),
    "polar, tall": (polar, TALL, "forward reverse second"),
    "polar, wide": (polar, WIDE, "forward reverse second"),
    "qdwh": (lambda a: jax.lax.linalg.qdwh(a)[1], np.eye(3), "forward reverse second"),
    "lstsq": (fitted, TALL, "forward reverse second"),
    "lstsq, wide": (fitted, WIDE, "forward reverse second"),
    "lstsq, truncated": (
        lambda a: fitted(a, rcond=0.3),
        singular_values([1, 1, 0.2], (4, 3)),
        "forward reverse",
    ),
    "pinv": (jnp.linalg.pinv, TALL, "forward reverse second"),
    "pinv, truncated": (
        truncated,
        singular_values([2, 1, 0.4], (3, 4), complex),
        "forward reverse second",
    ),
    "pinv, two tolerances": (
        lambda a: jnp.linalg.pinv(a, rtol=np.array([0.1, 0.3])),
        singular_values([2, 1, 0.4]),
        "forward reverse second",
    ),
    "pinv at rank 1": (truncated, singular_values([1, 0, 0]), "forward reverse second"),
    "eigh with no ties": (root, eigenvalues([1, 2, 3], complex), "forward reverse second"),
    "root of the identity": (root, np.eye(3), ""),
    "root at a tie": (root, eigenvalues([1, 1, 3]), ""),
    "logarithm of the identity": (logarithm, np.eye(3), ""),
    "eigenpair beside a tie": (lowest_pair, np.diag([1.0, 2, 2]), "forward reverse"),
    "eigenpair, complex": (lowest_pair, eigenvalues([1, 2, 2], complex), "forward reverse"),
    "eigenspace": (of_eigh(lambda w, v: projector(v[:, :2])), eigenvalues([1, 1, 3]), "reverse"),
    "eigenvalues": (of_eigh(lambda w, v: jnp.log(w).sum()), np.eye(3), "forward reverse"),
    "sqrtm": (linalg.sqrtm, np.eye(3) + np.diag([1, 0], 1), "forward reverse second"),
    "solve_sylvester": (
        lambda a: linalg.solve_sylvester(a, a.T + 2 * np.eye(3), a @ a),
        np.eye(3),
        "forward reverse second",
    ),
    "eigvals": (lambda a: (jnp.linalg.eigvals(a) ** 3).sum(), np.eye(3), "forward reverse"),
    "eigvals, defective": (
        lambda a: (jnp.linalg.eigvals(a) ** 2).sum(),
        np.eye(3) + np.eye(3, k=1),
        "",
    ),
    "qr at rank 2": (
        lambda a: jnp.stack(jnp.linalg.qr(a)),
        singular_values([2, 1, 0]),
        "forward reverse second",
    ),
    "det": (jnp.linalg.det, np.eye(4), "forward reverse second"),
    "det at rank 3": (jnp.linalg.det, singular_values([2, 1, 1, 0]), "forward reverse second"),
    "det at rank 2": (jnp.linalg.det, np.diag([1j, 0, 1, 0]), "forward reverse second"),
}


def difference(function, a, t, step):
    at = lambda k: np.asarray(function(a + k * step * t))
    return (8 * (at(1) - at(-1)) - at(2) + at(-2)) / (12 * step)


def check(actual, expected, may_be_nan, tolerance):
    actual = np.asarray(actual)
    actual = np.where(np.isnan(actual), expected, actual) if may_be_nan else actual
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, equal_nan=False)


@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_functions(name, pytestconfig):
    function, a, finite = SMOOTH[name]
    t, w = draw(7, a.shape, complex if a.dtype.kind == "c" else float), function(a)
    w = draw(8, w.shape, complex if w.dtype.kind == "c" else float)
    score = lambda a: (w * function(a)).real.sum()
    forward = lambda f: lambda a: jax.jvp(f, [a], [t])[1]
    reverse = lambda f: lambda a: (jax.grad(f)(a) * t).real.sum()
    first = difference(score, a, t, 1e-3)
    second = difference(lambda a: difference(score, a, t, 1e-3), a, t, 1.3e-3)
    mapped = lambda f: lambda a: jax.jit(jax.vmap(f))(np.stack([t, a]))[1]
    is_sampled = pytestconfig.getoption("--full") or name.startswith(("u @ vh at", "eigenpair b"))
    for run in [lambda f: f, mapped][: 1 + is_sampled]:
        check(run(forward(score))(a), first, "forward" not in finite, 1e-7)
        check(run(reverse(score))(a), first, "reverse" not in finite, 1e-7)
        check(run(forward(reverse(score)))(a), second, "second" not in finite, 1e-5)
        if pytestconfig.getoption("--full"):
            for outer, inner in [(forward, forward), (reverse, forward), (reverse, reverse)]:
                check(run(outer(inner(score)))(a), second, "second" not in finite, 1e-5)


@pytest.mark.parametrize("function", [rebuilt, root, logarithm, hencky])
@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_single_elements_at_the_identity(function, jacobian):
    """Their cotangents are full of zeros, which must not pass for a derivative of zero."""
    t = np.array([[0.0, 1], [1, 0]])
    actual = (jacobian(function)(np.eye(2)) * t).sum((2, 3))
    check(actual, difference(function, np.eye(2), t, 1e-3), True, 1e-7)


@pytest.mark.parametrize("function", [rebuilt, root, logarithm, hencky])
@pytest.mark.parametrize("weights", [np.ones((2, 2)), 1 - np.eye(2), np.tri(2)])
def test_symmetric_weights_do_not_hide_a_function_of_the_matrix(function, weights):
    score, t = lambda a: (weights * function(a)).sum(), draw(0, (2, 2))
    check((jax.grad(score)(np.eye(2)) * t).sum(), difference(score, np.eye(2), t, 1e-3), True, 1e-7)


def test_stiffness_at_rest():
    stress = lambda a: of_svd(lambda u, s, vh: a - u @ vh + (s.prod() - 1) * np.eye(3))(a)
    t = draw(0, (3, 3))
    actual = (jax.jit(jax.jacrev(stress))(np.eye(3)) * t).sum((2, 3))
    np.testing.assert_allclose(actual, (t + t.T) / 2 + t.trace() * np.eye(3))


def test_many_elements_at_rest_in_single_precision():
    turned = np.linalg.qr(draw(2, (20000, 3, 3)))[0].astype("f4")
    np.testing.assert_allclose(jax.vmap(jax.grad(corotated))(turned), 0, atol=1e-5)


def test_compiled_forward_mode_of_the_values_alone():
    volume = of_svd(lambda u, s, vh: s.prod())
    np.testing.assert_allclose(jax.jit(jax.jacfwd(volume))(np.eye(3)), np.eye(3), atol=1e-15)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_least_squares_at_extreme_scales(scale):
    a, b = draw(0, (4, 2)).astype("f4"), draw(1, (4,)).astype("f4")
    jacobian = lambda k: jax.jacfwd(lambda a: jnp.linalg.lstsq(a, b * k)[0])(a * k) * k
    np.testing.assert_allclose(jacobian(scale), jacobian(1), atol=1e-5)


def test_first_derivative_of_pinv_stages_no_branch():
    gradient = jax.grad(lambda a: jnp.linalg.pinv(a).sum())
    assert "cond" not in str(jax.make_jaxpr(gradient)(TALL))


@pytest.mark.parametrize(
    ("function", "a"),
    [
        (of_eigh(lambda w, v: v[:, 0]), eigenvalues([1, 1, 3])),
        (of_svd(lambda u, s, vh: u[:, 0]), ROTATION),
        (nearest_unitary, singular_values([1, 0, 0])),
        (nearest_unitary, singular_values([2, 1, 0], (4, 3))),
        (lambda a: linalg.polar(a)[0], singular_values([1, 0, 0])),
        (lambda a: linalg.sqrtm(a).real, np.diag([1.0, 0])),
        (lambda a: jnp.linalg.eigvals(a).real[0], np.eye(2, k=1)),
    ],
)
def test_no_gradient_where_there_is_none(function, a):
    assert np.isnan(jax.grad(lambda a: jnp.sin(function(a) + 1).sum())(a)).any()


def test_rotations_in_single_precision():
    w = draw(1, (3, 3))
    q = np.linalg.qr(draw(2, (200, 3, 3)))[0]
    gradient = jax.grad(lambda a: (w.astype("f4") * nearest_unitary(a)).sum())(q.astype("f4"))
    np.testing.assert_allclose(gradient, q @ (q.mT @ w - w.T @ q) / 2, atol=1e-5)


@pytest.mark.parametrize("distance", [1e-14, 1e-12, 1e-9])
def test_a_narrow_gap_does_not_magnify_rounding(distance):
    gradient = jax.grad(lambda a: (draw(1, (3, 3)) * nearest_unitary(a)).sum())
    near = ROTATION + distance * draw(5, (3, 3))
    np.testing.assert_allclose(gradient(near), gradient(ROTATION), atol=20 * distance)


def test_small_values_of_a_graded_matrix_stay_distinct():
    a = draw(0, (5, 3)) * [1e6, 1, 0.1]
    gradient = jax.grad(of_svd(lambda u, s, vh: vh[2, 1] * vh[2, 2]))
    np.testing.assert_allclose(gradient(a.astype("f4")), gradient(a), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("size", [0, 1e-30, 1, 1e30])
def test_a_long_tridiagonal_matrix_is_not_formed_for_its_eigenvalues(size, dtype):
    generator = np.random.default_rng(0)
    d, e = (size * generator.integers(-2, 3, n) for n in (150, 149))  # With zeros and repeats.
    d, e = d.astype(dtype), (e * (0.6 + 0.8j if "complex" in dtype else 1)).astype(dtype)
    beside = abs(e.astype(complex)) / (size or 1)
    unit = d.real.astype(float) / (size or 1)
    expected = size * scipy.linalg.eigvalsh_tridiagonal(unit, beside, lapack_driver="stebz")
    values = functools.partial(jax.scipy.linalg.eigh_tridiagonal, eigvals_only=True)
    allowed = 8 * size * np.finfo(dtype).eps
    with jax.enable_x64():
        assert "150,150" not in str(jax.make_jaxpr(values)(d, e))
        np.testing.assert_allclose(values(d, e), expected, rtol=0, atol=allowed)
        some = values(d, e, select="i", select_range=(3, 7))
        np.testing.assert_allclose(some, expected[3:8], rtol=0, atol=allowed)
        if size == 1 and dtype == "float64":
            np.testing.assert_allclose(
                jax.grad(lambda d: (values(d, e) ** 2).sum())(d), 2 * d, atol=1e-12
            )
