"""Owns the device data of the walls that are bodies. `body_motion.py` has the kernels."""

import math
from typing import Any

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.reduce import lanes_on
from warp_examples.dem.data.accumulators import Total
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.wall_loads import LOADS, POWER, Loads
from warp_examples.dem.scene.motion import STILL
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.resting import SLIGHT_DEPTH, planes_met_by
from warp_examples.dem.scene.supports import Support, extent_along, furthest_from
from warp_examples.dem.scene.walls import Wall
from warp_examples.dem.walls import body_motion
from warp_examples.dem.walls.body_loads import Bodies, DeviceBody
from warp_examples.dem.walls.poses import Walls
from warp_examples.dem.walls.resting import DeviceSupport, Footing, Grip
from warp_examples.dem.walls.rigid_motion import Screw
from warp_examples.dem.walls.uploads import arm_of
from warp_examples.stepping.clock import Schedule

_WIDEST_TURN = 0.5  # in a step, whatever the shape [rad]
_RESTITUTION = 0.5  # against a plane, under a law that has none of its own
_SAVED = ("momenta", "velocities", "applied_force", "applied_torque", "grips")


def _as_numbers(array: wp.array) -> np.ndarray:
    """Return a copy of an array of vectors, or of structs of two vectors, as a table."""
    rows = array.numpy()
    return np.hstack([rows[name] for name in rows.dtype.names]) if rows.dtype.names else rows.copy()


def _footing(scene: ResolvedScene, wall: Wall, supports: list[Support], plane: int) -> Footing:
    """The pair has the lesser of the values that each of its walls has against the particles."""
    floor, footing = scene.planes[plane], Footing()
    laws = [scene.material_table.against(scene.kinds.materials[0], one) for one in (wall, floor)]

    def least(key: str, default: float) -> float:
        return min(getattr(law, key, default) for law in laws)

    decrement = -math.log(least("restitution", _RESTITUTION))
    footing.plane, footing.damping_ratio = plane, decrement / math.hypot(math.pi, decrement)
    footing.friction, footing.rolling_friction = least("friction", 0.0), least("rolling_friction", 0.0)
    depth = np.dot(floor.normal, floor.point) - extent_along(supports, np.array(floor.normal))[0]
    footing.slack = depth if 0 < depth <= SLIGHT_DEPTH * furthest_from(supports, np.array(wall.pivot)) else 0.0
    return footing


def _clearance(scene: ResolvedScene, number: int, planes_met: list[int]) -> float:
    """Return how far from every plane a body must be, for none of its surface to lie in one under a particle [m]."""
    wall = scene.walls[number]
    if number not in scene.meshes:
        return math.inf
    solid, surface = wall.volume_moments(), wall.area_moments()
    is_thick = solid and surface and solid.amount / surface.amount > scene.largest_radius / 4
    rests_on_all = wall.body and wall.body.freedom[:3].all() and planes_met == list(scene.planes)
    if not scene.planes or (is_thick and rests_on_all):  # It covers whatever it has in a plane.
        return 0.0
    return arm_of(scene, number) + 2 * scene.largest_radius + scene.mesh_reach


def _starting_motion(wall: Wall) -> tuple[np.ndarray, np.ndarray]:
    """Return a body's momenta and its velocities at the start, as six numbers each."""
    stage, (mass, center, tensor) = wall.stage_at(0.0), wall.mass_properties
    velocity, spin, offset = np.array(stage.velocity), np.array(stage.angular_velocity), center - wall.pivot
    momentum = mass * (velocity + np.cross(spin, offset))
    return np.append(momentum, tensor @ spin + np.cross(offset, momentum)), np.append(velocity, spin)


