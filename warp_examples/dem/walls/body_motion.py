"""Moves each body on after a step, under the forces that the step has added to its wall's totals.

The scheme is the particles' leapfrog, so a body's velocities are half a step behind its place. A warp takes each body:
its lanes share the sums, and then all work out the same numbers.
"""

import warp as wp

from warp_examples.core import split
from warp_examples.core.reduce import rejoin_lanes
from warp_examples.dem.data.accumulators import Total, read_total, units_in
from warp_examples.dem.data.poses import Pose, WallState
from warp_examples.dem.data.wall_loads import FORCE, LOADS, TORQUE
from warp_examples.dem.walls.courses import Course, leeway_left
from warp_examples.dem.walls.poses import RigidMotion, Walls, motion_at, pose_in_stage, turn_by
from warp_examples.dem.walls.resting import DeviceSupport, Footing, Grip, Patch, find_patch, plane_as_seen, press
from warp_examples.dem.walls.rigid_motion import (
    HALF,
    Inertia,
    Screw,
    added,
    chosen,
    mobility_of,
    momenta_at,
    turned,
    velocities_with,
)
from warp_examples.stepping.clock import Schedule, report_fault, step_is_skipped, steps_taken
from warp_examples.stepping.faults import BODY_IN_PLANE, BODY_UNSTABLE

# Two kernels write a body's pose, and both must give the same bits.
wp.set_module_options({"enable_backward": False, "fuse_fp": False})


@wp.struct
class DeviceBody:
    """What does not change about a body."""

    inertia: Inertia  # at the start
    gravity_share: wp.float64  # 0 for a proxy, and otherwise 1
    size: wp.float64  # the furthest that a support is from the wall's `center` [m]
    slight_depth: float  # `SLIGHT_DEPTH` of that size [m]
    widest_turn: float  # in a step [rad]
    supports: wp.vec2i  # the start and the end of its rows of `Bodies.supports`
    footings: wp.vec2i


@wp.struct
class Bodies:
    numbers: wp.array[wp.int32]  # of the walls that are bodies
    # The next arrays have a row for every wall.
    constants: wp.array[DeviceBody]
    momenta: wp.array[Screw]
    velocities: wp.array[Screw]
    level_velocities: wp.array[Screw]  # at the whole step, as of the last measuring pass
    applied_force: wp.array[wp.vec3]  # [N]
    applied_torque: wp.array[wp.vec3]  # [N m]
    felt: wp.array2d[Total]  # the wall's totals of force and torque, as far as they have acted
    courses: wp.array[Course]
    supports: wp.array[DeviceSupport]
    footings: wp.array[Footing]
    grips: wp.array[Grip]  # by footing
    per_newton: wp.float64  # as in `Loads`
    per_newton_metre: wp.float64
    leapfrogs: int  # whether the particles' velocities are half a step behind, as under every law with spin


@wp.func
def _freedom_now(body: DeviceBody, state: WallState) -> Screw:
    """A wall that is removed follows its stage along every axis, and so waits to be put back."""
    return wp.where(state.stage.removed == 1, Screw(), body.inertia.freedom)


@wp.func
def _inertia_now(body: DeviceBody, state: WallState) -> Inertia:
    inertia = turned(body.inertia, state.turn)
    inertia.freedom = _freedom_now(body, state)
    return inertia


@wp.func
def add_velocities(walls: Walls, bodies: Bodies, wall: int, change: Screw) -> None:
    """Add to a body's velocities along its free axes."""
    inertia = _inertia_now(bodies.constants[wall], walls.states[wall])
    free_change = chosen(inertia.freedom, change, Screw())
    bodies.velocities[wall] = added(bodies.velocities[wall], free_change, wp.float64(1.0))
    bodies.momenta[wall] = added(bodies.momenta[wall], momenta_at(inertia, free_change), wp.float64(1.0))


@wp.kernel
def change_velocities(walls: Walls, bodies: Bodies, wall: int, change: Screw) -> None:
    add_velocities(walls, bodies, wall, change)


@wp.func
def present_velocities(body: DeviceBody, state: WallState, own: Screw, driven: RigidMotion) -> Screw:
    return chosen(_freedom_now(body, state), own, Screw(driven.velocity, driven.angular_velocity))


