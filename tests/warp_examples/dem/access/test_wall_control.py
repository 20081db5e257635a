"""Moves to a pose, the walls' device arrays, and control steps in a program's own graph."""

from dataclasses import replace

import numpy as np
import pytest
import warp as wp
from grains import GRAIN, MASS, RADIUS, WEIGHT, differing, grains, layout_with, stepped
from scipy.spatial.transform import Rotation
from surfaces import brick

from warp_examples import dem
from warp_examples.errors import InputError, SimulationError

DT, FRAME = 2e-5, 50


def tray(shape="mesh", **keys):
    """Grains that rest on a wall, which can carry them off by friction alone."""
    sites = (np.indices((5, 5, 1)).reshape(3, -1).T - (2, 2, 0)) * 0.0105 + (0, 0, RADIUS)
    if shape == "plane":
        wall = dem.Plane((0, 0, 0), (0, 0, 1), name="it", **keys)
    else:
        wall = dem.Mesh(*brick((-0.1, -0.1, -0.01), (0.1, 0.1, 0)), name="it", **{"center": (0, 0, 0)} | keys)
    return dem.Scene(grains(sites), replace(GRAIN, rolling_friction=0.5), walls=[wall], dt=DT, steps_per_frame=FRAME)


def without_walls(state):
    return {name: rows for name, rows in state.items() if name != "scene" and not name.startswith("wall_")}


@pytest.mark.parametrize("shape", ["plane", "mesh"])
def test_a_wall_reaches_its_pose_on_time_and_stays(device, shape):
    solver, turn = stepped(tray(shape), device, 1), Rotation.from_rotvec([0.05, -0.02, 2.5])
    wall = solver.walls["it"]
    wall.move_to((0.01, 0, -0.02), -turn.as_quat(), seconds=0.01)
    solver.run(seconds=0.005)
    assert wall.center == pytest.approx((0.005, 0, -0.01))
    assert wall.angular_velocity == pytest.approx(turn.as_rotvec() / 0.01)
    wall.surface_velocity = (0.1, 0, 0)
    solver.run(seconds=0.01)
    assert wall.center == pytest.approx((0.01, 0, -0.02), abs=1e-15)
    assert wall.orientation == pytest.approx(turn.as_quat())
    assert wall.velocity == wall.angular_velocity == wall.motion.velocity == (0, 0, 0)


def test_a_part_that_a_move_leaves_out_goes_on(device):
    solver = dem.Solver(tray(angular_velocity=(0, 0, 2)), device)
    solver.walls["it"].move_to((0, 0, -0.001), seconds=0.001)
    solver.run(seconds=0.002)
    assert solver.walls["it"].angular_velocity == (0, 0, 2)
    assert solver.walls["it"].center == pytest.approx((0, 0, -0.001))


def test_moves_keep_the_history_that_holds_grains_on_a_slope(device):
    scene = replace(tray(), gravity=(2, 0, -9.81))
    still, moved = stepped(scene, device, 20), stepped(scene, device, 20)
    for _ in range(20):
        moved.walls["it"].move_to((0, 0, 0), wp.quat_identity(), seconds=FRAME * DT)
        moved.step(), still.step()
    assert np.abs(still.state()["contact_spring"]).max() > 0
    assert not differing(without_walls(moved.state()), without_walls(still.state()))


@pytest.mark.parametrize("shape", ["plane", "mesh"])
@pytest.mark.parametrize("seed", range(2))
def test_random_moves_miss_no_contact_and_resume_bit_for_bit(device, shape, seed, tmp_path):
    def shaken(resumes):
        random, scene = np.random.default_rng(seed), tray(shape)
        scene.particles = grains(scene.particles.position + random.uniform(0, 0.012, (25, 1)) * (0, 0, 1))
        solver = dem.Solver(scene, device)
        for index in range(30):
            position, turn = random.normal(0, 3e-4, 3) + (0, 0, 6e-4 * index), random.normal(0, 0.006, 3)
            solver.walls["it"].move_to(
                position, Rotation.from_rotvec(turn).as_quat(), seconds=random.uniform(1, 2) * 1e-3
            )
            solver.run(seconds=0.0007)
            if resumes and index == 15:
                solver = dem.Solver(dem.read_state(solver.save(tmp_path / "state.npz")), device)
            solver.run(seconds=0.001)
        return without_walls(solver.state())

    with layout_with(max_list_age=1):
        expected = shaken(resumes=False)
    assert expected["velocity"][:, 2].min() > 0
    assert not differing(shaken(resumes=True), expected)


