"""The force of a plane on a body.

The body's *supports* (`scene/supports.py`) that are behind the plane make one *patch*, in which each counts by its
depth. The patch acts as one spring, however many corners a mesh has. The spring is as stiff as the time step can
follow, since a body's own elasticity is no part of the model.
"""

import warp as wp

from warp_examples.core.reduce import lane_sum, lanes
from warp_examples.dem.data.poses import Mobility, inverse_mass_along
from warp_examples.dem.laws.friction import coulomb
from warp_examples.dem.walls.poses import Walls
from warp_examples.dem.walls.rigid_motion import Screw

_PHASE = 0.08  # of a patch's spring in one step, so that an impact takes about 40 steps [rad]
_HELD = 1.0e-6  # A body that gives way by under this share of its inverse mass is held by its drive, and feels nothing.


@wp.struct
class DeviceSupport:
    """A `Support`, relative to the wall's `center`."""

    point: wp.vec3d
    radius: wp.float64
    axis: wp.vec3d


@wp.struct
class Footing:
    """One body and one plane that it may touch."""

    plane: int
    slack: wp.float64  # how far inside the plane the body began, which counts as no depth [m]
    friction: float
    rolling_friction: float
    damping_ratio: float


@wp.struct
class Grip:
    """The history of a footing: the elastic parts of its friction."""

    shear: wp.vec3  # In the plane this is the force. Along the normal it is the torque over the patch's radius [N].
    rolling: wp.vec3  # [N m]


@wp.struct
class Patch:
    depth: float  # [m]
    middle: wp.vec3  # the centre of pressure, from the wall's `center` [m]
    spread: wp.mat33  # the covariance of the pressure [m²]
    radius: float  # of the supports [m]


@wp.func
def plane_as_seen(walls: Walls, k: int, plane: int, center: wp.vec3d) -> tuple[wp.vec3d, wp.float64]:
    """The plane's normal, and the height of a body's `center` over it [m]."""
    exact = walls.poses[k, plane].exact
    normal = exact.rotation * walls.starts[plane].direction
    point = exact.center + exact.rotation * (walls.starts[plane].point - walls.starts[plane].center)
    return normal, wp.dot(center - point, normal)


@wp.func
def find_patch(
    supports: wp.array[DeviceSupport], turn: wp.quatd, normal: wp.vec3d, height: wp.float64, lane: int
) -> Patch:
    """Every lane of a warp must call this, and all get the same patch."""
    rotation = wp.quat_to_matrix(turn)
    down = -(normal * rotation)
    sums = wp.vec3d()  # of the depths, their squares, and the depths times the radii
    moment = wp.vec3d()
    squares = wp.mat33d()
    for index in range(lane, supports.shape[0], lanes()):
        support = supports[index]
        across = down - wp.dot(down, support.axis) * support.axis
        deepest = support.point
        if wp.length_sq(across) > wp.float64(1.0e-24):
            deepest += support.radius * wp.normalize(across)
        depth = wp.dot(deepest, down) - height
        if depth > wp.float64(0.0):
            point = rotation * deepest
            sums += depth * wp.vec3d(wp.float64(1.0), depth, support.radius)
            moment += depth * point
            squares += depth * wp.outer(point, point)
    patch = Patch()
    weight = lane_sum(sums[0])
    if weight > wp.float64(0.0):
        for row in range(3):
            moment[row] = lane_sum(moment[row]) / weight
            for column in range(3):
                squares[row, column] = lane_sum(squares[row, column]) / weight
        spread = wp.mat33(squares - wp.outer(moment, moment))
        patch = Patch(float(lane_sum(sums[1]) / weight), wp.vec3(moment), spread, float(lane_sum(sums[2]) / weight))
    return patch


@wp.func
def _spring_that_slips(
    elastic: wp.vec3, speed: wp.vec3, inverse_mass: float, limit: float, dt: float
) -> tuple[wp.vec3, wp.vec3]:
    """The force of a well-damped spring that holds up to `limit`, and the new elastic part of that force."""
    if inverse_mass <= 0.0:
        return wp.vec3(), wp.vec3()
    damping = _PHASE / (dt * inverse_mass) * speed
    force, stretch = coulomb(limit, 1.0, _PHASE * damping - elastic, damping)
    return force, -stretch


@wp.func
def press(
    footing: Footing,
    patch: Patch,
    grip: Grip,
    normal: wp.vec3,
    relative: Screw,
    mobility: Mobility,
    mass: float,
    dt: float,
) -> tuple[Screw, Grip]:
    """The plane's force and torque on the body. `relative` is the body's motion as the plane's surface sees it."""
    spin = wp.vec3(relative.angular)
    velocity = wp.vec3(relative.linear) + wp.cross(spin, patch.middle)
    rocking = wp.skew(normal) * patch.spread * wp.transpose(wp.skew(normal))
    at_middle = inverse_mass_along(mobility, patch.middle, normal)
    on_average = at_middle + wp.ddot(mobility.inverse_inertia, rocking)
    if on_average * mass < _HELD:
        return Screw(), Grip()
    stiffness = _PHASE * _PHASE / (dt * dt * on_average)
    damper = 2.0 * footing.damping_ratio * wp.sqrt(stiffness / wp.max(at_middle, _HELD * on_average))
    damper = wp.min(damper, 0.5 / (dt * on_average))
    load = stiffness * patch.depth - damper * wp.dot(velocity, normal)

    size = wp.sqrt(wp.max(wp.trace(rocking), 0.0))
    slip = velocity + wp.dot(size * spin - velocity, normal) * normal
    giving = size * size * wp.dot(normal, mobility.inverse_inertia * normal) - at_middle
    for axis in range(3):
        giving += inverse_mass_along(mobility, patch.middle, wp.identity(3, float)[axis])
    giving = wp.where(giving > _HELD * on_average, giving, 0.0)
    pressing = wp.max(load, 0.0)
    shear, elastic_shear = _spring_that_slips(grip.shear, slip, giving, footing.friction * pressing, dt)
    roll, most = spin - wp.dot(spin, normal) * normal, footing.rolling_friction * patch.radius * pressing
    couple, elastic_couple = _spring_that_slips(grip.rolling, roll, wp.trace(mobility.inverse_inertia), most, dt)

    twist = wp.dot(shear, normal)
    force = shear + (load - twist) * normal
    torque = wp.cross(patch.middle, force) + size * twist * normal + couple - damper * (rocking * spin)
    return Screw(wp.vec3d(force), wp.vec3d(torque)), Grip(elastic_shear, elastic_couple)
