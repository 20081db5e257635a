import manual
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.validation import fluid, gravity
from warp_examples import catalog, nbody, sph
from warp_examples.errors import InputError, SimulationError
from warp_examples.nbody.scenes import restore_scene
from warp_examples.runner import run


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_dam_break(device):
    assert fluid.dam_break(device, [3456], frames=80).misses == []  # up to T = 5, short of the far wall
    after_the_splash = {answer.name: answer.measured for answer in fluid.dam_break(device, [1024], 120).answers}
    assert after_the_splash["escaped"] == 0


@pytest.mark.slow
def test_the_tank(device):
    assert fluid.tank(device, 1000, seconds=2).misses == []


@pytest.mark.parametrize("count", [1, 2, 9, 101])
@pytest.mark.parametrize("scene", [sph.dam_break, sph.tank])
def test_any_amount_of_water_stays_in_its_box(device, scene, count):
    solver = sph.Solver(scene(count), device)
    for _ in range(60):
        solver.step()
    position = solver.snapshot()["position"]
    assert position.shape == (count, 3)
    assert (position > 0).all() and (position[:, :2] < (solver.scene.length, solver.scene.width)).all()


def drop(device, velocity, **settings):
    rows = {"position": np.array([[0.03, 0.5, 3.0]]), "velocity": np.array([velocity], dtype=float)}
    solver = sph.Solver(sph.Scene(rows, 0.05, 1.0, 1.0, 1.0, **settings), device)
    for _ in range(30):
        solver.step()
    return solver.snapshot()


@pytest.mark.parametrize("speed", [0.0, 1.0, -20.0])
def test_a_drop_at_a_wall_neither_sticks_nor_leaks(device, speed):
    rows = drop(device, [speed, 0, 0])
    assert rows["velocity"][0, 2] == pytest.approx(-9.81 * 0.3, rel=1e-3)
    assert rows["velocity"][0, 0] >= speed - 1e-6
    assert 0 < rows["position"][0, 0] < 1


def test_water_too_fast_for_its_step_stops_the_run(device):
    with pytest.raises(SimulationError, match="faster than the fluid's sound"):
        drop(device, [0, 0, 60], frame=1)  # A scene from a saved state keeps its speed of sound.


@settings(max_examples=8)
@given(st.sampled_from([1, 2, 255, 256, 257]) | st.integers(3, 1500))
def test_accelerations_for_any_count(device, count):
    assert gravity.accelerations(device, count).misses == []


@pytest.mark.slow
def test_orbits(device):
    assert gravity.figure_eight(device).misses == []
    assert gravity.plummer(device, 400).misses == []


def test_a_fast_body_feels_a_weak_pull_and_a_slow_far_one_moves(device):
    position, velocity = np.array([[0, 0, 0], [1000, 0, 0], [0, 4096, 0.0]]), np.zeros((3, 3))
    velocity[1:] = (50, 0, 0), (0, 0.5, 0)
    solver = nbody.Solver(nbody.Scene(position, velocity, np.array([1000, 0, 0]), 0.0, 1e-4, 10_000), device)
    solver.step()
    rows = solver.snapshot()
    assert 50 - rows["velocity"][1, 0] == pytest.approx(1000 * (1 / 1000 - 1 / 1050) / 50, rel=0.01)
    assert rows["position"][2, 1] - 4096 == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize("common_speed", [0, 100])
@pytest.mark.parametrize(("dt", "resolved"), [(1e-2, False), (1e-4, True)])
def test_a_close_encounter_keeps_its_energy_or_stops_the_run(device, dt, resolved, common_speed):
    side = np.array([[1.0], [-1.0]])
    velocity = side * (0, 0.1, 0) + (0, 0, common_speed)
    solver = nbody.Solver(nbody.Scene(side * (0.5, 0, 0), velocity, np.ones(2), 0.0, dt, round(1 / dt)), device)
    solver.step()
    if resolved:
        assert solver.summary()["energy"] - common_speed**2 == pytest.approx(-0.99, rel=0.01)
    else:
        with pytest.raises(SimulationError, match=r"in frame 0, .* too long for a close encounter"):
            solver.snapshot()


@pytest.mark.parametrize(("dt", "resolved"), [(1 / 128, False), (1 / 4096, True)])
def test_a_massless_body_keeps_its_orbit_or_stops_the_run(device, dt, resolved):
    position, velocity = np.array([[0, 0, 0], [1.0, 0, 0]]), np.array([[0, 0, 0], [0, 0.25, 0]])
    solver = nbody.Solver(nbody.Scene(position, velocity, np.array([1.0, 0]), 0.0, dt, round(2 / dt)), device)
    solver.step()
    if resolved:
        place, motion = (np.linalg.norm(solver.snapshot()[name][1]) for name in ("position", "velocity"))
        assert motion**2 / 2 - 1 / place == pytest.approx(0.25**2 / 2 - 1, rel=0.01)
    else:
        with pytest.raises(SimulationError, match="in frame 0, the pull on body 1 changes too much"):
            solver.snapshot()


