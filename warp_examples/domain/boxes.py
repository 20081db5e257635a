"""Each rank's box of space, as kernels see it.

Boxes are measured in the units of anchors, and together they cover every anchor there can be. A migration gives each
particle to the rank whose box holds it, and makes it a *ghost* on every other rank whose box it is near. A clump goes
whole, as one sphere around it would.

Particles keep their ranks through later sorts, for as long as none is over a *slack* outside its box, and the ghosts
cover that slack too. So a migration makes ghosts that reach two slacks further than the lists do.
"""

import warp as wp

from warp_examples.particles.columns import Particles, id_of
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import Space, nearest_anchor
from warp_examples.particles.store import Common

WHOLE_RANGE = 2**32
_WHOLE_RANGE = wp.int64(WHOLE_RANGE)
SPARE_UNITS = 2  # anchor units added to a reach, for rounding


@wp.struct
class Boxes:
    low: wp.array[wp.vec3l]  # by rank
    high: wp.array[wp.vec3l]  # exclusive; in an empty box it equals `low` on some axis
    own: int  # this rank
    margin: float  # a migration makes a ghost of a particle that is within its radius plus this of a box [m]
    slack: float  # [m]
    # The low and the high corner, both included, of the part of this rank's box in which no particle is near another.
    inner: wp.array[wp.vec3i]
    clump_bounds: wp.array[Record]  # by id, what `bounds_of` returns; empty in a scene without clumps


@wp.func
def bounds_of(boxes: Boxes, common: Common, particles: Particles, row: int) -> Record:
    """Return the present anchor and the radius of a particle, or of a sphere around its whole clump."""
    if boxes.clump_bounds.shape[0] > 0:
        return load(boxes.clump_bounds, int(id_of(load(particles.velocity, row))))
    position = load(particles.position, row)
    bounds = nearest_anchor(common.space, position, load(common.anchor, row))
    bounds[3] = position[3]
    return bounds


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
def in_anchor_units(space: Space, distance: float) -> wp.vec3l:
    """Return a distance [m], rounded up. Ranks must agree on it, so it has nothing for a compiler to fuse."""
    reach = wp.vec3l()
    for axis in range(3):
        reach[axis] = wp.int64(distance / space.unit[axis]) + wp.int64(SPARE_UNITS)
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
    return wp.max(at, boxes.inner[0]) == at and wp.min(at, boxes.inner[1]) == at
