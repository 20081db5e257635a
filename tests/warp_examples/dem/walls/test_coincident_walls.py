"""Walls that lie in one surface give one contact, and the one that moves acts."""

from itertools import permutations

import numpy as np
import pytest
import trimesh
from grains import GRAIN, RADIUS, WEIGHT, after, grains
from pytest import approx
from surfaces import as_mesh, fold

from warp_examples import dem
from warp_examples.errors import SimulationError

UP = np.array([0.0, 0.0, 1.0])
BELT = {"name": "belt", "surface_velocity": (0.7, 0, 0)}
ROLLING_SPEED = 2 / 7 * 0.7


def flat(shape, size=1.0, height=0.0, **keys):
    if shape == "plane":
        return dem.Plane(height * UP, UP, **keys)
    if shape == "cylinder":
        return dem.Cylinder(0.5 * UP, (1, 0, 0), 0.5, **keys)
    if shape == "solid":
        return as_mesh(
            np.array(trimesh.creation.box((2 * size, 2 * size, 0.1)).triangles) + (height - 0.05) * UP, **keys
        )
    return as_mesh(fold(0, size=size) + height * UP, **keys)


def resting(walls, device, seconds=0.15):
    return after(seconds, dem.Scene(grains(RADIUS * UP), GRAIN, walls=list(walls)), device)


@pytest.mark.parametrize(
    ("floor", "belt"),
    [(floor, belt) for floor in ("plane", "mesh") for belt in ("plane", "mesh", "solid")] + [("cylinder", "cylinder")],
)
def test_a_belt_set_into_a_floor_carries_a_sphere_in_either_order(device, floor, belt):
    for walls in permutations([flat(floor, name="floor"), flat(belt, 0.5, **BELT)]):
        solver = resting(walls, device)
        assert solver.snapshot()["velocity"][0] == approx([ROLLING_SPEED, 0, 0], abs=0.002)
        forces = solver.summary()["wall_forces"]
        assert (forces["belt"][2], forces["floor"][2]) == approx((-WEIGHT, 0), abs=0.01 * WEIGHT)


def test_a_belt_with_its_own_values_acts_while_a_stage_halts_it(device):
    stages = [dem.Motion(0.02, surface_velocity=(0.7, 0, 0))]
    solver = resting([flat("plane"), flat("mesh", 0.5, contact={"friction": 0.9}, motion=stages)], device)
    assert solver.snapshot()["velocity"][0, 0] == approx(ROLLING_SPEED, abs=0.002)


def test_of_walls_that_are_alike_the_one_that_wears_acts(device):
    solver = resting([flat("plane"), flat("mesh", 0.5, name="bin", wear=1e-12)], device)
    assert solver.summary()["wall_forces"]["bin"][2] == approx(-WEIGHT, rel=0.01)


@pytest.mark.parametrize(("floor", "height"), [("plane", -1e-4), ("mesh", -1e-6)])
def test_a_belt_that_rounding_has_put_under_the_floor_still_acts(device, floor, height):
    solver = resting([flat(floor), flat("mesh", 0.5, height=height, **BELT)], device)
    assert solver.snapshot()["velocity"][0, 0] == approx(ROLLING_SPEED, abs=0.002)


@pytest.mark.parametrize("floor", ["plane", "mesh"])
def test_a_sphere_leaves_a_belt_for_the_floor_without_a_bump(device, floor):
    solver = resting([flat(floor, name="floor"), flat("solid", 0.02, **BELT)], device, seconds=0.1)
    for _ in range(40):
        solver.run(seconds=0.002)
        assert abs(solver.snapshot()["velocity"][0, 2]) < 1e-3
    assert solver.summary()["wall_forces"]["floor"][2] == approx(-WEIGHT, rel=0.02)


def test_a_plate_that_a_program_sets_turning_acts(device):
    solver = resting([flat("plane"), flat("mesh", 0.5, name="plate", center=(0, 0.3, 0))], device, seconds=0.02)
    solver.walls["plate"].angular_velocity = (0, 0, 1)
    solver.run(seconds=0.05)
    assert solver.snapshot()["velocity"][0, 0] == approx(2 / 7 * 0.3, rel=0.02)


@pytest.mark.parametrize("shapes", [("plane", "plane"), ("plane", "mesh"), ("mesh", "mesh")], ids="+".join)
def test_walls_that_are_alike_give_one_contact(device, shapes):
    heights = [resting(map(flat, used), device).snapshot()["position"][0, 2] for used in (shapes, ["plane"])]
    assert RADIUS - heights[0] == approx(RADIUS - heights[1], rel=0.001)


