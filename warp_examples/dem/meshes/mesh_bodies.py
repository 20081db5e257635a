"""Meshes on the device. Those that move as one are joined into a *body*, with one tree of triangles."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import warp as wp

from warp_examples.core import split
from warp_examples.dem.data.meshes import MeshBody, Meshes, Triangle, rounding_margin
from warp_examples.dem.data.poses import Pose
from warp_examples.dem.meshes.sharing import digest_of, stored_once, tree_of
from warp_examples.dem.meshes.triangles import from_triangle
from warp_examples.dem.scene.mesh import Mesh, middle_of, within_one_period
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.walls import Wall
from warp_examples.dem.walls.face_totals import face_rows
from warp_examples.neighbors.sizes import most_numerous
from warp_examples.stepping.clock import Schedule

wp.set_module_options({"enable_backward": False})

_FEWEST_CELLS, _MOST_CELLS = 512, 2**21  # of a body's map of clearances
_DENSEST_PACKING = 1.25  # spheres in a cube of their diameter
_TRIANGLE_BYTES = wp.types.type_size_in_bytes(Triangle) + 128  # with its box and its nodes in a tree


@wp.func
def turning_speed(poses: wp.array2d[Pose], body: MeshBody) -> float:
    """The fastest that turning can move any corner, until the body's stage ends [m/s]."""
    if poses[0, body.wall].has_stage_center == 1:
        return poses[0, body.wall].sway + poses[0, body.wall].turn_rate * body.own_arm
    return poses[0, body.wall].turn_rate * body.arm


@wp.func
def unsteady_speed(poses: wp.array2d[Pose], body: MeshBody) -> float:
    """The most that any corner's velocity can differ from the body's present one, until its stage ends [m/s]."""
    return poses[0, body.wall].speed_change + turning_speed(poses, body)


@wp.kernel
def note_fastest_mesh(schedule: Schedule, meshes: Meshes, poses: wp.array2d[Pose], dt: float) -> None:
    fastest = float(0.0)
    for index in range(meshes.bodies.shape[0]):
        body = meshes.bodies[index]
        if poses[0, body.wall].removed == 0:
            fastest = wp.max(fastest, wp.length(poses[0, body.wall].velocity) + unsteady_speed(poses, body))
    schedule.clock[0].wall_move = fastest * dt


