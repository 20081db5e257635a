"""Several contacts between the same two bodies rebound as one does."""

from dataclasses import replace

import numpy as np
import pytest
from grains import GRAIN, MASS, RADIUS, WEIGHTLESS, after, differing, layout_with
from pytest import approx
from surfaces import as_mesh, fold

from warp_examples import dem
from warp_examples.dem.data import body_store

UP = np.array([0.0, 0.0, 1.0])


def square(side, spacing):
    """Points at z = 0, around the origin."""
    return np.column_stack([(np.indices((side, side)).reshape(2, -1).T - (side - 1) / 2) * spacing, np.zeros(side**2)])


def plate(side, spacing):
    return dem.Clump("plate", np.column_stack([square(side, spacing), np.full(side**2, RADIUS)]))


def frozen(points, radius=RADIUS):
    return dem.Spheres(points - radius * UP, radius, density=2500, frozen=True)


@pytest.mark.parametrize("restitution", [0.1, 0.6, 1.0])
@pytest.mark.parametrize("spacing", [0.2 * RADIUS, 2.1 * RADIUS])
@pytest.mark.parametrize("ground", ["plane", "mesh", "frozen spheres", "its like"])
def test_a_clump_that_lands_flat_rebounds_as_asked(device, ground, spacing, restitution):
    shape, law = plate(3, spacing), replace(GRAIN, restitution=restitution)
    bodies, walls = [dem.Clumps(shape, [1.01 * RADIUS * UP], density=2500, velocity=-UP)], []
    if ground == "frozen spheres":
        bodies.append(frozen(square(3, spacing)))
    elif ground == "its like":
        bodies.append(dem.Clumps(shape, [-RADIUS * UP], density=2500, velocity=UP))
    else:
        walls = [dem.Plane((0, 0, 0), UP) if ground == "plane" else as_mesh(fold(0, 3))]
    solver = after(0.005, dem.Scene(bodies, law, walls=walls, gravity=WEIGHTLESS), device)
    assert solver.clumps()["velocity"][0, 2] == approx(restitution, rel=0.04)


@pytest.mark.parametrize("restitution", [0.1, 0.6])
@pytest.mark.parametrize(("spheres", "spacing"), [(2, 2.1), (3, 0.2), (4, 1.0), (2, 64.0)])
def test_two_rods_that_meet_side_by_side_rebound_as_asked(device, spheres, spacing, restitution):
    """The low bits of positions repeat after about 64 radii, so the longest rod's ends seem to be in one place."""
    radius = 2.0**-8
    rod = dem.Clump("rod", [[place * spacing * radius, 0, 0, radius] for place in range(spheres)])
    rods = dem.Clumps(rod, [1.01 * radius * UP, -radius * UP], density=2500, velocity=[-UP, UP])
    solver = after(0.005, dem.Scene([rods], replace(GRAIN, restitution=restitution), gravity=WEIGHTLESS), device)
    assert solver.clumps()["velocity"][:, 2] == approx([restitution, -restitution], rel=0.04)


def test_small_clumps_share_their_damping_as_the_table_would(device, monkeypatch):
    """Clumps of one to four spheres crash together on a frozen floor. Soon after, chaos would part the runs."""
    random = np.random.default_rng(0)
    sites = random.permutation(np.indices((4, 4, 3)).reshape(3, -1).T - (1.5, 1.5, -0.5)) * 3.7 * RADIUS
    corners = 0.4 * RADIUS * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    bodies = [frozen(square(9, 1.5 * RADIUS))]
    for count, centres in enumerate(np.split(sites, 4), 1):
        shape = dem.Clump(f"of {count}", np.column_stack([corners[:count], random.uniform(0.8, 1, count) * RADIUS]))
        turns = random.normal(size=(len(centres), 4))
        bodies.append(dem.Clumps(shape, centres, density=2500, orientation=turns, velocity=-60 * centres))
    scene = dem.Scene(bodies, replace(GRAIN, restitution=0.3), gravity=WEIGHTLESS)
    directly = after(0.006, scene, device)
    monkeypatch.setattr(body_store, "_LONGEST_SMALL_CLUMP", 0)
    by_table = after(0.006, scene, device)
    assert [len(solver._engine.bodies.siblings) > 0 for solver in (directly, by_table)] == [True, False]
    assert directly.clumps()["velocity"] == approx(by_table.clumps()["velocity"], abs=1e-4)


@pytest.mark.slow
def test_a_linear_law_rebounds_from_nine_contacts_as_from_one(device):
    law, floor = dem.Hooke(2e5, 5e4, 2000.0, 0.0, 0.3), dem.Plane((0, 0, 0), UP)
    flat = dem.Clumps(plate(3, 2.1 * RADIUS), [1.01 * RADIUS * UP], density=2500, velocity=-UP)
    ratio = 2000.0 / (2 * np.sqrt(2e5 / (9 * MASS)))
    solver = after(0.002, dem.Scene([flat], law, walls=[floor], gravity=WEIGHTLESS), device)
    assert solver.clumps()["velocity"][0, 2] == approx(np.exp(-np.pi * ratio / np.sqrt(1 - ratio**2)), rel=0.04)


def ball_over(floor, speed, height=1.01 * RADIUS):
    return [dem.Spheres([height * UP], RADIUS, density=2500, velocity=-speed * UP), floor]


FLOORS = {
    "a tenth of a radius apart": frozen(square(33, 0.1 * RADIUS)),
    "half a radius apart": frozen(square(8, 0.5 * RADIUS)),
    "small ones that touch": frozen(square(16, 0.2 * RADIUS), 0.1 * RADIUS),
}


