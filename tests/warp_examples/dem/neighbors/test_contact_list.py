"""The list of contacts: that it misses none, and that nothing about it changes a result."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from grains import GRAIN, MASS, RADIUS, WEIGHTLESS, differing, grains, layout_with, stepped
from hypothesis import given, settings
from hypothesis import strategies as st
from surfaces import as_mesh, cone, distances, fold, turned

from warp_examples import dem
from warp_examples.dem.data.history import DIRECTION_BITS
from warp_examples.dem.engine import engine
from warp_examples.dem.io.reading import restore_scene
from warp_examples.dem.meshes.work_assignment import CROWDED
from warp_examples.dem.neighbors import builder, list_memory
from warp_examples.dem.neighbors.list_memory import ListMemory
from warp_examples.errors import InputError, SimulationError
from warp_examples.stepping import loop

ROLLING = replace(GRAIN, rolling_friction=0.1)


def separations(position, periodic):
    apart = position[:, None] - position
    for axis, period in enumerate(periodic):
        if period:
            apart[..., axis] -= np.rint(apart[..., axis] / np.ptp(period)) * np.ptp(period)
    return np.linalg.norm(apart, axis=2) + np.diag(np.full(len(position), np.inf))


def clumped(random, count, ratio, periodic, surface):
    """Spheres with radii from 1 to `ratio`, each put against an earlier one, and clear of the surface."""
    radius = np.sort(ratio ** random.choice([0, 0, 0, 1, random.random(), random.random()], count))[::-1]
    position, lengths = np.zeros((0, 3)), np.array([np.ptp(period) if period else 0 for period in periodic])
    while len(position) < count:
        own, heading = radius[len(position)], turned(random)[0]
        place = heading * random.uniform(0, 5) * ratio
        if len(position) and random.random() < 0.9:
            other = random.integers(len(position))
            place = position[other] + heading * (radius[other] + own * random.uniform(0.98, 1.3))
        apart = position - place
        apart -= np.rint(apart / np.where(lengths, lengths, np.inf)) * lengths
        clear = np.linalg.norm(apart, axis=1) > radius[: len(position)] + 0.97 * own
        if clear.all() and to_surface(surface, place, periodic) > 0.97 * own:
            position = np.vstack([position, place])
    return position, radius


def to_surface(surface, point, periodic):
    """The distance to the nearest image of a surface that is around the origin."""
    lengths = np.array([np.ptp(period) if period else 0 for period in periodic])
    point = point - np.rint(point / np.where(lengths, lengths, np.inf)) * lengths
    shifts = np.array(list(product(*[(-length, 0, length) if length else (0,) for length in lengths])))
    return distances((surface + shifts[:, None, None]).reshape(-1, 3, 3), point).min()


@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**31),
    ratio=st.sampled_from([1, 1.6, 2, 10, 50]),
    lengths=st.tuples(*[st.sampled_from([None, 4.3, 7, 9, 2000])] * 3),
)
def test_pairs_and_wall_contacts_equal_brute_force(device, seed, ratio, lengths):
    random = np.random.default_rng(seed)
    lengths = (*lengths[:2], lengths[2] and max(lengths[2], 45))  # room for all the spheres
    periodic = [length and (0.3 * ratio, (0.3 + length) * ratio) for length in lengths]
    surface = cone(20, 5, size=1.9 * ratio) @ turned(random).T
    position, radius = clumped(random, 60 if ratio < 10 else 120, ratio, periodic, surface)
    speed, wall_velocity = 0.3, 0.2 * turned(random)[0]
    spheres = dem.Spheres(position, radius, density=1, velocity=speed * random.normal(size=position.shape))
    wall = as_mesh(surface, velocity=wall_velocity)
    law = dem.Hertz(300, 0.3, 0.9, 0.3)
    scene = dem.Scene(spheres, law, walls=[wall], gravity=WEIGHTLESS, periodic=periodic, steps_per_frame=9)
    solver, pairs_seen = dem.Solver(scene, device), 0
    for _ in range(12):
        solver.step()
        # A state has the contacts of the last step's start, unless they have since parted.
        state = solver.state()
        before = state["position"] - state["half_step_velocity"] * scene.dt
        gap, gap_now = (separations(at, periodic) - radius - radius[:, None] for at in (before, state["position"]))
        pairs = state["contact_key"] >= 0
        found = np.zeros_like(gap, int)
        np.add.at(found, (state["contact_particle"][pairs], state["contact_key"][pairs]), 1)
        clear = (np.abs(gap) > 1e-4) & (gap_now < 0.019)
        assert np.array_equal(found[clear], gap[clear] < 0)
        assert not found[gap > 1e-4].any()
        pairs_seen += pairs.sum()

        moved = wall_velocity * (solver.time - scene.dt)
        wall_gap = np.array([to_surface(surface, at - moved, periodic) for at in before]) - radius
        on_wall = np.isin(np.arange(len(radius)), state["contact_particle"][~pairs])
        clear = np.abs(wall_gap) > 1e-4
        assert np.array_equal(on_wall[clear], wall_gap[clear] < 0)
    assert pairs_seen > 20


def busy_scene(law=ROLLING, **options):
    """Two sizes that tumble in a tilting box, over meshes that move in different ways, and across a periodic face."""
    random = np.random.default_rng(0)
    sites = (np.indices((7, 6, 9)).reshape(3, -1).T + [-3, -2.5, 1.2]) * 2.02 * RADIUS
    radius = RADIUS * random.choice([1, 1, 1, 0.98, 0.45], len(sites))
    spheres = dem.Spheres(sites, radius, density=2500, velocity=random.normal(size=sites.shape) * 0.3 - [0, 0, 1])
    walls = [
        as_mesh(cone(-15, 30, size=0.02), angular_velocity=(0, 0, 9), center=(0.002, 0, 0)),
        as_mesh(fold(10, 8, size=0.025) - [0, 0, 0.002], velocity=(0, 0.4, 0)),
        dem.Plane((0, 0, -0.003), (0, 0, 1), angular_velocity=(0, 0.3, 0)),
        dem.Cylinder((0, 0, 0.04), (0, 1, 0), 0.07),
    ]
    half = 3 * 2.02 * RADIUS
    return dem.Scene(spheres, law, walls=walls, periodic=[None, (-half, half), None], **{"dt": 1.9e-5} | options)


def outcome(scene, device, steps=1500, **options):
    solver = stepped(scene, device, steps // scene.steps_per_frame, **options)
    state, summary = solver.state(), solver.summary()
    del state["scene"], state["frame"], summary["time"]
    for mean in ("wall_mean_forces", "wall_torques", "wall_power"):  # the state has the totals that these come from
        del summary[mean]
    return state | {"summary": np.array(repr(summary))}


@pytest.fixture(scope="module")
def usual_outcome(device):
    state = outcome(busy_scene(), device)
    walls = (-1 - state["contact_key"][state["contact_key"] < 0]) >> DIRECTION_BITS
    assert set(walls) == {0, 1, 2, 3}
    assert (state["contact_key"] >= 0).sum() > 100
    return state


@pytest.mark.parametrize(
    "changes",
    [
        {"thickest_skin": 0.1},
        {"thickest_skin": 2.0, "sort_cost": 1e4},
        {"both_sides": True, "near_rows": 20},
        {"cache_words": 2, "table_size": 0.01},
        {"entries": 0, "both_sides": True, "thickest_skin": 4.0, "sort_cost": 1e5},
    ],
    ids=str,
)
def test_the_layout_changes_no_bit(device, usual_outcome, changes):
    with layout_with(**changes):
        assert differing(outcome(busy_scene(), device), usual_outcome) == []


@pytest.mark.gpu
@pytest.mark.parametrize("law", [ROLLING, dem.Hooke(2e3, 6e2, 300.0, 100.0, 0.4)])
def test_the_size_of_a_block_changes_no_bit(law):
    outcomes = []
    for block_rows in (32, 64, 256):
        with layout_with(block_rows=block_rows):
            outcomes.append(outcome(busy_scene(law), "cuda"))
    assert differing(outcomes[0], outcomes[1]) == differing(outcomes[0], outcomes[2]) == []


@pytest.mark.gpu
def test_a_warp_and_one_thread_give_a_crowded_sphere_the_same_bits(monkeypatch):
    """Five spheres are in cones, and two on a floor. One cone lies across a periodic face, and one turns."""
    tips = np.arange(5)[:, None] * [0.07, 0, 0]
    position = np.r_[tips + [0.0001, 0, 1.6 * RADIUS], tips[:2] + [0.035, 0, RADIUS]]
    spheres = grains(position, velocity=np.random.default_rng(0).normal(size=(7, 3)) * 0.02)
    walls = [
        as_mesh(np.concatenate([cone(50, 70) + tip for tip in tips[:4]])),
        as_mesh(cone(50, 1100) + tips[4], angular_velocity=(0, 0, 1), center=tips[4]),
        as_mesh(fold(0, size=0.17) + [0.17, 0, -0.0001], velocity=(0, 0.1, 0)),
    ]
    scene = dem.Scene(spheres, ROLLING, walls=walls, periodic=[(0, 0.35), None, None], steps_per_frame=80)
    states = []
    for most_teams, threads, crowded in ((4096, 1024, 5), (4096, 64, 5), (3, 64, 1), (1, 64, 0)):
        monkeypatch.setattr(builder, "_MOST_TEAMS", most_teams)
        monkeypatch.setattr(builder, "_MOST_MESH_THREADS", threads)
        solver = stepped(scene, "cuda", 8)
        states.append(solver.state())
        assert solver._engine.contacts.mesh_lists.queue_lengths.numpy()[CROWDED] == crowded
    assert len(states[0]["contact_key"]) > 7
    assert [differing(states[0], state) for state in states[1:]] == [[], [], []]


@pytest.fixture
def long_batches(monkeypatch):
    """As on a GPU. With its own, a CPU would look at the idle pairs in every other step."""
    monkeypatch.setattr(loop, "_CPU_BATCH", loop._GPU_BATCH)


@pytest.mark.parametrize("changes", [{"near_rows": 20}, {"entries": 0, "both_sides": True}], ids=str)
def test_idle_pairs_change_no_bit_through_odd_frames_growth_and_a_resume(device, usual_outcome, long_batches, changes):
    blocks = {"block_rows": 256} if device == "cuda" else {}
    with layout_with(idle_pairs=True, thickest_skin=3.0, sort_cost=1e4, **blocks, **changes):
        solver = stepped(busy_scene(steps_per_frame=75), device, 12)
        halfway = solver.state()
        assert differing(outcome(restore_scene(halfway), device, steps=600), usual_outcome) == []
    runs = solver._engine.contacts.contact_list.segments.numpy()
    assert (runs["close_end"] < runs["active_end"]).any() and (runs["active_end"] < runs["pairs_end"]).any()


def test_an_idle_pair_that_suddenly_closes_in_meets_in_time(device, long_batches):
    """Two squeezed pairs spring apart from rest, and their inner spheres cross a narrow gap in two steps."""
    along = RADIUS * np.array([-2.825, -1.025, 1.025, 2.825])
    law = dem.Hooke(2e3, 6e2, 0.0, 0.0, 0.0)
    dt = 0.39 * np.sqrt(MASS / 2 / 2e3)
    scene = dem.Scene(grains(np.outer(along, [1, 0, 0])), law, gravity=WEIGHTLESS, dt=dt, steps_per_frame=16)
    states = []
    for idle_pairs in (False, True):
        with layout_with(idle_pairs=idle_pairs):
            solver = dem.Solver(scene, device)
        solver.step()
        states.append(solver.state())
    assert differing(*states) == []


def test_the_length_of_a_frame_and_the_lean_layout_change_no_bit(device, usual_outcome):
    assert differing(outcome(busy_scene(steps_per_frame=75), device, lean=True), usual_outcome) == []


def test_a_resume_changes_no_bit(device, usual_outcome):
    halfway = stepped(busy_scene(), device, 9).state()
    assert differing(outcome(restore_scene(halfway), device, steps=600), usual_outcome) == []


def test_a_particle_far_from_all_others_changes_nobodys_contacts(device, usual_outcome):
    scene = busy_scene()
    near = scene.particles
    scene.walls = scene.walls[:2]
    alone = outcome(scene, device)
    position, velocity = np.r_[near.position, [[4000, 0, 3000]]], np.r_[near.velocity, [[1, 0, 0]]]
    scene.particles = dem.Spheres(position, np.r_[near.radius, RADIUS], density=2500, velocity=velocity)
    with_far = outcome(scene, device)
    for name in ("position", "velocity", "spin"):
        assert np.array_equal(with_far[name][:-1], alone[name])
    assert np.array_equal(with_far["contact_spring"], alone["contact_spring"])


def onto_a_fine_mesh():
    """Each sphere that lands has hundreds of candidates, so the list outgrows its memory within one frame."""
    sites = (np.indices((4, 4, 1)).reshape(3, -1).T + [-1.5, -1.5, 2]) * 2.2 * RADIUS
    return dem.Scene(grains(sites, velocity=[0, 0, -1]), GRAIN, walls=[as_mesh(fold(0, 100))], steps_per_frame=150)


@pytest.mark.parametrize("look", ["positions", "snapshot", "summary", "measure"])
def test_a_run_that_outgrows_its_list_loses_nothing(device, look):
    scene = onto_a_fine_mesh()
    solver = dem.Solver(scene, device)
    memory = solver._engine.contacts.memory.candidates
    for _ in range(6):
        solver.step()
    height = {
        "positions": lambda: solver.positions.numpy()[:, 2].mean(),
        "snapshot": lambda: solver.snapshot()["position"][:, 2].mean(),
        "summary": lambda: solver.summary()["mean_position"][2],
        "measure": lambda: solver.interpret(solver.measure().numpy())["mean_position"][2],
    }[look]()
    assert solver._engine.contacts.memory.candidates > memory
    on_plane = stepped(replace(scene, walls=[dem.Plane((0, 0, 0), (0, 0, 1))]), device, 6)
    assert height == pytest.approx(on_plane.summary()["mean_position"][2], rel=1e-5)


def test_idle_pairs_change_no_bit_through_a_pause(long_batches, monkeypatch):
    """The spheres close in on each other as they land."""
    scene = onto_a_fine_mesh()
    position = scene.particles.position
    scene.particles = grains(position, velocity=[0, 0, -1] - position * [20, 20, 0])
    usual = outcome(scene, "cpu", steps=600)
    pauses, grow = [], ListMemory.grow

    def grow_and_note(memory, schedule, paused):
        pauses.append(paused and schedule.clock.numpy()[0]["steps_done"] > 0)
        return grow(memory, schedule, paused)

    monkeypatch.setattr(ListMemory, "grow", grow_and_note)
    with layout_with(idle_pairs=True):
        assert differing(outcome(scene, "cpu", steps=600), usual) == []
    assert any(pauses)


def test_a_list_that_cannot_grow_stops_the_run_and_says_why(device, monkeypatch):
    solver = dem.Solver(onto_a_fine_mesh(), device)
    monkeypatch.setattr(list_memory, "usable_memory", lambda _: 1000)
    with pytest.raises(SimulationError, match=r"nearby triangles do not fit .* is free"):
        for _ in range(6):
            solver.step()
        solver.summary()
    with pytest.raises(SimulationError, match="do not fit"):
        solver.step()


def test_memory_does_not_follow_the_size_ratio():
    def bytes_each(ratio):
        radius = np.r_[ratio, np.ones(9999)]
        scene = dem.Scene(dem.Spheres(np.arange(30_000).reshape(-1, 3) * 100, radius, density=1), GRAIN)
        return dem.Solver.footprint(scene, 10_000) / 10_000

    assert bytes_each(50) < 1.01 * bytes_each(1)


def test_a_sphere_fifty_times_as_large_feels_thousands_of_contacts(device):
    count, overlap = 4000, 0.01
    turn, height = np.arange(count) * 2.399963, np.linspace(-0.999, 0.6, count)
    around = np.c_[np.sqrt(1 - height**2) * np.cos(turn), np.sqrt(1 - height**2) * np.sin(turn), height]
    spheres = dem.Spheres(np.r_[[[0, 0, 0]], (51 - overlap) * around], [50] + [1] * count, density=1)
    scene = dem.Scene(spheres, dem.Hertz(1e3, 0.0, 1.0, 0.0), gravity=WEIGHTLESS, dt=1e-5, steps_per_frame=1)
    solver = stepped(scene, device, 1)
    each = 4 / 3 * 500 * np.sqrt(50 / 51) * overlap**1.5
    force = spheres.mass[0] * solver.snapshot()["velocity"][0] / scene.dt
    assert force == pytest.approx(-each * around.sum(axis=0), abs=1e-3 * each * count)
    assert solver.summary()["contacts_per_particle"] == pytest.approx(2 * count / (count + 1))


def test_sizes_wider_apart_than_that_are_refused():
    with pytest.raises(InputError, match="the widest ratio is 1:50"):
        dem.Scene(dem.Spheres([[0, 0, 0], [99, 0, 0]], [1, 51], density=1), GRAIN)


def test_a_heap_in_the_wrong_units_is_refused_at_once(device):
    position = np.random.default_rng(0).uniform(0, 0.001, (20_000, 3))
    with pytest.raises(InputError, match=r"overlaps particle .* Check the units"):
        dem.Solver(dem.Scene(grains(position), GRAIN), device)


def test_a_force_beyond_the_range_of_the_sums_is_a_fault(device):
    scene = dem.Scene(grains([0, 0, 0.01], velocity=[0, 0, -1500]), GRAIN, walls=[dem.Plane((0, 0, 0), (0, 0, 1))])
    with pytest.raises(SimulationError, match="particle 0 feels a force"):
        stepped(scene, device, 1).summary()


def test_spare_rows_are_left_alone(device, usual_outcome, monkeypatch):
    class RoomyStore(engine.ParticleStore):
        def __init__(self, capacity, *rest):
            super().__init__(capacity + 300, *rest)

    monkeypatch.setattr(engine, "ParticleStore", RoomyStore)
    assert differing(outcome(busy_scene(), device), usual_outcome) == []


def test_a_cluster_of_fines_among_fast_boulders_is_no_fault(device):
    boulders = np.indices((13, 13, 13)).reshape(3, -1).T * 0.11
    fines = np.indices((12, 12, 12)).reshape(3, -1).T * 0.00205 - 0.2
    radius = np.repeat([0.05, 0.001], [len(boulders), len(fines)])
    velocity = np.zeros((len(radius), 3))
    velocity[len(boulders) - 1] = 60
    spheres = dem.Spheres(np.r_[boulders, fines], radius, density=2500, velocity=velocity)
    solver = stepped(dem.Scene(spheres, GRAIN, gravity=WEIGHTLESS, steps_per_frame=5), device, 1)
    assert solver.summary()["contacts_per_particle"] == 0


def test_frozen_particles_may_overlap_each_other_in_any_number(device):
    """A floor of 3,000 spheres that all overlap each other, and one more that rests on the highest."""
    floor = np.random.default_rng(0).uniform(-0.001, 0.001, (3000, 3)) - [0, 0, 0.002]
    spheres = grains(np.r_[floor, [[0, 0, 0], [0, 0, 2 * RADIUS]]], frozen=np.arange(3002) < 3001)
    solver = stepped(dem.Scene(spheres, GRAIN), device, 10)
    assert solver.summary()["contacts_per_particle"] == 1
    assert solver.snapshot()["position"][-1] == pytest.approx([0, 0, 2 * RADIUS], abs=0.01 * RADIUS)
