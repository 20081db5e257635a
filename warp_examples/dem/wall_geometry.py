"""Walls on the device: where each is at a given step, and where a sphere touches it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import warp as wp

from warp_examples.dem.laws import Material
from warp_examples.dem.materials import Law
from warp_examples.dem.walls import Cylinder, Mesh, Plane, Wall
from warp_examples.neighbors.search import Search, steps_taken

wp.set_module_options({"enable_backward": False})

PLANE = 0
CYLINDER = 1
MESH = 2
MOST_FACETS = 8  # contacts between one sphere and one mesh
Facets: Any = wp.types.matrix((MOST_FACETS, 4), wp.float32)  # tangent planes: a normal, and the distance to the centre


@wp.struct
class WallPose:
    """Positions are relative to the origin of the particles' space."""

    clear_side: wp.vec4  # a plane whose distance, if over a particle's radius, rules a contact out
    shape: int
    point: wp.vec3
    direction: wp.vec3  # a plane's normal, or a cylinder's axis
    radius: float  # a cylinder's; negative when the particles are outside
    mesh: wp.uint64  # its vertices are relative to `center`
    center: wp.vec3
    rotation: wp.quat
    velocity: wp.vec3
    angular_velocity: wp.vec3
    material: Material


@wp.kernel
def pose_walls(search: Search, dt: wp.float64, start: wp.array[WallPose], poses: wp.array2d[WallPose]) -> None:
    k, index = wp.tid()
    wall = start[index]
    time = wp.float64(steps_taken(search, k)) * dt
    angle = wp.float64(wp.length(wall.angular_velocity)) * time % wp.float64(6.283185307179586)
    wall.rotation = wp.quat_from_axis_angle(wp.normalize(wall.angular_velocity), float(angle))
    arm = wp.quat_rotate(wall.rotation, wall.point - wall.center)
    wall.center += wall.velocity * float(time)
    wall.point = wall.center + arm
    wall.direction = wp.quat_rotate(wall.rotation, wall.direction)
    if wall.shape == PLANE:
        n = wall.direction
        wall.clear_side = wp.vec4(n.x, n.y, n.z, -wp.dot(n, wall.point) - wall.material.reach)
    poses[k, index] = wall


@wp.func
def nearest_on_cylinder(wall: WallPose, position: wp.vec3) -> tuple[wp.vec3, float]:
    """The surface's normal towards the particles' side, and the distance [m] to it."""
    offset = position - wall.point
    radial = offset - wp.dot(offset, wall.direction) * wall.direction
    side = wp.sign(wall.radius)
    return -side * wp.normalize(radial), wall.radius - side * wp.length(radial)


@wp.func
def to_segment(a: wp.vec3, b: wp.vec3) -> wp.vec3:
    return a + (b - a) * wp.clamp(-wp.dot(a, b - a) / wp.max(wp.length_sq(b - a), 1.0e-30), 0.0, 1.0)


@wp.func
def to_triangle(a: wp.vec3, b: wp.vec3, c: wp.vec3) -> tuple[wp.vec3, bool]:
    """The point of a triangle that is nearest to the origin, and whether it is inside the face."""
    n = wp.cross(b - a, c - a)
    turns = wp.vec3(wp.dot(wp.cross(a, b - a), n), wp.dot(wp.cross(b, c - b), n), wp.dot(wp.cross(c, a - c), n))
    if wp.min(turns) > 0.0:
        unit = wp.normalize(n)
        return unit * wp.dot(a, unit), True
    nearest = to_segment(a, b)
    other = to_segment(b, c)
    if wp.length_sq(other) < wp.length_sq(nearest):
        nearest = other
    other = to_segment(c, a)
    if wp.length_sq(other) < wp.length_sq(nearest):
        nearest = other
    return nearest, False


