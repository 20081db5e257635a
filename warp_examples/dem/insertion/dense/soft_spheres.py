"""The arrays of a `Sample`, and the launches that place, list, push and measure its spheres."""

from typing import NamedTuple

import numpy as np
import warp as wp

from warp_examples.core.memory import require_memory
from warp_examples.core.threads.launches import Threads
from warp_examples.dem.insertion.dense import relaxation, surroundings
from warp_examples.dem.insertion.dense.relaxation import PER_UNIT, SLOTS, Sample
from warp_examples.dem.insertion.dense.surroundings import MOST_BARRIERS, Wanted
from warp_examples.dem.insertion.placement import Placement
from warp_examples.errors import InputError
from warp_examples.particles.records import Record
from warp_examples.particles.store import enlarged, threads_for

FREE, OCCUPIED = 1, 2  # what `survey` finds

_BYTES_A_SPHERE = 512  # about what its records, its lists and its part of the tree take
_MOST_SPHERES = 2**25  # With 64 neighbours each, this many would fill a list that is indexed in 32 bits.


class Overlaps(NamedTuple):
    deepest: float  # [radii of the smaller sphere]
    strain: float  # the swollen spheres' mean overlap, as a share of the distance at which they touch
    contacts: float  # of the swollen spheres, for each sphere
    overlapping: int  # the spheres with a deeper overlap than is allowed
    held: int  # the spheres that are pushed, and have used up their slack


class NoPlaceError(InputError):
    def __init__(self, source: int) -> None:
        super().__init__("the walls and the older particles leave no place for some of its spheres")
        self.source = source


