"""Calls of `run` add up, and the means that are read after one cover it."""

import math

import numpy as np
import pytest
from grains import GRAIN, RADIUS, differing, grains
from hypothesis import given, settings
from hypothesis import strategies as st

from warp_examples import dem


def test_calls_shorter_than_a_step_add_up_and_leave_the_state_of_one_call(device):
    split, whole = (dem.Solver(dem.Scene(grains([0, 0, 0]), GRAIN), device) for _ in range(2))
    assert split.dt > 2e-5
    for _ in range(1000):
        split.run(seconds=1e-5)
    whole.run(seconds=0.01)
    assert split.time == pytest.approx(0.01, abs=split.dt / 2) and differing(split.state(), whole.state()) == []
    assert split.snapshot()["velocity"][0, 2] == pytest.approx(-9.81 * split.time, rel=1e-4)


@settings(max_examples=8)
@given(calls=st.lists(st.tuples(st.floats(0, 1e-4), st.booleans()), min_size=8, max_size=12))
def test_any_calls_end_within_a_step_of_their_sum_across_saves(calls, tmp_path_factory):
    path, solver = tmp_path_factory.mktemp("calls") / "a.npz", dem.Solver(dem.Scene(grains([0, 0, 0]), GRAIN), "cpu")
    for seconds, is_saved in [*calls, *[(0.4 * solver.dt, True)] * 4]:
        solver.run(seconds=seconds)
        if is_saved:
            solver.save(path)
            solver = dem.Solver(dem.read_state(path), "cpu")
    assert abs(solver.time - math.fsum(seconds for seconds, _ in calls) - 1.6 * solver.dt) <= 0.5001 * solver.dt


def test_means_cover_the_last_call_and_after_a_step_its_frame(device):
    belt = dem.Plane((0, 0, 0), (0, 0, 1), name="floor", surface_velocity=(1, 0, 0))
    solver = dem.Solver(
        dem.Scene(grains([0.1, 0, 1.04 * RADIUS], velocity=(0, 0, -1)), GRAIN, walls=[belt], dt=1e-5), device
    )

    def assert_means_since(time, before):
        summary, after, seconds = solver.summary(), solver.walls["floor"].totals, solver.time - time
        assert abs(after.impulse[2] - before.impulse[2]) > 1e-5
        assert summary["wall_mean_forces"]["floor"] == pytest.approx((after.impulse - before.impulse) / seconds)
        assert summary["wall_torques"]["floor"] == pytest.approx(
            (after.angular_impulse - before.angular_impulse) / seconds
        )
        assert summary["wall_power"]["floor"] == pytest.approx((after.work - before.work) / seconds)

    for seconds in (0.0004, 0.0001, 0.0005):  # The second lies inside a frame, and the third ends one.
        start = solver.time, solver.walls["floor"].totals
        solver.run(seconds=seconds)
        assert_means_since(*start)
    start = solver.time, solver.walls["floor"].totals
    solver.step()
    assert_means_since(*start)
    start = solver.time, solver.walls["floor"].totals
    solver.run(seconds=0.15205)
    assert_means_since(*start)


def test_the_discharge_rate_covers_the_last_call(device):
    falling = grains(np.outer([0.01, 0.025, 0.04, 0.2], [0, 0, 1]), velocity=(0, 0, -1))
    reading = {"sinks": [dem.Sink("far", below=-9)], "reports": [dem.Report("flow", sink="far", start=0.045)]}
    solver = dem.Solver(dem.Scene(falling, GRAIN, gravity=(0, 0, 0), outlet=0.0, dt=2e-5, **reading), device)
    solver.run(seconds=0.02)
    solver.run(seconds=0.03)
    assert solver.summary()["discharge_rate"] == pytest.approx(2 * falling.mass[0] / 0.03)