@wp.kernel
def map_clearances(meshes: Meshes, index: int, far_enough: float) -> None:
    """Fill one body's map. No clearance is measured beyond `far_enough` [m]."""
    body = meshes.bodies[index]
    number = wp.tid()
    cells = body.cells
    cell = wp.vec3i(number % cells.x, number // cells.x % cells.y, number // (cells.x * cells.y))
    centre = (wp.vec3(cell) + wp.vec3(0.5)) * body.cell_size - body.half_size
    half_diagonal = 0.87 * body.cell_size
    distance = far_enough + half_diagonal
    corner = wp.vec3(distance + rounding_margin(body))
    query = wp.bvh_query_aabb(body.tree, centre - corner, centre + corner)
    found = int(0)
    while distance > half_diagonal and wp.bvh_query_next(query, found):
        apart = from_triangle(meshes.triangles[body.first_triangle + found], split.shifted(body.middle, centre))
        distance = wp.min(distance, apart.distance.high)
    meshes.clearances[body.first_cell + number] = distance - half_diagonal


def moving_as_one(meshes: Mapping[int, Mesh], steered: Collection[int]) -> list[list[int]]:
    """The numbers of the meshes, grouped by their motion."""
    groups: dict[object, list[int]] = {}
    for number, mesh in meshes.items():
        pivot = mesh.pivot if mesh.spins else None
        goes_alone = number in steered or mesh.body or any(stage.servo for stage in mesh.stages)
        groups.setdefault(number if goes_alone else (tuple(mesh.stages), pivot), []).append(number)
    return list(groups.values())


def _longest_arm(corners: np.ndarray, wall: Wall, is_steered: bool) -> float:
    """The furthest corner's distance [m] from the wall's one axis of rotation, or from its centre if it has several."""
    if is_steered or wall.shaft is None:
        return float(np.linalg.norm(corners, axis=2).max())
    return float(np.linalg.norm(np.cross(wall.shaft, corners), axis=2).max() / np.linalg.norm(wall.shaft))


def _unit(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


def _has_plane(corners: np.ndarray) -> np.ndarray:
    """Whether each triangle has a plane to speak of. Corners that are in line but for rounding have none."""
    sides = np.roll(corners, -1, axis=1) - corners
    doubled_areas = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=1)
    return np.asarray(doubled_areas > 1e-12 * (sides**2).sum(axis=2).max(axis=1))


def _as_triangles(corners: np.ndarray) -> np.ndarray:
    sides = np.roll(corners, -1, axis=1) - corners
    longest = _unit(sides[np.arange(len(sides)), (sides**2).sum(axis=2).argmax(axis=1)])
    normals = np.cross(sides[:, 0], sides[:, 1])
    # Rounding tilts a sliver's normal, and a tilt along the sliver would lift its far end off its plane.
    normals = _unit(normals - longest * (normals * longest).sum(axis=1, keepdims=True))
    triangles: np.ndarray = np.zeros(len(corners), Triangle.numpy_dtype())  # type: ignore[attr-defined]
    split.fill(triangles["corners"], corners)
    split.fill(triangles["outwards"], _unit(np.cross(sides, normals[:, None])))
    split.fill(triangles["normal"], normals)
    return triangles


class _Surface(NamedTuple):
    """A body's triangles, in the frame of its first mesh."""

    corners: np.ndarray
    walls: np.ndarray
    faces: np.ndarray


def _surface_of(scene: ResolvedScene, group: list[int]) -> _Surface:
    """The first mesh's `translate` is left out from the start, so that it changes no bit of the result."""
    first, first_faces, parts = scene.meshes[group[0]], face_rows(scene).first, []
    origin = middle_of(first, relative_to=first.translate)
    periodic = [
        period and (period[0] - by, period[1] - by) for period, by in zip(scene.periodic, first.translate, strict=True)
    ]
    for number in group:
        wall = scene.meshes[number]
        corners, faces = within_one_period(wall.vertices_relative_to(first.translate)[wall.faces], periodic)
        kept = _has_plane(corners := corners - origin)
        parts.append((corners[kept], np.full(kept.sum(), number), first_faces[number] + faces[kept]))
    return _joined(parts)


def _joined(surfaces: Sequence[tuple[np.ndarray, ...]]) -> _Surface:
    return _Surface(*map(np.concatenate, zip(*surfaces, strict=True)))


def triangle_bytes(scene: ResolvedScene) -> int:
    return sum(len(mesh.faces) for mesh in scene.meshes.values()) * _TRIANGLE_BYTES


def triangles_digest(scene: ResolvedScene) -> bytes:
    """Return a digest that is the same for scenes that share their triangles on a device."""
    return digest_of(part for group in moving_as_one(scene.meshes, ()) for part in _surface_of(scene, group))


def _uploaded(surface: _Surface, device: wp.Device) -> wp.array:
    triangles = _as_triangles(surface.corners)
    triangles["wall"], triangles["face"] = surface.walls, surface.faces
    return wp.array(triangles, dtype=Triangle, device=device)


class MeshBodies:
    """Builds the bodies of a scene's meshes.

    Args:
        steered: The numbers of the walls that a program moves.
        usual_reach: About how far from a particle's centre its candidates lie, at most [m].
        cells: The number of cells in all the maps of clearances together.
    """

    def __init__(
        self, scene: ResolvedScene, steered: Collection[int], usual_reach: float, cells: int, device: wp.Device
    ) -> None:
        self._scene, self._usual_reach, self._device = scene, usual_reach, device
        self._trees: list[wp.Bvh] = []
        groups = moving_as_one(scene.meshes, steered)
        cells_each = min(max(cells // max(1, len(groups)), _FEWEST_CELLS), _MOST_CELLS)
        bodies, parts, triangle_count, cell_count = [], [], 0, 0
        for group in groups:
            corners = (surface := _surface_of(scene, group)).corners
            if len(corners):
                body = self._body(corners, scene.meshes[group[0]], group[0] in steered, cells_each, usual_reach)
                body.wall, body.first_triangle, body.first_cell = group[0], triangle_count, cell_count
                bodies.append(body)
                parts.append(surface)
                triangle_count += len(corners)
                cell_count += math.prod(body.cells)
        self.count = len(bodies)
        meshes = self.on_device = Meshes()
        if bodies:
            meshes.bodies = wp.array(bodies, dtype=MeshBody, device=device)
            meshes.triangles = stored_once(
                "triangles", whole := _joined(parts), device, lambda: _uploaded(whole, device)
            )
            meshes.clearances = wp.empty(cell_count, float, device=device)
        for index, body in enumerate(bodies):
            wp.launch(map_clearances, math.prod(body.cells), [meshes, index, usual_reach], device=device)

    @cached_property
    def candidates_if_buried(self) -> int:
        """About how many candidates there would be if packed particles buried every mesh."""
        volume, reach = 0.0, self._usual_reach  # The volume within reach of each triangle is added up [m³].
        for mesh in self._scene.meshes.values():
            sides = np.roll(mesh.corners, -1, axis=1) - mesh.corners
            doubled_area = np.linalg.norm(np.cross(sides[:, 0], sides[:, 1]), axis=-1).sum()
            edges = np.linalg.norm(sides, axis=-1).sum()
            volume += doubled_area * reach + math.pi / 2 * edges * reach**2 + 4 / 3 * math.pi * reach**3 * len(sides)
        diameter = 2 * most_numerous(self._scene.size_classes).largest
        return int(volume / diameter**3 * _DENSEST_PACKING)

    def _body(self, corners: np.ndarray, wall: Mesh, is_steered: bool, cells: int, usual_reach: float) -> MeshBody:
        low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
        middle, size = (low + high) / 2, high - low
        self._trees.append(tree_of(corners.min(axis=1) - middle, corners.max(axis=1) - middle, self._device))
        cell_size = usual_reach / 4
        while np.prod(size // cell_size + 1) > cells:
            cell_size *= 1.1

        body = MeshBody()
        body.middle, body.half_size, body.tree = split.vector_on_host(middle), wp.vec3(*size / 2), self._trees[-1].id
        body.arm = _longest_arm(corners + (middle_of(wall) - wall.pivot), wall, is_steered)
        body.own_arm = _longest_arm(corners, wall, is_steered)
        body.cells, body.cell_size = wp.vec3i(*(size // cell_size + 1).astype(int).tolist()), cell_size
        return body
