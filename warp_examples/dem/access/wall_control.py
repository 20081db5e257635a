"""Reading and steering a wall through device arrays, with no wait."""

import math
from typing import Any

import numpy as np
import warp as wp

from warp_examples.core.checks import Coordinate, PositiveAmount, Vector, checked
from warp_examples.core.descriptions import RefusedAssignmentError
from warp_examples.core.turns import using
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.walls.commands import Move
from warp_examples.dem.walls.control import WallControl, turning_axes
from warp_examples.errors import InputError

_SPARE_ENTRIES = 1.5  # times the usual, for a list that cannot grow without an error
_MOST_SPARE_CANDIDATES = 64  # for each particle
WRITABLE = ("position", "orientation", "velocity", "angular_velocity", "applied_force", "applied_torque")


def take_wall_edits(engine: Engine) -> None:
    """Wait for the device, and obey what a program has written in the walls' arrays since the last frame."""
    engine.finish()
    if engine.control and engine.control.editable:
        with using(engine.device):
            engine.control.launch_take_edits()
        engine.catch_up()


def reserve_for_control(engine: Engine) -> None:
    capacity = engine.particles.capacity
    candidates = min(engine.contacts.meshes.candidates_if_buried, _MOST_SPARE_CANDIDATES * capacity)
    engine.reserve_list(int(_SPARE_ENTRIES * engine.layout.entries * capacity), candidates)


def follow_steering(engine: Engine, wall: int, was_steered: bool, needs_before: tuple[object, ...]) -> None:
    """Change the kernels and the list, if a wall's steering has come to need that."""
    if needs_before != engine.walls.needs:
        engine.allow_for_changes()
    if not was_steered and wall in engine.scene.meshes:  # A steered mesh needs a mesh body of its own.
        engine.rebuild((engine.particles.capacity, engine.layout))
    if engine.control and engine.control.shows_arrays:
        reserve_for_control(engine)


def _refuse_capture(engine: Engine, wall: int) -> None:
    if engine.device.is_capturing:
        raise InputError(
            f"the first use of the wall {engine.scene.wall_names[wall]!r} in this way sets the solver up, which cannot "
            "be captured. Run one control step before the capture."
        )


def control_of(engine: Engine, wall: int, steers: bool = False, turns: bool = False, shows: bool = True) -> WallControl:
    """Return the engine's control, made ready for this use of a wall. Only the first such call waits.

    `steers` and `turns` say what commands may do to the wall, and `shows` whether frames must fill the arrays.
    """
    control, walls = engine.control, engine.walls
    if control and (control.shows_arrays or not shows) and (wall, steers, turns) in control.allowed:
        return control
    _refuse_capture(engine, wall)
    if shows and engine.ranks.size > 1:
        raise InputError("on several ranks a wall has no device arrays; read and set its properties instead")
    take_wall_edits(engine)
    was_steered, needs = wall in walls.steered, walls.needs
    with engine.ranks.together(), using(engine.device):
        parts = engine.scene, walls, engine.wall_loads, engine.loop.schedule, engine.unattended.refusal
        control = engine.control = control or WallControl(*parts, engine.make_shown_arrays())
        if shows and not control.shows_arrays:
            control.shows_arrays = True
            engine.unattended.outdate_graphs()
            control.launch_show()
        if steers:
            axes = np.eye(3)[turning_axes(engine.scene, engine.scene.walls[wall])].tolist() if turns else []
            walls.allow_steering(wall, walls.motion_of(wall, engine.steps), axes)
        follow_steering(engine, wall, was_steered or not steers, needs)
        if steers and not was_steered:
            engine.rebuild()  # The list must cover the wall's new leeway.
    control.allowed.add((wall, steers, turns))
    return control


def _on_device(name: str, value: Any, count: int, device: wp.Device) -> wp.array | None:
    """Return a flat view of a Warp array or of a CUDA tensor, or None for numbers on the host."""
    if not isinstance(value, wp.array) and not hasattr(value, "__cuda_array_interface__"):
        return None
    array = (
        value if isinstance(value, wp.array) else wp.from_dlpack(value.detach() if hasattr(value, "detach") else value)
    )
    is_float32 = array.dtype in (wp.float32, wp.vec3, wp.vec4, wp.quat)
    if not (is_float32 and array.is_contiguous and array.size * wp.types.type_size_in_bytes(array.dtype) == 4 * count):
        raise InputError(f"on a device, {name} must be {count} float32 numbers side by side")
    if array.device != device:
        raise InputError(f"{name} is on {array.device}, and the solver is on {device}")
    return array.view(wp.float32).flatten()


