"""Dinosaur: 20 steps of the shallow water equations on a sphere, at T21."""

import numpy as np
from dinosaur import (
    coordinate_systems,
    layer_coordinates,
    scales,
    shallow_water,
    spherical_harmonic,
    time_integration,
    units,
)

GROUP = "arrays"
RTOL = 1e-3


def build():
    grid = spherical_harmonic.Grid.T21()
    coords = coordinate_systems.CoordinateSystem(grid, layer_coordinates.LayerCoordinates(1))
    specs = units.SimUnits.from_si()
    equations = shallow_water.ShallowWaterEquations(coords, specs, None, np.array([0.1]), np.array([1.0]))
    step = time_integration.imex_rk_sil3(equations, 0.01)
    lon, sin_lat = grid.nodal_mesh
    bump = grid.to_modal(0.1 * np.cos(3 * lon) * (1 - sin_lat**2) ** 2)[None]

    def run(start):
        end = time_integration.repeated(step, 20)(shallow_water.State(start, 0 * start, 0.1 * start))
        return grid.to_nodal(end.vorticity), grid.to_nodal(end.potential)

    return run, (bump,)
