"""Walls that are bodies, against mechanics."""

from dataclasses import replace

import numpy as np
import pytest
from grains import DOWN, GRAIN, MASS, RADIUS, WEIGHTLESS, after, differing, grains, layout_with, stepped
from scipy.integrate import solve_ivp
from scipy.special import ellipk
from surfaces import brick

from warp_examples import dem
from warp_examples.errors import SimulationError

FAR_AWAY = grains([50, 50, 50], frozen=True)
SIZE = np.array([0.03, 0.02, 0.01])


def block(shape, middle=(0, 0, 0), **keys):
    low, high = middle - SIZE / 2, middle + SIZE / 2
    if shape == "box":
        return dem.BoxWall(middle, SIZE, inside=False, name="it", **keys)
    return dem.Mesh(*brick(low, high), name="it", **keys)


def tensor_of(mass):
    return mass / 12 * np.diag((SIZE**2).sum() - SIZE**2)


def alone(*walls, gravity=DOWN, dt=2e-5, law=GRAIN):
    return dem.Scene(FAR_AWAY, law, walls=walls, gravity=gravity, dt=dt, steps_per_frame=500)


def floor(**keys):
    return dem.Plane((0, 0, 0), (0, 0, 1), name="floor", **keys)


def hail(shape, seed=0, **keys):
    """Grains that fly at a spinning block from all sides."""
    random = np.random.default_rng(seed)
    sites = (np.indices((7, 7, 7)).reshape(3, -1).T - 3) * 0.0115
    sites = sites[np.linalg.norm(sites, axis=1) > 0.025]
    velocity = -20 * sites + random.normal(0, 0.2, sites.shape) + (0.2, 0, 0.1)
    spheres = grains(sites, velocity=velocity, spin=random.normal(0, 30, sites.shape))
    wall = block(shape, velocity=(0.3, -0.2, 0.1), angular_velocity=(5, 30, -20), **{"body": dem.Body(0.03)} | keys)
    law = replace(GRAIN, rolling_friction=0.1)
    return dem.Scene(spheres, law, walls=[wall], gravity=WEIGHTLESS, steps_per_frame=333)


def momenta(solver, center_of_mass=(0, 0, 0)):
    """The momentum and the angular momentum of all, and of the block alone."""
    rows, wall = solver.snapshot(), solver.walls["it"]
    turn = wall.transform[:3, :3]
    offset = turn @ center_of_mass
    own = 0.03 * (wall.velocity + np.cross(wall.angular_velocity, offset))
    own = np.array([own, turn @ tensor_of(0.03) @ turn.T @ wall.angular_velocity + np.cross(wall.center + offset, own)])
    linear = MASS * rows["velocity"].astype(float)
    angular = np.cross(rows["position"], linear) + 0.4 * MASS * RADIUS**2 * rows["spin"].astype(float)
    return own + [linear.sum(axis=0), angular.sum(axis=0)], own


@pytest.mark.parametrize(("shape", "offset"), [("mesh", (0, 0, 0)), ("box", (0.004, -0.003, 0.002))])
def test_a_body_and_its_grains_conserve_momentum_and_angular_momentum(device, shape, offset):
    solver = dem.Solver(hail(shape, body=dem.Body(0.03, center_of_mass=offset), center=(0, 0, 0)), device)
    before, own_before = momenta(solver, offset)
    solver.run(seconds=0.04)
    now, own = momenta(solver, offset)
    exchanged = np.linalg.norm(own - own_before, axis=1)
    assert (exchanged > 0.25 * np.linalg.norm(own_before, axis=1)).all()
    assert (np.linalg.norm(now - before, axis=1) < 1e-5 * np.linalg.norm(before, axis=1)).all()


def test_a_lone_body_tumbles_as_eulers_equations_say(device):
    moments, spin = np.diag(tensor_of(1.0)), np.array([0.5, 60, 0.5])  # near the middle axis, which is unstable

    def rates(_time, state):
        own_spin, turn = state[:3], state[3:].reshape(3, 3)
        return [*np.cross(moments * own_spin, own_spin) / moments, *(turn @ np.cross(own_spin, np.eye(3)).T).ravel()]

    end = solve_ivp(rates, (0, 0.3), [*spin, *np.eye(3).ravel()], rtol=1e-11, atol=1e-12).y[:, -1]
    assert end[1] < -30, "it has flipped"
    body = block("mesh", body=dem.Body(density=900), angular_velocity=spin, velocity=(1, 0, 2))
    wall = after(0.3, alone(body), device).walls["it"]
    turn = end[3:].reshape(3, 3)
    assert wall.transform[:3, :3] == pytest.approx(turn, abs=1e-4)
    assert wall.angular_velocity == pytest.approx(turn @ end[:3], abs=2e-3)
    assert wall.center == pytest.approx((0.3, 0, 0.6 - 9.81 * 0.3**2 / 2), abs=1e-7)
    assert wall.velocity == pytest.approx((1, 0, 2 - 9.81 * 0.3), abs=1e-6)


