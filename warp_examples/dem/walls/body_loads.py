"""The bodies' device data, and the loads that particles and planes put on each.

A warp takes each body. Its lanes share the work here, so every lane must call these functions.
"""

import warp as wp

from warp_examples.core.intrinsics import lowest_bit
from warp_examples.core.reduce import lanes, lanes_that, rejoin_lanes
from warp_examples.dem.data.accumulators import Total, read_total, units_in
from warp_examples.dem.data.wall_loads import FORCE, POWER, TORQUE
from warp_examples.dem.walls.courses import Course
from warp_examples.dem.walls.poses import Walls
from warp_examples.dem.walls.resting import DeviceSupport, Footing, Grip, find_patch, plane_as_seen, press
from warp_examples.dem.walls.rigid_motion import Inertia, Screw, added
from warp_examples.stepping.clock import Schedule, report_fault
from warp_examples.stepping.faults import BODY_IN_PLANE


@wp.struct
class DeviceBody:
    """What no step changes about a body."""

    inertia: Inertia  # at the start
    gravity_share: wp.float64  # 0 for a proxy, and otherwise 1
    drag: wp.float64  # the rate at which a proxy returns to its `aimed_momenta`; otherwise 0 [1/s]
    size: wp.float64  # the furthest that any part is from the wall's `center` [m]
    clearance: wp.float64  # that the body needs from each plane; see `is_clear_of_planes` [m]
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
    aimed_momenta: wp.array[Screw]
    velocities: wp.array[Screw]
    level_velocities: wp.array[Screw]  # at the whole step, as of the last measuring pass
    applied_force: wp.array[wp.vec3]  # [N]
    applied_torque: wp.array[wp.vec3]  # [N m]
    felt: wp.array2d[Total]  # the wall's totals of force and torque, as far as they have acted
    courses: wp.array[Course]
    supports: wp.array[DeviceSupport]
    footings: wp.array[Footing]
    grips: wp.array[Grip]  # by footing
    planes: wp.array[wp.int32]  # the numbers of all walls that are planes
    newtons_each: wp.float64  # in a unit of the totals
    newton_metres_each: wp.float64
    leapfrogs: int  # whether the particles' velocities are half a step behind, as under every law with spin


@wp.func
def _load_of_plane(
    walls: Walls, schedule: Schedule, bodies: Bodies, k: int, wall: int, index: int, lane: int
) -> tuple[Screw, Grip]:
    """The load at the footing of this `index`, and its new grip."""
    body = bodies.constants[wall]
    footing = bodies.footings[index]
    center = walls.states[wall].center
    normal, height = plane_as_seen(walls, k, footing.plane, center)
    supports = bodies.supports[body.supports[0] : body.supports[1]]
    patch = find_patch(supports, walls.states[wall].turn, normal, height + footing.slack, lane)
    if patch.depth == 0.0:
        return Screw(), Grip()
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
    return press(footing, patch, bodies.grips[index], wp.vec3(normal), relative, mobility, mass, float(walls.dt))


@wp.func
def load_of_planes(
    walls: Walls, schedule: Schedule, bodies: Bodies, k: int, wall: int, lane: int, is_step: bool
) -> Screw:
    """Each lane first looks at one plane, since most planes are far away."""
    footings = bodies.constants[wall].footings
    load = Screw()
    for first in range(footings[0], footings[1], lanes()):
        is_near = bool(False)
        if first + lane < footings[1]:
            plane = bodies.footings[first + lane].plane
            _normal, height = plane_as_seen(walls, k, plane, walls.states[wall].center)
            is_near = height < bodies.constants[wall].size
            is_near = is_near and walls.poses[k, wall].removed == 0 and walls.poses[k, plane].removed == 0
            if is_step and not is_near:
                bodies.grips[first + lane] = Grip()
        waiting = lanes_that(is_near)
        while waiting != wp.uint32(0):
            index = first + lowest_bit(waiting)
            waiting &= waiting - wp.uint32(1)
            on_body, grip = _load_of_plane(walls, schedule, bodies, k, wall, index, lane)
            load = added(load, on_body, wp.float64(1.0))
            rejoin_lanes()
            if is_step and lane == 0:
                bodies.grips[index] = grip
    return load


@wp.func
def is_clear_of_planes(walls: Walls, bodies: Bodies, k: int, wall: int, lane: int) -> bool:
    """Whether only the meshes' kernel can load this body. A mesh that lies in a plane gets loads from both kernels."""
    clearance = bodies.constants[wall].clearance
    is_near = wp.isinf(clearance)
    for index in range(lane, bodies.planes.shape[0], lanes()):
        _normal, height = plane_as_seen(walls, k, bodies.planes[index], walls.poses[k, wall].exact.center)
        is_near = is_near or wp.abs(height) < clearance
    return lanes_that(is_near) == wp.uint32(0)


@wp.func
def load_of_particles(
    bodies: Bodies, totals: wp.array2d[Total], first: int, wall: int, lane: int, is_step: bool
) -> Screw:
    """A step's load is what it has added to the totals. A measuring pass has rows of its own, which start at zero.

    Only the first lane gets this result.
    """
    load = Screw()
    row = int(0)
    while row < POWER:  # One warp runs this once, so fetching an unrolled loop would take longer than running it.
        total = read_total(totals, first + row, lane)
        gained = total
        if is_step and lane == 0:
            gained -= bodies.felt[wall, row]
            bodies.felt[wall, row] = total
        for axis in range(3):
            load.linear[axis] += wp.where(row == FORCE + axis, units_in(gained), wp.float64(0.0))
            load.angular[axis] += wp.where(row == TORQUE + axis, units_in(gained), wp.float64(0.0))
        row += 1
    return Screw(load.linear * bodies.newtons_each, load.angular * bodies.newton_metres_each)
