"""The force of all meshes on each particle near one. It runs before the step's main kernel, which adds it in."""

import functools

import warp as wp

from warp_examples.dem.contacts.stash import direction_in_key, wall_key
from warp_examples.dem.contacts.table import VISITORS, Table, load_word, store_word
from warp_examples.dem.laws.law import Contact, DeviceLaw, springs_type
from warp_examples.dem.model import (
    KERNEL_OPTIONS,
    Grain,
    Model,
    force_of,
    friction_torque,
    law_access,
    note_depth,
    note_wall_force,
    spring_time,
    wall_contact,
)
from warp_examples.dem.walls.candidates import Candidate, Visitor
from warp_examples.dem.walls.poses import surface_at
from warp_examples.dem.walls.sharing import Dent, Touch, plan_tilts, share_load
from warp_examples.dem.walls.triangles import from_triangle, height_over, passes_through
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import exact_position
from warp_examples.stepping.clock import halted, report_fault, step_is_skipped
from warp_examples.stepping.faults import THROUGH_MESH

_MOST_PASSES = 6  # of finding the points of contact and sharing the load; one is nearly always enough
_THROUGH = 0.01  # radii; a centre that comes this near to a triangle counts as through it
_SAME_CONTACT = 32 * 32  # the squared difference between two keys' directions, at about 30°


@wp.struct
class Sphere:
    """A visitor's particle in this step."""

    grain: Grain
    position: Record
    anchor: Record
    k: int  # the step of the batch
    spring_time: float  # [s]


@wp.func
def _centre(model: Model, sphere: Sphere, candidate: Candidate) -> wp.vec3d:
    """The image of the sphere's centre that is near the candidate [m]."""
    return exact_position(model.rows.space, sphere.position, sphere.anchor, candidate.image)


@wp.func
def _in_mesh_frame(model: Model, sphere: Sphere, candidate: Candidate, point: wp.vec3d) -> wp.vec3d:
    return (point - model.poses[sphere.k, candidate.pose].center) * model.poses[sphere.k, candidate.pose].rotation


@wp.func
def _went_through(model: Model, sphere: Sphere, candidate: Candidate, centre: wp.vec3d) -> bool:
    """Whether the last step took the sphere's centre through the candidate."""
    if sphere.spring_time == 0.0:
        return False
    triangle = model.meshes.triangles[candidate.triangle]
    relative = sphere.grain.velocity - surface_at(model.poses, sphere.k, candidate.pose, centre).velocity
    before = _in_mesh_frame(model, sphere, candidate, centre - wp.vec3d(relative * model.dt))
    after = _in_mesh_frame(model, sphere, candidate, centre)
    return passes_through(triangle, before, after, wp.float64(_THROUGH * sphere.grain.radius))


@wp.func
def _mass_factor(touches: wp.array[Touch], dent: Dent) -> float:
    """What to multiply the mass by, so that a head-on hit is damped like one contact, and rebounds as asked."""
    if dent.loads == 1:
        return 1.0
    push = wp.vec3()
    for index in range(dent.first, dent.first + dent.loads):
        push += float(touches[index].load) * touches[index].slope * wp.vec3(touches[index].direction)
    heading = wp.normalize(push)
    stiffness = float(0.0)
    damping = float(0.0)
    for index in range(dent.first, dent.first + dent.loads):
        cosine = wp.dot(heading, wp.vec3(touches[index].direction))
        share = float(touches[index].load / touches[index].demand) * cosine * cosine
        # The slope of the demand goes as the square root of a contact's stiffness, as its damper does.
        stiffness += share * touches[index].slope * touches[index].slope
        damping += share * touches[index].slope
    if damping * damping * 9.0 <= stiffness:
        return 9.0  # in a narrow wedge, more would need a shorter time step
    return stiffness / (damping * damping)


