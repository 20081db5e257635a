"""Where each wall is at each step of a batch.

A `WallState` holds a wall's present stage, and where it was when that stage began. Each pose is worked out directly
from there, so no error builds up from step to step.
"""

import warp as wp

from warp_examples.core import split
from warp_examples.dem.data.poses import NO_END, SERVO_STEPS, ExactPose, Pose, Stage, WallState
from warp_examples.dem.walls.primitives import PLANE
from warp_examples.stepping.clock import NEVER_IN_KERNELS, Schedule, steps_taken

wp.set_module_options({"enable_backward": False})

_NEARBY = 1.25  # A servo keeps its speed and trim in a new stage if its force changes by no more than this factor,
_SAME_WAY = 0.99  # and if the cosine of the change in its direction is over this.


@wp.struct
class WallStart:
    """A wall at the start of a run. The fields are as in `Pose`, but points are in the scene's coordinates."""

    shape: int
    reach: float
    wears: int
    can_be_jumped: int
    point: wp.vec3d
    axes: wp.mat33d
    direction: wp.vec3d
    size: wp.vec3d
    center: wp.vec3d
    role: int
    facets: int
    slant: wp.vec3d
    sliding_weight: float
    impact_weight: float
    first_eroded_face: int
    curvature: float
    leeway: float
    angular_leeway: float


@wp.struct
class Walls:
    """The arrays of `WallKinematics`, each by wall."""

    starts: wp.array[WallStart]
    states: wp.array[WallState]
    poses: wp.array2d[Pose]  # by `k` and wall
    datum: wp.vec3d  # of the space [m]
    dt: wp.float64  # [s]


@wp.struct
class RigidMotion:
    center: wp.vec3d  # the wall's own [m]
    turning_center: wp.vec3d  # [m]
    turn: wp.quatd
    velocity: wp.vec3d  # of `turning_center` [m/s]
    angular_velocity: wp.vec3d  # [rad/s]


@wp.func
def turn_by(rate: wp.vec3d, amount: wp.float64) -> wp.quatd:
    if rate == wp.vec3d():  # Most walls do not turn, and a sine in float64 is slow.
        return wp.quat_identity(wp.float64)
    return wp.quat_from_axis_angle(wp.normalize(rate), wp.length(rate) * amount)


@wp.func
def turn_between(start: wp.quatd, end: wp.quatd) -> wp.vec3d:
    """The shortest turn from one orientation to another, as its axis times its angle [rad]."""
    turn = end / wp.length(end) * wp.quat_inverse(start)
    along_axis = wp.vec3d(turn.x, turn.y, turn.z) * wp.sign(turn.w)
    sine = wp.length(along_axis)
    return along_axis * (wp.float64(2.0) * wp.atan2(sine, wp.abs(turn.w)) / wp.max(sine, wp.float64(1.0e-30)))


@wp.func
def steps_moved(since: wp.int64, step: wp.int64, end: wp.int64) -> wp.float64:
    """The steps from `since` to `step` that come before a move's `end`."""
    return wp.float64(wp.where(end == NO_END, step - since, wp.min(step, end) - wp.min(since, end)))


@wp.func
def until_end(rate: wp.vec3d, step: wp.int64, end: wp.int64) -> wp.vec3d:
    return wp.where(end == NO_END or step < end, rate, wp.vec3d())


@wp.func
def motion_at(state: WallState, step: wp.int64, dt: wp.float64) -> RigidMotion:
    """Where the stage has taken the wall by this step."""
    stage = state.stage
    time = steps_moved(state.since, step, stage.shift_end) * dt
    placed = RigidMotion()
    placed.center = wp.where(stage.has_center == 1, stage.center, state.center) + stage.velocity * time
    placed.turn = turn_by(stage.angular_velocity, steps_moved(state.since, step, stage.turn_end) * dt) * state.turn
    placed.velocity = until_end(stage.velocity, step, stage.shift_end)
    placed.angular_velocity = until_end(stage.angular_velocity, step, stage.turn_end)
    if stage.frequency > wp.float64(0.0):
        phase = stage.frequency * wp.float64(step - stage.first_step) * dt
        swing = wp.sin(phase) - wp.sin(stage.frequency * wp.float64(state.since - stage.first_step) * dt)
        rate = stage.frequency * wp.cos(phase)
        rock = turn_by(stage.angle, swing)
        placed.center += stage.amplitude * swing
        placed.turn = rock * placed.turn
        placed.velocity += stage.amplitude * rate
        placed.angular_velocity = wp.quat_rotate(rock, placed.angular_velocity) + stage.angle * rate
    if stage.servo_force > wp.float64(0.0):
        direction = wp.quat_rotate(state.turn, stage.servo_direction)
        travel = state.servo_travel + state.servo_speed * wp.float64(step - state.servo_step) * dt
        placed.center += direction * travel
        placed.velocity += direction * state.servo_speed
    placed.turning_center = placed.center
    if stage.has_center == 1:
        placed.center += wp.quat_rotate(placed.turn, wp.quat_rotate_inv(state.turn, state.center - stage.center))
    return placed


