import contextlib
import io
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import infer
from numpyro.contrib.control_flow import cond, scan
from numpyro.infer import autoguide, reparam

KEY = jax.random.key(0)
X, NOISE = np.random.default_rng(0).normal(size=(2, 20))
Y = 1 + 2 * X + NOISE / 2


def regression(y=Y):
    line = numpyro.sample("line", dist.Normal(0.0, 3.0).expand([2]).to_event(1))
    spread = numpyro.sample("spread", dist.HalfNormal(1.0))
    with numpyro.plate("rows", 20):
        numpyro.sample("y", dist.Normal(line[0] + line[1] * X, spread), obs=y)


def sampled(kernel, **options):
    """A short run, since a chain magnifies a change in the last digit at each step."""
    mcmc = infer.MCMC(kernel, num_warmup=20, num_samples=8, **{"progress_bar": False} | options)
    mcmc.run(KEY)
    return mcmc


def job_nuts_with_chains_and_bars():
    for method in ("sequential", "parallel", "vectorized"):
        with contextlib.redirect_stderr(io.StringIO()) as text:
            options = {"num_chains": 2, "chain_method": method, "progress_bar": True}
            mcmc = sampled(infer.NUTS(regression), **options)
            yield method, (mcmc.get_samples(True), mcmc.get_extra_fields())
            jax.effects_barrier()
        yield f"{method} bar", "28/28" in text.getvalue()
    draws = pickle.loads(pickle.dumps(mcmc)).get_samples()
    yield "summary", numpyro.diagnostics.summary(mcmc.get_samples(True))
    yield "predictive", infer.Predictive(regression, draws)(KEY, y=None)
    yield "likelihood", infer.log_likelihood(regression, draws)


def job_other_kernels():
    def mixture():
        which = numpyro.sample("which", dist.Bernoulli(0.4))
        numpyro.sample("x", dist.Normal(2.0 * which, 1.0))

    yield (
        "dense",
        sampled(infer.HMC(regression, dense_mass=True, trajectory_length=0.5)).get_samples(),
    )
    yield "Barker", sampled(infer.BarkerMH(regression)).get_samples()
    yield "SA", sampled(infer.SA(regression)).get_samples()
    yield "Gibbs", sampled(infer.DiscreteHMCGibbs(infer.NUTS(mixture))).get_samples()
    options = {"num_chains": 8, "chain_method": "vectorized"}
    yield "ensemble", sampled(infer.AIES(regression), **options).get_samples()


def job_svi():
    guide = autoguide.AutoNormal(regression)
    svi = infer.SVI(regression, guide, numpyro.optim.Adam(0.05), infer.Trace_ELBO())
    result = svi.run(KEY, 100, progress_bar=False)
    yield "fit", (result.params, result.losses)


def job_other_guides():
    for guide, loss in [
        (autoguide.AutoMultivariateNormal, infer.TraceMeanField_ELBO()),
        (autoguide.AutoLowRankMultivariateNormal, infer.RenyiELBO(num_particles=3)),
        (autoguide.AutoIAFNormal, infer.TraceGraph_ELBO()),
        (autoguide.AutoLaplaceApproximation, infer.Trace_ELBO()),
    ]:
        made = guide(regression)
        svi = infer.SVI(regression, made, numpyro.optim.ClippedAdam(0.02), loss)
        result = svi.run(KEY, 40, stable_update=True)
        yield guide.__name__, (result.losses, made.sample_posterior(KEY, result.params))


def job_structured_models():
    def walk():
        factor = numpyro.sample("factor", dist.LKJCholesky(2))
        weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(2)))
        scale = numpyro.sample("scale", dist.Gamma(2.0, 2.0))
        start = numpyro.sample("start", dist.Normal(0.0, scale))

        def step(level, y):
            level = numpyro.sample("level", dist.Normal(level, (factor @ weights)[1] ** 2 + 0.1))
            return level, numpyro.sample("y", dist.StudentT(4.0, level), obs=y)

        last, _ = scan(step, start, Y[:5])
        side = lambda centre: lambda _: numpyro.sample("side", dist.Normal(centre))
        cond(last > 0, side(1.0), side(-1.0), None)

    model = numpyro.handlers.reparam(walk, {"start": reparam.LocScaleReparam(0)})
    yield "prior", infer.Predictive(model, num_samples=3)(KEY)
    start = infer.util.initialize_model(KEY, model).param_info
    yield "start", (start.z, start.potential_energy, start.z_grad)
    yield "dependencies", str(infer.inspect.get_dependencies(regression))
    yield "relations", str(infer.inspect.get_model_relations(regression))
