"""Each world against a solver of its own, in scenes that cover every part of DEM."""

from dataclasses import replace

import numpy as np
import pytest
import reference_runs
import warp as wp
from grains import assert_alike

from warp_examples import dem

pytestmark = pytest.mark.slow
IN_CI = ("belt_and_servo", "fed", "clumps")


def varied(name):
    """Three scenes that differ in their gravity, their seeds and their time steps."""
    scene = reference_runs.SCENES[name]()
    dt, gravity = scene.resolved().dt, np.array(scene.gravity)
    return [scene, replace(scene, gravity=1.2 * gravity, seed=5), replace(scene, dt=0.9 * dt)]


@pytest.mark.filterwarnings("ignore:the source")
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in IN_CI else pytest.mark.exhaustive) for name in reference_runs.SCENES],
)
def test_a_world_has_the_bits_of_its_own_solver_before_and_after_resets(name, device):
    scenes = varied(name)
    worlds = dem.Worlds(scenes, device, threads=2)
    part = 300.5 * worlds[0].dt

    def alone(number, parts):
        solver = dem.Solver(scenes[number], device)
        for _ in range(parts):
            solver.run(part)
        solver.step()
        return solver

    worlds.run(part)
    worlds.run(part)
    halfway = worlds.mark()
    worlds.run(part)
    worlds.reset(wp.array([False, True, False], dtype=wp.bool, device=device))
    worlds.reset([True, False, False], halfway)
    worlds.run(part)
    worlds.step()
    for number, parts in enumerate([3, 1, 4]):
        assert_alike(worlds[number], alone(number, parts))
    assert worlds.faults == {} and len(worlds[2].contacts()["force"]) > 5
