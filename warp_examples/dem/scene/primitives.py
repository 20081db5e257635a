"""Primitive walls: those that a formula describes. `walls/primitives.py` has the same shapes for kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from warp_examples.core.checks import Amount, Direction, OneOf, Positive, PositiveAmount, Vector, as_list, checked
from warp_examples.core.scenery import frame_around
from warp_examples.dem.scene.drawing import DrawingLimits, Triangles, faces_between_rings
from warp_examples.dem.scene.mass import Moments
from warp_examples.dem.scene.rotation import Rotation
from warp_examples.dem.scene.solids import (
    BOX_FACES,
    ENDS,
    OBSTACLE,
    SEGMENTS,
    VESSEL,
    Ball,
    Cuboid,
    Frustum,
    Solid,
    circle,
)
from warp_examples.dem.scene.supports import Support
from warp_examples.dem.scene.walls import NEGLIGIBLE, Wall, are_parallel
from warp_examples.errors import InputError

PARALLEL = 1.0e-3
"""Surfaces whose directions differ by less than this are parallel [rad]."""
SURELY_PARALLEL = 0.5 * PARALLEL  # The host is stricter than the kernels, so that rounding hides no fold from it.


@dataclass(frozen=True)
class _Faces:
    """The check of a list of faces, by name."""

    known: tuple[str, ...]

    def __call__(self, name: str, value: Any) -> tuple[str, ...]:
        given = [OneOf(self.known, "faces")(name, face) for face in as_list(value)]
        return tuple(face for face in self.known if face in given)


def _sides(name: str, value: Any) -> Vector:
    x, y, z = (checked(f"each of {name}", side, PositiveAmount) for side in checked(name, value, Vector))
    return x, y, z


@dataclass
class Primitive(Wall):
    """A wall that kernels know by its `point` [m], its `direction` and its `dimensions`.

    A subclass must give `shape`, and either a `solid` or else `distances` and `triangles`. The other methods have
    cautious defaults.
    """

    point: Vector

    @property
    def solid(self) -> Solid | None:
        """The geometry of a wall that has ends, or None for an endless one."""
        return None

    @property
    def direction(self) -> Vector:
        """A unit vector that turns with the wall, or zero for a shape that is the same in every direction."""
        return 0.0, 0.0, 0.0

    @property
    def dimensions(self) -> Vector:
        """Three numbers that only this shape's function in `walls/primitives.py` reads."""
        return solid.size if (solid := self.solid) else (0.0, 0.0, 0.0)

    @property
    def origin(self) -> Vector:
        return self.point

    @property
    def can_be_jumped(self) -> bool:
        """Whether a fast particle could pass right through it in one step, so that steps must check for that."""
        return solid.role != VESSEL if (solid := self.solid) else self.flat_normal is None

    def distances(self, points: np.ndarray, far_enough: float) -> np.ndarray:
        assert self.solid is not None
        return self.solid.distances(points)

    def triangles(self, limits: DrawingLimits) -> Triangles:
        assert self.solid is not None
        return self.solid.triangles()

    def volume_moments(self) -> Moments | None:
        return solid.volume_moments() if (solid := self.solid) and solid.role == OBSTACLE else None

    def area_moments(self) -> Moments | None:
        return solid.area_moments() if (solid := self.solid) else None

    def supports(self) -> list[Support]:
        return solid.supports() if (solid := self.solid) else []

    def why_not_periodic(self, spin: Vector, axis: int, length: float, largest_radius: float) -> str | None:
        if solid := self.solid:
            return solid.why_not_periodic(spin, axis, length, largest_radius)
        return super().why_not_periodic(spin, axis, length, largest_radius)

    def coincides_with(self, other: Self, tolerance: float) -> bool:
        """Whether another wall of this shape is the same surface, to within `tolerance` [m]."""
        return math.dist(self.point, other.point) + math.dist(self.dimensions, other.dimensions) <= tolerance

    def may_face(self, direction: Vector) -> bool:
        """Whether the wall's normal is anywhere at less than a right angle to this direction."""
        return True

    def half_spaces(self) -> list[tuple[ArrayLike, ArrayLike]]:
        """Return a point and a normal for each half-space that other walls are cut to, when they are drawn."""
        return list(solid.half_spaces()) if (solid := self.solid) else []

    def encloses(self, direction: np.ndarray) -> bool:
        """Whether the wall's `half_spaces` close the scene on both sides in this direction."""
        return self.solid is not None and self.solid.role == VESSEL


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


def _frustum(wall: "Cylinder | Cone", length: float, top_radius: float) -> Frustum:
    axis, ends = np.array(wall.axis), tuple(map(ENDS.index, wall.open))
    size = wall.radius, top_radius, length / 2
    return Frustum(wall.point + length / 2 * axis, frame_around(axis), size, wall.inside, ends)