@wp.func
def next_facet(mesh: wp.uint64, centre: wp.vec3, reach: float, facets: Facets, found: int) -> tuple[wp.vec4, int]:
    """The deepest contact that sticks out in front of all `found` so far, and how many do.

    A triangle on or behind an earlier contact's tangent plane is part of that contact. So a seam
    between coplanar triangles, or a convex edge, gives one contact, and a corner gives one a face.
    """
    tolerance = 1.0e-3 * reach + 4.0e-7 * wp.length(centre)
    best = wp.vec4()
    best_rank = float(2.0 * reach)
    candidates = int(0)
    face = int(0)
    query = wp.mesh_query_aabb(mesh, centre - wp.vec3(reach), centre + wp.vec3(reach))
    while wp.mesh_query_next(query, face):
        a = wp.mesh_get_point(mesh, 3 * face) - centre
        b = wp.mesh_get_point(mesh, 3 * face + 1) - centre
        point, inside = to_triangle(a, b, wp.mesh_get_point(mesh, 3 * face + 2) - centre)
        distance = wp.length(point)
        sticks_out = wp.where(distance < reach, 1, 0)
        for earlier in range(found):
            if wp.dot(facets[earlier], wp.vec4(point.x, point.y, point.z, 1.0)) < tolerance:
                sticks_out = 0
        if sticks_out == 1:
            candidates += 1
            rank = wp.where(inside, distance - tolerance, distance)  # near a seam, the face wins over the edge
            normal = -wp.normalize(point)
            # Ties are broken by direction, because the tree's order can differ between runs.
            if rank < best_rank or (
                rank == best_rank and wp.dot(normal - wp.vec3(best.x, best.y, best.z), wp.vec3(1.0, 0.7, 0.3)) > 0.0
            ):
                best = wp.vec4(normal.x, normal.y, normal.z, distance)
                best_rank = rank
    return best, candidates


class DeviceWalls:
    """A scene's walls, with one pose for each step of a batch."""

    def __init__(self, walls: Sequence[Wall], law: Law, search: Search, dt: float, device: wp.Device) -> None:
        self._search, self._dt, self._device = search, dt, device
        self._moving = any(wall.moves for wall in walls)
        self._meshes: list[wp.Mesh] = []
        poses = [self._start_pose(wall, law) for wall in walls]
        self._start = wp.array(poses, dtype=WallPose, device=device)
        self.poses = wp.array(poses * search.batch, dtype=WallPose, device=device).reshape((search.batch, len(poses)))

    def _start_pose(self, wall: Wall, law: Law) -> WallPose:
        origin = np.array([float(component) for component in self._search.space.origin])
        pose = WallPose()
        pose.center, pose.rotation = wp.vec3(*(np.array(wall.center) - origin)), wp.quat(0.0, 0.0, 0.0, 1.0)
        pose.velocity, pose.angular_velocity = wp.vec3(*wall.velocity), wp.vec3(*wall.angular_velocity)
        pose.material = (wall.contact or law).constants(wall.rigid)
        if isinstance(wall, Plane):
            point = np.array(wall.point) - origin
            if not wall.moves:  # the nearest point of the plane keeps the most digits
                point = np.dot(point, wall.normal) * np.array(wall.normal)
            pose.shape, pose.point, pose.direction = PLANE, wp.vec3(*point), wp.vec3(*wall.normal)
            pose.clear_side = wp.vec4(*wall.normal, -np.dot(point, wall.normal) - pose.material.reach)
        elif isinstance(wall, Cylinder):
            pose.shape, pose.point, pose.direction = (CYLINDER, wp.vec3(*(wall.point - origin)), wp.vec3(*wall.axis))
            pose.radius = wall.radius if wall.inside else -wall.radius
        else:
            assert isinstance(wall, Mesh)
            center = np.array(wall.center) if any(wall.angular_velocity) else origin
            points = wp.array(wall.vertices - center, dtype=wp.vec3, device=self._device)
            self._meshes.append(wp.Mesh(points, wp.array(wall.faces.ravel(), dtype=wp.int32, device=self._device)))
            pose.shape, pose.mesh, pose.center = MESH, self._meshes[-1].id, wp.vec3(*(center - origin))
        return pose

    def pose(self) -> None:
        """Launch the kernel that places moving walls for the next batch."""
        if self._moving:
            wp.launch(pose_walls, self.poses.shape, [self._search, wp.float64(self._dt), self._start, self.poses])
