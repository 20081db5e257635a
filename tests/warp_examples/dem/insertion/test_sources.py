"""Particles that enter and leave."""

import warnings

import numpy as np
import pytest
from grains import GRAIN, MASS, RADIUS, WEIGHTLESS, differing, grains, layout_with, stepped
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import cKDTree

from warp_examples import dem
from warp_examples.dem.engine import memory
from warp_examples.dem.io.reading import restore_scene

CUBE = [[0, 0.1], [0, 0.1], [0, 0.1]]
FLOOR = dem.Plane((0, 0, 0), (0, 0, 1))


def source(**keys):
    region = {} if "cylinder" in keys else {"box": CUBE}
    return dem.Source(**{"name": "in", "diameters": [2 * RADIUS], "density": 2500} | region | keys)


def least_gap(rows, periods=(0, 0, 0)):
    position, radius = rows["position"], rows["radius"]
    apart = np.abs(position[:, None] - position[None])
    apart = np.where(np.array(periods) > 0, np.minimum(apart, periods - apart), apart)
    gaps = np.linalg.norm(apart, axis=2) - radius[:, None] - radius[None]
    return gaps[np.triu_indices(len(radius), 1)].min()


@settings(max_examples=12)
@given(seed=st.integers(0, 1000), ratio=st.sampled_from([1.5, 4]), periodic=st.booleans())
def test_a_fill_has_its_count_and_overlaps_no_particle_or_wall(device, seed, ratio, periodic):
    boulder = dem.Spheres([[0.01, 0.05, 0.05]], 0.025, density=2500)
    sheet = dem.Mesh([[0.07, -1, -1], [0.07, 1, -1], [0.07, 0, 2]], [[0, 1, 2]])
    walls = [dem.Plane((0, 0, 0.02), (0, 0.2, 1)), dem.Cylinder((0, 0.08, 0.08), (1, 0, 0), 0.01, inside=False), sheet]
    fill = source(count=400, diameters=[0.004, 0.004 * ratio], mass_fractions=[0.3, 0.7], box=[[0, 0.11], *CUBE[1:]])
    periods = [(0, 0.11) if periodic else None, None, None]
    solver = dem.Solver(dem.Scene(boulder, GRAIN, walls=walls, sources=[fill], periodic=periods, seed=seed), device)
    rows = solver.snapshot()
    (x, y, z), radius = rows["position"][1:].T, rows["radius"][1:]
    assert solver.count == 401
    assert rows["id"].tolist() == list(range(1, 402))
    assert least_gap(rows, (0.11 * periodic, 0, 0)) > 0
    assert ((0.2 * y + z - 0.02) / np.hypot(0.2, 1) > 0.99999 * radius).all()
    assert (np.hypot(y - 0.08, z - 0.08) - 0.01 > 0.99999 * radius).all()
    assert (np.abs(x - 0.07) > radius).all()
    assert (y >= radius).all() and (z <= 0.1 - radius).all()
    assert (x < radius).any() == periodic
    large = radius > 0.002
    assert abs(rows["mass"][1:][large].sum() - 0.7 * rows["mass"][1:].sum()) < rows["mass"][1:].max()


def test_a_slanted_cylinder_is_filled_evenly_to_a_mass_and_a_third_of_its_volume(device):
    axis = np.array([1, 2, 2]) / 3
    column = {"point": (1, 2, 3), "axis": axis, "radius": 0.06, "length": 0.2}
    mass = 0.3 * 2500 * np.pi * 0.06**2 * 0.2
    fill = source(cylinder=column, mass=mass, diameters=[0.008, 0.016], mass_fractions=[0.5, 0.5])
    rows = dem.Solver(dem.Scene(None, GRAIN, sources=[fill]), device).snapshot()
    along = (rows["position"] - (1, 2, 3)) @ axis
    across = np.linalg.norm(np.cross(rows["position"] - (1, 2, 3), axis), axis=1)
    assert rows["mass"].sum() == pytest.approx(mass, abs=rows["mass"].min())
    assert (across + rows["radius"]).max() < 0.06 + 1e-8
    assert (along - rows["radius"]).min() + 1e-8 > 0 and (along + rows["radius"]).max() < 0.2 + 1e-8
    assert np.histogram(along, 4, (0, 0.2))[0] == pytest.approx(len(along) / 4, rel=0.15)
    assert least_gap(rows) > 0


