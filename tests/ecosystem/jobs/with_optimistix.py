import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import optax
import optimistix as optx
import optimistix.compat
import pytest

TIMES, TIGHT = jnp.linspace(0.0, 3.0, 12), {"rtol": 1e-10, "atol": 1e-10}


def residuals(p, rate):
    return p["size"] * jnp.exp(-p["rate"] * TIMES) - 2 * jnp.exp(-rate * TIMES) + 0.01 * TIMES


def bowl(y, a):
    return jnp.sum(jnp.cosh(y - a)) + (y[0] * y[1]) ** 2


def job_least_squares():
    start = {"size": jnp.array(1.5), "rate": jnp.array(1.0)}
    for solver in (optx.GaussNewton, optx.Dogleg, optx.IndirectLevenbergMarquardt):
        yield solver.__name__, optx.least_squares(residuals, solver(**TIGHT), start, 0.7).value
    fit = lambda rate, **options: optx.least_squares(
        residuals, optx.LevenbergMarquardt(**TIGHT), start, rate, **options
    ).value["rate"]
    yield "implicit", jax.jit(jax.vmap(jax.value_and_grad(fit)))(jnp.array([0.5, 0.9, 1.3]))
    yield "reverse Jacobian", fit(0.7, options={"jac": "bwd"})


def job_roots():
    system = lambda y, a: jnp.stack([y[0] ** 2 + y[1] ** 2 - a, y[0] - jnp.sin(y[1])])
    start, unrolled = jnp.array([0.9, 1.1]), optx.RecursiveCheckpointAdjoint()
    root = lambda a, solver, **more: optx.root_find(system, solver, start, a, **more).value
    newton, krylov = optx.Newton(**TIGHT), optx.Newton(**TIGHT, linear_solver=lx.GMRES(**TIGHT))
    yield "hessian", jax.hessian(root)(2.0, newton)
    yield "unrolled", jax.jacrev(lambda a: root(a, newton, adjoint=unrolled))(2.0)
    yield "others", [root(2.0, s) for s in (krylov, optx.BestSoFarRootFinder(optx.Chord(**TIGHT)))]
    bisect = lambda a: (
        optx.root_find(
            lambda y, a: y**3 - a, optx.Bisection(**TIGHT), 1.0, a, {"lower": 0, "upper": 3}
        ).value
    )
    yield "bisection", jax.vmap(jax.value_and_grad(bisect))(jnp.array([2.0, 5.0]))
    iterate = optx.FixedPointIteration(**TIGHT)
    fixed = lambda a: optx.fixed_point(lambda y, a: jnp.cos(a * y), iterate, 0.5, a).value
    yield "fixed point", jax.value_and_grad(fixed)(0.9)
    with pytest.raises(eqx.EquinoxRuntimeError, match="maximum number of steps"):
        root(-1.0, newton, max_steps=5)


def job_minimisers():
    start, a = jnp.array([1.0, -0.5]), jnp.array([0.3, 0.8])
    for solver in [
        optx.BFGS(**TIGHT),
        optx.DFP(**TIGHT, use_inverse=False),
        optx.LBFGS(**TIGHT),
        optx.NonlinearCG(**TIGHT),
        optx.NelderMead(1e-7, 1e-7),  # Any closer, and rounding decides its steps.
        optx.GradientDescent(0.2, **TIGHT),
        optx.OptaxMinimiser(optax.sgd(0.1, 0.5), **TIGHT),
    ]:
        yield type(solver).__name__, optx.minimise(bowl, solver, start, a, max_steps=999).value
    yield (
        "derivative",
        jax.jacrev(lambda a: optx.minimise(bowl, optx.BFGS(**TIGHT), start, a).value)(a),
    )
    yield "SciPy's form", optx.compat.minimize(bowl, start, (a,), method="bfgs", tol=1e-10).x
