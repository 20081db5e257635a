"""The periodic images of a particle that are near one body of meshes. An axis with no period has one image."""

import warp as wp

from warp_examples.dem.data.meshes import MeshBody, rounding_margin
from warp_examples.dem.data.poses import Pose
from warp_examples.particles.records import Record
from warp_examples.particles.space import Space, anchor_position, period_of


@wp.struct
class Nearby:
    to_middle: wp.vec3d  # from the particle's anchor to the middle of the body's box [m]
    reach: float  # [m]
    first: wp.vec3i
    count: wp.vec3i  # of images along each axis; zero for a body that has been removed


@wp.func
def images_near(space: Space, poses: wp.array2d[Pose], body: MeshBody, anchor: Record, reach: float) -> Nearby:
    nearby = Nearby()
    if poses[0, body.wall].removed == 1:
        return nearby
    nearby.reach = reach
    rotation = poses[0, body.wall].rotation
    middle = poses[0, body.wall].center + rotation * body.middle
    nearby.to_middle = middle - anchor_position(space, anchor)
    nearby.count = wp.vec3i(1)
    for axis in range(3):
        if space.periodic[axis] == 1:
            period = period_of(space, axis)
            half = wp.dot(wp.abs(wp.vec3(rotation[axis])), body.half_size) + reach + rounding_margin(body)
            first = int(wp.ceil((nearby.to_middle[axis] - wp.float64(half)) / period))
            last = int(wp.floor((nearby.to_middle[axis] + wp.float64(half)) / period))
            nearby.first[axis] = first
            nearby.count[axis] = last - first + 1
    return nearby


@wp.func
def image_in_body(
    space: Space, poses: wp.array2d[Pose], body: MeshBody, nearby: Nearby, number: int
) -> tuple[wp.vec3i, wp.vec3d]:
    """One of the nearby images, and where it is in the body's frame, from the middle of its box [m]."""
    count = nearby.count
    image = nearby.first
    if number > 0:
        image += wp.vec3i(number % count.x, number // count.x % count.y, number // (count.x * count.y))
    shift = wp.cw_mul(wp.vec3d(image), wp.vec3d(period_of(space, 0), period_of(space, 1), period_of(space, 2)))
    return image, (shift - nearby.to_middle) * poses[0, body.wall].rotation