@wp.kernel
def press_up(force: wp.array[wp.vec3], velocity: wp.array[wp.vec3], load: float):
    velocity[0] = wp.vec3(0.0, 0.0, 0.002 * (load + force[0].z))


def press(device):
    scene = tray()
    scene.walls = [*scene.walls, dem.Plane((0, 0, 2 * RADIUS), (0, 0, -1))]
    solver = dem.Solver(scene, device)
    arrays = solver.walls["it"].arrays

    def control_step():
        wp.launch(press_up, 1, [arrays.force, arrays.velocity, 10.0], device=device)
        solver.step()

    control_step()
    return solver, control_step


def test_a_controller_holds_a_force_and_its_graph_gives_the_same_bits(device):
    (plain, plain_step), (solver, control_step) = press(device), press(device)
    with wp.ScopedCapture(device) as capture:
        control_step()
    for _ in range(60):
        plain_step()
        wp.capture_launch(capture.graph)
    assert solver.frame == 61
    assert solver.walls["it"].arrays.force.numpy()[0, 2] == pytest.approx(-10, rel=1e-3)
    assert solver.walls["it"].arrays.force.numpy()[0] == pytest.approx(solver.summary()["wall_mean_forces"]["it"])
    assert solver.walls["it"].arrays.position.numpy()[0] == pytest.approx(solver.walls["it"].center)
    assert not differing(solver.state(), plain.state())


def test_an_old_graph_is_refused_and_the_run_goes_on(device):
    solver, control_step = press(device)
    with wp.ScopedCapture(device) as capture:
        control_step()
    solver.gravity = (0, 0, -1)
    wp.capture_launch(capture.graph)
    with pytest.raises(InputError, match="Capture it again"):
        solver.summary()
    assert solver.frame == 1
    control_step()
    assert solver.summary()["time"] == pytest.approx(2 * FRAME * DT)


def test_a_list_that_fills_up_under_control_is_an_error_and_loses_nothing(device, monkeypatch):
    monkeypatch.setattr("warp_examples.dem.access.wall_control._SPARE_ENTRIES", 0)
    sites = np.indices((24, 24, 24)).reshape(3, -1).T
    sites = (sites[sites.sum(axis=1) % 2 == 0] - 11.5) * 0.012  # Each has twelve neighbours, once they close in.
    wall = dem.Plane((0, 0, -1), (0, 0, 1), name="it")
    scene = dem.Scene(grains(sites, velocity=-30 * sites), GRAIN, walls=[wall], dt=DT, steps_per_frame=400)
    with layout_with(entries=5):
        solver = dem.Solver(scene, device)
    force = solver.walls["it"].arrays.force
    with wp.ScopedCapture(device) as capture:
        solver.step()
    for _ in range(3):
        wp.capture_launch(capture.graph)
    assert np.isnan(force.numpy()).all()
    with pytest.raises(SimulationError, match="the contact list filled up"):
        solver.check()
    assert not force.numpy().any()
    solver.run(seconds=1200 * DT - solver.time)
    assert not differing(solver.snapshot(), stepped(scene, device, 3).snapshot())


def test_device_arrays_move_a_wall_as_numbers_do(device):
    pose, turn = np.float32([0.001, 0, 0.0002]), Rotation.from_rotvec([0, 0.002, 0.1]).as_quat().astype(np.float32)
    by_numbers, by_arrays, by_edits = (stepped(tray(), device, 2) for _ in range(3))
    by_numbers.walls["it"].move_to(pose, turn, seconds=FRAME * DT)
    on_device = wp.array([pose], dtype=wp.vec3, device=device), wp.array(turn, dtype=float, device=device)
    by_arrays.walls["it"].move_to(*on_device, seconds=FRAME * DT)
    by_edits.walls["it"].arrays.position.assign(pose[None])
    by_edits.walls["it"].arrays.orientation.assign(turn[None])
    for solver in (by_numbers, by_arrays, by_edits):
        solver.run(seconds=3 * FRAME * DT)
        assert solver.walls["it"].center == pytest.approx(pose)
        assert not differing(solver.snapshot(), by_numbers.snapshot())


