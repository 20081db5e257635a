"""Each rank's box of space, as kernels see it.

Boxes are measured in the units of anchors, and together they cover every anchor there can be. A particle belongs to the
rank whose box holds its anchor, and is a *ghost* on every other rank whose box it is near.
"""

import warp as wp

from warp_examples.particles.records import Record
from warp_examples.particles.space import Space

WHOLE_RANGE = 2**32
_WHOLE_RANGE = wp.int64(WHOLE_RANGE)
SPARE_UNITS = 2  # anchor units added to a reach, for rounding


@wp.struct
class Boxes:
    low: wp.array[wp.vec3l]  # by rank
    high: wp.array[wp.vec3l]  # exclusive; in an empty box it equals `low` on some axis
    own: int  # this rank
    margin: float  # a particle is near a box if it is within its radius plus this [m]
    # The part of this rank's box in which not even the largest particle is near another. Its corners are included.
    inner_low: wp.vec3i
    inner_high: wp.vec3i
    has_inner: int


@wp.func
def _whole(anchor: Record) -> wp.vec3l:
    return wp.vec3l(wp.int64(wp.int32(anchor[0])), wp.int64(wp.int32(anchor[1])), wp.int64(wp.int32(anchor[2])))


@wp.func
def _holds(boxes: Boxes, rank: int, at: wp.vec3l) -> bool:
    return wp.min(at - boxes.low[rank]) >= wp.int64(0) and wp.min(boxes.high[rank] - at) > wp.int64(0)


@wp.func
def owner_at(boxes: Boxes, anchor: Record) -> int:
    at = _whole(anchor)
    if _holds(boxes, boxes.own, at):
        return boxes.own
    rank = int(0)
    while rank < boxes.low.shape[0] - 1 and not _holds(boxes, rank, at):
        rank += 1
    return rank


@wp.func
def reach_of(boxes: Boxes, space: Space, radius: float) -> wp.vec3l:
    """Return a particle's reach in anchor units. Ranks must agree on it, so it has nothing for a compiler to fuse."""
    reach = wp.vec3l()
    for axis in range(3):
        reach[axis] = wp.int64((radius + boxes.margin) / space.unit[axis]) + wp.int64(SPARE_UNITS)
    return reach


@wp.func
def is_near(boxes: Boxes, rank: int, anchor: Record, reach: wp.vec3l) -> bool:
    """Whether an anchor is within `reach` of a rank's box. Anchors wrap, so this looks across periodic faces too."""
    ahead = _whole(anchor) - boxes.low[rank] + reach
    length = boxes.high[rank] - boxes.low[rank]
    near = wp.min(length) > wp.int64(0)
    for axis in range(3):
        wrapped = ahead[axis] & (_WHOLE_RANGE - wp.int64(1))
        near = near and wrapped < length[axis] + reach[axis] + reach[axis]
    return near


@wp.func
def is_deep_inside(boxes: Boxes, anchor: Record) -> bool:
    """Whether an anchor is in this rank's box and near no other. This spares most particles a test of every box."""
    at = wp.vec3i(wp.int32(anchor[0]), wp.int32(anchor[1]), wp.int32(anchor[2]))
    return wp.min(wp.max(at, boxes.inner_low), boxes.inner_high) == at and boxes.has_inner == 1
