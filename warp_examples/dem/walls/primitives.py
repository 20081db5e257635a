"""Primitive walls, which are planes and cylinders, in kernels. `scene/primitives.py` describes them on the host.

A particle that may touch such a wall before the next sort has an entry for it in the contact list. A new shape needs
only a branch in `_normal_and_distance`. The other functions have a cautious case for any shape.
"""

import warp as wp

from warp_examples.dem.data.contact_list import WALL, ContactList, make_word, store_word
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.poses import Pose, surface_at
from warp_examples.dem.scene.primitives import PARALLEL, shape_number
from warp_examples.dem.walls.relations import COINCIDENT
from warp_examples.particles.columns import radius_of
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import Space, at_anchor, exact_position, position_near
from warp_examples.particles.store import Common, is_ghost
from warp_examples.stepping.clock import Schedule, halted

# Counting and placing must agree on every entry, so the compiler may not fuse their arithmetic in different ways.
wp.set_module_options({"enable_backward": False, "default_grid_stride": False, "fuse_fp": False})


PLANE, CYLINDER = shape_number("plane"), shape_number("cylinder")
_SAMPLES_IN_A_RADIUS, _MOST_SAMPLES = 8.0, 1024.0  # points along a long move at which the distance is taken


@wp.struct
class Nearest:
    """The point of a wall that is nearest to a particle's centre."""

    point: wp.vec3d  # [m]
    normal: wp.vec3  # towards the particles' side
    distance: wp.float64  # [m]; it is negative on the other side


@wp.func
def nearest_on_plane(space: Space, poses: wp.array2d[Pose], wall: int, position: Record, anchor: Record) -> Nearest:
    """The nearest point of a plane that stands still, in a space with no periodic axis."""
    centre = exact_position(space, position, anchor, wp.vec3i())
    normal = poses[0, wall].direction
    distance = wp.dot(centre - poses[0, wall].point, normal)
    return Nearest(centre - distance * normal, wp.vec3(normal), distance)


@wp.func
def _normal_and_distance(poses: wp.array2d[Pose], k: int, wall: int, offset: wp.vec3d) -> tuple[wp.vec3d, wp.float64]:
    """Each shape's own geometry, for a centre that is at `offset` [m] from the wall's `point`. See `Nearest`."""
    normal = poses[k, wall].direction  # These two lines are the whole answer for a plane.
    distance = wp.dot(offset, normal)
    if poses[k, wall].shape == CYLINDER:
        radial = offset - distance * normal
        from_axis = wp.length(radial)
        side = wp.sign(poses[k, wall].size[0])
        normal = radial * (-side / wp.max(from_axis, wp.float64(1.0e-30)))
        distance = poses[k, wall].size[0] - side * from_axis
    return normal, distance


@wp.func
def nearest_on_primitive(
    space: Space, poses: wp.array2d[Pose], k: int, wall: int, position: Record, anchor: Record
) -> Nearest:
    near = wp.where(poses[k, wall].shape == PLANE, space.origin, poses[k, wall].point)
    centre = position_near(space, position, anchor, near)
    normal, distance = _normal_and_distance(poses, k, wall, centre - poses[k, wall].point)
    return Nearest(centre - distance * normal, wp.vec3(normal), distance)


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
    offset = nearest.point + nearest.distance * wp.vec3d(nearest.normal) - poses[k, wall].point
    on_axis = poses[k, wall].point + wp.dot(offset, poses[k, wall].direction) * poses[k, wall].direction
    relative = path - surface_at(poses, k, wall, on_axis).velocity * dt
    if wp.length(relative) < 0.5 * radius:
        return 0.0
    samples = int(wp.min(_SAMPLES_IN_A_RADIUS * wp.length(relative) / radius, _MOST_SAMPLES))
    least = nearest.distance
    for sample in range(1, samples):
        back = wp.vec3d(relative * (float(sample) / float(samples)))
        _normal, distance = _normal_and_distance(poses, k, wall, offset - back)
        least = wp.min(least, distance)
    return radius - float(least)


@wp.func
def _closing_distance(poses: wp.array2d[Pose], wall: int, nearest: Nearest, drift: wp.vec3, time: float) -> float:
    """The most that a wall can close in, within `time` [s], on a particle that moves at `drift` [m/s]."""
    direction = wp.vec3(poses[0, wall].direction)
    relative = wp.vec3(poses[0, wall].velocity) - drift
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
        center = poses[0, wall].center
        arm = wp.length(nearest.point - center) + wp.abs(nearest.distance) + wp.length(poses[0, wall].point - center)
        speed += turn_rate * (float(arm) + (wp.length(relative) + poses[0, wall].speed_change) * time)
    return speed * time


@wp.kernel
def find_primitives(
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
    row = wp.tid()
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
        if float(nearest.distance) < own_reach + widest_gap + closing:
            place = wp.atomic_add(contact_list.sections, block, WALL, 1)
            if placing:
                entry = contact_list.segments[block].start + wp.int64(place)
                store_word(contact_list.words, entry, make_word(contact_list, row, wall, 0))


@wp.func
def primitives_coincide(model: Model, k: int, wall: int, other: int, point: wp.vec3d, radius: float) -> bool:
    """Whether two walls are one surface at `point`, which is on the first, for a particle of this `radius`."""
    tolerance = wp.float64(COINCIDENT * radius)
    shape = model.poses[k, wall].shape
    if model.poses[k, other].removed == 1 or model.poses[k, other].shape != shape:
        return False
    direction = model.poses[k, other].direction
    is_parallel = wp.length(wp.cross(direction, model.poses[k, wall].direction)) <= wp.float64(PARALLEL)
    faces_alike = is_parallel and wp.dot(direction, model.poses[k, wall].direction) >= wp.float64(0.0)
    if shape == PLANE:
        return faces_alike and wp.abs(wp.dot(point - model.poses[k, other].point, direction)) <= tolerance
    apart = model.poses[k, wall].point - model.poses[k, other].point
    sizes_differ = wp.length(model.poses[k, wall].size - model.poses[k, other].size)
    if shape == CYLINDER:
        return is_parallel and wp.length(wp.cross(apart, direction)) + sizes_differ <= tolerance
    return faces_alike and wp.length(apart) + sizes_differ <= tolerance


@wp.func
def repeats_earlier_wall(model: Model, k: int, wall: int, point: wp.vec3d, radius: float) -> bool:
    """Whether an earlier plane or cylinder is the same surface as this one, and so gives the contact at `point`."""
    for index in range(model.relations.coinciding.shape[0]):
        other = model.relations.coinciding[index]
        if other < wall and primitives_coincide(model, k, wall, other, point, radius):
            return True
    return False