class WallBodies:
    def __init__(
        self,
        scene: ResolvedScene,
        checkpoint: Checkpoint,
        walls: Walls,
        schedule: Schedule,
        loads: Loads,
        courses: wp.array,
    ) -> None:
        self._walls, self._schedule, self._device = walls, schedule, schedule.clock.device
        self._numbers, count = list(scene.free_walls), len(scene.walls)
        met = {number: planes_met_by(scene, number) for number in self._numbers}
        self._pairs = [(number, plane) for number, planes in met.items() for plane in planes]
        self._supports = {number: scene.walls[number].supports() for number, planes in met.items() if planes}
        self._clearances = {number: _clearance(scene, number, planes) for number, planes in met.items()}
        self.has_meshes = bool(scene.free_walls.keys() & scene.meshes.keys())
        self.are_clear_meshes = not any(self._clearances.values())
        """Whether only the meshes' kernel ever loads any body."""
        bodies = self.on_device = Bodies()
        bodies.numbers, bodies.courses = wp.array(self._numbers, dtype=wp.int32), courses
        bodies.newtons_each, bodies.newton_metres_each = 1 / loads.per_newton, 1 / loads.per_newton_metre
        bodies.leapfrogs = int(scene.contact.spins)
        bodies.level_velocities, bodies.aimed_momenta = wp.zeros(count, Screw), wp.zeros(count, Screw)
        totals = checkpoint.array("wall_totals", np.zeros((count * LOADS, 2), np.int64), is_optional=True)
        bodies.felt = wp.array(totals.reshape(count, LOADS, 2)[:, :POWER], dtype=Total)
        bodies.planes = wp.array(np.array(list(scene.planes)), dtype=wp.int32)
        bodies.footings = wp.zeros(len(self._pairs), Footing)
        self._upload_shapes(scene)
        self.take_constants(scene.at_step(checkpoint.steps))

        motions, applied = np.zeros((2, count, 6)), np.zeros((2, count, 3), np.float32)
        for number, wall in scene.free_walls.items():
            assert wall.body is not None
            motions[:, number], applied[:, number] = _starting_motion(wall), (wall.body.force, wall.body.torque)
        at_start = (*motions, *applied, np.zeros((len(self._pairs), 6), np.float32))
        dtypes: tuple[Any, ...] = (Screw, Screw, wp.vec3, wp.vec3, Grip)
        for name, numbers, dtype in zip(_SAVED, at_start, dtypes, strict=True):
            numbers = np.ascontiguousarray(checkpoint.array(f"wall_body_{name}", numbers))
            rows = numbers if dtype is wp.vec3 else numbers.view(dtype.numpy_dtype())[:, 0]
            setattr(bodies, name, wp.array(rows, dtype=dtype))

    def _upload_shapes(self, scene: ResolvedScene) -> None:
        constants, owners = [DeviceBody() for _ in scene.walls], [body for body, _ in self._pairs]
        tables: Any = []
        for number, wall in scene.free_walls.items():
            assert wall.body is not None
            body, pivot, (mass, center, tensor) = constants[number], np.array(wall.pivot), wall.mass_properties
            inertia, freedom = body.inertia, wall.body.freedom.astype(float)
            inertia.mass, inertia.offset, inertia.tensor = mass, wp.vec3d(*center - pivot), wp.mat33d(tensor)
            inertia.freedom.linear, inertia.freedom.angular = wp.vec3d(*freedom[:3]), wp.vec3d(*freedom[3:])
            body.gravity_share, body.widest_turn = float(not wall.body.is_proxy), min(wall.widest_turn, _WIDEST_TURN)
            body.size, body.clearance = arm_of(scene, number), self._clearances[number]
            if number in owners:
                supports, first = self._supports[number], owners.index(number)
                body.slight_depth = SLIGHT_DEPTH * float(body.size)
                body.footings = wp.vec2i(first, first + owners.count(number))
                body.supports = wp.vec2i(len(tables), len(tables) + len(supports))
                tables += [(support.point - pivot, support.radius, support.axis) for support in supports]
        self.on_device.constants = wp.array(constants, dtype=DeviceBody)
        self.on_device.supports = wp.array(np.array(tables, DeviceSupport.numpy_dtype()), dtype=DeviceSupport)  # type: ignore[attr-defined]

    def take_constants(self, scene: ResolvedScene) -> None:
        """Take the friction and the restitution against planes from the scene as it is now."""
        if self._pairs:
            footings = [_footing(scene, scene.walls[body], self._supports[body], plane) for body, plane in self._pairs]
            self.on_device.footings.assign(footings)

    def _launch(self, kernel: wp.Kernel, threads: int | tuple[int, int], inputs: list[object]) -> None:
        launching.launch(kernel, threads, [self._walls, *inputs], device=self._device, block_dim=lanes_on(self._device))

    def launch_place(self) -> None:
        self._launch(body_motion.place_bodies, len(self._numbers), [self._schedule, self.on_device])

    def launch_move(
        self, k: int, totals: wp.array, gravity: wp.array, which: int = body_motion.ALL, observing: bool = False
    ) -> None:
        """Move the bodies after step `k`. `totals` is the accumulator of the walls' loads, over all ranks."""
        inputs = [self._schedule, self.on_device, totals, gravity, k, which, observing]
        self._launch(body_motion.move_bodies, (len(self._numbers), lanes_on(self._device)), inputs)

    def level_velocities(self, wall: int) -> np.ndarray:
        """Return a body's velocity and angular velocity as two rows, after a `launch_move` with `observing`."""
        return _as_numbers(self.on_device.level_velocities)[wall].reshape(2, 3)

    def launch_add_velocities(self, wall: int, linear: Any, angular: Any = STILL) -> None:
        change = Screw()
        change.linear, change.angular = wp.vec3d(*linear), wp.vec3d(*angular)
        self._launch(body_motion.change_velocities, 1, [self.on_device, wall, change])

    @property
    def evolving(self) -> list[wp.array]:
        return [getattr(self.on_device, name) for name in (*_SAVED, "felt")]

    def saved(self) -> dict[str, np.ndarray]:
        return {f"wall_body_{name}": _as_numbers(getattr(self.on_device, name)) for name in _SAVED}
