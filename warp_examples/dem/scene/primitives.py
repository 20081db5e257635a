"""Primitive walls: those that a formula describes. `walls/primitives.py` has the same shapes for kernels."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from warp_examples.core.checks import Direction, Positive, Vector
from warp_examples.core.scenery import frame_around
from warp_examples.dem.scene.drawing import DrawingLimits, Triangles, faces_between_rings
from warp_examples.dem.scene.walls import NEGLIGIBLE, Wall, are_parallel

PARALLEL = 1.0e-3
"""Surfaces whose directions differ by less than this are parallel [rad]."""
SURELY_PARALLEL = 0.5 * PARALLEL  # The host is stricter than the kernels, so that rounding hides no fold from it.
_SEGMENTS = 72  # A cylinder is drawn with this many sides.


@dataclass
class Primitive(Wall):
    """A wall that kernels know by its `point` [m], its `direction` and its `size`.

    A subclass must give `shape`, `distances` and `triangles`. The other methods have cautious defaults.
    """

    point: Vector

    @property
    def direction(self) -> Vector:
        """A unit vector that turns with the wall, or zero for a shape that is the same in every direction."""
        return 0.0, 0.0, 0.0

    @property
    def size(self) -> Vector:
        """Three numbers that only this shape's function in `walls/primitives.py` reads."""
        return 0.0, 0.0, 0.0

    @property
    def pivot(self) -> Vector:
        return self.center or self.point

    @property
    def can_be_jumped(self) -> bool:
        """Whether a fast particle could pass right through it in one step, so that steps must check for that."""
        return self.flat_normal is None

    def coincides_with(self, other: Self, tolerance: float) -> bool:
        """Whether another wall of this shape is the same surface, to within `tolerance` [m]."""
        return math.dist(self.point, other.point) + math.dist(self.size, other.size) <= tolerance

    def may_face(self, direction: Vector) -> bool:
        """Whether the wall's normal is anywhere at less than a right angle to this direction."""
        return True

    def half_spaces(self) -> list[tuple[ArrayLike, ArrayLike]]:
        """Return a point and a normal for each half-space that other walls are cut to, when they are drawn."""
        return []

    def encloses(self, direction: np.ndarray) -> bool:
        """Whether the wall's `half_spaces` close the scene on both sides in this direction."""
        return False


@dataclass
class Plane(Primitive):
    """An infinite plane through `point` [m]. Particles stay on the side that `normal` points to."""

    shape: ClassVar[str] = "plane"
    normal: Direction

    @property
    def direction(self) -> Vector:
        return self.normal

    flat_normal = direction

    def distances(self, points: np.ndarray, far_enough: float) -> np.ndarray:
        return np.asarray((points - self.point) @ np.array(self.normal))

    def triangles(self, limits: DrawingLimits) -> Triangles:
        axes, middle = frame_around(np.array(self.normal)), limits.corners.mean(axis=0)
        foot, size = middle - axes[2] * ((middle - self.point) @ axes[2]), float(np.ptp(limits.corners, axis=0).max())
        square = foot + 4 * size * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ axes[:2]
        polygon = limits.clipped(square, axes[2], 1e-9 * size)
        return Triangles(polygon, np.array([[0, k, k + 1] for k in range(1, len(polygon) - 1)], int).reshape(-1, 3))

    def why_not_periodic(self, spin: Vector, axis: int, length: float, largest_radius: float) -> str | None:
        if abs(self.normal[axis]) > NEGLIGIBLE:
            return "a plane must lie along it. Use a mesh for a baffle or a ramp"
        if not are_parallel(spin, np.eye(3)[axis]) and not are_parallel(spin, self.normal):
            return "the plane would turn across it"
        return None

    def coincides_with(self, other: Self, tolerance: float) -> bool:
        offset = abs(np.dot(np.subtract(self.point, other.point), self.normal))
        return bool(offset <= tolerance and math.dist(self.normal, other.normal) <= PARALLEL)

    def may_face(self, direction: Vector) -> bool:
        return bool(np.dot(self.normal, direction) > SURELY_PARALLEL)

    def half_spaces(self) -> list[tuple[ArrayLike, ArrayLike]]:
        return [(self.point, self.normal)]


@dataclass
class Cylinder(Primitive):
    """An infinite cylinder of `radius` [m], along `axis` through `point` [m]."""

    shape: ClassVar[str] = "cylinder"
    axis: Direction
    radius: Positive
    inside: bool = True
    """Whether the particles are inside the cylinder."""

    @property
    def direction(self) -> Vector:
        return self.axis

    @property
    def size(self) -> Vector:
        """The first number is the radius, which is negative if the particles are outside."""
        return self.radius if self.inside else -self.radius, 0.0, 0.0

    @property
    def can_be_jumped(self) -> bool:
        return not self.inside

    def distances(self, points: np.ndarray, far_enough: float) -> np.ndarray:
        from_axis = np.linalg.norm(np.cross(points - self.point, self.axis), axis=1)
        return np.asarray(self.radius - from_axis if self.inside else from_axis - self.radius)

    def _ring(self) -> np.ndarray:
        angles = np.arange(_SEGMENTS) * 2 * np.pi / _SEGMENTS
        return np.column_stack([np.cos(angles), np.sin(angles)]) @ frame_around(np.array(self.axis))[:2]

    def triangles(self, limits: DrawingLimits) -> Triangles:
        axis = np.array(self.axis)
        along = (limits.corners - self.point) @ axis
        facing, places = limits.normals @ axis, (limits.points - self.point) @ axis
        low = places[limits.is_plane & (facing > 0.99)].max(initial=along.min())
        high = places[limits.is_plane & (facing < -0.99)].min(initial=along.max())
        vertices = np.concatenate([self.point + self.radius * self._ring() + end * axis for end in (low, high)])
        return Triangles(vertices, faces_between_rings(2, _SEGMENTS), np.arange(2 * _SEGMENTS).reshape(2, -1).T[::9])

    def why_not_periodic(self, spin: Vector, axis: int, length: float, largest_radius: float) -> str | None:
        lies_along = are_parallel(self.axis, np.eye(3)[axis])
        if not lies_along and abs(self.axis[axis]) > NEGLIGIBLE:
            return "a cylinder must lie along it, or square across it"
        if not are_parallel(spin, np.eye(3)[axis]) and not are_parallel(spin, self.axis):
            return "the cylinder would turn to a slant"
        needed = 2 * self.radius + (0 if self.inside else 2 * largest_radius)
        if not lies_along and length < needed:
            return f"the period must be at least {needed:g} to keep the cylinder's images apart. Use a mesh"
        return None

    def coincides_with(self, other: Self, tolerance: float) -> bool:
        offset = np.linalg.norm(np.cross(np.subtract(self.point, other.point), self.axis))
        is_alike = self.inside == other.inside and are_parallel(self.axis, other.axis, PARALLEL)
        return bool(is_alike and offset + abs(self.radius - other.radius) <= tolerance)

    def may_face(self, direction: Vector) -> bool:
        return not are_parallel(self.axis, direction, SURELY_PARALLEL)

    def half_spaces(self) -> list[tuple[ArrayLike, ArrayLike]]:
        return [(self.point + self.radius * outward, -outward) for outward in self._ring()] if self.inside else []

    def encloses(self, direction: np.ndarray) -> bool:
        return self.inside and abs(direction @ self.axis) <= 0.1


PRIMITIVES: list[type[Primitive]] = [Plane, Cylinder]
"""Kernels know a shape by its place in this list."""


def shape_number(shape: str) -> int:
    return [kind.shape for kind in PRIMITIVES].index(shape)
