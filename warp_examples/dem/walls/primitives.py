"""Primitive walls in kernels. `scene/primitives.py` describes them on the host, and `solids.py` has those with ends.

A particle that may touch such a wall before the next sort has an entry for it in the contact list. A new endless shape
needs only a branch in `_normal_and_distance`. The other functions have a cautious case for any shape.
"""

import functools
from typing import NamedTuple

import warp as wp

from warp_examples.core import split
from warp_examples.core.split import Split, SplitVector
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.poses import ENDLESS, Pose, surface_at, to_scene_axes
from warp_examples.dem.scene.primitives import PARALLEL, shape_number
from warp_examples.dem.walls.relations import COINCIDENT
from warp_examples.dem.walls.solids import (
    BOX,
    MOST_FACETS,
    ON_FACE,
    Gap,
    gap_to_flat_face,
    gap_to_solid,
    has_facet,
    is_like_plane,
)
from warp_examples.particles.records import Record
from warp_examples.particles.space import Space, boxed_position, image_near

PLANE, CYLINDER = shape_number("plane"), shape_number("cylinder")
_SAMPLES_IN_A_RADIUS, _MOST_SAMPLES = 8.0, 1024.0  # points along a long move at which the distance is taken


@wp.struct
class Nearest:
    """The point of a wall that is nearest to a particle's centre."""

    point: SplitVector  # from the space's datum [m]
    normal: wp.vec3  # towards the particles' side
    distance: Split  # [m]; it is negative on the other side
    offset: SplitVector  # of the particle's centre from the wall's `point` [m]
    facet: int  # See `solids.py` for this and for `place`.
    place: int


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
    return Nearest(split.moved_back(centre, distance.high, normal), normal, distance, offset, 0, ON_FACE)


@wp.func
def facet_count(poses: wp.array2d[Pose], wall: int) -> int:
    """Each of the wall's facets has a number below this. An endless wall has the one facet 0."""
    return wp.where(poses[0, wall].facets == 1, 1, MOST_FACETS)


class Geometry(NamedTuple):
    gap_to: wp.Function
    nearest_on_facet: wp.Function
    overlap_on_the_way: wp.Function


@functools.cache
def geometry_of(*, has_solids: bool) -> Geometry:
    """Build the functions of a wall's geometry. Only a scene that has walls with ends pays for those."""

    @wp.func
    def gap_to(poses: wp.array2d[Pose], k: int, wall: int, facet: int, offset: SplitVector) -> Gap:
        """The gap to a centre that is at `offset` [m] from the wall's `point`, along the scene's axes."""
        if wp.static(has_solids):
            if is_like_plane(poses, k, wall, facet):
                return gap_to_flat_face(poses, k, wall, facet, offset)
            if poses[k, wall].role != ENDLESS:
                own = split.along_rows(poses[k, wall].axes, offset)
                gap = gap_to_solid(poses, k, wall, poses[k, wall].role, facet, own)
                return Gap(to_scene_axes(poses, k, wall, gap.normal), gap.distance, gap.place)
        normal, distance = _normal_and_distance(poses, k, wall, offset)
        return Gap(normal, distance, ON_FACE)

    @wp.func
    def nearest_on_facet(
        space: Space, poses: wp.array2d[Pose], k: int, wall: int, facet: int, position: Record, anchor: Record
    ) -> Nearest:
        centre = boxed_position(space, position, anchor)
        if poses[k, wall].shape != PLANE:
            centre = image_near(space, centre, poses[k, wall].point)
        offset = split.subtract(centre, poses[k, wall].point)
        gap = gap_to(poses, k, wall, facet, offset)
        point = split.moved_back(centre, gap.distance.high, gap.normal)
        return Nearest(point, gap.normal, gap.distance, offset, facet, gap.place)

    @wp.func
    def overlap_on_the_way(
        poses: wp.array2d[Pose], k: int, wall: int, nearest: Nearest, path: wp.vec3, dt: float, radius: float
    ) -> float:
        """The deepest overlap [m] along a particle's last move, `path` [m], which could have jumped across the wall.

        The result is 0 for a wall that cannot be jumped, and for a move too short to hide anything.
        """
        if poses[k, wall].can_be_jumped == 0:
            return 0.0
        # A round wall's velocity is taken on its axis, since spinning about that moves no surface out of the way.
        direction = poses[k, wall].direction
        on_wall = split.shifted(poses[k, wall].point, wp.dot(nearest.offset.high, direction) * direction)
        if wp.static(has_solids):
            if poses[k, wall].shape == BOX:
                on_wall = nearest.point
        relative = path - surface_at(poses, k, wall, on_wall).velocity * dt
        if wp.length(relative) < 0.5 * radius:
            return 0.0
        samples = int(wp.min(_SAMPLES_IN_A_RADIUS * wp.length(relative) / radius, _MOST_SAMPLES))
        least = nearest.distance.high
        for sample in range(1, samples):
            earlier = split.shifted(nearest.offset, relative * (-float(sample) / float(samples)))
            least = wp.min(least, gap_to(poses, k, wall, nearest.facet, earlier).distance.high)
        return radius - least

    return Geometry(gap_to, nearest_on_facet, overlap_on_the_way)


_nearest_on_any_facet = geometry_of(has_solids=True).nearest_on_facet


@wp.func
def nearest_on_primitive(
    space: Space, poses: wp.array2d[Pose], k: int, wall: int, position: Record, anchor: Record
) -> Nearest:
    """The nearest point of any primitive wall, on whichever facet."""
    best = Nearest()
    best.distance = Split(wp.inf, 0.0)
    for facet in range(facet_count(poses, wall)):
        if has_facet(poses[k, wall].facets, facet):
            nearest = _nearest_on_any_facet(space, poses, k, wall, facet, position, anchor)
            if nearest.distance.high < best.distance.high:
                best = nearest
    return best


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
