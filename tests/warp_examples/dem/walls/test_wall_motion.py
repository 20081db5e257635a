"""Stages, belts and servos, and the loads that walls report."""

from dataclasses import replace

import numpy as np
import pytest
from grains import DOWN, GRAIN, MASS, RADIUS, WEIGHT, WEIGHTLESS, after, differing, grains, layout_with, stepped
from scipy.spatial.transform import Rotation

from warp_examples import dem

SHAPES = ["plane", "mesh"]


def sheet(shape, height=0.0, facing=1, **keys):
    if shape == "plane":
        return dem.Plane((0, 0, height), (0, 0, facing), **{"name": "sheet"} | keys)
    corners = [[-1, -1, height], [1, -1, height], [1, 1, height], [-1, 1, height]]
    return dem.Mesh(corners, [[0, 1, 2], [0, 2, 3]], **{"name": "sheet", "center": (0, 0, height)} | keys)


def test_each_stage_goes_on_from_where_the_last_one_ended(device):
    stages = [
        dem.Motion(0.01, angular_velocity=(0, 0, 30)),
        dem.Motion(0.0237, angular_velocity=(20, 0, 0), velocity=(0, 1, 0)),
        dem.Motion(0.04, oscillation={"frequency": 25, "amplitude": (0, 0, 0.01), "angle": (0, 0.2, 0)}),
        dem.Motion(0.05),
    ]
    wall = sheet("mesh", velocity=(2, 0, 0), motion=stages)
    solver = dem.Solver(dem.Scene(grains([0, 0, 5]), GRAIN, walls=[wall], dt=1e-5, steps_per_frame=777), device)
    solver.run(seconds=0.045)
    assert solver.walls["sheet"].velocity == pytest.approx((0, 0, 0.01 * 50 * np.pi * np.cos(np.pi / 4)))
    solver.run(seconds=0.03)
    turns = Rotation.from_rotvec([[0, 0.2, 0], [20 * 0.0163, 0, 0], [0, 0, 30 * 0.0137]])
    assert solver.walls["sheet"].transform[:3, :3] == pytest.approx((turns[0] * turns[1] * turns[2]).as_matrix())
    assert solver.walls["sheet"].center == pytest.approx((0.02, 0.0163, 0.01))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "stage",
    [{"velocity": (0, 0, 1)}, {"oscillation": {"frequency": 10, "amplitude": (0, 0, 0.05)}}],
    ids=["moving", "oscillating"],
)
def test_a_wall_that_starts_late_strikes_a_distant_sphere_at_the_right_speed(device, shape, stage):
    wall = sheet(shape, motion=[dem.Motion(0.005, **stage)])
    scene = dem.Scene(grains([0.1, 0.2, 0.02 + RADIUS]), GRAIN, walls=[wall], gravity=WEIGHTLESS, dt=5e-6)
    solver = dem.Solver(scene, device)
    solver.run(seconds=0.03)
    speed = 1 if "velocity" in stage else 20 * np.pi * np.sqrt(0.05**2 - 0.02**2)
    assert solver.snapshot()["velocity"][0, 2] == pytest.approx(1.5 * speed, rel=0.02)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_list_that_is_made_while_a_wall_turns_round_allows_for_its_next_swing(device, shape):
    wall = sheet(shape, motion=[dem.Motion(oscillation={"frequency": 125, "amplitude": (0, 0, -0.003)})])
    scene = dem.Scene(grains([0.1, 0.2, 0.002 + RADIUS]), GRAIN, walls=[wall], gravity=WEIGHTLESS, dt=1e-5)
    usual, relisted = dem.Solver(scene, device), dem.Solver(scene, device)
    usual.run(seconds=0.007)
    relisted.run(seconds=0.002)
    assert relisted.arrays.velocity.numpy().tolist() == [[0, 0, 0]]
    relisted.arrays.write_back()
    relisted.run(seconds=0.005)
    assert relisted.snapshot()["velocity"][0, 2] == usual.snapshot()["velocity"][0, 2] > 1


