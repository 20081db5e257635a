"""The lists of neighbours against brute force, through a solver that only drifts and counts."""

import numpy as np
import pytest
import warp as wp
from hypothesis import given
from hypothesis import strategies as st

from warp_examples.errors import SimulationError
from warp_examples.neighbors.lists import CROWDED, NeighborLists, Search, next_neighbor, start_walk
from warp_examples.neighbors.plan import Tuning
from warp_examples.particles.columns import ID, VELOCITY, Particles, id_of
from warp_examples.particles.records import load, store, vector_of
from warp_examples.particles.space import from_fixed, make_space, to_fixed
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import advance, step_is_skipped, steps_taken
from warp_examples.stepping.loop import StepLoop

STEPS = 21
CUTOFF = 2.1


@wp.kernel(enable_backward=False)
def drift(search: Search, k: int, source: Particles, target: Particles, met: wp.array3d[wp.int32]):
    i = wp.tid()
    if step_is_skipped(search.schedule, k):
        return
    position = load(source.position, i)
    velocity = load(source.velocity, i)
    walk = start_walk(search, i)
    while True:
        walk = next_neighbor(search, source.position, i, position, walk)
        if walk.j < 0:
            break
        other = id_of(load(source.velocity, walk.j))
        met[int(steps_taken(search.schedule, k)), int(id_of(velocity)), int(other)] += 1
    moved = advance(search.schedule, search.common, k, i, position, vector_of(velocity), id_of(velocity))
    store(target.position, i, moved)
    store(target.velocity, i, velocity)


def run(device, position, velocity, periods=(None,) * 3, slots=24):
    count, device = len(position), wp.get_device(device)
    particles = ParticleStore(count, (ID, VELOCITY), make_space(1.0, 1.0, position.mean(axis=0), periods), device)
    particles.upload(position, {VELOCITY: velocity})
    loop = StepLoop(particles, STEPS, 0, sort_every_frame=True)
    tuning = Tuning()
    tuning.dt, tuning.max_list_age, tuning.wall_travel = 1.0, 100, np.inf
    tuning.thinnest_skin, tuning.thickest_skin, tuning.sort_cost = 0.1, 0.6, 6.0
    lists = NeighborLists(particles, loop.schedule, CUTOFF, tuning, slots)
    met = wp.zeros((2 * STEPS, count, count), wp.int32, device=device)
    with wp.ScopedDevice(device):
        loop.launch_sort(lists.launch_sort)
        with wp.ScopedCapture() as capture:
            loop.launch_frame(lambda *step: wp.launch(drift, count, [lists.search, *step, met]), lists.launch_sort)
        for _ in range(2):
            wp.capture_launch(capture.graph)
        wp.synchronize_device()
    loop.check()
    return lists.search, met.numpy()


def assert_brute_force(met, position, velocity, periods=(None,) * 3):
    for step, found in enumerate(met):
        at = position + velocity * step
        apart = at[:, None] - at[None]
        for axis, period in enumerate(periods):
            if period:
                apart[..., axis] -= np.rint(apart[..., axis] / np.ptp(period)) * np.ptp(period)
        gap = np.linalg.norm(apart, axis=2) - CUTOFF
        np.fill_diagonal(gap, 1.0)
        clear = np.abs(gap) > 5e-4
        assert np.array_equal(found[clear], (gap < 0)[clear]), f"step {step}"


@given(
    seed=st.integers(0, 2**31),
    count=st.integers(1, 150),
    box=st.sampled_from([2.0, 12.0, 30.0]),
    centre=st.sampled_from([0.0, -57.0, 1e5]),
    speed=st.sampled_from([0.0, 0.02, 0.3, 2.0]),
    periodic=st.tuples(*[st.sampled_from([None, None, 4.5, 10.5, 16.0, 19.5, 5000.0])] * 3),
    slots=st.sampled_from([8, 24]),
)
def test_every_step_meets_exactly_the_pairs_in_range(device, seed, count, box, centre, speed, periodic, slots):
    random = np.random.default_rng(seed)
    position = centre + random.uniform(-box / 2, box / 2, (count, 3))
    position[: count // 10] = position[-1]
    velocity = (random.uniform(-speed, speed, (count, 3)) + np.array([0.1, 0, -0.05])).astype(np.float32).astype(float)
    velocity[:, 0] = np.clip(velocity[:, 0], -0.7, 0.7) if any(periodic) else velocity[:, 0]
    velocity = velocity * (0.25 if any(periodic) else 1)  # no step may be over a quarter of a period
    periods = [length and (centre, centre + length) for length in periodic]
    _, met = run(device, position, velocity, periods, slots)
    assert_brute_force(met, position, velocity, periods)


def test_one_fast_particle_misses_nobody(device):
    position = np.array([[2.0 * i, 1.5, 0] for i in range(100)] + [[-20.0, 0, 0]])
    velocity = np.zeros_like(position)
    velocity[-1, 0] = 5.0
    _, met = run(device, position, velocity)
    assert met[:, -1].sum() > 30
    assert_brute_force(met, position, velocity)


def test_far_apart_clusters_that_share_low_bits_and_cells_stay_apart(device):
    cluster = np.random.default_rng(0).uniform(0, 5, (40, 3))
    position = np.concatenate([cluster + 1024.0 * np.array(at) for at in ([0, 0, 0], [1, 0, 0], [0, 2, -3])])
    search, met = run(device, position, 0 * position, slots=8)
    assert (search.filled.numpy() == CROWDED).any()
    assert_brute_force(met, position, 0 * position)


def test_common_motion_needs_no_extra_sorts(device):
    position = np.random.default_rng(0).uniform(0, 20, (50, 3))
    search, _ = run(device, position, np.full((50, 3), 0.2))
    assert search.schedule.clock.numpy()["sorts"] == 3


@pytest.mark.parametrize("speed", [np.nan, np.inf, 500.0])
def test_a_runaway_stops_the_run_by_name(device, speed):
    velocity = np.zeros((3, 3))
    velocity[2, 1] = speed
    with pytest.raises(SimulationError, match="frame 0, particle 2 has a NaN"):
        run(device, 5 * np.eye(3), velocity)


@given(st.floats(1e-6, 10), st.floats(-1e3, 1e3), st.sampled_from([None, 5.0, 3e4]), st.integers(0, 2**31))
def test_saved_positions_come_back_bit_for_bit(radius, offset, period, seed):
    centre = offset * radius
    space = make_space(radius, radius, [centre] * 3, [period and (centre, centre + period * radius), None, None])
    fixed = to_fixed(space, centre + np.random.default_rng(seed).uniform(-1e5, 1e5, (50, 3)) * radius)
    assert np.array_equal(to_fixed(space, from_fixed(space, *fixed)), fixed)
