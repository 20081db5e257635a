"""Sorting the particles by cell. Whichever copy held them, a sort leaves them in the current one.

This is a counting sort. It drops the particles that are marked as removed.
"""

import math
from collections.abc import Sequence

import warp as wp

from warp_examples.core import launching, reduce
from warp_examples.core.threads.pool import compile_pool
from warp_examples.core.threads.share import Share, task_of
from warp_examples.neighbors import plan
from warp_examples.neighbors.grid import Grid, Level, cell_of, entry_of, level_of
from warp_examples.neighbors.sizes import SizeClass, most_numerous
from warp_examples.particles import export, lattice
from warp_examples.particles.columns import Particles, copy_records, id_of, is_removed, radius_of
from warp_examples.particles.records import RECORD_BYTES, Record, load, store
from warp_examples.particles.space import nearest_anchor
from warp_examples.particles.store import Common, ParticleStore
from warp_examples.stepping import loop
from warp_examples.stepping.clock import Schedule, report_fault
from warp_examples.stepping.faults import PILED_UP

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

SCRATCH_BYTES = RECORD_BYTES + 4  # for each particle
_FULLEST_CELL = 20_000  # ordering a cell is quadratic, so a heap of coincident points must not be tried


@wp.struct
class Scratch:
    """Views of the neighbour lists' memory, which is not in use during a sort."""

    anchor: wp.array[Record]  # by old row: the new anchor, and the particle's place in its cell's queue
    copy_place: wp.array[wp.int32]  # by old row: its place in the queue of its own class's cell, if that is another
    ids: wp.array[wp.int32]  # by slot; shares the memory of `copy_place`, which a sort by id does not use


@wp.func
def _entry(grid: Grid, level: int, anchor: Record) -> int:
    return entry_of(grid.levels[level], cell_of(grid.levels[level], anchor))


@wp.func
def _sorted_count(grid: Grid) -> int:
    return grid.cell_start[int(grid.levels[grid.row_level].entry_mask) + 1]


@wp.kernel
def count_cells(
    schedule: Schedule, common: Common, grid: Grid, current: Particles, spare: Particles, scratch: Scratch
) -> None:
    """Count each particle into its cells' queues, and copy it to the spare copy if it is not there already."""
    row = wp.tid()
    if row >= common.live[0]:
        return
    if schedule.clock[0].in_spare == 0:
        position = load(current.position, row)
        copy_records(current, row, spare, row)
    else:
        position = load(spare.position, row)
    if is_removed(position):
        return
    anchor = nearest_anchor(common.space, position, load(common.anchor, row))
    anchor[3] = wp.uint32(wp.atomic_add(grid.cell_start, _entry(grid, grid.row_level, anchor) + 1, 1))
    store(scratch.anchor, row, anchor)
    level = level_of(grid, radius_of(position))
    if level != grid.row_level:
        scratch.copy_place[row] = wp.atomic_add(grid.cell_start, _entry(grid, level, anchor) + 1, 1)


@wp.kernel
def note_ids(common: Common, grid: Grid, spare: Particles, scratch: Scratch) -> None:
    row = wp.tid()
    if row < common.live[0]:
        anchor = load(scratch.anchor, row)
        slot = grid.cell_start[_entry(grid, grid.row_level, anchor)] + int(anchor[3])
        scratch.ids[slot] = int(id_of(load(spare.velocity, row)))


@wp.kernel
def order_by_id(schedule: Schedule, common: Common, grid: Grid, spare: Particles, scratch: Scratch) -> None:
    """Order each cell's queue by id, since atomics filled it in no repeatable order."""
    row = wp.tid()
    if row >= common.live[0]:
        return
    anchor = load(scratch.anchor, row)
    own_id = id_of(load(spare.velocity, row))
    entry = _entry(grid, grid.row_level, anchor)
    begin = grid.cell_start[entry]
    end = grid.cell_start[entry + 1]
    if end - begin > _FULLEST_CELL:
        report_fault(schedule, PILED_UP, own_id)
        return
    place = int(0)
    for slot in range(begin, end):
        place += wp.where(scratch.ids[slot] < int(own_id), 1, 0)
    anchor[3] = wp.uint32(place)
    store(scratch.anchor, row, anchor)


@wp.kernel
def move_particles(
    share: Share,
    common: Common,
    grid: Grid,
    current: Particles,
    spare: Particles,
    scratch: Scratch,
    old_rows: wp.array[wp.int32],
) -> None:
    old_row = task_of(share, wp.tid())
    if old_row >= common.live[0]:
        return
    position = load(spare.position, old_row)
    if is_removed(position):
        return
    anchor = load(scratch.anchor, old_row)
    row = grid.cell_start[_entry(grid, grid.row_level, anchor)] + int(anchor[3])
    anchor[3] = position[3]
    copy_records(spare, old_row, current, row)
    store(common.anchor, row, anchor)
    if old_rows.shape[0] > 0:
        old_rows[row] = old_row
    level = level_of(grid, radius_of(position))
    if level != grid.row_level:
        slot = grid.cell_start[_entry(grid, level, anchor)] + scratch.copy_place[old_row]
        store(common.anchor, slot, anchor)
        grid.copied_row[slot - _sorted_count(grid)] = row


@wp.kernel
def recount(common: Common, grid: Grid) -> None:
    common.live[0] = _sorted_count(grid)