@pytest.mark.parametrize(("ratio", "modulus"), [(1, 1e7), (3, 2e11)])
def test_a_free_sphere_wall_takes_an_impact_as_a_particle_does(device, ratio, modulus):
    law, radius, spin = replace(GRAIN, youngs_modulus=modulus), ratio * RADIUS, (10, -20, 30)
    start, velocity = (RADIUS + radius + 1e-5) * np.array([0.8, 0.6, 0]), (-1, 0, 0.2)
    pair = dem.Spheres(
        [start, [0, 0, 0]], [RADIUS, radius], density=2500, velocity=[velocity, [0, 0, 0]], spin=[[0, 0, 0], spin]
    )
    dt = dem.Scene(pair, law).dt / 4
    expected = after(3000 * dt, dem.Scene(pair, law, gravity=WEIGHTLESS, dt=dt), device).snapshot()
    ball = dem.SphereWall(
        (0, 0, 0), radius, inside=False, body=dem.Body(density=2500), angular_velocity=spin, name="it"
    )
    solver = after(
        3000 * dt, dem.Scene(grains(start, velocity=velocity), law, walls=[ball], gravity=WEIGHTLESS, dt=dt), device
    )
    rows, wall = solver.snapshot(), solver.walls["it"]
    assert abs(expected["velocity"][0, 0] + 1) > 0.4
    assert np.array([rows["velocity"][0], wall.velocity]) == pytest.approx(expected["velocity"], abs=1e-4)
    assert np.array([rows["spin"][0], wall.angular_velocity]) == pytest.approx(expected["spin"], abs=0.05)


def test_a_hinged_body_swings_with_a_pendulums_period(device):
    arm = 0.05
    period = 4 * np.sqrt((tensor_of(1.0)[1, 1] + arm**2) / (9.81 * arm)) * ellipk(0.5)  # from the horizontal
    flap = block("mesh", middle=np.array([arm, 0, 0]), center=(0, 0, 0), body=dem.Body(1.0, free=["ry"]))
    wall = after(period / 4, alone(flap, dt=period / 20_000), device).walls["it"]
    assert wall.transform[:3, :3] @ [1, 0, 0] == pytest.approx((0, 0, -1), abs=1e-6)
    assert wall.center == (0, 0, 0)


def test_driven_axes_follow_the_motion_while_free_ones_feel_the_loads(device):
    body = dem.Body(2.0, free=["z", "rx"], force=(7, 0, 30), torque=(1e-3, 0, 5))
    stages = [dem.Motion(0.02, velocity=(0, 1, 0)), dem.Motion(0.03, velocity=(0, 0, -2))]
    solver = after(0.025, alone(block("mesh", body=body, velocity=(1, 0, 0), motion=stages)), device)
    wall, rising = solver.walls["it"], 15 - 9.81
    assert wall.center == pytest.approx((0.02, 0.005, rising * 0.025**2 / 2))
    assert wall.angular_velocity == pytest.approx((1e-3 * 0.025 / tensor_of(2.0)[0, 0], 0, 0))
    wall.velocity = (3, 0, 0)
    assert wall.velocity == pytest.approx((3, 0, rising * 0.025)), "a zero leaves the one free direction alone"
    solver.run(seconds=0.015)
    assert wall.velocity == pytest.approx((0, 0, -2 + rising * 0.01), abs=1e-4), "a stage launches it"
    wall.angular_velocity = (0, 0, 0)
    assert wall.angular_velocity == pytest.approx((0, 0, 0), abs=1e-9)


def test_a_bodys_driven_axes_oscillate_as_a_driven_wall_does(device):
    shake = [dem.Motion(0.001, oscillation={"frequency": 300, "amplitude": (0.01, 0, 0), "angle": (0, 0.3, 0)})]
    free, driven = (
        after(
            0.0123, alone(block("mesh", motion=shake, center=(0, 0, 0), body=body), gravity=WEIGHTLESS), device
        ).walls["it"]
        for body in (dem.Body(1.0, free=["z"]), None)
    )
    assert free.transform == pytest.approx(driven.transform, abs=1e-12)
    assert free.velocity + free.angular_velocity == pytest.approx(driven.velocity + driven.angular_velocity)