@wp.func
def _placed_pose(start: WallStart, placed: RigidMotion, datum: wp.vec3d) -> Pose:
    """A `Pose` with the fields that follow from the wall's shape and its rigid motion."""
    rotation = wp.quat_to_matrix(placed.turn)
    center, direction = placed.center - datum, rotation * start.direction
    point = center + rotation * (start.point - start.center)
    if start.shape == PLANE:  # Any of its points will do, and split numbers are most precise near the datum.
        point = wp.dot(point, direction) * direction
    pose = Pose()
    pose.shape = start.shape
    pose.reach = start.reach
    pose.wears = start.wears
    pose.can_be_jumped = start.can_be_jumped
    pose.role = start.role
    pose.facets = start.facets
    pose.slant = split.vector_from(start.slant)
    pose.sliding_weight = start.sliding_weight
    pose.impact_weight = start.impact_weight
    pose.first_eroded_face = start.first_eroded_face
    pose.curvature = start.curvature
    pose.leeway = start.leeway
    pose.angular_leeway = start.angular_leeway
    pose.point = split.vector_from(point)
    pose.axes = split.matrix_from(start.axes * wp.transpose(rotation))
    pose.direction = wp.vec3(direction)
    pose.size = split.vector_from(start.size)
    pose.center = split.vector_from(placed.turning_center - datum)
    pose.velocity = wp.vec3(placed.velocity)
    pose.angular_velocity = wp.vec3(placed.angular_velocity)
    pose.exact = ExactPose(placed.center, placed.turning_center, rotation, placed.velocity, placed.angular_velocity)
    return pose


@wp.func
def pose_in_stage(start: WallStart, state: WallState, placed: RigidMotion, step: wp.int64, datum: wp.vec3d) -> Pose:
    stage = state.stage
    pose = _placed_pose(start, placed, datum)
    pose.belt = wp.vec3(pose.exact.rotation * stage.belt)
    pose.removed = stage.removed
    pose.has_stage_center = stage.has_center
    pose.was_put_back = wp.where(state.was_removed == 1 and stage.removed == 0 and step == state.since, 1, 0)
    if stage.servo_force > wp.float64(0.0):
        pose.servo_direction = wp.vec3(wp.quat_rotate(state.turn, stage.servo_direction))
        pose.servo_reads = wp.where((step + wp.int64(1)) % wp.int64(SERVO_STEPS) == wp.int64(0), 1, 0)

    rocking = float(stage.frequency) * wp.length(wp.vec3(stage.angle))
    arm = split.rounded_difference(pose.point, pose.center)
    pose.speed_change = 2.0 * (float(stage.frequency) * wp.length(wp.vec3(stage.amplitude)) + float(stage.servo_limit))
    pose.turn_rate = wp.length(wp.vec3(until_end(stage.angular_velocity, step, stage.turn_end))) + rocking
    pose.tilt_rate = wp.length(wp.cross(pose.angular_velocity, pose.direction)) + 2.0 * rocking
    pose.sway = wp.length(wp.cross(pose.angular_velocity, arm)) + 2.0 * rocking * wp.length(arm)
    return pose


@wp.kernel
def pose_walls(walls: Walls, schedule: Schedule) -> None:
    """Place each wall for each step of a batch. This is in float64, but has only one thread for each wall and step."""
    k, wall = wp.tid()
    step = steps_taken(schedule, k)
    state = walls.states[wall]
    walls.poses[k, wall] = pose_in_stage(walls.starts[wall], state, motion_at(state, step, walls.dt), step, walls.datum)


@wp.func
def _servo_goes_on(old: Stage, new: Stage) -> bool:
    greater, lesser = wp.max(old.servo_force, new.servo_force), wp.min(old.servo_force, new.servo_force)
    if wp.max(old.servo_stress, new.servo_stress) > wp.float64(0.0):
        greater = wp.max(old.servo_stress, new.servo_stress)
        lesser = wp.min(old.servo_stress, new.servo_stress)
    is_same_way = wp.dot(old.servo_direction, new.servo_direction) > wp.float64(_SAME_WAY)
    return is_same_way and greater <= wp.float64(_NEARBY) * lesser and old.removed == new.removed


@wp.func
def entering(old: WallState, stage: Stage, step: wp.int64, dt: wp.float64) -> WallState:
    placed = motion_at(old, step, dt)
    state = WallState()
    state.stage = stage
    state.next_stage = old.next_stage
    state.was_removed = wp.where(old.since == step and old.was_removed == 1, 1, old.stage.removed)
    state.since = step
    state.center = placed.center
    state.turn = wp.normalize(placed.turn)
    state.servo_step = step
    if _servo_goes_on(old.stage, stage):
        state.servo_speed = wp.clamp(old.servo_speed, -stage.servo_limit, stage.servo_limit)
        state.servo_trim = old.servo_trim
        state.servo_has_arrived = old.servo_has_arrived
        state.servo_touches = old.servo_touches
    return state


@wp.kernel
def begin_stages(schedule: Schedule, dt: wp.float64, stages: wp.array[Stage], states: wp.array[WallState]) -> None:
    """Begin the stages that are due, and set the loop's next stop. Each wall has a last stage that is never due."""
    step = schedule.clock[0].steps_done
    next_forced_sort = wp.int64(NEVER_IN_KERNELS)
    for wall in range(states.shape[0]):
        while stages[states[wall].next_stage].first_step <= step:
            state = entering(states[wall], stages[states[wall].next_stage], step, dt)
            state.next_stage += 1
            states[wall] = state
        next_forced_sort = wp.min(next_forced_sort, stages[states[wall].next_stage].first_step)
    schedule.clock[0].next_forced_sort = next_forced_sort


@wp.kernel
def steer_wall(schedule: Schedule, dt: wp.float64, wall: int, stage: Stage, states: wp.array[WallState]) -> None:
    state = entering(states[wall], stage, schedule.clock[0].steps_done, dt)
    state.is_steered = 1
    state.is_commanded = wp.where(stage.shift_end == NO_END and stage.turn_end == NO_END, 0, 1)
    states[wall] = state
    schedule.clock[0].stale = 1  # The contact list was built for the old motion.