@wp.func
def _pose_of(walls: Walls, wall: int, body: DeviceBody, state: WallState, velocities: Screw, step: wp.int64) -> Pose:
    shown = present_velocities(body, state, velocities, motion_at(state, step, walls.dt))
    placed = RigidMotion(state.center, state.center, state.turn, shown.linear, shown.angular)
    pose = pose_in_stage(walls.starts[wall], state, placed, step, walls.datum)
    pose.is_free = 1
    pose.mobility = mobility_of(_inertia_now(body, state))
    # The search covers the body's present course, and the leeway covers the rest.
    pose.speed_change = 0.0
    pose.turn_rate = wp.length(pose.angular_velocity)
    pose.tilt_rate = wp.length(wp.cross(pose.angular_velocity, pose.direction))
    pose.sway = wp.length(wp.cross(pose.angular_velocity, split.rounded_difference(pose.point, pose.center)))
    return pose


@wp.kernel
def place_bodies(walls: Walls, schedule: Schedule, bodies: Bodies) -> None:
    """Write the bodies' poses for the first step of a batch. A stage that has just begun launches its body first."""
    wall = bodies.numbers[wp.tid()]
    state = walls.states[wall]
    if state.stage.launches == 1:
        change = Screw()
        for axis in range(3):
            if state.stage.velocity[axis] != wp.float64(0.0):
                change.linear[axis] = state.stage.velocity[axis] - bodies.velocities[wall].linear[axis]
            if state.stage.angular_velocity[axis] != wp.float64(0.0):
                change.angular[axis] = state.stage.angular_velocity[axis] - bodies.velocities[wall].angular[axis]
        add_velocities(walls, bodies, wall, change)
        state.stage.launches = 0
        walls.states[wall] = state
    step = steps_taken(schedule, 0)
    walls.poses[0, wall] = _pose_of(walls, wall, bodies.constants[wall], state, bodies.velocities[wall], step)


@wp.func
def _load_of_planes(
    walls: Walls, schedule: Schedule, bodies: Bodies, k: int, wall: int, lane: int, is_step: bool
) -> Screw:
    body = bodies.constants[wall]
    center = walls.states[wall].center
    turn = walls.states[wall].turn
    load = Screw()
    for index in range(body.footings[0], body.footings[1]):
        footing = bodies.footings[index]
        normal, height = plane_as_seen(walls, k, footing.plane, center)
        patch, grip = Patch(), Grip()
        if height < body.size and walls.poses[k, wall].removed == 0 and walls.poses[k, footing.plane].removed == 0:
            supports = bodies.supports[body.supports[0] : body.supports[1]]
            patch = find_patch(supports, turn, normal, height + footing.slack, lane)
        if patch.depth > 0.0:
            has_returned = walls.poses[k, wall].was_put_back == 1 or walls.poses[k, footing.plane].was_put_back == 1
            if has_returned and patch.depth > body.slight_depth and lane == 0:
                if report_fault(schedule, BODY_IN_PLANE, wp.uint32(0), wall):
                    schedule.fault[0].other = wp.uint32(footing.plane)
            own = walls.poses[k, wall].exact
            plane = walls.poses[k, footing.plane].exact
            carried = plane.velocity + wp.cross(plane.angular_velocity, center - plane.turning_center)
            belt = wp.vec3d(walls.poses[k, footing.plane].belt - walls.poses[k, wall].belt)
            carried += belt - wp.dot(belt, normal) * normal
            relative = Screw(own.velocity - carried, own.angular_velocity - plane.angular_velocity)
            mobility = walls.poses[k, wall].mobility
            mass = float(body.inertia.mass)
            on_body, new_grip = press(
                footing, patch, bodies.grips[index], wp.vec3(normal), relative, mobility, mass, float(walls.dt)
            )
            load = added(load, on_body, wp.float64(1.0))
            grip = new_grip
        rejoin_lanes()
        if is_step and lane == 0:
            bodies.grips[index] = grip
    return load


@wp.func
def _load_of_particles(
    bodies: Bodies, totals: wp.array2d[Total], first: int, wall: int, lane: int, is_step: bool
) -> Screw:
    """A step's load is what it has added to the totals. A measuring pass has rows of its own, which start at zero."""
    load = Screw()
    for axis in range(3):
        force, torque = read_total(totals, first + FORCE + axis, lane), read_total(totals, first + TORQUE + axis, lane)
        old_force = wp.where(is_step, bodies.felt[wall, FORCE + axis], Total())
        old_torque = wp.where(is_step, bodies.felt[wall, TORQUE + axis], Total())
        load.linear[axis] = units_in(force - old_force) / bodies.per_newton
        load.angular[axis] = units_in(torque - old_torque) / bodies.per_newton_metre
        rejoin_lanes()
        if is_step and lane == 0:
            bodies.felt[wall, FORCE + axis] = force
            bodies.felt[wall, TORQUE + axis] = torque
    return load


