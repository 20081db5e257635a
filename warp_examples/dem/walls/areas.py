"""The area that the other walls leave a plane, on the device. A servo's force is its stress times this area.

In the plane, each other plane, each side of a box and each end of a period is a *border*: a line with the particles on
one side. A round wall is a circle, since its axis must be square to the plane. The area is that of the polygon within
the borders, cut to the smallest circle of a vessel, less what obstacles take. Each edge of a polygon adds the triangle
that it makes with a centre, so the edges need no order.

A vessel that the plane does not cross counts only if the area would be unbounded without it. That is a lid which is
still above the rim.
"""

import numpy as np
import warp as wp

from warp_examples.core import launching, split
from warp_examples.dem.data.poses import ENDLESS, MESH, Pose, WallState
from warp_examples.dem.scene.primitives import PARALLEL
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.solids import BASE, OBSTACLE, TOP
from warp_examples.dem.walls.primitives import CYLINDER, PLANE
from warp_examples.dem.walls.servo import is_choosing
from warp_examples.dem.walls.solids import BOX, CONE, MOST_FACETS, SPHERE, has_facet
from warp_examples.stepping.clock import Schedule, report_fault
from warp_examples.stepping.faults import NO_AREA

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

UNBOUNDED, UNDEFINED = -1.0, -2.0  # in place of an area
_FAR = 1.0e30
_SAME_DIRECTION = 1.0e-6  # [rad]
_MORE_BORDERS = 6 + 6  # for the periods, and for one obstacle or the square around one circle


@wp.struct
class Sections:
    """What the areas need beside the poses."""

    periods: wp.vec3  # [m]; 0 along an axis that is not periodic
    is_vessel: wp.array[wp.int32]  # by wall: whether the particles are inside it
    borders: wp.array2d[wp.vec3]  # by wall, working memory: a unit normal n and an offset c [m], for n · x ≥ c


@wp.func
def _add_border(borders: wp.array[wp.vec3], count: int, axes: wp.mat33, normal: wp.vec3, offset: float) -> int:
    """Add the half-space normal · x ≥ offset [m], unless it is parallel to the plane. Return the new count."""
    own = axes * normal
    across = wp.length(wp.vec2(own.x, own.y))
    if across <= _SAME_DIRECTION:
        return count
    borders[count] = wp.vec3(own.x, own.y, offset) / across
    return count + 1


@wp.func
def _sector(height: float, start: float, end: float, radius: float) -> float:
    """The signed area of a circle's sector, between two places along a line at `height` from its centre [m²]."""
    if end <= start or height == 0.0:
        return 0.0
    return 0.5 * radius * radius * (wp.atan(end / height) - wp.atan(start / height))


@wp.func
def _area_within(borders: wp.array[wp.vec3], count: int, radius: float) -> float:
    """The area within the borders, and within `radius` [m] of the origin unless that is `_FAR`. Or `UNBOUNDED`."""
    area = float(0.0)
    for index in range(count):
        border = borders[index]
        start, end = float(-_FAR), float(_FAR)
        for other_index in range(count):
            other = borders[other_index]
            cosine, rate = other.x * border.x + other.y * border.y, other.x * border.y - other.y * border.x
            if rate > _SAME_DIRECTION:
                start = wp.max(start, (other.z - cosine * border.z) / rate)
            elif rate < -_SAME_DIRECTION:
                end = wp.min(end, (other.z - cosine * border.z) / rate)
            elif cosine < 0.0 and other.z + border.z >= 0.0:
                return 0.0
            elif cosine > 0.0 and (other.z > border.z or (other.z == border.z and other_index < index)):
                start = _FAR
        if end <= start:
            continue
        if start == -_FAR or end == _FAR:
            return UNBOUNDED
        chord = wp.where(radius == _FAR, _FAR, wp.sqrt(wp.max(radius * radius - border.z * border.z, 0.0)))
        area -= 0.5 * border.z * wp.max(wp.min(end, chord) - wp.max(start, -chord), 0.0)
        area += _sector(-border.z, start, wp.min(end, -chord), radius)
        area += _sector(-border.z, wp.max(start, chord), end, radius)
    return wp.where(count == 0, UNBOUNDED, wp.max(area, 0.0))


