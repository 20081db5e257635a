"""Makes walls follow Newton's bodies, and hands the particles' forces back.

Newton's solver feels a step's forces one step late, which contacts would turn into a growing oscillation. So the wall
of a proxy is a free body on a damper, which gives way within a step. Each step launches it at the velocity of Newton's
body, plus enough to close part of the gap to where that body will be when it feels the forces. A slow running mean of
the particles' force is taken off it, so that a steady load leaves no gap in the end.

The wall of any other body is too heavy to give way, and goes straight to its place.
"""

import newton
import warp as wp

from warp_examples.dem.data.poses import Stage
from warp_examples.dem.data.wall_loads import FORCE, LOADS, TORQUE, Loads
from warp_examples.dem.newton.calls import Call
from warp_examples.dem.walls.body_loads import Bodies
from warp_examples.dem.walls.load_totals import Windows, mean_in_window
from warp_examples.dem.walls.poses import Walls, turn_between
from warp_examples.dem.walls.rigid_motion import Screw, added, momenta_at, turned
from warp_examples.stepping.clock import Schedule, halted

wp.set_module_options({"enable_backward": False})

KINEMATIC_MASS = 1.0e18  # [kg], and likewise its inertia [kg m²]
# A linear analysis of a body on an undamped spring, of any stiffness, finds these stable while the wall has 0.01 to
# 0.5 of the mass that the contact really moves. Newton's estimate of that mass can be three times too high.
PROXY_MASS_SHARE = 1 / 6
_CLOSING_SHARE = 0.3  # of the gap, in each coupled step
_DRAG = 2.0  # the rate at which the wall returns to the velocity of its launch, for each coupled step
_NEWEST_SHARE = 0.005  # of the running mean, in each coupled step
_PROXY, _KINEMATIC = int(newton.BodyFlags.PROXY), int(newton.BodyFlags.KINEMATIC)


@wp.struct
class Links:
    """Newton's bodies that have walls."""

    calls: wp.array[Call]  # one element, which all worlds share
    body_of: wp.array[wp.int32]  # by wall
    must_place: wp.array[wp.int32]  # by wall: whether the next step puts it straight at its body
    # The arrays below are by Newton's body.
    flags: wp.array[wp.int32]
    mass: wp.array[wp.float32]
    inverse_mass: wp.array[wp.float32]
    inertia: wp.array[wp.mat33]
    center_of_mass: wp.array[wp.vec3]
    wrench: wp.array[wp.spatial_vector]  # of the particles, about the centre of mass, over the last step [N, N m]
    impulse: wp.array[wp.spatial_vector]  # of that wrench, since the last harvest [N s, N m s]


@wp.func
def _gives_way(links: Links, body: int) -> bool:
    return links.flags[body] & (_PROXY | _KINEMATIC) == _PROXY and links.inverse_mass[body] > 0.0


@wp.kernel
def launch_walls(
    walls: Walls,
    schedule: Schedule,
    bodies: Bodies,
    links: Links,
    seconds_owed: wp.array[wp.float64],
) -> None:
    """Set each wall's mass and velocities for a coupled step. Its first substep has been ordered."""
    wall = bodies.numbers[wp.tid()]
    body = links.body_of[wall]
    call = links.calls[0]
    if halted(schedule) or call.is_first == 0:
        return
    body_q = call.body_q
    body_qd = call.body_qd
    coupled_dt = call.coupled_dt
    turn = wp.normalize(wp.quatd(wp.transform_get_rotation(body_q[body])))
    center = wp.vec3d(wp.transform_get_translation(body_q[body])) + wp.quat_rotate(turn, walls.starts[wall].center)
    state = walls.states[wall]
    if links.must_place[wall] == 1:
        links.must_place[wall] = 0
        state.stage = Stage()
        state.was_removed = 1
        state.since = schedule.clock[0].steps_done
        state.center = center
        state.turn = turn
        walls.states[wall] = state
        bodies.applied_force[wall] = wp.vec3()
        bodies.applied_torque[wall] = wp.vec3()
        schedule.clock[0].stale = 1

    inertia = bodies.constants[wall].inertia
    inertia.offset = wp.vec3d(links.center_of_mass[body]) - walls.starts[wall].center
    inertia.mass = wp.float64(KINEMATIC_MASS)
    inertia.tensor = inertia.mass * wp.identity(3, wp.float64)
    spin = wp.vec3d(wp.spatial_bottom(body_qd[body]))
    velocity = wp.vec3d(wp.spatial_top(body_qd[body])) - wp.cross(spin, wp.quat_rotate(turn, inertia.offset))
    # DEM takes whole steps, so its time is a little behind Newton's, or ahead.
    duration = wp.float64(schedule.clock[0].frame_end - schedule.clock[0].steps_done) * walls.dt
    behind = seconds_owed[0] - call.dt + duration
    time = wp.max(coupled_dt, duration)
    closing = wp.float64(1.0)
    drag = wp.float64(0.0)
    if _gives_way(links, body):
        inertia.mass = wp.float64(PROXY_MASS_SHARE * links.mass[body])
        inertia.tensor = wp.mat33d(PROXY_MASS_SHARE * links.inertia[body])
        closing = wp.float64(_CLOSING_SHARE)
        drag = wp.float64(_DRAG) / wp.max(time, wp.float64(_DRAG) * walls.dt)
        behind -= coupled_dt
    gap = added(Screw(center - state.center, turn_between(state.turn, turn)), Screw(velocity, spin), -behind)
    bodies.constants[wall].drag = drag
    bodies.constants[wall].inertia = inertia
    bodies.velocities[wall] = added(Screw(velocity, spin), gap, closing / time)
    bodies.momenta[wall] = momenta_at(turned(inertia, state.turn), bodies.velocities[wall])
    bodies.aimed_momenta[wall] = bodies.momenta[wall]


