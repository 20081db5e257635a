"""Nothing passes through anything: an overlap beyond the law's range stops the run."""

import re
from dataclasses import replace

import numpy as np
import pytest
from grains import ELASTIC, GRAIN, MASS, RADIUS, WEIGHTLESS, after, grains
from pytest import approx
from surfaces import as_mesh, fold

from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError, SimulationError
from warp_examples.runner import run

UP = np.array([0.0, 0.0, 1.0])
FLOOR = dem.Plane((0, 0, 0), UP, name="floor")
SOFT = replace(GRAIN, youngs_modulus=1e6)
OBSTACLES = {
    "plane": FLOOR,
    "mesh": as_mesh(fold(0), name="floor"),
    "rod": dem.Cylinder((0, 0, -0.001), (1, 0, 0), 0.001, inside=False, name="floor"),
    "drum": dem.Cylinder((0, 0, 1), (1, 0, 0), 1.0, name="floor"),
}


def shot(target, speed, **keys):
    """A ball at a frozen one, or at a wall."""
    if target == "sphere":
        balls = grains([4 * RADIUS * UP, -RADIUS * UP], velocity=-speed * UP, frozen=[False, True])
        return dem.Scene(balls, SOFT, gravity=WEIGHTLESS, **keys)
    ball = grains(4 * RADIUS * UP, velocity=-speed * UP)
    return dem.Scene(ball, SOFT, walls=[OBSTACLES[target]], gravity=WEIGHTLESS, **keys)


@pytest.mark.parametrize("target", ["sphere", *OBSTACLES])
def test_a_hit_too_fast_for_the_modulus_names_the_bodies_the_time_and_the_cause(device, target):
    other = "particle 1" if target == "sphere" else "the wall 'floor'"
    scene = shot(target, 15.0, steps_per_frame=1000)
    with pytest.raises(SimulationError, match=f"particle 0 overlaps {other} .*youngs_modulus too low") as raised:
        after(0.01, scene, device)
    assert 0 <= float(re.search(r"at (\S+) s", str(raised.value))[1]) - 3.5 * RADIUS / 15 <= scene.dt


@pytest.mark.parametrize("radii_a_step", [0.7, 1.9, 3.7, 5.3, 9.1])
@pytest.mark.parametrize("target", ["sphere", *OBSTACLES])
def test_no_step_jumps_through_a_body(device, target, radii_a_step):
    with pytest.raises(SimulationError, match=r"overlaps|passed through|could jump through"):
        after(0.002, shot(target, radii_a_step * RADIUS / 1e-4, dt=1e-4), device)


def test_a_lid_that_would_crush_a_grain_stops_the_run(device):
    lid = dem.Plane(2.1 * RADIUS * UP, -UP, name="lid", velocity=-0.05 * UP)
    with pytest.raises(SimulationError, match="a load too high for the youngs_modulus"):
        after(0.3, dem.Scene(grains(RADIUS * UP), GRAIN, walls=[FLOOR, lid]), device)


def test_a_large_ball_does_not_press_a_small_grain_into_the_floor(device):
    balls = dem.Spheres([0.0522 * UP, 0.001 * UP], [0.05, 0.001], density=[7800, 2500], velocity=[-0.1 * UP, 0 * UP])
    with pytest.raises(SimulationError, match=r"particle 1.*max_overlap = 0\.5"):
        after(0.05, dem.Scene(balls, GRAIN, walls=[FLOOR]), device)


def test_a_step_that_is_too_long_is_named_as_the_cause(device):
    with pytest.warns(UserWarning, match="unstable"):
        scene = dem.Scene(grains(RADIUS * UP), dem.Hooke(2e3, 0, 0, 0, 0), walls=[FLOOR], dt=2e-3)
    with pytest.raises(SimulationError, match=r"dt = 0\.002 s is too long"):
        after(1.0, scene, device)


def test_the_summary_has_the_largest_overlap_of_any_step_across_a_resume(device, tmp_path):
    stiffness = 4 / 3 * 1e7 / (2 * (1 - 0.3**2)) * np.sqrt(RADIUS)
    hertz = (1.25 * MASS * 2.0**2 / stiffness) ** 0.4 / RADIUS
    ball = grains(1.1 * RADIUS * UP, velocity=-2 * UP)
    scene = dem.Scene(ball, ELASTIC, walls=[FLOOR], gravity=WEIGHTLESS, max_overlap=1.02 * hertz)
    solver = dem.Solver(scene, device)
    assert solver.summary()["largest_overlap"] == 0
    solver.step()
    assert solver.summary()["largest_overlap"] == approx(hertz, rel=0.01) and not len(solver.contacts()["overlap"])
    solver.save(tmp_path / "state.npz")
    resumed = dem.Solver(dem.read_state(tmp_path / "state.npz"), device)
    assert resumed.summary()["largest_overlap"] == solver.summary()["largest_overlap"]
    assert resumed.scene.max_overlap == scene.max_overlap
    with pytest.raises(SimulationError, match="max_overlap"):
        after(0.005, replace(scene, max_overlap=0.98 * hertz), device)


def test_the_limit_applies_to_the_start_too(device):
    scene = dem.Scene(grains(0.3 * RADIUS * UP), GRAIN, walls=[FLOOR])
    with pytest.raises(InputError, match="70% of a radius"):
        dem.Solver(scene, device)
    assert dem.Solver(replace(scene, max_overlap=0.8), device).summary()["largest_overlap"] == approx(0.7)


@pytest.mark.parametrize("limit", [0, -1, 2.5, np.inf, "deep", True])
def test_a_limit_that_is_no_share_of_a_radius_is_refused(limit):
    with pytest.raises(InputError, match="max_overlap must be a number above 0 and at most 2"):
        dem.Scene(grains(UP), GRAIN, max_overlap=limit)


def test_the_command_line_sets_the_limit_and_prints_the_largest(capsys):
    flags = ["--scene", "bed", "--particles", "20", "--frames", "10", "--device", "cpu"]
    assert run(EXAMPLE, flags) == 0
    assert re.search(r"Largest overlap: 0\.0\d+ of a radius \(max_overlap is 0\.5\)", capsys.readouterr().out)
    assert run(EXAMPLE, [*flags, "--set", "max_overlap=0.001"]) == 1
    assert "max_overlap = 0.001 radii" in capsys.readouterr().err


def test_a_resume_may_raise_the_limit(tmp_path):
    dem.Solver(shot("plane", 3.0, duration=0.02), "cpu").save(tmp_path / "state.npz")
    flags = ["--resume", str(tmp_path / "state.npz"), "--quiet", "--device", "cpu"]
    assert run(EXAMPLE, [*flags, "--set", "max_overlap=0.2"]) == 1
    assert run(EXAMPLE, [*flags, "--set", "max_overlap=1"]) == 0
    with pytest.raises(SystemExit, match="2"):
        run(EXAMPLE, [*flags, "--set", "max_overlap=1", "--set", "dt=1e-6"])
