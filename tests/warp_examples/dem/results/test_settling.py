"""A scene with `until = "settled"` ends when its particles are at rest for good, and no sooner."""

import json
from dataclasses import replace

import numpy as np
import pytest
from drag import hindered
from grains import GRAIN, RADIUS, WEIGHTLESS, differing, grains, pack

from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError
from warp_examples.runner import run

FLOOR = dem.Plane((0, 0, 0), (0, 0, 1))
FEED = {"box": [[0.1, 0.112], [0, 0.012], [0, 0.012]], "diameters": [2 * RADIUS], "density": 2500}


def dropped(height=0.0, walls=(), **settings):
    settings = {"duration": 1.5, "until": "settled", "dt": 5e-5} | settings
    return dem.Scene(grains([0, 0, RADIUS + height]), GRAIN, walls=[FLOOR, *walls], **settings)


def ran(scene, device):
    solver = dem.Solver(scene, device)
    solver.run()
    return solver


@pytest.mark.parametrize("seed", range(4))
def test_a_ball_settles_soon_after_its_last_bounce(seed, device):
    random = np.random.default_rng(seed)
    height, restitution = random.uniform(0.002, 0.03), random.uniform(0.3, 0.7)
    scene = dropped(height, steps_per_frame=int(random.integers(20, 300)))
    solver = ran(replace(scene, contact=replace(GRAIN, restitution=restitution)), device)
    bouncing = np.sqrt(2 * height / 9.81) * (1 + restitution) / (1 - restitution)
    assert solver.settled and 0.9 * bouncing < solver.time < bouncing + 0.15
    assert solver.results() == {"settled at": pytest.approx(solver.time)}


def test_a_slow_start_is_not_rest(device):
    for gravity in (0, 0, -1e-4), (0.002, 0, -9.81):  # The second rolls the ball along the floor.
        with pytest.warns(UserWarning, match="had not settled by 0.3 s: their mean speed"):
            assert not ran(dropped(0.0 if gravity[0] else 0.01, gravity=gravity, duration=0.3), device).settled


def test_sinking_steadily_through_a_fluid_is_not_rest(device):
    scene = dem.Scene(grains([0, 0, 0]), GRAIN, gravity=(0, 0, -0.1), forces=[hindered], duration=1, until="settled")
    with pytest.warns(UserWarning, match="their mean speed was 0.005 m/s"):
        ran(replace(scene, dt=1e-4), device)


def lid(*motion, **keys):
    return dem.Plane((0, 0, 2 * RADIUS + 0.003), (0, 0, -1), motion=motion, name="lid", **keys)


@pytest.mark.parametrize(
    "settings",
    [
        {"sources": [dem.Source(count=1, start=0.3, **FEED)]},
        {"sources": [dem.Source(mass_rate=0.004, end=0.3, **FEED)]},
        {"walls": [lid(dem.Motion(0.3, removed=True))]},
        {"walls": [lid(dem.Motion(servo={"force": 0.1, "max_speed": 0.01}))]},
        {"reports": [dem.Report("force", wall="plane 1", start=0.3)]},
        {"changes": [dem.Change(0.3, {"contact.friction": 0.1})]},
    ],
    ids=["fill", "feed", "stage", "servo", "report", "change"],
)
def test_what_is_still_to_come_is_waited_for(settings, device):
    assert ran(dropped(), device).time < 0.15
    solver = ran(dropped(**settings), device)
    assert solver.settled and 0.3 < solver.time < 0.6 and not np.isnan(list(solver.results().values())).any()


def test_a_moving_wall_is_waited_for_unless_it_is_leaving(device):
    assert ran(dropped(walls=[lid(velocity=(0, 0, 0.001))]), device).time < 0.15
    with pytest.warns(UserWarning, match="the wall 'lid' was still moving"):
        ran(dropped(walls=[lid(velocity=(0, 0, -0.001))], duration=0.3), device)
    with pytest.warns(UserWarning, match="cannot end as settled, since it has to wait for the end of the source"):
        dem.Solver(dropped(sources=[dem.Source(mass_rate=0.004, **FEED)]), device)
    with pytest.raises(InputError, match="settled"):
        dropped(until="rest")


def test_a_confined_sample_settles_with_no_gravity_and_at_the_same_step_after_a_resume(device, tmp_path):
    spheres, length = pack(0, ratio=1.0, side=4)
    scene = dem.Scene(
        spheres, GRAIN, gravity=WEIGHTLESS, periodic=[(0, 0.92 * length)] * 3, duration=2, until="settled"
    )
    scene.max_overlap = 1.0
    whole = ran(scene, device)
    velocity = whole.snapshot()["velocity"]
    assert whole.settled and np.ptp(velocity, axis=0).max() < 0.01 < np.abs(velocity).max()  # It drifts as one body.
    for steps_left in (0, 300, 431):
        first = dem.Solver(scene, device)
        first.run(whole.time - steps_left * whole.dt)
        resumed = ran(dem.read_state(first.save(tmp_path / f"{steps_left}.npz")), device)
        assert resumed.time == whole.time and differing(whole.snapshot(), resumed.snapshot()) == []


def test_a_change_from_python_starts_the_wait_again(device):
    solver = ran(dropped(), device)
    first = solver.time
    solver.run()
    assert solver.time == first
    arrays = solver.arrays
    arrays.position.assign(arrays.position.numpy() + [0, 0, 0.02])
    arrays.write_back()
    solver.run()
    assert solver.settled and solver.time > first + 0.17


def test_the_command_line_ends_early_with_its_outputs_and_times_the_checks(device, tmp_path, capsys):
    scene = 'duration = 2.0\nuntil = "settled"\n[contact]\nlaw = "hertz"\nyoungs_modulus = 1e7\npoisson_ratio = 0.3\n'
    scene += "restitution = 0.5\nfriction = 0.5\n[[source]]\ncount = 1\n"
    scene += "".join(f"{key} = {value}\n" for key, value in FEED.items())
    scene += '[[wall]]\nshape = "plane"\npoint = [0, 0, 0]\nnormal = [0, 0, 1]\n'
    (path := tmp_path / "ball.toml").write_text(scene)
    state, log = tmp_path / "end.npz", tmp_path / "run.jsonl"
    flags = ["--device", str(device), "--save", str(state), "--quiet"]
    expected = ran(dem.read_scene(path), device)
    for start in (
        ["--scene", str(path), "--frames", "3", "--timing", "async"],
        ["--resume", str(state), "--frames", "99"],
    ):
        assert run(EXAMPLE, [*start, *flags]) == 0
    assert run(EXAMPLE, ["--scene", str(path), "--timing", "async", "--log", str(log), *flags]) == 0
    printed = capsys.readouterr().out
    assert "had not settled" in printed and printed.count(f"settled at: {expected.time:.4g} s") == 2
    frames = [record for record in map(json.loads, log.read_text().splitlines()) if record["type"] == "frame"]
    assert len(frames) == np.load(state)["frames"] == expected.frame
    assert ["until" in json.dumps(frame) for frame in frames] == [number % 3 == 2 for number in range(len(frames))]
