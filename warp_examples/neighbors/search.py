"""The neighbour search as kernels see it: its arrays, its grid, and the clock that drives a frame."""

import warp as wp

from warp_examples.neighbors.records import Record
from warp_examples.neighbors.space import Space

# Words of `Search.clock`. Steps are launched in batches; a batch ends early once the list is stale.
STOP = 0  # the steps of this batch that may run
STALE = 1  # a particle has used up its half of the skin
AGE = 2  # steps between the last sort and this batch
LEFT = 3  # steps of this frame that were left when this batch began
FRESH = 4  # another batch may run before the next sort
CURRENT = 5  # which of the two copies holds the particles
FRAME = 6
SORTS = 7
FAULT = 8
FAULT_FRAME = 9
FAULT_PARTICLE = 10
CLOCK_WORDS = 11

UNSTABLE = 1
ESCAPED = 2
PILED_UP = 3
TOO_MANY_CONTACTS = 4
SUPERSONIC = 5

CROWDED = 255  # in `Search.filled`: the list overflowed, so this particle searches its cells instead


@wp.struct
class Plan:
    """What the device chose for this frame."""

    cells: wp.vec3ui  # along each axis, over the whole range of an anchor
    strides: wp.vec3ui  # of the cell table, which wraps around
    rows_overlap: int  # whether two of the nine rows around a cell can share table entries
    skin: float  # [m]
    drift: wp.vec3  # the common motion that does not age the list [m per step]
    longest_life: int  # steps; the low bits of a position can tell only so much drift


@wp.struct
class Search:
    space: Space
    count: int
    cutoff: float  # [m]; pairs interact within this, plus their radii if `sized` is 1
    sized: float
    longest_step: float  # [m]
    steps_per_frame: int
    batch: int
    anchor: wp.array[Record]
    neighbors: wp.array2d[Record]  # four slots to a record, padded with the particle's own
    filled: wp.array[wp.uint8]  # records in use
    cell_start: wp.array[wp.int32]
    plan: wp.array[Plan]
    clock: wp.array[wp.int32]


@wp.func
def report_fault(search: Search, fault: int, particle: wp.uint32) -> None:
    """Stop the run. The first fault is the one that is kept."""
    if wp.atomic_cas(search.clock, FAULT, 0, fault) == 0:
        search.clock[FAULT_FRAME] = search.clock[FRAME]
        search.clock[FAULT_PARTICLE] = wp.int32(particle)


@wp.func
def steps_taken(search: Search, k: int) -> wp.int64:
    """Steps since the original start, before step `k` of the batch."""
    per_frame = search.steps_per_frame
    return wp.int64(search.clock[FRAME]) * wp.int64(per_frame) + wp.int64(per_frame - search.clock[LEFT] + k)


@wp.func
def cell_along(plan: Plan, anchor: Record, axis: int) -> int:
    from_edge = anchor[axis] ^ (wp.uint32(1) << wp.uint32(31))
    return int((wp.uint64(from_edge) * wp.uint64(plan.cells[axis])) >> wp.uint64(32))


@wp.func
def cell_of(plan: Plan, anchor: Record) -> wp.vec3i:
    return wp.vec3i(cell_along(plan, anchor, 0), cell_along(plan, anchor, 1), cell_along(plan, anchor, 2))


@wp.func
def search_span(plan: Plan) -> wp.vec3i:
    """How many cells to look to either side: 1, or 0 along a period so short that it is one cell."""
    return wp.min(wp.vec3i(plan.cells) - wp.vec3i(1), wp.vec3i(1))


@wp.func
def beside(plan: Plan, cell: wp.vec3i, axis: int, offset: int) -> int:
    """A neighbouring cell's coordinate along one axis."""
    cells = int(plan.cells[axis])
    result = cell[axis] + offset
    return wp.where(result < 0, cells - 1, wp.where(result == cells, 0, result))


@wp.func
def table_index(search: Search, plan: Plan, cell: wp.vec3i) -> int:
    """Distant cells may share an entry, so the table fits any scene however far it spreads."""
    return int(wp.dot(wp.vec3ui(cell), plan.strides) & wp.uint32(search.cell_start.shape[0] - 2))
