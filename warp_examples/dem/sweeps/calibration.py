"""Searches ranges of values for those that give measured results. It knows nothing of DEM: `run` gives the results.

Runs are cheap only many at a time, and are noisy. So the search goes in a few *rounds*. The first covers the ranges,
and a `Surrogate` is fitted to it. The second covers the *band*, where that is near the targets. SciPy then finds the
surrogate's best point, and a round of seeds there tests it and measures the noise. A miss is tried again.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.spatial import KDTree
from scipy.stats import qmc

from warp_examples.dem.sweeps.surrogate import Surrogate
from warp_examples.errors import SimulationError
from warp_examples.runner.variations import Target, Variation

_FIRST_RUNS, _SECOND_RUNS = 12, 8  # for each varied key
SEEDS, _MOST_TRIES = 12, 3
_LEAST_TOLERANCE = 0.01  # of a target
_CLOSE_ENOUGH = 0.5  # of the tolerance, to try no further
WIDE = 100  # A range whose ends are this many times apart is searched by its logarithm.
_SAMPLES = 14  # The band is found from 2 to this power of points.

Run = Callable[[list[dict[str, float]], str], np.ndarray]
"""Runs some sets of values for a purpose, each with a new seed. It returns a row for each, and a column by target."""


class Ranges:
    """Maps the unit cube to the varied values."""

    def __init__(self, variations: Sequence[Variation]) -> None:
        self.keys = [own.key for own in variations]
        self.low, self.high = (np.array([end(own.values) for own in variations], float) for end in (min, max))
        self.is_wide = (self.low > 0) & (self.high >= WIDE * self.low)
        self.is_whole = [own.is_whole for own in variations]
        self._start, self._end = self._scaled(self.low), self._scaled(self.high)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.is_wide, np.log(np.where(self.is_wide, values, 1.0)), values)

    def values_at(self, points: np.ndarray) -> np.ndarray:
        scaled = self._start + points * (self._end - self._start)
        return np.where(self.is_wide, np.exp(np.where(self.is_wide, scaled, 0.0)), scaled)

    def points_of(self, values: np.ndarray) -> np.ndarray:
        return np.asarray((self._scaled(values) - self._start) / (self._end - self._start))

    def nearest_whole(self, points: np.ndarray) -> np.ndarray:
        return self.points_of(self.rounded(self.values_at(points)))

    def named(self, values: np.ndarray) -> dict[str, float]:
        columns = zip(self.keys, values.tolist(), self.is_whole, strict=True)
        return {key: int(value) if is_whole else value for key, value, is_whole in columns}

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """Return values that are short to type. Rounding moves them by under a thousandth of their range."""
        sizes = np.where(self.is_wide, values, self.high - self.low)
        digits = np.where(self.is_whole, 0, 3 - np.floor(np.log10(sizes)).astype(int))
        return np.clip(np.vectorize(round)(values, np.broadcast_to(digits, values.shape)), self.low, self.high)


@dataclass(frozen=True)
class Trial:
    """A round of seeds at one point. Each array has a number for each target."""

    values: dict[str, float]
    mean: np.ndarray
    noise: np.ndarray
    """The standard deviation of one run."""
    runs: int
    """Those that gave every result."""


class Calibration:
    """The constructor does the search."""

    band: np.ndarray
    """Points that fit every target by the surrogates, spread evenly."""

    def __init__(self, variations: Sequence[Variation], targets: Sequence[Target], run: Run) -> None:
        self.ranges, self.targets, self._run = Ranges(variations), targets, run
        self._wanted, axes = np.array([target.value for target in targets]), len(variations)
        self.points, self.results = np.empty((0, axes)), np.empty((0, len(targets)))
        samples = np.vstack([qmc.Sobol(axes, seed=0).random_base2(_SAMPLES), _corners(axes)])
        self._samples = np.where(self.ranges.is_whole, self.ranges.nearest_whole(samples), samples)
        self._trials: list[Trial] = []
        if any(own.is_open for own in variations):
            first = self.ranges.values_at(np.vstack([_corners(axes), self._samples])[: _FIRST_RUNS * axes])
        else:
            first = np.array(list(itertools.product(*(own.values for own in variations))), float)
        self._try(first, "Covering the ranges")
        self._fit()
        self._try(self.ranges.values_at(self._spread_over_band(_SECOND_RUNS * axes)), "Covering the band")
        self._fit()
        while len(self._trials) < _MOST_TRIES:
            best = self.ranges.rounded(self.ranges.values_at(self._best_point()))
            self._repeat(best)
            self._fit()
            hope = np.abs(self.misses_at(self._best_point()[None])).max()
            if self._miss_of(self._trials[-1]) <= _CLOSE_ENOUGH or hope > 1:
                break
        self.best = min(self._trials, key=self._miss_of)

    def _try(self, values: np.ndarray, purpose: str) -> np.ndarray:
        values = self.ranges.rounded(values)
        results = self._run(list(map(self.ranges.named, values)), purpose)
        self.points = np.vstack([self.points, self.ranges.points_of(values)])
        self.results = np.vstack([self.results, results])
        return results[np.isfinite(results).all(axis=1)]

    @property
    def _has_results(self) -> np.ndarray:
        """For each run, whether it gave every result."""
        return np.asarray(np.isfinite(self.results).all(axis=1))

    def _fit(self) -> None:
        has_results = self._has_results
        if has_results.sum() < 2:
            raise SimulationError(f"{has_results.sum()} of {len(has_results)} worlds gave the results to match")
        self.surrogates = [Surrogate(self.points[has_results], column) for column in self.results[has_results].T]
        misses = self.worst_misses_at(self._samples)
        self._usable, self.band = self._samples[np.isfinite(misses)], self._samples[misses <= 1]

    def _repeat(self, values: np.ndarray) -> None:
        results = self._try(np.tile(values, (SEEDS, 1)), f"Trying the best values with {SEEDS} seeds")
        unknown = np.full(len(self.targets), math.nan)
        mean, noise = (results.mean(axis=0), results.std(axis=0, ddof=1)) if len(results) > 1 else (unknown, unknown)
        self._trials.append(Trial(self.ranges.named(values), mean, noise, len(results)))

    @property
    def tolerances(self) -> np.ndarray:
        """By target, how far off a mean may be: as it was given, or else by the noise of one run, or by 1% if more."""
        measured = [trial.noise**2 for trial in self._trials if trial.runs > 1]
        noise = np.sqrt(np.mean(measured, axis=0)) if measured else [guess.noise for guess in self.surrogates]
        spans = np.nanmax(self.results, axis=0) - np.nanmin(self.results, axis=0)
        least = _LEAST_TOLERANCE * np.where(self._wanted, np.abs(self._wanted), np.where(spans, spans, 1.0))
        given = np.array([target.tolerance or 0.0 for target in self.targets])
        return np.where(given, given, np.maximum(noise, least))

    def misses_at(self, points: np.ndarray) -> np.ndarray:
        """Return the surrogates' distance from each target in its tolerances, with a row for each point."""
        return np.asarray(
            (np.column_stack([guess(points) for guess in self.surrogates]) - self._wanted) / self.tolerances
        )

    def worst_misses_at(self, points: np.ndarray) -> np.ndarray:
        """Return each point's largest miss. It is NaN where the nearest run gave no result, as a heap that ran flat."""
        has_results = self._has_results[KDTree(self.points).query(points)[1]]
        return np.where(has_results, np.abs(self.misses_at(points)).max(axis=1), math.nan)

    def _miss_of(self, trial: Trial) -> float:
        return (
            float(np.abs((trial.mean - self._wanted) / self.tolerances).max()) if 2 * trial.runs > SEEDS else math.inf
        )

    @property
    def fits(self) -> bool:
        return self._miss_of(self.best) <= 1

    def _spread_over_band(self, count: int) -> np.ndarray:
        """Return points that may fit, each as far as can be from all earlier ones."""
        doubts = np.column_stack([guess.doubt(self._usable) for guess in self.surrogates]) / self.tolerances
        misses = (np.abs(self.misses_at(self._usable)) - doubts).max(axis=1)
        candidates, chosen = self._usable[misses <= max(1.0, np.quantile(misses, 0.01))], []
        apart = KDTree(self.points).query(candidates)[0]
        for _ in range(count):
            chosen.append(candidates[apart.argmax()])
            apart = np.minimum(apart, np.linalg.norm(candidates - chosen[-1], axis=1))
        return np.array(chosen)

    def _best_point(self) -> np.ndarray:
        """Return the point that fits best. If a whole band fits, it is near the middle of that, or the last trial."""
        if self.band.size:
            anchor = self.points[-1] if self._trials and self._trials[-1].runs > 1 else np.median(self.band, axis=0)
            start = self.band[KDTree(self.band).query(anchor)[1]]
        else:
            start = self._usable[(self.misses_at(self._usable) ** 2).sum(axis=1).argmin()]

        def residuals(point: np.ndarray) -> np.ndarray:
            return np.append(self.misses_at(point[None])[0], 0.1 * (point - start))

        return np.asarray(least_squares(residuals, start, bounds=(0, 1)).x)


def _corners(axes: int) -> np.ndarray:
    """Return the cube's corners, where most results have their extremes, unless there are too many."""
    return np.array(list(itertools.product((0.0, 1.0), repeat=axes)) if axes <= 4 else np.empty((0, axes)))
