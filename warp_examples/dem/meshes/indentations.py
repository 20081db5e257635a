"""The indentation that each face contact requires, before the load is shared. See `load_sharing.py`.

A law that `acts_across_gaps` has no energy to measure an indentation by. Its contacts require what Hertz's law would
for a sphere that was larger by the reach. One contact, or several at right angles, are still exact.
"""

import functools
from typing import Any

import warp as wp

from warp_examples.core import split
from warp_examples.core.split import Split
from warp_examples.dem.data.contacts import wall_contact
from warp_examples.dem.data.history import wall_key
from warp_examples.dem.data.meshes import FaceContact, NearParticle
from warp_examples.dem.data.model import Model, law_loaders
from warp_examples.dem.data.poses import Surface
from warp_examples.dem.laws.law import Contact, DeviceLaw, springs_type, traits_of_a_wall
from warp_examples.dem.meshes.contact_storage import earlier_contact
from warp_examples.dem.meshes.culling import Sphere


@wp.func
def _at_rest(sphere: Sphere, face_contact: FaceContact) -> Contact:
    contact = Contact()
    contact.normal = wp.vec3(0.0, 0.0, 1.0)
    contact.overlap = face_contact.overlap
    contact.radius = sphere.grain.radius
    contact.first_radius = sphere.grain.radius
    contact.first = sphere.grain.traits
    contact.second = traits_of_a_wall()
    contact.wall = face_contact.wall
    return contact


@functools.cache
def make_indentations(law: DeviceLaw) -> tuple[wp.Function, wp.Function, wp.Function]:
    """Build `face_contact_at`, `damper_of` and `is_apart`."""
    respond, acts_across_gaps, load_springs = law.respond, law.acts_across_gaps, law_loaders(law).load_springs
    Constants: Any = law.constants_type
    Springs = springs_type(len(law.springs))

    @wp.func
    def face_contact_at(
        model: Model, constants: wp.array[Constants], sphere: Sphere, wall: int, offset: wp.vec3, distance: Split
    ) -> FaceContact:
        """The face contact with a point of `wall`, from which the sphere's centre is at `offset` [m]."""
        face_contact = FaceContact()
        face_contact.wall = wall
        face_contact.direction = offset / wp.max(distance.high, 1.0e-30)
        face_contact.distance = distance.high
        face_contact.overlap = split.taken_from(sphere.grain.radius, distance)
        if wp.static(acts_across_gaps):
            depth = face_contact.overlap + model.mesh_reach
            if depth > 0.0:
                indentation = wp.pow(depth / sphere.grain.radius, 1.25)
                face_contact.indentation = indentation
                face_contact.slope = 1.25 * indentation / depth
        elif face_contact.overlap > 0.0:
            response, _springs = respond(constants[wall], _at_rest(sphere, face_contact), Springs())
            indentation = wp.sqrt(2.0 * response.energy)
            face_contact.indentation = indentation
            face_contact.slope = wp.where(indentation > 0.0, response.normal / indentation, 0.0)
        return face_contact

    @wp.func
    def damper_of(model: Model, constants: wp.array[Constants], sphere: Sphere, face_contact: FaceContact) -> float:
        """The law's damping coefficient for a whole contact [N s/m]."""
        closing = _at_rest(sphere, face_contact)
        closing.mass = 1.0 / sphere.grain.inverse_mass
        elastic = face_contact.slope * face_contact.indentation
        speed = closing.overlap / model.dt
        if wp.static(acts_across_gaps):
            still, _unused = respond(constants[face_contact.wall], closing, Springs())
            elastic = still.normal
            speed = (closing.overlap + model.mesh_reach) / model.dt
        closing.velocity = -speed * closing.normal
        response, _springs = respond(constants[face_contact.wall], closing, Springs())
        return (response.normal - elastic) / speed

    @wp.func
    def is_apart(
        model: Model, constants: wp.array[Constants], sphere: Sphere, near: NearParticle, face_contact: FaceContact
    ) -> bool:
        """Whether the law says that a face across a gap is no contact. Such a face takes no share of the load."""
        contact = wall_contact(
            sphere.grain, face_contact.wall, Surface(), face_contact.direction, face_contact.overlap, 0.0
        )
        earlier = earlier_contact(model.contact_list, near, wall_key(face_contact.wall, contact.normal))
        contact.is_new = earlier < wp.int64(0)
        springs = load_springs(model.contact_list, earlier, not contact.is_new)
        response, _springs = respond(constants[face_contact.wall], contact, springs)
        return response.apart

    return face_contact_at, damper_of, is_apart
