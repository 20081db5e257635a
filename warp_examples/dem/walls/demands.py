"""What a mesh's touch asks of the law, before the load is shared. See `sharing.py`.

A law that `acts_across_gaps` has no energy to measure a demand by. Its touches demand what Hertz's law would of a
sphere that was larger by the reach. One contact, or several at right angles, are still exact.
"""

import functools
from dataclasses import dataclass
from typing import Any

import warp as wp

from warp_examples.core.intrinsics import precise_inverse_root
from warp_examples.dem.contacts.stash import wall_key
from warp_examples.dem.laws.law import Contact, DeviceLaw, springs_type
from warp_examples.dem.model import Model, law_access, wall_contact
from warp_examples.dem.walls.candidates import Visitor
from warp_examples.dem.walls.memory import earlier_contact
from warp_examples.dem.walls.poses import Surface
from warp_examples.dem.walls.sharing import Touch
from warp_examples.dem.walls.views import Sphere


@dataclass(frozen=True)
class Demands:
    touch_at: wp.Function
    damper_of: wp.Function
    is_apart: wp.Function


@wp.func
def _at_rest(sphere: Sphere, touch: Touch) -> Contact:
    contact = Contact()
    contact.normal = wp.vec3(0.0, 0.0, 1.0)
    contact.overlap = touch.overlap
    contact.radius = sphere.grain.radius
    contact.first_radius = sphere.grain.radius
    return contact


@functools.cache
def make_demands(law: DeviceLaw) -> Demands:
    respond, acts_across_gaps, load_springs = law.respond, law.acts_across_gaps, law_access(law).load_springs
    Constants: Any = law.constants_type
    Springs = springs_type(len(law.springs))

    @wp.func
    def touch_at(model: Model, constants: wp.array[Constants], sphere: Sphere, wall: int, offset: wp.vec3d) -> Touch:
        """The touch of a point of `wall`, from which the sphere's centre is at `offset` [m]."""
        squared = wp.length_sq(offset)
        inverse = precise_inverse_root(wp.max(squared, wp.float64(1.0e-60)))
        distance = squared * inverse
        touch = Touch()
        touch.wall = wall
        touch.direction = offset * inverse
        touch.distance = float(distance)
        touch.overlap = float(wp.float64(sphere.grain.radius) - distance)
        if wp.static(acts_across_gaps):
            depth = touch.overlap + model.mesh_reach
            if depth > 0.0:
                demand = wp.pow(depth / sphere.grain.radius, 1.25)
                touch.demand = wp.float64(demand)
                touch.slope = 1.25 * demand / depth
        elif touch.overlap > 0.0:
            response, _springs = respond(constants[wall], _at_rest(sphere, touch), Springs())
            demand = wp.sqrt(2.0 * response.energy)
            touch.demand = wp.float64(demand)
            touch.slope = wp.where(demand > 0.0, response.normal / demand, 0.0)
        return touch

    @wp.func
    def damper_of(model: Model, constants: wp.array[Constants], sphere: Sphere, touch: Touch) -> float:
        """That of the law, for a whole contact [N s/m]."""
        closing = _at_rest(sphere, touch)
        closing.mass = 1.0 / sphere.grain.inverse_mass
        elastic = touch.slope * float(touch.demand)
        speed = closing.overlap / model.dt
        if wp.static(acts_across_gaps):
            still, _unused = respond(constants[touch.wall], closing, Springs())
            elastic = still.normal
            speed = (closing.overlap + model.mesh_reach) / model.dt
        closing.velocity = -speed * closing.normal
        response, _springs = respond(constants[touch.wall], closing, Springs())
        return (response.normal - elastic) / speed

    @wp.func
    def is_apart(model: Model, constants: wp.array[Constants], sphere: Sphere, visitor: Visitor, touch: Touch) -> bool:
        """Whether the law says that a touch across a gap is no contact. It must then take no share of the load."""
        contact = wall_contact(sphere.grain, Surface(), wp.vec3(touch.direction), touch.overlap, 0.0)
        earlier = earlier_contact(model.table, visitor, wall_key(touch.wall, contact.normal))
        contact.is_new = earlier < wp.int64(0)
        springs = load_springs(model.table, earlier, not contact.is_new)
        response, _springs = respond(constants[touch.wall], contact, springs)
        return response.apart

    return Demands(touch_at, damper_of, is_apart)