@dataclass
class Cylinder(Primitive):
    """A cylinder of `radius` [m], along `axis` through `point` [m]. Without a `length` it is infinite."""

    shape: ClassVar[str] = "cylinder"
    axis: Direction
    radius: Positive
    inside: bool = True
    """Whether the particles are inside the cylinder."""
    length: PositiveAmount | None = None
    """The distance from its base, at `point`, to its top [m]."""
    open: Annotated[Sequence[str], _Faces(ENDS)] = ()
    """The ends that have no cap."""

    def _check_together(self) -> None:
        if self.open and self.length is None:
            raise InputError("open needs a length, since an infinite cylinder has no ends")
        super()._check_together()

    @property
    def solid(self) -> Solid | None:
        return _frustum(self, self.length, self.radius) if self.length else None

    @property
    def direction(self) -> Vector:
        return self.axis

    @property
    def dimensions(self) -> Vector:
        """Without a length, the first number is the radius, which is negative if the particles are outside."""
        return super().dimensions if self.length else (self.radius if self.inside else -self.radius, 0.0, 0.0)

    @property
    def can_be_jumped(self) -> bool:
        return not self.inside or bool(self.open)

    def distances(self, points: np.ndarray, far_enough: float) -> np.ndarray:
        if self.length:
            return super().distances(points, far_enough)
        from_axis = np.linalg.norm(np.cross(points - self.point, self.axis), axis=1)
        return np.asarray(self.radius - from_axis if self.inside else from_axis - self.radius)

    def _ring(self) -> np.ndarray:
        return np.asarray(circle() @ frame_around(np.array(self.axis))[:2])

    def triangles(self, limits: DrawingLimits) -> Triangles:
        if self.length:
            return super().triangles(limits)
        axis = np.array(self.axis)
        along = (limits.corners - self.point) @ axis
        facing, places = limits.normals @ axis, (limits.points - self.point) @ axis
        low = places[limits.is_plane & (facing > 0.99)].max(initial=along.min())
        high = places[limits.is_plane & (facing < -0.99)].min(initial=along.max())
        vertices = np.concatenate([self.point + self.radius * self._ring() + end * axis for end in (low, high)])
        return Triangles(vertices, faces_between_rings(2, SEGMENTS), np.arange(2 * SEGMENTS).reshape(2, -1).T[::9])

    def why_not_periodic(self, spin: Vector, axis: int, length: float, largest_radius: float) -> str | None:
        if self.length:
            return super().why_not_periodic(spin, axis, length, largest_radius)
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
        return bool(self.length) or not are_parallel(self.axis, direction, SURELY_PARALLEL)

    def half_spaces(self) -> list[tuple[ArrayLike, ArrayLike]]:
        if self.length:
            return super().half_spaces()
        return [(self.point + self.radius * outward, -outward) for outward in self._ring()] if self.inside else []

    def encloses(self, direction: np.ndarray) -> bool:
        return super().encloses(direction) if self.length else self.inside and abs(direction @ self.axis) <= 0.1


@dataclass
class Cone(Primitive):
    """A cone whose base, of `radius` [m], is at `point` [m]. Its top is `length` [m] along `axis` from there."""

    shape: ClassVar[str] = "cone"
    axis: Direction
    radius: Amount
    length: PositiveAmount
    top_radius: Amount = 0.0
    """[m]; either radius may be 0, for a tip."""
    inside: bool = True
    """Whether the particles are inside the cone."""
    open: Annotated[Sequence[str], _Faces(ENDS)] = ()
    """The ends that have no cap."""

    def _check_together(self) -> None:
        if not self.radius and not self.top_radius:
            raise InputError("radius and top_radius cannot both be 0")
        for end, key in zip(ENDS, ("radius", "top_radius"), strict=True):
            if end in self.open and not getattr(self, key):
                raise InputError(f"open names the {end}, which is a tip; give it a {key} above 0")
        super()._check_together()

    @property
    def direction(self) -> Vector:
        return self.axis

    @property
    def solid(self) -> Solid:
        return _frustum(self, self.length, self.top_radius)


@dataclass
class BoxWall(Primitive):
    """A box whose middle is at `point` [m], and whose sides along x, y and z are `size` [m]."""

    shape: ClassVar[str] = "box"
    size: Annotated[tuple[float, float, float], _sides]
    inside: bool = True
    """Whether the particles are inside the box."""
    open: Annotated[Sequence[str], _Faces(BOX_FACES)] = ()
    """The faces that are left out, by their names before `rotate`."""
    rotate: Rotation | None = None
    """A turn about `point`."""

    def _check_together(self) -> None:
        if len(self.open) == len(BOX_FACES):
            raise InputError("open names all six faces, which leaves no wall")
        super()._check_together()

    @property
    def solid(self) -> Solid:
        axes, (x, y, z) = self.rotate.matrix.T if self.rotate else np.eye(3), self.size
        faces = tuple(map(BOX_FACES.index, self.open))
        return Cuboid(np.array(self.point), axes, (x / 2, y / 2, z / 2), self.inside, faces)


@dataclass
class SphereWall(Primitive):
    """A sphere of `radius` [m] about `point` [m]."""

    shape: ClassVar[str] = "sphere"
    radius: PositiveAmount
    inside: bool = True
    """Whether the particles are inside the sphere."""

    @property
    def solid(self) -> Solid:
        return Ball(np.array(self.point), np.eye(3), (self.radius, 0.0, 0.0), self.inside)

    @property
    def curvature(self) -> float:
        """A ball that is a body meets particles as a particle does."""
        return 1 / self.radius if self.body and not self.inside else 0.0


PRIMITIVES: list[type[Primitive]] = [Plane, Cylinder, BoxWall, SphereWall, Cone]
"""Kernels know a shape by its place in this list."""


def shape_number(shape: str) -> int:
    return [kind.shape for kind in PRIMITIVES].index(shape)