def compile_sorting(device: wp.Device) -> None:
    """Load the kernels that every solver with sorted particles uses."""
    for module in (count_cells.module, plan, loop, lattice, export, reduce):
        wp.load_module(module, device=device, block_dim=256 if device.is_cuda else 1)
    compile_pool(device)


def copied_anchors(capacity: int, classes: Sequence[SizeClass], count_changes: bool = False) -> int:
    """Return how many particles can be outside the most numerous class, and so need a copy of their anchor."""
    if count_changes and len(classes) > 1:
        return capacity
    return round(capacity * (1 - most_numerous(classes).share))


def _table_entries(capacity: int, classes: Sequence[SizeClass], per_particle: float) -> list[int]:
    """Return the number of entries in each class's part of the cell table, a power of two."""
    row_class = most_numerous(classes)
    members = [capacity if size is row_class else capacity * size.share for size in classes]
    most = [2**30 if size is row_class else 2**27 for size in classes]  # all together stay under 2³¹
    wanted = [2 ** math.ceil(math.log2(max(1024, per_particle * count))) for count in members]
    return list(map(min, wanted, most))


class Sorter:
    """Owns the grids. A sort is `launch_find_extremes`, `launch_plan` and `launch_order`, in that order.

    Args:
        classes: The particles' size classes. Particles without a radius are one class of radius 0.
        cutoff: The range of forces beyond the particles' surfaces [m].
        table_size: Entries of the cell table for each particle. With more, fewer cells share an entry.
        by_id: Whether the order within a cell must be repeatable. That needs a single class.
        count_changes: Whether particles come and go, so that the classes' shares are only a guess.
    """

    def __init__(
        self,
        particles: ParticleStore,
        schedule: Schedule,
        classes: Sequence[SizeClass],
        cutoff: float,
        tuning: plan.Tuning,
        table_size: float,
        by_id: bool = False,
        count_changes: bool = False,
    ) -> None:
        self._count_changes = count_changes
        self._particles, self._schedule, self.tuning, self._by_id = particles, schedule, tuning, by_id
        device = particles.device
        entries = _table_entries(particles.capacity, classes, table_size)
        grid = self.grid = Grid()
        grid.row_level, grid.cutoff = classes.index(most_numerous(classes)), cutoff
        levels, next_entry = [], entries[grid.row_level]
        for index, size in enumerate(classes):
            level = Level()
            level.above, level.largest = classes[index - 1].largest if index else 0.0, size.largest
            level.entry_mask = entries[index] - 1
            if index != grid.row_level:
                level.first_entry = next_entry
                next_entry += entries[index]
            levels.append(level)
        grid.levels = wp.array(levels, dtype=Level, device=device)
        grid.cell_start = wp.empty(next_entry + 1, wp.int32, device=device)
        grid.copied_row = wp.empty(copied_anchors(particles.capacity, classes, count_changes), wp.int32, device=device)
        self._scan_cells = reduce.scanner(grid.cell_start)
        self.extremes = wp.full(plan.EXTREMES, plan.LOWEST, dtype=wp.int32, device=device)
        """The bounds that a survey finds, and that a plan reads and resets."""

    @staticmethod
    def footprint(capacity: int, classes: Sequence[SizeClass], table_size: float, count_changes: bool = False) -> int:
        """Device memory [bytes]."""
        copies = copied_anchors(capacity, classes, count_changes) * (RECORD_BYTES + 4)
        return 4 * sum(_table_entries(capacity, classes, table_size)) + copies

    def launch_find_extremes(self) -> None:
        particles = self._particles
        threads = reduce.reducer_threads(particles.capacity, particles.device)
        common = [threads, self._schedule, particles.on_device, particles.current, particles.spare]
        launching.launch(plan.find_extremes, threads, [*common, self.tuning.dt, self.extremes])

    def launch_plan(self) -> None:
        launching.launch(
            plan.plan_sort, 1, [self._schedule, self._particles.on_device, self.grid, self.tuning, self.extremes]
        )

    def launch_order(self, memory: wp.array, old_rows: wp.array | None = None) -> None:
        """Move the particles, using `memory` as scratch. Fill `old_rows` with the row that each particle had."""
        particles, schedule, grid = self._particles, self._schedule, self.grid
        rows, current, spare, capacity = particles.on_device, particles.current, particles.spare, particles.capacity
        assert memory.capacity >= capacity * SCRATCH_BYTES
        scratch, device, after_anchors = Scratch(), particles.device, memory.ptr + capacity * RECORD_BYTES
        scratch.anchor = wp.array(ptr=memory.ptr, dtype=Record, shape=capacity, device=device)
        scratch.copy_place = scratch.ids = wp.array(ptr=after_anchors, dtype=wp.int32, shape=capacity, device=device)
        launching.fill(grid.cell_start, 0)
        launching.launch(count_cells, capacity, [schedule, rows, grid, current, spare, scratch])
        self._scan_cells()
        if self._by_id:
            launching.launch(note_ids, capacity, [rows, grid, spare, scratch])
            launching.launch(order_by_id, capacity, [schedule, rows, grid, spare, scratch])
        particles.threads.launch(move_particles, capacity, [rows, grid, current, spare, scratch, old_rows])
        if self._count_changes:
            launching.launch(recount, 1, [rows, grid])
