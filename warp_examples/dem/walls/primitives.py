"""Primitive walls, which are planes and cylinders, in kernels. `scene/primitives.py` describes them on the host.

A particle that may touch such a wall before the next sort has an entry for it in the contact list. A new shape needs
only a branch in `_normal_and_distance`. The other functions have a cautious case for any shape.
"""

import warp as wp

from warp_examples.core import split
from warp_examples.core.split import Split, SplitVector
from warp_examples.core.threads import atomics
from warp_examples.core.threads.share import Share, task_of
from warp_examples.dem.data.contact_list import WALL, ContactList, make_word, store_word
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.poses import Pose, lever_to, surface_at, to_scene_axes
from warp_examples.dem.scene.primitives import PARALLEL, shape_number
from warp_examples.dem.walls.relations import COINCIDENT
from warp_examples.particles.columns import radius_of
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import Space, at_anchor, boxed_position, image_near
from warp_examples.particles.store import Common, is_ghost
from warp_examples.stepping.clock import Schedule, halted

# Counting and placing must agree on every entry, so the compiler may not fuse their arithmetic in different ways.
wp.set_module_options({"enable_backward": False, "default_grid_stride": False, "fuse_fp": False})


PLANE, CYLINDER = shape_number("plane"), shape_number("cylinder")
_SAMPLES_IN_A_RADIUS, _MOST_SAMPLES = 8.0, 1024.0  # points along a long move at which the distance is taken


@wp.struct
class Nearest:
    """The point of a wall that is nearest to a particle's centre."""

    point: SplitVector  # from the space's datum [m]
    normal: wp.vec3  # towards the particles' side
    distance: Split  # [m]; it is negative on the other side
    offset: SplitVector  # of the particle's centre from the wall's `point` [m]


@wp.func
def height_over_plane(poses: wp.array2d[Pose], k: int, wall: int, offset: SplitVector) -> Split:
    """The part of `offset` [m] that lies along the wall's `direction`."""
    return split.dot(split.row(poses[k, wall].axes, 2), offset)


@wp.func
def _across_axis(poses: wp.array2d[Pose], k: int, wall: int, offset: SplitVector) -> SplitVector:
    """The rest of `offset` [m], along the wall's own axes."""
    own = split.along_rows(poses[k, wall].axes, offset)
    return split.vector(split.component(own, 0), split.component(own, 1), Split())


@wp.func
def _normal_and_distance(poses: wp.array2d[Pose], k: int, wall: int, offset: SplitVector) -> tuple[wp.vec3, Split]:
    """Each shape's own geometry, for a centre that is at `offset` [m] from the wall's `point`. See `Nearest`.

    The offset is not tidied (`core/split.py`), and the distance must be.
    """
    if poses[k, wall].shape == CYLINDER:
        radial = _across_axis(poses, k, wall, offset)
        from_axis = split.length(radial)
        radius = split.component(poses[k, wall].size, 0)
        side = wp.sign(radius.high)
        normal = to_scene_axes(poses, k, wall, radial.high) * (-side / wp.max(from_axis.high, 1.0e-30))
        return normal, split.tidied(split.plus(radius, split.with_sign(from_axis, -side)))
    return poses[k, wall].direction, height_over_plane(poses, k, wall, offset)


@wp.func
def nearest_on_plane(space: Space, poses: wp.array2d[Pose], wall: int, position: Record, anchor: Record) -> Nearest:
    """The nearest point of a plane that stands still."""
    centre = boxed_position(space, position, anchor)
    offset = split.subtract(centre, poses[0, wall].point)
    normal, distance = poses[0, wall].direction, height_over_plane(poses, 0, wall, offset)
    return Nearest(split.moved_back(centre, distance.high, normal), normal, distance, offset)


@wp.func
def nearest_on_primitive(
    space: Space, poses: wp.array2d[Pose], k: int, wall: int, position: Record, anchor: Record
) -> Nearest:
    centre = boxed_position(space, position, anchor)
    if poses[k, wall].shape != PLANE:
        centre = image_near(space, centre, poses[k, wall].point)
    offset = split.subtract(centre, poses[k, wall].point)
    normal, distance = _normal_and_distance(poses, k, wall, offset)
    return Nearest(split.moved_back(centre, distance.high, normal), normal, distance, offset)


@wp.func
def overlap_on_the_way(
    poses: wp.array2d[Pose], k: int, wall: int, nearest: Nearest, path: wp.vec3, dt: float, radius: float
) -> float:
    """The deepest overlap [m] along a particle's last move, `path` [m], which could have jumped across the wall.

    The result is 0 for a wall that cannot be jumped, and for a move too short to hide anything.
    """
    if poses[k, wall].can_be_jumped == 0:
        return 0.0
    # The wall's velocity is taken on its axis, since spinning about that moves no surface out of the way.
    direction = poses[k, wall].direction
    on_axis = split.shifted(poses[k, wall].point, wp.dot(nearest.offset.high, direction) * direction)
    relative = path - surface_at(poses, k, wall, on_axis).velocity * dt
    if wp.length(relative) < 0.5 * radius:
        return 0.0
    samples = int(wp.min(_SAMPLES_IN_A_RADIUS * wp.length(relative) / radius, _MOST_SAMPLES))
    least = nearest.distance.high
    for sample in range(1, samples):
        earlier = split.shifted(nearest.offset, relative * (-float(sample) / float(samples)))
        _normal, distance = _normal_and_distance(poses, k, wall, earlier)
        least = wp.min(least, distance.high)
    return radius - least