@pytest.mark.parametrize("shapes", [("plane", "plane"), ("plane", "mesh"), ("mesh", "mesh")], ids="+".join)
@pytest.mark.parametrize(
    ("first", "second"),
    [({}, {"contact": {"friction": 0.1}}), ({"surface_velocity": (1, 0, 0)}, {"velocity": (0, 1, 0)})],
    ids=["values", "motion"],
)
def test_any_other_tie_stops_the_run(device, shapes, first, second):
    with pytest.raises(SimulationError, match="walls 'one' and 'other' where they lie in one surface"):
        resting([flat(shapes[0], name="one", **first), flat(shapes[1], 0.5, name="other", **second)], device)


@pytest.mark.parametrize("belt", ["plane", "mesh"])
@pytest.mark.slow
def test_a_sticky_belt_in_a_dry_floor_holds_as_it_does_alone(device, belt):
    law, floor = dem.Hertz(1e6, 0.3, 0.9, 0.0, surface_energy=2.0), flat("plane", contact={"surface_energy": 0.0})
    ball = grains(1.01 * RADIUS * UP, velocity=-0.2 * UP)
    alone, set_in = (
        after(0.01, dem.Scene(ball, law, walls=walls, gravity=(0, 0, 0)), device).snapshot()["velocity"][0, 2]
        for walls in ([flat(belt, **BELT)], [floor, flat(belt, **BELT)])
    )
    assert set_in == approx(alone, rel=1e-3) and alone < 0.15


def test_a_plane_that_comes_to_lie_in_the_floor_gives_one_contact_with_it(device):
    stages = [dem.Motion(0.01, surface_velocity=(0.7, 0, 0))]
    scene = dem.Scene(
        grains(RADIUS * UP),
        GRAIN,
        walls=[flat("plane"), flat("plane", height=-0.001, velocity=0.1 * UP, motion=stages)],
        dt=2e-5,
    )
    assert after(0.15, scene, device).snapshot()["velocity"][0, 0] == approx(ROLLING_SPEED, abs=0.002)


def test_belts_that_adjoin_are_no_tie(device):
    slow = as_mesh(fold(0, size=0.1) - [0.1, 0, 0], surface_velocity=(0.3, 0, 0))
    fast = as_mesh(fold(0, size=0.1) + [0.1, 0, 0], surface_velocity=(0.7, 0, 0))
    solver = after(0.4, dem.Scene(grains([-0.005, 0, RADIUS]), GRAIN, walls=[slow, fast]), device)
    assert solver.snapshot()["velocity"][0, 0] == approx(ROLLING_SPEED, abs=0.002)


@pytest.mark.parametrize("by", ["the scene", "a program", "a program, before a save"])
def test_a_plane_that_turns_into_the_floor_adds_no_contact(device, by, tmp_path):
    turning = {"angular_velocity": (0, -2, 0), "motion": [dem.Motion(0.1)]} if by == "the scene" else {}
    walls = [flat("plane"), dem.Plane((0, 0, 0), (np.sin(0.2), 0, np.cos(0.2)), name="flap", **turning)]
    solver = dem.Solver(dem.Scene(grains(0.06 * UP), GRAIN, walls=walls, dt=2e-5), device)
    if by != "the scene":
        solver.walls["flap"].angular_velocity = (0, -2, 0)
        solver.run(seconds=0.1)
        solver.walls["flap"].angular_velocity = (0, 0, 0)
    if by == "a program, before a save":
        solver.save(tmp_path / "state.npz")
        solver = dem.Solver(dem.read_state(tmp_path / "state.npz"), device)
    solver.run(seconds=0.6 - solver.time)
    assert solver.contacts()["overlap"] == approx(resting([flat("plane")], device).contacts()["overlap"], rel=0.01)


def test_a_cylinder_that_swings_round_into_another_adds_no_contact(device):
    swing = {"center": (0, 0, 0.6), "angular_velocity": (10 * np.pi, 0, 0), "motion": [dem.Motion(0.1)]}
    walls = [flat("cylinder"), dem.Cylinder((0, 0, 0.7), (1, 0, 0), 0.5, **swing)]
    solver = after(0.9, dem.Scene(grains(0.35 * UP), GRAIN, walls=walls, dt=2e-5, max_overlap=1.0), device)
    assert len(solver.contacts()["wall"]) == 1
