"""Walls as triangles, for drawing. Endless ones are cut off at each other and around the particles."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from warp_examples.core.scenery import Scenery, Surface, SurfaceState, frame_around
from warp_examples.dem.access.walls import LiveWall, LiveWalls
from warp_examples.dem.scene.materials import UNNAMED
from warp_examples.dem.scene.mesh import within_one_period
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.walls import Cylinder, Mesh, Plane, Wall

_SEGMENTS = 72


class _Limits(NamedTuple):
    """The half-spaces that endless walls are cut to."""

    points: np.ndarray
    normals: np.ndarray
    """Towards the side to keep."""
    is_plane: np.ndarray
    """Whether it is one of the scene's planes."""


def _ring(wall: Cylinder) -> np.ndarray:
    angles = np.arange(_SEGMENTS) * 2 * np.pi / _SEGMENTS
    return np.column_stack([np.cos(angles), np.sin(angles)]) @ frame_around(np.array(wall.axis))[:2]


def _limits(scene: ResolvedScene, corners: np.ndarray) -> _Limits:
    rows: list[tuple[Any, Any, bool]] = []
    for wall in scene.walls:
        if wall.stage_at(0.0).removed:
            continue
        if isinstance(wall, Plane):
            rows.append((wall.point, wall.normal, True))
        elif isinstance(wall, Cylinder) and wall.inside:
            rows += [(wall.point + wall.radius * outward, -outward, False) for outward in _ring(wall)]
    enclosed = [np.array(wall.axis) for wall in scene.walls if isinstance(wall, Cylinder) and wall.inside]
    for axis in np.eye(3):
        if all(abs(axis @ along) > 0.1 for along in enclosed):
            rows += [(corners[0], axis, False), (corners[-1], -axis, False)]
    points, normals = (np.array([row[column] for row in rows], float).reshape(-1, 3) for column in (0, 1))
    return _Limits(points, normals, np.array([row[2] for row in rows], bool))


