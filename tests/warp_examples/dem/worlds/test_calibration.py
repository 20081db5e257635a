"""The search, on results that are known functions with known noise."""

import math

import numpy as np
import pytest

from warp_examples.dem.sweeps.calibration import Calibration
from warp_examples.errors import SimulationError
from warp_examples.runner.variations import target, variation

RANGES = [variation("a=0.2:0.8"), variation("b=0.02:0.3")]


def angle(a, b):
    """Like a heap's, it rises with both keys and levels off."""
    return 42 * (1 - math.exp(-4 * a)) * (0.4 + 0.6 * (1 - math.exp(-6 * b)))


def searched(targets, *functions, ranges=RANGES, noise=0.4, seed=0):
    random = np.random.default_rng(seed)

    def run(values, _purpose):
        exact = np.array([[function(*own.values()) for function in functions] for own in values])
        return exact + noise * random.standard_normal(exact.shape)

    return Calibration(ranges, list(map(target, targets)), run)


@pytest.mark.parametrize(("seed", "wanted"), list(enumerate([18, 23, 27, 31, 35])))
def test_it_finds_the_value_the_noise_and_the_band(seed, wanted):
    search = searched([f"angle={wanted}"], angle, seed=seed)
    assert search.fits and len(search.points) <= 76
    assert angle(*search.best.values.values()) == pytest.approx(wanted, abs=0.5)
    assert search.best.noise == pytest.approx([0.4], abs=0.2)
    truth = np.array([angle(*values) for values in search.ranges.values_at(search.band)])
    assert np.quantile(np.abs(truth - wanted), 0.9) < 1.0
    grid = np.random.default_rng(0).random((20_000, 2))
    exact = grid[np.abs([angle(*values) - wanted for values in search.ranges.values_at(grid)]) < 0.4]
    assert np.ptp(search.band, axis=0) == pytest.approx(np.ptp(exact, axis=0), abs=0.2)


def test_a_second_result_narrows_the_band_to_a_spot():
    search = searched([f"angle={angle(0.4, 0.2)}", "other=20"], angle, lambda a, b: 100 * (a - b))
    assert search.fits and list(search.best.values.values()) == pytest.approx([0.4, 0.2], abs=0.02)
    assert np.ptp(search.band, axis=0).max() < 0.15


@pytest.mark.parametrize(("wanted", "corner"), [(45, [0.8, 0.3]), (5, [0.2, 0.02])])
def test_it_says_when_nothing_fits_and_gives_the_nearest(wanted, corner):
    search = searched([f"angle={wanted}"], angle)
    assert not search.fits and not search.band.size
    assert list(search.best.values.values()) == pytest.approx(corner, abs=0.03)


def test_it_keeps_clear_of_values_that_give_no_result():
    search = searched(["angle=24"], lambda a, b: angle(a, b) if a > 0.45 else math.nan)
    assert search.fits and search.best.runs == 12 and search.ranges.values_at(search.band)[:, 0].min() > 0.4
    with pytest.raises(SimulationError, match="0 of 24 worlds"):
        searched(["angle=24"], lambda a, b: math.nan)


def test_a_wide_range_with_no_noise_is_matched_as_closely_as_asked():
    search = searched(["sinkage=0.0999:0.1001"], lambda e: e**-0.2 * 2, ranges=[variation("e=1e5:1e9")], noise=0)
    assert search.fits and search.best.values["e"] == pytest.approx(20**5, rel=0.006)
