"""Keeps the ranks' boxes such that each has about the same work, as the particles move."""

from typing import TYPE_CHECKING

import numpy as np
import warp as wp

from warp_examples.domain.bisection import Ground, Partition, Sample, bisect, imbalance_of
from warp_examples.domain.boxes import Boxes
from warp_examples.particles.space import Space

if TYPE_CHECKING:
    from warp_examples.domain.mpi import MpiRanks

_TOLERANCE = 1.03  # the boxes stay until the imbalance is this much worse than when they were cut
_FORGETTING = 0.9  # at each sort; the layers of a lattice may allow no even cut now, but will once they have mixed
_SAMPLES_IN_ALL, _FEWEST_SAMPLES_EACH = 16_384, 2048


def samples_each(ranks: int) -> int:
    return max(_FEWEST_SAMPLES_EACH, _SAMPLES_IN_ALL // ranks)


class Balance:
    """`ghost_depth` [m] is about how thick a layer of ghosts is."""

    def __init__(self, ranks: "MpiRanks", space: Space, ghost_depth: float, start: Sample, device: wp.Device) -> None:
        self._ranks = ranks
        self.ghost_depth = ghost_depth / np.array(list(space.unit), float)
        """In the units of anchors."""
        self._ground = Ground(np.array(list(space.periodic)), self.ghost_depth)
        self.on_device = Boxes()
        self.on_device.own = ranks.rank
        self.on_device.low, self.on_device.high = (wp.empty(ranks.size, wp.vec3l, device=device) for _ in range(2))
        self._cut(start, None)

    def _cut(self, sample: Sample, earlier: Partition | None) -> None:
        self.partition = bisect(sample, self._ranks.size, self._ground, earlier)
        self._excess = self.partition.imbalance - 1
        self.on_device.low.assign(self.partition.low)
        self.on_device.high.assign(self.partition.high)

    def review(self, loads: np.ndarray, own: Sample) -> None:
        """Cut space anew if need be. `loads` is every rank's whole load, and `own` a sample of this rank's."""
        self._excess *= _FORGETTING
        if imbalance_of(loads) > _TOLERANCE * (1 + self._excess):
            samples: list[Sample] = self._ranks.allgather(own, "balance")
            anchors = np.concatenate([sample.anchors for sample in samples])
            self._cut(Sample(anchors, np.concatenate([sample.loads for sample in samples])), self.partition)
