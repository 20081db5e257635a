"""What comes before and after a call of the contact law: building a wall's `Contact`, and using the `Response`."""

import warp as wp

from warp_examples.core.intrinsics import multiply_add
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.observations import NO_BOND, note_contact
from warp_examples.dem.data.overlaps import NO_ID, OverlapPair, is_worth_recording, record_overlap
from warp_examples.dem.data.poses import Pose, Surface, inverse_mass_along
from warp_examples.dem.data.wall_loads import WallForce
from warp_examples.dem.laws.law import Contact, Grain, Response, traits_of_a_wall


@wp.func
def force_of(contact: Contact, response: Response) -> wp.vec3:
    """The force on the first body [N]."""
    return response.normal * contact.normal + response.tangential


@wp.func
def friction_torque(radius: float, contact: Contact, response: Response, side: float) -> wp.vec3:
    """The torque on a body about its own centre [N m]. `side` is 1 for the first body, and −1 for the second."""
    lever = wp.cross(contact.normal, response.tangential)
    torque = wp.vec3()
    for axis in range(3):
        # Left to itself, the compiler could round this one way for an entry's owner and another for its partner.
        torque[axis] = multiply_add(response.inset - radius, lever[axis], side * response.couple[axis])
    return torque


@wp.func
def wall_contact(grain: Grain, wall: int, surface: Surface, normal: wp.vec3, overlap: float, dt: float) -> Contact:
    contact = Contact()
    contact.normal = normal
    contact.overlap = overlap
    contact.velocity = grain.velocity - wp.cross(grain.radius * grain.spin, normal) - surface.velocity
    contact.spin = grain.spin - surface.spin
    contact.radius = grain.radius
    contact.mass = 1.0 / grain.inverse_mass
    contact.dt = dt
    contact.first_radius = grain.radius
    contact.wall = wall
    contact.first = grain.traits
    contact.second = traits_of_a_wall()
    return contact


@wp.func
def thawed(model: Model, stored: Grain) -> Grain:
    """A particle as a body meets it. A frozen one gets a loose one's mass, so that the dampers suit the time step."""
    grain = stored
    if grain.inverse_mass == 0.0:
        grain.inverse_mass = model.radius_cubed_over_mass / (grain.radius * grain.radius * grain.radius)
    return grain


@wp.func
def with_recoil(fixed: Contact, poses: wp.array2d[Pose], k: int, on_wall: WallForce) -> Contact:
    """The contact with the reduced mass and radius that it has if its wall is a body."""
    contact = fixed
    if poses[k, on_wall.wall].is_free == 1:
        giving = inverse_mass_along(poses[k, on_wall.wall].mobility, on_wall.lever, contact.normal)
        contact.mass /= 1.0 + contact.mass * giving
        contact.radius /= 1.0 + contact.radius * poses[k, on_wall.wall].curvature
    return contact


@wp.func
def record_wall_overlap(model: Model, k: int, grain: Grain, wall: int, contact: Contact, observing: bool) -> None:
    depth = contact.overlap / grain.radius
    if is_worth_recording(model.overlaps, depth, observing):
        bodies = OverlapPair(grain.id, grain.id, wall, -wp.dot(contact.velocity, contact.normal))
        record_overlap(model.overlaps, model.schedule, k, bodies, depth, observing)


@wp.func
def note_wall_contact(model: Model, grain: Grain, contact: Contact, on_wall: WallForce) -> None:
    """Record a contact with a wall, in a measuring pass."""
    note_contact(model.observations, int(grain.id), NO_ID, on_wall.wall, contact, on_wall.force, NO_BOND)
