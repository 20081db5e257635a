"""The mass that a source gives each range of sizes."""

import warnings

import numpy as np
import pytest
from grains import GRAIN, WEIGHTLESS, differing
from hypothesis import given, settings
from hypothesis import strategies as st

from warp_examples import dem
from warp_examples.dem.io.reading import restore_scene

pytestmark = pytest.mark.filterwarnings("ignore:the source .* cannot keep up")
SMALL_BOX = [[0, 0.05], [0, 0.05], [0.02, 0.05]]


def scene_of(diameters, fractions=None, box=SMALL_BOX, scene=None, **keys):
    fractions = np.ones(len(diameters)) if fractions is None else np.array(fractions)
    sizes = {"diameters": list(diameters), "mass_fractions": list(fractions / fractions.sum())}
    return dem.Scene(None, GRAIN, sources=[dem.Source("in", box=box, density=2650, **sizes, **keys)], **scene or {})


def sieve_curve(classes):
    edges = np.geomspace(0.002, 0.02, classes + 1)
    return np.sqrt(edges[1:] * edges[:-1])


def worst_error(solver, after=0):
    """Of the mass that passes any sieve, in the source's largest spheres. It counts the ids above `after`."""
    rows, source = solver.snapshot(), solver.scene.sources[0]
    radius, mass = rows["radius"][rows["id"] > after], rows["mass"][rows["id"] > after]
    sizes, shares = np.array(source.diameters), np.array(source.mass_fractions)
    errors = [mass[2 * radius <= size].sum() - mass.sum() * shares[sizes <= size].sum() for size in sizes]
    return np.abs(errors).max() / (2650 * np.pi / 6 * sizes.max() ** 3)


@pytest.mark.parametrize("classes", [40, 256])
@pytest.mark.parametrize("amount", [{"count": 3000}, {"mass": 0.24}, {"mass_rate": 240.0}])
def test_many_size_classes_keep_the_coarse_end_of_a_sieve_curve(device, classes, amount):
    solver = dem.Solver(scene_of(sieve_curve(classes), box=[[0, 0.3]] * 3, scene={"dt": 5e-6}, **amount), device)
    solver.run(seconds=0.001)
    rows = solver.snapshot()
    sizes = np.sort(2e3 * rows["radius"])
    passing = (np.cumsum(sizes**3) - sizes**3 / 2) / np.sum(sizes**3)
    assert np.interp([0.1, 0.5, 0.9], passing, sizes) == pytest.approx([2.52, 6.32, 15.89], rel=0.03)
    assert worst_error(solver) < 1
    if "count" in amount:
        assert solver.count == 3000
    else:
        assert rows["mass"].sum() == pytest.approx(0.24, rel=0.01)  # one of the largest is 4.6%
        assert solver.summary()["source_shortfall"] == {"in": 0}


def test_a_starved_feed_keeps_its_shares_at_a_lower_rate(device):
    solver = dem.Solver(scene_of([0.005, 0.01], mass_rate=1.2), device)
    with pytest.warns(UserWarning, match="cannot keep up with its mass_rate"):
        for _ in range(8):
            solver.run(seconds=0.04)
            assert worst_error(solver) < 0.5
    values = solver.summary()
    assert 0.15 < values["source_mass"]["in"] < 0.3
    assert values["source_mass"]["in"] + values["source_shortfall"]["in"] == pytest.approx(1.2 * 0.32, rel=0.01)


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), classes=st.integers(2, 12), key=st.sampled_from(["mass", "mass_rate"]))
def test_any_source_that_is_short_of_room_keeps_its_shares(device, seed, classes, key):
    random = np.random.default_rng(seed)
    sizes, fractions = random.uniform(0.004, 0.01, classes), random.uniform(0.05, 1, classes)
    amount = {key: 0.11 if key == "mass" else 30.0}
    solver = dem.Solver(scene_of(sizes, fractions, velocity=(0, 0, -0.5), scene={"seed": seed}, **amount), device)
    solver.run(seconds=0.01)
    values = solver.summary()
    assert values["source_mass"]["in"] == pytest.approx(solver.snapshot()["mass"].sum(), rel=1e-12)
    assert values["source_mass"]["in"] > 0.03 and values["source_shortfall"]["in"] > 0.005
    assert worst_error(solver) < 1.5
    assert solver.snapshot()["id"].tolist() == list(range(1, solver.count + 1))


