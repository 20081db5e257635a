"""What a program does between steps, and that a saved state keeps all of it."""

import numpy as np
import pytest
import warp as wp
from grains import GRAIN, MASS, RADIUS, WEIGHT, WEIGHTLESS, differing, grains, layout_with

from warp_examples import dem
from warp_examples.dem.io.reading import restore_scene
from warp_examples.errors import InputError, SimulationError


def tray(name="tray", **keys):
    corners = [[-0.2, -0.2, 0], [0.08, -0.2, 0], [0.08, 0.2, 0], [-0.2, 0.2, 0]]
    return dem.Mesh(corners, [[0, 1, 2], [0, 2, 3]], name=name, **keys)


def plant(**options):
    """Everything at once: two materials, a fill and a feed, a sink, a belt that wears, stages, a servo and reports."""
    materials = [dem.Material("ore", density=3000), dem.Material("coal", density=1400, youngs_modulus=5e6)]
    sizes = {"diameters": [0.007, 0.011], "mass_fractions": [0.4, 0.6]}
    sources = [
        dem.Source("bed", material="ore", box=[[-0.05, 0.05], [-0.03, 0.03], [0, 0.03]], count=110, **sizes),
        dem.Source("feed", material="coal", box=[[0.01, 0.1], [-0.03, 0.03], [0.05, 0.09]], mass_rate=0.4, **sizes),
    ]
    shaking = dem.Motion(0.0713, oscillation={"frequency": 30, "amplitude": (0, 0, 3e-4), "angle": (0, 0.004, 0)})
    pressing = dem.Motion(0.03, servo={"force": 0.3, "max_speed": 0.2})
    walls = [
        tray(surface_velocity=(0.2, 0, 0), wear=1e-9, motion=[shaking, dem.Motion(0.2, angular_velocity=(0, 1, 0))]),
        dem.Plane((-0.05, 0, 0), (1, 0, 0), name="ram", motion=[pressing], material="ore"),
        dem.Plane((0.14, 0, 0), (-1, 0, 0), name="gate", motion=[dem.Motion(0.16, removed=True)], wear=1e-9),
    ]
    reports = [dem.Report("flow", sink="out", start=0.11), dem.Report("wear_rate", wall="tray", start=0.1, end=0.2)]
    return dem.Scene(
        dem.Spheres([[0.115, 0, 0.02], [0.09, 0.02, 0.04]], [0.02, 0.002], density=900, material="coal"),
        GRAIN,
        materials=materials,
        pairs=[dem.Pair(("ore", "coal"), friction=0.2)],
        sources=sources,
        sinks=[dem.Sink("out", below=-0.01)],
        walls=walls,
        reports=reports,
        periodic=[None, (-0.045, 0.045), None],
        dt=2e-5,
        **options,
    )


def outcome(solver):
    return solver.state() | {"values": np.array(repr([solver.summary(), solver.results()]))}


def resumed(solver, folder):
    solver.save(folder / "state.npz")
    return dem.Solver(dem.read_state(folder / "state.npz"), solver.device)


def operate(solver, between=lambda solver: solver):
    """Run the plant, and steer it on the way."""
    solver.run(seconds=0.06006)
    solver = between(solver)
    solver.run(seconds=0.05)
    solver.walls["tray"].velocity = (0.02, 0, 0)
    solver.gravity = (0.5, 0, -9)
    solver = between(solver)
    for _ in range(12):
        solver.step()
    solver = between(solver)
    solver.run(seconds=0.08)
    solver.step()
    return outcome(solver)


@pytest.fixture(scope="module")
def unbroken(device):
    return operate(dem.Solver(plant(steps_per_frame=301), device))


def test_a_resume_is_exact_with_everything_in_use(device, unbroken, tmp_path):
    assert unbroken["wall_wear"].any() and unbroken["sink_totals"].any()
    assert (
        unbroken["wall_servo_travel"][1] > 0
        and unbroken["radius"].max() < 0.02
        and "nan" not in str(unbroken["values"])
    )
    solver = dem.Solver(plant(steps_per_frame=301), device)
    assert differing(operate(solver, lambda solver: resumed(solver, tmp_path)), unbroken) == []


def test_neither_the_skin_nor_pauses_for_memory_change_a_bit_of_it(device, unbroken, monkeypatch):
    monkeypatch.setattr("warp_examples.dem.neighbors.builder._CANDIDATES_EACH", 0)
    monkeypatch.setattr("warp_examples.dem.neighbors.builder.LEAST_CAPACITY", 8)
    # Frames then queue up behind a pause on a CPU too, as they can on a GPU.
    monkeypatch.setattr("warp_examples.dem.engine.engine.Engine.grow_list_if_full", lambda engine: None)
    with layout_with(thickest_skin=0.15, entries=5.1, idle_pairs=True):
        assert differing(operate(dem.Solver(plant(steps_per_frame=301), device)), unbroken) == []


def test_a_resume_inside_a_frame_keeps_that_frames_means(device, tmp_path):
    solver = dem.Solver(plant(steps_per_frame=301), device)
    solver.run(seconds=0.0702)
    again = resumed(solver, tmp_path)
    for either in (solver, again):
        either.step()
    assert differing(outcome(again), outcome(solver)) == []


