"""The geometry of the primitive walls that have ends: boxes, spheres, cones and cylinders with a length.

Each is a convex *solid*, and takes one of three *roles*. A closed vessel has particles only inside, and each of its
faces acts as an endless wall would. An obstacle has them only outside. A solid with an open face is a thin *shell*,
which particles may touch from either side. `walls/solids.py` has the same shapes for kernels.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from warp_examples.core.checks import Vector
from warp_examples.dem.scene.drawing import Triangles, faces_between_rings
from warp_examples.dem.scene.mass import Moments, surface_moments
from warp_examples.dem.scene.supports import Support
from warp_examples.dem.scene.walls import NEGLIGIBLE, are_parallel

VESSEL, OBSTACLE, SHELL = range(3)
BOX_FACES = ("x low", "x high", "y low", "y high", "z low", "z high")
ENDS = ("base", "top")
BASE, TOP, SIDE, FAR_SIDE = range(4)
"""The facets of a cone. A sphere that is wedged in it also touches the side that lies across the axis."""
SEGMENTS = 72  # A round wall is drawn with this many sides.


def circle(segments: int = SEGMENTS) -> np.ndarray:
    """Points around the unit circle, of shape (segments, 2)."""
    angles = np.arange(segments) * 2 * np.pi / segments
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _revolved(profile: np.ndarray, segments: int = SEGMENTS) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and the outward faces that rows of radius and height sweep out, from the bottom up."""
    rings = [np.column_stack([radius * circle(segments), np.full(segments, height)]) for radius, height in profile]
    numbers = np.arange(len(profile) * segments).reshape(-1, segments)
    numbers[profile[:, 0] == 0] = numbers[profile[:, 0] == 0, :1]  # A ring on the axis is one vertex.
    faces = numbers.ravel()[faces_between_rings(len(profile), segments)]
    return np.concatenate(rings), faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]


