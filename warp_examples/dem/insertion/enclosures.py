"""Which closed surfaces a point is inside, on the device.

A *shell* is one closed surface, and an *enclosure* is all the shells that one wall, or one group of walls, makes. Each
shell has a random key, and a point's *signature* is the exclusive or of the keys of the shells that it is inside.
"""

import warp as wp

from warp_examples.dem.data.poses import Pose
from warp_examples.dem.insertion.open_walls import is_on_own_side
from warp_examples.particles.space import Space, periods_of

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_RAY = wp.vec3(0.5381, 0.3197, 0.7799)  # no plane or edge of a drawing is likely to lie along it
_SAME_PLACE = 1e-9  # [m]


@wp.struct
class Enclosure:
    first_wall: int  # index into `Enclosures.walls`
    end_wall: int
    first_triangle: int
    tree: wp.uint64  # the BVH of the triangles' boxes, relative to `middle`
    # The bounding box at the start of the run, cut to at most one period [m].
    middle: wp.vec3d
    half_size: wp.vec3d


@wp.struct
class Enclosures:
    enclosures: wp.array[Enclosure]
    walls: wp.array[wp.int32]
    pivots: wp.array[wp.vec3d]  # by wall, the `center` at the start [m]
    triangles: wp.array[wp.mat33d]  # rows are corners, relative to the enclosure's middle [m]
    keys: wp.array[wp.int64]  # by triangle, the key of its shell
    wanted: wp.array2d[wp.int64]  # by source and enclosure, the signature of the space that the source fills
    sides: wp.array2d[wp.int32]  # by source and wall, or empty; see `open_walls.py`


@wp.func
def _signature(table: Enclosures, enclosure: Enclosure, point: wp.vec3d) -> wp.int64:
    """Return the signature of a point, given relative to the enclosure's middle [m], by counting ray crossings."""
    signature = wp.int64(0)
    zero = wp.float64(0.0)
    if wp.max(wp.abs(point) - enclosure.half_size) > zero:
        return signature
    ray = wp.vec3d(_RAY)
    query = wp.bvh_query_ray(enclosure.tree, wp.vec3(point), _RAY)
    found = int(0)
    while wp.bvh_query_next(query, found):
        corners = table.triangles[enclosure.first_triangle + found]
        a = corners[0] - point
        b = corners[1] - point
        c = corners[2] - point
        sides = wp.vec3d(wp.dot(ray, wp.cross(a, b)), wp.dot(ray, wp.cross(b, c)), wp.dot(ray, wp.cross(c, a)))
        if wp.min(sides * wp.dot(a, wp.cross(b, c))) > zero:
            signature ^= table.keys[enclosure.first_triangle + found]
    return signature


@wp.func
def _signature_of_images(
    space: Space, table: Enclosures, enclosure: Enclosure, rotation: wp.mat33d, from_middle: wp.vec3d
) -> wp.int64:
    first = wp.vec3i()
    count = wp.vec3i(1)
    periods = wp.vec3d(periods_of(space))
    for axis in range(3):
        if space.periodic[axis] == 1:
            half = wp.dot(wp.abs(rotation[axis]), enclosure.half_size)
            first[axis] = int(wp.ceil((-half - from_middle[axis]) / periods[axis]))
            count[axis] = int(wp.floor((half - from_middle[axis]) / periods[axis])) - first[axis] + 1
    signature = wp.int64(0)
    for number in range(count.x * count.y * count.z):
        image = first + wp.vec3i(number % count.x, number // count.x % count.y, number // (count.x * count.y))
        signature ^= _signature(table, enclosure, (from_middle + wp.cw_mul(wp.vec3d(image), periods)) * rotation)
    return signature


@wp.func
def is_own_space(space: Space, poses: wp.array2d[Pose], table: Enclosures, source: int, point: wp.vec3d) -> bool:
    """Whether a source may fill this point [m]. An enclosure opens when one of its walls goes or moves off."""
    for index in range(table.enclosures.shape[0]):
        enclosure = table.enclosures[index]
        first = table.walls[enclosure.first_wall]
        rotation = poses[0, first].exact.rotation
        shift = poses[0, first].exact.center - rotation * table.pivots[first]
        is_whole = bool(True)
        for place in range(enclosure.first_wall, enclosure.end_wall):
            wall = table.walls[place]
            turned = poses[0, wall].exact.rotation - rotation
            moved = poses[0, wall].exact.center - poses[0, wall].exact.rotation * table.pivots[wall] - shift
            squared_change = wp.ddot(turned, turned) + wp.length_sq(moved)
            if poses[0, wall].removed == 1 or squared_change > wp.float64(_SAME_PLACE**2.0):
                is_whole = False
        if is_whole:
            from_middle = point - shift - rotation * enclosure.middle
            if _signature_of_images(space, table, enclosure, rotation, from_middle) != table.wanted[source, index]:
                return False
    return is_on_own_side(space, poses, table.sides, source, point)


@wp.kernel
def sign_points(
    space: Space, table: Enclosures, index: int, points: wp.array[wp.vec3d], signatures: wp.array[wp.int64]
) -> None:
    """Compute the points' signatures for one enclosure, in its starting pose."""
    enclosure = table.enclosures[index]
    unturned = wp.identity(3, wp.float64)
    signatures[wp.tid()] = _signature_of_images(space, table, enclosure, unturned, points[wp.tid()] - enclosure.middle)