@pytest.mark.parametrize("name", ["wall_turn", "wall_totals", "wall_wear", "source_made", "sink_totals", "material"])
def test_a_damaged_array_is_named(device, unbroken, name):
    with pytest.raises(ValueError, match=name):
        dem.Solver(restore_scene(unbroken | {name: unbroken[name][1:]}), device)


def test_run_takes_the_nearest_whole_steps_however_it_is_split(device):
    whole, split = dem.Solver(dem.bed(60), device), dem.Solver(dem.bed(60), device)
    whole.run(seconds=0.05001)
    whole.run(seconds=0.0)  # The summary's means cover the last call.
    for seconds in (0.00013, 0.03, 0.01988, 0.0):
        split.run(seconds=seconds)
    assert whole.time == pytest.approx(0.05) and whole.frame == 12
    assert differing(outcome(whole), outcome(split)) == []
    whole.step()
    assert whole.time == pytest.approx(0.052) and whole.frame == 13


def held_by_friction(walls, device):
    """Two spheres that are clamped between a floor and a lid, with gravity pulling them sideways."""
    position = [[0, 0, RADIUS], [0, 0, 3 * RADIUS - 1e-4]]
    lid = dem.Plane((0, 0, 4 * RADIUS - 3e-4), (0, 0, -1), name="lid")
    solver = dem.Solver(dem.Scene(grains(position), GRAIN, walls=[*walls, lid], gravity=(3, 0, -9)), device)
    solver.run(seconds=0.02)
    return solver


def springs(solver):
    return solver.state()["contact_spring"]


def test_steering_one_of_two_meshes_moves_it_alone_and_keeps_every_spring(device):
    other = dem.Mesh([[1, 0, 0], [2, 0, 0], [1, 1, 0]], [[0, 1, 2]], name="other")
    solver = held_by_friction([other, tray()], device)
    before = springs(solver)
    assert np.abs(before[:, 0]).min() > 0
    solver.walls["tray"].velocity = (0, 0, -0.01)
    solver.gravity = (0, 0, -1.62)
    assert np.array_equal(springs(solver), before)
    solver.walls["lid"].removed = True
    solver.run(seconds=0.01)
    solver.walls["tray"].angular_velocity = (0, 0, 5)
    solver.run(seconds=0.01)
    assert solver.walls["tray"].center == pytest.approx((0, 0, -0.01 * (solver.time - 0.02)), abs=1e-6)
    assert solver.walls["tray"].transform[1, 0] == pytest.approx(np.sin(0.05), rel=0.01)
    assert np.array_equal(solver.walls["other"].transform, np.eye(4))
    assert solver.scene.walls[1].velocity == (0, 0, 0) and solver.scene.gravity == (3, 0, -9)


def test_steering_gives_what_the_same_stage_in_the_scene_gives(device):
    def scene(*stages):
        floor = dem.Plane((0, 0, 0), (0, 0, 1), name="floor", motion=stages)
        return dem.Scene(grains([[0, 0, RADIUS], [0.002, 0, 3 * RADIUS]]), GRAIN, walls=[floor], dt=1e-5)

    keys = {"velocity": (0.1, 0, 0), "servo": {"force": 0.1, "max_speed": 0.3}}
    planned, steered = dem.Solver(scene(dem.Motion(0.0105, **keys)), device), dem.Solver(scene(), device)
    planned.run(seconds=0.03)
    steered.run(seconds=0.0105)
    steered.walls["floor"].motion = dem.Motion(**keys)
    steered.run(seconds=0.0195)
    assert planned.walls["floor"].center[2] > 1e-4
    assert differing(planned.snapshot(), steered.snapshot()) == []


def test_setting_an_oscillation_again_keeps_its_phase(device):
    def shaking(amplitude):
        return dem.Motion(oscillation={"frequency": 25, "amplitude": (0, 0, amplitude)})

    solver = dem.Solver(dem.Scene(grains([0, 0, 1]), GRAIN, walls=[tray(motion=[shaking(1e-3)])], dt=1e-5), device)
    for _ in range(50):
        solver.step()
        solver.walls["tray"].motion = shaking(1e-3)
    assert solver.walls["tray"].center == pytest.approx((0, 0, 1e-3))


@pytest.mark.parametrize("shape", ["plane", "mesh"])
def test_a_wall_that_comes_back_is_felt_at_once_or_else_stops_the_run_if_a_particle_is_in_its_way(device, shape):
    def fallen(seconds):
        gate = tray() if shape == "mesh" else dem.Plane((0, 0, 0), (0, 0, 1), name="tray")
        spheres = grains([[0, 0, -1], [0, 0, RADIUS]], ids=[7, 30])
        gate.motion = [dem.Motion(removed=True)]
        solver = dem.Solver(dem.Scene(spheres, GRAIN, walls=[gate], sinks=[dem.Sink(below=-0.5)], dt=1e-5), device)
        solver.walls["tray"].velocity = (0, 0, 0)
        solver.run(seconds=seconds)
        solver.walls["tray"].removed = False
        return solver

    assert fallen(0.003).contacts()["overlap"] == pytest.approx([9.81 / 2 * 0.003**2], rel=1e-3)
    with pytest.raises(SimulationError, match="the particle with id 30 is in the way of 'tray'"):
        fallen(0.03)


