"""Finding the closed surfaces among triangles, whichever way they face and whatever else is joined to them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from warp_examples.core.graphs import components

_WELD = 1e-6  # fraction of a mesh's size; allows for corners that were rounded to float32
_LEAST_CHAMBER = 0.25  # fraction of the largest volume among the cells that are joined to each other


@dataclass(frozen=True)
class Shell:
    """A closed surface. A point is inside if a ray from it crosses an odd number of the triangles."""

    corners: np.ndarray
    """The triangles, of shape (F, 3, 3) [m]."""
    faces: np.ndarray
    """The numbers of the input triangles in the shell. The rest of `corners` close its holes."""
    volume: float
    faces_inwards: bool


def _groups(labels: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def _welded(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weld the corners. Return the vertices, the distinct faces, and each face's number in the input."""
    from scipy.spatial import cKDTree
    from trimesh.grouping import unique_rows

    points = corners.reshape(-1, 3)
    tolerance = _WELD * np.ptp(points, axis=0).max()
    first, inverse = unique_rows(np.rint((points - points.min(axis=0)) / tolerance).astype(np.int64))
    points = points[first]
    labels = components(len(points), cKDTree(points).query_pairs(2 * tolerance, output_type="ndarray"))
    faces = labels[inverse].reshape(-1, 3)
    kept = np.sort(unique_rows(np.sort(faces, axis=1))[0])
    kept = kept[(faces[kept] != np.roll(faces[kept], 1, axis=1)).all(axis=1)]
    return points[np.unique(labels, return_index=True)[1]], faces[kept], kept


def _edges(faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each face's three directed edges, and for each a number that all faces on that edge share."""
    edges = np.stack([faces, np.roll(faces, -1, axis=1)], axis=2).reshape(-1, 2)
    return edges, np.unique(edges.min(axis=1) << 32 | edges.max(axis=1), return_inverse=True)[1]


def _free_edges(faces: np.ndarray) -> np.ndarray:
    edges, numbers = _edges(faces)
    return np.asarray(edges[np.bincount(numbers)[numbers] == 1])


def _stitched(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return the faces, with triangles of no area added along each T-junction, where one edge meets several."""
    from scipy.spatial import cKDTree

    free, slivers = _free_edges(faces), []
    loose, (starts, ends) = np.unique(free), vertices[free].transpose(1, 0, 2)
    lengths, tolerance = np.linalg.norm(ends - starts, axis=1), 10 * _WELD * np.ptp(vertices, axis=0).max()
    nearby = cKDTree(vertices[loose]).query_ball_point((starts + ends) / 2, lengths / 2 * (1 - _WELD))
    for edge, start, end, length, near in zip(free, starts, ends, lengths, nearby, strict=True):
        if near:
            offsets = vertices[loose[near]] - start
            is_on = np.linalg.norm(np.cross(offsets, end - start), axis=1) < tolerance * length
            between = loose[near][is_on][np.argsort(offsets[is_on] @ (end - start))]
            slivers += [(edge[0], *pair) for pair in pairwise([*between, edge[1]])]
    return np.vstack([faces, *slivers])


def _capped(
    vertices: np.ndarray, faces: np.ndarray, is_shut: Callable[[np.ndarray], bool]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and faces, with a fan of triangles added over each hole whose rim `is_shut`."""
    free, fans = _free_edges(faces), []
    middles: list[np.ndarray] = []
    for rim in _groups(components(len(vertices), free)[free[:, 0]]):
        points = vertices[np.unique(free[rim])]
        if is_shut(points):
            fans.append(np.column_stack([free[rim], np.full(len(rim), len(vertices) + len(middles))]))
            middles.append(points.mean(axis=0))
    return np.vstack([vertices, *middles]), np.vstack([faces, *fans])


def _cells(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Return, for the front and the back of each face, the number of the cell of space that it bounds.

    Around each edge, two sides that face each other across a wedge of space bound the same cell.
    """
    edges, numbers = _edges(faces)
    start = vertices[edges.min(axis=1)]
    along = vertices[edges.max(axis=1)] - start
    along /= np.maximum(np.linalg.norm(along, axis=1, keepdims=True), 1e-300)
    across = np.cross(along, np.eye(3)[np.abs(along).argmin(axis=1)])
    outwards = vertices[np.roll(faces, -2, axis=1).ravel()] - start
    angles = np.arctan2(np.vecdot(outwards, np.cross(along, across)), np.vecdot(outwards, across))
    order = np.lexsort((angles, numbers))
    firsts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    following = np.roll(order, -1)
    following[np.append(firsts[1:], len(order)) - 1] = order[firsts]
    ahead = 2 * (np.arange(len(edges)) // 3) + (edges[:, 0] > edges[:, 1])  # the side that looks to greater angles
    return components(2 * len(faces), np.column_stack([ahead[order], ahead[following] ^ 1])).reshape(-1, 2)


def shells_of(corners: np.ndarray, is_shut: Callable[[np.ndarray], bool]) -> list[Shell]:
    """Return the shells among triangles of shape (F, 3, 3). The chambers of one divided vessel are one shell.

    `is_shut` says, from the points on its rim, whether no particle can pass through a hole.
    """
    vertices, faces, given = _welded(corners)
    if not len(faces):
        return []
    vertices, faces = _capped(vertices, _stitched(vertices, faces), is_shut)
    cells = _cells(vertices, faces)
    a, b, c = (vertices - vertices.mean(axis=0))[faces].transpose(1, 0, 2)
    cones = np.vecdot(a, np.cross(b, c)) / 6
    volumes = np.bincount(cells.ravel(), np.outer(cones, (-1, 1)).ravel())  # negative for an outer cell
    is_closed = volumes > (100 * _WELD * np.ptp(vertices, axis=0).max()) ** 3
    joined, largest = components(len(volumes), cells), np.zeros(len(volumes))
    np.maximum.at(largest, joined, volumes)
    labels = np.where(is_closed, 2 * joined + (volumes > _LEAST_CHAMBER * largest[joined]), -1)[cells]
    sides = np.flatnonzero((labels >= 0) & (labels != labels[:, ::-1]))
    shells = []
    for group in _groups(labels.ravel()[sides]):
        own, is_back = np.divmod(sides[group], 2)
        volume, is_given = float(cones[own] @ (2 * is_back - 1)), own < len(given)
        is_back = is_back[is_given]
        if is_given.any():
            shells.append(Shell(vertices[faces[own]], given[own[is_given]], volume, bool(is_back.mean() < 0.5)))
    return shells
