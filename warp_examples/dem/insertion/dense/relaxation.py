"""The kernel that pushes overlapping spheres apart: gradient descent with momentum, on the squares of the overlaps.

An iteration is one launch, and needs no sum over all spheres. A sphere never strays from its anchor by more than its
*slack*, so the lists stay valid however seldom the host renews them. Pushes are added as whole numbers, so the outcome
depends neither on the order of rows nor on that of the lists.
"""

import warp as wp

from warp_examples.core.intrinsics import load_int, nearest_int
from warp_examples.core.threads import atomics
from warp_examples.core.threads.share import Share, task_of
from warp_examples.particles.columns import radius_of
from warp_examples.particles.records import Record, load, pack, store, vector_of
from warp_examples.particles.space import Space, difference, displacement

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

DEEPEST, STRAIN, CONTACTS, OVERLAPPING, HELD = range(5)  # the rows of `Sample.totals`; see `Overlaps`
SLOTS = 128  # Each total is spread over this many words, so that few threads wait for one.
PER_UNIT = 2.0**28  # the totals' fixed point
_SLACK = 0.3  # [radii] for the smallest spheres
_CLOSEST_TO_A_WALL = 0.3  # [radii]; a mesh has no inside, so a centre that crossed it would never come back
_STEP, _USUAL_NEIGHBOURS = 4.0, 16  # A sphere moves by `_STEP` times its push, over its neighbours or this many.


@wp.struct
class Sample:
    """The spheres being packed, by row. The first rows are older particles, which stay where they are."""

    space: Space
    fixed: int  # the number of older particles
    anchors: wp.array[Record]  # where each sphere was when the lists were made
    velocities: wp.array[Record]  # each sphere's last move [m]
    tree: wp.uint64  # the BVH of the spheres' boxes, relative to the space's origin
    starts: wp.array[wp.int32]  # where each sphere's part of `neighbours` starts
    neighbours: wp.array[wp.int32]
    # A *barrier* is a plane that stands in for a nearby wall or face of the region, until the next lists are made.
    barriers: wp.array2d[wp.vec4]  # by place and row: the normal, and the anchor's distance [m]
    barrier_counts: wp.array[wp.int32]
    smallest: float  # the smallest radius of the spheres that move [m]
    widest_reach: float  # no sphere's box reaches further from its anchor [m]
    resolution: float  # of a push [m]
    swelling: float  # The spheres push as if their radii were this many times their own.
    totals: wp.array[wp.int64]
    depths: wp.array[float]  # each sphere's deepest overlap when last measured [its own radii]


@wp.func
def slack_of(sample: Sample, radius: float) -> float:
    """Return how far a sphere may stray [m]. A large one gets less than its share, to keep its list short."""
    return _SLACK * wp.sqrt(radius * sample.smallest)


@wp.func
def _whole(sample: Sample, push: wp.vec3) -> wp.vec3l:
    scaled = push * (1.0 / sample.resolution)
    return wp.vec3l(wp.vec3i(nearest_int(scaled.x), nearest_int(scaled.y), nearest_int(scaled.z)))


@wp.func
def _height_over(barrier: wp.vec4, strayed: wp.vec3) -> float:
    return barrier.w + wp.dot(wp.vec3(barrier.x, barrier.y, barrier.z), strayed)


