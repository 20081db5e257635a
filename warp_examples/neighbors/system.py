"""The sorted particles and their lists, and the frame that keeps those valid without the host."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import warp as wp

from warp_examples.core import reduce
from warp_examples.core.checks import require_recent_warp
from warp_examples.core.simulation import Reader
from warp_examples.errors import SimulationError
from warp_examples.neighbors import export, lattice, schedule, sort
from warp_examples.neighbors import search as words
from warp_examples.neighbors.layout import Layout, padded
from warp_examples.neighbors.records import Particles, Record
from warp_examples.neighbors.search import Plan, Search
from warp_examples.neighbors.space import Space, from_fixed, to_fixed

_FAULTS = {
    words.UNSTABLE: "has a NaN velocity, or crossed many radii in one step. The time step is too long "
    "for the forces, or two particles are at the same place",
    words.ESCAPED: "is 8 million radii from the start. Add walls, or run fewer frames",
    words.PILED_UP: f"shares one small cell with over {sort.FULLEST_CELL:,} others. Check the units of the "
    "positions and the radii",
    words.SUPERSONIC: "moves faster than the fluid's sound, so the time step is no longer stable. "
    "Start from slower particles",
    words.TOO_MANY_CONTACTS: "touches more particles than spheres of these sizes can. They overlap deeply: "
    "use a stiffer material or a shorter time step",
}


@dataclass(frozen=True)
class Reach:
    """Which pairs interact."""

    smallest_radius: float
    """Sets the precision of positions and the scale of the skin [m]."""
    cutoff: float
    """The range between surfaces if `largest_radius` is given, or else between centres [m]."""
    largest_radius: float | None = None

    @property
    def widest(self) -> float:
        return self.cutoff + 2 * (self.largest_radius or 0.0)


def compile_search(device: wp.Device) -> None:
    for module in (sort, schedule, lattice, export, reduce):
        wp.load_module(module, device=device, block_dim=256 if device.is_cuda else 1)


class ParticleSystem:
    """Owns the particles. Between frames they are in `first`, the lists are valid, and `second` is free."""

    def __init__(
        self, count: int, space: Space, reach: Reach, layout: Layout, dt: float, steps: int, device: wp.Device
    ) -> None:
        require_recent_warp()
        self.count, self.device, self.layout = count, device, layout
        self.first, self.second = self._copy(), self._copy()
        self.after_sort: Callable[[], None] | None = None
        """Launches kernels that move a solver's own per-slot data to `scratch.destination`."""
        # Stopping a batch wastes its remaining launches; on a GPU, so does starting the next one.
        self.batch = 8 if device.is_cuda else 2

        search = self.search = Search()
        search.space, search.count, search.steps_per_frame, search.batch = space, count, steps, self.batch
        search.cutoff, search.sized = reach.cutoff, float(reach.largest_radius is not None)
        search.longest_step = 2.0**30 * min(space.quantum)
        search.anchor = wp.empty(count + 3, Record, device=device)[:count]  # the list builder reads in fours
        search.neighbors = wp.empty((padded(count) // 32, layout.slots * 8), Record, device=device)
        search.filled = wp.empty(count, wp.uint8, device=device)
        search.cell_start = wp.empty(layout.table_entries(count) + 1, wp.int32, device=device)
        search.plan = wp.zeros(1, Plan, device=device)
        search.clock = wp.zeros(words.CLOCK_WORDS, wp.int32, device=device)
        self._fresh = search.clock[words.FRESH : words.FRESH + 1]
        self._left = search.clock[words.LEFT : words.LEFT + 1]

        scratch = self.scratch = sort.Scratch()
        scratch.destination = self.scratch_array(0, wp.int32, count)
        scratch.ids = self.scratch_array(4, wp.int32, count)
        scratch.anchor = self.scratch_array(16, Record, count)
        scan_bytes = wp.utils.array_scan_temp_storage_size(search.cell_start.size, wp.int32, device)
        self._scan_storage = wp.empty(max(1, scan_bytes), wp.uint8, device=device)

        tuning, radius = schedule.Tuning(), reach.smallest_radius
        tuning.dt, tuning.widest, tuning.sort_cost = dt, reach.widest, layout.sort_cost * radius
        tuning.thinnest_skin, tuning.thickest_skin = 0.1 * radius, layout.thickest_skin * radius
        self._tuning = tuning
        self._extremes = wp.full(12, schedule.LOWEST, dtype=wp.int32, device=device)
        # The device raises this flag in host memory, so the host can see a fault without waiting.
        self._alarm_memory = wp.zeros(1, wp.int32, device="cpu", pinned=device.is_cuda)
        self._alarm = wp.array(ptr=self._alarm_memory.ptr, dtype=wp.int32, shape=1, device=device)
        self._alarm_view = memoryview(self._alarm_memory.numpy())

    def _copy(self) -> Particles:
        particles = Particles()
        particles.position = wp.empty(self.count, Record, device=self.device)
        particles.velocity = wp.empty(self.count, Record, device=self.device)
        particles.spin = wp.empty(self.count if self.layout.spin else 0, Record, device=self.device)
        return particles

    def scratch_array(self, offset: int, dtype: type, shape: int | tuple[int, int]) -> wp.array:
        """A view of the list's memory, starting `offset` bytes a particle into it."""
        address = self.search.neighbors.ptr + offset * padded(self.count)
        return wp.array(ptr=address, dtype=dtype, shape=shape, device=self.device)

    def upload(self, position: np.ndarray, scalar: np.ndarray, velocity: np.ndarray, spin: np.ndarray | None) -> None:
        """Fill `first` from host arrays; `spin` has the inverse mass as its fourth column."""
        low, anchors = to_fixed(self.search.space, position)
        ids = np.arange(self.count, dtype=np.uint32)
        self.first.position.assign(np.column_stack([low, _bits(scalar)]))
        self.first.velocity.assign(np.column_stack([_bits(velocity), ids]))
        self.search.anchor.assign(np.column_stack([anchors, ids]))
        if spin is not None:
            self.first.spin.assign(_bits(spin))

    def start(self, frame: int) -> None:
        """Sort the particles that were put in `first`."""
        self.search.clock[words.FRAME : words.FRAME + 1].fill_(frame)
        with wp.ScopedDevice(self.device):
            self._plan_and_sort(finished=0)

    def _sort(self) -> None:
        search, copies = self.search, [self.first, self.second, self.scratch]
        search.cell_start.zero_()
        wp.launch(sort.count_cells, self.count, [search, *copies])
        wp.utils.array_scan(search.cell_start, search.cell_start, temp_storage=self._scan_storage)
        wp.launch(sort.fill_cells, self.count, [search, *copies[1:]])
        wp.launch(sort.move_particles, self.count, [search, *copies])
        if self.after_sort:
            self.after_sort()
        wp.launch(sort.list_neighbors, self.count, [search])

    def _plan_and_sort(self, finished: int) -> None:
        threads, tuning = reduce.reducer_threads(self.count, self.device), self._tuning
        survey = [threads, self.search, self.first, self.second, tuning.dt, self._extremes]
        wp.launch(schedule.survey_particles, threads, survey)
        wp.launch(schedule.plan_frame, 1, [self.search, tuning, finished, self._extremes, self._alarm])
        self._sort()

    def launch_frame(
        self, step: Callable[[int, Particles, Particles], None], before_batch: Callable[[], None] | None = None
    ) -> None:
        """Launch a frame. `step(k, source, target)` launches step k of a batch, if `k < clock[STOP]`."""

        def batch() -> None:
            if before_batch:
                before_batch()
            for k in range(self.batch):
                step(k, *((self.second, self.first) if k % 2 else (self.first, self.second)))
            wp.launch(schedule.end_batch, 1, [self.search])

        def sort_and_go_on() -> None:
            self._sort()
            wp.capture_while(self._fresh, batch)

        wp.capture_while(self._fresh, batch)
        wp.capture_while(self._left, sort_and_go_on)
        self._plan_and_sort(finished=1)

    def check(self, wait: bool = False) -> None:
        """Raise `SimulationError` if the device has reported a fault. With `wait`, ask it now."""
        if wait or self._alarm_view[0]:
            clock = self.search.clock.numpy()
            if fault := clock[words.FAULT]:
                frame, particle = clock[words.FAULT_FRAME], clock[words.FAULT_PARTICLE]
                raise SimulationError(f"in frame {frame}, particle {particle} {_FAULTS[fault]}.")

    def gather_positions(self, positions: wp.array) -> None:
        wp.launch(export.gather_positions, self.count, [self.search, self.first, positions])

    def pack(
        self, points: wp.array, values: wp.array, field: int, in_order: bool, up: np.ndarray, radius: float = 0.0
    ) -> None:
        look = export.Look()
        look.field, look.up, look.radius, look.in_order = field, wp.vec3(*up), radius, int(in_order)
        wp.launch(export.pack_points, self.count, [self.search, self.first, look, points, values], device=self.device)

    def ids(self, read: Reader = wp.array.numpy) -> np.ndarray:
        """The id of the particle in each slot."""
        return read(self.first.velocity)[:, 3].astype(np.int64)

    def download(self, *records: wp.array, read: Reader = wp.array.numpy) -> list[np.ndarray]:
        """Positions [m] in float64, then each array of records as four float32 columns, all in input order."""
        slots = np.empty(self.count, np.int64)
        slots[self.ids(read)] = np.arange(self.count)
        low, anchors = read(self.first.position)[slots, :3], read(self.search.anchor)[slots, :3]
        return [from_fixed(self.search.space, low, anchors), *(read(r)[slots].view(np.float32) for r in records)]


def _bits(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, dtype=np.float32).view(np.uint32)