@wp.func
def _closing_distance(poses: wp.array2d[Pose], wall: int, nearest: Nearest, drift: wp.vec3, time: float) -> float:
    """The most that a wall can close in, within `time` [s], on a particle that moves at `drift` [m/s]."""
    direction = poses[0, wall].direction
    relative = poses[0, wall].velocity - drift
    speed = wp.length(relative)
    turn_rate = poses[0, wall].tilt_rate  # Turning about its own direction leaves a plane or a cylinder where it is.
    if poses[0, wall].shape == PLANE:
        speed = wp.abs(wp.dot(relative, direction))
    elif poses[0, wall].shape == CYLINDER:
        speed = wp.length(wp.cross(relative, direction)) + poses[0, wall].sway
    else:
        turn_rate = poses[0, wall].turn_rate
    speed += poses[0, wall].speed_change
    if turn_rate > 0.0:
        arm = wp.length(lever_to(poses, 0, wall, nearest.point)) + wp.abs(nearest.distance.high)
        if poses[0, wall].shape != PLANE:
            arm += wp.length(lever_to(poses, 0, wall, poses[0, wall].point))
        speed += turn_rate * (arm + (wp.length(relative) + poses[0, wall].speed_change) * time)
    return speed * time


@wp.kernel
def find_primitives(
    share: Share,
    common: Common,
    schedule: Schedule,
    contact_list: ContactList,
    poses: wp.array2d[Pose],
    primitives: wp.array[wp.int32],
    dt: float,
    widest_gap: float,
    at_surfaces: bool,
    placing: bool,
) -> None:
    """Count a particle's wall entries, or with `placing` write them.

    The search also covers the last step's move, so that those contacts keep their history. `at_surfaces` is whether
    walls meet the particles' surfaces, and not their centres. `widest_gap` [m] is the longest reach of any wall, since
    another wall may act in a primitive's place.
    """
    row = task_of(share, wp.tid())
    if row >= common.live[0] or halted(schedule) or is_ghost(common, row):
        return
    block = row >> contact_list.block_shift
    if placing and contact_list.segments[block].walls_end == contact_list.segments[block].pairs_end:
        return
    drift = schedule.clock[0].drift / dt
    life = float(schedule.clock[0].max_list_age) * dt
    anchor = load(common.anchor, row)
    position = at_anchor(common.space, anchor)
    radius = wp.where(at_surfaces, radius_of(anchor), 0.0)
    own_reach = radius + 0.5 * schedule.clock[0].skin + schedule.clock[0].last_move
    for index in range(primitives.shape[0]):
        wall = primitives[index]
        if poses[0, wall].removed == 1:
            continue
        nearest = nearest_on_primitive(common.space, poses, 0, wall, position, anchor)
        closing = _closing_distance(poses, wall, nearest, drift, life)
        if nearest.distance.high < own_reach + widest_gap + closing:
            place = atomics.add_in_table(contact_list.sections, block, WALL, 1)
            if placing:
                entry = contact_list.segments[block].start + wp.int64(place)
                store_word(contact_list.words, entry, make_word(contact_list, row, wall, 0))


@wp.func
def primitives_coincide(model: Model, k: int, wall: int, other: int, point: SplitVector, radius: float) -> bool:
    """Whether two walls are one surface at `point`, which is on the first, for a particle of this `radius`."""
    poses, tolerance = model.poses, COINCIDENT * radius
    shape = poses[k, wall].shape
    if poses[k, other].removed == 1 or poses[k, other].shape != shape:
        return False
    is_parallel = wp.length(wp.cross(poses[k, other].direction, poses[k, wall].direction)) <= PARALLEL
    faces_alike = is_parallel and wp.dot(poses[k, other].direction, poses[k, wall].direction) >= 0.0
    if shape == PLANE:
        height = height_over_plane(poses, k, other, split.subtract(point, poses[k, other].point))
        return faces_alike and wp.abs(height.high) <= tolerance
    apart = split.subtract(poses[k, wall].point, poses[k, other].point)
    sizes_differ = wp.length(split.rounded_difference(poses[k, wall].size, poses[k, other].size))
    if shape == CYLINDER:
        return is_parallel and wp.length(_across_axis(poses, k, other, apart).high) + sizes_differ <= tolerance
    return faces_alike and wp.length(split.rounded(apart)) + sizes_differ <= tolerance


@wp.func
def repeats_earlier_wall(model: Model, k: int, wall: int, point: SplitVector, radius: float) -> bool:
    """Whether an earlier plane or cylinder is the same surface as this one, and so gives the contact at `point`."""
    for index in range(model.relations.coinciding.shape[0]):
        other = model.relations.coinciding[index]
        if other < wall and primitives_coincide(model, k, wall, other, point, radius):
            return True
    return False