def test_a_free_sheet_that_lies_on_a_plane_gets_the_grains_loads_in_time(device):
    corners = [[x, y, 0] for x in (-0.02, 0.02) for y in (-0.02, 0.02)]
    sheet = dem.Mesh(corners, [[0, 1, 2], [1, 3, 2]], name="it", body=dem.Body(MASS, free=["x"]), velocity=(0.1, 0, 0))
    scene = dem.Scene(grains([0, 0, RADIUS]), GRAIN, walls=[floor(contact={"friction": 0.0}), sheet], dt=2e-5)
    solver = after(0.003, scene, device)
    gained = solver.snapshot()["velocity"][0, 0]
    assert gained > 0.005
    assert solver.walls["it"].velocity[0] + gained == pytest.approx(0.1, rel=1e-6)


def test_a_removed_body_waits_and_setters_act_at_once(device):
    solver = after(
        0.01, alone(block("mesh", body=dem.Body(1.0), motion=[dem.Motion(removed=True), dem.Motion(0.02)])), device
    )
    wall = solver.walls["it"]
    assert wall.center == pytest.approx((0, 0, 0))
    solver.run(seconds=0.02)
    wall.velocity, solver.gravity = (1, 0, 0), (0, 10, 0)
    solver.run(seconds=0.01)
    assert wall.velocity == pytest.approx((1, 0.1, 0), abs=1e-7)
    wall.surface_velocity = (1, 0, 0)
    assert wall.velocity == pytest.approx((1, 0.1, 0), abs=1e-7)
    wall.removed, place = True, wall.center
    solver.run(seconds=0.01)
    assert wall.center == place


@pytest.mark.parametrize("shape", ["box", "mesh"])
def test_a_dropped_body_bounces_by_the_restitution_and_comes_to_rest_on_a_plane(device, shape):
    dropped = block(shape, middle=np.array([0, 0, 0.0051]), body=dem.Body(0.5), velocity=(0, 0, -1))
    solver = after(0.002, alone(dropped, floor(), gravity=WEIGHTLESS), device)
    assert solver.walls["it"].velocity == pytest.approx((0, 0, 0.5), abs=0.03)
    thrown = block(shape, middle=np.array([0, 0, 0.03]), body=dem.Body(0.5), angular_velocity=(9, 4, 7))
    wall = after(0.6, alone(thrown, floor()), device).walls["it"]
    assert np.abs(wall.center[2] - SIZE / 2).min() < 1e-5
    assert (*wall.velocity, *wall.angular_velocity) == pytest.approx([0] * 6, abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "slope", "friction", "rolling", "share"),
    [
        ("box", 0.45, 0.5, 0, 0),
        ("box", 0.7, 0.5, 0, 1 - 0.5 / 0.7),
        ("ball", 0.3, 0.5, 0, 5 / 7),
        ("ball", 0.3, 0.05, 0, 1 - 0.05 / 0.3),
        ("ball", 0.3, 0.5, 0.1, 5 / 7 * (1 - 0.1 / 0.3)),
        ("wheel", 0.3, 0.5, 0, 2 / 3),
    ],
)
def test_a_body_on_a_slope_sticks_slides_or_rolls(device, shape, slope, friction, rolling, share):
    keys = {"body": dem.Body(0.5), "name": "it", "inside": False}
    body = {
        "box": block("box", middle=np.array([0, 0, 0.005]), body=keys["body"]),
        "ball": dem.SphereWall((0, 0, 0.02), 0.02, **keys),
        "wheel": dem.Cylinder((0, -0.005, 0.02), (0, 1, 0), 0.02, length=0.01, **keys),
    }[shape]
    law = replace(GRAIN, friction=friction, rolling_friction=rolling)
    solver = after(0.02, alone(body, floor(), gravity=(10 * slope, 0, -10), law=law), device)
    before = solver.walls["it"].velocity[0]
    solver.run(seconds=0.05)
    assert (solver.walls["it"].velocity[0] - before) / 0.05 == pytest.approx(10 * slope * share, abs=2e-3)


def test_a_belt_carries_a_body_and_a_returning_plane_refuses_to_shoot_it(device):
    resting = block("mesh", middle=np.array([0, 0, 0.005]), body=dem.Body(0.5))
    stages = [dem.Motion(0.1, removed=True), dem.Motion(0.13)]
    solver = after(0.08, alone(resting, floor(surface_velocity=(0, 0.2, 0), motion=stages)), device)
    assert solver.walls["it"].velocity == pytest.approx((0, 0.2, 0), abs=1e-5)
    with pytest.raises(SimulationError, match="the body 'it' is inside the plane 'floor'"):
        solver.run(seconds=0.1)


