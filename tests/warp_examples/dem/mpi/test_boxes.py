"""Cutting space, and a rank's part of a lattice. None of this needs MPI."""

from types import SimpleNamespace

import numpy as np
import pytest
import warp as wp
from hypothesis import given
from hypothesis import strategies as st

from warp_examples import dem
from warp_examples.dem.engine import plans
from warp_examples.dem.mpi.start import OwnSites, first_sample
from warp_examples.domain.balance import Balance, slowness_of
from warp_examples.domain.bisection import CutCosts, Sample, bisect

OPEN = CutCosts(np.zeros(3), np.full(3, 10.0))


def cloud(count, size, seed=0):
    anchors = (np.random.default_rng(seed).uniform(-0.5, 0.5, (count, 3)) * size).astype(np.int64)
    return Sample(anchors, np.ones(count))


@given(st.integers(1, 13), st.integers(0, 40), st.sampled_from([1, 5, 2**31]), st.integers(0, 99))
def test_every_anchor_is_in_exactly_one_box(ranks, count, size, seed):
    partition = bisect(cloud(count, size, seed), ranks, OPEN)
    corners = np.array([[-(2**31)] * 3, [2**31 - 1] * 3])
    anchors = np.concatenate([cloud(200, size, seed + 1).anchors, cloud(200, 2**32 - 2).anchors, corners])
    assert (sum(partition.holds(rank, anchors) for rank in range(ranks)) == 1).all()


@pytest.mark.parametrize("ranks", [2, 3, 7, 64])
def test_boxes_share_the_load_and_not_the_count(ranks):
    anchors = cloud(20_000, 10_000).anchors
    loads = np.where(anchors[:, 2] < 0, 3.0, 1.0)
    partition = bisect(Sample(anchors, loads), ranks, OPEN)
    shares = [loads[partition.holds(rank, anchors)].sum() / loads.sum() for rank in range(ranks)]
    assert max(shares) < 1.03 / ranks


def test_a_cut_goes_where_it_makes_the_fewest_ghosts():
    assert bisect(cloud(20_000, np.array([400, 1000, 400])), 2, OPEN).axes == {range(2): 1}

    # Along a periodic axis one cut makes two faces, so a somewhat shorter open axis is better.
    periodic = CutCosts(np.array([1, 0, 0]), np.full(3, 2**24))
    assert bisect(cloud(20_000, np.array([2**32 - 2, 0.7 * 2**32, 2**30])), 2, periodic).axes == {range(2): 1}


def test_a_slow_core_counts_for_more_unless_its_timing_is_too_short():
    loads = np.array([100.0, 100.0])
    assert slowness_of(loads, np.array([0.12, 0.08])) == pytest.approx([1.2, 0.8])
    assert slowness_of(loads, np.array([0.0012, 0.0008])).tolist() == [1, 1]


@pytest.mark.parametrize("count", [20_000, pytest.param(4_400_000_000, marks=pytest.mark.gpu)])
def test_each_rank_finds_its_own_part_of_a_lattice(count):
    scene, size = dem.hopper(count), 5
    scene = scene.resolved()
    device, space = wp.get_device("cpu" if count < 2**31 else "cuda"), plans.space(scene)
    counts = []
    with wp.ScopedDevice(device):
        for rank in range(size):
            ranks = SimpleNamespace(rank=rank, size=size)
            balance = Balance(ranks, space, 0.005, first_sample(scene, space, ranks), device)
            counts.append(OwnSites(scene.particles, space, balance.on_device, device).count)
    assert sum(counts) == count and max(counts) < 1.1 * count / size
