"""Matrix functions and iterative solvers give the true answer, or say that they have none."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import spile as jax
import spile.numpy as jnp
from spile.scipy import linalg, optimize
from spile.scipy.sparse.linalg import bicgstab, cg, gmres

DENSE = np.random.default_rng(0).normal(size=(3, 3))
CHAIN = np.array([[-3.0, 2, 1], [1, -1, 0], [0, 4, -4]])


def in_units(matrix, *units):
    return matrix * np.array(units)[:, None] / np.array(units)


def exact_expm(matrix):
    with mpmath.workdps(120):
        return np.array(mpmath.expm(mpmath.matrix(matrix.tolist())).tolist(), float)


EXPONENTS = {
    "zero": np.zeros((3, 3)),
    "small": DENSE * 1e-9,
    "dense": DENSE,
    "large": DENSE * 8,
    "decayed": DENSE - 50 * np.eye(3),
    "fast rotation": (DENSE - DENSE.T) * 3e3,
    "stiff chain": CHAIN * 2**17,
    "fast and slow decay": np.array([[-1e20, 0, 0], [1e20, -1, 0], [0, 1, -1e-3]]),
    "large units first": in_units(DENSE, 1e15, 1, 1e-15),
    "large units last": in_units(DENSE, 1e-9, 1, 1e9),
    "large corner": np.array([[1, 0, 1e17], [0, 2, 0], [0, 0, -1]]),
    "nilpotent": np.eye(3, k=1) * 1e12,
}


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 2e-5), (np.float64, 1e-9)])
def test_expm_is_accurate_in_each_element(dtype, tolerance):
    matrices = np.array(list(EXPONENTS.values()), dtype)
    with jax.enable_x64(dtype is np.float64):
        results = np.asarray(linalg.expm(matrices))
        assert_allclose(jax.vmap(linalg.expm)(matrices), results, tolerance)
    for name, matrix, result in zip(EXPONENTS, matrices, results):
        assert_allclose(result, exact_expm(matrix), tolerance, 1e-44, err_msg=name)


def test_expm_in_units_whose_ratio_would_underflow():
    with jax.enable_x64():
        result = linalg.expm(in_units(DENSE, 1e125, 1, 1e-125))
    assert_allclose(result, in_units(exact_expm(DENSE), 1e125, 1, 1e-125), 1e-12)


def test_expm_is_nan_where_it_has_no_answer():
    hopeless = [CHAIN * 1e18, (DENSE - DENSE.T) * 1e18, np.diag([1, 2, np.inf]), DENSE * np.nan]
    with jax.enable_x64():
        for matrix in hopeless:
            assert np.isnan(linalg.expm(matrix)).all()
        assert np.isnan(linalg.expm(DENSE * 100, max_squarings=2)).all()


@pytest.mark.parametrize("name, x64", [("stiff chain", False), ("large units last", True)])
def test_derivatives_of_expm(name, x64):
    matrix = EXPONENTS[name].astype(float if x64 else np.float32)
    direction = (abs(matrix) * DENSE).astype(matrix.dtype)
    expected = exact_expm(np.block([[matrix, direction], [0 * matrix, matrix]]))[:3, 3:]
    with jax.enable_x64(x64):
        assert_allclose(linalg.expm_frechet(matrix, direction)[1], expected, 1e-5)
        jacobian = np.asarray(jax.jacrev(linalg.expm)(matrix))
    assert_allclose(np.tensordot(jacobian, direction), expected, 1e-4)


@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
def test_second_derivatives_of_expm(outer):
    with jax.enable_x64():
        actual = outer(jax.grad(lambda t: linalg.expm(t * DENSE)[0, 1]))(3.0)
    assert_allclose(actual, (DENSE @ DENSE @ exact_expm(3 * DENSE))[0, 1], 1e-11)


def test_sqrtm_and_funm_of_defective_and_of_repeated_eigenvalues():
    jordan, repeated = np.eye(3, k=1), np.ones((3, 3)) + np.eye(3)
    with jax.enable_x64():
        assert np.isnan(linalg.sqrtm(jordan)).all()
        assert np.isnan(linalg.funm(jordan + np.eye(3), jnp.exp)).all()
        for matrix in (repeated, np.eye(3), np.zeros((3, 3)), np.diag([0.0, 0, 4]), DENSE):
            root = np.asarray(linalg.sqrtm(matrix))
            assert_allclose(root @ root, matrix, atol=1e-13)
            assert_allclose(linalg.funm(matrix, jnp.exp), exact_expm(matrix), atol=1e-12)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e25])
def test_rsf2csf_agrees_with_scipy(scale):
    t, z = scipy.linalg.schur(np.random.default_rng(1).normal(size=(7, 7)).astype(np.float32))
    actual, expected = linalg.rsf2csf(t * np.float32(scale), z), scipy.linalg.rsf2csf(t, z)
    assert_allclose(actual[0] / scale, expected[0], atol=1e-5)
    assert_allclose(actual[1], expected[1], atol=1e-5)


def test_rsf2csf_of_a_block_with_real_eigenvalues():
    block = np.array([[1, 2], [3, 4]], np.float32)
    t, z = map(np.asarray, linalg.rsf2csf(block, np.eye(2)))
    assert_allclose(z @ t @ z.conj().T, block, atol=1e-5)


SPRINGS = (2.5 * np.eye(12) - np.eye(12, k=1) - np.eye(12, k=-1)).astype(np.float32)
LOAD = np.arange(12, dtype=np.float32)
SOLVERS = [cg, bicgstab, lambda *args, **options: gmres(*args, restart=3, **options)]
each_solver = pytest.mark.parametrize("solver", SOLVERS, ids=["cg", "bicgstab", "gmres"])


@each_solver
def test_info_says_whether_a_solver_converged(solver):
    solve = jax.jit(lambda matrix, b, x0, steps: solver(matrix, b, x0, maxiter=steps))
    for scale in (0, 1, 1e-30, 1e30):
        x, info = solve(SPRINGS, scale * LOAD, LOAD, 100)
        assert info == 0
        assert_allclose(x, scale * np.linalg.solve(SPRINGS, LOAD), 1e-3)
    assert solve(SPRINGS, LOAD, LOAD, 2)[1] == 2
    assert solve(SPRINGS, LOAD, LOAD, 0)[1] > 0
    assert solve(np.diag(LOAD), LOAD + 1, LOAD, 100)[1] != 0
    for matrix, b in [(SPRINGS * np.nan, LOAD), (SPRINGS, LOAD + np.inf)]:
        x, info = solve(matrix, b, LOAD, 100)
        assert info == -1 and np.isnan(x).all()


@each_solver
def test_solvers_transpose(solver):
    matrix = SPRINGS if solver is cg else SPRINGS + np.eye(12, k=2, dtype=np.float32) / 4
    solve = lambda b: solver(matrix, b, x0=b / 2)[0]
    transposed = lambda y: jax.linear_transpose(solve, LOAD)(y)[0]
    assert_allclose(transposed(LOAD), np.linalg.solve(matrix.T, LOAD), 1e-3)
    (twice,) = jax.linear_transpose(transposed, LOAD)(LOAD)
    assert_allclose(twice, np.linalg.solve(matrix, LOAD), 1e-3)


def test_a_guess_does_not_spoil_a_small_tangent():
    solve = lambda b: cg(SPRINGS, b, x0=LOAD)[0]
    change = jax.jvp(solve, [LOAD], [1e-9 * LOAD])[1]
    assert_allclose(change, 1e-9 * np.linalg.solve(SPRINGS, LOAD), 1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.where(x[0] > 0, x[0], jnp.nan),
        lambda x: jnp.where(x[0] > 0, x[0], jnp.inf),
        lambda x: x[0],
    ],
    ids=["nan", "infinite", "unbounded"],
)
def test_minimize_does_not_claim_a_minimum_that_is_none(function):
    result = optimize.minimize(function, jnp.array([-1.0]), method="BFGS")
    assert not result.success and result.status != 0
