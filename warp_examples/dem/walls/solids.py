"""Boxes, spheres and cones in kernels, where a cylinder with a length is a cone. See `scene/solids.py`.

A *facet* is a part of a wall that gives a particle one contact, with an entry and a history of its own. A vessel or a
shell has one for each face, so a corner acts as separate planes do. An obstacle is convex, and is all one facet.

A `Gap` is along the wall's own axes, unless a function says otherwise.
"""

import warp as wp

from warp_examples.core import split
from warp_examples.core.split import Split, SplitVector
from warp_examples.dem.data.poses import Pose
from warp_examples.dem.scene.primitives import shape_number
from warp_examples.dem.scene.solids import BASE, FAR_SIDE, OBSTACLE, SHELL, SIDE, TOP, VESSEL

BOX, SPHERE, CONE = shape_number("box"), shape_number("sphere"), shape_number("cone")
MOST_FACETS = 6
# Where a facet's nearest point is. A shielded facet gives no contact, since another of the wall's facets is in the way.
ON_FACE, ON_EDGE, SHIELDED = range(3)


@wp.struct
class Gap:
    """The way from the nearest point of a facet to a particle's centre."""

    normal: wp.vec3
    distance: Split  # [m]; it is negative on a side that particles cannot reach
    place: int  # `ON_FACE`, `ON_EDGE` or `SHIELDED`


@wp.func
def has_facet(facets: int, facet: int) -> bool:
    return (facets >> facet) & 1 == 1


@wp.func
def _minus(first: Split, second: Split) -> Split:
    return split.tidied(split.plus(first, split.with_sign(second, -1.0)))


@wp.func
def _gap_along(apart: SplitVector, place: int) -> Gap:
    distance = split.length(apart)
    return Gap(split.rounded(apart) / wp.max(distance.high, 1.0e-30), distance, place)


@wp.func
def _gap_to_box(own: SplitVector, half: SplitVector, role: int, facets: int, facet: int) -> Gap:
    """Facet 2n is the low face along axis n, and facet 2n + 1 the high one."""
    sides = wp.sign(own.high)
    beyond = SplitVector()  # how far the centre is outside the nearer face along each axis, with the sign of `own`
    face = facet
    shallowest = float(-wp.inf)
    for axis in range(3):
        excess = _minus(split.with_sign(split.component(own, axis), sides[axis]), split.component(half, axis))
        if excess.high > 0.0:
            beyond.high[axis] = sides[axis] * excess.high
            beyond.low[axis] = sides[axis] * excess.low
        if role == OBSTACLE and excess.high > shallowest:
            shallowest = excess.high
            face = 2 * axis + wp.where(sides[axis] > 0.0, 1, 0)

    side = wp.where(face & 1 == 1, 1.0, -1.0)
    outward = wp.vec3(wp.where(face >> 1 == 0, side, 0.0), wp.where(face >> 1 == 1, side, 0.0), 0.0)
    outward.z = wp.where(face >> 1 == 2, side, 0.0)
    along = Split(wp.dot(own.high, outward), wp.dot(own.low, outward))
    height = _minus(along, Split(side * wp.dot(half.high, outward), side * wp.dot(half.low, outward)))
    place = int(ON_FACE)
    for axis in range(3):
        if axis == face >> 1:
            beyond.high[axis] = side * height.high
            beyond.low[axis] = side * height.low
        elif role != VESSEL and beyond.high[axis] != 0.0:
            # Two faces of a shell share this edge. The nearer one gives the contact, or the first of two as near.
            neighbour = 2 * axis + wp.where(sides[axis] > 0.0, 1, 0)
            gives_way = role == SHELL and has_facet(facets, neighbour) and (height.high <= 0.0 or neighbour < face)
            place = wp.max(place, wp.where(gives_way, SHIELDED, ON_EDGE))
    if place != ON_FACE:
        return _gap_along(beyond, place)
    facing = wp.where(role == VESSEL or (role == SHELL and height.high <= 0.0), -1.0, 1.0)
    return Gap(facing * outward, split.with_sign(height, facing), place)


