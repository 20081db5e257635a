"""Meshes on the device. Those that move as one are joined into a *body*, with one tree of triangles."""

import math
from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.dem.walls.periodic import within_one_period
from warp_examples.dem.walls.shapes import Mesh, Wall
from warp_examples.dem.walls.triangles import Triangle, from_triangle
from warp_examples.particles.space import Period

wp.set_module_options({"enable_backward": False})

_FEWEST_CELLS, _MOST_CELLS = 512, 2**21  # of a body's map of clearances


@wp.struct
class Body:
    wall: int  # the first of its walls, whose pose is the body's
    first_triangle: int
    middle: wp.vec3d  # of its bounding box, relative to its centre of rotation [m]
    half_size: wp.vec3  # of that box [m]
    turning_speed: float  # of its fastest corner, from rotation alone [m/s]
    tree: wp.uint64  # of its triangles' boxes, relative to `middle`
    # A map of the box, which spares most particles the tree. Each cell has a distance that no triangle is within.
    first_cell: int
    cells: wp.vec3i
    cell_size: float  # [m]


@wp.struct
class Meshes:
    bodies: wp.array[Body]
    triangles: wp.array[Triangle]
    clearances: wp.array[float]  # [m]


@wp.func
def rounding_margin(body: Body) -> float:
    """More than float32 can be off by, anywhere in the body's box [m]."""
    return 1.0e-6 * wp.length(body.half_size)


@wp.func
def clearance_at(meshes: Meshes, body: Body, point: wp.vec3) -> float:
    """A distance [m] that no triangle is within, from a point relative to the body's middle."""
    inside = wp.min(wp.max(point, -body.half_size), body.half_size)
    cell = wp.min(wp.vec3i((inside + body.half_size) / body.cell_size), body.cells - wp.vec3i(1))
    mapped = meshes.clearances[body.first_cell + (cell.z * body.cells.y + cell.y) * body.cells.x + cell.x]
    return wp.max(mapped, wp.length(point - inside)) - rounding_margin(body)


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
        offset = from_triangle(meshes.triangles[body.first_triangle + found], body.middle + wp.vec3d(centre))
        distance = wp.min(distance, float(wp.length(offset)))
    meshes.clearances[body.first_cell + number] = distance - half_diagonal


def _moving_as_one(walls: Sequence[Wall]) -> list[list[int]]:
    """The numbers of the meshes, grouped by their motion."""
    groups: dict[object, list[int]] = {}
    for number, wall in enumerate(walls):
        if isinstance(wall, Mesh):
            pivot = wall.center if any(wall.angular_velocity) else None
            groups.setdefault((wall.velocity, wall.angular_velocity, pivot), []).append(number)
    return list(groups.values())


def _triangles_of(walls: Sequence[Wall], group: list[int], periodic: Sequence[Period]) -> np.ndarray:
    parts = []
    for number in group:
        wall = walls[number]
        assert isinstance(wall, Mesh)
        corners = within_one_period(wall.vertices[wall.faces], periodic) - np.array(walls[group[0]].center)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        areas = np.linalg.norm(normals, axis=1)
        part: np.ndarray = np.zeros(len(corners), Triangle.numpy_dtype())  # type: ignore[attr-defined]
        part["a"], part["b"], part["c"] = corners.transpose(1, 0, 2)
        part["normal"], part["wall"] = normals / np.maximum(areas, 1e-300)[:, None], number
        # Corners that are in line but for rounding have no plane to speak of.
        longest_side = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)
        parts.append(part[areas > 1e-12 * longest_side**2])
    return np.concatenate(parts, dtype=parts[0].dtype)


class MeshBodies:
    """Builds the bodies of a scene's meshes.

    Args:
        usual_reach: About how far from a particle's centre its candidates lie, at most [m].
        cells: For all the maps of clearances together.
    """

    def __init__(
        self, walls: Sequence[Wall], periodic: Sequence[Period], usual_reach: float, cells: int, device: wp.Device
    ) -> None:
        self._device = device
        self._trees: list[wp.Bvh] = []
        self.fastest = 0.0
        """The speed of the fastest corner of any mesh [m/s]."""
        groups = _moving_as_one(walls)
        cells_each = min(max(cells // max(1, len(groups)), _FEWEST_CELLS), _MOST_CELLS)
        bodies, parts, triangle_count, cell_count = [], [], 0, 0
        for group in groups:
            triangles = _triangles_of(walls, group, periodic)
            if len(triangles):
                body = self._body(triangles, walls[group[0]], cells_each, usual_reach)
                body.wall, body.first_triangle, body.first_cell = group[0], triangle_count, cell_count
                bodies.append(body)
                parts.append(triangles)
                triangle_count += len(triangles)
                cell_count += math.prod(body.cells)
        self.count = len(bodies)
        meshes = self.on_device = Meshes()
        if bodies:
            meshes.bodies = wp.array(bodies, dtype=Body, device=device)
            meshes.triangles = wp.array(np.concatenate(parts, dtype=parts[0].dtype), dtype=Triangle, device=device)
            meshes.clearances = wp.empty(cell_count, float, device=device)
        for index, body in enumerate(bodies):
            wp.launch(map_clearances, math.prod(body.cells), [meshes, index, usual_reach], device=device)

    def _body(self, triangles: np.ndarray, wall: Wall, cells: int, usual_reach: float) -> Body:
        corners = np.stack([triangles["a"], triangles["b"], triangles["c"]], axis=1)
        low, high = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
        middle, size = (low + high) / 2, high - low
        boxes = [wp.array(end - middle, dtype=wp.vec3, device=self._device) for end in (corners.min(1), corners.max(1))]
        self._trees.append(wp.Bvh(*boxes))
        cell_size = usual_reach / 4
        while np.prod(size // cell_size + 1) > cells:
            cell_size *= 1.1
        spin = np.array(wall.angular_velocity)
        turning_speed = float(np.linalg.norm(np.cross(spin, corners), axis=2).max())
        self.fastest = max(self.fastest, turning_speed + math.hypot(*wall.velocity))

        body = Body()
        body.middle, body.half_size, body.tree = wp.vec3d(*middle), wp.vec3(*size / 2), self._trees[-1].id
        body.turning_speed = turning_speed
        body.cells, body.cell_size = wp.vec3i(*(size // cell_size + 1).astype(int).tolist()), cell_size
        return body
