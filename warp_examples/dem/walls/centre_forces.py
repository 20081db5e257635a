"""The force of meshes under a law that meets walls with particle centres, as `cohesive` does.

A mesh has no inside to push a centre out of. So each wall pulls a centre within its reach towards its nearest
point, from either side. That holds a particle as a plane does, as long as it sinks by less than the reach.
"""

import functools
from typing import Any

import warp as wp

from warp_examples.dem.contacts.stash import MOST_WALLS
from warp_examples.dem.contacts.sums import Effect
from warp_examples.dem.contacts.table import VISITORS
from warp_examples.dem.finishing import make_finish
from warp_examples.dem.laws.law import Contact, DeviceLaw, springs_type
from warp_examples.dem.model import (
    KERNEL_OPTIONS,
    Model,
    force_of,
    law_access,
    note_wall_contact,
    pass_is_skipped,
    wall_contact,
)
from warp_examples.dem.walls.candidates import Visitor
from warp_examples.dem.walls.handover import FROM_MESHES, hand_over
from warp_examples.dem.walls.loads import Push, note_push
from warp_examples.dem.walls.poses import lever_to, surface_at, with_belt
from warp_examples.dem.walls.teams import Team
from warp_examples.dem.walls.triangles import Triangle, from_triangle
from warp_examples.dem.walls.views import (
    Sphere,
    View,
    candidate_rank,
    crossed_in_last_step,
    first_view,
    pop_remaining,
    sift,
    sphere_in,
)
from warp_examples.particles.columns import Particles
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import THROUGH_MESH

_NO_WALL = MOST_WALLS


@wp.struct
class NearestPoint:
    """The point of one wall that is nearest to a particle's centre."""

    wall: int
    distance: wp.float64  # [m]
    rank: wp.int64  # of its candidate
    point: wp.vec3d  # [m]
    normal: wp.vec3  # towards the centre
    face: int
    pose: int  # the wall whose pose its body has


@wp.func
def _comes_before(wall: int, distance: wp.float64, rank: wp.int64, best: NearestPoint) -> bool:
    if wall != best.wall:
        return wall < best.wall
    return distance < best.distance or (distance == best.distance and rank < best.rank)


@functools.cache
def make_centre_kernel(law: DeviceLaw) -> wp.Kernel:
    """For a law with no spin or history. It takes the same arguments as the kernel for surfaces."""
    respond, load_grain = law.respond, law_access(law).load_grain
    finish = make_finish(law, plain=False)
    Constants: Any = law.constants_type
    NoSprings = springs_type(0)

    @wp.func
    def breaks_through(
        model: Model, constants: wp.array[Constants], sphere: Sphere, triangle: Triangle, view: View
    ) -> bool:
        """Whether the last step took the centre through the triangle with more energy than its pull can take away."""
        if not crossed_in_last_step(sphere, triangle, view):
            return False
        leaving = Contact()
        leaving.normal = wp.vec3(0.0, 0.0, 1.0)
        leaving.overlap = -model.poses[0, triangle.wall].reach
        response, _springs = respond(constants[triangle.wall], leaving, NoSprings())
        speed = wp.dot(view.last_step, wp.vec3(triangle.normal)) / model.dt
        return 0.5 * speed * speed > response.energy * sphere.grain.inverse_mass

    @wp.func
    def next_wall(
        model: Model, constants: wp.array[Constants], sphere: Sphere, visitor: Visitor, after: int
    ) -> NearestPoint:
        """Of the walls in reach whose numbers are over `after`, the first. It also reports any break through."""
        best = NearestPoint()
        best.wall = _NO_WALL
        view = first_view(model, sphere, visitor)
        alone = Team(0, 1)
        first = int(visitor.first_candidate)
        while first < visitor.first_candidate + visitor.candidates:
            sifted = sift(model, alone, sphere, first, view)
            view = sifted.view
            first = sifted.end
            while sifted.remaining != wp.uint32(0):
                index, remaining = pop_remaining(alone, sifted)
                sifted.remaining = remaining
                candidate = model.visits.candidates[index]
                triangle = model.meshes.triangles[candidate.triangle]
                if triangle.wall <= after:
                    continue
                if breaks_through(model, constants, sphere, triangle, view):
                    report_fault(model.schedule, THROUGH_MESH, sphere.grain.id, triangle.wall)
                offset = from_triangle(triangle, view.local)
                distance = wp.length(offset)
                in_reach = float(distance) < model.poses[0, triangle.wall].reach
                if in_reach and _comes_before(triangle.wall, distance, candidate_rank(candidate), best):
                    rotation = model.poses[sphere.k, view.wall].rotation
                    normal = triangle.normal  # for a centre that is right on the triangle
                    if distance > wp.float64(0.0):
                        normal = offset / distance
                    best.wall = triangle.wall
                    best.distance = distance
                    best.rank = candidate_rank(candidate)
                    best.point = view.centre - rotation * offset
                    best.normal = wp.vec3(rotation * normal)
                    best.face = triangle.face
                    best.pose = view.wall
        return best

    @wp.kernel(name="dem_meshes", module="unique", module_options=KERNEL_OPTIONS)
    def kernel(
        model: Model,
        wall_constants: wp.array2d[Constants],
        k: int,
        particles: Particles,
        target: Particles,
        threads: int,
        observing: bool,
    ) -> None:
        if pass_is_skipped(model, k, observing):
            return
        constants = wall_constants[0]
        for number in range(wp.tid(), int(model.table.needs[VISITORS]), threads):
            visitor = model.visits.visitors[number]
            sphere = sphere_in(model, particles, visitor.row, k)
            sphere.grain = load_grain(model, particles, visitor.row, sphere.position)

            effect = Effect()
            nearest = next_wall(model, constants, sphere, visitor, -1)
            while nearest.wall != _NO_WALL:
                surface = surface_at(model.poses, k, nearest.pose, nearest.point)
                surface = with_belt(model.poses, k, nearest.wall, surface, nearest.normal)
                overlap = -float(nearest.distance)
                contact = wall_contact(sphere.grain, surface, nearest.normal, overlap, sphere.spring_time)
                response, _springs = respond(constants[nearest.wall], contact, NoSprings())
                force = force_of(contact, response)
                effect.force += force
                effect.energy += response.energy
                moment = wp.cross(float(nearest.distance) * nearest.normal, force)
                lever = lever_to(model.poses, k, nearest.wall, nearest.point)
                push = Push(nearest.wall, nearest.face, lever, surface, force, moment, response.normal)
                note_push(model.loads, model.poses, k, push, contact, int(sphere.grain.id), model.dt, observing)
                if observing:
                    note_wall_contact(model, sphere.grain, contact, push)
                nearest = next_wall(model, constants, sphere, visitor, nearest.wall)
            is_last, total = hand_over(model.visits, number, FROM_MESHES, effect)
            if is_last:
                finish(model, k, visitor.row, total, particles, target, observing)

    return kernel
