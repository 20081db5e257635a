"""Keeps track of which side of the meshes a centre belongs on, under a law that lets centres sink into walls.

A mesh has no inside. So each particle has a *proxy*, as in haptic rendering: a small ball that follows its centre as
closely as it can without entering a triangle. The proxy rests on up to three planes, and those act on the centre as the
scene's own planes do. Points here are relative to the centre.
"""

import warp as wp

from warp_examples.core import split
from warp_examples.core.split import Split
from warp_examples.dem.data.meshes import NearParticle
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.poses import to_own_axes, to_scene_axes
from warp_examples.dem.meshes.coincident_walls import is_buried
from warp_examples.dem.meshes.culling import Sphere, candidate_rank, cull, first_view, pop_remaining, view_for
from warp_examples.dem.meshes.triangles import from_triangle, passes_through
from warp_examples.dem.meshes.work_assignment import Team
from warp_examples.stepping.clock import report_fault
from warp_examples.stepping.faults import THROUGH_MESH

NO_CANDIDATE = -1
_MOST_MOVES = 64  # in a step; a proxy that needs more catches up in the next
_LEAST_SINE = 1.0e-4  # A plane whose normal is nearer than this to those of the others cannot bear a load beside them.


@wp.struct
class Closest:
    """The point of the meshes that is closest to some point."""

    candidate: int
    rank: wp.int64
    distance: Split  # [m]
    normal: wp.vec3  # towards that point
    travel: float  # of the centre in the last step, relative to that mesh [m]


@wp.struct
class Rest:
    """The planes that a proxy rests on. Each keeps it where normal · point is at least the clearance."""

    candidates: wp.vec3i  # or `NO_CANDIDATE`
    normals: wp.mat33  # rows
    clearances: wp.vec3  # [m]
    loads: wp.vec3  # the closest allowed point to the centre is the sum of each normal times this [m]


@wp.func
def _is_closer(distance: Split, rank: wp.int64, best: Closest) -> bool:
    if distance.high != best.distance.high:
        return distance.high < best.distance.high
    return distance.low < best.distance.low or (distance.low == best.distance.low and rank < best.rank)


@wp.func
def _closest(model: Model, sphere: Sphere, near_particle: NearParticle, point: wp.vec3, was_here: bool) -> Closest:
    """The mesh point closest to `point`. If the proxy `was_here`, a triangle that has since swept past is a fault."""
    best = Closest()
    best.candidate = NO_CANDIDATE
    best.distance = Split(wp.inf, 0.0)
    view = first_view(model, sphere, near_particle)
    alone = Team(0, 1, 1)
    first = int(near_particle.first_candidate)
    while first < near_particle.first_candidate + near_particle.candidates:
        view = view_for(model, sphere, model.mesh_lists.candidates[first], view)
        culled = cull(model, alone, first, view)
        first = culled.end
        local = split.shifted(view.local, to_own_axes(model.poses, sphere.k, view.wall, point))
        # A point that stood still in the scene has taken this path in the body's frame.
        path = view.last_move - to_own_axes(model.poses, sphere.k, view.wall, sphere.grain.velocity * sphere.history_dt)
        while culled.remaining != wp.uint32(0):
            index, remaining = pop_remaining(alone, culled)
            culled.remaining = remaining
            candidate = model.mesh_lists.candidates[index]
            triangle = model.meshes.triangles[candidate.triangle]
            if was_here and passes_through(triangle, local, path, split.ROUNDING * model.proxy_radius):
                report_fault(model.schedule, THROUGH_MESH, sphere.grain.id, triangle.wall)
            apart, rank = from_triangle(triangle, local), candidate_rank(candidate)
            if _is_closer(apart.distance, rank, best):
                offset = to_scene_axes(model.poses, sphere.k, view.wall, apart.offset)
                on_mesh = split.shifted(view.centre, point - offset)
                if not is_buried(model, sphere.k, triangle, view.wall, on_mesh, sphere.grain.radius):
                    normal = to_scene_axes(model.poses, sphere.k, view.wall, triangle.normal.high)
                    normal = wp.where(apart.distance.high > 0.0, offset / apart.distance.high, normal)
                    best = Closest(index, rank, apart.distance, normal, wp.length(view.last_move))
    return best