@wp.func
def _gap_to_profile(
    radius: Split, height: Split, size: SplitVector, slant: SplitVector, role: int, facets: int, facet: int
) -> Gap:
    """A cone's gap in a plane through its axis. The normal's first two parts are along `radius` and `height` [m]."""
    half_length = split.component(size, 2)
    from_base = split.vector(
        _minus(radius, split.component(size, BASE)), split.tidied(split.plus(height, half_length)), Split()
    )
    from_top = split.vector(_minus(radius, split.component(size, TOP)), _minus(height, half_length), Split())
    outward = split.vector(split.component(slant, 1), split.with_sign(split.component(slant, 0), -1.0), Split())
    past_side = split.dot(from_base, outward)
    past_base, past_top = -from_base.high.y, from_top.high.y
    is_over_base, is_over_top = from_base.high.x <= 0.0, from_top.high.x <= 0.0

    face = facet
    if role == OBSTACLE:
        face = SIDE
        if is_over_base and past_base > wp.min(wp.max(past_side.high, past_top), 0.0):
            face = BASE
        elif is_over_top and past_top > wp.min(past_side.high, 0.0):
            face = TOP

    if face < SIDE:
        from_rim = wp.where(face == BASE, from_base, from_top)
        side = wp.where(face == BASE, -1.0, 1.0)
        past_end = split.with_sign(split.component(from_rim, 1), side)
        if role == SHELL and from_rim.high.x > 0.0:  # The side gives the contact at a rim.
            return _gap_along(from_rim, SHIELDED)
        facing = wp.where(role == VESSEL or (role == SHELL and past_end.high <= 0.0), -1.0, 1.0)
        is_behind_side = role == SHELL and facing < 0.0 and past_side.high > 0.0
        place = wp.where(is_behind_side, SHIELDED, ON_FACE)
        return Gap(wp.vec3(0.0, side * facing, 0.0), split.with_sign(past_end, facing), place)

    is_below, is_above = wp.dot(from_base.high, slant.high) < 0.0, wp.dot(from_top.high, slant.high) > 0.0
    is_behind_base = has_facet(facets, BASE) and is_over_base and (is_below or past_base > 0.0)
    is_behind_top = has_facet(facets, TOP) and is_over_top and (is_above or past_top > 0.0)
    is_shielded = role == SHELL and (is_behind_base or is_behind_top)
    is_in_obstacle = role == OBSTACLE and wp.max(past_side.high, wp.max(past_base, past_top)) <= 0.0
    if role != VESSEL and (is_below or is_above) and not is_in_obstacle:
        return _gap_along(wp.where(is_below, from_base, from_top), wp.where(is_shielded, SHIELDED, ON_EDGE))
    facing = wp.where(role == VESSEL or (role == SHELL and past_side.high <= 0.0), -1.0, 1.0)
    return Gap(facing * outward.high, split.with_sign(past_side, facing), wp.where(is_shielded, SHIELDED, ON_FACE))


@wp.func
def _gap_to_cone(own: SplitVector, size: SplitVector, slant: SplitVector, role: int, facets: int, facet: int) -> Gap:
    """A sphere that is wedged in a cone or on a rim touches a whole ring. Two opposite contacts stand in for that.

    One contact alone would change sides whenever the centre crossed the axis, and the sphere would never come to rest.
    """
    radius = split.length(split.vector(split.component(own, 0), split.component(own, 1), Split()))
    radial = wp.where(
        radius.high > 1.0e-15, wp.vec2(own.high.x, own.high.y) / wp.max(radius.high, 1.0e-15), wp.vec2(1.0, 0.0)
    )
    side = wp.where(facet == FAR_SIDE, -1.0, 1.0)
    gap = _gap_to_profile(split.with_sign(radius, side), split.component(own, 2), size, slant, role, facets, facet)
    if facet == FAR_SIDE and role == SHELL:
        far_radius = -radius.high - gap.distance.high * gap.normal.x  # of the far side's nearest point [m]
        if far_radius <= radius.high + split.ROUNDING * wp.abs(gap.distance.high):
            gap.place = SHIELDED
    gap.normal = wp.vec3(side * gap.normal.x * radial.x, side * gap.normal.x * radial.y, gap.normal.y)
    return gap


@wp.func
def gap_to_solid(poses: wp.array2d[Pose], k: int, wall: int, role: int, facet: int, own: SplitVector) -> Gap:
    """The gap between a facet and a centre that is at `own` [m], which must be tidied, if the wall had this role."""
    size, facets = poses[k, wall].size, poses[k, wall].facets
    if poses[k, wall].shape == BOX:
        return _gap_to_box(own, size, role, facets, facet)
    if poses[k, wall].shape == CONE:
        return _gap_to_cone(own, size, poses[k, wall].slant, role, facets, facet)
    gap, facing = _gap_along(own, ON_FACE), wp.where(role == VESSEL, -1.0, 1.0)
    return Gap(facing * gap.normal, split.with_sign(_minus(gap.distance, split.component(size, 0)), facing), ON_FACE)


@wp.func
def is_like_plane(poses: wp.array2d[Pose], k: int, wall: int, facet: int) -> bool:
    """Whether a facet is a flat face of a closed vessel."""
    shape = poses[k, wall].shape
    return poses[k, wall].role == VESSEL and (shape == BOX or (shape == CONE and facet < SIDE))


@wp.func
def gap_to_flat_face(poses: wp.array2d[Pose], k: int, wall: int, facet: int, offset: SplitVector) -> Gap:
    """A quicker gap for a facet that `is_like_plane`. It and `offset` [m] are along the scene's axes."""
    axes, size = poses[k, wall].axes, poses[k, wall].size
    axis, half = split.row(axes, 2), split.component(size, 2)
    if poses[k, wall].shape == BOX and facet < 4:
        axis = wp.where(facet < 2, split.row(axes, 0), split.row(axes, 1))
        half = wp.where(facet < 2, split.component(size, 0), split.component(size, 1))
    side = wp.where(facet & 1 == 1, 1.0, -1.0)
    return Gap(-side * axis.high, _minus(half, split.with_sign(split.dot(axis, offset), side)), ON_FACE)


@wp.func
def bounding_radius(poses: wp.array2d[Pose], wall: int) -> float:
    """No point of a solid is further than this from its middle [m]."""
    return wp.length(poses[0, wall].size.high)