@pytest.mark.parametrize("shape", SHAPES)
def test_a_sphere_falls_from_the_moment_that_its_floor_is_removed_until_another_appears(device, shape):
    gate = sheet(shape, motion=[dem.Motion(0.1003, removed=True)])
    net = sheet(shape, -0.02, name="net", motion=[dem.Motion(0, removed=True), dem.Motion(0.15)])
    solver = dem.Solver(dem.Scene(grains([0.1, 0.2, RADIUS]), GRAIN, walls=[gate, net], dt=2e-5), device)
    solver.run(seconds=0.14)
    assert solver.snapshot()["velocity"][0, 2] == pytest.approx(-9.81 * 0.0397, rel=1e-3)
    solver.run(seconds=0.5)
    solver.run(seconds=0.002)
    assert solver.summary()["wall_mean_forces"] == {"sheet": [0, 0, 0], "net": pytest.approx([0, 0, -WEIGHT], abs=1e-5)}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_belt_brings_a_sphere_to_two_sevenths_of_its_speed_and_does_the_work(device, shape):
    belt = sheet(shape, surface_velocity=(0.7, 0, 3))  # the part along the normal does nothing
    solver = dem.Solver(dem.Scene(grains([0.1, 0.2, RADIUS]), GRAIN, walls=[belt], dt=1e-5), device)
    solver.run(seconds=0.2)
    assert solver.snapshot()["velocity"][0] == pytest.approx([0.2, 0, 0], abs=1e-3)
    assert solver.walls["sheet"].totals.work == pytest.approx(MASS * 0.2 * 0.7, rel=0.005)
    assert solver.walls["sheet"].center == (0, 0, 0)


