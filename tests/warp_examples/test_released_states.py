"""States saved by earlier releases. They must open whole in every later one: never regenerate them."""

import json

import numpy as np
import pytest
from grains import stepped
from released import STATES

from warp_examples import catalog, dem
from warp_examples.dem.io.reading import restore_scene
from warp_examples.files.states import FORMAT, read_arrays
from warp_examples.runner import run


def is_within(old, new):
    """Whether the new description has every value of the old one. It may have more keys."""
    if isinstance(old, dict):
        return all(is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return all(is_within(*pair) for pair in zip(old, new, strict=True))
    return old == new


@pytest.mark.parametrize("name", ["dem", "dem-springs", "sph", "nbody"])
def test_a_format_1_state_opens_whole(name, tmp_path):
    path = STATES / f"{name}.npz"
    old = np.load(path)
    flags = ["--resume", str(path), "--frames", str(old["frame"]), "--save", str(tmp_path / "new.npz")]
    assert run(catalog.find(str(old["example"]))[1], [*flags, "--quiet", "--device", "cpu"]) == 0
    new = np.load(tmp_path / "new.npz")
    for key in old:
        if key == "format":
            assert new[key] == FORMAT
        elif key == "scene":
            assert is_within(json.loads(str(old[key])), json.loads(str(new[key])))
        elif key.startswith("contact_") and old[key].dtype.kind == "f":
            assert np.abs(new[key] - old[key]).max() <= 1e-3 * np.abs(old[key]).max()
        elif key == "spin" and name == "dem":
            # It follows from the half step and the torque, and that release had no rolling spring.
            assert np.abs(new[key] - old[key]).max() <= 0.01 * np.abs(old[key]).max()
        elif old[key].dtype.kind == "f":
            assert np.allclose(old[key], new[key], atol=1e-5), key
        else:
            assert (old[key] == new[key]).all(), key


@pytest.mark.parametrize("zeroed", [None, "pairs", "mesh", "plane", "cylinder"])
def test_a_format_1_state_steps_on_as_that_release_did_and_needs_every_spring_for_it(device, zeroed):
    """A pack that friction holds against a mesh, a plane and a cylinder, and where that release took it next."""
    state, later = dict(np.load(STATES / "dem-springs.npz")), np.load(STATES / "dem-springs-later.npz")
    key = state["contact_key"]
    kind = np.where(key >= 0, "pairs", np.array(["mesh", "plane", "cylinder"])[(-1 - np.minimum(key, -1)) >> 21])
    state["contact_spring"][kind == zeroed] = 0
    solver = stepped(restore_scene(state), device, int(later["frame"] - state["frame"]))
    error = np.abs(solver.snapshot()["position"] - later["position"]).max()
    assert (error < 2e-8) if zeroed is None else (error > 2e-7)


@pytest.mark.parametrize("number", [1, 2, 3, 4])
def test_each_format_opens_whole_and_steps_on_as_its_release_did(device, number, tmp_path):
    """1 has ids that repeat, 2 a steered run inside a frame, 3 two ranks' parts, and 4 clumps and broken bonds."""
    path = STATES / f"format-{number}.npz"
    solver, old = dem.Solver(dem.read_state(path), device), read_arrays(path)
    solver.save(tmp_path / "new.npz")
    new = np.load(tmp_path / "new.npz")
    assert (np.load(path)["format"], new["format"]) == (number, FORMAT)
    assert is_within(json.loads(str(old.pop("scene"))), json.loads(str(new["scene"])))
    for key in old.keys() - {"format"}:
        if old[key].dtype.kind == "f":
            assert np.allclose(new[key], old[key], rtol=0, atol=1e-4 * np.abs(old[key]).max(initial=0)), key
        else:
            assert np.array_equal(new[key], old[key]), key
    solver.run(seconds=0.004)
    later = np.load(STATES / "later.npz")[f"format-{number}"]
    assert np.abs(later - old["position"]).max() > 1e-4
    assert solver.snapshot()["position"] == pytest.approx(later, abs=1e-7)


def test_cohesive_particles_that_rested_on_a_mesh_in_that_release_stay_there(device):
    state = dict(np.load(STATES / "dem-cohesive-mesh.npz"))
    solver = stepped(restore_scene(state), device, 40)
    assert solver.snapshot()["position"] == pytest.approx(state["position"], abs=1e-6)


@pytest.mark.parametrize("frame", [0, 3])
@pytest.mark.parametrize("name", ["sph", "nbody"])
def test_a_state_opens_although_a_new_scene_may_no_longer_have_its_values(name, frame):
    state, example = dict(np.load(STATES / f"{name}.npz"), frame=np.array(frame)), catalog.find(name)[1]
    if name == "sph":
        state["scene"] = json.dumps(json.loads(str(state["scene"])) | {"floor_grip": 2.0})
    else:
        state["mass"][0] *= -1
    assert example.solver(example.restore(state), "cpu").frame == frame
