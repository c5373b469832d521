"""Probability distributions, one to a submodule, and statistics."""

import typing as _typing

from spile._loading import submodule_loader as _submodule_loader
from spile.scipy.stats._kde import gaussian_kde
from spile.scipy.stats._summaries import mode, rankdata, sem

__all__ = ["gaussian_kde", "mode", "rankdata", "sem"]

if _typing.TYPE_CHECKING:  # A type checker cannot see what loads on first use.
    from spile.scipy.stats import bernoulli as bernoulli
    from spile.scipy.stats import beta as beta
    from spile.scipy.stats import betabinom as betabinom
    from spile.scipy.stats import binom as binom
    from spile.scipy.stats import cauchy as cauchy
    from spile.scipy.stats import chi2 as chi2
    from spile.scipy.stats import dirichlet as dirichlet
    from spile.scipy.stats import expon as expon
    from spile.scipy.stats import gamma as gamma
    from spile.scipy.stats import gennorm as gennorm
    from spile.scipy.stats import geom as geom
    from spile.scipy.stats import gumbel_l as gumbel_l
    from spile.scipy.stats import gumbel_r as gumbel_r
    from spile.scipy.stats import laplace as laplace
    from spile.scipy.stats import logistic as logistic
    from spile.scipy.stats import multinomial as multinomial
    from spile.scipy.stats import multivariate_normal as multivariate_normal
    from spile.scipy.stats import nbinom as nbinom
    from spile.scipy.stats import norm as norm
    from spile.scipy.stats import pareto as pareto
    from spile.scipy.stats import poisson as poisson
    from spile.scipy.stats import t as t
    from spile.scipy.stats import truncnorm as truncnorm
    from spile.scipy.stats import uniform as uniform
    from spile.scipy.stats import vonmises as vonmises
    from spile.scipy.stats import wrapcauchy as wrapcauchy

__getattr__ = _submodule_loader(
    __name__,
    "bernoulli beta betabinom binom cauchy chi2 dirichlet expon gamma gennorm geom gumbel_l "
    "gumbel_r laplace logistic multinomial multivariate_normal nbinom norm pareto poisson t "
    "truncnorm uniform vonmises wrapcauchy",
)
