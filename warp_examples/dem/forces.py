"""The forces on one particle. The law and the features are fixed at compile time, so a scene pays
only for what it uses."""

import functools
from dataclasses import dataclass

import warp as wp

from warp_examples.core.intrinsics import inverse_root
from warp_examples.dem import laws
from warp_examples.dem.cpu_cohesion import listed_cohesion
from warp_examples.dem.history import Springs, find_facet_spring, find_spring, spring_in, wall_key
from warp_examples.dem.laws import Contact, Material, rolling_torque
from warp_examples.dem.wall_geometry import (
    CYLINDER,
    MESH,
    MOST_FACETS,
    Facets,
    WallPose,
    nearest_on_cylinder,
    next_facet,
)
from warp_examples.neighbors.records import Particles, Record, load, load_row, pack, scalar_of, store_row, vector_of
from warp_examples.neighbors.search import CROWDED, TOO_MANY_CONTACTS, Search, report_fault
from warp_examples.neighbors.space import difference, local_position
from warp_examples.neighbors.walk import in_range, next_neighbor, start_walk


@dataclass(frozen=True)
class Features:
    law: str
    rolling: bool
    cylinders: bool
    meshes: bool
    registers: int | None
    """For each GPU thread. More of them keep more loads in flight, and fewer threads."""
    on_cpu: bool = False

    @property
    def frictional(self) -> bool:
        """Whether particles have spin, their own masses, and contact history."""
        return self.law != "cohesive"


@wp.struct
class Model:
    material: Material
    gravity: wp.vec3
    dt: float
    inverse_mass: float  # where particles do not carry their own
    walls: wp.array2d[WallPose]
    springs: Springs
    wall_forces: wp.array[wp.float64]


@wp.struct
class Grain:
    """The particle that a thread works on, and the sums over its contacts so far."""

    slot: int
    position: Record
    anchor: Record
    id: wp.uint32
    velocity: wp.vec3
    spin: wp.vec3
    radius: float
    inverse_mass: float
    spring_dt: float  # 0 in the force pass before the first step, which leaves the springs alone
    force: wp.vec3
    torque: wp.vec3
    kept: int  # springs written in this step
    stored: int  # those, and the ones from the last step that have not come up again
    contacts: int
    energy: float
    deepest: float  # overlap, in radii of the smaller body


