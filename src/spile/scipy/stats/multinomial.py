"""How `n` trials fall on outcomes with the probabilities `p`."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.base.source import explain
from spile._impl.trace.core import Value
from spile.numpy._operands import promote_inexact
from spile.scipy import special
from spile.scipy.stats._family import exp_of, impossible

__all__ = ["logpmf", "pmf"]


def logpmf(x: Value, n: Value, p: Value) -> Value:
    """The logarithm of the probability of the integer counts along the last axis of `x`."""
    if not jnp.issubdtype(jnp.result_type(x, n), jnp.integer):
        raise ValueError(explain("x and n must be of integer type.", "Convert them with astype."))
    (p,) = promote_inexact("multinomial.logpmf", p)
    x, n = jnp.asarray(x), jnp.asarray(n)
    counts, trials = x.astype(p.dtype), n.astype(p.dtype)
    terms = special.xlogy(counts, p) - special.gammaln(counts + 1)
    return impossible(x.sum(-1) != n, special.gammaln(trials + 1) + terms.sum(-1))


pmf = exp_of(logpmf)
