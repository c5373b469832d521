"""Special functions."""

from spile.nn import logsumexp
from spile.scipy.special._normal import erf, erfc, erfinv, expit, logit, ndtr

__all__ = ["erf", "erfc", "erfinv", "expit", "logit", "logsumexp", "ndtr"]
