"""Meshes for tests, each as an array of triangles of shape (F, 3, 3), and geometry to check the solver against."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from warp_examples import dem


def as_mesh(triangles, **options):
    """A soup: no two triangles share a vertex."""
    return dem.Mesh(triangles.reshape(-1, 3), np.arange(3 * len(triangles)).reshape(-1, 3), **options)


def from_grid(points):
    """Two triangles for each cell of a grid of points, of shape (rows, columns, 3)."""
    a, b, c, d = points[:-1, :-1], points[1:, :-1], points[1:, 1:], points[:-1, 1:]
    return np.concatenate([np.stack(corners, axis=2).reshape(-1, 3, 3) for corners in ((a, b, c), (a, c, d))])


def fold(degrees, cells=1, size=0.03):
    """Two faces that meet along the y axis, and each rise at half this angle. It is convex if that is negative."""
    along, y = np.meshgrid(np.linspace(-size, size, 2 * cells + 1), np.linspace(-size, size, cells + 1))
    half = np.radians(degrees) / 2
    return from_grid(np.stack([along * np.cos(half), y, np.abs(along) * np.sin(half)], axis=2))


def revolved(radii, heights, segments):
    angle = np.linspace(0, 2 * np.pi, segments + 1)
    x, y = np.outer(radii, np.cos(angle)), np.outer(radii, np.sin(angle))
    return from_grid(np.stack([x, y, np.outer(heights, np.ones_like(angle))], axis=2))


def cone(slope_degrees, segments, size=0.03):
    """With its tip at the origin. It opens upwards if the slope is positive."""
    slope = np.radians(slope_degrees)
    return revolved([0, size * np.cos(slope)], [0, size * np.sin(slope)], segments)


def bowl(radius, rings):
    polar = np.linspace(0, 1.2, rings + 1)
    return revolved(radius * np.sin(polar), radius * (1 - np.cos(polar)), 4 * rings)


def holed_plate(radius, segments):
    return revolved([radius, 0.04], [0, 0], segments)


def split(triangles, random):
    """The same surface in more triangles. Each is cut from a corner to the far side, which leaves T-junctions."""
    turns = random.integers(0, 3, len(triangles))
    a, b, c = np.take_along_axis(triangles, ((turns[:, None] + np.arange(3)) % 3)[:, :, None], 1).transpose(1, 0, 2)
    cut = b + (c - b) * random.choice([1e-4, 0.3, 0.5, 0.9], (len(triangles), 1))
    return np.concatenate([np.stack([a, b, cut], axis=1), np.stack([c, a, cut], axis=1)[:, ::-1]])


def turned(random):
    return Rotation.random(random_state=random).as_matrix()


def distances(triangles, point):
    """From a point to each triangle: to its plane if the foot is inside, or else to the nearest side."""
    a, b, c = (triangles - point).transpose(1, 0, 2)
    normal = np.cross(b - a, c - a)
    sides = [(a, b), (b, c), (c, a)]
    inside = np.all([(np.cross(start, end) * normal).sum(axis=1) > 0 for start, end in sides], axis=0)
    to_plane = np.abs((a * normal).sum(axis=1)) / np.maximum(np.linalg.norm(normal, axis=1), 1e-300)
    to_sides = []
    for start, end in sides:
        edge = end - start
        along = np.clip(-(start * edge).sum(axis=1) / np.maximum((edge**2).sum(axis=1), 1e-300), 0, 1)
        to_sides.append(np.linalg.norm(start + along[:, None] * edge, axis=1))
    return np.where(inside, to_plane, np.min(to_sides, axis=0))


def just_above(triangles, x, y, clearance):
    """The point over (x, y) where a sphere that is lowered onto the surface has `clearance` left from its centre."""
    high = 4 * clearance + triangles[..., 2].max()
    while (gap := distances(triangles, [x, y, high]).min() - clearance) > 0.002 * clearance:
        high -= gap
    return np.array([x, y, high])


def brick(low, high):
    """The vertices and the faces of a closed box."""
    box = trimesh.creation.box(bounds=[low, high])
    return np.array(box.vertices), np.array(box.faces)