@wp.func
def _middle_of(poses: wp.array2d[Pose], plane: int, wall: int) -> wp.vec3:
    """Another wall's `point`, from the plane's [m]."""
    return split.rounded_difference(poses[0, wall].point, poses[0, plane].point)


@wp.func
def _is_crossed(poses: wp.array2d[Pose], plane: int, wall: int) -> bool:
    """Whether the plane cuts a wall that is no plane. One that only stands on the plane counts."""
    normal, size = poses[0, wall].axes.high * poses[0, plane].direction, poses[0, wall].size.high
    height = -wp.dot(_middle_of(poses, plane, wall), poses[0, plane].direction)
    across = wp.length(wp.vec2(normal.x, normal.y))
    high = wp.abs(size.x)
    low = -high
    if poses[0, wall].shape == CYLINDER and wp.abs(normal.z) > PARALLEL:
        return True
    if poses[0, wall].shape == BOX:
        high = wp.dot(wp.abs(normal), size)
        low = -high
    elif poses[0, wall].shape == CONE:
        high = wp.max(size[BASE] * across - size.z * normal.z, size[TOP] * across + size.z * normal.z)
        low = wp.min(-size[BASE] * across - size.z * normal.z, -size[TOP] * across + size.z * normal.z)
    return low - split.ROUNDING * (high - low) <= height and height < high - split.ROUNDING * (high - low)


@wp.func
def _radius_at(poses: wp.array2d[Pose], plane: int, wall: int) -> float:
    """The radius of a round wall where the plane cuts it, or at its nearer end [m]. Or `UNDEFINED`."""
    size, middle = poses[0, wall].size.high, _middle_of(poses, plane, wall)
    shape, direction = poses[0, wall].shape, poses[0, wall].direction
    height = -wp.dot(middle, poses[0, plane].direction)
    if shape == SPHERE:
        return wp.sqrt(wp.max(size.x * size.x - height * height, 0.0))
    if wp.length(wp.cross(direction, poses[0, plane].direction)) > PARALLEL or (shape != CYLINDER and shape != CONE):
        return UNDEFINED
    if shape == CYLINDER:
        return wp.abs(size.x)
    along = wp.clamp(height * wp.dot(direction, poses[0, plane].direction) / size.z, -1.0, 1.0)
    return wp.lerp(size[BASE], size[TOP], 0.5 + 0.5 * along)


@wp.func
def _area_about(
    sections: Sections, poses: wp.array2d[Pose], plane: int, inner: int, radius: float, with_uncrossed: bool
) -> float:
    """The area within the borders, and within the box or the circle of the wall `inner`, if that is not the plane."""
    borders, axes, normal = sections.borders[plane], poses[0, plane].axes.high, poses[0, plane].direction
    origin = _middle_of(poses, plane, inner)
    origin -= wp.dot(origin, normal) * normal
    count = int(0)
    period_middle = origin  # A wall repeats, so the period may be taken about it.
    for wall in range(poses.shape[1]):
        if wall == plane or poses[0, wall].removed == 1:
            continue
        middle = _middle_of(poses, plane, wall) - origin
        if poses[0, wall].shape == PLANE:
            count = _add_border(
                borders, count, axes, poses[0, wall].direction, wp.dot(poses[0, wall].direction, middle)
            )
        elif poses[0, wall].shape == BOX:
            bounds = sections.is_vessel[wall] == 1 and (with_uncrossed or _is_crossed(poses, plane, wall))
            if bounds and inner == plane:
                period_middle = middle + origin
            for face in range(MOST_FACETS):
                if (wall == inner and not bounds) or (bounds and has_facet(poses[0, wall].facets, face)):
                    inward = poses[0, wall].axes.high[face >> 1] * wp.where(face & 1 == 1, -1.0, 1.0)
                    offset = wp.dot(inward, middle) - poses[0, wall].size.high[face >> 1]
                    count = _add_border(borders, count, axes, inward, offset)
    for face in range(6):
        inward = wp.vec3()
        inward[face >> 1] = wp.where(face & 1 == 1, -1.0, 1.0)
        if sections.periods[face >> 1] > 0.0:
            offset = wp.dot(inward, period_middle - origin) - 0.5 * sections.periods[face >> 1]
            count = _add_border(borders, count, axes, inward, offset)
        if radius != _FAR:
            count = _add_border(borders, count, wp.identity(3, float), inward, -2.0 * radius)
    return _area_within(borders, count, radius)


