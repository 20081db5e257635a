"""Steers walls from the device, and shows their poses and loads there, so that a controller need not wait.

A *command* changes a wall's present stage. It needs a sort only once the wall has used up its leeway; see `courses.py`.
"""

import warp as wp

from warp_examples.dem.data.poses import NO_END, Stage
from warp_examples.dem.data.refusals import (
    CANNOT_REPEAT,
    JUMPS,
    LIST_FULL,
    NOT_DRIVEN,
    NOT_FINITE,
    TURNS_TOO_FAST,
    Refusal,
    refuse,
)
from warp_examples.dem.data.wall_loads import FORCE, LOADS, TORQUE, Loads
from warp_examples.dem.walls.body_loads import Bodies
from warp_examples.dem.walls.body_motion import add_velocities, present_velocities
from warp_examples.dem.walls.courses import Course, expiry, is_steady, note_first_expiry
from warp_examples.dem.walls.load_totals import Windows, mean_in_window
from warp_examples.dem.walls.poses import RigidMotion, Walls, entering, motion_at, turn_between
from warp_examples.dem.walls.rigid_motion import Screw
from warp_examples.stepping.clock import Schedule, halted

wp.set_module_options({"enable_backward": False})

_NEGLIGIBLE_TURN = 1.0e-6  # about a forbidden axis, which float32 may leave in a quaternion [rad]
_NAN = wp.constant(float("nan"))


@wp.struct
class Motions:
    """The walls' motion as a program sees it, by wall."""

    position: wp.array[wp.vec3]  # of the wall's own `center` [m]
    orientation: wp.array[wp.quat]  # since the start
    velocity: wp.array[wp.vec3]  # [m/s]
    angular_velocity: wp.array[wp.vec3]  # [rad/s]


@wp.struct
class Controls:
    editable: wp.array[wp.int32]  # the numbers of the walls whose motion a program may edit
    refusal: Refusal
    # The arrays below are by wall.
    shown: Motions  # as the last frame left them
    edited: Motions  # the program's copy
    force: wp.array[wp.vec3]  # [N]
    torque: wp.array[wp.vec3]  # [N m]
    widest_turn: wp.array[wp.float32]  # in a step [rad]
    turning_axes: wp.array[wp.vec3d]  # 1 for each axis that the wall may turn about, and otherwise 0
    courses: wp.array[Course]


@wp.struct
class Move:
    """A move to a pose. A part that is given is in its array, or in the field of the same name if that is empty."""

    steps: wp.int64
    shifts: int
    position: wp.vec3d  # [m]
    position_array: wp.array[wp.float32]
    turns: int
    orientation: wp.quatd
    orientation_array: wp.array[wp.float32]


@wp.func
def shifting_at(before: Stage, velocity: wp.vec3d, end: wp.int64) -> Stage:
    stage = before
    stage.velocity = velocity
    stage.shift_end = end
    stage.amplitude = wp.vec3d()
    stage.servo_force = wp.float64(0.0)
    stage.servo_stress = wp.float64(0.0)
    stage.servo_limit = wp.float64(0.0)
    return stage


@wp.func
def turning_at(before: Stage, angular_velocity: wp.vec3d, end: wp.int64) -> Stage:
    stage = before
    stage.angular_velocity = angular_velocity
    stage.turn_end = end
    stage.angle = wp.vec3d()
    return stage


@wp.func
def _moving(before: Stage, now: RigidMotion, move: Move, step: wp.int64, dt: wp.float64) -> Stage:
    stage = before
    time = wp.float64(move.steps) * dt
    if move.shifts == 1:
        stage = shifting_at(stage, (move.position - now.center) / time, step + move.steps)
    if move.turns == 1:
        stage = turning_at(stage, turn_between(now.turn, move.orientation) / time, step + move.steps)
    if move.shifts == 1 or move.turns == 1:
        stage.has_center = 0
    return stage


@wp.func
def command(walls: Walls, schedule: Schedule, controls: Controls, wall: int, wanted: Stage) -> bool:
    """Give a wall this stage from where it is, and return whether it was taken. Only one thread may call this."""
    stage = wanted
    old = walls.states[wall]
    step = schedule.clock[0].steps_done
    allowed = wp.cw_mul(stage.angular_velocity, controls.turning_axes[wall])
    lasting = wp.where(stage.turn_end == NO_END, 1.0, float(wp.float64(stage.turn_end - step) * walls.dt))
    reason = int(0)
    if schedule.clock[0].paused != 0:
        reason = LIST_FULL  # Any other cause of the pause has been noted already.
    elif not (wp.isfinite(wp.vec3(stage.velocity)) and wp.isfinite(wp.vec3(stage.angular_velocity))):
        reason = NOT_FINITE
    elif float(wp.length(stage.angular_velocity) * walls.dt) > controls.widest_turn[wall]:
        reason = TURNS_TOO_FAST
    elif stage.removed == 0 and float(wp.length(stage.velocity) * walls.dt) > schedule.longest_relative_move:
        reason = JUMPS
    elif float(wp.length(stage.angular_velocity - allowed)) * lasting > _NEGLIGIBLE_TURN:
        reason = CANNOT_REPEAT
    if reason != 0:
        refuse(controls.refusal, schedule, reason, wall)
        return False

    stage.angular_velocity = allowed
    if stage.has_center == 1:
        stage.center = motion_at(old, step, walls.dt).turning_center
    if stage.amplitude == wp.vec3d() and stage.angle == wp.vec3d():
        stage.frequency = wp.float64(0.0)
    state = entering(old, stage, step, walls.dt)
    state.is_steered = old.is_steered
    state.is_commanded = 1
    walls.states[wall] = state
    if not is_steady(old.stage):
        schedule.clock[0].stale = 1
    elif walls.poses[0, wall].is_free == 0:
        controls.courses[wall].expires = expiry(controls.courses[wall], state, step, walls.dt)
        note_first_expiry(controls.courses, schedule)
    return True