@wp.kernel
def gather_wrenches(
    walls: Walls, schedule: Schedule, bodies: Bodies, links: Links, loads: Loads, windows: Windows
) -> None:
    """Note what the particles have done to each body in Newton's step. A warp takes each body."""
    number, lane = wp.tid()
    dt = float(links.calls[0].dt)
    coupled_dt = float(links.calls[0].coupled_dt)
    wall = bodies.numbers[number]
    body = links.body_of[wall]
    force = wp.vec3()
    torque = wp.vec3()
    for axis in range(3):
        force[axis] = float(mean_in_window(schedule, loads, windows, LOADS * wall + FORCE + axis, lane))
        torque[axis] = float(mean_in_window(schedule, loads, windows, LOADS * wall + TORQUE + axis, lane))
    if lane != 0:
        return
    steps = schedule.clock[0].steps_done - windows.frame[LOADS * wall].step
    share = wp.where(halted(schedule), 0.0, float(steps) * float(walls.dt) / dt)
    force *= share / loads.per_newton
    torque *= share / loads.per_newton_metre
    bodies.applied_force[wall] = wp.lerp(bodies.applied_force[wall], -force, _NEWEST_SHARE * dt / coupled_dt)
    bodies.applied_torque[wall] = wp.lerp(bodies.applied_torque[wall], -torque, _NEWEST_SHARE * dt / coupled_dt)
    offset = wp.vec3(wp.quat_rotate(walls.states[wall].turn, bodies.constants[wall].inertia.offset))
    links.wrench[body] = wp.spatial_vector(force, torque - wp.cross(offset, force))
    links.impulse[body] = links.impulse[body] + dt * links.wrench[body]


@wp.kernel
def choose_for_reset(
    walls: Walls, links: Links, world: int, version: wp.array[wp.int32], taped: int, takes_particles: wp.array[wp.int32]
) -> None:
    """If the mask has this one of Newton's worlds, have its next step put each wall straight at its body."""
    call = links.calls[0]
    takes_particles[0] = 0
    if version[0] != taped:  # A program has captured this reset, and the world's arrays have been replaced since.
        return
    if call.world_mask.shape[0] > 0:
        if not call.world_mask[world]:
            return
    takes_particles[0] = call.with_particles
    for wall in range(links.body_of.shape[0]):
        body = links.body_of[wall]
        if body >= 0:
            links.must_place[wall] = 1
            links.impulse[body] = wp.spatial_vector()
            links.wrench[body] = wp.spatial_vector()
            if call.with_particles == 1:  # The wall's old place may be among the new particles.
                walls.states[wall].stage.removed = 1


@wp.kernel
def harvest(links: Links, proxy_of: wp.array[wp.int32], dt: float, wrenches: wp.array[wp.spatial_vector]) -> None:
    body = wp.tid()
    if proxy_of[body] >= 0:
        links.wrench[body] = links.impulse[body] / dt
        wrenches[proxy_of[body]] = links.wrench[body]
        links.impulse[body] = wp.spatial_vector()
