"""What a wall needs to draw itself. Endless walls are cut off at each other, and around the particles."""

from typing import NamedTuple

import numpy as np


class Triangles(NamedTuple):
    vertices: np.ndarray
    faces: np.ndarray
    marks: np.ndarray = np.empty((0, 2), int)
    """Pairs of vertices to join with lines, so that a smooth wall is seen to turn."""


def _clip(polygon: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Return the part of a polygon where the height, which is given at its corners, is not negative."""
    kept = []
    for corner in range(len(polygon)):
        following = (corner + 1) % len(polygon)
        if heights[corner] >= 0:
            kept.append(polygon[corner])
        if heights[corner] * heights[following] < 0:
            share = heights[corner] / (heights[corner] - heights[following])
            kept.append(polygon[corner] + share * (polygon[following] - polygon[corner]))
    return np.array(kept).reshape(-1, 3)


class DrawingLimits(NamedTuple):
    """The eight corners of a box around the particles [m], and the half-spaces that endless walls are cut to."""

    corners: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    """The normal of each half-space, towards the side to keep."""
    is_plane: np.ndarray
    """Whether each half-space is that of one of the scene's planes."""

    def clipped(self, polygon: np.ndarray, normal: np.ndarray, tolerance: float) -> np.ndarray:
        """Return the part of a flat polygon that is within the half-spaces which cross its plane."""
        crosses = np.abs(self.normals @ normal) < 0.999
        normals = self.normals[crosses]
        offsets = tolerance - (self.points[crosses] * normals).sum(axis=1)
        # The deepest cut is made first, because most of the others then miss what is left.
        while len(polygon) and len(normals):
            heights = normals @ polygon.T + offsets[:, None]
            lowest = heights.min(axis=1)
            deepest = lowest.argmin()
            polygon = _clip(polygon, heights[deepest])
            still_cuts = lowest < 0
            still_cuts[deepest] = False
            normals, offsets = normals[still_cuts], offsets[still_cuts]
        return polygon


def faces_between_rings(rings: int, segments: int) -> np.ndarray:
    """Return the faces of a surface of revolution whose vertices are listed ring by ring."""
    a = np.arange(segments * (rings - 1))
    b = a - a % segments + (a + 1) % segments
    return np.concatenate([np.column_stack([a, b, b + segments]), np.column_stack([a, b + segments, a + segments])])
