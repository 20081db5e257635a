"""`SolverDEM`, alone and coupled to Newton's own solvers."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import warp as wp
from grains import GRAIN, MASS, RADIUS, WEIGHT, after
from manual import program
from scipy.spatial.transform import Rotation

from warp_examples import dem
from warp_examples.errors import InputError, SimulationError

newton = pytest.importorskip("newton", reason="needs the extra newton")
from newton.solvers.experimental.coupled import SolverCoupledProxy as Coupled  # noqa: E402

from warp_examples.dem.newton import SolverDEM  # noqa: E402

pytestmark = pytest.mark.slow
DIGGER = Path(__file__).parents[3] / "scenes" / "digger.py"
LAYER = (np.indices((4, 4, 1)).reshape(3, -1).T - (1.5, 1.5, 0)) * 2.02 * RADIUS + (0, 0, RADIUS)


def builder_with(sites, velocity=(0, 0, 0), **options):
    builder = newton.ModelBuilder(**options)
    builder.default_shape_cfg.mu = GRAIN.friction
    for site in sites:
        builder.add_particle(wp.vec3(*site), wp.vec3(*velocity), MASS, radius=RADIUS)
    return builder


def on_the_ground(device, sites=LAYER, **options):
    builder = builder_with(sites, **options)
    builder.add_ground_plane()
    model = builder.finalize(device)
    return model, SolverDEM(model, GRAIN), model.state()


def advance(solver, state, steps, dt=1e-3):
    for _ in range(steps):
        solver.step(state, state, None, None, dt)
    return state


def test_particles_move_as_in_a_scene_whatever_newtons_step(device):
    sites = np.float32(np.vstack([LAYER, LAYER + np.array([0.002, 0.001, 0.012])]))
    _model, solver, state = on_the_ground(device, sites)
    advance(solver, state, 70, dt=0.05 / 70)
    assert 1e-3 / solver.dem.dt == pytest.approx(round(1e-3 / solver.dem.dt))
    spheres = dem.Spheres(sites, np.float32(RADIUS), mass=np.float32(MASS))
    scene = dem.Scene(spheres, GRAIN, walls=[dem.Plane((0, 0, 0), (0, 0, 1), rigid=True)], dt=solver.dem.dt)
    assert solver.dem.time == pytest.approx(0.05)
    assert state.particle_q.numpy() == pytest.approx(after(0.05, scene, device).snapshot()["position"], abs=1e-7)


def test_each_shape_holds_a_grain_where_its_surface_is(device):
    turned = wp.quat(*Rotation.from_euler("x", 90, degrees=True).as_quat())
    field = newton.Heightfield(np.full((3, 3), 0.02), 3, 3, hx=0.03, hy=0.03)
    shapes = [
        ("sphere", {"radius": 0.02}, 0.02),
        ("box", {"hx": 0.01, "hy": 0.02, "hz": 0.03}, 0.02),
        ("cylinder", {"radius": 0.01, "half_height": 0.02}, 0.01),
        ("capsule", {"radius": 0.01, "half_height": 0.02}, 0.01),
        ("ellipsoid", {"rx": 0.03, "ry": 0.02, "rz": 0.04}, 0.02),
        ("mesh", {"mesh": newton.Mesh.create_box(0.01, 0.01, 0.01), "scale": (1, 3, 2)}, 0.03),
    ]
    tops = [top for _, _, top in shapes] * 2 + [0.02, 0.0]
    builder = builder_with([(0.1 * place, 0, top + RADIUS) for place, top in enumerate(tops)])
    for place, (kind, keys, _top) in enumerate(shapes * 2):
        pose = wp.transform((0.1 * place, 0, 0), turned)
        where = {"body": -1, "xform": pose} if place < len(shapes) else {"body": builder.add_body(xform=pose)}
        getattr(builder, f"add_shape_{kind}")(**where, **keys)
    builder.add_shape_heightfield(xform=wp.transform((1.2, 0, 0), wp.quat_identity()), heightfield=field)
    builder.add_shape_plane(xform=wp.transform((1.3, 0, 0), wp.quat_identity()), width=0.05, length=0.05)
    model = builder.finalize(device)
    solver = SolverDEM(model, GRAIN)
    state = advance(solver, model.state(), 20)
    assert state.particle_q.numpy()[:, 2] == pytest.approx(np.add(tops, RADIUS), abs=1e-4)
    assert solver.body_wrenches.numpy()[:, 2] == pytest.approx([-WEIGHT] * len(shapes), rel=0.03)


def test_edits_forces_and_flags_of_particles_are_obeyed(device):
    builder = builder_with([(x, 0, 1) for x in range(5)])
    builder.particle_flags[0], builder.particle_mass[1] = 0, 0.0
    model = builder.finalize(device)
    solver, state, following = SolverDEM(model), model.state(), model.state()
    state.particle_f.assign(np.outer(np.arange(5) == 2, (0, 0, WEIGHT)))
    advance(solver, state, 10)
    position, velocity = state.particle_q.numpy().copy(), state.particle_qd.numpy().copy()
    assert velocity[:, 2] == pytest.approx([0, 0, 0, -0.0981, -0.0981], abs=5e-4)
    position[[0, 3]], velocity[4] = [(7, 7, 7), (3, 5, 1)], (1, 0, 0)
    state.particle_q.assign(position), state.particle_qd.assign(velocity)
    solver.step(state, following, None, None, 1e-3)
    assert following.particle_q.numpy()[[0, 3, 4], :2] == pytest.approx(np.array([(7, 7), (3, 5), (4.001, 0)]))


def test_a_graph_outlives_new_gravity_and_a_reset_but_not_new_shapes(device):
    model, solver, state = on_the_ground(device, velocity=(0.3, 0, 0))
    with wp.ScopedCapture(device) as capture:
        advance(solver, state, 20)
    wp.capture_launch(capture.graph)
    first = state.particle_q.numpy().copy()
    for gravity in ((0, 5, -9.81), (0, 0, -9.81)):
        model.set_gravity(gravity)
        solver.notify_model_changed(newton.ModelFlags.MODEL_PROPERTIES)
        state.assign(model.state())
        solver.reset(state)
        wp.capture_launch(capture.graph)
        assert np.array_equal(state.particle_q.numpy(), first) == (gravity[1] == 0)
    solver.notify_model_changed(newton.ModelFlags.ALL)
    wp.capture_launch(capture.graph)
    solver.check()
    speed = state.particle_qd.numpy()[0, 0]
    model.shape_material_mu.fill_(0.0)
    solver.notify_model_changed(newton.ModelFlags.SHAPE_PROPERTIES)
    assert advance(solver, state, 10).particle_qd.numpy()[0, 0] == pytest.approx(speed)
    wp.capture_launch(capture.graph)
    with pytest.raises(InputError, match="Capture it again"):
        solver.check()
    assert advance(solver, state, 1).particle_qd.numpy()[0, 0] == pytest.approx(speed)


@pytest.mark.parametrize("steps", [0.3, 1.4, 10])
def test_a_wall_keeps_its_bodys_speed_whatever_newtons_step(device, steps):
    model = with_a_plate(builder_with(LAYER), 1.0, device)
    solver, state, dt = SolverDEM(model, GRAIN, dt=2e-5), model.state(), steps * 2e-5
    state.body_qd.assign([[0.5, 0, 0, 0, 0, 0]])
    for step in range(40):
        state.body_q.assign([[0.5 * step * dt, 0, 1, 0, 0, 0, 1]])
        advance(solver, state, 1, dt)
        assert solver.dem.walls["body_0"].velocity == pytest.approx((0.5, 0, 0), abs=1e-4)


def test_a_fault_shows_as_nan_and_a_reset_gets_over_it(device):
    model, solver, state = on_the_ground(device, velocity=(0, 0, -300))
    assert np.isnan(advance(solver, state, 1).particle_q.numpy()).all()
    with pytest.raises(SimulationError, match="overlaps the wall"):
        solver.check()
    state.assign(model.state())
    state.particle_qd.zero_()
    solver.reset(state)
    assert advance(solver, state, 5).particle_q.numpy() == pytest.approx(LAYER, abs=1e-4)


def coupled(model, law=GRAIN, substeps=1, mode="lagged", **config):
    rigid = Coupled.Entry("rigid", newton.solvers.SolverFeatherstone, bodies=[0], joints=[0])
    sand = Coupled.Entry("sand", lambda view: SolverDEM(view, law), particles=list(range(16)), substeps=substeps)
    proxy = Coupled.Proxy("rigid", "sand", bodies=[0], mode=mode, collision_pipeline=lambda _: None)
    return Coupled(model, [rigid, sand], Coupled.Config([proxy], **config))


def with_a_plate(builder, height, device, density=1000.0, **keys):
    body = builder.add_body(xform=wp.transform((0, 0, height), wp.quat_identity()), **keys)
    builder.add_shape_box(body, hx=0.03, hy=0.03, hz=0.005, cfg=builder.ShapeConfig(density=density, mu=0.5))
    return builder.finalize(device)


def coupled_run(solver, model, steps, dt=1e-3):
    states = [model.state(), model.state()]
    with wp.ScopedCapture(model.device) as capture:
        solver.step(*states, None, None, dt)
        solver.step(*states[::-1], None, None, dt)
    for _ in range(steps // 2):
        wp.capture_launch(capture.graph)
    solver.solver("sand").check()
    return states[0]


@pytest.mark.parametrize(
    ("modulus", "substeps", "mode"),
    [
        (1e7, 1, "lagged"),
        pytest.param(1e10, 5, "lagged", marks=pytest.mark.exhaustive),
        (1e7, 5, "lagged"),
        (1e7, 1, "staggered"),
    ],
)
def test_a_light_plate_comes_to_rest_on_grains_far_stiffer_than_newtons_step(device, modulus, substeps, mode):
    builder = builder_with(LAYER)
    builder.add_ground_plane()
    model = with_a_plate(builder, 2 * RADIUS + 0.006, device)
    solver = coupled(model, dem.Hertz(modulus, 0.3, 0.5, 0.5, rolling_friction=0.3), substeps, mode)
    state = coupled_run(solver, model, 200)
    assert state.body_q.numpy()[0, 2] == pytest.approx(2 * RADIUS + 0.005, abs=1e-4)
    assert np.abs(state.body_qd.numpy()[0, :3]).max() < 5e-4
    assert solver.solver("sand").body_wrenches.numpy()[0, 2] == pytest.approx(
        9.81 * model.body_mass.numpy()[0], rel=1e-3
    )


@pytest.mark.parametrize("dt", [2.5e-4, 5e-4, 2e-3])
def test_a_heavy_body_on_barely_damped_grains_gains_no_energy(device, dt):
    builder = builder_with(LAYER)
    builder.add_ground_plane()
    model = with_a_plate(builder, 2 * RADIUS + 0.005, device, density=50_000.0)
    state = coupled_run(coupled(model, dem.Hertz(1e7, 0.3, 0.95, 0.5)), model, round(0.6 / dt), dt)
    rest = 2 * (9.81 * 1.8 / 16 / (4 / 3 * 1e7 / 0.91 * RADIUS**0.5)) ** (2 / 3)
    energy = state.body_qd.numpy()[0, 2] ** 2 / 2 + 9.81 * (state.body_q.numpy()[0, 2] - 2 * RADIUS - 0.005)
    assert energy < -0.6 * 9.81 * rest, "it has come most of the way from where it began to where it would rest"


def test_a_kinematic_proxy_does_not_give_way(device):
    builder = builder_with(LAYER)
    builder.add_ground_plane()
    model = with_a_plate(builder, 2 * RADIUS + 0.005 - 2e-4, device, is_kinematic=True)
    solver = coupled(model)
    coupled_run(solver, model, 20)
    hertz = 16 * 4 / 3 * 1e7 / 0.91 * RADIUS**0.5 * 1e-4**1.5
    assert solver.solver("sand").body_wrenches.numpy()[0, 2] == pytest.approx(hertz, rel=0.01)


def test_coupling_conserves_momentum_and_harvest_clears_its_output(device):
    model = with_a_plate(builder_with(LAYER, velocity=(0, 0.1, 1), gravity=(0, 0, 0)), 0.02, device)
    solver = coupled(model)
    state = coupled_run(solver, model, 40)
    of_plate = model.body_mass.numpy()[0] * state.body_qd.numpy()[0, :3]
    assert of_plate[2] > 8 * MASS
    assert of_plate + MASS * state.particle_qd.numpy().sum(axis=0) == pytest.approx(
        16 * MASS * np.array([0, 0.1, 1]), abs=1e-5
    )
    wrenches, no_proxy = wp.ones(2, wp.spatial_vector, device=device), wp.array([-1], dtype=int, device=device)
    states = dict.fromkeys(("body_qd_before", "state", "state_out", "contacts"))
    solver.solver("sand").coupling_harvest_proxy_wrenches(no_proxy, wrenches, dt=1e-3, **states)
    assert not wrenches.numpy().any()
    with pytest.raises(InputError, match="iterations=1"):
        coupled(model, iterations=2)


def test_the_arm_lifts_grains_and_its_joints_carry_their_weight(device):
    assert len(DIGGER.read_text().splitlines()) < 150
    with wp.ScopedDevice(device):
        held, lifted = runpy.run_path(str(DIGGER))["main"](0.014, newton.viewer.ViewerNull())
    assert lifted > 1.0
    assert held == pytest.approx(lifted, rel=0.02)


def test_the_docs_box_is_held_up_by_its_weight(capsys):
    exec(program("newton"), {})
    assert float(capsys.readouterr().out.split()[-6]) == pytest.approx(9.81 * 1000 * 0.08**2 * 0.02, rel=0.01)


def world_with_a_paddle(number):
    """A kinematic box sweeps through a layer of grains. Worlds differ in their count, speed and friction."""
    builder = builder_with(LAYER[number:])
    builder.default_shape_cfg.mu = 0.2 + 0.1 * number
    paddle = builder.add_body(xform=wp.transform((-0.027, 0, 0.011), wp.quat_identity()), is_kinematic=True)
    builder.add_shape_box(paddle, hx=0.005, hy=0.03, hz=0.01)
    builder.body_qd[paddle] = wp.spatial_vector(0.3 + 0.1 * number, 0, 0, 0, 0, 0)
    return builder


def with_worlds(numbers, device):
    builder = builder_with([])
    builder.add_ground_plane()
    for number in numbers:
        builder.add_world(world_with_a_paddle(number))
    model = builder.finalize(device)
    return model, SolverDEM(model, GRAIN), model.state()


def swept(solver, state, steps):
    for _ in range(steps):
        advance(solver, state, 1)
        poses = state.body_q.numpy().copy()
        poses[:, 0] += 1e-3 * state.body_qd.numpy()[:, 0]
        state.body_q.assign(poses)
    return state.particle_q.numpy().copy()


def test_each_of_newtons_worlds_moves_as_it_does_alone_and_is_reset_alone(device):
    model, solver, state = with_worlds(range(3), device)
    world_of, start = model.particle_world.numpy(), model.state()
    after_20 = swept(solver, state, 20)
    assert list(solver.worlds) == [0, 1, 2] and (after_20 - start.particle_q.numpy())[:, 0].max() > 0.003

    for name, chosen in (("particle_q", world_of == 1), ("particle_qd", world_of == 1), ("body_q", 1)):
        values = getattr(state, name).numpy().copy()
        values[chosen] = getattr(start, name).numpy()[chosen]
        getattr(state, name).assign(values)
    mask = wp.array([False, True, False, False], dtype=wp.bool, device=device)
    with wp.ScopedCapture(device) as capture:
        solver.reset(state, mask)
    wp.capture_launch(capture.graph)
    after_40 = swept(solver, state, 20)
    solver.check()
    for number in range(3):
        _model, alone, own = with_worlds([number], device)
        assert (swept(alone, own, 20) == after_20[world_of == number]).all()
        expected = after_20[world_of == 1] if number == 1 else swept(alone, own, 20)
        assert (after_40[world_of == number] == expected).all()


def test_one_of_newtons_worlds_stops_alone(device):
    model, solver, state = with_worlds(range(3), device)
    world_of, velocity = model.particle_world.numpy(), state.particle_qd.numpy().copy()
    velocity[np.argmax(world_of == 2)] = (0, 0, 1e6)
    state.particle_qd.assign(velocity)
    assert (np.isnan(swept(solver, state, 3)).all(axis=1) == (world_of == 2)).all()
    with pytest.raises(SimulationError, match="world 2: in frame"):
        solver.check()