@functools.cache
def make_forces(features: Features, observing: bool) -> wp.Function:
    """Build `forces(search, model, particles, k, grain) -> grain`. An observer changes no spring."""
    law, on_cpu = getattr(laws, features.law), features.on_cpu
    frictional, rolling, cylinders, meshes = (
        features.frictional,
        features.rolling,
        features.cylinders,
        features.meshes,
    )

    @wp.func
    def touch(
        search: Search, model: Model, material: Material, grain: Grain, met: Contact, spin: wp.vec3, key: int, row: int
    ) -> Grain:
        """Add one contact, whose spring is in `row`. `spin` is the other body's."""
        result = grain
        contact = met
        contact.dt = grain.spring_dt
        if wp.static(frictional):
            contact.velocity -= wp.cross(grain.radius * grain.spin, contact.normal)
        response = law(material, contact)
        result.force += response.normal * contact.normal + response.tangential
        result.energy += response.energy
        if wp.static(frictional):
            result.torque -= (grain.radius - response.inset) * wp.cross(contact.normal, response.tangential)
        if wp.static(rolling):
            result.torque += rolling_torque(material, contact, response.normal, grain.spin - spin, model.dt)
        if wp.static(frictional and not observing):
            # Live springs collect at the top of the column. One that is in the way moves down.
            records = model.springs.records
            if row >= records.shape[1] >> 5:
                report_fault(search, TOO_MANY_CONTACTS, grain.id)
            elif grain.spring_dt > 0.0:
                if row != grain.kept:
                    store_row(records, grain.slot, row, load_row(records, grain.slot, grain.kept))
                store_row(records, grain.slot, grain.kept, pack(response.spring, wp.uint32(key)))
                result.kept += 1
                result.stored = wp.max(grain.stored, row + 1)
        return result

    @wp.func
    def touch_wall(
        search: Search, model: Model, k: int, index: int, grain: Grain, at: wp.vec3, normal: wp.vec3, overlap: float
    ) -> Grain:
        wall = model.walls[k, index]
        arm = at - (grain.radius - overlap) * normal - wall.center
        contact = Contact()
        contact.normal = normal
        contact.overlap = overlap
        contact.velocity = grain.velocity - wall.velocity - wp.cross(wall.angular_velocity, arm)
        contact.radius = grain.radius
        contact.mass = 1.0 / grain.inverse_mass
        key = wall_key(index, wp.where(wall.shape == MESH, normal, wp.vec3()))
        row = find_spring(model.springs, grain.slot, key, grain.kept, grain.stored)
        if wp.static(meshes):
            row = find_facet_spring(model.springs, grain.slot, key, grain.kept, grain.stored)
        contact.spring = spring_in(model.springs, grain.slot, row, grain.stored)
        result = touch(search, model, wall.material, grain, contact, wall.angular_velocity, key, row)
        if wp.static(observing):
            result.deepest = wp.max(result.deepest, overlap / grain.radius)
            for axis in range(3):
                wp.atomic_add(model.wall_forces, 3 * index + axis, wp.float64(grain.force[axis] - result.force[axis]))
        return result

    @wp.func
    def touch_mesh(search: Search, model: Model, k: int, index: int, grain: Grain, at: wp.vec3, size: float) -> Grain:
        wall = model.walls[k, index]
        centre = wp.quat_rotate_inv(wall.rotation, at - wall.center)
        result = grain
        facets = Facets()
        found = int(0)
        while True:
            facet, candidates = next_facet(wall.mesh, centre, size + wall.material.reach, facets, found)
            if candidates > 0:
                normal = wp.quat_rotate(wall.rotation, wp.vec3(facet.x, facet.y, facet.z))
                result = touch_wall(search, model, k, index, result, at, normal, size - facet.w)
            if candidates <= 1:
                break
            if found == MOST_FACETS:
                report_fault(search, TOO_MANY_CONTACTS, grain.id)
                break
            facets[found] = facet
            found += 1
        return result

    @wp.func
    def touch_particle(search: Search, model: Model, particles: Particles, grain: Grain, j: int) -> Grain:
        position = load(particles.position, j)
        velocity = load(particles.velocity, j)
        radius = scalar_of(position)
        apart = difference(grain.position, position, search.space.quantum)
        inverse_distance = inverse_root(wp.length_sq(apart))
        contact = Contact()
        contact.normal = apart * inverse_distance
        contact.overlap = grain.radius + radius - wp.length_sq(apart) * inverse_distance
        contact.velocity = grain.velocity - vector_of(velocity)
        spin = wp.vec3()
        row = grain.kept
        share = 0.5  # of the contact's energy
        if wp.static(frictional):
            # The spring is nearly always in the next row, so that is fetched along with the other particle.
            records = model.springs.records
            spring = load_row(records, grain.slot, wp.min(row, (records.shape[1] >> 5) - 1))
            other = load(particles.spin, j)
            spin = vector_of(other)
            contact.overlap = wp.max(contact.overlap, 0.0)
            contact.velocity -= wp.cross(radius * spin, contact.normal)
            contact.radius = grain.radius * radius / (grain.radius + radius)
            contact.mass = 1.0 / (grain.inverse_mass + scalar_of(other))
            contact.spring = wp.where(row < grain.stored, vector_of(spring), wp.vec3())
            if row < grain.stored and spring[3] != velocity[3]:
                row = find_spring(model.springs, grain.slot, int(velocity[3]), row + 1, grain.stored)
                contact.spring = spring_in(model.springs, grain.slot, row, grain.stored)
            share = wp.where(scalar_of(other) == 0.0, 1.0, 0.5)
        result = touch(search, model, model.material, grain, contact, spin, int(velocity[3]), row)
        if wp.static(observing):
            result.energy = wp.lerp(grain.energy, result.energy, share)
            result.contacts += 1
            result.deepest = wp.max(
                grain.deepest, wp.where(inverse_distance < 1.0e30, contact.overlap / wp.min(grain.radius, radius), 2.0)
            )
        return result

    @wp.func
    def forces(search: Search, model: Model, particles: Particles, k: int, start: Grain) -> Grain:
        grain = start
        i = grain.slot
        walk = start_walk(search, i)
        if wp.static(not frictional and not observing) and walk.filled != CROWDED:
            # This law is cheap and nearly every listed pair touches, so testing first would only add a pass.
            if wp.static(on_cpu):
                quantum = search.space.quantum
                grain.force = listed_cohesion(model.material, quantum, particles, search.neighbors, i, walk.filled)
            else:
                for row in range(walk.filled):
                    slots = load_row(search.neighbors, i, row)
                    for word in range(4):
                        j = int(slots[word])
                        close = in_range(search, grain.position, load(particles.position, j))
                        force = touch_particle(search, model, particles, grain, j).force
                        grain.force = wp.where(close, wp.where(j != i, force, grain.force), grain.force)
        else:
            while True:
                walk = next_neighbor(search, particles.position, i, grain.position, walk)
                if walk.j < 0:
                    break
                grain = touch_particle(search, model, particles, grain, walk.j)

        at = local_position(search.space, grain.position, grain.anchor)
        size = wp.where(wp.static(frictional), grain.radius, 0.0)
        for index in range(model.walls.shape[1]):
            if wp.dot(model.walls[k, index].clear_side, wp.vec4(at.x, at.y, at.z, 1.0)) > size:
                continue
            normal = model.walls[k, index].direction
            distance = wp.dot(at - model.walls[k, index].point, normal)
            if wp.static(cylinders):  # noqa: SIM102
                if model.walls[k, index].shape == CYLINDER:
                    normal, distance = nearest_on_cylinder(model.walls[k, index], at)
            if wp.static(meshes):  # noqa: SIM102
                if model.walls[k, index].shape == MESH:
                    grain = touch_mesh(search, model, k, index, grain, at, size)
                    continue
            if distance < size + model.walls[k, index].material.reach:
                grain = touch_wall(search, model, k, index, grain, at, normal, size - distance)
        return grain

    return forces
