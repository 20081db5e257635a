"""The checks of walls that need the rest of the scene: its law, its other walls and its periods."""

import math

import numpy as np

from warp_examples.core.checks import within
from warp_examples.core.scenery import frame_around
from warp_examples.dem.scene.mesh import Mesh
from warp_examples.dem.scene.primitives import PARALLEL, Cone, Cylinder, Plane, Primitive
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.resting import planes_met_by
from warp_examples.dem.scene.walls import NEGLIGIBLE, are_parallel
from warp_examples.errors import InputError

_IN_A_FACE = 0.05  # radii


def check_walls(scene: ResolvedScene) -> None:
    law = scene.contact
    for number, wall in enumerate(scene.walls):
        with within(f"[[wall]] {scene.wall_names[number]!r}"):
            if getattr(wall, "open", ()) and not law.spins:
                raise InputError(f"the {law.name} law lets centres cross a wall, so none can be open; use a mesh")
            if wall.erosion and not (law.spins and scene.device_law.springs):
                raise InputError(f"erosion needs a law that keeps a history, to tell impacts; {law.name} keeps none")
            if wall.body:
                planes_met_by(scene, number)
            if isinstance(wall, Plane):
                _check_areas(scene, wall)
            elif isinstance(wall, Mesh):
                _check_not_in_a_face(scene, wall)


def _covers_its_inside(mesh: Mesh) -> bool:
    """Whether a mesh is a closed body and no belt, so that particles cannot meet the side that it stands on."""
    is_belt = any(any(stage.surface_velocity or mesh.surface_velocity) for stage in mesh.stages)
    return not is_belt and mesh.volume_moments() is not None


def _check_not_in_a_face(scene: ResolvedScene, mesh: Mesh) -> None:
    """Refuse a sheet that lies in a face of a wall with ends, since both would act on each particle."""
    if (mesh.body and mesh.body.is_proxy) or not any(wall.solid for wall in scene.primitives.values()):
        return
    corners = mesh.corners
    points = np.concatenate([corners.reshape(-1, 3), corners.mean(axis=1)])
    for number, wall in scene.primitives.items():
        if (solid := wall.solid) and not (wall.body and wall.body.is_proxy):  # A proxy is not yet in its place.
            lies_in_it = np.abs(solid.distances(points)) < _IN_A_FACE * scene.smallest_radius
            has_a_face_in_it = (
                lies_in_it[: -len(corners)].reshape(-1, 3).all(axis=1) & lies_in_it[-len(corners) :]
            ).any()
            if has_a_face_in_it and not _covers_its_inside(mesh):
                raise InputError(
                    f"this mesh lies in a face of {scene.wall_names[number]!r}, and both would act. "
                    "Open that face, and put a plane or a mesh in its place."
                )


def _check_areas(scene: ResolvedScene, plane: Plane) -> None:
    """Refuse a stress that has no area to act on. Walls that turn are left to the run, which measures the area."""
    if not any(stage.servo and stage.servo.stress for stage in plane.motion):
        return
    for number, mesh in scene.meshes.items():
        heights = plane.distances(mesh.placed_vertices[np.unique(mesh.faces)], 0.0)
        if min(-heights.min(), heights.max()) > NEGLIGIBLE * np.ptp(heights) + PARALLEL * scene.smallest_radius:
            raise InputError(
                f"servo: the mesh {scene.wall_names[number]!r} crosses this plane, so the area for its stress is "
                "undefined. Give force."
            )
    if any(not are_parallel(spin, wall.direction) for wall in scene.primitives.values() for spin in wall.spins):
        return
    for time in sorted({stage.start for wall in scene.walls for stage in wall.motion}):
        stage = plane.stage_at(time)
        if stage.servo and stage.servo.stress and not stage.removed:
            present = {
                name: wall
                for name, wall in zip(scene.wall_names, scene.walls, strict=True)
                if isinstance(wall, Primitive) and not wall.stage_at(time).removed
            }
            _check_bounded(scene, plane, present, time)


def _check_bounded(scene: ResolvedScene, plane: Plane, walls: dict[str, Primitive], time: float) -> None:
    inwards = [
        side * axis for axis, period in zip(np.eye(3), scene.periodic, strict=True) if period for side in (1, -1)
    ]
    for name, wall in walls.items():
        if isinstance(wall, Plane):
            inwards.append(np.array(wall.normal))
        elif not getattr(wall, "inside", False):
            continue
        elif (solid := wall.solid) and solid.shape == "box":
            inwards += [solid.axes[face // 2] * (-1) ** face for face in solid.facets]
        elif not isinstance(wall, Cylinder | Cone) or are_parallel(wall.axis, plane.normal, PARALLEL):
            return
        elif not wall.solid:
            raise InputError(
                f"servo: the axis of {name!r} is not square to this plane, so the area for its stress is undefined. "
                "Give force."
            )
    x, y = frame_around(np.array(plane.normal))[:2] @ np.reshape(inwards, (-1, 3)).T
    angles = np.sort(np.arctan2(y, x)[np.hypot(x, y) > NEGLIGIBLE])
    if len(angles) < 3 or np.diff(angles, append=angles[0] + 2 * math.pi).max() >= math.pi - NEGLIGIBLE:
        raise InputError(
            f"servo: the area for its stress is unbounded at {time:g} s. Close the plane in on every side with planes, "
            "a box, a cylinder or periodic axes, or give force. Meshes do not bound it."
        )
