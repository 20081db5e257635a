"""Keeps the contact list valid for walls whose motion is not known when the list is built.

A wall's *course* is where it would go at the velocities that it had at the last sort. The list covers that course, and
for a body or a steered wall some *leeway* around it. So a new velocity needs no sort until that is used up.
"""

import warp as wp

from warp_examples.dem.data.poses import NO_END, Stage, WallState
from warp_examples.dem.walls.poses import RigidMotion, Walls, motion_at
from warp_examples.stepping.clock import NEVER_IN_KERNELS, Schedule

wp.set_module_options({"enable_backward": False})

_FOR_EVER = 1.0e9  # steps; no list lives so long


@wp.struct
class Course:
    step: wp.int64  # of the last sort
    motion: RigidMotion  # at that step
    leeway: float  # [m]
    angular_leeway: float  # [rad]
    expires: wp.int64  # the step at which the wall's stage takes it beyond its leeway


@wp.func
def leeway_left(course: Course, center: wp.vec3d, turn: wp.quatd, step: wp.int64, dt: wp.float64) -> wp.vec2:
    """How much further a wall with this pose may stray [m, rad]."""
    time = wp.float64(step - course.step) * dt
    shifted = wp.vec3(center - course.motion.center - course.motion.velocity * time)
    angles = wp.vec3(course.motion.angular_velocity * time)
    on_course = wp.quat_from_axis_angle(wp.normalize(angles), wp.length(angles)) * wp.quat(course.motion.turn)
    turned = wp.quat(turn) * wp.quat_inverse(on_course)
    angle = 2.0 * wp.atan2(wp.length(wp.vec3(turned.x, turned.y, turned.z)), wp.abs(turned.w))
    return wp.vec2(course.leeway - wp.length(shifted), course.angular_leeway - angle)


@wp.func
def _steps_within(
    room: float, rate: wp.vec3d, course_rate: wp.vec3d, step: wp.int64, end: wp.int64, dt: wp.float64
) -> float:
    """The steps for which a wall that has this `rate` until `end`, and none after, surely strays by under `room`."""
    moving = wp.where(end == NO_END, _FOR_EVER, wp.max(float(end - step), 0.0))
    while_moving = wp.length(wp.vec3((rate - course_rate) * dt))
    if room <= while_moving * moving:
        return wp.max(room, 0.0) / wp.max(while_moving, 1.0e-30)
    once_still = wp.max(wp.length(wp.vec3(course_rate * dt)), 1.0e-30)
    return wp.min(moving + (room - while_moving * moving) / once_still, _FOR_EVER)


@wp.func
def is_steady(stage: Stage) -> bool:
    """Whether the stage only shifts the wall, and turns it about its own centre, at constant rates."""
    return stage.has_center == 0 and stage.frequency == wp.float64(0.0) and stage.servo_force == wp.float64(0.0)


@wp.func
def expiry(course: Course, state: WallState, step: wp.int64, dt: wp.float64) -> wp.int64:
    """The first step that needs a new list, as far as a wall's stage goes. A body is watched step by step instead."""
    stage = state.stage
    if not is_steady(stage):  # The search allows for such a stage as a whole, until a move within it ends.
        shift_end = wp.where(stage.shift_end > step, stage.shift_end, NEVER_IN_KERNELS)
        return wp.min(shift_end, wp.where(stage.turn_end > step, stage.turn_end, NEVER_IN_KERNELS))
    now = motion_at(state, step, dt)
    room = leeway_left(course, now.center, now.turn, step, dt)
    shifting = _steps_within(room[0], now.velocity, course.motion.velocity, step, stage.shift_end, dt)
    turning = _steps_within(room[1], now.angular_velocity, course.motion.angular_velocity, step, stage.turn_end, dt)
    return step + wp.int64(wp.min(shifting, turning)) + wp.int64(1)


@wp.func
def note_first_expiry(courses: wp.array[Course], schedule: Schedule) -> None:
    first = wp.int64(NEVER_IN_KERNELS)
    for wall in range(courses.shape[0]):
        first = wp.min(first, courses[wall].expires)
    schedule.clock[0].lists_expire = first


@wp.kernel
def set_courses(walls: Walls, schedule: Schedule, courses: wp.array[Course]) -> None:
    """Note the course of each wall that has leeway, just before a sort."""
    step = schedule.clock[0].steps_done
    for wall in range(courses.shape[0]):
        course = Course()
        course.expires = NEVER_IN_KERNELS
        if walls.starts[wall].leeway > 0.0:
            course.step = step
            course.motion = motion_at(walls.states[wall], step, walls.dt)
            course.motion.velocity = walls.poses[0, wall].exact.velocity  # A body's are not those of its stage.
            course.motion.angular_velocity = walls.poses[0, wall].exact.angular_velocity
            course.leeway = walls.starts[wall].leeway
            course.angular_leeway = walls.starts[wall].angular_leeway
            if walls.poses[0, wall].is_free == 0:
                course.expires = expiry(course, walls.states[wall], step, walls.dt)
        courses[wall] = course
    note_first_expiry(courses, schedule)