@pytest.mark.parametrize("shape", ["box", "mesh"])
def test_a_body_has_the_same_bits_after_a_resume_and_with_other_lists(device, shape, tmp_path):
    scene = hail(shape)
    scene.walls = [*scene.walls, dem.Plane((0, 0, -0.041), (0, 0, 1), velocity=(0, 0, 1.5))]
    whole = stepped(scene, device, 6)
    with layout_with(max_list_age=1):
        assert not differing(stepped(scene, device, 6).state(), whole.state())
    first = after(1001 * whole.dt, scene, device)
    assert first.walls["it"].velocity != (0.3, -0.2, 0.1)
    resumed = stepped(dem.read_state(first.save(tmp_path / "state.npz")), device, 3)
    assert not differing(resumed.state(), whole.state())


@pytest.mark.parametrize("shape", ["box", "mesh"])
def test_a_body_rests_on_frozen_particles_which_a_driven_wall_passes_through(device, shape):
    rough = grains((np.indices((12, 6, 1)).reshape(3, -1).T - (2.5, 2.5, 0)) * 2 * RADIUS, frozen=True)
    driven = replace(block(shape, middle=np.array([0.06, 0, 0.012]), velocity=(0, 0, -0.1)), name="driven")
    body = block(shape, middle=np.array([0, 0, 0.011]), body=dem.Body(0.02))
    with pytest.warns(UserWarning, match="no plane below it"):
        solver = after(0.15, dem.Scene(rough, GRAIN, walls=[body, driven]), device)
    assert solver.walls["it"].center == pytest.approx((0, 0, 0.01), abs=5e-5)
    assert solver.summary()["wall_forces"]["it"] == pytest.approx((0, 0, 0.02 * 9.81), abs=2e-3)
    assert not solver.walls["driven"].totals.impulse.any()
    assert not solver.snapshot()["velocity"].any()


@pytest.mark.parametrize("shape", ["box", "mesh"])
@pytest.mark.parametrize("how", ["force", "torque", "position", "orientation"])
@pytest.mark.parametrize("gap", [0.0007, 0.004], ids=["within the leeway", "beyond it"])
def test_a_wall_that_leaves_its_course_finds_a_grain_that_lay_still(device, shape, how, gap):
    """Nothing but the wall's straying can make these lists stale."""
    loads = {"force": {"force": (0, 0, 500)}, "torque": {"torque": (0, -2, 0)}}
    poses = {"position": {"position": (0, 0, 0.006)}, "orientation": {"orientation": (0, -0.3, 0, 1)}}

    def struck():
        wall = block(shape, center=(0, 0, 0), body=dem.Body(1.0, **loads[how]) if how in loads else None)
        solver = dem.Solver(
            dem.Scene(grains([0.012, 0, 0.01 + gap]), GRAIN, walls=[wall], gravity=WEIGHTLESS, dt=2e-5), device
        )
        if how in poses:
            solver.walls["it"].move_to(**poses[how], seconds=0.005)
        solver.run(seconds=0.006)
        return solver.snapshot()

    with layout_with(max_list_age=1):
        expected = struck()
    assert expected["velocity"][0, 2] > 0.3
    assert not differing(struck(), expected)


def test_the_default_step_suits_a_light_plate_on_many_grains(device):
    sites = (np.indices((8, 8, 1)).reshape(3, -1).T + 0.5) * 2.01 * RADIUS
    sites[:, 2] = RADIUS
    corners = [[x, y, 2 * RADIUS] for x in (0, 0.0804) for y in (0, 0.0804)]
    plate = dem.Mesh(corners, [[0, 1, 2], [1, 3, 2]], name="it", body=dem.Body(MASS / 5, force=(0, 0, -20)))
    scene = dem.Scene(grains(sites), GRAIN, walls=[plate, floor()])
    solver = after(0.02, scene, device)
    solver.run(seconds=0.001)
    assert solver.summary()["wall_mean_forces"]["it"][2] == pytest.approx(20 + 9.81 * MASS / 5, rel=0.01)
    assert np.abs(solver.walls["it"].velocity).max() < 1e-3


def test_a_run_is_not_settled_while_a_body_still_falls(device):
    body = block("mesh", middle=np.array([0.1, 0, 0.3]), body=dem.Body(0.5))
    scene = dem.Scene(grains([0, 0, RADIUS]), GRAIN, walls=[body, floor()], until="settled", duration=2.0)
    solver = dem.Solver(scene, device)
    solver.run()
    assert solver.settled
    assert solver.walls["it"].center[2] == pytest.approx(0.005, abs=1e-5)


@pytest.mark.gpu
def test_holding_blocks_back_for_a_free_mesh_changes_no_bit(monkeypatch):
    whole = stepped(hail("mesh"), "cuda", 4)
    monkeypatch.setattr("warp_examples.dem.engine.stepper._HELD_BACK_ROWS", 100 // whole.device.sm_count + 1)
    split = stepped(hail("mesh"), "cuda", 4)
    assert split._engine.stepper._held_back
    assert not differing(split.state(), whole.state())
