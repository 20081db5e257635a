"""Kernels that find what is around a sphere of a `Sample`: they list its neighbours and barriers, and choose its place.

A tree holds the spheres, since it serves any mix of sizes and any shape of region.
"""

import warp as wp

from warp_examples.core.threads.share import Share, task_of
from warp_examples.dem.data.meshes import MeshBody, clearance_at, from_middle, rounding_margin
from warp_examples.dem.data.poses import MESH, to_scene_axes
from warp_examples.dem.insertion.dense.relaxation import Sample, slack_of
from warp_examples.dem.insertion.enclosures import is_own_space
from warp_examples.dem.insertion.placement import Placement, is_clear_of_walls, random_pose
from warp_examples.dem.insertion.timetable import DeviceSizeBin
from warp_examples.dem.meshes.images import image_in_body, images_near
from warp_examples.dem.meshes.proximity import primitive_is_within
from warp_examples.dem.meshes.triangles import from_triangle
from warp_examples.dem.walls.primitives import facet_count, geometry_of
from warp_examples.dem.walls.solids import has_facet
from warp_examples.particles.columns import radius_of
from warp_examples.particles.records import Record, load, store
from warp_examples.particles.space import (
    Space,
    anchor_position,
    at_anchor,
    difference,
    fixed_position,
    nearest_anchor,
    periods_of,
)

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

MOST_BARRIERS = 8
_FAR_LARGER = 1.5  # the ratio of radii above which no sphere starts with its centre inside another
_SAME_BARRIER = 0.998  # the cosine between two normals above which only the nearer barrier is kept
_MOST_TRIES = 20_000  # to find one sphere a place
_nearest_on_facet = geometry_of(has_solids=True).nearest_on_facet


@wp.struct
class Wanted:
    """What is to be packed, by each sphere's *number*. The numbers run from the largest sphere down."""

    radii: wp.array[float]  # [m]
    size_bins: wp.array[wp.int32]
    numbers: wp.array[wp.int32]  # by row


@wp.func
def _reach_of(sample: Sample, row: int) -> float:
    """Return the radius of the ball around a sphere's anchor that it stays within [m]."""
    radius = radius_of(load(sample.anchors, row))
    return wp.where(
        row < sample.fixed, radius + wp.length(sample.space.unit), sample.swelling * radius + slack_of(sample, radius)
    )


@wp.func
def _from_origin(space: Space, anchor: Record) -> wp.vec3:
    return difference(anchor, Record(), space.unit)


@wp.kernel
def renew_anchors(
    sample: Sample, positions: wp.array[Record], lows: wp.array[wp.vec3], highs: wp.array[wp.vec3]
) -> None:
    row = wp.tid()
    anchor = nearest_anchor(sample.space, load(positions, row), load(sample.anchors, row))
    store(sample.anchors, row, anchor)
    middle = _from_origin(sample.space, anchor)
    corner = wp.vec3(_reach_of(sample, row) + 1.0e-6 * wp.length(middle))
    lows[row] = middle - corner
    highs[row] = middle + corner


@wp.func
def _crossings(sample: Sample, middle: wp.vec3, reach: float) -> int:
    """Return a bit for each axis along which a ball could meet a sphere across a periodic face."""
    bits = int(0)
    for axis in range(3):
        if (
            sample.space.periodic[axis] == 1
            and wp.abs(middle[axis]) + reach + sample.widest_reach > 0.4999 * periods_of(sample.space)[axis]
        ):
            bits |= 1 << axis
    return bits


@wp.func
def _image_of(space: Space, middle: wp.vec3, image: int) -> wp.vec3:
    """Return the point moved across the nearer periodic face of each axis whose bit is set in `image`."""
    moved = middle
    for axis in range(3):
        if image >> axis & 1 == 1:
            moved[axis] -= wp.sign(middle[axis]) * periods_of(space)[axis]
    return moved


@wp.func
def _nearest_image(space: Space, anchor: Record, other: Record) -> int:
    """Return the `image` of an anchor that is nearest to another."""
    image = int(0)
    for axis in range(3):
        plain = wp.int64(wp.int32(anchor[axis])) - wp.int64(wp.int32(other[axis]))
        if plain != wp.int64(wp.int32(anchor[axis] - other[axis])):
            image |= 1 << axis
    return image


