"""What must hold alike for users' laws, adhesion, clumps, bonds and heat."""

import numpy as np
import pytest
from grains import differing, layout_with
from mixtures import PASSED_AGAIN, SCENES

from benchmarks.validation import adhesion, bonds, clumps, turning
from warp_examples import dem

KNOWN_ANSWERS = [
    turning.rolling_spring,
    turning.twisting_spring,
    adhesion.jkr,
    clumps.inertia,
    clumps.tumbling,
    clumps.off_centre,
    pytest.param(bonds.cantilever, marks=pytest.mark.exhaustive),
]


@pytest.mark.slow
@pytest.mark.parametrize("case", KNOWN_ANSWERS)
def test_known_answers(device, case):
    assert case(device).misses == []


@pytest.mark.parametrize("name", SCENES)
def test_no_bit_depends_on_saves_or_on_sorts(device, name, tmp_path):
    unbroken = dem.Solver(SCENES[name](), device)
    unbroken.run(seconds=0.02)
    unbroken.run(seconds=0.01)  # The summary's means cover the last call.

    # These saves are at the start, in the step that makes the bonds, inside a frame, and at the end of one.
    resumed, saved_stretched = dem.Solver(SCENES[name](), device), 0
    for seconds in (0.0, 0.001, 0.0121, 0.0069):
        resumed.run(seconds=seconds)
        saved_stretched += (resumed.contacts()["overlap"] < 0).sum()
        resumed.save(tmp_path / "state.npz")
        resumed = dem.Solver(dem.read_state(tmp_path / "state.npz", **PASSED_AGAIN.get(name, {})), device)
    resumed.run(seconds=0.01)
    assert differing(unbroken.state(), resumed.state()) == []
    assert unbroken.summary() == resumed.summary()
    assert np.load(tmp_path / "state.npz")["format"] == 5

    for layout in ({"max_list_age": 1}, {"block_rows": 32, "both_sides": True, "idle_pairs": True, "sort_cost": 1e3}):
        with layout_with(**layout):
            other = dem.Solver(SCENES[name](), device)
            other.run(seconds=0.03)
        assert differing(unbroken.state(), other.state()) == []

    # The scene must have had something to get wrong.
    contacts, summary = unbroken.contacts(), unbroken.summary()
    assert (contacts["wall"] == 0).any() and (contacts["wall"] == -1).any()
    if name == "clumps":
        assert unbroken.count > 512 and summary["sink_mass"]["sink 1"] > 0
    elif name == "heated":
        assert summary["wall_heat"]["trough"] > 0 > summary["wall_heat"]["end"] and summary["sink_mass"]["sink 1"] > 0
    else:
        assert saved_stretched > 5
    if name == "bonded":
        assert min(summary["bonds"], summary["broken_bonds"]) > 20 and summary["sink_mass"]["sink 1"] > 0
