"""Coordax: functions mapped over the named axes of fields."""

import coordax as cx
import jax.numpy as jnp
import numpy as np

GROUP = "arrays"


def build():
    def run(a, b):
        x, y = cx.field(a, "time", "place"), cx.field(b, "place")
        spectrum = cx.cmap(lambda series: abs(jnp.fft.rfft(series)))((x * y).untag("time")).tag("mode")
        return spectrum.unwrap("mode", "place")

    rng = np.random.default_rng(0)
    return run, (rng.normal(size=(128, 64)).astype(np.float32), rng.normal(size=64).astype(np.float32))