@wp.kernel
def list_neighbours(share: Share, sample: Sample, writing: bool) -> None:
    """Count a sphere's neighbours into the next row of `starts`; or, after a scan of those, write them."""
    row = sample.fixed + task_of(share, wp.tid())
    anchor = load(sample.anchors, row)
    middle, reach = _from_origin(sample.space, anchor), _reach_of(sample, row)
    corner = wp.vec3(reach + 1.0e-6 * wp.length(middle))
    crossings = _crossings(sample, middle, reach)
    count = int(0)
    for image in range(crossings + 1):
        if image & crossings != image:
            continue
        point = _image_of(sample.space, middle, image)
        query = wp.bvh_query_aabb(sample.tree, point - corner, point + corner)
        found = int(0)
        while wp.bvh_query_next(query, found):
            other = load(sample.anchors, found)
            is_near = wp.length(difference(anchor, other, sample.space.unit)) < reach + _reach_of(sample, found)
            if is_near and found != row and _nearest_image(sample.space, anchor, other) == image:
                if writing:
                    sample.neighbours[sample.starts[row] + count] = found
                count += 1
    if not writing:
        sample.starts[row + 1] = count


@wp.func
def _add_barrier(sample: Sample, row: int, normal: wp.vec3, distance: float) -> None:
    """Keep a barrier that is in reach. It replaces a further one that faces alike, or else the furthest of all."""
    if not distance < _reach_of(sample, row):
        return
    count = sample.barrier_counts[row]
    chosen = int(count)
    furthest = int(0)
    for place in range(count):
        barrier = sample.barriers[place, row]
        if wp.dot(wp.vec3(barrier.x, barrier.y, barrier.z), normal) > _SAME_BARRIER:
            chosen = place
        if barrier.w > sample.barriers[furthest, row].w:
            furthest = place
    if chosen == MOST_BARRIERS:
        chosen = furthest
    if chosen == count:
        sample.barrier_counts[row] = count + 1
    elif sample.barriers[chosen, row].w <= distance:
        return
    sample.barriers[chosen, row] = wp.vec4(normal.x, normal.y, normal.z, distance)


@wp.func
def _add_faces(sample: Sample, row: int, size_bin: DeviceSizeBin) -> None:
    """Add the barriers of the source's region."""
    offset = anchor_position(sample.space, load(sample.anchors, row)) - size_bin.centre
    for axis in range(3):
        if sample.space.periodic[axis] == 1:
            period = wp.float64(periods_of(sample.space)[axis])
            offset[axis] -= period * wp.rint(offset[axis] / period)
    own = size_bin.axes * offset
    axes = wp.mat33(size_bin.axes)
    for axis in range(2 * size_bin.is_round, 3):
        _add_barrier(sample, row, axes[axis], float(size_bin.inside[axis] + own[axis]))
        _add_barrier(sample, row, -axes[axis], float(size_bin.inside[axis] - own[axis]))
    if size_bin.is_round == 1:
        inwards = -wp.normalize(float(own.x) * axes[0] + float(own.y) * axes[1])
        _add_barrier(sample, row, inwards, float(size_bin.inside.x - wp.length(wp.vec2d(own.x, own.y))))


@wp.func
def _add_primitive(sample: Sample, row: int, placing: Placement, wall: int) -> None:
    anchor = load(sample.anchors, row)
    position = at_anchor(sample.space, anchor)
    for facet in range(facet_count(placing.poses, wall)):
        if has_facet(placing.poses[0, wall].facets, facet):
            nearest = _nearest_on_facet(sample.space, placing.poses, 0, wall, facet, position, anchor)
            _add_barrier(sample, row, nearest.normal, nearest.distance.high)


@wp.func
def _add_triangles(sample: Sample, row: int, placing: Placement, body: MeshBody) -> None:
    reach = _reach_of(sample, row)
    nearby = images_near(sample.space, placing.poses, body, load(sample.anchors, row), reach)
    corner = wp.vec3(reach + rounding_margin(body))
    for number in range(nearby.count.x * nearby.count.y * nearby.count.z):
        _periods, point = image_in_body(sample.space, placing.poses, body, nearby, number)
        in_box = from_middle(body, point)
        if clearance_at(placing.meshes, body, in_box) > reach:
            continue
        query = wp.bvh_query_aabb(body.tree, in_box - corner, in_box + corner)
        found = int(0)
        while wp.bvh_query_next(query, found):
            apart = from_triangle(placing.meshes.triangles[body.first_triangle + found], point)
            normal = to_scene_axes(placing.poses, 0, body.wall, wp.normalize(apart.offset))
            _add_barrier(sample, row, normal, apart.distance.high)


@wp.kernel
def list_barriers(share: Share, sample: Sample, wanted: Wanted, placing: Placement) -> None:
    row = sample.fixed + task_of(share, wp.tid())
    sample.barrier_counts[row] = 0
    _add_faces(sample, row, placing.state.size_bins[wanted.size_bins[wanted.numbers[row]]])
    for wall in range(placing.poses.shape[1]):
        if placing.poses[0, wall].shape != MESH and placing.poses[0, wall].removed == 0:
            _add_primitive(sample, row, placing, wall)
    for index in range(placing.meshes.bodies.shape[0]):
        _add_triangles(sample, row, placing, placing.meshes.bodies[index])