def test_the_seed_alone_decides_the_places(device):
    def places(seed):
        return dem.Solver(dem.Scene(None, GRAIN, sources=[source(count=50)], seed=seed), device).snapshot()["position"]

    assert np.array_equal(places(1), places(1))
    assert cKDTree(places(1)).query(places(2))[0].min() > 0


def stream(**options):
    """Spheres are fed between 0.02 and 0.25 s, bounce off a slope, and leave by one of two sinks."""
    sizes = {"diameters": [0.004, 0.006, 0.01], "mass_fractions": [0.2, 0.3, 0.5]}
    feed = source(mass_rate=3.0, start=0.02, end=0.25, velocity=(0, 0, -1.5), **sizes)
    sinks = [dem.Sink("side", box=[[-1, 0], [-1, 1], [-1, 1]]), dem.Sink("bottom", below=-0.12)]
    slope = dem.Plane((0.05, 0, -0.04), (-1, 0, 0.4))
    return dem.Scene(None, GRAIN, sources=[feed], sinks=sinks, walls=[slope], dt=2e-5, **options)


def test_mass_in_equals_mass_held_plus_mass_out_from_empty_to_empty(device):
    solver, seen, counts = dem.Solver(stream(steps_per_frame=500, outlet=-0.11), device), {}, []
    assert solver.count == 0 and solver.snapshot()["position"].shape == (0, 3) and len(solver.contacts()["ids"]) == 0
    for _ in range(60):
        solver.step()
        values, rows = solver.summary(), solver.snapshot()
        fed, gone = values["source_mass"]["in"], sum(values["sink_mass"].values())
        assert fed == pytest.approx(3.0 * np.clip(solver.time - 0.02, 0, 0.23), abs=MASS)
        assert fed == pytest.approx(rows["mass"].sum() + gone, rel=1e-12)
        assert values["mass"] == pytest.approx(rows["mass"].sum(), rel=1e-12)
        assert values["particles"] == solver.count == len(rows["id"]) == len(solver.positions)
        assert (np.diff(rows["id"]) > 0).all()
        assert (rows["position"][:, 0] > 0).all() and (rows["position"][:, 2] >= -0.12).all()
        for label, radius in zip(rows["id"], rows["radius"], strict=True):
            assert seen.setdefault(label, radius) == radius
        counts.append(solver.count)
    assert max(counts) > memory._LEAST_CAPACITY and counts[-1] == 0
    assert min(values["sink_mass"].values()) > 0.01
    assert values["sink_mass"]["bottom"] <= values["discharged_mass"] < gone
    assert solver.summary()["discharge_rate"] == values["discharge_rate"]
    assert values["source_shortfall"] == {"in": 0.0}
    radii = np.array(list(seen.values()))
    shares = [(radii[radii == radius] ** 3).sum() / (radii**3).sum() for radius in (0.002, 0.003, 0.005)]
    assert shares == pytest.approx([0.2, 0.3, 0.5], abs=0.01)
    assert stepped(restore_scene(solver.state()), device, 1).summary()["sink_mass"] == values["sink_mass"]


def test_fed_spheres_have_their_velocity_and_touch_nothing_as_they_appear(device):
    solver, known = dem.Solver(stream(steps_per_frame=100), device), 0
    solver.run(seconds=0.06)
    for _ in range(10):
        known = solver.snapshot()["id"].max()
        solver.step()
        rows = solver.snapshot()
        assert (rows["id"] > known).sum() > 10
        assert rows["velocity"][rows["id"] > known] - (0, 0, -1.5) == pytest.approx(0, abs=1e-6)
        assert solver.contacts()["ids"].max(initial=0) <= known


def test_neither_the_capacity_nor_the_layout_nor_looking_changes_a_bit(device, monkeypatch):
    def outcome(looking=False):
        solver = dem.Solver(stream(steps_per_frame=700), device)
        for _ in range(10):
            solver.step()
            if looking:
                solver.contacts()
        return solver.state() | {"summary": np.array(repr(solver.summary()))}

    usual = outcome()
    assert len(usual["contact_key"]) > 10
    monkeypatch.setattr(memory, "_LEAST_CAPACITY", 5000)
    assert differing(outcome(looking=True), usual) == []
    monkeypatch.setattr(memory, "_LEAST_CAPACITY", 1)
    with layout_with(thickest_skin=0.1, entries=5, both_sides=True, idle_pairs=True):
        assert differing(outcome(), usual) == []


