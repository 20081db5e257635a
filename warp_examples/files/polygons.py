"""Cuts the faces of a mesh into triangles that cover exactly the same area."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

MOST_CORNERS = 20_000
_ROUNDING = 1e-6  # The tolerance, as a share of a face's area.


class Triangulation(NamedTuple):
    triangles: np.ndarray
    """The three corners of each triangle."""
    owners: np.ndarray
    """The index of each triangle's polygon."""
    crossed: list[int]
    """The polygons that cross themselves, and so have no clear inside. They are left as fans."""


def _area_vectors(triangles: np.ndarray) -> np.ndarray:
    first, second, third = np.moveaxis(triangles, -2, 0)
    return np.cross(second - first, third - first) / 2


def _cut_concave(corners: np.ndarray, normal: np.ndarray) -> np.ndarray | None:
    """Cut a polygon into triangles of the same winding. Return None if it crosses itself, as seen along `normal`."""
    import mapbox_earcut

    across = np.linalg.svd(normal[None])[2][1:]  # two directions at right angles to the normal
    outline = (corners - corners[0]) @ across.T
    indices = mapbox_earcut.triangulate_float64(outline, np.array([len(corners)], np.uint32))
    triangles = corners[indices.reshape(-1, 3)]
    area = np.cross(corners - corners[0], np.roll(corners, -1, axis=0) - corners[0]).sum(axis=0) @ normal / 2
    areas = _area_vectors(triangles) @ normal
    if not len(triangles) or abs(np.abs(areas).sum() - abs(area)) > _ROUNDING * abs(area):
        return None
    return np.where((areas * area < 0)[:, None, None], triangles[:, ::-1], triangles)


def triangles_of(polygons: np.ndarray) -> Triangulation:
    """Cut `polygons`, of shape (count, corners, 3), into triangles.

    A polygon is cut into a fan from its first corner, unless one of that fan's triangles would lie face down.
    """
    count, corners, _ = polygons.shape
    fans = polygons[:, [[0, corner, corner + 1] for corner in range(1, corners - 1)]]
    if corners == 3:
        return Triangulation(fans[:, 0], np.arange(count), [])
    area_vectors = _area_vectors(fans)
    sizes = np.linalg.norm(area_vectors, axis=2)
    largest = area_vectors[np.arange(count), sizes.argmax(axis=1)]
    facing = np.einsum("ptk,pk->pt", area_vectors, largest)
    is_concave = (facing < -_ROUNDING * sizes.max(axis=1, keepdims=True) ** 2).any(axis=1)

    triangles = [fans[~is_concave].reshape(-1, 3, 3)]
    owners = [np.repeat(np.flatnonzero(~is_concave), corners - 2)]
    crossed = []
    for index in np.flatnonzero(is_concave).tolist():
        pieces = _cut_concave(polygons[index], largest[index] / sizes[index].max())
        if pieces is None:
            pieces = fans[index]
            crossed.append(index)
        triangles.append(pieces)
        owners.append(np.full(len(pieces), index))
    return Triangulation(np.concatenate(triangles), np.concatenate(owners), crossed)


def triangles_in_order(points: np.ndarray, faces: Sequence[Sequence], locate: Callable[[int], str]) -> np.ndarray:
    """Return the corners of each triangle, face by face. A face lists rows of `points`, and `locate` names a face."""
    sizes, triangles, owners = np.array([len(face) for face in faces]), [], []
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        cut = triangles_of(points[np.array([faces[face] for face in alike.tolist()], dtype=np.int64)])
        if cut.crossed:
            warnings.warn(
                f"{locate(int(alike[cut.crossed[0]]))}: the face crosses itself, so it may not be read as it was "
                "meant. Export the mesh as triangles.",
                stacklevel=2,
            )
        triangles.append(cut.triangles)
        owners.append(alike[cut.owners])
    return np.concatenate(triangles)[np.argsort(np.concatenate(owners), kind="stable")]