@pytest.mark.parametrize("restitution", [0.2, 0.5, 1.0])
@pytest.mark.parametrize(("floor", "speed"), [(name, 0.3) for name in FLOORS] + [("a tenth of a radius apart", 10.0)])
def test_a_sphere_rebounds_from_many_frozen_ones_as_asked_and_gains_nothing(device, floor, speed, restitution):
    scene = dem.Scene(ball_over(FLOORS[floor], speed), replace(GRAIN, restitution=restitution), gravity=WEIGHTLESS)
    rebound = after(0.003 if speed < 1 else 0.001, scene, device).snapshot()["velocity"][0, 2] / speed
    assert rebound == approx(restitution, rel=0.1) and rebound < 1.002


def test_a_lone_contact_with_a_frozen_sphere_keeps_its_whole_damper(device):
    """Its overlap is so slight that rounding would otherwise take a few percent."""
    headings = np.random.default_rng(0).normal(size=(40, 3))
    headings /= np.linalg.norm(headings, axis=1, keepdims=True)
    centres = np.arange(40)[:, None] * [0.1, 0, 0]
    balls = dem.Spheres(centres + (2 - 4e-6) * RADIUS * headings, RADIUS, density=2500, velocity=-headings)
    scene = dem.Scene([balls, frozen(centres + RADIUS * UP)], GRAIN, gravity=WEIGHTLESS)
    contacts = dem.Solver(scene, device).contacts()
    stiffness = 4 / 3 * 1e7 / (2 * (1 - 0.3**2)) * np.sqrt(RADIUS / 2 * contacts["overlap"])
    damper = -np.sqrt(5) * np.log(0.5) / np.hypot(np.pi, np.log(0.5)) * np.sqrt(MASS * stiffness)
    assert np.linalg.norm(contacts["force"], axis=1) == approx(stiffness * contacts["overlap"] + damper, rel=1e-4)


def test_a_sphere_rebounds_from_a_pocket_of_three_as_asked(device):
    angles = np.radians([0, 120, 240])
    pocket = frozen(2 / np.sqrt(3) * RADIUS * np.column_stack([np.cos(angles), np.sin(angles), np.zeros(3)]))
    balls = ball_over(pocket, 1.0, height=(np.sqrt(8 / 3) - 0.99) * RADIUS)
    solver = after(0.005, dem.Scene(balls, replace(GRAIN, friction=0.0), gravity=WEIGHTLESS), device)
    assert solver.snapshot()["velocity"][0, 2] == approx(0.5, rel=0.04)


@pytest.mark.parametrize("body", ["clump", "sphere"])
def test_both_come_to_rest(device, body):
    floor = frozen(square(10, 0.5 * RADIUS))
    bodies = ball_over(floor, 0.1)
    if body == "clump":
        bodies[0] = dem.Clumps(plate(2, RADIUS), [1.01 * RADIUS * UP], density=2500, velocity=-0.1 * UP)
    summary = after(0.12, dem.Scene(bodies, GRAIN, steps_per_frame=1000), device).summary()
    assert summary["kinetic_energy"] + summary["rotational_energy"] < 1e-10 * MASS


def test_the_layout_changes_no_bit_on_a_frozen_floor(device):
    random = np.random.default_rng(0)
    places = square(6, 2.2 * RADIUS) + 1.05 * RADIUS * UP
    balls = dem.Spheres(places, RADIUS, density=2500, velocity=random.normal(size=(36, 3)) - 2 * UP)
    scene = dem.Scene([balls, frozen(square(24, 0.7 * RADIUS))], GRAIN, gravity=-300 * UP)
    usual = after(0.006, scene, device).state()
    for layout in ({"max_list_age": 1}, {"block_rows": 32, "both_sides": True, "idle_pairs": True, "sort_cost": 1e3}):
        with layout_with(**layout):
            assert differing(usual, after(0.006, scene, device).state()) == []


def trough(degrees, **keys):
    """Two planes whose normals are this far apart, and the height at which a sphere touches both."""
    half = np.radians(degrees) / 2
    planes = [dem.Plane((0, 0, 0), (side * np.sin(half), 0, np.cos(half)), **keys) for side in (1, -1)]
    return planes, RADIUS / np.cos(half)


def rebound_from(walls, height, restitution, device):
    ball = dem.Spheres([1.001 * height * UP], RADIUS, density=2500, velocity=-UP)
    scene = dem.Scene(ball, replace(GRAIN, restitution=restitution, friction=0.0), walls=walls, gravity=WEIGHTLESS)
    return after(0.002, scene, device).snapshot()["velocity"][0, 2]


@pytest.mark.parametrize("restitution", [0.1, 0.5])
@pytest.mark.parametrize("degrees", [1, 5, 30, 60, 90])
def test_a_sphere_rebounds_from_a_trough_of_two_planes_as_asked(device, degrees, restitution):
    assert rebound_from(*trough(degrees), restitution, device) == approx(restitution, rel=0.03)


def test_walls_that_are_doubled_or_removed_take_no_share_of_the_damping(device):
    planes, height = trough(10)
    gone = trough(4, motion=[dem.Motion(0.0, removed=True)])[0]
    assert rebound_from([*planes, planes[0], *gone], height, 0.3, device) == approx(0.3, rel=0.03)


def test_a_sphere_rebounds_from_between_two_rollers_as_asked(device):
    rollers = [dem.Cylinder((x, 0, 0), (0, 1, 0), 0.05, inside=False) for x in (-0.01, 0.01)]
    assert rebound_from(rollers, np.sqrt((0.05 + RADIUS) ** 2 - 0.01**2), 0.3, device) == approx(0.3, rel=0.03)
