"""Kernels that plan a sort from the particles as they are: the skin, the common drift, and the grids."""

import warp as wp

from warp_examples.core.reduce import lane_max, lanes
from warp_examples.neighbors.grid import BAR_CELLS_Y, BAR_CELLS_Z, Grid, Level
from warp_examples.particles.columns import Particles, id_of
from warp_examples.particles.records import load, vector_of
from warp_examples.particles.space import nearest_anchor
from warp_examples.particles.store import Common, deforms
from warp_examples.stepping.clock import Schedule, latest_copy, report_fault
from warp_examples.stepping.faults import ESCAPED

wp.set_module_options({"enable_backward": False})

LOWEST = -(2**31) + 1
_EDGE = 2**31 - 2**26  # anchors beyond this are about to wrap
# The next two constants set the clock's `relative_move_limit`.
_SPEED_MARGIN = 1.15  # factor on the fastest particle's speed at the sort
_LEAST_STEP_LIMIT = 1 / 40  # fraction of the skin; a particle that fast soon makes the lists stale anyway
# The survey finds the componentwise maxima of four vectors, which start at these offsets in one array.
ANCHOR, MINUS_ANCHOR, _STEP, _MINUS_STEP, EXTREMES = 0, 3, 6, 9, 12
Extremes = wp.types.vector(EXTREMES, wp.int32)


@wp.struct
class Tuning:
    """Settings that change how often the particles are sorted, and never which pairs are found."""

    dt: float  # [s]
    thinnest_skin: float  # [m]
    thickest_skin: float  # [m]
    sort_cost: float  # [m]; the best skin is sqrt(sort_cost × relative motion in a step)
    max_list_age: int  # the most steps between two sorts
    wall_travel: float  # how far a mesh may move past the particles during a list's life [m]
    has_idle_pairs: int  # whether the lists need a `relative_move_limit`


@wp.kernel
def find_extremes(
    threads: int,
    schedule: Schedule,
    common: Common,
    current: Particles,
    spare: Particles,
    dt: float,
    extremes: wp.array[wp.int32],
) -> None:
    """Find the bounds of the particles' positions and of their moves in one step."""
    thread = wp.tid()
    particles = latest_copy(schedule, current, spare)
    space = common.space
    most = Extremes(LOWEST)
    for part in range((common.live[0] - 1 - thread + threads) // threads):
        row = thread + part * threads
        anchor = nearest_anchor(space, load(particles.position, row), load(common.anchor, row))
        velocity = load(particles.velocity, row)
        for axis in range(3):
            at = wp.max(wp.int32(anchor[axis]), LOWEST)
            step = int(wp.clamp(vector_of(velocity)[axis] * dt * space.per_metre[axis], -2.0e9, 2.0e9))
            most[ANCHOR + axis] = wp.max(most[ANCHOR + axis], at)
            most[MINUS_ANCHOR + axis] = wp.max(most[MINUS_ANCHOR + axis], -at)
            most[_STEP + axis] = wp.max(most[_STEP + axis], step)
            most[_MINUS_STEP + axis] = wp.max(most[_MINUS_STEP + axis], -step)
            if space.periodic[axis] == 0 and wp.abs(at) > _EDGE:
                report_fault(schedule, ESCAPED, id_of(velocity))
    for index in range(EXTREMES):
        largest = lane_max(most[index])
        if thread % lanes() == 0 and largest > extremes[index]:
            wp.atomic_max(extremes, index, largest)


@wp.func
def _planned_level(common: Common, old: Level, cell_size: float, extent: wp.vec3) -> Level:
    """Return a level with new cells. `extent` is the particles' extent, as a fraction of the range of an anchor."""
    space = common.space
    level = old
    cells = wp.vec3ui()
    across = wp.vec3ui()
    for axis in range(3):
        stored_size = cell_size
        if deforms(common):
            stored_size *= wp.length(common.deformations[0].to_stored[axis])
        count = int(0.9999 * 4294967296.0 * space.unit[axis] / stored_size)
        if space.periodic[axis] == 1:
            # The cells on both sides of a periodic face must differ modulo 4, as all other neighbours do.
            count = wp.where(count < 3, 1, wp.where(count % 4 == 3, count, count - count % 4))
        cells[axis] = wp.uint32(count)
        across[axis] = wp.uint32(wp.min(extent[axis] * float(count) + 2.0, float(count)))
    level.cells = cells
    # Odd multiples scatter the bars evenly over a table that is too small for the particles' bounds.
    one = wp.uint32(1)
    bar_length = wp.uint32(4) * ((across[0] // wp.uint32(4) + one) | one)
    bars_y = (across[1] // wp.uint32(BAR_CELLS_Y) + wp.uint32(2)) | one
    bars_z = (across[2] // wp.uint32(BAR_CELLS_Z) + wp.uint32(2)) | one
    # The axis with more bars varies slowest, which keeps neighbouring bars close in memory.
    if bars_y <= bars_z:
        level.bar_strides = wp.vec2ui(bar_length, bar_length * bars_y)
    else:
        level.bar_strides = wp.vec2ui(bar_length * bars_z, bar_length)
    return level


@wp.kernel
def plan_sort(schedule: Schedule, common: Common, grid: Grid, tuning: Tuning, extremes: wp.array[wp.int32]) -> None:
    space = common.space
    drift = wp.vec3()
    spread = wp.vec3()
    extent = wp.vec3()
    for axis in range(3):
        fastest = float(extremes[_STEP + axis]) * space.quantum[axis]
        slowest = -float(extremes[_MINUS_STEP + axis]) * space.quantum[axis]
        drift[axis] = 0.5 * (fastest + slowest)
        # With no particles, these two would be negative.
        spread[axis] = wp.max(0.5 * (fastest - slowest), 0.0)
        extent[axis] = wp.max(float(extremes[ANCHOR + axis]) + float(extremes[MINUS_ANCHOR + axis]), 0.0) / 4294967296.0
    for index in range(EXTREMES):
        extremes[index] = LOWEST

    speed = wp.max(wp.length(drift), 1.0e-30)
    life = wp.min(float(tuning.max_list_age), 0.5 * schedule.longest_move / speed)
    motion = wp.length(spread)
    lasts_for_life = tuning.thinnest_skin + 2.0 * motion * life
    best = wp.min(wp.sqrt(tuning.sort_cost * motion), lasts_for_life)
    skin = wp.clamp(wp.min(best, schedule.clock[0].skin_limit), tuning.thinnest_skin, tuning.thickest_skin)
    schedule.clock[0].skin_limit *= 1.01  # so that a thicker skin is tried again in time
    # A list must reach as far as the meshes can move in its life, so its life is capped a little above the expected
    # one.
    wall_life = tuning.wall_travel / (schedule.clock[0].wall_move + speed)
    life = wp.max(1.0, wp.min(life, wp.clamp(0.75 * skin / wp.max(motion, 1.0e-30), 0.25 * wall_life, wall_life)))
    schedule.clock[0].skin = skin
    schedule.clock[0].drift = drift
    step_limit = wp.max(_SPEED_MARGIN * motion, _LEAST_STEP_LIMIT * skin)
    schedule.clock[0].relative_move_limit = wp.where(tuning.has_idle_pairs == 1, step_limit, wp.inf)
    schedule.clock[0].last_move = wp.length(wp.abs(drift) + spread)
    schedule.clock[0].max_list_age = int(life)

    for index in range(grid.levels.shape[0]):
        level = grid.levels[index]
        grid.levels[index] = _planned_level(common, level, 2.0 * level.largest + grid.cutoff + skin, extent)
