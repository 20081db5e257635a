"""The largest overlap of a run, and the limit at which an overlap stops it.

A *depth* is an overlap over the radius of the smaller particle. Every contact of every step is compared with the
largest depth so far. Few exceed it, so that one comparison is all that a step usually pays.
"""

import numpy as np
import warp as wp

from warp_examples.core.threads import atomics
from warp_examples.domain.ranks import Ranks
from warp_examples.stepping.clock import Schedule, report_fault, steps_taken
from warp_examples.stepping.faults import OVERLAP_WITH_PARTICLE, OVERLAP_WITH_WALL

NO_ID = -1


@wp.struct
class LargestOverlap:
    # One atomic maximum keeps both the largest depth, in the high 32 bits, and `~id` of the lowest id that has it.
    deepest: wp.array[wp.int64]
    limit: float  # the scene's `max_overlap`


@wp.struct
class OverlapPair:
    """The two bodies of a contact."""

    particle: wp.uint32  # an id
    other: wp.uint32  # an id; for a wall, the particle's again
    wall: int  # or `NO_ID` for a pair
    closing_speed: float  # [m/s]


@wp.func_native("return ((const float*)largest.deepest.data)[1];")
def largest_depth(largest: LargestOverlap) -> float: ...


@wp.func
def is_worth_recording(largest: LargestOverlap, depth: float, observing: bool) -> bool:
    """Whether to call `record_overlap`. A measuring pass notes equal depths too, so that it finds the lowest id."""
    threshold = wp.min(largest_depth(largest), largest.limit)
    return depth > threshold or (observing and depth == threshold and depth > 0.0)


@wp.func
def record_overlap(
    largest: LargestOverlap, schedule: Schedule, k: int, bodies: OverlapPair, depth: float, observing: bool
) -> None:
    """Keep the depth if it is the largest so far. In a step, a depth over the limit is a fault."""
    first = wp.min(bodies.particle, bodies.other)
    atomics.maximum_long(largest.deepest, 0, wp.int64(wp.cast(depth, wp.int32)) << wp.int64(32) | wp.int64(~first))
    if depth > largest.limit and not observing:
        kind = wp.where(bodies.wall == NO_ID, OVERLAP_WITH_PARTICLE, OVERLAP_WITH_WALL)
        if report_fault(schedule, kind, first, bodies.wall):
            schedule.fault[0].step = steps_taken(schedule, k)
            schedule.fault[0].other = wp.max(bodies.particle, bodies.other)
            schedule.fault[0].measured = bodies.closing_speed


def make_largest_overlap(limit: float, largest_so_far: float, device: wp.Device) -> LargestOverlap:
    largest = LargestOverlap()
    largest.limit = limit
    largest.deepest = wp.array(np.array([0, largest_so_far], np.float32).view(np.int64), dtype=wp.int64, device=device)
    return largest


def deepest_overlap(largest: LargestOverlap) -> tuple[int, float]:
    """The particle id and the depth of this rank's largest overlap."""
    inverted_id, depth_bits = largest.deepest.numpy().view(np.uint32)
    return int(~inverted_id), float(depth_bits.view(np.float32))


def largest_overlap(largest: LargestOverlap, ranks: Ranks) -> np.ndarray:
    """The largest depth on any rank, as an array of one number."""
    return ranks.greatest(np.array([deepest_overlap(largest)[1]]))


def overlap_remark(largest: float, limit: float) -> str:
    """The line about overlaps in a run's printed summary."""
    return f"Largest overlap: {largest:.3g} of a radius (max_overlap is {limit:g})."
