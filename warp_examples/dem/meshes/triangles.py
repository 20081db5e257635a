"""The geometry of one triangle and one point."""

import warp as wp

from warp_examples.dem.data.meshes import Triangle


@wp.func
def _from_segment(point: wp.vec3d, start: wp.vec3d, end: wp.vec3d) -> wp.vec3d:
    edge = end - start
    offset = point - start
    along = wp.dot(offset, edge)
    if along <= wp.float64(0.0):
        return offset
    if along >= wp.length_sq(edge):
        return point - end
    return offset - edge * (along / wp.length_sq(edge))


@wp.func
def height_over(triangle: Triangle, point: wp.vec3d) -> wp.float64:
    return wp.dot(point - triangle.a, triangle.normal)


@wp.func
def _inward_from(start: wp.vec3d, end: wp.vec3d, normal: wp.vec3d, point: wp.vec3d) -> wp.float64:
    return wp.dot(wp.cross(wp.normalize(end - start), point - start), normal)


@wp.func
def depth_inside(triangle: Triangle, point: wp.vec3d) -> wp.float64:
    """How far the foot of `point` is from the nearest side [m]. It is negative outside."""
    first = _inward_from(triangle.a, triangle.b, triangle.normal, point)
    second = _inward_from(triangle.b, triangle.c, triangle.normal, point)
    return wp.min(wp.min(first, second), _inward_from(triangle.c, triangle.a, triangle.normal, point))


@wp.func
def from_triangle(triangle: Triangle, point: wp.vec3d) -> wp.vec3d:
    """The vector to `point` from the nearest point of the triangle."""
    nearest = triangle.normal * height_over(triangle, point)
    least = wp.float64(wp.inf)
    start = triangle.a
    end = triangle.b
    third = triangle.c
    for _side in range(3):
        outside = wp.dot(wp.cross(end - start, point - start), triangle.normal) < wp.float64(0.0)
        if outside:
            offset = _from_segment(point, start, end)
            if wp.length_sq(offset) < least:
                nearest = offset
                least = wp.length_sq(offset)
        previous = start
        start = end
        end = third
        third = previous
    return nearest


@wp.func
def passes_through(triangle: Triangle, before: wp.vec3d, after: wp.vec3d, margin: wp.float64) -> bool:
    """Whether the straight path between two points crosses the triangle, or its plane within `margin` [m] of it."""
    height_before = height_over(triangle, before)
    height_after = height_over(triangle, after)
    if height_before * height_after >= wp.float64(0.0):
        return False
    crossing = before + (after - before) * (height_before / (height_before - height_after))
    return wp.length_sq(from_triangle(triangle, crossing)) < margin * margin