@pytest.mark.parametrize("common_speed", [0, 30])
def test_the_motion_of_the_whole_does_not_hide_a_wrong_energy(device, common_speed):
    scene = nbody.figure_eight()
    scene.velocity = scene.velocity + (0, 0, common_speed)
    scene.starting_energy = nbody.Solver(scene, device).summary()["energy"] + 0.1
    solver = nbody.Solver(scene, device)
    solver.step()
    with pytest.raises(SimulationError, match="the energy is off"):
        solver.summary()


@pytest.mark.parametrize(("size", "mass"), [(2.5e20, 1.3e31), (1e14, 1.0), (1e-8, 1.0)])
def test_units_that_float32_cannot_hold_are_refused(size, mass):
    with pytest.raises(InputError, match="nearer to 1"):
        nbody.Scene(size * np.eye(3), np.zeros((3, 3)), np.full(3, mass), 0.0)


@pytest.mark.parametrize(("size", "mass"), [(9e17, 1e31), (9e9, 1.0), (2e-5, 1.0)])
def test_gravity_is_right_in_the_furthest_units_that_are_accepted(device, size, mass):
    dt = 0.01 * np.sqrt(size**3 / mass)
    scene = nbody.Scene(np.outer([0, size], [1, 0, 0]), np.zeros((2, 3)), np.array([mass, 0]), 0.0, dt, 1)
    solver = nbody.Solver(scene, device)
    solver.step()
    assert solver.snapshot()["velocity"][1, 0] == pytest.approx(-mass / size**2 * dt, rel=1e-3)


def test_a_lone_body_flies_on(device):
    solver = nbody.Solver(nbody.Scene(np.zeros((1, 3)), np.array([[0.1, 0.7, 3.3]]), np.array([0.3]), 0.0), device)
    solver.step()
    assert solver.snapshot()["position"][0] == pytest.approx(np.array([0.1, 0.7, 3.3]) / 32)


def test_a_resumed_run_is_held_to_the_energy_of_its_original_start(device):
    state = nbody.Solver(nbody.figure_eight(), device).state()
    solver = nbody.Solver(restore_scene(state | {"starting_energy": 1.1 * state["starting_energy"]}), device)
    solver.step()
    with pytest.raises(SimulationError, match="the energy is off"):
        solver.summary()


@pytest.mark.parametrize(("velocity", "mass", "words"), [(np.eye(3), -1, "negative"), (np.eye(2, 3), 1, "shapes")])
def test_bodies_that_cannot_be_are_refused(velocity, mass, words):
    with pytest.raises(InputError, match=words):
        nbody.Scene(np.eye(3), velocity, np.full(3, mass), 0.1)


def test_the_plummer_sphere_starts_in_equilibrium(device):
    scene = nbody.plummer(6000)
    scene.softening = 0.001
    summary = nbody.Solver(scene, device).summary()
    assert summary["energy"] == pytest.approx(-0.25, rel=0.05)
    assert -2 * summary["kinetic_energy"] / summary["potential_energy"] == pytest.approx(1, rel=0.05)
    assert np.median(np.linalg.norm(scene.position, axis=1)) == pytest.approx(0.7686, rel=0.05)


@pytest.mark.parametrize(("name", "scene"), [("sph", "dam-break"), ("nbody", "collision")])
def test_saving_resuming_and_input(device, name, scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = f"--scene {scene} --particles 300"
    for flags in (
        f"{start} --frames 9 --save whole.npz --dump run.dump",
        f"{start} --frames 4 --save part.npz",
        "--resume part.npz --frames 9 --save part.npz",
        f"{start} --input run.dump --frames 0 --save read.npz",
    ):
        assert run(catalog.find(name)[1], f"{flags} --quiet --device {device}".split()) == 0
    whole, part = np.load("whole.npz"), np.load("part.npz")
    assert all(np.array_equal(whole[key], part[key]) for key in whole)
    assert np.allclose(np.load("read.npz")["position"], whole["position"])


def test_the_list_of_examples(command):
    printed = command("warp_examples").stdout
    assert all(word in printed for word in ("basic", "dem", "hopper", "sph", "dam-break", "nbody", "figure-eight"))


@pytest.mark.slow
def test_the_docs_example_runs_with_every_shared_feature(command, tmp_path):
    (tmp_path / "fountain.py").write_text(manual.program("fountain"))
    command("fountain", "--particles", 50, "--frames", 6, "--save", "end.npz", "--output", "a.usd", "--device", "cpu")
    assert np.load("end.npz")["position"][:, 2].min() > 0.1
    flags = ("--example", "fountain", "--particles", "100,1k", "--output", "out", "--emulate-queue", 8)
    assert "fountain" in command("warp_examples.scale", *flags).stdout