def tumbling(shape, law=GRAIN):
    position = np.indices((4, 4, 3)).reshape(3, -1).T * 2.1 * RADIUS + [0.02, 0.01, 1.2 * RADIUS]
    random = np.random.default_rng(2)
    spheres = grains(position, velocity=random.uniform(-0.5, 0.5, position.shape), spin=(30, -50, 10))
    wall = sheet(shape, angular_velocity=(0.3, 0.5, 4), center=(0.01, -0.02, 0))
    return dem.Scene(spheres, law, walls=[wall], dt=1e-5, steps_per_frame=500)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_frames_mean_force_and_torque_are_what_the_particles_lost(device, shape):
    solver = stepped(tumbling(shape, dem.Hertz(1e7, 0.3, 0.5, 0.5, rolling_friction=0.2)), device, 3)

    def momenta():
        state = solver.state()  # its half steps are those that the frame's forces act between
        arm, velocity = state["position"] - (0.01, -0.02, 0), state["half_step_velocity"].astype(float)
        spin = 0.4 * RADIUS**2 * state["half_step_spin"]
        return MASS * velocity.sum(axis=0), MASS * (np.cross(arm, velocity) + spin).sum(axis=0), arm.sum(axis=0)

    linear, angular, arms = momenta()
    solver.step()
    later_linear, later_angular, later_arms = momenta()
    values, weight = solver.summary(), np.array([0, 0, -WEIGHT])
    force = 48 * weight - (later_linear - linear) / 0.005
    torque = np.cross((arms + later_arms) / 2, weight) - (later_angular - angular) / 0.005
    assert values["wall_mean_forces"]["sheet"] == pytest.approx(force, rel=1e-4, abs=1e-5)
    assert values["wall_torques"]["sheet"] == pytest.approx(torque, abs=1e-3 * np.linalg.norm(torque))
    assert values["wall_power"]["sheet"] == pytest.approx(
        -np.dot(values["wall_torques"]["sheet"], (0.3, 0.5, 4)), rel=1e-4
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shaking_walls_work_is_the_energy_that_elastic_particles_gain(device, shape):
    scene = tumbling(shape, dem.Hertz(1e7, 0.3, 1.0, 0.0))
    swing = {"frequency": 40, "amplitude": (0, 0, 0.002), "angle": (0.02, 0, 0)}
    scene.walls = [sheet(shape, motion=[dem.Motion(0.002, oscillation=swing)])]
    solver, work = dem.Solver(scene, device), 0.0

    def energy():
        return sum(value for name, value in solver.summary().items() if name.endswith("_energy"))

    before = energy()
    for _ in range(20):
        solver.step()
        work += solver.summary()["wall_power"]["sheet"] * 0.005
    assert work > 0.3 * before
    assert energy() - before == pytest.approx(work, rel=0.005)


def test_wear_goes_to_the_faces_that_were_rubbed_even_where_a_period_cuts_them(device):
    x = np.repeat(np.arange(-2, 7) * 0.02, 2)
    corners = np.column_stack([x, np.tile([-0.01, 0.01], 9), 0 * x])
    faces = np.concatenate([[[n, n + 2, n + 3], [n, n + 3, n + 1]] for n in range(0, 16, 2)])
    unused = sheet("mesh", -1, name="unused", wear=1e-9)
    strip = dem.Mesh(corners, faces, name="strip", wear=2e-9)
    sphere = grains([0.062, -0.0099, RADIUS], velocity=(0.8, 0, 0))
    scene = dem.Scene(sphere, GRAIN, walls=[unused, strip], periodic=[(-0.01, 0.07), None, None], dt=1e-5)
    solver = dem.Solver(scene, device)
    solver.run(seconds=0.047)  # it slides for 31 mm
    depths = solver.walls["strip"].wear
    assert np.flatnonzero(depths > 0.02 * depths.max()).tolist() == [2, 4, 10]
    kept_areas = {2: 1.5e-4, 4: 2e-4, 10: 0.5e-4, 11: 1.5e-4, 3: 0.5e-4}
    volume = sum(depths[face] * area for face, area in kept_areas.items())
    assert volume == pytest.approx(solver.summary()["wall_wear"]["strip"], rel=1e-6)
    drawn = solver.scenery()
    assert np.ptp(drawn.surfaces[1].vertices[:, 0]) == pytest.approx(0.08)
    assert drawn.states(solver.time)[1].wear.max() == depths.max()
    assert solver.walls["unused"].wear.tolist() == [0, 0]


def pack_under(lid, floor_keys=None, law=GRAIN, **options):
    fill = dem.Source(
        box=[[0, 0.05], [0, 0.05], [0, 0.1]],
        count=130,
        diameters=[0.009, 0.011],
        mass_fractions=[0.5, 0.5],
        density=2500,
    )
    floor = dem.Plane((0, 0, 0), (0, 0, 1), name="floor", **floor_keys or {})
    return dem.Scene(None, law, sources=[fill], walls=[floor, lid], periodic=[(0, 0.05), (0, 0.05), None], **options)


def forces_on_lid(solver, seconds):
    forces = []
    for _ in range(round(seconds / solver.dt / solver.steps_per_frame)):
        solver.step()
        forces.append(solver.summary()["wall_mean_forces"]["sheet"][2])
    return np.array(forces)


@pytest.mark.parametrize(("shape", "dt"), [("plane", 4e-5), ("plane", 8e-6), ("mesh", 4e-5)])
def test_a_servo_reaches_and_holds_each_force_within_its_speed(device, shape, dt):
    keys = {"max_speed": 0.3} | ({"direction": (0, 0, -1)} if shape == "mesh" else {})
    stages = [
        dem.Motion(start, servo={"force": force, **keys}) for start, force in ((0.05, 20), (0.45, 100), (0.6, 50))
    ]
    solver = dem.Solver(
        pack_under(sheet(shape, 0.1, -1, motion=stages), dt=dt, steps_per_frame=round(0.002 / dt)), device
    )
    solver.run(seconds=0.15)
    assert solver.walls["sheet"].center[2] == pytest.approx(0.1 - 0.3 * 0.1, abs=1e-4)
    forces = forces_on_lid(solver, 0.6)
    assert forces[125:150] == pytest.approx(20, rel=0.01)
    assert forces[200:225] == pytest.approx(100, rel=0.01)
    assert forces[275:] == pytest.approx(50, rel=0.01)
    assert forces[:150].max() < 21 and forces.max() < 105


def pressing(force, start=0.0, max_speed=2.0):
    return dem.Motion(start, servo={"force": force, "max_speed": max_speed, "direction": (0, 0, -1)})


def layer_under(shape, stages, side=1, modulus=1e7, floor=(), **options):
    """Grains on a floor, 1 mm under a lid."""
    layer = grains(np.indices((side, side, 1)).reshape(3, -1).T * 2.1 * RADIUS + (0, 0, RADIUS))
    walls = [sheet("plane", name="floor", motion=floor), sheet(shape, 2 * RADIUS + 0.001, -1, motion=stages)]
    return dem.Scene(layer, replace(GRAIN, youngs_modulus=modulus), walls=walls, **options)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("side", "modulus"), [(1, 1e7), (1, 7e10), (6, 1e7)])
