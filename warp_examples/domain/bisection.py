"""Choosing the ranks' boxes from a sample of the particles: cut space in two, and then each half again.

Every rank works this out from the same sample, and gets the same boxes. The boxes affect only speed and memory.
"""

from dataclasses import dataclass, field

import numpy as np

from warp_examples.domain.boxes import WHOLE_RANGE

_GHOST_COST = 0.5  # the work for a ghost, as a fraction of that for an owned particle
_SAME_AXIS_DISCOUNT = 0.7  # favours a cut's earlier axis, since turning a cut moves half of the particles


@dataclass(frozen=True)
class Sample:
    anchors: np.ndarray
    """Signed whole numbers, of shape (count, 3)."""
    loads: np.ndarray
    """The work that each sampled particle stands for."""

    def chosen(self, rows: np.ndarray) -> "Sample":
        return Sample(self.anchors[rows], self.loads[rows])


@dataclass(frozen=True)
class CutCosts:
    """What the cost of a cut depends on, along each axis."""

    periodic: np.ndarray
    ghost_depth: np.ndarray
    """The depth of the layer of ghosts [anchor units]."""


@dataclass
class Partition:
    low: np.ndarray
    """The low corner of each rank's box, of shape (ranks, 3)."""
    high: np.ndarray
    loads: np.ndarray
    """Each rank's part of the sample's load."""
    axes: dict[range, int] = field(default_factory=dict)
    """The axis of the cut through each group of ranks."""

    def holds(self, rank: int, anchors: np.ndarray) -> np.ndarray:
        return np.asarray(((anchors >= self.low[rank]) & (anchors < self.high[rank])).all(axis=1))


def imbalance_of(loads: np.ndarray) -> float:
    """Return the greatest load over the mean."""
    return float(loads.max() / loads.mean()) if loads.any() else 1.0


def _cut_at(places: np.ndarray, loads: np.ndarray, share: float, low: int, high: int) -> int:
    """Return the place, halfway between two particles, that leaves most nearly this share of the load below it."""
    distinct, which = np.unique(places, return_inverse=True)
    if len(distinct) < 2:
        return (low + high) // 2
    below = np.cumsum(np.bincount(which, loads))
    last = int(np.abs(below[:-1] - share * below[-1]).argmin())
    return int(distinct[last] + distinct[last + 1] + 1) // 2


def _waste(sample: Sample, costs: CutCosts, axis: int, cut: int, share: float, wraps: bool) -> float:
    """Return the fraction by which a cut adds to the slower side's work, through ghosts and uneven load."""
    places, whole = sample.anchors[:, axis], float(sample.loads.sum()) or 1.0
    # The band spans several layers of a lattice, so that it does not matter where among them the cut falls.
    band = 2 * costs.ghost_depth[axis]
    in_band = float(sample.loads[np.abs(places - cut) < band].sum())
    if wraps:
        in_band += float(sample.loads[np.abs(places) > WHOLE_RANGE // 2 - band].sum())
    below = float(sample.loads[places < cut].sum()) / whole
    excess = max(below / share, (1 - below) / (1 - share)) - 1
    return _GHOST_COST * in_band / 2 / whole + excess


def bisect(sample: Sample, ranks: int, costs: CutCosts, earlier: Partition | None = None) -> Partition:
    low, high = (np.full((ranks, 3), sign * WHOLE_RANGE // 2, np.int64) for sign in (-1, 1))
    partition = Partition(low, high, np.zeros(ranks))
    groups = [(range(ranks), sample)]
    while groups:
        group, own = groups.pop()
        if len(group) == 1:
            partition.loads[group[0]] = own.loads.sum()
            continue
        lower, upper = group[: len(group) // 2], group[len(group) // 2 :]
        share, cuts, wastes = len(lower) / len(group), [], []
        for axis in range(3):
            start, end = int(low[group[0], axis]), int(high[group[0], axis])
            cuts.append(_cut_at(own.anchors[:, axis], own.loads, share, start, end))
            wraps = bool(costs.periodic[axis]) and end - start == WHOLE_RANGE
            discount = _SAME_AXIS_DISCOUNT if earlier and earlier.axes[group] == axis else 1.0
            wastes.append(discount * _waste(own, costs, axis, cuts[axis], share, wraps))
        axis = partition.axes[group] = int(np.argmin(wastes))
        high[lower, axis] = low[upper, axis] = cuts[axis]
        is_below = own.anchors[:, axis] < cuts[axis]
        groups += [(lower, own.chosen(is_below)), (upper, own.chosen(~is_below))]
    return partition
