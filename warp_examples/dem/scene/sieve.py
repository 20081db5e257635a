"""A continuous distribution of sizes, as a sieve analysis gives it."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np

from warp_examples.core.checks import FilePath, Number, require_one_of, within
from warp_examples.core.descriptions import Value
from warp_examples.errors import InputError
from warp_examples.files.sieves import read_sieve_table

WIDEST_SIZE_RATIO = 50
MOST_SIZES = 256
Diameter = Annotated[float, Number(1e-9, 1e9)]
_NEXT_SIEVE = 2.0  # A curve goes on by at most this factor beyond the table's finest or coarsest sieve.
_LEAST_COVERED = 50.0  # [%]; a table must place at least this much of the mass between its sieves
_MOST_UNSIEVED = 10.0  # [%]; with more on the coarsest sieve, d90 is a guess


@dataclass(unsafe_hash=True, kw_only=True)
class Sieve(Value):
    """A source's `sieve`. Between two sizes, the share that passes is linear in the logarithm of the size.

    {"sizes": [0.002, 0.004, 0.008], "passing": [0, 40, 100]}
    {"d10": 0.002, "d50": 0.004, "d90": 0.007}
    {"file": "sand.csv"}
    """

    is_inner_table: ClassVar[bool] = True
    sizes: Sequence[Diameter] | None = None
    """The sieves' openings, in any order [m]."""
    passing: Sequence[Annotated[float, Number(high=100.0)]] | None = None
    """The share of the mass that passes each sieve [%]."""
    file: FilePath | None = None
    """A laboratory's table. It is read at once into `sizes` and `passing`, and `file` is then None."""
    d10: Diameter | None = None
    """The size that 10% of the mass passes [m]; and likewise `d50` and `d90`."""
    d50: Diameter | None = None
    d90: Diameter | None = None
    min_size: Diameter | None = None
    """Where to cut a fine tail [m]. The mass that is finer gets this size, so the rest of the curve stays as it is."""

    def _check_together(self) -> None:
        require_one_of(sizes=self.sizes, file=self.file, d50=self.d50)
        for keys in (("sizes", "passing"), ("d10", "d50", "d90")):
            if 0 < len(missing := [key for key in keys if getattr(self, key) is None]) < len(keys):
                raise InputError(f"the key {missing[0]} is missing; {', '.join(keys[:-1])} and {keys[-1]} go together")
        if self.file is None:
            self._keep_table(self.sizes, self.passing)
            return
        table = read_sieve_table(path := Path(self.file))
        vars(self)["file"] = None
        with within(path):
            self._keep_table(*table)

    def _keep_table(self, sizes: Sequence[float] | None, passing: Sequence[float] | None) -> None:
        """Keep the table as tuples, which cannot be edited, and check the curve that follows from it."""
        if sizes is not None and passing is not None:
            vars(self).update(sizes=tuple(sizes), passing=tuple(passing))
        largest = self.curve()[0][-1]
        if passing is not None and 100 - max(passing) > _MOST_UNSIEVED:
            warnings.warn(
                f"{100 - max(passing):.3g}% of the mass stays on the coarsest sieve, and is given sizes up to "
                f"{largest:.3g} m. To choose that size, add a sieve that 100% passes.",
                stacklevel=2,
            )

    def _points(self) -> list[tuple[float, float]]:
        """Return the sizes that were given [m], finest first, each with the share that passes it [%]."""
        if self.d10 and self.d50 and self.d90:
            if not self.d10 < self.d50 < self.d90:
                raise InputError(f"d10, d50 and d90 must rise, and are {self.d10:g}, {self.d50:g} and {self.d90:g}")
            return [(self.d10, 10.0), (self.d50, 50.0), (self.d90, 90.0)]
        assert self.sizes is not None and self.passing is not None
        if len(self.sizes) != len(self.passing):
            raise InputError(f"passing must have a percentage for each of the {len(self.sizes)} sizes")
        if not 2 <= len(self.sizes) <= MOST_SIZES:
            raise InputError(f"sizes must list from 2 to {MOST_SIZES} sieves")
        points = sorted(zip(self.sizes, self.passing, strict=True))
        for (fine, less), (coarse, more) in pairwise(points):
            if fine == coarse:
                raise InputError(f"the size {fine:g} m is listed twice")
            if more < less:
                raise InputError(
                    f"{less:g}% passes {fine:g} m, and only {more:g}% passes {coarse:g} m. What passes cannot fall as "
                    "the sieves get coarser; check that these are not the shares retained."
                )
        if points[-1][1] - points[0][1] < _LEAST_COVERED:
            raise InputError(
                f"passing runs only from {points[0][1]:g}% to {points[-1][1]:g}%, so most of the mass has no known "
                "size. Give percentages, from near 0 to near 100."
            )
        return points

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners of the whole curve: rising sizes [m], and the shares that pass them, from 0 to 100 [%]."""
        points = self._points()
        while points[1][1] == 0:
            del points[0]
        while points[-2][1] == 100:
            del points[-1]
        if points[-1][1] < 100:
            points.append((_end_of_curve(points[-2], points[-1], 100.0), 100.0))
        finest_allowed = points[-1][0] / WIDEST_SIZE_RATIO
        if points[0][1] > 0:
            end = _end_of_curve(points[1], points[0], 0.0)
            points.insert(0, (max(end, finest_allowed) if points[0][0] >= finest_allowed else end, 0.0))
        sizes, passing = np.array(points).T
        if self.min_size and self.min_size > sizes[0]:
            if self.min_size >= sizes[-1]:
                raise InputError(f"min_size must be under the largest size, {sizes[-1]:g} m")
            finer, kept = np.interp(math.log(self.min_size), np.log(sizes), passing), sizes > self.min_size
            sizes, passing = np.append([self.min_size] * 2, sizes[kept]), np.append([0.0, finer], passing[kept])
        if sizes[0] < finest_allowed * (1 - 1e-9):
            cut = least_size_beside(sizes[-1])
            raise InputError(
                f"its sizes run from {sizes[0]:.3g} to {sizes[-1]:.3g} m, and the widest ratio is "
                f"1:{WIDEST_SIZE_RATIO}. Cut the fine tail with min_size = {cut:.3g} or more; "
                f"{np.interp(math.log(cut), np.log(sizes), passing):.2g}% of the mass is finer than that."
            )
        return sizes, passing

    def bands(self, widest_ratio: float) -> list[tuple[float, float, float]]:
        """Cut the curve into narrow bands. Return each one's least and greatest size [m], and its share of the mass."""
        bands = []
        for (fine, less), (coarse, more) in pairwise(zip(*self.curve(), strict=True)):
            if more > less:
                count = max(1, math.ceil(math.log(coarse / fine, widest_ratio)))
                edges = np.geomspace(fine, coarse, count + 1).tolist()
                bands += [(low, high, float(more - less) / 100 / count) for low, high in pairwise(edges)]
        return bands


def least_size_beside(largest: float) -> float:
    """Return the least size that a scene with this one may have [m], rounded up to three digits."""
    least = largest / WIDEST_SIZE_RATIO
    digit = 10.0 ** (math.floor(math.log10(least)) - 2)
    return math.ceil(least / digit * (1 - 2e-7)) * digit


def _end_of_curve(inner: tuple[float, float], outer: tuple[float, float], passing: float) -> float:
    """Return the size [m] at which the line through two points reaches `passing`, or else the next sieve's size."""
    rise = outer[1] - inner[1]
    beyond = abs(math.log(outer[0] / inner[0]) * (passing - outer[1]) / rise) if rise else math.inf
    return outer[0] * math.exp(math.copysign(min(beyond, math.log(_NEXT_SIEVE)), outer[0] - inner[0]))