def test_a_starved_fill_of_clumps_beside_a_feed_ends_with_its_counts(device):
    pair = dem.Clump("pair", [[0, 0, 0, 0.003], [0.003, 0, 0, 0.003]])
    keys = {"box": SMALL_BOX, "density": 2650, "mass_fractions": [0.5, 0.5], "velocity": (0, 0, -1)}
    fill = dem.Source("fill", clump="pair", count=180, diameters=[0.006, 0.012], **keys)
    feed = dem.Source("feed", mass_rate=1.0, end=0.02, diameters=[0.004, 0.008], **keys)
    solver = dem.Solver(dem.Scene(None, GRAIN, sources=[fill, feed], clumps=[pair]), device)
    for seconds, is_short in ((0, True), (0.05, False)):
        solver.run(seconds=seconds)
        radius = solver.clumps()["radius"]
        fine, coarse = (np.isclose(radius, size).sum() for size in (0.003, 0.006))
        assert abs(fine / 8 - coarse) <= 0.6 and (fine + coarse < 180) == is_short
    assert (fine, coarse) == (160, 20)


def test_a_fill_of_too_few_to_have_its_shares_says_so(device):
    with pytest.warns(UserWarning, match="too few large particles .* off by 50%"):
        dem.Solver(scene_of([0.002, 0.02], count=100), device)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        dem.Solver(scene_of([0.002, 0.004], count=100), device)


def test_a_starved_feed_resumes_bit_for_bit_at_any_step(device):
    scene = scene_of([0.004, 0.005, 0.007, 0.01], mass_rate=9.0, velocity=(0, 0, -1), scene={"dt": 2e-5})
    unbroken, solver = dem.Solver(scene, device), dem.Solver(scene, device)
    unbroken.run(seconds=1000 * 2e-5)
    for steps in (499, 1, 37, 463):
        solver.run(seconds=steps * 2e-5)
        solver = dem.Solver(restore_scene(solver.state()), device)
    assert differing(solver.state(), unbroken.state()) == []
    assert solver.summary()["source_shortfall"] == unbroken.summary()["source_shortfall"] != {"in": 0}


def resumed_with_only(made, solver, device):
    """A state need not say how far a source is in its sequence, and may have made its sizes out of turn."""
    state = solver.state() | {"source_made": np.array(made, np.int64)}
    del state["source_reached"]
    return dem.Solver(restore_scene(state), device)


def test_a_feed_goes_on_at_its_rate_from_counts_that_were_each_rounded(device):
    keys = {"dt": 5e-6, "gravity": WEIGHTLESS}
    solver = dem.Solver(scene_of(sieve_curve(256), box=[[0, 0.3]] * 3, mass_rate=240.0, scene=keys), device)
    solver.run(seconds=0.001)
    before = solver.snapshot()
    solver = resumed_with_only(
        [round(size_bin.rate * 0.001) for size_bin in solver.scene.resolved().size_bins], solver, device
    )
    solver.run(seconds=0.0005)
    assert solver.snapshot()["mass"].sum() - before["mass"].sum() == pytest.approx(0.12, abs=0.006)
    assert worst_error(solver, after=before["id"].max()) < 1.5


@pytest.mark.parametrize(("made", "more"), [([11, 89], [0, 0]), ([12, 88], [0, 0]), ([2, 90], [8, 0])])
def test_a_fill_goes_on_to_its_count_from_any_counts(device, made, more):
    solver = dem.Solver(scene_of([0.003, 0.006], count=100), device)
    solver = resumed_with_only(made, solver, device)
    solver.run(seconds=250 * solver.dt)
    assert (solver.state()["source_made"] - made).tolist() == more
    assert solver.summary()["source_shortfall"] == {"in": 0}
