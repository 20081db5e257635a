"""Refusing a source that its walls leave no room in, before anything is compiled."""

from collections.abc import Mapping

import numpy as np

from warp_examples.dem.scene.size_bins import SizeBin
from warp_examples.dem.scene.sources import Region, Source
from warp_examples.dem.scene.walls import Cylinder, Mesh, Plane, Wall
from warp_examples.errors import InputError

_SAMPLES = 4096
_SAMPLES_FOR_MESHES = 64


def samples_of(region: Region) -> np.ndarray:
    """Points all over it, which are the same in every run [m]."""
    cube = np.random.default_rng(0).uniform(-1, 1, (_SAMPLES, 3))
    if region.is_round:
        cube = cube[np.hypot(cube[:, 0], cube[:, 1]) <= 1]
    return np.asarray(region.centre + (cube * region.half_size) @ region.axes)


def _distances_to_mesh(mesh: Mesh, points: np.ndarray, far_enough: float) -> np.ndarray:
    corners = mesh.vertices[mesh.faces]
    low, high = corners.min(axis=1) - far_enough, corners.max(axis=1) + far_enough
    distances = np.full(len(points), np.inf)
    for index, point in enumerate(points):
        near = corners[((low < point) & (point < high)).all(axis=1)]
        if len(near):
            from trimesh.triangles import closest_point

            nearest = closest_point(near, np.tile(point, (len(near), 1)))
            distances[index] = np.linalg.norm(nearest - point, axis=1).min()
    return distances


def _distances(wall: Wall, points: np.ndarray, far_enough: float) -> np.ndarray:
    """[m]. They are negative behind a plane or a cylinder."""
    if isinstance(wall, Plane):
        return np.asarray((points - wall.point) @ np.array(wall.normal))
    if isinstance(wall, Cylinder):
        from_axis = np.linalg.norm(np.cross(points - wall.point, wall.axis), axis=1)
        return np.asarray(wall.radius - from_axis if wall.inside else from_axis - wall.radius)
    assert isinstance(wall, Mesh)
    return _distances_to_mesh(wall, points, far_enough)


def require_clear(source: Source, largest: SizeBin, walls: Mapping[str, Wall]) -> None:
    """A wall that may have moved away by the time that the source needs the room is not held against it."""
    points, radius = samples_of(largest.centres), float(largest.radii.max())
    fills_at_once = source.start == 0 and source.mass_rate is None
    for name, wall in sorted(walls.items(), key=lambda item: isinstance(item[1], Mesh)):
        if wall.stage_at(0.0).removed or (wall.moves and not fills_at_once):
            continue
        if isinstance(wall, Mesh):
            points = points[:_SAMPLES_FOR_MESHES]
        points = points[_distances(wall, points, radius) >= radius * (1 - 1e-6)]
        if not len(points):
            raise InputError(
                f"{source.region_key} is inside or behind the wall {name!r}, so it has no room for a sphere of "
                f"diameter {2 * radius:g}. Move it, or check which way the wall faces."
            )
