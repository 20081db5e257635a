"""Controlling each world's walls through its row of the arrays."""

import numpy as np
import pytest
import warp as wp
from grains import assert_alike
from manual import program
from small_worlds import on_device, with_a_lid, worlds_of

from warp_examples import dem

pytestmark = pytest.mark.slow


@wp.kernel
def press(force: wp.array[wp.vec3], goal: wp.array[float], velocity: wp.array[wp.vec3]):
    row = wp.tid()
    velocity[row] = wp.vec3(0.05, 0.0, wp.clamp(0.05 * (force[row].z - goal[row]), -1.0, 1.0))


def pressing(lid, run, goals, device):
    goal, force, velocity = wp.array(goals, dtype=float, device=device), lid.force, lid.velocity

    def control_step():
        wp.launch(press, len(goals), [force, goal, velocity], device=device)
        run.step()

    return control_step


@pytest.mark.parametrize("is_captured", [False, True])
def test_each_world_obeys_its_own_row_and_a_reset_repeats_its_episode(device, is_captured):
    scenes, goals = [with_a_lid(seed=seed) for seed in range(3)], [10.0, 20.0, 30.0]
    worlds, mask = worlds_of(scenes, device), on_device([False] * 3, device)
    control_step = pressing(worlds.walls["lid"], worlds, goals, device)

    def turn():
        worlds.reset(mask)
        control_step()

    turn()
    if is_captured:
        with wp.ScopedCapture(device) as capture:
            turn()
    for number in range(1, 30):
        mask.assign([False, number == 12, False])
        wp.capture_launch(capture.graph) if is_captured else turn()
    for number, frames in enumerate([30, 18, 30]):
        solver = dem.Solver(scenes[number], device)
        alone = pressing(solver.walls["lid"].arrays, solver, goals[number : number + 1], device)
        for _ in range(frames):
            alone()
        assert_alike(worlds[number], solver)
        assert (worlds.walls["lid"].force.numpy()[number] == solver.walls["lid"].arrays.force.numpy()).all()
    assert (worlds.walls["lid"].force.numpy()[:, 2] > 1).all()


def test_a_refused_command_stops_one_world_until_it_is_reset(device):
    worlds = worlds_of([with_a_lid()] * 3, device)
    lid, stopped = worlds.walls["lid"], worlds.stopped
    lid.velocity.assign([(0, 0, -0.1), (0, np.nan, 0), (0, 0, -0.2)])
    for _ in range(3):
        worlds.step()
    assert "'lid' was given a NaN" in worlds.faults[1] and np.isnan(lid.position.numpy()[1]).all()
    worlds.reset(stopped)
    worlds.step()
    assert lid.position.numpy()[:, 2] - 0.045 == pytest.approx([-0.0008, 0, -0.0016], abs=1e-7)


def test_bodies_take_their_own_rows_of_force(device):
    worlds = worlds_of([with_a_lid(body=dem.Body(2.0, free=["z"], force=(0, 0, 19.62)))] * 2, device)
    worlds.walls["lid"].applied_force.assign([(0, 0, 19.62), (0, 0, 39.24)])
    worlds.run(0.02)
    assert [world.walls["lid"].velocity[2] for world in worlds] == pytest.approx([0, 0.02 * 9.81], abs=1e-4)
    worlds.reset([False, True])
    worlds.run(0.02)
    assert worlds[1].walls["lid"].velocity[2] == pytest.approx(0, abs=1e-4)


def test_the_manuals_digging_loop_digs_deeper_with_a_higher_limit(device):
    pytest.importorskip("torch")
    names = {}
    with wp.ScopedDevice(device):
        exec(program("digging").replace("COUNT = 256", "COUNT = 4") if device == "cpu" else program("digging"), names)
    assert names["best"][-1] > names["best"][0] > 0 and names["worlds"].faults == {}