@wp.func
def _earlier_contact(table: Table, visitor: Visitor, key: int) -> wp.int64:
    """The entry of the last step's contact with the nearest direction, if one is within about 30°, or else −1.

    Following the direction and not the triangle carries a spring across seams.
    """
    best = wp.int64(-1)
    best_key = int(0)
    least = int(_SAME_CONTACT)
    for index in range(visitor.held):
        entry = visitor.held_at + wp.int64(index)
        earlier = load_word(table.words, entry)
        turn = direction_in_key(earlier) - direction_in_key(key)
        if wp.dot(turn, turn) < least or (wp.dot(turn, turn) == least and earlier < best_key):
            best = entry
            best_key = earlier
            least = wp.dot(turn, turn)
    return best


@wp.func
def _has_key(table: Table, first: wp.int64, count: int, key: int) -> bool:
    found = bool(False)
    for index in range(count):
        found = found or load_word(table.words, first + wp.int64(index)) == key
    return found


@functools.cache
def make_mesh_kernel(law: DeviceLaw) -> wp.Kernel:
    respond, Constants, Springs = law.respond, law.constants_type, springs_type(len(law.springs))
    has_springs = bool(law.springs)
    access = law_access(law)
    load_grain, load_springs, store_springs = access.load_grain, access.load_springs, access.store_springs

    @wp.func
    def touch_at(model: Model, constants: wp.array[Constants], sphere: Sphere, wall: int, offset: wp.vec3d) -> Touch:
        """The touch of a point of `wall`, from which the sphere's centre is at `offset` [m]."""
        distance = wp.length(offset)
        touch = Touch()
        touch.wall = wall
        touch.direction = wp.normalize(offset)
        touch.distance = float(distance)
        touch.overlap = float(wp.float64(sphere.grain.radius) - distance)
        # The demand comes from the law itself, asked about a contact at rest.
        at_rest = Contact()
        at_rest.normal = wp.vec3(0.0, 0.0, 1.0)
        at_rest.overlap = touch.overlap + model.poses[0, wall].reach
        at_rest.radius = sphere.grain.radius
        if at_rest.overlap > 0.0:
            response, _springs = respond(constants[wall], at_rest, Springs())
            demand = wp.sqrt(2.0 * response.energy)
            touch.demand = wp.float64(demand)
            touch.slope = wp.where(demand > 0.0, response.normal / demand, 0.0)
        return touch

    @wp.func
    def find_touches(model: Model, constants: wp.array[Constants], sphere: Sphere, visitor: Visitor) -> int:
        """Write a touch for each candidate that the sphere overlaps, and return their number."""
        count = int(0)
        for index in range(visitor.first_candidate, visitor.first_candidate + visitor.candidates):
            candidate = model.visits.candidates[index]
            triangle = model.meshes.triangles[candidate.triangle]
            centre = _centre(model, sphere, candidate)
            local = _in_mesh_frame(model, sphere, candidate, centre)
            reach = wp.float64(sphere.grain.radius) + wp.float64(model.poses[0, triangle.wall].reach)
            through = _went_through(model, sphere, candidate, centre)
            if wp.abs(height_over(triangle, local)) < reach:
                offset = from_triangle(triangle, local)
                if wp.length_sq(offset) < reach * reach:
                    offset = model.poses[sphere.k, candidate.pose].rotation * offset
                    touch = touch_at(model, constants, sphere, triangle.wall, offset)
                    touch.candidate = index
                    touch.rank = wp.int64(candidate.triangle) << wp.int64(24)
                    touch.rank += wp.int64(wp.dot(candidate.image, wp.vec3i(1, 256, 65536)))
                    model.visits.touches[visitor.first_candidate + count] = touch
                    count += 1
                    through = through or (sphere.spring_time > 0.0 and touch.distance < _THROUGH * sphere.grain.radius)
            if through:
                report_fault(model.schedule, THROUGH_MESH, sphere.grain.id, triangle.wall)
        return count

    @wp.func
    def move_touches(model: Model, constants: wp.array[Constants], sphere: Sphere, dent: Dent) -> None:
        """Move each point of contact to where the tilted surface of the sphere meets its triangle."""
        for index in range(dent.first, dent.first + dent.touches):
            old = model.visits.touches[index]
            candidate = model.visits.candidates[old.candidate]
            shift = wp.vec3d(old.next_tilt * old.distance)
            local = _in_mesh_frame(model, sphere, candidate, _centre(model, sphere, candidate) + shift)
            offset = from_triangle(model.meshes.triangles[candidate.triangle], local)
            offset = model.poses[sphere.k, candidate.pose].rotation * offset - shift
            touch = touch_at(model, constants, sphere, old.wall, offset)
            touch.candidate = old.candidate
            touch.rank = old.rank
            touch.tilt = old.next_tilt
            model.visits.touches[index] = touch

    @wp.func
    def apply_loads(
        model: Model, constants: wp.array[Constants], sphere: Sphere, before: Visitor, dent: Dent, observing: bool
    ) -> Visitor:
        """Put each loaded touch through the law, and give it its share of the result."""
        visitor = before
        visitor.force = wp.vec3()
        visitor.torque = wp.vec3()
        visitor.energy = 0.0
        mass_factor = _mass_factor(model.visits.touches, dent)
        keeps_springs = wp.static(has_springs) and not observing and sphere.spring_time > 0.0
        kept = int(0)
        for index in range(dent.first, dent.first + dent.loads):
            touch = model.visits.touches[index]
            candidate = model.visits.candidates[touch.candidate]
            point = _centre(model, sphere, candidate) - touch.direction * wp.float64(touch.distance)
            push = wp.vec3(touch.direction) + touch.tilt
            surface = surface_at(model.poses, sphere.k, candidate.pose, point)
            contact = wall_contact(sphere.grain, surface, wp.normalize(push), touch.overlap, sphere.spring_time)
            contact.mass *= mass_factor
            key = wall_key(touch.wall, contact.normal)
            earlier = _earlier_contact(model.table, before, key)
            springs = load_springs(model.table, earlier, earlier >= wp.int64(0))
            response, stretched = respond(constants[touch.wall], contact, springs)
            if keeps_springs and not _has_key(model.table, before.free_at, kept, key):
                store_word(model.table.words, before.free_at + wp.int64(kept), key)
                store_springs(model.table, before.free_at + wp.int64(kept), stretched)
                kept += 1

            share = float(touch.load / touch.demand)
            visitor.energy += share * response.energy
            share *= wp.length(push)
            force = share * force_of(contact, response)
            visitor.force += force
            visitor.torque += share * (friction_torque(sphere.grain.radius, contact, response) + response.couple)
            if observing:
                note_depth(model.observations, touch.overlap / sphere.grain.radius, sphere.grain.id)
                note_wall_force(model.observations, touch.wall, force)
        if keeps_springs:
            visitor.held = kept
            visitor.held_at = before.free_at
            visitor.free_at = before.held_at
        return visitor

    @wp.kernel(name="dem_meshes", module="unique", module_options=KERNEL_OPTIONS)
    def kernel(
        model: Model, constants: wp.array[Constants], k: int, particles: Particles, threads: int, observing: bool
    ) -> None:
        if wp.where(observing, halted(model.schedule), step_is_skipped(model.schedule, k)):
            return
        touches = model.visits.touches
        for number in range(wp.tid(), int(model.table.needs[VISITORS]), threads):
            visitor = model.visits.visitors[number]
            sphere = Sphere()
            sphere.position = load(particles.position, visitor.row)
            sphere.anchor = load(model.rows.anchor, visitor.row)
            sphere.grain = load_grain(model, particles, visitor.row, sphere.position)
            sphere.k = k
            sphere.spring_time = spring_time(model, k)

            count = find_touches(model, constants, sphere, visitor)
            passes = int(0)
            dent = Dent()
            while True:
                dent = share_load(touches, visitor.first_candidate, count)
                passes += 1
                if count < 2 or passes == _MOST_PASSES or not plan_tilts(touches, dent):
                    break
                move_touches(model, constants, sphere, dent)
            model.visits.visitors[number] = apply_loads(model, constants, sphere, visitor, dent, observing)

    return kernel