def test_a_servo_crosses_a_gap_at_full_speed_and_lands_softly(device, shape, side, modulus):
    gravity = DOWN if side == 1 else WEIGHTLESS  # a whole layer would bounce on the floor, and strike the lid itself
    solver = dem.Solver(layer_under(shape, [pressing(0.01)], side, modulus, steps_per_frame=2, gravity=gravity), device)
    solver.run(seconds=8 * solver.dt * (0.001 // (16 * solver.dt)))
    assert solver.walls["sheet"].velocity[2] == -2
    forces = forces_on_lid(solver, 2000 * solver.dt)
    assert forces.max() < 0.02 and forces[-50:].mean() == pytest.approx(0.01, rel=0.05)


def test_a_servo_that_keeps_losing_its_sample_learns_to_follow_it(device):
    scene = layer_under("plane", [pressing(0.01)], floor=[dem.Motion(0.02, velocity=(0, 0, -0.005))])
    forces = forces_on_lid(dem.Solver(scene, device), 2.5)
    assert forces.max() < 0.02 and forces[-1] == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_landing_is_the_same_whatever_the_frames_the_skin_and_resumes(device, shape, tmp_path):
    def scene(**options):
        return layer_under(shape, [pressing(0.05)], floor=[dem.Motion(removed=True)], dt=2e-5, **options)

    unbroken = dem.Solver(scene(), device)
    unbroken.run(seconds=0.012)
    with layout_with(thickest_skin=0.05):
        solver = dem.Solver(scene(steps_per_frame=1), device)
        for steps in (32, 13, 555):
            solver.run(seconds=steps * 2e-5)
            solver.save(tmp_path / "state.npz")
            solver = dem.Solver(dem.read_state(tmp_path / "state.npz"), device)
    assert solver.walls["sheet"].totals.impulse.any()
    assert differing(solver.snapshot(), unbroken.snapshot()) == []


@pytest.mark.parametrize(("growth", "is_planned"), [(0, False), (0.002, False), (-0.002, True)])
def test_a_servo_keeps_what_it_has_learned_for_a_nearby_force(device, growth, is_planned):
    later = [pressing(20 * (1 + growth * turn), 0.2 + 0.002 * turn) for turn in range(20)]
    stages, floor = [pressing(20), *later * is_planned], [dem.Motion(velocity=(0, 0, -0.03))]
    solver = dem.Solver(layer_under("plane", stages, 3, floor=floor, dt=2e-5), device)
    solver.run(seconds=0.2)
    for stage in later:
        if not is_planned:
            solver.walls["sheet"].motion = replace(stage, start=0)
        assert forces_on_lid(solver, 0.002) == pytest.approx([stage.servo.force], rel=0.01)


def test_a_report_is_read_at_its_own_times_whatever_the_frames(device):
    def force(steps):
        reports = [dem.Report("force", wall="sheet", start=0.001, end=0.003)]
        return after(
            0.004, layer_under("plane", [pressing(1)], steps_per_frame=steps, reports=reports), device
        ).results()

    assert force(10) == force(333) != {"force (sheet)": 0}


def test_a_servo_holds_its_force_on_a_pack_that_keeps_giving_way(device):
    lid = sheet("plane", 0.1, -1, motion=[dem.Motion(0, servo={"force": 20, "max_speed": 0.3})])
    solver = dem.Solver(pack_under(lid, {"motion": [dem.Motion(0.3, velocity=(0, 0, -0.05))]}), device)
    solver.run(seconds=0.6)
    assert forces_on_lid(solver, 0.1) == pytest.approx(20, rel=0.01)
    assert solver.walls["sheet"].velocity[2] == pytest.approx(-0.05, rel=0.02)
    box = [[0, 0.05], [0, 0.05], [solver.walls["floor"].center[2], solver.walls["sheet"].center[2]]]
    half_the_weight = 9.81 * solver.summary()["mass"] / 2
    assert solver.stress(box)[2, 2] == pytest.approx((20 + half_the_weight) / 0.05**2, rel=0.01)
    assert solver.porosity(box) == pytest.approx(
        1 - solver.summary()["mass"] / 2500 / np.ptp(box, axis=1).prod(), abs=1e-3
    )
