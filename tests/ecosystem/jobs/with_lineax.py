import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import pytest

TIGHT = {"rtol": 1e-11, "atol": 1e-11}
REAL, IMAGINARY = np.random.default_rng(0).normal(size=(2, 5, 4))


def solvers():
    matrix, positive = lx.MatrixLinearOperator, lx.positive_semidefinite_tag
    square = lambda a: matrix(a[:4] + 4 * jnp.eye(4))
    gram = lambda a: matrix(a.conj().T @ a, positive)
    return {
        "LU": (lx.LU(), square),
        "QR": (lx.QR(), matrix),
        "wide QR": (lx.QR(), lambda a: matrix(a.T)),
        "SVD": (lx.SVD(), matrix),
        "Cholesky": (lx.Cholesky(), gram),
        "triangular": (lx.Triangular(), lambda a: matrix(jnp.tril(a[:4]), lx.lower_triangular_tag)),
        "tridiagonal": (
            lx.Tridiagonal(),
            lambda a: lx.TridiagonalLinearOperator(a[0] + 4, a[1, 1:], a[2, 1:]),
        ),
        "diagonal": (lx.Diagonal(), lambda a: lx.DiagonalLinearOperator(a[0])),
        "CG": (lx.CG(**TIGHT), gram),
        "GMRES": (lx.GMRES(**TIGHT), square),
        "BiCGStab": (lx.BiCGStab(**TIGHT), square),
        "LSMR": (lx.LSMR(**TIGHT), matrix),
        "normal": (lx.Normal(lx.Cholesky()), matrix),
    }


def size_of_solution(solver, make):
    def size(a, b):
        operator = make(a)
        return jnp.sum(abs(lx.linear_solve(operator, b[: operator.out_size()], solver).value) ** 2)

    return size


def job_solvers_and_their_gradients():
    for name, pair in solvers().items():
        mapped = jax.vmap(jax.value_and_grad(size_of_solution(*pair), (0, 1)), (0, None))
        yield name, jax.jit(mapped)(jnp.stack([REAL, IMAGINARY]), REAL[:, 0] + 1)


def job_complex_solves():
    a = REAL + 1j * IMAGINARY
    for name, pair in solvers().items():
        size = lambda a, pair=pair: size_of_solution(*pair)(a, a[:, 0] + 1)
        yield name, jax.jit(lambda a, size=size: jax.jvp(size, (a,), (a * a,)))(a)


def job_operators():
    x = {"a": jnp.asarray(REAL[0, :2]), "b": jnp.array(0.3)}
    f = lambda y, _=None: {"a": 3 * y["a"] + jnp.sin(y["b"]), "b": y["a"] @ y["a"] + 2 * y["b"]}
    jacobian = lx.JacobianLinearOperator(f, x)
    function = lx.FunctionLinearOperator(jax.linearize(f, x)[1], jax.eval_shape(lambda: x))
    mixed = (jacobian @ function.T + function * 2 - jacobian / 3).T
    operators = [jacobian, function, mixed, lx.materialise(jacobian), lx.linearise(jacobian)]
    for number, operator in enumerate(operators):
        solution = lx.linear_solve(operator, x)
        yield (
            number,
            (operator.as_matrix(), operator.T.mv(x), lx.diagonal(operator), solution.value),
        )
    solve = lambda a, b: lx.linear_solve(lx.MatrixLinearOperator(a), b).value
    yield "hessian", jax.hessian(lambda a: solve(a, REAL[4]).sum())(REAL[:4])
    yield "transposed", jax.linear_transpose(lambda b: solve(REAL[:4], b), REAL[4])(REAL[4])
    singular = lx.MatrixLinearOperator(jnp.ones((2, 2)))
    yield "singular", lx.linear_solve(singular, x["a"], lx.AutoLinearSolver(well_posed=False)).value
    with pytest.raises(eqx.EquinoxRuntimeError, match="non-finite"):
        lx.linear_solve(singular, x["a"], lx.LU())
