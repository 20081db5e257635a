"""Keeps the ranks' boxes such that each has about the same work, as the particles move."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import warp as wp

from warp_examples.domain.bisection import CutCosts, Partition, Sample, bisect, imbalance_of
from warp_examples.domain.boxes import SPARE_UNITS, WHOLE_RANGE, Boxes
from warp_examples.particles.space import Space, host_vector

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks

_TOLERANCE = 1.03  # the boxes stay until the imbalance is this much worse than when they were cut
_FORGETTING = 0.9  # decay of the tolerated imbalance at each sort; a lattice cuts evenly only once it has mixed
_USUAL_GHOST_DEPTH = 3.0  # [largest radii]
_SHORTEST_TIMING = 0.02  # [s]; a shorter timing is mostly noise
_MOST_SLOWNESS = 1.3  # capped, since a fast rank needs memory for the particles that it takes over
_SAMPLES_IN_ALL, _FEWEST_SAMPLES_EACH = 8192, 2048
_NOWHERE = np.array([[1, 1, 1], [0, 0, 0]])  # the corners of a box that holds nothing


def slowness_of(loads: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return each rank's time for a unit of load, over the mean. Cores differ, as when another program shares one."""
    if seconds.min() < _SHORTEST_TIMING or loads.min() <= 0:
        return np.ones(len(loads))
    each = seconds / loads
    return np.asarray(np.clip(each / each.mean(), 1 / _MOST_SLOWNESS, _MOST_SLOWNESS))


def samples_each(ranks: int) -> int:
    return max(_FEWEST_SAMPLES_EACH, _SAMPLES_IN_ALL // ranks)


class Balance:
    def __init__(
        self, ranks: "MpiRanks", space: Space, largest_radius: float, start: Sample, device: wp.Device
    ) -> None:
        self._ranks, self._largest_radius, self._unit = ranks, largest_radius, host_vector(space.unit, float)
        self.ghost_depth = _USUAL_GHOST_DEPTH * largest_radius / self._unit
        """The depth of the layer of ghosts along each axis [anchor units]. It is a guess until `set_margin`."""
        self._costs = CutCosts(np.array(list(space.periodic)), self.ghost_depth)
        self.on_device = Boxes()
        self.on_device.own = ranks.rank
        self.on_device.low, self.on_device.high = (wp.empty(ranks.size, wp.vec3l, device=device) for _ in range(2))
        self.on_device.inner = wp.empty(2, wp.vec3i, device=device)
        self._cut(start, None)

    def _cut(self, sample: Sample, earlier: Partition | None) -> None:
        self.partition = bisect(sample, self._ranks.size, self._costs, earlier)
        self._excess = imbalance_of(self.partition.loads) - 1
        self.on_device.low.assign(self.partition.low)
        self.on_device.high.assign(self.partition.high)
        self._upload_inner()

    def set_margin(self, listed: float, slack: float) -> None:
        """Set how far the lists can reach beyond a particle's radius, and the slack [m]. A migration must follow."""
        self.on_device.margin, self.on_device.slack = listed + 2 * slack, slack
        self.ghost_depth = (self._largest_radius + self.on_device.margin) / self._unit
        self._upload_inner()

    def _upload_inner(self) -> None:
        low, high = self.partition.low[self._ranks.rank], self.partition.high[self._ranks.rank]
        farthest = np.ceil(1.001 * self.ghost_depth).astype(np.int64) + SPARE_UNITS
        farthest[high - low == WHOLE_RANGE] = 0  # No cut crosses such an axis.
        corners = np.array([low + farthest, high - 1 - farthest])
        self.on_device.inner.assign(corners if (corners[0] <= corners[1]).all() else _NOWHERE)

    def review(self, loads: np.ndarray, seconds: np.ndarray, read_sample: Callable[[], Sample]) -> bool:
        """Choose new boxes if the load has become too uneven, and return whether it has.

        `loads` is every rank's whole load, `seconds` what its steps have lately taken, or 0, and `read_sample`
        gives a sample of this rank's load.
        """
        slowness = slowness_of(loads, seconds)
        self._excess *= _FORGETTING
        if imbalance_of(loads * slowness) <= _TOLERANCE * (1 + self._excess):
            return False
        own = read_sample()
        weighed = Sample(own.anchors, own.loads * slowness[self._ranks.rank])
        samples: list[Sample] = self._ranks.allgather(weighed, "balance")
        anchors = np.concatenate([sample.anchors for sample in samples])
        self._cut(Sample(anchors, np.concatenate([sample.loads for sample in samples])), self.partition)
        return True
