"""The walls as renderers show them."""

from itertools import product

import numpy as np

from warp_examples.core.scenery import Scenery, Surface, SurfaceState, SurfaceStress
from warp_examples.dem.access.walls import LiveWall, LiveWalls
from warp_examples.dem.scene.drawing import DrawingLimits
from warp_examples.dem.scene.materials import UNNAMED
from warp_examples.dem.scene.mesh import within_one_period
from warp_examples.dem.scene.primitives import Plane
from warp_examples.dem.scene.resolved import ResolvedScene


def _limits(scene: ResolvedScene) -> DrawingLimits:
    corners, walls = np.array(list(product(*_drawn_bounds(scene).T))), scene.primitives.values()
    present = [wall for wall in walls if not wall.stage_at(0.0).removed]
    rows = [(*half_space, bool(wall.flat_normal)) for wall in present for half_space in wall.half_spaces()]
    for axis in np.eye(3):
        if not any(wall.encloses(axis) for wall in walls):
            rows += [(corners[0], axis, False), (corners[-1], -axis, False)]
    points, normals = (np.array([row[column] for row in rows], float).reshape(-1, 3) for column in (0, 1))
    return DrawingLimits(corners, points, normals, np.array([row[2] for row in rows], bool))


def _is_level_floor(wall: Plane, up: np.ndarray) -> bool:
    stays_level = abs(wall.velocity @ up) < 1e-12 and np.allclose(np.cross(wall.angular_velocity, up), 0)
    return wall.normal @ up > 0.9999 and stays_level and not (wall.motion or wall.body)


def _drawn_bounds(scene: ResolvedScene) -> np.ndarray:
    """Return the corners of a box around the particles. With sources it reaches the floor, where their feed falls."""
    points = [scene.first_bounds]
    for plane in scene.planes.values():
        if scene.sources and plane.normal @ scene.up > 0:
            points.append(scene.first_bounds - np.outer(plane.distances(scene.first_bounds, 0.0), plane.normal))
    bounds = np.array([np.concatenate(points).min(axis=0), np.concatenate(points).max(axis=0)])
    margin = 2 * scene.largest_radius + 0.03 * np.ptp(bounds, axis=0).max()
    return np.asarray(bounds + np.array([[-margin], [margin]]))


def _state_of(wall: LiveWall, surface: Surface, origins: np.ndarray, scene: ResolvedScene) -> SurfaceState:
    """Return a wall's present pose and wear. Along a periodic axis, the image nearest to its start is drawn."""
    transform = wall.transform
    travel = (transform @ [*surface.center, 1])[:3] - surface.center
    for axis, period in enumerate(scene.periodic):
        if period is not None:
            transform[axis, 3] -= np.rint(travel[axis] / np.ptp(period)) * np.ptp(period)
    depths = (None if of_mesh is None else of_mesh[origins] for of_mesh in (wall.wear, wall.erosion))
    return SurfaceState(transform, not wall.removed, *depths)


def _stresses_of(live: LiveWalls, origins: dict[int, np.ndarray]) -> list[SurfaceStress | None]:
    """Return the stresses on the drawn faces. `origins` has each surface's faces among its mesh's, by wall."""
    stresses = live.face_stresses()
    return [
        SurfaceStress(stresses[wall].pressure[faces], stresses[wall].shear[faces]) if wall in stresses else None
        for wall, faces in origins.items()
    ]


def wall_scenery(scene: ResolvedScene, live: LiveWalls, is_steered: bool) -> Scenery:
    scenery, limits = Scenery(scene.up), _limits(scene)
    drawn: dict[int, np.ndarray] = {}
    names = [material.name for material in scene.materials]
    scenery.categories = {"material": names + [UNNAMED] * (len(names) in scene.kinds.materials), "clump": []}
    if scene.sources:
        scenery.bounds = scene.first_bounds
    for number, (name, wall) in enumerate(zip(scene.wall_names, scene.walls, strict=True)):
        if (plane := scene.planes.get(number)) and _is_level_floor(plane, scene.up) and scenery.floor is None:
            scenery.floor, scenery.floor_wall = float(plane.point @ scene.up), number
            continue
        vertices, faces, marks = wall.triangles(limits)
        origins = np.arange(len(faces))
        if number in scene.meshes and any(scene.periodic):  # Draw only the part that the solver keeps.
            corners, origins = within_one_period(scene.meshes[number].corners, scene.periodic)
            vertices, places = np.unique(corners.reshape(-1, 3), axis=0, return_inverse=True)
            faces = places.reshape(-1, 3)
        if len(faces):
            drawn[number] = origins
            motion = wall.velocity, wall.angular_velocity, wall.pivot
            frosted = wall.body is not None or any(stage.servo for stage in wall.motion)
            scenery.surfaces.append(Surface(name, vertices, faces, *motion, marks, wall=number, frosted=frosted))
    if is_steered or any(
        wall.motion or wall.body or wall.wear_scale or (wall.moves and any(scene.periodic)) for wall in scene.walls
    ):
        scenery.read_states = lambda: [
            _state_of(live[surface.name], surface, origins, scene)
            for origins, surface in zip(drawn.values(), scenery.surfaces, strict=True)
        ]
    if scene.meshes:
        scenery.measure_stresses, scenery.read_stresses = live.measure_face_stresses, lambda: _stresses_of(live, drawn)
    return scenery
