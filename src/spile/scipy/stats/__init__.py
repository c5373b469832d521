"""Probability distributions, one to a submodule, and statistics."""

from spile._impl.base.lazy import submodule_loader as _submodule_loader
from spile.scipy.stats._kde import gaussian_kde
from spile.scipy.stats._summaries import mode, rankdata, sem

__all__ = ["gaussian_kde", "mode", "rankdata", "sem"]

__getattr__ = _submodule_loader(
    __name__,
    "bernoulli beta betabinom binom cauchy chi2 dirichlet expon gamma gennorm geom gumbel_l "
    "gumbel_r laplace logistic multinomial multivariate_normal nbinom norm pareto poisson t "
    "truncnorm uniform vonmises wrapcauchy",
)