def test_removing_particles_changes_no_bit_of_the_others(device):
    pile = np.indices((4, 4, 4)).reshape(3, -1).T * 2.02 * RADIUS + [0, 0, RADIUS]
    velocity = np.random.default_rng(0).uniform(-0.1, 0.1, pile.shape)
    strays = pile * [1, 1, 3] + [1, 0, 0.1]
    both = grains(np.stack([strays, pile], axis=1), velocity=np.repeat(velocity, 2, axis=0), ids=np.arange(128) * 3)
    sink = dem.Sink(box=[[0.5, 2], [-1, 1], [-1, 0.09]])
    drained = stepped(dem.Scene(both, GRAIN, walls=[FLOOR], sinks=[sink], dt=4e-5), device, 50).snapshot()
    alone = stepped(dem.Scene(grains(pile, velocity=velocity), GRAIN, walls=[FLOOR], dt=4e-5), device, 50).snapshot()
    assert drained["id"].tolist() == list(range(3, 384, 6))
    assert np.array_equal(drained["position"], alone["position"]) and np.array_equal(drained["spin"], alone["spin"])


def test_a_sink_leaves_frozen_particles_and_takes_those_outside_a_box(device):
    spheres = grains([[0, 0, 0], [1, 0, 0], [2, 0, 0]], frozen=[False, False, True])
    sink = dem.Sink("away", outside=[[-0.5, 0.5]] * 3)
    solver = stepped(dem.Scene(spheres, GRAIN, sinks=[sink], gravity=WEIGHTLESS), device, 1)
    assert solver.snapshot()["id"].tolist() == [1, 3]
    assert solver.summary()["sink_mass"] == {"away": pytest.approx(MASS, rel=1e-12)}


def test_a_feed_that_cannot_keep_up_says_so_once_and_stays_small(device):
    solver = dem.Solver(dem.Scene(None, GRAIN, sources=[source(mass_rate=1e6)], gravity=WEIGHTLESS), device)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        solver.run(seconds=0.1)
    values = solver.summary()
    assert ["'in' cannot keep up" in str(warning.message) for warning in said] == [True]
    assert values["source_mass"]["in"] + values["source_shortfall"]["in"] == pytest.approx(1e5, rel=0.1)
    assert least_gap(solver.snapshot()) > 0
    assert solver._engine.particles.capacity < 50 * solver.count


def test_a_fill_that_does_not_fit_at_once_says_so_and_follows_as_room_appears(device):
    with pytest.warns(UserWarning, match="no room for all of its 900 spheres"):
        solver = dem.Solver(dem.Scene(None, GRAIN, sources=[source(count=900)]), device)
    assert 500 < solver.count < 900
    solver.run(seconds=0.15)
    assert solver.count == 900


def test_a_later_fill_comes_at_its_start_and_not_before(device):
    solver = dem.Solver(dem.Scene(None, GRAIN, sources=[source(count=20, start=0.0123)], dt=1e-5), device)
    solver.run(seconds=0.01229)
    assert solver.count == 0
    solver.run(seconds=1e-5)
    assert solver.count == 20


def test_a_fill_that_starts_within_half_a_step_is_there_at_once(device):
    fill = source(count=1000, start=4e-6, diameters=[0.005])
    assert dem.Solver(dem.Scene(None, GRAIN, sources=[fill], dt=1e-5), device).count == 1000


def test_a_long_frame_is_fed_and_drained_all_through(device):
    solver = stepped(stream(steps_per_frame=10_000), device, 1)
    values = solver.summary()
    assert values["source_mass"]["in"] == pytest.approx(3.0 * 0.18, abs=MASS)
    assert sum(values["sink_mass"].values()) > 0.3 * values["source_mass"]["in"]


def test_cohesive_particles_can_be_fed_and_removed(device):
    feed = dem.Source(box=[[0, 2], [0, 2], [0, 1]], mass_rate=5, diameters=0.2, density=4, velocity=(0, 0, -5))
    solver = dem.Solver(dem.Scene(None, dem.Cohesive(), sources=[feed], sinks=[dem.Sink(below=-1)]), device)
    solver.run(seconds=1)
    values = solver.summary()
    assert values["sink_mass"]["sink 1"] > 3
    assert values["sink_mass"]["sink 1"] + values["mass"] == pytest.approx(5, abs=0.15)