@wp.func
def start_move(walls: Walls, schedule: Schedule, controls: Controls, wall: int, move: Move) -> None:
    state = walls.states[wall]
    step = schedule.clock[0].steps_done
    command(
        walls, schedule, controls, wall, _moving(state.stage, motion_at(state, step, walls.dt), move, step, walls.dt)
    )


@wp.kernel
def move_wall(walls: Walls, schedule: Schedule, controls: Controls, wall: int, given: Move) -> None:
    move = given
    for index in range(move.position_array.shape[0]):
        move.position[index] = wp.float64(move.position_array[index])
    for index in range(move.orientation_array.shape[0]):
        move.orientation[index] = wp.float64(move.orientation_array[index])
    start_move(walls, schedule, controls, wall, move)


@wp.func
def _differ(first: wp.vec3, second: wp.vec3) -> bool:
    return first.x != second.x or first.y != second.y or first.z != second.z


@wp.func
def _edits(edited: wp.vec3, shown: wp.vec3, exact: wp.vec3d) -> wp.vec3d:
    """What a program has added to a vector. A component that it left alone keeps the bits that float32 cannot hold."""
    change = wp.vec3d()
    for axis in range(3):
        if edited[axis] != shown[axis]:
            change[axis] = wp.float64(edited[axis]) - exact[axis]
    return change


@wp.func
def _put(
    motions: Motions, wall: int, position: wp.vec3, orientation: wp.quat, velocity: wp.vec3, spin: wp.vec3
) -> None:
    motions.position[wall] = position
    motions.orientation[wall] = orientation
    motions.velocity[wall] = velocity
    motions.angular_velocity[wall] = spin


@wp.kernel
def take_edits(walls: Walls, schedule: Schedule, controls: Controls, bodies: Bodies) -> None:
    """Turn what a program has written in the arrays into commands. An edited pose is reached in one frame."""
    step = schedule.clock[0].steps_done
    edited = controls.edited
    shown = controls.shown
    if halted(schedule):  # In a graph that is out of date, `editable` may have been freed.
        return
    for index in range(controls.editable.shape[0]):
        wall = controls.editable[index]
        position = edited.position[wall]
        orientation = edited.orientation[wall]
        velocity = edited.velocity[wall]
        spin = edited.angular_velocity[wall]
        move = Move()
        move.shifts = wp.where(_differ(position, shown.position[wall]), 1, 0)
        move.turns = wp.where(orientation == shown.orientation[wall], 0, 1)
        has_velocity, has_spin = _differ(velocity, shown.velocity[wall]), _differ(spin, shown.angular_velocity[wall])
        if not (has_velocity or has_spin or move.shifts == 1 or move.turns == 1):
            continue
        if walls.poses[0, wall].is_free == 1:
            freedom = bodies.constants[wall].inertia.freedom
            if (move.shifts == 1 and wp.min(freedom.linear) > wp.float64(0.0)) or (
                move.turns == 1 and wp.max(freedom.angular) > wp.float64(0.0)
            ):
                refuse(controls.refusal, schedule, NOT_DRIVEN, wall)
                return
        stage = walls.states[wall].stage
        now = motion_at(walls.states[wall], step, walls.dt)
        if has_velocity:
            stage = shifting_at(stage, wp.vec3d(velocity), NO_END)
        if has_spin:
            stage = turning_at(stage, wp.vec3d(spin), NO_END)
        move.steps = wp.int64(schedule.steps_per_frame) - step % wp.int64(schedule.steps_per_frame)
        move.position = now.center + _edits(position, shown.position[wall], now.center)
        move.orientation = wp.quatd(orientation)
        if command(walls, schedule, controls, wall, _moving(stage, now, move, step, walls.dt)):
            if walls.poses[0, wall].is_free == 1:
                old = bodies.velocities[wall]
                linear = _edits(velocity, shown.velocity[wall], old.linear)
                add_velocities(
                    walls, bodies, wall, Screw(linear, _edits(spin, shown.angular_velocity[wall], old.angular))
                )
            _put(shown, wall, position, orientation, velocity, spin)


@wp.kernel
def show_walls(
    walls: Walls, schedule: Schedule, controls: Controls, bodies: Bodies, loads: Loads, windows: Windows
) -> None:
    """Fill the arrays, with a warp for each wall and load. A run that has stopped shows NaN."""
    wall, load, lane = wp.tid()
    mean = float(mean_in_window(schedule, loads, windows, LOADS * wall + load, lane))
    if lane != 0:
        return
    blank = wp.where(halted(schedule), _NAN, 0.0)
    if load < TORQUE:
        controls.force[wall][load - FORCE] = mean / loads.per_newton + blank
    else:
        controls.torque[wall][load - TORQUE] = mean / loads.per_newton_metre + blank
    if load == 0:
        step = schedule.clock[0].steps_done
        now = motion_at(walls.states[wall], step, walls.dt)
        rates = Screw(now.velocity, now.angular_velocity)
        if walls.poses[0, wall].is_free == 1:
            rates = present_velocities(
                bodies.constants[wall], walls.states[wall], bodies.velocities[wall], step, walls.dt
            )
        position, orientation = wp.vec3(now.center) + wp.vec3(blank), wp.quat(now.turn) * (1.0 + blank)
        velocity, spin = wp.vec3(rates.linear) + wp.vec3(blank), wp.vec3(rates.angular) + wp.vec3(blank)
        _put(controls.shown, wall, position, orientation, velocity, spin)
        _put(controls.edited, wall, position, orientation, velocity, spin)