def _clip(polygon: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """The part of a polygon where the height, which is given at its corners, is not negative."""
    kept = []
    for corner in range(len(polygon)):
        following = (corner + 1) % len(polygon)
        if heights[corner] >= 0:
            kept.append(polygon[corner])
        if heights[corner] * heights[following] < 0:
            share = heights[corner] / (heights[corner] - heights[following])
            kept.append(polygon[corner] + share * (polygon[following] - polygon[corner]))
    return np.array(kept).reshape(-1, 3)


def _clip_to_all(polygon: np.ndarray, points: np.ndarray, normals: np.ndarray, tolerance: float) -> np.ndarray:
    """The deepest cut is made first. Among many walls, most of the others then miss what is left."""
    offsets = tolerance - (points * normals).sum(axis=1)
    while len(polygon) and len(normals):
        heights = normals @ polygon.T + offsets[:, None]
        lowest = heights.min(axis=1)
        deepest = lowest.argmin()
        polygon = _clip(polygon, heights[deepest])
        still_cuts = lowest < 0
        still_cuts[deepest] = False
        normals, offsets = normals[still_cuts], offsets[still_cuts]
    return polygon


def _triangles(wall: Wall, limits: _Limits, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    no_marks = np.empty((0, 2), int)
    if isinstance(wall, Mesh):
        return wall.vertices, wall.faces, no_marks
    if isinstance(wall, Cylinder):
        axis = np.array(wall.axis)
        along = (corners - wall.point) @ axis
        facing, places = limits.normals @ axis, (limits.points - wall.point) @ axis
        low = places[limits.is_plane & (facing > 0.99)].max(initial=along.min())
        high = places[limits.is_plane & (facing < -0.99)].min(initial=along.max())
        vertices = np.concatenate([wall.point + wall.radius * _ring(wall) + end * axis for end in (low, high)])
        a = np.arange(_SEGMENTS)
        b = (a + 1) % _SEGMENTS
        faces = np.concatenate(
            [np.column_stack([a, b, b + _SEGMENTS]), np.column_stack([a, b + _SEGMENTS, a + _SEGMENTS])]
        )
        return vertices, faces, np.column_stack([a, a + _SEGMENTS])[::9]
    assert isinstance(wall, Plane)
    axes, size, middle = frame_around(np.array(wall.normal)), float(np.ptp(corners, axis=0).max()), corners.mean(axis=0)
    contact_place = middle - axes[2] * ((middle - wall.point) @ axes[2])
    polygon = contact_place + 4 * size * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ axes[:2]
    crosses = np.abs(limits.normals @ axes[2]) < 0.999
    polygon = _clip_to_all(polygon, limits.points[crosses], limits.normals[crosses], 1e-9 * size)
    fan = np.array([[0, k, k + 1] for k in range(1, len(polygon) - 1)], dtype=int).reshape(-1, 3)
    return polygon, fan, no_marks


def _is_level_floor(wall: Wall, up: np.ndarray) -> bool:
    stays_level = abs(wall.velocity @ up) < 1e-12 and np.allclose(np.cross(wall.angular_velocity, up), 0)
    return isinstance(wall, Plane) and wall.normal @ up > 0.9999 and stays_level and not wall.motion


def _drawn_bounds(scene: ResolvedScene) -> np.ndarray:
    """Around the particles. What a source feeds falls to the floor, so then these reach down to that."""
    points = [scene.first_bounds]
    for wall in scene.walls:
        if scene.sources and isinstance(wall, Plane) and wall.normal @ scene.up > 0:
            points.append(scene.first_bounds - np.outer((scene.first_bounds - wall.point) @ wall.normal, wall.normal))
    bounds = np.array([np.concatenate(points).min(axis=0), np.concatenate(points).max(axis=0)])
    margin = 2 * scene.kinds.radius.max() + 0.03 * np.ptp(bounds, axis=0).max()
    return np.asarray(bounds + np.array([[-margin], [margin]]))


def _cut_to_period(mesh: Mesh, scene: ResolvedScene) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vertices and faces of the part that the solver keeps, and the mesh's face that each is from."""
    corners, origins = within_one_period(mesh.vertices[mesh.faces], scene.periodic)
    vertices, places = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
    return vertices, places.reshape(-1, 3), origins


def _state_of(wall: LiveWall, surface: Surface, origins: np.ndarray, scene: ResolvedScene) -> SurfaceState:
    """Along a periodic axis, the image that is nearest to where the wall started is drawn."""
    transform, wear = wall.transform, wall.wear
    travel = (transform @ [*surface.center, 1])[:3] - surface.center
    for axis, period in enumerate(scene.periodic):
        if period is not None:
            transform[axis, 3] -= np.rint(travel[axis] / np.ptp(period)) * np.ptp(period)
    return SurfaceState(transform, not wall.removed, None if wear is None else wear[origins])


def wall_scenery(scene: ResolvedScene, live: LiveWalls, is_steered: bool) -> Scenery:
    scenery, corners = Scenery(scene.up), np.array(list(product(*_drawn_bounds(scene).T)))
    limits = _limits(scene, corners)
    drawn: list[tuple[LiveWall, np.ndarray]] = []
    names = [material.name for material in scene.materials]
    scenery.categories = {"material": names + [UNNAMED] * (len(names) in scene.kinds.materials), "clump": []}
    if scene.sources:
        scenery.bounds = scene.first_bounds
    for number, (name, wall) in enumerate(zip(scene.wall_names, scene.walls, strict=True)):
        if isinstance(wall, Plane) and _is_level_floor(wall, scene.up) and scenery.floor is None:
            scenery.floor, scenery.floor_wall = float(wall.point @ scene.up), number
            continue
        vertices, faces, marks = _triangles(wall, limits, corners)
        origins = np.arange(len(faces))
        if isinstance(wall, Mesh) and any(scene.periodic):
            vertices, faces, origins = _cut_to_period(wall, scene)
        if len(faces):
            drawn.append((live[name], origins))
            motion = wall.velocity, wall.angular_velocity, wall.pivot
            presses = any(stage.servo for stage in wall.motion)
            scenery.surfaces.append(Surface(name, vertices, faces, *motion, marks, wall=number, frosted=presses))
    if is_steered or any(wall.motion or wall.wear or (wall.moves and any(scene.periodic)) for wall in scene.walls):
        scenery.read_states = lambda: [
            _state_of(wall, surface, origins, scene)
            for (wall, origins), surface in zip(drawn, scenery.surfaces, strict=True)
        ]
    return scenery
