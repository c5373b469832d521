import contextlib
import io

import diffrax as dx
import equinox as eqx
import jax
import jax.numpy as jnp
import lineax as lx
import optimistix as optx
import pytest

KEY, START, TIMES = jax.random.key(0), jnp.array([1.0, 0.5]), jnp.linspace(0.0, 2.0, 5)
PID = dx.PIDController(rtol=1e-6, atol=1e-8)
PENDULUM = dx.ODETerm(lambda t, y, a: jnp.stack([y[1], -a * jnp.sin(y[0]) - 0.1 * t * y[1]]))


def solve(terms, solver, a=2.0, y0=START, dt0=0.05, t1=2.0, **options):
    options.setdefault("saveat", dx.SaveAt(ts=TIMES))
    return dx.diffeqsolve(terms, solver, 0.0, t1, dt0, y0, a, **options)


def outcome(solution):
    return solution.ts, solution.ys, solution.stats


def job_explicit_solvers():
    for solver in (dx.Euler, dx.LeapfrogMidpoint, dx.ReversibleHeun):
        yield solver.__name__, outcome(solve(PENDULUM, solver()))
    for solver in (dx.Bosh3(), dx.Dopri5(), dx.Dopri8(), dx.HalfSolver(dx.Heun())):
        solution = solve(PENDULUM, solver, dt0=None, stepsize_controller=PID)
        yield type(solver).__name__, outcome(solution)
    pair = dx.ODETerm(lambda t, v, a: v), dx.ODETerm(lambda t, x, a: -a * x)
    yield "symplectic", outcome(solve(pair, dx.SemiImplicitEuler(), y0=(1.0, 0.0)))
    rotation = dx.ODETerm(lambda t, y, a: 1j * a * y)
    with pytest.warns(UserWarning, match="omplex"):
        yield "complex", outcome(solve(rotation, dx.Tsit5(), y0=START + 0j))


def job_stiff():
    def robertson(t, y, rates):
        slow, mixed, fast = rates * jnp.stack([y[0], y[1] * y[2], y[1] ** 2])
        return jnp.stack([mixed - slow, slow - mixed - fast, fast])

    def final(rates):
        y0, options = jnp.array([1.0, 0, 0]), {"stepsize_controller": PID, "t1": 100.0}
        solution = solve(dx.ODETerm(robertson), dx.Kvaerno5(), rates, y0, 1e-4, **options)
        return solution.ys[-1, 0], solution.stats

    yield "Kvaerno5", jax.jit(jax.value_and_grad(final, has_aux=True))(jnp.array([0.04, 1e4, 3e7]))
    euler = dx.ImplicitEuler(root_finder=optx.Newton(1e-9, 1e-9))
    yield "Euler", outcome(solve(PENDULUM, euler))
    split = dx.MultiTerm(PENDULUM, dx.ODETerm(lambda t, y, a: -50 * y**3))
    # The default root finder stalls on this problem where multiply-adds are fused, under JAX too.
    yield (
        "KenCarp",
        outcome(solve(split, dx.KenCarp4(root_finder=optx.Newton(1e-9, 1e-9)), dt0=0.01)),
    )


def job_adjoints():
    def loss(a, y0, adjoint):
        options = {"stepsize_controller": PID, "adjoint": adjoint, "max_steps": 64}
        return jnp.sum(solve(PENDULUM, dx.Tsit5(), a, y0, **options).ys ** 2)

    for adjoint, derivative in [
        (dx.RecursiveCheckpointAdjoint(checkpoints=3), jax.grad),
        (dx.BacksolveAdjoint(), jax.grad),
        (dx.DirectAdjoint(), jax.grad),
        (dx.ForwardMode(), jax.jacfwd),
    ]:
        mapped = eqx.filter_vmap(derivative(loss, (0, 1)), in_axes=(0, None, None))
        yield type(adjoint).__name__, eqx.filter_jit(mapped)(jnp.arange(1.0, 4.0), START, adjoint)


def job_second_derivative():
    options = {"saveat": dx.SaveAt(t1=True), "adjoint": dx.DirectAdjoint(), "max_steps": 16}
    final = lambda a: solve(PENDULUM, dx.Euler(), a, dt0=0.2, **options).ys.sum()
    yield "hessian", jax.jit(jax.hessian(final))(2.0)


def job_event():
    event = dx.Event(lambda t, y, args, **_: y[0], optx.Newton(1e-9, 1e-9))
    solution = solve(PENDULUM, dx.Heun(), saveat=dx.SaveAt(t1=True), event=event)
    yield "crossing", (outcome(solution), solution.result == dx.RESULTS.event_occurred)


