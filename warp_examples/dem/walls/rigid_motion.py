"""The mechanics of one body, some of whose axes may be driven.

A body is followed at the wall's `center`, which is the centre of mass unless a user has put a hinge elsewhere. The
forces that drive an axis act there, so they change neither the momentum along a free axis nor the angular momentum
about one. Those momenta are therefore what is integrated, and the velocities follow from them.
"""

import warp as wp

from warp_examples.dem.data.poses import Mobility

HALF = wp.float64(0.5)
_ONES = wp.vec3d(1.0, 1.0, 1.0)
# The Taylor series of sin(θ/2) / θ and of cos(θ/2), in powers of θ².
_HALF_SINE_OVER_ANGLE = wp.vec4d(1 / 2, -1 / 48, 1 / 3840, -1 / 645_120)
_HALF_COSINE = wp.vec4d(1, -1 / 8, 1 / 384, -1 / 46_080)


@wp.struct
class Screw:
    """A velocity and an angular velocity, a momentum and an angular momentum, or a force and a torque."""

    linear: wp.vec3d
    angular: wp.vec3d  # about the wall's `center`


@wp.struct
class Inertia:
    """A body's mass, and how it lies along the scene's axes."""

    mass: wp.float64  # [kg]
    offset: wp.vec3d  # from the wall's `center` to the centre of mass [m]
    tensor: wp.mat33d  # about the centre of mass [kg m²]
    freedom: Screw  # 1 for each free axis, and 0 for each that is driven


@wp.func
def added(first: Screw, second: Screw, factor: wp.float64) -> Screw:
    """first + factor × second"""
    return Screw(first.linear + factor * second.linear, first.angular + factor * second.angular)


@wp.func
def _blended(share: wp.vec3d, first: wp.vec3d, second: wp.vec3d) -> wp.vec3d:
    return wp.cw_mul(share, first) + wp.cw_mul(_ONES - share, second)


@wp.func
def chosen(mask: Screw, where_one: Screw, where_zero: Screw) -> Screw:
    linear = _blended(mask.linear, where_one.linear, where_zero.linear)
    return Screw(linear, _blended(mask.angular, where_one.angular, where_zero.angular))


@wp.func
def turned(inertia: Inertia, turn: wp.quatd) -> Inertia:
    rotation = wp.quat_to_matrix(turn)
    tensor = rotation * inertia.tensor * wp.transpose(rotation)
    return Inertia(inertia.mass, rotation * inertia.offset, tensor, inertia.freedom)


@wp.func
def momenta_at(inertia: Inertia, velocities: Screw) -> Screw:
    linear = inertia.mass * (velocities.linear + wp.cross(velocities.angular, inertia.offset))
    return Screw(linear, inertia.tensor * velocities.angular + wp.cross(inertia.offset, linear))


@wp.func
def small_turn(angles: wp.vec3d) -> wp.quatd:
    """The turn by a vector of up to half a radian. These series are far quicker than a sine in float64."""
    square = wp.length_sq(angles)
    powers = wp.vec4d(wp.float64(1.0), square, square * square, square * square * square)
    return wp.quatd(wp.dot(_HALF_SINE_OVER_ANGLE, powers) * angles, wp.dot(_HALF_COSINE, powers))


@wp.func
def _hinged_tensor(inertia: Inertia) -> wp.mat33d:
    """The inertia that a turn meets. Along a driven axis, the mass has to swing about the `center`."""
    if inertia.offset == wp.vec3d() or inertia.freedom.linear == _ONES:
        return inertia.tensor
    lever = wp.skew(inertia.offset)
    return inertia.tensor - inertia.mass * (lever * wp.diag(_ONES - inertia.freedom.linear) * lever)


@wp.func
def _free_inverse(tensor: wp.mat33d, freedom: wp.vec3d) -> wp.mat33d:
    """The inverse of the tensor's free rows and columns, with zeros in the others."""
    free = wp.outer(freedom, freedom)
    return wp.cw_mul(free, wp.inverse(wp.cw_mul(free, tensor) + wp.diag(_ONES - freedom)))


@wp.func
def velocities_with(inertia: Inertia, momenta: Screw, driven: Screw) -> Screw:
    """The velocities that have these momenta along the free axes, and that equal `driven` along the others."""
    free = inertia.freedom
    tensor = _hinged_tensor(inertia)
    driven_spin = wp.cw_mul(_ONES - free.angular, driven.angular)
    carried = _blended(free.linear, momenta.linear, inertia.mass * driven.linear)
    rest = momenta.angular - wp.cross(inertia.offset, carried) - tensor * driven_spin
    spin = driven_spin + _free_inverse(tensor, free.angular) * rest
    velocity = momenta.linear * (wp.float64(1.0) / inertia.mass) - wp.cross(spin, inertia.offset)
    return Screw(_blended(free.linear, velocity, driven.linear), spin)


@wp.func
def mobility_of(inertia: Inertia) -> Mobility:
    inverse_inertia = wp.mat33(_free_inverse(_hinged_tensor(inertia), inertia.freedom.angular))
    return Mobility(
        wp.vec3(inertia.freedom.linear) * (1.0 / float(inertia.mass)), wp.vec3(inertia.offset), inverse_inertia
    )