def test_gravity_changes_at_the_very_instant(device):
    solver = dem.Solver(dem.Scene(grains([0, 0, 0]), GRAIN, dt=1e-4), device)
    solver.run(seconds=0.002)
    solver.gravity = (1, 0, 0)
    solver.run(seconds=0.001)
    rows = solver.snapshot()
    assert rows["velocity"][0] == pytest.approx([0.001, 0, -9.81 * 0.002], rel=1e-5)
    assert solver.summary()["potential_energy"] == pytest.approx(-MASS * rows["position"][0, 0], rel=1e-6)


@wp.kernel
def lift(position: wp.array[wp.vec3], velocity: wp.array[wp.vec3], row: int):
    position[row] = wp.vec3(3.0, -2.0, 0.0078125)
    velocity[row] = wp.vec3(0.0, 0.5, 0.0)


def test_arrays_are_a_snapshot_and_writing_them_back_unchanged_changes_no_bit(device):
    touched, untouched = dem.Solver(plant(), device), dem.Solver(plant(), device)
    for _ in range(2):
        touched.run(seconds=0.05)
        rows = touched.snapshot()
        for name in ("position", "velocity", "spin", "radius", "mass", "id", "type"):
            array = getattr(touched.arrays, name)
            assert array.device == touched.device
            assert np.array_equal(array.numpy(), rows[name].astype(array.numpy().dtype)), name
        touched.arrays.write_back()
        untouched.run(seconds=0.05)
    assert differing(outcome(touched), outcome(untouched)) == []


def test_a_kernel_moves_one_particle_and_the_others_keep_their_springs(device):
    position = [[0.05, 0, RADIUS], [0, 0, RADIUS], [0, 0, 3 * RADIUS - 1e-4]]
    walls = [tray(), dem.Plane((0, 0, 4 * RADIUS - 3e-4), (0, 0, -1), motion=[dem.Motion(0.021, removed=True)])]
    solver = dem.Solver(dem.Scene(grains(position), GRAIN, walls=walls, gravity=(0.3, 0, -9.81), dt=4e-5), device)
    solver.run(seconds=0.02)
    before = solver.state()
    wp.launch(lift, 1, [solver.arrays.position, solver.arrays.velocity, 0], device=device)
    solver.arrays.write_back()
    after = solver.state()
    assert after["position"][0] == pytest.approx([3, -2, 0.0078125], abs=1e-9)
    assert after["velocity"][0] == pytest.approx([0, 0.5, 0], abs=1e-7)
    assert np.array_equal(after["position"][1:], before["position"][1:])
    assert np.array_equal(after["contact_spring"], before["contact_spring"][before["contact_particle"] > 0])
    solver.run(seconds=0.1)
    assert solver.snapshot()["position"][0] == pytest.approx([3.0015, -1.95, 0.0078125 - 0.04905], abs=1e-5)


def test_pytorch_writes_through_to_the_solver(device):
    torch = pytest.importorskip("torch")
    solver = dem.Solver(dem.Scene(grains([[0, 0, 0], [1, 0, 0]]), GRAIN, gravity=WEIGHTLESS), device)
    solver.step()
    velocity = wp.to_torch(solver.arrays.velocity)
    velocity[:, 2] += torch.tensor([1.0, 2.0], device=velocity.device)
    solver.arrays.write_back()
    solver.step()
    assert wp.to_torch(solver.arrays.position)[:, 2].tolist() == pytest.approx([solver.time / 2, solver.time], rel=1e-5)


def test_mistakes_are_refused_and_lose_nothing(device):
    solver = dem.Solver(dem.Scene(grains([0, 0, RADIUS]), GRAIN, walls=[tray()]), device)
    solver.arrays.velocity.fill_(wp.vec3(np.nan))
    with pytest.raises(InputError, match="row 0 of the arrays holds a NaN"):
        solver.arrays.write_back()
    solver.step()
    with pytest.raises(InputError, match="not read since the last step"):
        solver.arrays.write_back()
    with pytest.raises(KeyError, match="the walls are: tray"):
        solver.walls["try"]
    with pytest.raises(AttributeError):
        solver.walls["tray"].speed = 1
    with pytest.raises(InputError, match="velocity must be three numbers"):
        solver.walls["tray"].velocity = 1
    with pytest.raises(InputError, match="radians in a step"):
        solver.walls["tray"].angular_velocity = (0, 0, 1e5)
    with pytest.raises(InputError, match="direction is missing"):
        solver.walls["tray"].motion = dem.Motion(servo={"force": 1, "max_speed": 1})
    with pytest.raises(InputError, match="give run its seconds"):
        solver.run()
    solver.run(seconds=0.1)
    solver.run(seconds=0.004)
    assert solver.summary()["wall_mean_forces"]["tray"] == pytest.approx([0, 0, -WEIGHT], abs=1e-6)
