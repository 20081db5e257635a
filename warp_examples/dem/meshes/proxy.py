"""Keeps track of which side of the meshes a centre belongs on, under a law that lets centres sink into walls.

A mesh has no inside. So each particle has a *proxy*, as in haptic rendering: a small ball that follows its centre as
closely as it can without entering a triangle. The proxy rests on up to three planes, and those act on the centre as the
scene's own planes do. Points here are relative to the centre.
"""

import warp as wp

from warp_examples.dem.data.meshes import NearParticle
from warp_examples.dem.data.model import Model
from warp_examples.dem.meshes.coincident_walls import is_buried
from warp_examples.dem.meshes.culling import Sphere, candidate_rank, cull, first_view, pop_remaining
from warp_examples.dem.meshes.triangles import from_triangle, passes_through
from warp_examples.dem.meshes.work_assignment import Team
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import THROUGH_MESH

NO_CANDIDATE = -1
_MOST_MOVES = 64  # in a step; a proxy that needs more catches up in the next
_TOLERANCE = 1.0e-7  # of the proxy's radius


@wp.struct
class Closest:
    """The point of the meshes that is closest to some point."""

    candidate: int
    rank: wp.int64
    distance: wp.float64  # [m]
    normal: wp.vec3d  # towards that point
    travel: float  # of the centre in the last step, relative to that mesh [m]


@wp.struct
class Rest:
    """The planes that a proxy rests on. Each keeps it where normal · point is at least the clearance."""

    candidates: wp.vec3i  # or `NO_CANDIDATE`
    normals: wp.mat33d  # rows
    clearances: wp.vec3d  # [m]
    loads: wp.vec3d  # the closest allowed point to the centre is the sum of each normal times this [m]


@wp.func
def _closest(model: Model, sphere: Sphere, near_particle: NearParticle, point: wp.vec3d, was_here: bool) -> Closest:
    """The mesh point closest to `point`. If the proxy `was_here`, a triangle that has since swept past is a fault."""
    best = Closest()
    best.candidate = NO_CANDIDATE
    best.distance = wp.float64(wp.inf)
    view = first_view(model, sphere, near_particle)
    alone = Team(0, 1)
    first = int(near_particle.first_candidate)
    while first < near_particle.first_candidate + near_particle.candidates:
        culled = cull(model, alone, sphere, first, view)
        view = culled.view
        first = culled.end
        rotation = model.poses[sphere.k, view.wall].rotation
        local = view.local + point * rotation
        swept = wp.vec3d(sphere.grain.velocity * sphere.history_dt) * rotation - wp.vec3d(view.last_move)
        while culled.remaining != wp.uint32(0):
            index, remaining = pop_remaining(alone, culled)
            culled.remaining = remaining
            candidate = model.mesh_lists.candidates[index]
            triangle = model.meshes.triangles[candidate.triangle]
            if was_here and passes_through(triangle, local + swept, local, wp.float64(_TOLERANCE * model.proxy_radius)):
                report_fault(model.schedule, THROUGH_MESH, sphere.grain.id, triangle.wall)
            offset = from_triangle(triangle, local)
            distance = wp.length(offset)
            rank = candidate_rank(candidate)
            if distance < best.distance or (distance == best.distance and rank < best.rank):
                on_mesh = view.centre + point - rotation * offset
                if not is_buried(model, sphere.k, triangle, view.wall, on_mesh, sphere.grain.radius):
                    normal = wp.where(distance > wp.float64(0.0), offset / distance, triangle.normal)
                    best = Closest(index, rank, distance, rotation * normal, wp.length(view.last_move))
    return best


@wp.func
def _with_plane(earlier: Rest, candidate: int, normal: wp.vec3d, clearance: wp.float64) -> Rest:
    """Rest on one more plane, and on as many of the earlier ones as then bear a load.

    Of the choices in which no plane pulls, the right one is that which holds the proxy furthest from the centre.
    """
    best = Rest()
    furthest = wp.float64(-1.0)
    for kept in range(7):  # a bit for each earlier plane; the new one takes the first place that is left
        trial = Rest()
        products = wp.mat33d()
        is_placed = bool(False)
        for place in range(3):
            trial.candidates[place] = NO_CANDIDATE
            if kept >> place & 1 == 1:
                trial.candidates[place] = earlier.candidates[place]
                trial.normals[place] = earlier.normals[place]
                trial.clearances[place] = earlier.clearances[place]
            elif not is_placed:
                trial.candidates[place] = candidate
                trial.normals[place] = normal
                trial.clearances[place] = clearance
                is_placed = True
            if trial.candidates[place] == NO_CANDIDATE:
                products[place, place] = wp.float64(1.0)
        products += trial.normals * wp.transpose(trial.normals)
        if wp.determinant(products) > wp.float64(1.0e-10):
            trial.loads = wp.inverse(products) * trial.clearances
            squared = wp.dot(trial.loads, trial.clearances)
            if wp.min(trial.loads) >= wp.float64(0.0) and squared > furthest:
                best = trial
                furthest = squared
    return wp.where(furthest < wp.float64(0.0), earlier, best)


@wp.func
def _first_place(model: Model, sphere: Sphere, near_particle: NearParticle, last_centre: wp.vec3d) -> wp.vec3d:
    """Where the proxy was a step ago, if it has no history.

    That is the centre, unless the particle starts within the proxy's radius of a mesh. A centre that starts just under
    a mesh is then taken to rest on top of it.
    """
    closest = _closest(model, sphere, near_particle, wp.vec3d(), False)
    if float(closest.distance) + closest.travel >= 0.99 * model.proxy_radius:
        return last_centre
    is_under = wp.dot(wp.vec3(closest.normal), wp.normalize(model.gravity[0])) > 0.1
    radius = wp.float64(model.proxy_radius)
    return closest.normal * (wp.where(is_under, -radius, radius) - closest.distance)


@wp.func
def follow(model: Model, sphere: Sphere, near_particle: NearParticle, before: wp.vec3) -> tuple[wp.vec3, Rest]:
    """The proxy's place now, and what it rests on. `before` is its offset from the last step's centre."""
    radius = wp.float64(model.proxy_radius)
    last_centre = -wp.vec3d(sphere.grain.velocity * sphere.history_dt)
    place = last_centre + wp.vec3d(before)
    if near_particle.history_count == 0:
        place = _first_place(model, sphere, near_particle, last_centre)
    _closest(model, sphere, near_particle, place, True)

    rest = Rest()
    rest.candidates = wp.vec3i(NO_CANDIDATE)
    for _move in range(_MOST_MOVES):
        goal = rest.loads * rest.normals
        # A move of under half of its radius cannot take the proxy through a triangle.
        length = wp.length(goal - place)
        stride = wp.float64(0.4) * radius
        trial = wp.where(length <= stride, goal, place + (goal - place) * (stride / length))
        closest = _closest(model, sphere, near_particle, trial, False)
        clearance = wp.dot(closest.normal, trial) - closest.distance + radius
        slack = wp.float64(_TOLERANCE) * radius
        if closest.distance < radius - slack and wp.dot(closest.normal, goal) < clearance - slack:
            rest = _with_plane(rest, closest.candidate, closest.normal, clearance)
        else:
            place = trial
            if length <= stride:
                break
    return wp.vec3(place), rest
