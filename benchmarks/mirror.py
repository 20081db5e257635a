"""A rank that is its own neighbour across a periodic axis, so that one card can time all that a rank does.

The scene is two equal halves side by side in x, in a box that is periodic in x. The halves stay equal, so whatever
rank 1 would send to rank 0 is what rank 0 sends to it, moved by half the period. Rank 0 therefore runs alone, as one of
two ranks does, and gets its own messages back. Each even serial is in its half, and the next is that particle's twin.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import cycle
from typing import Any
from unittest import mock

import numpy as np
import warp as wp
from mpi4py import MPI

from warp_examples import dem
from warp_examples.dem.engine import memory, plans
from warp_examples.dem.mpi.particle_routing import Migrant
from warp_examples.domain import balance, nccl
from warp_examples.domain.bisection import Partition
from warp_examples.domain.boxes import WHOLE_RANGE
from warp_examples.domain.mpi import MpiRanks, Transfer


class _Mirror(MpiRanks):
    def __init__(self) -> None:
        super().__init__(MPI.COMM_SELF)
        self.size = 2
        self._migration_buffers: Iterator[str] = cycle(["headers", "records", "ends", "springs"])

    def allgather(self, item: Any, name: str = "gather") -> list[Any]:
        return 2 * super().allgather(item, name)

    def gather(self, item: Any, root: int = 0) -> list[Any]:
        """So `snapshot(everywhere=False)` has rank 0's own particles."""
        return [item]

    def stacked(self, values: np.ndarray, name: str) -> np.ndarray:
        self.size = 1
        both = np.concatenate(2 * [super().stacked(values, name)])
        self.size = 2
        if name == "migrate":  # The first four numbers are two counts for each receiver.
            both[1, :4] = both[0, [1, 0, 3, 2]]
        return both

    def start_transfer(self, sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray]) -> Transfer:
        requests = [self._comm.Irecv(words, 0, rank) for rank, words in receives.items()]
        requests += [self._comm.Isend(words, 0, rank) for rank, words in sends.items()]
        return Transfer(requests, sum(words.nbytes for words in sends.values()))

    def transfer(self, sends: Mapping[int, np.ndarray], receives: Mapping[int, np.ndarray], name: str) -> None:
        """Turn migrants into their twins. A halo has only the low bits of positions, which twins share."""
        super().transfer(sends, receives, name)
        buffer = next(self._migration_buffers) if name == "migrate" else None
        if buffer == "headers" and 1 in receives:
            migrants = receives[1].view(Migrant.numpy_dtype())[:, 0]  # type: ignore[attr-defined]
            migrants["anchor"][:, 0] ^= np.uint32(WHOLE_RANGE // 2)
            migrants["serial"] ^= 1
            migrants["attributes"]["label"] = migrants["serial"] + 1
        if buffer == "ends" and 1 in receives:
            receives[1][:] ^= receives[1] >= 0  # A negative end is a wall.


class _ToItself(nccl.Nccl):
    def launch_transfer(self, sends: Mapping[int, wp.array], receives: Mapping[int, wp.array]) -> None:
        if sends:
            super().launch_transfer({0: sends[1]}, {0: receives[1]})


def _boxes(cut: int) -> Partition:
    low, high = (np.full((2, 3), sign * WHOLE_RANGE // 2, np.int64) for sign in (-1, 1))
    high[0, 0] = low[1, 0] = cut
    return Partition(low, high, np.ones(2))


def _first_rank(scene: dem.Scene, device: wp.Device, through_nccl: bool, cut: int) -> dem.MpiSolver:
    found = _ToItself(device, 1, 0, nccl.unique_id()) if through_nccl else "this benchmark asks for that"
    with (
        mock.patch.object(balance, "bisect", lambda *_: _boxes(cut)),
        mock.patch.object(nccl, "connect", lambda *_: found),
    ):
        return dem.MpiSolver(scene, _Mirror(), device)


def own_neighbour(twins: dem.Scene, device: wp.Device, through_nccl: bool) -> dem.MpiSolver:
    """Return rank 0's solver for a scene of two equal halves, without clumps."""
    if plans.space(twins.resolved()).shift[0] == 0:
        raise ValueError("the halves are too narrow for twins to share the low bits of their positions")
    return _first_rank(twins, device, through_nccl, cut=0)


def lone_rank(scene: dem.Scene, device: wp.Device) -> dem.MpiSolver:
    """Return a rank that has all of a scene, and so no neighbour. It has the memory for that too."""
    usual_rows = memory.rows_on_a_rank
    with mock.patch.object(memory, "rows_on_a_rank", lambda half: usual_rows(2 * half)):
        return _first_rank(scene, device, through_nccl=True, cut=WHOLE_RANGE // 2)


def periodic_bed(count: int, halves: int) -> dem.Scene:
    """Return `bed` with a period in place of its walls in x. With two halves, each has `count` particles."""
    bed = dem.bed(count)
    packing, width = bed.particles, bed.walls[2].point[0]
    sites = (packing.lattice.sites[:, None] + np.arange(halves)[:, None] * (width, 0, 0)).reshape(-1, 3)
    particles = replace(packing, lattice=replace(packing.lattice, count=halves * count, sites=sites))
    walls = [wall for wall in bed.walls if not wall.name.startswith("x")]
    return replace(
        bed, particles=particles, walls=walls, periodic=[(0, halves * width), None, None], dt=bed.resolved().dt
    )
