"""FDTDX: a plane wave in a periodic box of glass."""

import fdtdx
import jax
import jax.numpy as jnp

GROUP = "arrays"
RTOL = 1e-3


def build():
    key = jax.random.PRNGKey(0)
    config = fdtdx.SimulationConfig(
        time=10e-15, grid=fdtdx.UniformGrid(spacing=100e-9), backend="cpu", dtype=jnp.float32
    )
    volume = fdtdx.SimulationVolume(
        partial_real_shape=(2e-6, 2e-6, 3e-6), material=fdtdx.Material(permittivity=2.0)
    )
    walls, constraints = fdtdx.boundary_objects_from_config(
        fdtdx.BoundaryConfig.from_uniform_bound(boundary_type="periodic"), volume
    )
    wave = fdtdx.WaveCharacter(wavelength=1.55e-6)
    source = fdtdx.UniformPlaneSource(
        partial_grid_shape=(None, None, 1),
        wave_character=wave,
        direction="+",
        fixed_E_polarization_vector=(1, 0, 0),
    )
    constraints = [*constraints, source.place_at_center(volume)]
    objects, arrays, params, config, _ = fdtdx.place_objects(
        [volume, source, *walls.values()], config, constraints, key
    )
    arrays, objects, _ = fdtdx.apply_params(arrays, objects, params, key)

    def run(key):
        end = fdtdx.run_fdtd(arrays, objects, config, key)[1]
        return getattr(end, "fields", end).E

    return run, (key,)
