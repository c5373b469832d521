"""jax-datetime: sums and differences of times, and a search among them."""

import jax.numpy as jnp
import jax_datetime as jdt

GROUP = "arrays"


def build():
    def run(hours):
        start = jdt.to_datetime("2000-02-27T06:00")
        times = start + jdt.Timedelta(seconds=3600 * hours)
        return times, (times - start) // 3, jdt.searchsorted(times, jdt.to_datetime("2000-06-01"))

    return run, (jnp.arange(10_000),)