def job_gradients_of_events():
    def crossing(a):
        tests = [lambda t, y, args, **_: y[0], lambda t, y, args, **_: y[1] + 1.7]
        options = {"event": dx.Event(tests, optx.Newton(1e-9, 1e-9)), "saveat": dx.SaveAt(t1=True)}
        solution = solve(PENDULUM, dx.Tsit5(), a, stepsize_controller=PID, **options)
        return solution.ts[0], solution.event_mask

    mapped = jax.vmap(jax.value_and_grad(crossing, has_aux=True))
    yield "time", jax.jit(mapped)(jnp.array([0.1, 2.0, 9.0]))

    def rest(a):
        options = {"event": dx.Event(dx.steady_state_event()), "adjoint": dx.ImplicitAdjoint()}
        options |= {"saveat": dx.SaveAt(t1=True), "stepsize_controller": PID, "max_steps": None}
        decay = dx.ODETerm(lambda t, y, a: a - y**2)
        return solve(decay, dx.Tsit5(), a, t1=jnp.inf, **options).ys.sum()

    yield "steady state", jax.value_and_grad(rest)(2.0)


def job_sdes():
    def terms(key, noise, area=dx.BrownianIncrement):
        path = dx.VirtualBrownianTree(0.0, 2.0, 1e-2, (2,), key, area)
        return dx.MultiTerm(PENDULUM, dx.ControlTerm(noise, path))

    scaled = lambda t, y, a: lx.DiagonalLinearOperator(0.1 * a * y)
    loss = lambda a, key: solve(terms(key, scaled), dx.Heun(), a).ys[-1].sum()
    mapped = jax.vmap(jax.value_and_grad(loss), (None, 0))
    yield "gradients", jax.jit(mapped)(2.0, jax.random.split(KEY, 3))
    yield "Milstein", solve(terms(KEY, lambda t, y, a: 0.2 * jnp.diag(y)), dx.ItoMilstein()).ys
    additive = terms(KEY, lambda t, y, a: 0.3 * jnp.eye(2), dx.SpaceTimeLevyArea)
    coarse = dx.PIDController(rtol=0, atol=1e-2, pcoeff=0.1, icoeff=0.3)
    yield "ShARK", outcome(solve(additive, dx.ShARK(), stepsize_controller=coarse))
    unsafe = dx.ControlTerm(scaled, dx.UnsafeBrownianPath((2,), KEY))
    yield "unsafe", solve(unsafe, dx.Euler(), adjoint=dx.ForwardMode()).ys
    path = dx.VirtualBrownianTree(0.0, 2.0, 1e-2, (2,), KEY, dx.SpaceTimeTimeLevyArea)
    langevin = dx.MultiTerm(
        dx.UnderdampedLangevinDriftTerm(1.0, 1.0, lambda x, a: a * x),
        dx.UnderdampedLangevinDiffusionTerm(1.0, 1.0, path),
    )
    yield "Langevin", solve(langevin, dx.QUICSORT(), y0=(START, START)).ys


def job_saving_and_interpolation():
    subs = [dx.SubSaveAt(t0=True, steps=True), dx.SubSaveAt(ts=TIMES, fn=lambda t, y, a: y @ y)]
    jumps = dx.ClipStepSizeController(PID, step_ts=TIMES, jump_ts=jnp.array([0.7]))
    options = {"saveat": dx.SaveAt(subs=subs, dense=True), "stepsize_controller": jumps}
    solution = solve(PENDULUM, dx.Dopri5(), max_steps=40, **options)
    yield "saved", (outcome(solution), solution.evaluate(0.3), solution.derivative(1.3))
    steps = dx.StepTo(-TIMES)
    options = {"saveat": dx.SaveAt(steps=2), "stepsize_controller": steps, "max_steps": 6}
    yield "backwards", outcome(solve(PENDULUM, dx.Ralston(), dt0=None, t1=-2.0, **options))
    gappy = jnp.stack([TIMES, jnp.sin(TIMES).at[2].set(jnp.nan)], 1)
    yield (
        "filled",
        (dx.linear_interpolation(TIMES, gappy), dx.rectilinear_interpolation(TIMES, gappy)),
    )
    control = dx.CubicInterpolation(TIMES, dx.backward_hermite_coefficients(TIMES, gappy))

    def controlled(net):
        term = dx.ControlTerm(lambda t, y, a: net(y).reshape(2, 2), control).to_ode()
        return solve(term, dx.Midpoint()).ys.sum()

    yield "neural CDE", eqx.filter_grad(controlled)(eqx.nn.MLP(2, 4, 5, 1, jnp.tanh, key=KEY))


def job_failures_and_meters():
    with pytest.raises(eqx.EquinoxRuntimeError, match="maximum number of solver steps"):
        solve(PENDULUM, dx.Euler(), max_steps=3)
    ends = lambda t1: solve(PENDULUM, dx.Euler(), t1=t1, max_steps=50, throw=False).result
    yield "results", jax.vmap(ends)(jnp.array([2.0, 9.0])) == dx.RESULTS.successful
    with contextlib.redirect_stdout(io.StringIO()) as text:
        solve(PENDULUM, dx.Euler(), progress_meter=dx.TextProgressMeter(0.24))
        jax.effects_barrier()
    yield "text", text.getvalue()
    with contextlib.redirect_stderr(io.StringIO()) as text:
        jax.vmap(lambda a: solve(PENDULUM, dx.Euler(), a, progress_meter=dx.TqdmProgressMeter()))(
            START
        )
        jax.effects_barrier()
    yield "bar", "100.00%" in text.getvalue()
