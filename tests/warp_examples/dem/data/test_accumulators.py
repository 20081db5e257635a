"""Running totals in whole numbers."""

from fractions import Fraction

import numpy as np
import pytest
import warp as wp
from grains import GRAIN, RADIUS, WEIGHT, grains

from warp_examples import dem
from warp_examples.dem.data import accumulators
from warp_examples.domain.ranks import Ranks


@wp.kernel(enable_backward=False)
def add_all(totals: wp.array2d[accumulators.Total], terms: wp.array[wp.vec3], small: float):
    accumulators.add_vectors(totals, 0, wp.tid(), terms[wp.tid()], -terms[wp.tid()], small)


def test_a_total_is_exact_over_twenty_orders_of_size_by_either_path(device):
    random = np.random.default_rng(0)
    terms = np.float32(random.normal(size=(3000, 3)) * 10.0 ** random.uniform(-8, 12, (3000, 1)))
    exact = [sum(int(Fraction(float(term)) * 2**32) for term in column) for column in terms.T]
    for quick in (False, True):
        totals = accumulators.make_accumulator(6, 6 * 256, wp.get_device(device))
        small = quick * accumulators.small_enough(totals, len(terms))
        wp.launch(add_all, len(terms), [totals, wp.array(terms, dtype=wp.vec3, device=device), small], device=device)
        found = [whole * 2**32 + parts for whole, parts in accumulators.download_totals(totals, Ranks()).tolist()]
        assert found == exact + [-total for total in exact]


@pytest.mark.parametrize("lever", [4e3, 4e6])
def test_a_long_frame_of_large_terms_does_not_overflow(device, lever):
    """With such long levers, a frame's terms add up to more than the parts of a total have room for."""
    resting = RADIUS - (WEIGHT / (4 / 3 * 1e7 / (2 * 0.91) * np.sqrt(RADIUS))) ** (2 / 3)
    position = np.indices((30, 30, 1)).reshape(3, -1).T * 3 * RADIUS + [0, 0, resting]
    floor = dem.Plane((0, 0, 0), (0, 0, 1), name="floor", center=(-lever, 0, 0))
    solver = dem.Solver(dem.Scene(grains(position), GRAIN, walls=[floor], steps_per_frame=4000), device)
    solver.step()
    assert solver.summary()["wall_torques"]["floor"][1] == pytest.approx(
        WEIGHT * (position[:, 0] + lever).sum(), rel=1e-4
    )