@dataclass(frozen=True, eq=False)
class Solid(ABC):
    """Its *own* coordinates are measured from `middle` [m], along the rows of `axes`."""

    shape: ClassVar[str]
    middle: np.ndarray
    axes: np.ndarray
    size: Vector
    """Three lengths [m], which each shape defines."""
    inside: bool
    open_faces: tuple[int, ...] = ()

    @property
    def role(self) -> int:
        return SHELL if self.open_faces else VESSEL if self.inside else OBSTACLE

    @property
    def facets(self) -> list[int]:
        """The numbers of the contacts that one particle can have with it. An obstacle is convex, so it gives one."""
        return [0] if self.role == OBSTACLE else [face for face in self._faces if face not in self.open_faces]

    @property
    def slant(self) -> Vector:
        """The radial and the axial part of a unit vector along a cone's side."""
        return 0.0, 0.0, 0.0

    @property
    def has_folds(self) -> bool:
        """Whether two of its facets can push a particle the same way, as two rims can, or a cone's side and its cap."""
        return self.role == SHELL or (self.role == VESSEL and self.slant[0] != 0)

    def own(self, points: np.ndarray) -> np.ndarray:
        return np.asarray((points - self.middle) @ self.axes.T)

    def holds(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is in the solid, with its open faces taken as closed."""
        return np.asarray(self._depths(self.own(points)).min(axis=1) >= 0)

    def is_past_opening(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is beyond the plane of an open face."""
        return np.asarray((self._depths(self.own(points))[:, list(self.open_faces)] < 0).any(axis=1))

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Each point's distance to the wall [m]. It is negative on a side that particles cannot reach."""
        own = self.own(points)
        depth = self._depths(own).min(axis=1)
        if self.role == VESSEL:
            return np.asarray(depth)
        nearest = np.delete(self._face_distances(own), self.open_faces, axis=1).min(axis=1)
        return np.asarray(nearest if self.role == SHELL else np.where(depth > 0, -nearest, nearest))

    def triangles(self) -> Triangles:
        vertices, faces, marks = self._own_triangles()
        return Triangles(self.middle + vertices @ self.axes, faces, marks)

    def volume_moments(self) -> Moments:
        volume, height, variances = self._own_moments()
        return Moments(volume, self.middle + height * self.axes[2], self.axes.T @ np.diag(variances) @ self.axes)

    def area_moments(self) -> Moments:
        vertices, faces, _marks = self.triangles()
        return surface_moments(vertices[faces])

    def half_spaces(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """A point and the inward normal of each triangle of a closed vessel."""
        if self.role != VESSEL:
            return []
        vertices, faces, _marks = self.triangles()
        a, b, c = vertices[faces].transpose(1, 0, 2)
        normals = np.cross(c - a, b - a)
        return list(zip(a, normals / np.linalg.norm(normals, axis=1, keepdims=True), strict=True))

    def why_not_periodic(self, spin: Vector, axis: int, length: float, largest_radius: float) -> str | None:
        along = np.eye(3)[axis]
        keeps_its_span = are_parallel(spin, along) or self._is_round_about(spin)
        half = max(self.reach(along), self.reach(-along)) if keeps_its_span else self.bounding_radius
        ends = self._ends_along(along) if keeps_its_span else None
        has_no_ends = ends is not None and (self.role == OBSTACLE or set(ends) <= set(self.open_faces))
        if has_no_ends and 2 * half >= length * (1 - NEGLIGIBLE):
            return None  # The wall joins its own images, and so is endless.
        needed = 2 * half + (0 if self.role == VESSEL else 2 * largest_radius)
        if length < needed * (1 - NEGLIGIBLE):
            return f"the period must be at least {needed:g} to keep the wall's images apart. Use a mesh"
        return None

    # What differs from shape to shape

    @property
    @abstractmethod
    def _faces(self) -> list[int]: ...

    @property
    @abstractmethod
    def bounding_radius(self) -> float:
        """The distance from `middle` to the furthest point [m]."""

    @abstractmethod
    def reach(self, direction: np.ndarray) -> float:
        """How far the solid extends from `middle` in a unit direction [m]."""

    @abstractmethod
    def _depths(self, own: np.ndarray) -> np.ndarray:
        """By point and face, how far the point is on the inner side of that face's endless surface [m]."""

    @abstractmethod
    def _face_distances(self, own: np.ndarray) -> np.ndarray:
        """By point and face, the distance to that face itself [m]."""

    @abstractmethod
    def _own_triangles(self) -> Triangles: ...

    @abstractmethod
    def _own_moments(self) -> tuple[float, float, np.ndarray]:
        """The volume [m³], its centroid's last own coordinate [m], and its variance along each own axis [m²]."""

    @abstractmethod
    def supports(self) -> list[Support]: ...

    def _is_round_about(self, spin: Vector) -> bool:
        return False

    def _ends_along(self, direction: np.ndarray) -> tuple[int, int] | None:
        """The two faces that cut it off, if it is a prism along this direction."""
        return None


class Cuboid(Solid):
    """`size` is half of each side."""

    shape = "box"

    @property
    def _faces(self) -> list[int]:
        return list(range(len(BOX_FACES)))

    @property
    def bounding_radius(self) -> float:
        return math.hypot(*self.size)

    def reach(self, direction: np.ndarray) -> float:
        return float(np.abs(self.axes @ direction) @ self.size)

    def _depths(self, own: np.ndarray) -> np.ndarray:
        return np.stack([self.size + own, self.size - own], axis=2).reshape(-1, 6)

    def _face_distances(self, own: np.ndarray) -> np.ndarray:
        beyond = np.maximum(np.abs(own) - self.size, 0) ** 2
        aside = np.roll(beyond, 1, axis=1) + np.roll(beyond, 2, axis=1)
        return np.asarray(np.sqrt(self._depths(own) ** 2 + np.repeat(aside, 2, axis=1)))

    def _own_triangles(self) -> Triangles:
        squares = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
        faces = np.delete(squares, self.open_faces, axis=0)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
        return Triangles(np.array(list(product((-1, 1), repeat=3))) * self.size, faces)

    def _own_moments(self) -> tuple[float, float, np.ndarray]:
        return 8 * math.prod(self.size), 0.0, np.square(self.size) / 3

    def supports(self) -> list[Support]:
        vertices, faces, _marks = self.triangles()
        return [Support(corner) for corner in vertices[np.unique(faces)]]

    def _ends_along(self, direction: np.ndarray) -> tuple[int, int] | None:
        return next(((2 * n, 2 * n + 1) for n, axis in enumerate(self.axes) if are_parallel(axis, direction)), None)


class Ball(Solid):
    """The first number of `size` is the radius."""

    shape = "sphere"

    @property
    def _faces(self) -> list[int]:
        return [0]

    @property
    def bounding_radius(self) -> float:
        return self.size[0]

    def reach(self, direction: np.ndarray) -> float:
        return self.size[0]

    def _depths(self, own: np.ndarray) -> np.ndarray:
        return np.asarray(self.size[0] - np.linalg.norm(own, axis=1, keepdims=True))

    def _face_distances(self, own: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(self._depths(own)))

    def _own_triangles(self) -> Triangles:
        segments, angles = SEGMENTS // 2, np.linspace(0, np.pi, SEGMENTS // 4 + 1)
        profile = self.size[0] * np.column_stack([np.sin(angles).round(15), -np.cos(angles)])
        vertices, faces = _revolved(profile, segments)
        meridians = np.arange(0, len(vertices) - segments, segments // 4)
        return Triangles(vertices, faces, np.column_stack([meridians, meridians + segments]))

    def _own_moments(self) -> tuple[float, float, np.ndarray]:
        return 4 / 3 * math.pi * self.size[0] ** 3, 0.0, np.full(3, self.size[0] ** 2 / 5)

    def area_moments(self) -> Moments:
        return Moments(4 * math.pi * self.size[0] ** 2, self.middle, np.eye(3) * self.size[0] ** 2 / 3)

    def supports(self) -> list[Support]:
        return [Support(self.middle, self.size[0])]

    def _is_round_about(self, spin: Vector) -> bool:
        return True


class Frustum(Solid):
    """A cone or a cylinder about the last of `axes`. `size` is the base's radius, the top's, and half the length."""

    shape = "cone"

    @property
    def _faces(self) -> list[int]:
        return [*(end for end in (BASE, TOP) if self.size[end] > 0), SIDE, FAR_SIDE]

    @property
    def _rims(self) -> np.ndarray:
        """The radius and the height of the base's rim, and of the top's [m]."""
        return np.array([[self.size[BASE], -self.size[2]], [self.size[TOP], self.size[2]]])

    @property
    def slant(self) -> Vector:
        radial, axial = self._rims[TOP] - self._rims[BASE]
        return radial / math.hypot(radial, axial), axial / math.hypot(radial, axial), 0.0

    @property
    def bounding_radius(self) -> float:
        return math.hypot(max(self.size[:2]), self.size[2])

    def reach(self, direction: np.ndarray) -> float:
        x, y, z = self.axes @ direction
        return float((self._rims @ (math.hypot(x, y), z)).max())

    def _depths(self, own: np.ndarray) -> np.ndarray:
        radial, height = np.hypot(own[:, 0], own[:, 1]), own[:, 2] + self.size[2]
        from_side = (self.size[BASE] - radial) * self.slant[1] + height * self.slant[0]
        return np.column_stack([height, 2 * self.size[2] - height, from_side])

    def _face_distances(self, own: np.ndarray) -> np.ndarray:
        flat, (base, top) = np.column_stack([np.hypot(own[:, 0], own[:, 1]), own[:, 2]]), self._rims
        from_ends = [
            np.hypot(np.maximum(flat[:, 0] - radius, 0), flat[:, 1] - height) for radius, height in (base, top)
        ]
        along = np.clip((flat - base) @ self.slant[:2], 0, math.dist(base, top))
        return np.column_stack([*from_ends, np.linalg.norm(flat - base - np.outer(along, self.slant[:2]), axis=1)])

    def _own_triangles(self) -> Triangles:
        caps = [
            [(0.0, rim[1])] * (rim[0] > 0 and end not in self.open_faces) for end, rim in enumerate(self._rims.tolist())
        ]
        vertices, faces = _revolved(np.array([*caps[BASE], *self._rims, *caps[TOP]]))
        on_base = len(caps[BASE]) * SEGMENTS + np.arange(0, SEGMENTS, 9)
        return Triangles(vertices, faces, np.column_stack([on_base, on_base + SEGMENTS]))

    def _own_moments(self) -> tuple[float, float, np.ndarray]:
        """Three slices, by Gauss's rule, give these exactly."""
        places, weights = np.polynomial.legendre.leggauss(3)
        radii, heights = np.interp(places, (-1, 1), self.size[:2]), places * self.size[2]
        volumes = weights * self.size[2] * math.pi * radii**2
        height = 0.0 if self.size[BASE] == self.size[TOP] else float(np.average(heights, weights=volumes))
        squares = [radii**2 / 4, radii**2 / 4, (heights - height) ** 2]
        return float(volumes.sum()), height, np.average(squares, axis=1, weights=volumes)

    def supports(self) -> list[Support]:
        """A rim has one deepest point, so each end also has a ring of corners to stand on, which rolling misses."""
        supports = []
        for radius, height in self._rims:
            middle = self.middle + height * self.axes[2]
            feet = middle + 0.95 * radius * circle(12) @ self.axes[:2] if radius else ()
            supports += [Support(middle, radius, self.axes[2]), *map(Support, feet)]
        return supports

    def _is_round_about(self, spin: Vector) -> bool:
        return are_parallel(spin, self.axes[2])

    def _ends_along(self, direction: np.ndarray) -> tuple[int, int] | None:
        return (BASE, TOP) if self.size[BASE] == self.size[TOP] and are_parallel(self.axes[2], direction) else None
