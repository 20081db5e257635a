"""The innermost loop of every neighbour search: which slots of a column hold a particle that is within reach.

Few of them do. So the loop has no branch, and gives a bit for each slot. The costlier work on a neighbour comes later.
"""

import warp as wp

from warp_examples.core.intrinsics import leading_zeros, multiply_add
from warp_examples.neighbors.grid import Slots, slot_at
from warp_examples.particles.columns import radius_of
from warp_examples.particles.deformation import upper_times
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import difference
from warp_examples.particles.store import Common

SLOTS_IN_A_MASK = 32


@wp.func
def excess_distance(common: Common, anchor: Record, other: Record, reach: float, is_deformed: bool) -> float:
    """The squared distance between two anchors less the square of `reach` [m²]. It is rounded alike in every kernel."""
    apart = difference(anchor, other, common.space.unit)
    if is_deformed:
        apart = upper_times(common.deformations[0].to_real, apart)
    excess = -reach * reach
    for axis in range(3):
        excess = multiply_add(apart[axis], apart[axis], excess)
    return excess


@wp.func
def within_reach(
    common: Common, anchor: Record, reach: float, to_surfaces: bool, slots: Slots, first: int, is_deformed: bool = False
) -> wp.uint32:
    """Return a bit for each of up to 32 slots from `first`, the first slot's being the highest.

    A bit is set if the particle's centre, or with `to_surfaces` its surface, is within `reach` [m] of `anchor`.
    Pass a constant for `is_deformed`, so that the loop has no test of it.
    Slots are read four at a time, so that a GPU waits for them together. That may read 3 rows too far.
    """
    count = wp.min(slots.count - first, SLOTS_IN_A_MASK)
    near = wp.uint32(0)
    done = int(0)
    while done < count:
        for place in range(4):
            other = load(common.anchor, slot_at(slots, first + done + place))
            distance = wp.where(to_surfaces, reach + radius_of(other), reach)
            sign_bit = wp.cast(excess_distance(common, anchor, other, distance, is_deformed), wp.uint32) >> wp.uint32(
                31
            )
            near = near << wp.uint32(1) | sign_bit
        done += 4
    return near >> wp.uint32(done - count) << wp.uint32(SLOTS_IN_A_MASK - count)


@wp.func
def pop_slot(slots: Slots, first: int, near: wp.uint32) -> tuple[int, wp.uint32]:
    """The first slot whose bit is set in a result of `within_reach`, and that result without it."""
    place = leading_zeros(near)
    return slot_at(slots, first + place), near ^ (wp.uint32(1) << wp.uint32(31 - place))