def test_the_arrays_follow_a_setter_so_that_a_later_write_counts(device):
    solver = dem.Solver(tray(), device)
    wall, velocity = solver.walls["it"], solver.walls["it"].arrays.velocity
    wall.velocity = (0, 0, -0.5)
    velocity.zero_()
    solver.step()
    assert wall.center == (0, 0, 0)


def test_a_bodys_arrays_push_it_and_are_saved(device, tmp_path):
    solver = dem.Solver(tray(body=dem.Body(0.5, free=["z"])), device)
    solver.walls["it"].arrays.applied_force.fill_(wp.vec3(0, 0, (0.5 + 25 * MASS) * (9.81 + 2)))
    solver.run(seconds=0.03)
    solver = dem.Solver(dem.read_state(solver.save(tmp_path / "state.npz")), device)
    arrays = solver.walls["it"].arrays
    velocity = arrays.velocity
    solver.run(seconds=0.03)
    assert velocity.numpy()[0] == pytest.approx((0, 0, 0.12), rel=0.005)
    assert arrays.force.numpy()[0, 2] == pytest.approx(-25 * WEIGHT * (1 + 2 / 9.81), rel=0.01)
    velocity.assign([[0.1, 0, -1]])
    assert solver.walls["it"].velocity == pytest.approx((0.1, 0, -1), abs=1e-3), "half a step's gain is added"


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("velocity", [np.nan, 0, 0], "was given a NaN"),
        ("orientation", [0, 0, 0, 0], "a quaternion of zeros"),
        ("position", [0, 0, 0.3], "could jump through"),
        ("angular_velocity", [0, 0, 1e4], "to turn so fast"),
    ],
)
def test_a_bad_command_stops_the_run_where_it_is(device, name, values, message):
    solver = stepped(tray(), device, 1)
    getattr(solver.walls["it"].arrays, name).assign(np.float32([values]))
    with pytest.raises(InputError, match=f"at 0.001 s, the wall 'it' .*{message}"):
        solver.run(seconds=0.01)
    solver.step()
    assert not differing(solver.snapshot(), stepped(tray(), device, 2).snapshot())


def test_calls_that_cannot_work_say_why(device):
    solver = dem.Solver(tray(body=dem.Body(1.0, free=["z", "rz"])), device)
    wall, periodic = solver.walls["it"], replace(tray("plane"), periodic=[(-0.03, 0.03), None, None])

    def captured(call):
        with wp.ScopedCapture(device):
            call()

    for call, message in [
        (lambda: wall.move_to(seconds=1), "needs a position"),
        (lambda: wall.move_to(orientation=(0, 0, 0, 1), seconds=1), "free to move that way"),
        (lambda: wall.move_to((0, 0, np.nan), seconds=1), "position must be"),
        (lambda: wall.move_to((0, 0, 0), seconds=0), "seconds must be"),
        (lambda: wall.move_to(wp.zeros(1, wp.vec3d, device=device), seconds=1), "3 float32 numbers"),
        (lambda: dem.Solver(periodic, device).walls["it"].move_to(orientation=(0, 0, 1), seconds=1), "a quaternion"),
        (
            lambda: dem.Solver(periodic, device).walls["it"].move_to(orientation=(0, 1, 0, 1), seconds=1),
            "cannot repeat",
        ),
        (lambda: dem.Solver(periodic, device).walls["it"].arrays.applied_force, "has no body"),
        (lambda: (wall.arrays.orientation.fill_(0.5), wall.center), "was given a pose"),
        (lambda: captured(lambda: wall.arrays.velocity), "one control step before"),
        (lambda: captured(lambda: solver.run(1.0)), "capture step instead"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.mark.gpu
def test_a_controller_in_pytorch_is_captured_in_its_graph():
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    solver, _step = press("cuda")
    wall, stream = solver.walls["it"], torch.cuda.Stream()
    force, position = wp.to_torch(wall.arrays.force), wp.to_torch(wall.arrays.position)
    up = torch.tensor([0, 0, 1.0], device="cuda")

    def control_step():
        wall.move_to(position[0] + 2e-6 * (force[0, 2] + 20) * up, seconds=FRAME * DT)
        solver.step()

    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), wp.ScopedStream(wp.stream_from_torch(stream)):
        control_step()
        with torch.cuda.graph(graph, stream=stream), wp.ScopedCapture(external=True):
            control_step()
    for _ in range(60):
        graph.replay()
    assert solver.frame == 62
    assert force[0, 2].item() == pytest.approx(-20, rel=1e-3)
