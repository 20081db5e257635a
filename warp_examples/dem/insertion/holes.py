"""Which holes in a mesh are *shut*: those that no particle can pass through, so that a surface counts as closed.

For a dense fill, an opening beyond the sources' regions is shut too, so that a box around a bin fills only the bin.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from warp_examples.dem.scene.mesh import Mesh
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.sources import Region
from warp_examples.dem.scene.walls import Wall

_RINGS, _SPOKES = 6, 24  # the grid of points across a hole at which a cover is looked for


class Cover:
    """Meshes that move as one, and so can shut each other's holes. Their triangles are gathered only if needed.

    `smallest` is the diameter of the smallest particle [m].
    """

    def __init__(self, meshes: Sequence[Mesh], smallest: float) -> None:
        self._meshes, self._smallest = meshes, smallest

    @cached_property
    def _triangles(self) -> np.ndarray:
        return np.concatenate([mesh.corners for mesh in self._meshes])

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest coordinates of each triangle, with a row for each axis [m]."""
        return self._triangles.min(axis=1).T.copy(), self._triangles.max(axis=1).T.copy()

    def shuts(self, rim: np.ndarray) -> bool:
        """Whether the triangles leave no gap for a particle in the hole, and extend past half of its rim.

        Without the second condition, a flat sheet would cover its own outline.
        """
        middle = rim.mean(axis=0)
        if not self._are_at_triangles(middle[None])[0]:
            return False
        spokes = rim[:: -(-len(rim) // _SPOKES)] - middle
        across = middle + np.multiply.outer(np.arange(1, _RINGS + 1) / (_RINGS + 1), spokes).reshape(-1, 3)
        lengths = np.linalg.norm(spokes, axis=1, keepdims=True).clip(self._smallest / 2)
        beyond = middle + spokes * (1 + self._smallest / lengths)
        return bool(self._are_at_triangles(beyond).mean() >= 0.5 and self._are_at_triangles(across).all())

    def _are_at_triangles(self, points: np.ndarray) -> np.ndarray:
        """For each point, whether the smallest particle would touch a triangle there."""
        from trimesh.triangles import closest_point

        radius = self._smallest / 2
        all_lows, all_highs = self._bounds
        near = np.arange(len(self._triangles))
        for lows, highs, places in zip(all_lows, all_highs, points.T, strict=True):
            near = near[(lows[near] < places.max() + radius) & (highs[near] > places.min() - radius)]
        gaps = np.maximum(all_lows[:, near] - points[..., None], points[..., None] - all_highs[:, near])
        point, triangle = np.nonzero(gaps.max(axis=1) < radius)
        if not len(point):
            return np.zeros(len(points), bool)
        # trimesh's tolerances are absolute, so lengths are given to it in radii.
        nearest = closest_point((self._triangles[near[triangle]] - points[point, None]) / radius, 0 * points[point])
        return np.isin(np.arange(len(points)), point[np.linalg.norm(nearest, axis=1) < 1])


class Holes:
    """The holes among the triangles `corners`, of shape (F, 3, 3), which move as `wall` and its `cover` do."""

    def __init__(self, scene: ResolvedScene, wall: Wall, cover: Cover, corners: np.ndarray, smallest: float) -> None:
        self._periodic, self._cover, self._smallest = scene.periodic, cover, smallest
        self._low, self._high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
        self._planes = [plane for plane in scene.planes.values() if not (plane.moves or wall.moves)]
        stays_put = not (wall.moves and any(source.start or source.mass_rate for source in scene.sources))
        is_dense = any(source.is_dense for source in scene.sources)
        self._regions = [source.region for source in scene.sources] if stays_put and is_dense else []

    def is_shut(self, rim: np.ndarray) -> bool:
        """Whether the hole that has the points `rim` around it [m] is shut, as this file's docstring defines that."""
        if self._regions and all(self._is_beyond_a_face(rim, region) for region in self._regions):
            return True
        offsets = rim - rim.mean(axis=0)
        is_narrow = np.ptp(offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, 1]) < self._smallest
        lies_on_a_plane = any(plane.distances(rim, 0.0).max() < self._smallest for plane in self._planes)
        return bool(is_narrow) or lies_on_a_plane or self._meets_its_image(rim) or self._cover.shuts(rim)

    def _is_beyond_a_face(self, rim: np.ndarray, region: Region) -> bool:
        along = (rim - region.centre) @ region.axes.T
        is_beyond = np.maximum(along.min(axis=0), -along.max(axis=0)) > region.half_size - self._smallest / 2
        repeats = np.abs(region.axes[:, [period is not None for period in self._periodic]]).sum(axis=1) > 1e-9
        return bool((is_beyond & ~repeats).any())

    def _meets_its_image(self, rim: np.ndarray) -> bool:
        for along, low, high, period in zip(rim.T, self._low, self._high, self._periodic, strict=True):
            is_at_an_end = min(along.max() - low, high - along.min()) < self._smallest
            if period is not None and is_at_an_end and high - low > period[1] - period[0] - self._smallest:
                return True
        return False