@wp.func
def _is_taken(sample: Sample, anchor: Record) -> bool:
    """Whether a sphere would overlap an older particle, or start so deep in a far larger sphere as to be caught."""
    if sample.tree == wp.uint64(0):
        return False
    middle, radius = _from_origin(sample.space, anchor), radius_of(anchor)
    crossings = _crossings(sample, middle, radius)
    is_taken = bool(False)
    for image in range(crossings + 1):
        if image & crossings != image:
            continue
        point = _image_of(sample.space, middle, image)
        query = wp.bvh_query_aabb(sample.tree, point - wp.vec3(radius), point + wp.vec3(radius))
        found = int(0)
        while not is_taken and wp.bvh_query_next(query, found):
            other = load(sample.anchors, found)
            gap = wp.length(difference(anchor, other, sample.space.unit)) - radius_of(other)
            if found < sample.fixed:
                is_taken = gap < radius
            else:
                is_taken = gap < 0.0 and radius_of(other) > _FAR_LARGER * radius
    return is_taken


@wp.kernel
def scatter(
    share: Share,
    sample: Sample,
    wanted: Wanted,
    placing: Placement,
    first_row: int,
    attempt: int,
    least_depth: float,
    positions: wp.array[Record],
    anchors: wp.array[Record],
    homeless: wp.array[wp.int32],
) -> None:
    """Give each sphere with at least this `depths` a random place. Mark the source of one that finds none."""
    row = first_row + task_of(share, wp.tid())
    if sample.depths[row] < least_depth:
        return
    number = wanted.numbers[row]
    size_bin = placing.state.size_bins[wanted.size_bins[number]]
    for tried in range(_MOST_TRIES):
        if homeless[size_bin.source] == 1:
            return
        centre, _turn = random_pose(size_bin, wp.int64(attempt), tried, number)
        position, anchor = fixed_position(sample.space, centre, wanted.radii[number])
        if is_clear_of_walls(placing, size_bin.source, position, anchor) and not _is_taken(sample, anchor):
            store(positions, row, position)
            store(anchors, row, anchor)
            return
    homeless[size_bin.source] = 1


@wp.kernel
def order_in_space(sample: Sample, first_row: int, anchors: wp.array[Record], keys: wp.array[wp.int64]) -> None:
    """Write each sphere's place along Morton's curve, so that sorted rows keep neighbours close in memory."""
    index = wp.tid()
    middle = _from_origin(sample.space, load(anchors, first_row + index))
    key = wp.int64(0)
    for axis in range(3):
        cell = int(wp.floor(middle[axis] / (2.0 * sample.smallest)))
        for bit in range(16):
            key |= wp.int64(cell >> bit & 1) << wp.int64(3 * bit + axis)
    keys[index] = key


@wp.kernel
def survey(
    share: Share,
    sample: Sample,
    placing: Placement,
    number: int,
    half_size: wp.vec3d,
    side: int,
    found: wp.array[wp.uint8],
) -> None:
    """Write what is at a point of a size bin's region: 0 for a wall, 1 for free space, and 2 for an older particle.

    The region is cut into `side` cubed parts of equal volume, and each has one random point.
    """
    index = task_of(share, wp.tid())
    size_bin = placing.state.size_bins[number]
    random = wp.rand_init(0, index)
    part = wp.vec3(float(index % side), float(index // side % side), float(index // (side * side)))
    for axis in range(3):
        part[axis] += wp.randf(random, 0.001, 0.999)  # No point lies in a wall that is a face of the region.
    within = wp.vec3d(part * (2.0 / float(side)) - wp.vec3(1.0))
    if size_bin.is_round == 1:
        out, angle = wp.sqrt(wp.float64(0.5) * (within.x + wp.float64(1.0))), within.y * wp.float64(wp.pi)
        within = wp.vec3d(out * wp.cos(angle), out * wp.sin(angle), within.z)
    position, anchor = fixed_position(sample.space, size_bin.centre + wp.cw_mul(within, half_size) * size_bin.axes, 0.0)
    is_free = is_own_space(
        sample.space, placing.poses, placing.enclosures, size_bin.source, anchor_position(sample.space, anchor)
    )
    for wall in range(placing.poses.shape[1]):
        is_free = is_free and not primitive_is_within(sample.space, placing.poses, wall, position, anchor, 0.0)
    found[index] = wp.uint8(0)
    if is_free:
        found[index] = wp.uint8(wp.where(_is_taken(sample, anchor), 2, 1))
