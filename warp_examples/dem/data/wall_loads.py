"""What each contact with a wall adds to that wall's totals, in every step."""

import warp as wp

from warp_examples.dem.data.accumulators import Total, add_term, add_vectors
from warp_examples.dem.data.poses import SERVO_STEPS, Pose, Surface, to_own_axes
from warp_examples.dem.laws.law import Contact

# One wall's rows of `Loads.walls`. `RUBBING` is the rate of wear over the wall's `wear_scale` [W].
FORCE, TORQUE, POWER, RUBBING, LOADS = 0, 3, 6, 7, 8
# One servo's rows of `Loads.servos`. `STIFFNESS_TIME` is the stiffness times the interval between its choices.
PRESS, STIFFNESS_TIME, IMPEDANCE, SERVO_READINGS = range(4)
# One face's rows of `Loads.face_forces`. The shear force has three, along the wall's own axes.
NORMAL_FORCE, SHEAR_FORCE, FACE_FORCES = 0, 1, 4
NO_FACE = -1


@wp.struct
class Loads:
    """The accumulators of the walls' loads. See `accumulators.py`."""

    walls: wp.array2d[Total]  # first half: sums over all steps; second half: the loads in a measuring pass
    faces: wp.array2d[Total]  # the rubbing of each face of the meshes that wear, and then its part from impacts
    face_forces: wp.array2d[Total]  # empty until an output asks for them
    servos: wp.array2d[Total]
    walls_have_extras: int  # whether any wall may have a belt, wear or a servo, or faces are measured
    small: float  # see `add_vectors`
    # The accumulators' units in one SI unit.
    per_newton: float
    per_newton_metre: float
    per_watt: float
    per_resistance: float  # [m/(N s)]


@wp.struct
class WallForce:
    """What a wall does to a particle at one point."""

    wall: int
    face: int  # its number among the faces of all meshes, or `NO_FACE`
    lever: wp.vec3  # from the wall's centre to the point [m]
    surface: Surface  # with its belt's motion
    force: wp.vec3  # [N]
    moment: wp.vec3  # about the point [N m]
    normal_force: float  # [N]


@wp.func
def _note_for_servo(
    loads: Loads, pressing: wp.vec3, on_wall: WallForce, contact: Contact, copy: int, dt: float
) -> None:
    # A damper makes a fresh contact seem stiffer than any that the step could follow.
    secant = wp.abs(on_wall.normal_force) / wp.max(wp.abs(contact.overlap), 1.0e-30)
    stiffness = wp.min(secant, contact.mass / (dt * dt))
    first = on_wall.wall * SERVO_READINGS
    add_term(loads.servos, first + PRESS, copy, wp.dot(on_wall.force, pressing) * loads.per_newton)
    add_term(loads.servos, first + STIFFNESS_TIME, copy, stiffness * dt * float(SERVO_STEPS) * loads.per_resistance)
    add_term(loads.servos, first + IMPEDANCE, copy, wp.sqrt(contact.mass * stiffness) * loads.per_resistance)


@wp.func
def _cutting(contact: Contact, sliding_speed: float, dt: float) -> float:
    """Finnie's m v² f(α) for a contact that an impact has just begun [J], and 0 for any other.

    f is sin 2α − 3 sin² α up to tan α = 1/3, and cos² α / 3 beyond, where α is the angle from the surface. A contact
    that is new but already deep has only come over from another facet or wall.
    """
    closing = -wp.dot(contact.velocity, contact.normal)
    if not contact.is_new or closing <= 0.0 or contact.overlap > 2.0 * closing * dt:
        return 0.0
    cutting_speed = wp.min(closing, sliding_speed / 3.0)
    return contact.mass * cutting_speed * (2.0 * sliding_speed - 3.0 * cutting_speed)


@wp.func
def _add_face_force(
    loads: Loads, poses: wp.array2d[Pose], k: int, on_wall: WallForce, normal: wp.vec3, copy: int
) -> None:
    pressing = wp.dot(on_wall.force, normal)
    shear = to_own_axes(poses, k, on_wall.wall, pressing * normal - on_wall.force)
    add_term(loads.face_forces, FACE_FORCES * on_wall.face + NORMAL_FORCE, copy, pressing * loads.per_newton)
    for axis in range(3):
        add_term(
            loads.face_forces, FACE_FORCES * on_wall.face + SHEAR_FORCE + axis, copy, shear[axis] * loads.per_newton
        )


@wp.func
def _first_row(loads: Loads, wall: int, observing: bool) -> int:
    return LOADS * wall + wp.where(observing, loads.walls.shape[0] // 2, 0)


@wp.func
def add_wall_force(loads: Loads, on_wall: WallForce, copy: int, observing: bool) -> None:
    """Add the reaction to a wall force to the wall's totals. `copy` comes from `own_copy`."""
    torque = on_wall.moment + wp.cross(on_wall.lever, on_wall.force)
    first = _first_row(loads, on_wall.wall, observing)
    force_units = -loads.per_newton * on_wall.force
    add_vectors(loads.walls, first + FORCE, copy, force_units, -loads.per_newton_metre * torque, loads.small)


@wp.func
def add_wall_load(
    loads: Loads,
    poses: wp.array2d[Pose],
    k: int,
    on_wall: WallForce,
    contact: Contact,
    copy: int,
    dt: float,
    observing: bool,
) -> None:
    """Add a contact's force, torque, power, wear and servo readings. The power is what the wall gives the particle."""
    add_wall_force(loads, on_wall, copy, observing)
    first = _first_row(loads, on_wall.wall, observing)
    power = wp.dot(on_wall.force, on_wall.surface.velocity) + wp.dot(on_wall.moment, on_wall.surface.spin)
    add_term(loads.walls, first + POWER, copy, power * loads.per_watt)
    if observing or loads.walls_have_extras == 0:
        return
    if poses[k, on_wall.wall].wears == 1:
        sliding = contact.velocity - wp.dot(contact.velocity, contact.normal) * contact.normal
        rubbing = wp.abs(on_wall.normal_force) * wp.length(sliding) * loads.per_watt
        if poses[k, on_wall.wall].impact_weight > 0.0:
            cutting = _cutting(contact, wp.length(sliding), dt) * loads.per_watt * poses[k, on_wall.wall].impact_weight
            rubbing = poses[k, on_wall.wall].sliding_weight * rubbing + cutting
            if on_wall.face != NO_FACE:
                add_term(loads.faces, poses[k, on_wall.wall].first_eroded_face + on_wall.face, copy, cutting)
        add_term(loads.walls, first + RUBBING, copy, rubbing)
        if on_wall.face != NO_FACE:
            add_term(loads.faces, on_wall.face, copy, rubbing)
    if on_wall.face != NO_FACE and loads.face_forces.shape[0] > 0:
        _add_face_force(loads, poses, k, on_wall, contact.normal, copy)
    if poses[k, on_wall.wall].servo_reads == 1:
        _note_for_servo(loads, poses[k, on_wall.wall].servo_direction, on_wall, contact, copy, dt)