def _quaternion(value: Any) -> wp.quatd:
    parts = [checked("each of orientation", part, Coordinate) for part in (value if np.iterable(value) else ())]
    if len(parts) != 4 or not any(parts):
        raise InputError(f"orientation must be a quaternion (x, y, z, w), not {value!r}")
    return wp.quatd(*parts)


def move_to(engine: Engine, wall: int, position: Any, orientation: Any, seconds: float) -> None:
    body, move = engine.scene.walls[wall].body, Move()
    if position is None and orientation is None:
        raise InputError("move_to needs a position, an orientation or both")
    if body and ((position is not None and body.freedom[:3].all()) or (orientation is not None and body.turning_axes)):
        raise InputError("move_to drives a wall, and this body is free to move that way; push it, or set its velocity")
    steps = checked("seconds", seconds, PositiveAmount) / engine.scene.dt
    move.steps = max(1, math.floor(min(steps, 2.0**60) + 1e-6))
    move.shifts, move.turns = position is not None, orientation is not None
    position_array = move.position_array = _on_device("position", position, 3, engine.device)
    orientation_array = move.orientation_array = _on_device("orientation", orientation, 4, engine.device)
    if position is not None and position_array is None:
        move.position = wp.vec3d(*checked("position", position, Vector))
    if orientation is not None and orientation_array is None:
        move.orientation = _quaternion(orientation)

    waits = position_array is None and orientation_array is None and not engine.device.is_capturing
    control = control_of(engine, wall, steers=True, turns=orientation is not None, shows=not waits)
    if waits:
        take_wall_edits(engine)
    with using(engine.device):
        if engine.device.is_capturing:
            engine.unattended.launch_capture_start()
        control.launch_move(wall, move)
        if waits:
            control.launch_show()
            engine.finish()


class WallArrays:
    """One wall's pose and loads, as Warp arrays of one row that each frame fills. Reading or writing them never waits.

    speed, force = wp.to_torch(wall.arrays.velocity), wp.to_torch(wall.arrays.force)
    speed[0, 2] = gain * (force[0, 2] - load)
    solver.step()
    """

    __slots__ = ("_engine", "_number")

    def __init__(self, engine: Engine, number: int) -> None:
        self._engine, self._number = engine, number

    def __setattr__(self, name: str, value: Any) -> None:
        # Python assigns an array to itself after `arrays.velocity += change` has changed it in place.
        if name in self.__slots__:
            super().__setattr__(name, value)
        elif name not in WRITABLE or getattr(value, "ptr", None) != getattr(self, name).ptr:
            raise RefusedAssignmentError(
                f"a wall's arrays.{name} cannot be replaced. Change its {', '.join(WRITABLE)} in place."
            )

    def _row(self, array: wp.array) -> wp.array:
        return array[self._number : self._number + 1]

    def _motion(self, name: str, turns: bool) -> wp.array:
        control = control_of(self._engine, self._number, steers=True, turns=turns)
        if self._number not in control.editable:
            _refuse_capture(self._engine, self._number)
            with using(self._engine.device):
                control.allow_edits(self._number)
            self._engine.unattended.outdate_graphs()
        return self._row(getattr(control.on_device.edited, name))

    def _applied(self, name: str) -> wp.array:
        bodies, scene = self._engine.walls.bodies, self._engine.scene
        if bodies is None or self._number not in scene.free_walls:
            raise InputError(f"the wall {scene.wall_names[self._number]!r} has no body for an {name} to move")
        control_of(self._engine, self._number)
        return self._row(getattr(bodies.on_device, name))

    @property
    def position(self) -> wp.array:
        """Of the wall's own `center` [m]. A position or an orientation that is written is reached in the next frame."""
        return self._motion("position", turns=False)

    @property
    def orientation(self) -> wp.array:
        """The turn since the start, as a quaternion (x, y, z, w)."""
        return self._motion("orientation", turns=True)

    @property
    def velocity(self) -> wp.array:
        """[m/s]. Writing it, or `angular_velocity`, steers the wall. A body takes the free components that change."""
        return self._motion("velocity", turns=False)

    @property
    def angular_velocity(self) -> wp.array:
        """[rad/s]"""
        return self._motion("angular_velocity", turns=True)

    @property
    def force(self) -> wp.array:
        """The particles' mean force on the wall, over the last frame or the last call of `run` [N]."""
        return self._row(control_of(self._engine, self._number).on_device.force)

    @property
    def torque(self) -> wp.array:
        """Likewise, about the wall's `center` [N m]."""
        return self._row(control_of(self._engine, self._number).on_device.torque)

    @property
    def applied_force(self) -> wp.array:
        """A body's `force`, which holds until it is written again [N]."""
        return self._applied("applied_force")

    @property
    def applied_torque(self) -> wp.array:
        """A body's `torque` [N m]."""
        return self._applied("applied_torque")
