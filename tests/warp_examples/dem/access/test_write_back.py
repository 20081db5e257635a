"""Edits of `solver.arrays` either act, or are refused with nothing lost."""

import numpy as np
import pytest
from grains import GRAIN, RADIUS, differing, grains
from surfaces import as_mesh, fold

from warp_examples import dem
from warp_examples.errors import InputError


def settling(device):
    """A pack that slides into a plane along a trough of triangles, so that it has springs of every kind."""
    position = (np.indices((6, 4, 3)).reshape(3, -1).T + 0.5) * 2.02 * RADIUS + (-0.06, -0.02, 0.003)
    walls = [as_mesh(fold(6, cells=2, size=0.2)), dem.Plane((0.002, 0, 0), (-1, 0, 0))]
    solver = dem.Solver(dem.Scene(grains(position), GRAIN, walls=walls, gravity=(10, 0, -30), dt=2e-5), device)
    solver.run(seconds=0.05)
    return solver


def edit(solver, name, change):
    array = getattr(solver.arrays, name)
    values = array.numpy().copy()
    change(values)
    array.assign(values)


def into_the_plane(position):
    position[:, 2] += 1.0  # Every contact with the trough is gone by the time that this is refused.
    position[5] = (0.005, 1, 1)


def into_the_mesh(position):
    position[5] = (-0.09, 0, 0.005)


def into_another(position):
    position[5] = position[40] + 1e-4


def all_into_one(position):
    position[:] = (-0.5, 0, 1) + 1e-5 * np.random.default_rng(0).random(position.shape)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (into_the_plane, "row 5 overlaps a wall"),
        (into_the_mesh, "row 5 overlaps a wall"),
        (into_another, "row 5 overlaps row 40"),
        (all_into_one, r"row \d+ overlaps row"),
    ],
)
def test_a_deep_overlap_is_refused_and_the_run_goes_on_with_the_same_bits(device, change, words):
    refused, untouched = settling(device), settling(device)
    assert set(untouched.contacts()["wall"]) == {-1, 0, 1}
    untouched.contacts()
    edit(refused, "position", change)
    with pytest.raises(InputError, match=f"{words}.*Nothing was written back"):
        refused.arrays.write_back()
    assert refused.arrays.position.numpy() == pytest.approx(untouched.snapshot()["position"], abs=1e-7)
    for solver in (refused, untouched):
        solver.run(seconds=0.01)
    assert differing(refused.state(), untouched.state()) == []


def test_an_edit_that_a_step_would_drop_is_refused_and_can_still_be_written(device, tmp_path):
    solver = dem.Solver(dem.Scene(grains([0, 0, 0]), GRAIN, gravity=(0, 0, 0)), device)
    velocity = solver.arrays.velocity
    solver.run(seconds=0.0)
    velocity.fill_(2.0)
    for advance in (solver.step, lambda: solver.run(seconds=0.01), lambda: solver.save(tmp_path / "a.npz")):
        with pytest.raises(InputError, match=r"velocity was changed.*write_back"):
            advance()
    assert solver.time == 0
    solver.arrays.write_back()
    solver.run(seconds=0.01)
    assert solver.snapshot()["position"][0] == pytest.approx([2 * solver.time] * 3, rel=1e-5)


@pytest.mark.parametrize("name", ["position", "velocity", "spin"])
def test_an_edit_of_one_number_is_noticed(device, name):
    solver = dem.Solver(dem.Scene(grains([[0, 0, 0], [1, 0, 0]]), GRAIN), device)
    edit(solver, name, lambda values: values[1, 2:].fill(0.001))
    with pytest.raises(InputError, match=f"{name} was changed"):
        solver.step()


def test_an_edit_of_what_is_only_for_reading_is_refused_and_undone(device):
    solver = dem.Solver(dem.Scene(grains([0, 0, 0]), GRAIN), device)
    edit(solver, "radius", lambda radius: radius.fill(1))
    with pytest.raises(InputError, match="radius is only for reading"):
        solver.arrays.write_back()
    assert solver.arrays.radius.numpy() == pytest.approx([RADIUS])
    solver.step()


def test_a_spin_is_refused_under_a_law_that_has_none(device):
    solver = dem.Solver(dem.block(8), device)
    solver.arrays.spin.fill_(1.0)
    with pytest.raises(InputError, match="no spin"):
        solver.arrays.write_back()
    assert not solver.arrays.spin.numpy().any()


def test_a_velocity_for_all_leaves_the_frozen_at_rest(device):
    scene = dem.Scene(grains([[0, 0, 0], [1, 0, 0]], frozen=[True, False]), GRAIN, gravity=(0, 0, 0))
    solver = dem.Solver(scene, device)
    solver.arrays.velocity.fill_(2.0)
    solver.arrays.write_back()
    solver.step()
    assert solver.snapshot()["velocity"].tolist() == [[0, 0, 0], [2, 2, 2]]