class SoftSpheres:
    """Spheres that may overlap, among the older particles whose `positions` and `anchors` are given."""

    def __init__(self, placing: Placement, positions: np.ndarray, anchors: np.ndarray, thread_limit: int) -> None:
        self._placing, self._thread_limit = placing, thread_limit
        self._positions = wp.array(positions, dtype=Record)
        self._largest_older = float(positions[:, 3].view(np.float32).max(initial=0))
        sample = self._sample = Sample()
        sample.space, sample.fixed, sample.anchors = (
            placing.common.space,
            len(positions),
            wp.array(anchors, dtype=Record),
        )
        sample.totals, sample.neighbours = wp.zeros(len(Overlaps._fields) * SLOTS, wp.int64), wp.empty(0, wp.int32)
        sample.swelling, sample.widest_reach = 1.0, 2 * self._largest_older
        self.count = 0
        """The spheres that have been placed so far."""
        self._attempts = 0
        if len(positions):
            self._make_tree()

    def _launch(self, kernel: wp.Kernel, tasks: int, *inputs: object) -> None:
        Threads(threads_for(tasks, self._thread_limit)).launch(kernel, tasks, [self._sample, *inputs])

    def survey(self, size_bin: int, half_size: np.ndarray, side: int) -> np.ndarray:
        """Return the shares of a size bin's region that are behind walls, `FREE` and `OCCUPIED`."""
        points = side**3
        found = wp.empty(points, wp.uint8)
        self._launch(surroundings.survey, points, self._placing, size_bin, wp.vec3d(*half_size), side, found)
        return np.bincount(found.numpy(), minlength=3) / points

    def allocate(self, radii: np.ndarray, size_bins: np.ndarray) -> None:
        """Make room for spheres of these radii [m], largest first."""
        sample, wanted = self._sample, Wanted()
        rows = sample.fixed + len(radii)
        if rows > _MOST_SPHERES:
            raise InputError(f"a dense fill has at most {_MOST_SPHERES:,} spheres, not {rows:,}; check its units")
        require_memory(rows, lambda count: count * _BYTES_A_SPHERE, self._positions.device)
        self.radii, self._wanted = radii, wanted
        wanted.radii, wanted.size_bins = wp.array(radii, dtype=float), wp.array(size_bins, dtype=wp.int32)
        wanted.numbers = wp.array(np.arange(-sample.fixed, len(radii)), dtype=wp.int32)
        self._positions, sample.anchors = enlarged(self._positions, rows), enlarged(sample.anchors, rows)
        self._spare, sample.velocities = wp.clone(self._positions), wp.zeros(rows, Record)
        sample.starts, sample.depths = wp.zeros(rows + 1, wp.int32), wp.zeros(rows, float)
        sample.barriers, sample.barrier_counts = wp.empty((MOST_BARRIERS, rows), wp.vec4), wp.zeros(rows, wp.int32)
        sample.resolution = float(radii[0]) * 2.0**-26
        sample.widest_reach = 2 * max(self._largest_older, float(radii[0]))

    def _scatter(self, first_row: int, count: int, least_depth: float) -> wp.array:
        """Give spheres new places, and return all the anchors. The tree's own anchors are left as they are."""
        anchors, homeless = wp.clone(self._sample.anchors), wp.zeros(len(self._placing.state.sources), wp.int32)
        inputs = [
            self._wanted,
            self._placing,
            first_row,
            self._attempts,
            least_depth,
            self._positions,
            anchors,
            homeless,
        ]
        self._launch(surroundings.scatter, count, *inputs)
        if (sources := np.flatnonzero(homeless.numpy())).size:
            raise NoPlaceError(int(sources[0]))
        return anchors

    def add(self, count: int) -> None:
        """Put the next spheres at random places. Those are drawn twice: to sort the rows, and then in that order."""
        sample, first_row = self._sample, self._sample.fixed + self.count
        sample.smallest = float(self.radii[self.count + count - 1])
        keys, numbers = wp.empty(2 * count, wp.int64), wp.empty(2 * count, wp.int32)  # The sort needs twice the space.
        wp.launch(surroundings.order_in_space, count, [sample, first_row, self._scatter(first_row, count, 0.0), keys])
        wp.copy(numbers, self._wanted.numbers, src_offset=first_row, count=count)
        wp.utils.radix_sort_pairs(keys, numbers, count)
        wp.copy(self._wanted.numbers, numbers, dest_offset=first_row, count=count)
        sample.anchors = self._scatter(first_row, count, 0.0)
        self.count += count

    def move_elsewhere(self, least_depth: float) -> None:
        """Give new random places to the spheres whose overlaps were at least this deep when last measured [radii]."""
        self._attempts += 1
        self._sample.anchors = self._scatter(self._sample.fixed, self.count, least_depth)

    def _make_tree(self) -> None:
        rows = self._sample.fixed + self.count
        lows, highs = wp.empty(rows, wp.vec3), wp.empty(rows, wp.vec3)
        wp.launch(surroundings.renew_anchors, rows, [self._sample, self._positions, lows, highs])
        self._tree = wp.Bvh(lows, highs, constructor="lbvh" if lows.device.is_cuda else "median")
        self._sample.tree = self._tree.id

    def make_lists(self, swelling: float) -> None:
        """List each sphere's neighbours and barriers, for any swelling up to this one."""
        sample, end = self._sample, self._sample.fixed + self.count
        sample.swelling = swelling
        self._make_tree()
        self._launch(surroundings.list_neighbours, self.count, False)
        wp.utils.array_scan(sample.starts[: end + 1], sample.starts[: end + 1])
        if (entries := int(sample.starts[end : end + 1].numpy()[0])) > len(sample.neighbours):
            sample.neighbours = wp.empty(min(entries + entries // 8, 2**31 - 1), wp.int32)
        self._launch(surroundings.list_neighbours, self.count, True)
        self._launch(surroundings.list_barriers, self.count, self._wanted, self._placing)

    def push(self, iterations: int, swelling: float, momentum: float) -> None:
        self._sample.swelling = swelling
        for _ in range(iterations):
            self._launch(relaxation.push_apart, self.count, momentum, self._positions, self._spare)
            self._positions, self._spare = self._spare, self._positions

    def measure(self, size: float, allowed: float) -> Overlaps:
        """Return the overlaps of spheres that have `size` times their radii. This waits for the device."""
        self._sample.totals.zero_()
        self._launch(relaxation.measure, self.count, size, allowed, self._positions)
        totals = self._sample.totals.numpy().reshape(-1, SLOTS)
        _, strain, contacts, overlapping, held = totals.sum(axis=1).tolist()
        deepest = int(totals[relaxation.DEEPEST].max()) / PER_UNIT
        return Overlaps(deepest, strain / PER_UNIT / max(contacts, 1), contacts / self.count, overlapping, held)

    def download(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and the anchors of the new spheres, by their numbers."""
        rows = np.empty(self.count, np.int64)
        rows[self._wanted.numbers.numpy()[self._sample.fixed :]] = self._sample.fixed + np.arange(self.count)
        return self._positions.numpy()[rows], self._sample.anchors.numpy()[rows]
