"""Where each wall is at each step of a batch."""

from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.dem.laws import Law
from warp_examples.dem.walls.shapes import Cylinder, Plane, Wall
from warp_examples.stepping.clock import Schedule, steps_taken

wp.set_module_options({"enable_backward": False})

PLANE, CYLINDER, MESH = range(3)


@wp.struct
class Pose:
    shape: int
    reach: float  # the widest gap that counts as a contact with this wall [m]
    point: wp.vec3d  # on a plane, or on a cylinder's axis [m]
    direction: wp.vec3d  # a plane's normal, or a cylinder's axis
    radius: wp.float64  # a cylinder's; negative when the particles are outside [m]
    center: wp.vec3d  # that it turns about [m]
    rotation: wp.mat33d  # since the start
    velocity: wp.vec3d  # [m/s]
    angular_velocity: wp.vec3d  # [rad/s]
    tilt_rate: float  # of `direction` [rad/s]
    sway: float  # the speed at which turning carries a cylinder's `point` around [m/s]


@wp.struct
class Surface:
    """How a point of a wall moves."""

    velocity: wp.vec3  # [m/s]
    spin: wp.vec3  # [rad/s]


@wp.func
def surface_at(poses: wp.array2d[Pose], k: int, wall: int, point: wp.vec3d) -> Surface:
    spin = wp.vec3(poses[k, wall].angular_velocity)
    return Surface(wp.vec3(poses[k, wall].velocity) + wp.cross(spin, wp.vec3(point - poses[k, wall].center)), spin)


@wp.kernel
def pose_walls(schedule: Schedule, dt: wp.float64, start: wp.array[Pose], poses: wp.array2d[Pose]) -> None:
    k, wall = wp.tid()
    pose = start[wall]
    time = wp.float64(steps_taken(schedule, k)) * dt
    turn = wp.quat_from_axis_angle(wp.normalize(pose.angular_velocity), wp.length(pose.angular_velocity) * time)
    pose.rotation = wp.quat_to_matrix(turn)
    arm = pose.rotation * (pose.point - pose.center)
    pose.center += pose.velocity * time
    pose.point = pose.center + arm
    pose.direction = pose.rotation * pose.direction
    poses[k, wall] = pose


def _start_pose(wall: Wall, law: Law) -> Pose:
    pose = Pose()
    pose.shape, pose.reach = MESH, (wall.contact or law).reach
    pose.center, pose.rotation = wp.vec3d(*np.array(wall.center)), wp.mat33d(np.eye(3))
    pose.velocity, pose.angular_velocity = wp.vec3d(*wall.velocity), wp.vec3d(*wall.angular_velocity)
    if isinstance(wall, Plane):
        pose.shape, pose.point, pose.direction = PLANE, wp.vec3d(*wall.point), wp.vec3d(*wall.normal)
    elif isinstance(wall, Cylinder):
        pose.shape, pose.point, pose.direction = CYLINDER, wp.vec3d(*wall.point), wp.vec3d(*wall.axis)
        pose.radius = wall.radius if wall.inside else -wall.radius
        pose.sway = wp.length(wp.cross(pose.angular_velocity, pose.point - pose.center))
    pose.tilt_rate = wp.length(wp.cross(pose.angular_velocity, pose.direction))
    return pose


class WallPoses:
    """`poses[k, wall]` is where a wall is for step k of the batch."""

    def __init__(self, walls: Sequence[Wall], law: Law, schedule: Schedule, dt: float, device: wp.Device) -> None:
        self._schedule, self._dt = schedule, dt
        self._moving = any(wall.moves for wall in walls)
        start = [_start_pose(wall, law) for wall in walls]
        self._start = wp.array(start, dtype=Pose, device=device)
        self.poses = wp.array(start * schedule.batch, dtype=Pose, device=device).reshape((schedule.batch, len(walls)))

    def launch(self) -> None:
        """Place the moving walls for the next batch."""
        if self._moving:
            wp.launch(pose_walls, self.poses.shape, [self._schedule, wp.float64(self._dt), self._start, self.poses])
