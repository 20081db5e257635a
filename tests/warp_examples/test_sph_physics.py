"""SPH against theory and experiment, and what it refuses."""

from dataclasses import replace

import numpy as np
import pytest
from released import STATES

from benchmarks.validation import fluid, lobovsky
from warp_examples import sph
from warp_examples.errors import InputError
from warp_examples.sph.scenes import restore_scene


def block(*counts, spacing=0.05):
    return (np.indices(counts).reshape(3, -1).T + 0.5) * spacing


def after(frames, scene, device):
    solver = sph.Solver(scene, device)
    for _ in range(frames):
        solver.step()
    return solver.snapshot()


@pytest.mark.slow
def test_the_long_dam_break_arrives_on_time_unless_the_floor_grips(device):
    assert fluid.surge(device, 24, until=2.7).arrival == pytest.approx(lobovsky.ARRIVAL, rel=0.08)
    assert 2.7 < fluid.surge(device, 24, until=3.8, floor_grip=0.5).arrival < 3.8


@pytest.mark.gpu
def test_the_long_dam_break_gives_the_far_wall_the_measured_impulse():
    assert fluid.long_dam_break("cuda", [240]).misses == []


@pytest.mark.parametrize(("level", "expected"), [(0.3, 0.9), (0.15, 0.4), (0.01, 0)])
def test_the_sensor_on_that_wall_reads_still_water(level, expected):
    x, _, height = block(322, 1, round(level / 0.005), spacing=0.005).T
    probes = lobovsky.Probes(0.005)
    probes.sample(0.001, x, height, 1000 * 9.81 * (level - height))
    assert probes.pressures[-1] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("height", "speed"), [(6.0, 0.0), (0.5, 10.0)], ids=["dropped", "thrown"])
def test_water_that_starts_with_more_head_than_its_depth_is_stiff_enough_for_its_impact(device, height, speed):
    position = block(1, 1, 6) + (0, 0, height)
    scene = sph.Scene({"position": position, "velocity": 0 * position - (0, 0, speed)}, 0.05, 0.05, 0.05, 0.3)
    solver = sph.Solver(replace(scene, frame_time=0.002), device)
    densities = []
    while solver.time < (0.1 if speed else 1.2):
        solver.step()
        densities.append(solver.snapshot()["density"].max())
    assert 1010 < max(densities) < 1110  # Joukowsky's hammer compresses by the Mach number, which is a tenth.


@pytest.mark.parametrize("depth", [0.05, 4.0])
def test_a_tank_starts_at_rest_whatever_its_depth_is_said_to_be(device, depth):
    rows = after(10, replace(sph.tank(216), depth=depth), device)
    assert np.abs(rows["velocity"]).max() < 0.03 and rows["density"].max() < 1010


def test_a_column_that_hits_the_floor_has_joukowskys_pressure_and_does_not_ring(device):
    position = block(1, 1, 80)
    scene = sph.Scene({"position": position, "velocity": 0 * position - (0, 0, 2)}, 0.05, 0.05, 0.05, 400.0)
    rows = after(1, replace(scene, frame_time=3 / scene.sound_speed), device)
    pressure = rows["pressure"] / (1000 * scene.sound_speed * 2)
    assert pressure[:25] == pytest.approx(1, rel=0.03)
    assert pressure.max() < 1.05


def test_the_damping_of_an_impact_grows_as_its_speed_squared_up_to_the_acoustic_limit(device):
    def slowing(mach):
        rows = {"position": np.array([[0.475, 0.5, 3], [0.525, 0.5, 3]]), "velocity": np.zeros((2, 3))}
        scene = sph.Scene(rows, 0.05, 1.0, 1.0, 1.0, viscosity=0.0, frame_time=1e-4, frame=1)
        rows["velocity"][:, 0] = np.array([0.5, -0.5]) * mach * scene.sound_speed
        scene.particles = rows
        return rows["velocity"][0, 0] - after(1, scene, device)["velocity"][0, 0]

    machs = np.array([0.1, 0.2, 0.4, 0.8])
    found = np.array([slowing(mach) for mach in machs])
    assert found / found[-1] == pytest.approx(np.minimum(3 * machs, 1) * machs / 0.8, rel=0.01)


@pytest.mark.parametrize("across", [1, 2, 3])
def test_a_channel_of_any_width_has_the_same_flow(device, across):
    def flow(across):
        rows = {"position": block(4, across, 6)}
        rows["density"] = np.full(len(rows["position"]), 1005.0)  # under pressure, so that every wall pushes
        scene = sph.Scene(rows, 0.05, 0.2, 0.05 * across, 1.0, frame_time=0.002)
        return after(1, scene, device)["velocity"].reshape(4, across, 6, 3)

    assert np.abs(flow(across) - flow(8)[:, :1]).max() < 1e-4


def test_the_far_wall_of_a_long_box_acts_as_that_of_a_short_one(device):
    def bounce(length):
        rows = {"position": np.array([[length - 0.1, 0.5, 3.0]]), "velocity": np.array([[3.0, 0, 0]])}
        return after(8, sph.Scene(rows, 0.05, length, 1.0, 1.0), device)["position"][0, 0] - length

    assert bounce(150_000.003) == pytest.approx(bounce(1.0), abs=1e-4)


def test_gravity_acts_in_full_on_a_fast_drop_at_a_short_step(device):
    rows = {"position": np.array([[0.5, 0.5, 3.0]]), "velocity": np.array([[0, 0, -40.0]])}
    velocity = after(2000, sph.Scene(rows, 0.05, 1.0, 1.0, 1.0, frame_time=1e-7), device)["velocity"]
    assert (float(velocity[0, 2]) + 40) / 2e-4 == pytest.approx(-9.81, rel=0.01)


def test_slow_compression_raises_the_density_at_a_short_step(device):
    rows = {"position": np.array([[0.475, 0.5, 3], [0.525, 0.5, 3]]), "velocity": np.array([[0.1, 0, 0], [-0.1, 0, 0]])}
    scene = sph.Scene(rows, 0.05, 1.0, 1.0, 1.0)
    gains = [after(steps, replace(scene, frame_time=1e-4 / steps), device)["density"][0] - 1000 for steps in (10, 2000)]
    assert gains[1] == pytest.approx(gains[0], rel=0.02)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"length": 0.9}, "particle 1440: the particle is outside the box"),
        ({"particles": {"position": np.full((1, 3), np.nan)}}, "particle 0: position .* must be finite"),
        ({"particles": {"position": np.zeros((4, 2))}}, r"position must have shape \(N, 3\)"),
        ({"particles": {"position": block(1, 1, 1), "density": np.ones(1)}}, "far from water's"),
        (
            {"particles": {"position": block(1, 1, 3), "velocity": np.zeros((2, 3))}},
            r"velocity must have shape \(3, 3\)",
        ),
        ({"width": 0.225}, "width is 4.5 spacings"),
        ({"width": 0.01}, "width must be"),
        ({"floor_grip": 1.5}, "floor_grip must be"),
    ],
)
def test_water_that_the_model_cannot_hold_is_refused(change, words):
    scene = sph.Scene({"position": block(20, 4, 20)}, 0.05, 1.0, 0.2, 1.0)
    with pytest.raises(InputError, match=words):
        replace(scene, **change)


def test_a_released_state_steps_on_as_that_release_did(device):
    scene = restore_scene(np.load(STATES / "sph.npz"))
    assert after(50, scene, device)["position"].mean(axis=0)[::2] == pytest.approx([0.68207, 0.15275], rel=1e-3)
