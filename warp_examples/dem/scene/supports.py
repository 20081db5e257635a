"""The parts of a body that can touch a plane. `walls/resting.py` has their forces."""

from typing import NamedTuple

import numpy as np

from warp_examples.dem.scene.motion import STILL


class Support(NamedTuple):
    """A corner, a ball or a circular rim, as it lies at the start. It touches a plane with its deepest point."""

    point: np.ndarray
    """The corner, or the middle of the ball or the rim [m]."""
    radius: float = 0.0
    axis: np.ndarray = np.array(STILL)
    """A rim's axis, or zero."""


def hull_corners(vertices: np.ndarray) -> list[Support]:
    """Return the corners of the vertices' convex hull, which may be flat."""
    from scipy.spatial import ConvexHull

    centred = vertices - vertices.mean(axis=0)
    _, spreads, directions = np.linalg.svd(centred, full_matrices=False)
    dimensions = 3 if spreads[2] > 1e-9 * spreads[0] else 2
    return [Support(vertices[row]) for row in np.sort(ConvexHull(centred @ directions[:dimensions].T).vertices)]


def extent_along(supports: list[Support], direction: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest coordinate of the supports along a unit direction [m]."""
    points, radii, axes = (np.array(column) for column in zip(*supports, strict=True))
    reaches = radii * np.sqrt(np.maximum(1 - (axes @ direction) ** 2, 0))
    return float((points @ direction - reaches).min()), float((points @ direction + reaches).max())


def furthest_from(supports: list[Support], point: np.ndarray) -> float:
    """Return a bound on the distance of any part of the supports from a point [m]."""
    points, radii, _axes = (np.array(column) for column in zip(*supports, strict=True))
    return float((np.linalg.norm(points - point, axis=1) + radii).max())