@wp.kernel
def push_apart(
    share: Share, sample: Sample, momentum: float, source: wp.array[Record], target: wp.array[Record]
) -> None:
    row = sample.fixed + task_of(share, wp.tid())
    space = sample.space
    position = load(source, row)
    radius = radius_of(position)
    swollen = sample.swelling * radius
    first, end = load_int(sample.starts, row), load_int(sample.starts, row + 1)
    total = wp.vec3l()
    for entry in range(first, end):
        other_row = load_int(sample.neighbours, entry)
        other = load(source, other_row)
        apart = difference(position, other, space.quantum)
        reach = swollen + radius_of(other) * wp.where(other_row < sample.fixed, 1.0, sample.swelling)
        squared = wp.length_sq(apart)
        if squared < reach * reach and squared > 0.0:
            total += _whole(sample, apart * (reach / wp.sqrt(squared) - 1.0))
    strayed = displacement(space, position, load(sample.anchors, row))
    barriers = load_int(sample.barrier_counts, row)
    for place in range(barriers):
        barrier = sample.barriers[place, row]
        overlap = wp.max(swollen - _height_over(barrier, strayed), 0.0)
        total += _whole(sample, wp.vec3(barrier.x, barrier.y, barrier.z) * (2.0 * overlap))  # as its mirror image would

    step = _STEP / float(wp.max(end - first + 2 * barriers, _USUAL_NEIGHBOURS))
    move = momentum * vector_of(load(sample.velocities, row)) + wp.vec3(total) * (step * sample.resolution)
    beyond = wp.length(strayed + move) / slack_of(sample, radius)
    if beyond > 1.0:
        move = (strayed + move) / beyond - strayed
    for place in range(barriers):
        height = _height_over(sample.barriers[place, row], strayed + move)
        if height < wp.min(_CLOSEST_TO_A_WALL * radius, _height_over(sample.barriers[place, row], strayed)):
            move = wp.vec3()
    store(sample.velocities, row, pack(move, wp.uint32(0)))
    for axis in range(3):
        position[axis] += wp.uint32(nearest_int(move[axis] * space.per_metre[axis]))
    store(target, row, position)


@wp.kernel
def measure(share: Share, sample: Sample, size: float, allowed: float, positions: wp.array[Record]) -> None:
    """Add up the `totals`. Depths are for radii of `size` times the spheres' own, and strains for the swollen ones."""
    row = sample.fixed + task_of(share, wp.tid())
    position = load(positions, row)
    radius = radius_of(position)
    deepest = float(0.0)
    own_depth = float(0.0)
    strain = wp.int64(0)
    contacts = int(0)
    for entry in range(load_int(sample.starts, row), load_int(sample.starts, row + 1)):
        other_row = load_int(sample.neighbours, entry)
        other = load(positions, other_row)
        distance = wp.length(difference(position, other, sample.space.quantum))
        still = wp.where(other_row < sample.fixed, radius_of(other), 0.0)
        moving = radius + radius_of(other) - still
        deepest = wp.max(deepest, (size * moving + still - distance) / wp.min(radius, radius_of(other)))
        own_depth = wp.max(own_depth, (size * moving + still - distance) / radius)
        overlap = sample.swelling * moving + still - distance
        if overlap > 0.0:
            strain += wp.int64(PER_UNIT * overlap / moving)
            contacts += 1
    strayed = displacement(sample.space, position, load(sample.anchors, row))
    for place in range(sample.barrier_counts[row]):
        height = _height_over(sample.barriers[place, row], strayed) / radius
        own_depth = wp.max(own_depth, size - height)
        if height < sample.swelling:
            strain += wp.int64(PER_UNIT * (sample.swelling - height))
            contacts += 1
    sample.depths[row] = own_depth
    deepest = wp.max(deepest, own_depth)
    if contacts > 0:
        slot = row % SLOTS
        atomics.maximum_long(sample.totals, DEEPEST * SLOTS + slot, wp.int64(PER_UNIT * deepest))
        atomics.add_long(sample.totals, STRAIN * SLOTS + slot, strain)
        atomics.add_long(sample.totals, CONTACTS * SLOTS + slot, wp.int64(contacts))
        if deepest > allowed:
            atomics.add_long(sample.totals, OVERLAPPING * SLOTS + slot, wp.int64(1))
        if wp.length(strayed) > 0.99 * slack_of(sample, radius):
            atomics.add_long(sample.totals, HELD * SLOTS + slot, wp.int64(1))