@wp.kernel
def move_bodies(
    walls: Walls,
    schedule: Schedule,
    bodies: Bodies,
    totals: wp.array2d[Total],
    gravity: wp.array[wp.vec3],
    k: int,
    observing: bool,
) -> None:
    """Follow step `k` of the batch. A rank has already counted its step, and passes −1.

    With `observing`, this follows a measuring pass instead, and writes only `level_velocities`.
    """
    number, lane = wp.tid()
    if not observing and step_is_skipped(schedule, k):
        return
    wall = bodies.numbers[number]
    step = steps_taken(schedule, k)
    dt = walls.dt
    body = bodies.constants[wall]
    state = walls.states[wall]
    inertia = _inertia_now(body, state)
    first_row = LOADS * wall + wp.where(observing, totals.shape[0] // 2, 0)
    load = _load_of_particles(bodies, totals, first_row, wall, lane, not observing)
    load = added(
        load, _load_of_planes(walls, schedule, bodies, wp.max(k, 0), wall, lane, not observing), wp.float64(1.0)
    )
    weight = body.gravity_share * inertia.mass * wp.vec3d(gravity[0])
    load.linear += weight + wp.vec3d(bodies.applied_force[wall])
    load.angular += wp.cross(inertia.offset, weight) + wp.vec3d(bodies.applied_torque[wall])
    lag = wp.where(bodies.leapfrogs == 1 and step > wp.int64(0), HALF, wp.float64(0.0))
    lead = wp.where(bodies.leapfrogs == 1, HALF, wp.float64(1.0))
    momenta = added(bodies.momenta[wall], load, wp.where(observing, lag, lag + lead) * dt)

    now, ahead = motion_at(state, step, dt), motion_at(state, step + wp.int64(1), dt)
    driven = Screw(now.velocity, now.angular_velocity)
    if not observing and state.stage.frequency > wp.float64(0.0):
        driven = Screw(HALF * (now.velocity + ahead.velocity), HALF * (now.angular_velocity + ahead.angular_velocity))
    velocities = velocities_with(inertia, momenta, driven)
    if observing:
        bodies.level_velocities[wall] = velocities
        return

    # The body turns at the rate that it has midway through the step. As its `center` moves on, the angular momentum
    # about that point changes by −v × p.
    midway = momenta
    midway.angular -= HALF * dt * wp.cross(velocities.linear, momenta_at(inertia, velocities).linear)
    inertia = turned(inertia, turn_by(velocities.angular, HALF * dt))
    velocities = velocities_with(inertia, midway, driven)
    followed = momenta_at(inertia, velocities)
    momenta = chosen(inertia.freedom, momenta, followed)
    momenta.angular -= dt * wp.cross(velocities.linear, momenta.linear)
    moved = Screw(state.center + dt * velocities.linear, wp.vec3d())
    state.center = chosen(inertia.freedom, moved, Screw(ahead.center, wp.vec3d())).linear
    freely_turned = turn_by(velocities.angular, dt) * state.turn
    state.turn = wp.normalize(wp.where(wp.max(inertia.freedom.angular) > wp.float64(0.0), freely_turned, ahead.turn))
    state.since = step + wp.int64(1)
    state.was_removed = 0

    rejoin_lanes()
    if lane != 0:
        return
    move, turn = wp.length(wp.vec3(dt * velocities.linear)), wp.length(wp.vec3(dt * velocities.angular))
    if not (move < schedule.longest_move and turn < body.widest_turn):  # true of NaN too
        report_fault(schedule, BODY_UNSTABLE, wp.uint32(0), wall)
    if schedule.faulted[0] != 0:
        schedule.clock[0].batch_length = k + 1
        return
    walls.states[wall] = state
    bodies.momenta[wall] = momenta
    bodies.velocities[wall] = velocities
    if k + 1 < walls.poses.shape[0]:
        walls.poses[k + 1, wall] = _pose_of(walls, wall, body, state, velocities, state.since)
    room = leeway_left(bodies.courses[wall], state.center, state.turn, state.since, dt)
    if wp.min(room) < 0.0 and state.stage.removed == 0:
        schedule.clock[0].batch_length = k + 1
        schedule.clock[0].stale = 1
