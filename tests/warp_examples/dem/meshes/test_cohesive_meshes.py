"""The cohesive law meets meshes with particle centres, as it meets planes."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh
from grains import WEIGHTLESS, after, differing, layout_with, stepped
from pytest import approx
from surfaces import as_mesh, cone, fold, split, turned

from warp_examples import dem
from warp_examples.dem.io.reading import restore_scene
from warp_examples.errors import SimulationError

pytestmark = pytest.mark.slow

LAW, MASS = dem.Cohesive(), 1 / 64
UP = np.array([0.0, 0.0, 1.0])


def balls(position, **options):
    return dem.Spheres(np.reshape(position, (-1, 3)), 0.1, mass=MASS, **options)


def test_a_mesh_holds_a_centre_where_a_plane_does(device):
    floor = as_mesh(fold(0, 3, size=1.0), name="floor")
    scene = dem.Scene(balls([[0, 0, 0.02], [0.4, 0.1, 0.3]]), LAW, walls=[floor])
    solver = stepped(scene, device, 30)
    assert solver.snapshot()["position"][:, 2] == approx([-9.81 * MASS / LAW.stiffness] * 2, rel=1e-3)
    assert solver.summary()["wall_forces"]["floor"] == approx([0, 0, -2 * 9.81 * MASS], abs=1e-4)


@pytest.mark.parametrize("height", [-0.007, 0.0, 0.005, 0.05])
def test_a_load_beyond_the_reach_rests_as_on_a_plane(device, height):
    ball = dem.Spheres([[0, 0, height]], 0.1, mass=7.0)
    on_plane, on_mesh = (
        after(1.0, dem.Scene(ball, LAW, walls=[floor]), device).snapshot()["position"]
        for floor in (dem.Plane((0, 0, 0), UP), as_mesh(fold(0, 3, size=1.0)))
    )
    assert on_mesh == approx(on_plane, abs=1e-5)


@pytest.mark.parametrize("reach", [0.0, LAW.reach])
def test_a_box_of_any_triangles_throws_particles_back_as_planes_do(device, reach):
    """The particles never meet each other, since each has its own run."""
    random, law = np.random.default_rng(1), replace(LAW, reach=reach, damping=0.5, drag=0.0)
    turn = turned(random)
    box = split(split(np.array(trimesh.creation.box((0.6, 0.6, 0.6)).triangles), random), random) @ turn.T
    planes = [dem.Plane(-0.3 * side * axis, side * axis) for axis in turn.T for side in (1, -1)]
    for heading in [[1, 1, 1], [1, 1, 0], *random.normal(size=(4, 3))]:
        ball = balls([0, 0, 0], velocity=25 * turn @ heading / np.linalg.norm(heading))
        flat, meshed = (after(0.1, dem.Scene(ball, law, walls=walls), device) for walls in (planes, [as_mesh(box)]))
        assert meshed.snapshot()["position"] == approx(flat.snapshot()["position"], abs=1e-3)
        assert meshed.summary()["largest_overlap"] > 0.1


@pytest.mark.parametrize("is_one_mesh", [False, True])
def test_a_baffle_stops_a_particle_that_slides_on_the_floor(device, is_one_mesh):
    floor = fold(0, 2, size=1.0)
    parts = [floor, floor[:, :, ::-1] + [0.3, 0, 1.0]]
    walls = [as_mesh(np.concatenate(parts))] if is_one_mesh else [as_mesh(part) for part in parts]
    scene = dem.Scene(balls([0, 0, 0], velocity=[1, 0, 0]), replace(LAW, drag=0.0), walls=walls)
    assert stepped(scene, device, 40).snapshot()["position"][0] == approx([0.3, 0, 0], abs=1e-4)


def test_a_particle_slides_over_a_seam_between_meshes_and_off_the_far_edge(device):
    halves = [as_mesh(fold(0, 2, size=0.5) + [shift, 0, 0]) for shift in (0, 1)]
    ball, law = dem.Spheres([[0, 0.1, -0.0085]], 0.1, mass=7.0, velocity=[2, 0, 0]), replace(LAW, drag=0.0)
    solver = after(0.7, dem.Scene(ball, law, walls=halves), device)
    assert solver.snapshot()["velocity"][0, 0] == approx(2, rel=1e-3)
    solver.run(seconds=0.5)
    assert solver.snapshot()["position"][0, 2] < -0.5


@pytest.mark.parametrize(("speed", "wall_speed"), [(100, 0), (1600, 0), (0, 1600)])
def test_a_particle_too_fast_to_hold_stops_the_run(device, speed, wall_speed):
    sheet = as_mesh(fold(0, 2, size=1.0), name="sheet", velocity=wall_speed * UP)
    scene = dem.Scene(balls([0, 0, 0.05], velocity=-speed * UP), LAW, walls=[sheet], gravity=WEIGHTLESS, dt=2e-5)
    with pytest.raises(SimulationError, match=r"particle 0 (has passed through the mesh of|overlaps the wall) 'sheet'"):
        stepped(scene, device, 30).summary()


def test_a_resume_remembers_which_side_a_deep_centre_came_from(device):
    wall = as_mesh(fold(0, 2, size=1.0)[:, :, ::-1])
    scene = dem.Scene(balls([0.02, 0, 0], velocity=[-40, 0, 0]), LAW, walls=[wall], gravity=WEIGHTLESS, dt=2e-5)
    unbroken = after(0.002, scene, device)
    assert unbroken.snapshot()["position"][0, 0] < -3 * LAW.reach
    resumed = dem.Solver(restore_scene(unbroken.state()), device)
    for solver in (unbroken, resumed):
        solver.run(seconds=0.01)
    assert resumed.snapshot()["position"][0, 0] > 0.05
    assert differing(unbroken.state(), resumed.state()) == []


def test_the_skin_changes_no_bit(device):
    sites = (np.indices((4, 4, 2)).reshape(3, -1).T - [1.5, 1.5, -1.2]) * 0.2
    walls = [as_mesh(cone(15, 12, size=2.0), angular_velocity=(0, 0, 1)), as_mesh(fold(0, 2, size=2.0) + [0, 0, 0.05])]
    states = []
    for skin in (0.1, 2.0):
        with layout_with(thickest_skin=skin):
            states.append(stepped(dem.Scene(balls(sites), LAW, walls=walls), device, 25).state())
    assert states[0]["position"][:, 2].min() == approx(0.05, abs=LAW.reach)
    assert differing(*states) == []
