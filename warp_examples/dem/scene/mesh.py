"""A wall made of triangles."""

import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, ClassVar

import numpy as np

from warp_examples.core.checks import PositiveAmount, Vector
from warp_examples.core.rows import Rows
from warp_examples.dem.scene.drawing import DrawingLimits, Triangles
from warp_examples.dem.scene.mass import Moments, enclosed_moments, surface_moments
from warp_examples.dem.scene.motion import STILL, Motion
from warp_examples.dem.scene.rotation import Rotation
from warp_examples.dem.scene.supports import Support, hull_corners
from warp_examples.dem.scene.walls import NEGLIGIBLE, Wall, are_parallel
from warp_examples.errors import InputError
from warp_examples.particles.space import Period


@dataclass
class Mesh(Wall):
    """Triangles, solid from both sides: `vertices` of shape (V, 3) and `faces` of shape (F, 3).

    The vertices stay as they were given. `scale`, `rotate` and `translate` place them in the scene, in that order.
    """

    shape: ClassVar[str] = "mesh"
    widest_turn: ClassVar[float] = 0.1  # The test for passing through a mesh takes a step's path as straight.
    vertices: Annotated[np.ndarray, Rows(3, locate="vertex {}".format)]
    faces: Annotated[np.ndarray, Rows(3, "whole", "face {}".format)]
    _: KW_ONLY
    scale: PositiveAmount = 1.0
    """The metres in one unit of `vertices`."""
    rotate: Rotation | None = None
    """A turn about the origin."""
    translate: Vector = STILL
    """[m]"""

    def _check_together(self) -> None:
        if ((self.faces < 0) | (self.faces >= len(self.vertices))).any():
            raise InputError("a face of the mesh names a vertex that does not exist; faces count them from 0")
        corners = self.vertices[self.faces]
        has_area = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).any(axis=1)
        if not has_area.any():
            raise InputError("the mesh has no triangles")
        vars(self)["faces"] = self.faces[has_area].astype(np.int32)
        super()._check_together()

    @property
    def origin(self) -> Vector:
        return self.translate

    @property
    def placed_vertices(self) -> np.ndarray:
        """The vertices where the scene has them at the start [m]."""
        return self.vertices_relative_to(STILL)

    def vertices_relative_to(self, point: Vector) -> np.ndarray:
        shift = np.subtract(self.translate, point)
        placed = self.vertices if self.scale == 1 else self.vertices * self.scale
        if self.rotate:  # A product of matrices could round differently on another machine, or with other threads.
            placed = (placed[:, None] * self.rotate.matrix).sum(axis=2)
        return placed + shift if shift.any() else placed

    @property
    def corners(self) -> np.ndarray:
        """The corners of each face, of shape (F, 3, 3) [m]."""
        return np.asarray(self.placed_vertices[self.faces])

    def distances(self, points: np.ndarray, far_enough: float) -> np.ndarray:
        corners = self.corners
        low, high = corners.min(axis=1) - far_enough, corners.max(axis=1) + far_enough
        distances = np.full(len(points), np.inf)
        for index, point in enumerate(points):
            if len(near := corners[((low < point) & (point < high)).all(axis=1)]):
                from trimesh.triangles import closest_point

                nearest = closest_point(near, np.tile(point, (len(near), 1)))
                distances[index] = np.linalg.norm(nearest - point, axis=1).min()
        return distances

    def triangles(self, limits: DrawingLimits) -> Triangles:
        return Triangles(self.placed_vertices, self.faces)

    def volume_moments(self) -> Moments | None:
        return enclosed_moments(self.corners)

    def area_moments(self) -> Moments:
        return surface_moments(self.corners)

    def supports(self) -> list[Support]:
        return hull_corners(np.unique(self.placed_vertices[np.unique(self.faces)], axis=0))

    def why_not_periodic(self, spin: Vector, axis: int, length: float, largest_radius: float) -> str | None:
        if not are_parallel(spin, np.eye(3)[axis]) and _is_longer(self.corners, axis, length):
            return "a mesh that is longer than the period can turn only about that axis"
        return None

    def require_repeatable(self, name: str, stage: Motion, periodic: Sequence[Period], largest_radius: float) -> None:
        super().require_repeatable(name, stage, periodic, largest_radius)
        for axis, period in enumerate(periodic):
            if period and stage.velocity[axis] and _is_longer(self.corners, axis, period[1] - period[0]):
                warnings.warn(
                    f"the wall {name!r} is longer than the period in {'xyz'[axis]}. Only the part that starts in the "
                    "box is kept, and that part repeats as it moves; the rest never arrives.",
                    stacklevel=6,
                )


def _is_longer(corners: np.ndarray, axis: int, length: float) -> bool:
    return bool(np.ptp(corners[..., axis]) > length * (1 + NEGLIGIBLE))


def _cut(corners: np.ndarray, faces: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut triangles, of shape (F, 3, 3), to where `heights` are not negative. Return the pieces and their `faces`."""
    kept = (heights >= 0).sum(axis=1)
    pieces, origins = [corners[kept == 3]], [faces[kept == 3]]
    for count in (1, 2):
        # Roll each triangle so that its first corner is the one that is alone on its side.
        chosen = kept == count
        alone = ((heights[chosen] >= 0) == (count == 1)).argmax(axis=1)
        order = (alone[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(corners[chosen], order[:, :, None], axis=1).transpose(1, 0, 2)
        height_a, height_b, height_c = np.take_along_axis(heights[chosen], order, axis=1).T[:, :, None]
        on_ab = a + (b - a) * height_a / (height_a - height_b)
        on_ac = a + (c - a) * height_a / (height_a - height_c)
        shapes = [(a, on_ab, on_ac)] if count == 1 else [(on_ab, b, c), (on_ab, c, on_ac)]
        pieces += [np.stack(shape, axis=1) for shape in shapes]
        origins += [faces[chosen]] * len(shapes)
    return np.concatenate(pieces), np.concatenate(origins)


def middle_of(mesh: Mesh, relative_to: Vector = STILL) -> np.ndarray:
    """The middle of the box around a mesh's faces [m], which kernels take as the origin of its own frame."""
    used = mesh.vertices_relative_to(relative_to)[np.unique(mesh.faces)]
    return np.asarray((used.min(axis=0) + used.max(axis=0)) / 2)


def within_one_period(corners: np.ndarray, periodic: Sequence[Period]) -> tuple[np.ndarray, np.ndarray]:
    """Cut a mesh that is longer than a period to the period nearest the box, so that it does not overlap its images.

    Return the corners of the pieces, and the face that each is from.
    """
    faces = np.arange(len(corners))
    for axis, period in enumerate(periodic):
        if period is None or not len(corners):
            continue
        length = period[1] - period[0]
        if _is_longer(corners, axis, length):
            start = np.clip(period[0], corners[..., axis].min(), corners[..., axis].max() - length)
            corners, faces = _cut(corners, faces, corners[..., axis] - start)
            corners, faces = _cut(corners, faces, start + length - corners[..., axis])
    return corners, faces
