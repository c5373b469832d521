"""Heats a crystal of 256 atoms until it melts, in one compiled loop that reports as it runs.

The forces are the gradient of the energy. Ctrl-C stops the run, and what it recorded is plotted.
Usage: python demo.py [steps]
"""

import contextlib
import importlib.util
import sys

import numpy as np

import spile as jax
import spile.numpy as jnp
from spile import lax, random, watch

CELLS, SPACING, TIME_STEP, FRICTION = 4, 1.62, 0.004, 1.0
BOX = CELLS * SPACING
COLD, HOT, REPORTS = 0.2, 2.2, 10


def energy(positions):
    """Lennard-Jones pairs in a periodic box, in units of the potential's own length and depth."""
    delta = positions[:, None] - positions
    delta -= BOX * jnp.round(delta / BOX)
    distance2 = jnp.where(jnp.eye(len(positions), dtype=bool), 1e6, jnp.sum(delta**2, axis=-1))
    inverse6 = distance2**-3
    return 2 * jnp.sum(inverse6**2 - inverse6)


def order(positions):
    """1 for the perfect lattice, and 0 for a liquid."""
    return jnp.abs(jnp.exp(4j * np.pi / SPACING * positions).mean(0)).mean()


def simulate(key, positions, steps):
    def step(i, state):
        positions, velocities = state
        temperature = COLD + (HOT - COLD) * i / steps
        potential, slope = jax.value_and_grad(energy)(positions)
        kick = random.normal(random.fold_in(key, i), positions.shape)
        velocities += jnp.sqrt(2 * FRICTION * temperature * TIME_STEP) * kick
        velocities -= TIME_STEP * (slope + FRICTION * velocities)
        watch.record("temperature", jnp.mean(velocities**2), every=10)
        watch.record("energy per atom", potential / len(positions), every=10)
        crystalline = watch.record("order", order(positions), every=10)
        text = "\rtemperature {:.2f}   order {:.2f}" + " " * 60
        lax.cond(
            i % max(steps // REPORTS, 1) == 0,
            lambda: jax.debug.print(text, temperature, crystalline),
            lambda: None,
        )
        return positions + TIME_STEP * velocities, velocities

    return lax.fori_loop(0, steps, step, (positions, jnp.zeros_like(positions)))[0]


def main(steps=20_000):
    corners = np.indices((CELLS,) * 3).reshape(3, -1).T
    faces = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]) / 2
    lattice = SPACING * (corners[:, None] + faces).reshape(-1, 3)
    with watch.recording() as log, watch.progress(), contextlib.suppress(KeyboardInterrupt):
        jax.jit(simulate, static_argnums=2)(random.key(0), lattice, steps)
    if not log:
        return
    print(f"The order fell from 1.00 to {log['order'][-1]:.2f}.")
    if importlib.util.find_spec("matplotlib"):
        log.plot("melting.png")
        print("The plot is in melting.png.")
    else:
        print("Install matplotlib to get a plot of the run.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
