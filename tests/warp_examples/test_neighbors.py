"""The search against brute force, through a solver that only drifts and counts."""

import numpy as np
import pytest
import warp as wp
from hypothesis import given
from hypothesis import strategies as st

from warp_examples.errors import SimulationError
from warp_examples.neighbors.layout import Layout
from warp_examples.neighbors.records import Particles, load, store, vector_of
from warp_examples.neighbors.search import CROWDED, SORTS, STOP, Search, steps_taken
from warp_examples.neighbors.space import from_fixed, make_space, to_fixed
from warp_examples.neighbors.system import ParticleSystem, Reach
from warp_examples.neighbors.walk import advance, next_neighbor, start_walk

STEPS = 21


@wp.kernel(enable_backward=False)
def drift(search: Search, k: int, source: Particles, target: Particles, met: wp.array3d[wp.int32]):
    i = wp.tid()
    if k >= search.clock[STOP]:
        return
    position = load(source.position, i)
    velocity = load(source.velocity, i)
    walk = start_walk(search, i)
    while True:
        walk = next_neighbor(search, source.position, i, position, walk)
        if walk.j < 0:
            break
        met[int(steps_taken(search, k)), int(velocity[3]), int(load(source.velocity, walk.j)[3])] += 1
    store(target.position, i, advance(search, k, position, load(search.anchor, i), vector_of(velocity), velocity[3]))
    store(target.velocity, i, velocity)


def run(device, position, radius, velocity, periods=(None,) * 3, layout=Layout(24)):  # noqa: B008
    count, device = len(position), wp.get_device(device)
    space = make_space(radius.min(), radius.max(), position.mean(axis=0), periods)
    system = ParticleSystem(count, space, Reach(radius.min(), 0.1, radius.max()), layout, 1.0, STEPS, device)
    system.upload(position, radius, velocity, None)
    system.start(0)
    met = wp.zeros((2 * STEPS, count, count), wp.int32, device=device)
    with wp.ScopedDevice(device):
        with wp.ScopedCapture() as capture:
            system.launch_frame(lambda *step: wp.launch(drift, count, [system.search, *step, met]))
        for _ in range(2):
            wp.capture_launch(capture.graph)
        wp.synchronize_device()
    system.check()
    return system, met.numpy()


def assert_brute_force(met, position, radius, velocity, periods=(None,) * 3):
    for step, found in enumerate(met):
        at = position + velocity * step
        apart = at[:, None] - at[None]
        for axis, period in enumerate(periods):
            if period:
                apart[..., axis] -= np.rint(apart[..., axis] / np.ptp(period)) * np.ptp(period)
        gap = np.linalg.norm(apart, axis=2) - radius[:, None] - radius[None] - 0.1
        np.fill_diagonal(gap, 1.0)
        clear = np.abs(gap) > 5e-4
        assert np.array_equal(found[clear], (gap < 0)[clear]), f"step {step}"


@given(
    seed=st.integers(0, 2**31),
    count=st.integers(1, 150),
    box=st.sampled_from([2.0, 12.0, 30.0]),
    centre=st.sampled_from([0.0, -57.0, 1e5]),
    speed=st.sampled_from([0.0, 0.02, 0.3, 2.0]),
    ratio=st.sampled_from([1.0, 2.5]),
    periodic=st.tuples(*[st.sampled_from([None, None, 10.5, 16.0, 5000.0])] * 3),
    lean=st.booleans(),
)
def test_every_step_meets_exactly_the_pairs_in_range(device, seed, count, box, centre, speed, ratio, periodic, lean):
    random = np.random.default_rng(seed)
    position = centre + random.uniform(-box / 2, box / 2, (count, 3))
    position[: count // 10] = position[-1]
    radius = random.uniform(1, ratio, count).astype(np.float32).astype(float)
    velocity = (random.uniform(-speed, speed, (count, 3)) + np.array([0.1, 0, -0.05])).astype(np.float32).astype(float)
    velocity[:, 0] = np.clip(velocity[:, 0], -0.7, 0.7) if any(periodic) else velocity[:, 0]
    velocity = velocity * (0.5 if any(periodic) else 1)
    periods = [length and (centre, centre + length) for length in periodic]
    _, met = run(device, position, radius, velocity, periods, Layout(24).leaner() if lean else Layout(24))
    assert_brute_force(met, position, radius, velocity, periods)


def test_one_fast_particle_misses_nobody(device):
    position = np.array([[2.0 * i, 1.5, 0] for i in range(100)] + [[-20.0, 0, 0]])
    velocity, radius = np.zeros_like(position), np.ones(101)
    velocity[-1, 0] = 5.0
    _, met = run(device, position, radius, velocity)
    assert met[:, -1].sum() > 30
    assert_brute_force(met, position, radius, velocity)


def test_far_apart_clusters_that_share_low_bits_and_cells_stay_apart(device):
    cluster = np.random.default_rng(0).uniform(0, 5, (40, 3))
    position = np.concatenate([cluster + 1024.0 * np.array(at) for at in ([0, 0, 0], [1, 0, 0], [0, 2, -3])])
    system, met = run(device, position, np.ones(120), 0 * position, layout=Layout(8))
    assert (system.search.filled.numpy() == CROWDED).any()
    assert_brute_force(met, position, np.ones(120), 0 * position)


def test_common_motion_needs_no_extra_sorts(device):
    position = np.random.default_rng(0).uniform(0, 20, (50, 3))
    system, _ = run(device, position, np.ones(50), np.full((50, 3), 0.2))
    assert system.search.clock.numpy()[SORTS] == 3


@pytest.mark.parametrize("speed", [np.nan, np.inf, 500.0])
def test_a_runaway_stops_the_run_by_name(device, speed):
    velocity = np.zeros((3, 3))
    velocity[2, 1] = speed
    with pytest.raises(SimulationError, match="frame 0, particle 2 has a NaN"):
        run(device, 5 * np.eye(3), np.ones(3), velocity)


@given(st.floats(1e-6, 10), st.floats(-1e3, 1e3), st.sampled_from([None, 5.0, 3e4]), st.integers(0, 2**31))
def test_saved_positions_come_back_bit_for_bit(radius, offset, period, seed):
    centre = offset * radius
    space = make_space(radius, radius, [centre] * 3, [period and (centre, centre + period * radius), None, None])
    fixed = to_fixed(space, centre + np.random.default_rng(seed).uniform(-1e5, 1e5, (50, 3)) * radius)
    assert np.array_equal(to_fixed(space, from_fixed(space, *fixed)), fixed)