@wp.func
def _area_left(sections: Sections, poses: wp.array2d[Pose], plane: int, with_uncrossed: bool) -> float:
    area = _area_about(sections, poses, plane, plane, _FAR, with_uncrossed)
    taken = float(0.0)
    for wall in range(poses.shape[1]):
        shape, is_vessel = poses[0, wall].shape, sections.is_vessel[wall] == 1
        if shape == PLANE or (shape == BOX and is_vessel) or poses[0, wall].removed == 1:
            continue
        if shape == MESH or not (_is_crossed(poses, plane, wall) or (with_uncrossed and is_vessel)):
            continue
        radius = wp.where(shape == BOX, _FAR, _radius_at(poses, plane, wall))
        if radius == UNDEFINED:
            return UNDEFINED
        within = _area_about(sections, poses, plane, wall, radius, with_uncrossed)
        if is_vessel:
            area = wp.where(area == UNBOUNDED, within, wp.min(area, within))
        elif poses[0, wall].role == OBSTACLE or poses[0, wall].role == ENDLESS:
            taken += within
    return wp.where(area == UNBOUNDED, UNBOUNDED, wp.max(area - taken, 0.0))


@wp.func
def _area_of(sections: Sections, poses: wp.array2d[Pose], plane: int) -> float:
    area = float(UNBOUNDED)
    attempt = int(0)
    while area == UNBOUNDED and attempt < 2:
        area = _area_left(sections, poses, plane, attempt == 1)
        attempt += 1
    return area


@wp.kernel
def measure_areas(
    schedule: Schedule,
    sections: Sections,
    poses: wp.array2d[Pose],
    states: wp.array[WallState],
    asked: int,
    answer: wp.array[float],
) -> None:
    """Set the force of each servo that holds a stress and is about to choose its speed. Or answer for one wall."""
    wall = wp.tid()
    stress = states[wall].stage.servo_stress
    is_due = asked < 0 and stress > wp.float64(0.0) and is_choosing(schedule, states[wall])
    if wall != asked and (not is_due or poses[0, wall].removed == 1):
        return
    area = _area_of(sections, poses, wall)
    if wall == asked:
        answer[0] = area
    elif area > 0.0:
        facing = wp.dot(poses[0, wall].servo_direction, poses[0, wall].direction)
        states[wall].stage.servo_force = stress * wp.float64(area * facing)
    else:
        report_fault(schedule, NO_AREA, wp.uint32(0), wall)


class WallAreas:
    def __init__(self, scene: ResolvedScene, schedule: Schedule, poses: wp.array, states: wp.array) -> None:
        device, sections = poses.device, Sections()
        sections.periods = wp.vec3(*(period[1] - period[0] if period else 0.0 for period in scene.periodic))
        is_vessel = np.array([getattr(wall, "inside", False) for wall in scene.walls], np.int32)
        sections.is_vessel = wp.array(is_vessel, dtype=wp.int32, device=device)
        borders = len(scene.planes) + MOST_FACETS * sum(wall.shape == "box" for wall in scene.walls) + _MORE_BORDERS
        sections.borders = wp.empty((len(scene.walls), borders), wp.vec3, device=device)
        self._inputs, self._answer = [schedule, sections, poses, states], wp.zeros(1, float, device=device)
        self._walls = len(scene.walls)

    def launch_servo_forces(self) -> None:
        launching.launch(measure_areas, self._walls, [*self._inputs, -1, self._answer])

    def area_of(self, plane: int) -> float | None:
        """The area of a plane in its present pose [m²], or None if that is unbounded, undefined or empty."""
        launching.launch(measure_areas, self._walls, [*self._inputs, plane, self._answer])
        area = float(self._answer.numpy()[0])
        return area if area > 0 else None
