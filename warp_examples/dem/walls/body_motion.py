"""Moves each body on after a step, under the forces that the step has added to its wall's totals.

The scheme is the particles' leapfrog, so a body's velocities are half a step behind its place. A warp takes each body:
its lanes share the sums, and then the first does the rest.
"""

import warp as wp

from warp_examples.core import split
from warp_examples.core.reduce import rejoin_lanes
from warp_examples.dem.data.accumulators import Total
from warp_examples.dem.data.poses import Pose, Stage, WallState
from warp_examples.dem.data.wall_loads import LOADS
from warp_examples.dem.walls.body_loads import Bodies, DeviceBody, is_clear_of_planes, load_of_particles, load_of_planes
from warp_examples.dem.walls.courses import leeway_left
from warp_examples.dem.walls.poses import RigidMotion, Walls, pose_in_stage, until_end
from warp_examples.dem.walls.rigid_motion import (
    HALF,
    Inertia,
    Screw,
    added,
    chosen,
    mobility_of,
    momenta_at,
    small_turn,
    turned,
    velocities_with,
)
from warp_examples.stepping.clock import Schedule, report_fault, step_is_skipped, steps_taken
from warp_examples.stepping.faults import BODY_UNSTABLE

# Two kernels write a body's pose, and both must give the same bits.
wp.set_module_options({"enable_backward": False, "fuse_fp": False})

# The bodies that a launch moves. See `is_clear_of_planes`.
ALL, CLEAR_MESHES, THE_REST = range(3)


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
def _driven_velocities(stage: Stage, step: wp.int64, dt: wp.float64, is_mean: bool) -> Screw:
    """The stage's velocities as a step begins, or their means over that step."""
    velocity = until_end(stage.velocity, step, stage.shift_end)
    steady = Screw(velocity, until_end(stage.angular_velocity, step, stage.turn_end))
    if stage.frequency == wp.float64(0.0):
        return steady
    phase = stage.frequency * wp.float64(step - stage.first_step) * dt
    rate = stage.frequency * wp.cos(phase)
    if is_mean:
        rate = (wp.sin(phase + stage.frequency * dt) - wp.sin(phase)) / dt
    return added(steady, Screw(stage.amplitude, stage.angle), rate)


@wp.func
def present_velocities(body: DeviceBody, state: WallState, own: Screw, step: wp.int64, dt: wp.float64) -> Screw:
    return chosen(_freedom_now(body, state), own, _driven_velocities(state.stage, step, dt, False))


@wp.func
def _pose_of(walls: Walls, wall: int, body: DeviceBody, state: WallState, velocities: Screw, step: wp.int64) -> Pose:
    shown = present_velocities(body, state, velocities, step, walls.dt)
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
def _drifted(
    inertia: Inertia, before: WallState, kicked: Screw, earlier: Screw, driven: Screw, dt: wp.float64
) -> tuple[WallState, Screw, Screw]:
    """A body's state, momenta and velocities after it has coasted for a step. `inertia` is as at the start of the run.

    The body moves at the rates that it has midway through the step, where its `earlier` velocities would put it. As
    its `center` moves on, the angular momentum about that point changes by −v × p.
    """
    midway = turned(inertia, small_turn(HALF * dt * earlier.angular) * before.turn)
    lost = HALF * dt * wp.cross(earlier.linear, momenta_at(midway, earlier).linear)
    velocities = velocities_with(midway, Screw(kicked.linear, kicked.angular - lost), driven)
    momenta = chosen(inertia.freedom, kicked, momenta_at(midway, velocities))
    momenta.angular -= dt * wp.cross(velocities.linear, momenta.linear)
    state = before
    state.center += dt * velocities.linear
    turn = small_turn(dt * velocities.angular) * before.turn
    state.turn = turn * (wp.float64(1.5) - HALF * wp.length_sq(turn))  # One step of Newton's method keeps its length 1.
    state.was_removed = 0
    return state, momenta, velocities


@wp.kernel
def move_bodies(
    walls: Walls,
    schedule: Schedule,
    bodies: Bodies,
    totals: wp.array2d[Total],
    gravity: wp.array[wp.vec3],
    k: int,
    which: int,
    observing: bool,
) -> None:
    """Follow step `k` of the batch.

    With `observing`, this follows a measuring pass instead, and writes only `level_velocities`.
    """
    number, lane = wp.tid()
    if not observing and step_is_skipped(schedule, k):
        return
    wall = bodies.numbers[number]
    if which != ALL:
        if is_clear_of_planes(walls, bodies, k, wall, lane) != (which == CLEAR_MESHES):
            return
    first_row = LOADS * wall + wp.where(observing, totals.shape[0] // 2, 0)
    load = load_of_particles(bodies, totals, first_row, wall, lane, not observing)
    of_planes = load_of_planes(walls, schedule, bodies, k, wall, lane, not observing)
    rejoin_lanes()
    if lane != 0:
        return

    step = steps_taken(schedule, k)
    dt = walls.dt
    body = bodies.constants[wall]
    before = walls.states[wall]
    inertia = body.inertia
    inertia.freedom = _freedom_now(body, before)
    weight = body.gravity_share * inertia.mass * wp.vec3d(gravity[0])
    load.linear += of_planes.linear + weight + wp.vec3d(bodies.applied_force[wall])
    load.angular += of_planes.angular + wp.vec3d(bodies.applied_torque[wall])
    load.angular += wp.cross(wp.quat_rotate(before.turn, inertia.offset), weight)
    if body.drag > wp.float64(0.0):
        load = added(load, added(bodies.aimed_momenta[wall], bodies.momenta[wall], wp.float64(-1.0)), body.drag)
    lag = wp.where(bodies.leapfrogs == 1 and step > wp.int64(0), HALF, wp.float64(0.0))
    lead = wp.where(bodies.leapfrogs == 1, HALF, wp.float64(1.0))
    kicked = added(bodies.momenta[wall], load, wp.where(observing, lag, lag + lead) * dt)
    driven = _driven_velocities(before.stage, step, dt, not observing)
    coasting = wp.where(observing, wp.float64(0.0), dt)
    state, momenta, velocities = _drifted(inertia, before, kicked, bodies.velocities[wall], driven, coasting)
    if observing:
        bodies.level_velocities[wall] = velocities
        return

    state.since = step + wp.int64(1)
    move, turn = wp.vec3(dt * velocities.linear), wp.length(wp.vec3(dt * velocities.angular))
    could_jump = wp.min(wp.length(move), wp.length(move - schedule.clock[0].drift)) > schedule.longest_relative_move
    if not (wp.isfinite(move) and turn < body.widest_turn) or (could_jump and state.stage.removed == 0):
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
