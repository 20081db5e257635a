"""The cohesive law meets meshes with particle centres, as it meets planes."""

from dataclasses import replace

import numpy as np
import pytest
from grains import WEIGHTLESS, differing, layout_with, stepped
from pytest import approx
from surfaces import as_mesh, cone, distances, fold, split

from warp_examples import dem
from warp_examples.errors import SimulationError

pytestmark = pytest.mark.filterwarnings("ignore:under the cohesive law")

LAW, MASS = dem.Cohesive(), 1 / 64
ESCAPE_SPEED = LAW.reach * np.sqrt(LAW.stiffness / MASS)


def balls(position, **options):
    return dem.Spheres(np.reshape(position, (-1, 3)), 0.1, mass=MASS, **options)


def test_a_mesh_holds_a_centre_where_a_plane_does(device):
    floor = as_mesh(fold(0, 3, size=1.0), name="floor")
    with pytest.warns(UserWarning, match="presses it through"):
        scene = dem.Scene(balls([[0, 0, 0.02], [0.4, 0.1, 0.3]]), LAW, walls=[floor])
    solver = stepped(scene, device, 30)
    assert solver.snapshot()["position"][:, 2] == approx([-9.81 * MASS / LAW.stiffness] * 2, rel=1e-3)
    assert solver.summary()["wall_forces"]["floor"] == approx([0, 0, -2 * 9.81 * MASS], abs=1e-4)


@pytest.mark.parametrize("surface", [fold(90, 3, size=1.0), fold(-60, 1, size=1.0), cone(45, 24, size=1.0)])
def test_each_wall_pulls_towards_its_nearest_point(device, surface):
    random = np.random.default_rng(0)
    surface, points = split(surface, random), random.normal(size=(40, 3)) * 0.6 * LAW.reach
    shifts = 3.0 * np.arange(len(points))[:, None] * [1, 0, 0]
    walls = [as_mesh(surface + shift) for shift in shifts]
    summary = dem.Solver(dem.Scene(balls(points + shifts), LAW, walls=walls, gravity=WEIGHTLESS), device).summary()
    nearest = np.array([distances(surface, point).min() for point in points])
    expected = np.where(nearest < LAW.reach, LAW.stiffness * nearest, 0)
    assert np.linalg.norm(list(summary["wall_forces"].values()), axis=1) == approx(expected, abs=0.01)


def test_a_baffle_stops_a_particle_that_slides_on_another_mesh(device):
    floor = fold(0, 2, size=1.0)
    walls = [as_mesh(floor), as_mesh(floor[:, :, ::-1] + [0.3, 0, 0])]
    scene = dem.Scene(balls([0, 0, 0], velocity=[1, 0, 0]), replace(LAW, drag=0.0), walls=walls)
    assert stepped(scene, device, 40).snapshot()["position"][0] == approx([0.3, 0, 0], abs=1e-4)


@pytest.mark.parametrize("speed", [0.2 * ESCAPE_SPEED, 300 * ESCAPE_SPEED])
def test_a_particle_too_fast_to_hold_stops_the_run(device, speed):
    """With no damper, the pull gives back all that it took, so any speed is too fast."""
    sheet = as_mesh(fold(0, 2, size=1.0), name="sheet")
    ball = balls([0, 0, 0.05], velocity=[0, 0, -speed])
    scene = dem.Scene(ball, replace(LAW, damping=0.0), walls=[sheet], gravity=WEIGHTLESS, dt=2e-5)
    with pytest.raises(SimulationError, match="particle 0 has passed through the mesh of 'sheet'"):
        stepped(scene, device, 30).summary()


def test_the_skin_changes_no_bit(device):
    sites = (np.indices((4, 4, 2)).reshape(3, -1).T - [1.5, 1.5, -1.2]) * 0.2
    walls = [as_mesh(cone(15, 12, size=2.0), angular_velocity=(0, 0, 1)), as_mesh(fold(0, 2, size=2.0) + [0, 0, 0.05])]
    states = []
    for skin in (0.1, 2.0):
        with layout_with(thickest_skin=skin):
            states.append(stepped(dem.Scene(balls(sites), LAW, walls=walls), device, 25).state())
    assert states[0]["position"][:, 2].min() == approx(0.05, abs=LAW.reach)
    assert differing(*states) == []
