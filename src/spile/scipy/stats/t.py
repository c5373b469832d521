"""Student's distribution with `df` degrees of freedom."""

from __future__ import annotations

import spile.numpy as jnp
from spile._impl.trace.core import Value
from spile.scipy import special
from spile.scipy.stats._family import exp_of, log_density

__all__ = ["logpdf", "pdf"]


@log_density
def logpdf(x: Value, df: Value) -> Value:
    return -(df + 1) / 2 * jnp.log1p(x * x / df) - jnp.log(df) / 2 - special.betaln(df / 2, 0.5)


pdf = exp_of(logpdf)