@wp.func
def _loads_on(rest: Rest) -> tuple[bool, wp.vec3]:
    """Whether the planes are independent, and if so the loads that put the proxy on all of them.

    The normals are made orthogonal by Gram and Schmidt's method, which float32 can do for planes at a slight angle.
    """
    units = wp.mat33()  # as rows; a place with no plane has zeros
    factor = wp.identity(3, float)  # The normals are this lower triangular matrix times `units`.
    along_units = wp.vec3()
    for place in range(3):
        if rest.candidates[place] != NO_CANDIDATE:
            across = rest.normals[place]
            clearance = rest.clearances[place]
            for earlier in range(place):
                factor[place, earlier] = wp.dot(across, units[earlier])
                across -= factor[place, earlier] * units[earlier]
                clearance -= factor[place, earlier] * along_units[earlier]
            factor[place, place] = wp.length(across)
            if factor[place, place] < _LEAST_SINE:
                return False, wp.vec3()
            units[place] = across / factor[place, place]
            along_units[place] = clearance / factor[place, place]
    z = along_units.z / factor[2, 2]
    y = (along_units.y - factor[2, 1] * z) / factor[1, 1]
    return True, wp.vec3((along_units.x - factor[1, 0] * y - factor[2, 0] * z) / factor[0, 0], y, z)


@wp.func
def _with_plane(earlier: Rest, candidate: int, normal: wp.vec3, clearance: float) -> Rest:
    """Rest on one more plane, and on as many of the earlier ones as then bear a load.

    Of the choices in which no plane pulls, the right one is that which holds the proxy furthest from the centre.
    """
    best = Rest()
    furthest = float(-1.0)
    kept = int(0)  # a bit for each earlier plane; the new one takes the first place that is left
    while kept < 7:
        trial = Rest()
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
        are_independent, loads = _loads_on(trial)
        trial.loads = loads
        squared = wp.dot(loads, trial.clearances)
        # Each choice comes after those with only some of its planes, and wins if rounding hides its lead.
        if are_independent and wp.min(loads) >= 0.0 and squared >= (1.0 - split.ROUNDING) * furthest:
            best = trial
            furthest = squared
        kept += 1
    return wp.where(furthest < 0.0, earlier, best)


@wp.func
def _first_place(model: Model, sphere: Sphere, near_particle: NearParticle, last_centre: wp.vec3) -> wp.vec3:
    """Where the proxy was a step ago, if it has no history.

    That is the centre, unless the particle starts within the proxy's radius of a mesh. A centre that starts just under
    a mesh is then taken to rest on top of it.
    """
    closest = _closest(model, sphere, near_particle, wp.vec3(), False)
    if closest.distance.high + closest.travel >= 0.99 * model.proxy_radius:
        return last_centre
    is_under = wp.dot(closest.normal, wp.normalize(model.gravity[0])) > 0.1
    radius = model.proxy_radius
    return closest.normal * (wp.where(is_under, -radius, radius) - closest.distance.high)


@wp.func
def follow(model: Model, sphere: Sphere, near_particle: NearParticle, before: wp.vec3) -> tuple[wp.vec3, Rest]:
    """The proxy's place now, and what it rests on. `before` is its offset from the last step's centre."""
    radius = model.proxy_radius
    last_centre = -sphere.grain.velocity * sphere.history_dt
    place = last_centre + before
    if near_particle.history_count == 0:
        place = _first_place(model, sphere, near_particle, last_centre)
    _closest(model, sphere, near_particle, place, True)

    rest = Rest()
    rest.candidates = wp.vec3i(NO_CANDIDATE)
    for _move in range(_MOST_MOVES):
        goal = rest.loads * rest.normals
        # A move of under half of its radius cannot take the proxy through a triangle.
        length = wp.length(goal - place)
        stride = 0.4 * radius
        trial = wp.where(length <= stride, goal, place + (goal - place) * (stride / length))
        closest = _closest(model, sphere, near_particle, trial, False)
        clearance = wp.dot(closest.normal, trial) + split.taken_from(radius, closest.distance)
        slack = split.ROUNDING * (radius + wp.length(trial))
        if closest.distance.high < radius - slack and wp.dot(closest.normal, goal) < clearance - slack:
            rest = _with_plane(rest, closest.candidate, closest.normal, clearance)
        else:
            place = trial
            if length <= stride:
                break
    return place, rest
