"""The mechanics of one body, some of whose axes may be driven.

A body is followed at the wall's `center`, which is the centre of mass unless a user has put a hinge elsewhere. The
forces that drive an axis act there, so they change neither the momentum along a free axis nor the angular momentum
about one. Those momenta are therefore what is integrated, and the velocities follow from them.
"""

import warp as wp

from warp_examples.dem.data.poses import Mobility

HALF = wp.float64(0.5)
_ONES = wp.vec3d(1.0, 1.0, 1.0)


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
def _hinged_tensor(inertia: Inertia) -> wp.mat33d:
    """The inertia that a turn meets. Along a driven axis, the mass has to swing about the `center`."""
    lever = wp.skew(inertia.offset)
    return inertia.tensor - inertia.mass * (lever * wp.diag(_ONES - inertia.freedom.linear) * lever)


@wp.func
def _free_inverse(tensor: wp.mat33d, freedom: wp.vec3d) -> wp.mat33d:
    """The inverse of the tensor's free rows and columns, with zeros in the others."""
    free = wp.diag(freedom)
    return free * wp.inverse(free * tensor * free + wp.diag(_ONES - freedom)) * free


@wp.func
def velocities_with(inertia: Inertia, momenta: Screw, driven: Screw) -> Screw:
    """The velocities that have these momenta along the free axes, and that equal `driven` along the others."""
    free = inertia.freedom
    tensor = _hinged_tensor(inertia)
    driven_spin = wp.cw_mul(_ONES - free.angular, driven.angular)
    carried = _blended(free.linear, momenta.linear, inertia.mass * driven.linear)
    rest = momenta.angular - wp.cross(inertia.offset, carried) - tensor * driven_spin
    spin = driven_spin + _free_inverse(tensor, free.angular) * rest
    velocity = momenta.linear / inertia.mass - wp.cross(spin, inertia.offset)
    return Screw(_blended(free.linear, velocity, driven.linear), spin)


@wp.func
def mobility_of(inertia: Inertia) -> Mobility:
    inverse_inertia = wp.mat33(_free_inverse(_hinged_tensor(inertia), inertia.freedom.angular))
    return Mobility(wp.vec3(inertia.freedom.linear / inertia.mass), wp.vec3(inertia.offset), inverse_inertia)
