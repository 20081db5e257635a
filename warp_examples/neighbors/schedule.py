"""Kernels that run a frame from the device: ending a batch of steps, and planning the next frame.

A plan depends only on the particles at the frame's start. That is why a resumed run repeats an
unbroken one bit for bit.
"""

import warp as wp

from warp_examples.core.reduce import lane_max, lanes
from warp_examples.neighbors.records import Particles, load, vector_of
from warp_examples.neighbors.search import (
    AGE,
    CURRENT,
    ESCAPED,
    FAULT,
    FRAME,
    FRESH,
    LEFT,
    STALE,
    STOP,
    Plan,
    Search,
    report_fault,
)
from warp_examples.neighbors.space import nearest_anchor

wp.set_module_options({"enable_backward": False})

LOWEST = -(2**31) + 1
EDGE = 2**31 - 2**26  # anchors beyond this are about to wrap
Extremes = wp.types.vector(12, wp.int32)  # the largest +anchor, −anchor, +step and −step on each axis


@wp.struct
class Tuning:
    """These change the speed, and the order of sums, but never which pairs are found."""

    dt: float  # [s]
    widest: float  # the longest range of any pair [m]
    thinnest_skin: float  # [m]
    thickest_skin: float  # [m]
    sort_cost: float  # [m]; the best skin is sqrt(sort_cost × relative motion per step)


@wp.kernel
def end_batch(search: Search) -> None:
    clock = search.clock
    done = clock[STOP]
    left = wp.where(clock[FAULT] == 0, clock[LEFT] - done, 0)
    clock[LEFT] = left
    clock[AGE] += done
    clock[CURRENT] = done & 1
    clock[FRESH] = wp.where(clock[STALE] == 0, left, 0)
    clock[STOP] = wp.min(search.batch, left)


@wp.kernel
def survey_particles(
    threads: int, search: Search, first: Particles, second: Particles, dt: float, extremes: wp.array[wp.int32]
) -> None:
    thread = wp.tid()
    particles = first
    if search.clock[CURRENT] == 1:
        particles = second
    space = search.space
    most = Extremes(LOWEST)
    for part in range((search.count - 1 - thread + threads) // threads):
        i = thread + part * threads
        anchor = nearest_anchor(space, load(particles.position, i), load(search.anchor, i))
        velocity = load(particles.velocity, i)
        for axis in range(3):
            at = wp.max(wp.int32(anchor[axis]), LOWEST)
            step = int(wp.clamp(vector_of(velocity)[axis] * dt * space.per_metre[axis], -2.0e9, 2.0e9))
            most[axis] = wp.max(most[axis], at)
            most[axis + 3] = wp.max(most[axis + 3], -at)
            most[axis + 6] = wp.max(most[axis + 6], step)
            most[axis + 9] = wp.max(most[axis + 9], -step)
            if space.periodic[axis] == 0 and wp.abs(at) > EDGE:
                report_fault(search, ESCAPED, velocity[3])
    for index in range(12):
        largest = lane_max(most[index])
        if thread % lanes() == 0 and largest > extremes[index]:
            wp.atomic_max(extremes, index, largest)


@wp.kernel
def plan_frame(
    search: Search, tuning: Tuning, finished: int, extremes: wp.array[wp.int32], alarm: wp.array[wp.int32]
) -> None:
    space = search.space
    steps = float(search.steps_per_frame)
    plan = Plan()
    spread = wp.vec3()
    for axis in range(3):
        fastest = float(extremes[axis + 6]) * space.quantum[axis]
        slowest = -float(extremes[axis + 9]) * space.quantum[axis]
        plan.drift[axis] = 0.5 * (fastest + slowest)
        spread[axis] = 0.5 * (fastest - slowest)
    plan.longest_life = int(wp.min(0.5 * search.longest_step / wp.max(wp.length(plan.drift), 1.0e-30), 1.0e9))
    motion = wp.length(spread)
    lasts_the_frame = tuning.thinnest_skin + 2.0 * motion * steps
    best = wp.min(wp.sqrt(tuning.sort_cost * motion), lasts_the_frame)
    plan.skin = wp.clamp(best, tuning.thinnest_skin, tuning.thickest_skin)

    entries = float(search.cell_start.shape[0] - 1)
    across = wp.vec3ui()
    for axis in range(3):
        cells = wp.floor(0.9999 * 4294967296.0 * space.unit[axis] / (tuning.widest + plan.skin))
        if space.periodic[axis] == 1:
            cells = wp.where(cells < 3.0, 1.0, wp.min(cells, entries / 2.0))
        plan.cells[axis] = wp.uint32(cells)
        extent = (float(extremes[axis]) + float(extremes[axis + 3])) / 4294967296.0
        across[axis] = wp.uint32(wp.min(extent * cells + 2.0, cells)) | wp.uint32(1)
    # The longer of y and z varies slowest, which keeps neighbouring layers close in memory.
    if across[1] <= across[2]:
        plan.strides = wp.vec3ui(wp.uint32(1), across[0], across[0] * across[1])
    else:
        plan.strides = wp.vec3ui(wp.uint32(1), across[0] * across[2], across[0])
    plan.rows_overlap = wp.max(space.periodic)
    for pair in range(1, 13):  # half of the 5 × 5 differences between two rows; the rest mirror them
        gap = wp.uint32((pair + 2) % 5 - 2) * plan.strides[1] + wp.uint32((pair + 2) // 5) * plan.strides[2]
        if (gap + wp.uint32(2)) & wp.uint32(search.cell_start.shape[0] - 2) <= wp.uint32(4):
            plan.rows_overlap = 1
    search.plan[0] = plan
    for index in range(12):
        extremes[index] = LOWEST

    clock = search.clock
    clock[FRAME] += finished
    clock[LEFT] = wp.where(clock[FAULT] == 0, search.steps_per_frame, 0)
    clock[STOP] = wp.min(search.batch, clock[LEFT])
    if clock[FAULT] != 0:
        alarm[0] = 1
