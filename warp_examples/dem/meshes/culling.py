"""Culls a particle's candidate triangles in each step, so that few of them need the exact distance.

Each candidate has a *culling plane* that its whole triangle lies behind. A sphere far from that plane cannot touch it.
"""

import warp as wp

from warp_examples.core.intrinsics import keep_rolled, lowest_bit
from warp_examples.core.split import SplitVector
from warp_examples.dem.data.meshes import Candidate, NearParticle, Triangle, from_middle, rounding_margin
from warp_examples.dem.data.model import Model, history_dt
from warp_examples.dem.data.poses import in_own_frame, surface_at, to_own_axes
from warp_examples.dem.laws.law import Grain
from warp_examples.dem.meshes.triangles import passes_through
from warp_examples.dem.meshes.work_assignment import Team
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import Record, load
from warp_examples.particles.space import image_position

CROSSING_MARGIN = 0.01  # radii; a centre that passes this near to a triangle counts as crossing it


@wp.struct
class Sphere:
    """A particle near a mesh, in this step."""

    grain: Grain
    position: Record
    anchor: Record
    k: int  # the step of the batch
    history_dt: float  # [s]


@wp.struct
class View:
    """One image of a sphere's centre, as one body sees it."""

    is_only: bool  # whether the scene has no other, so that the compiler may leave out the code that finds one
    body: int
    image: wp.vec3i
    wall: int  # whose pose is the body's
    centre: SplitVector  # from the space's datum [m]
    local: SplitVector  # in the body's own frame [m]
    from_middle: wp.vec4  # the centre from the middle of the body's box [m], and 1, to dot with a culling plane
    last_move: wp.vec3  # relative to the body, in its frame [m]
    reach: float  # a candidate whose culling plane is further off can neither touch nor have been crossed [m]


@wp.struct
class Culled:
    """One team member's share of some candidates that have the same view."""

    own_first: int  # the member's first candidate; its next is a team's size further on
    end: int  # of the whole team's candidates
    remaining: wp.uint32  # a bit for each of the member's candidates that was not culled


@wp.func
def sphere_in(model: Model, particles: Particles, row: int, k: int) -> Sphere:
    """Load all of a `Sphere` but its `grain`, which each law loads in its own way."""
    sphere = Sphere()
    sphere.position = load(particles.position, row)
    sphere.anchor = load(model.common.anchor, row)
    sphere.k = k
    sphere.history_dt = history_dt(model, k)
    return sphere


@wp.func
def view_for(model: Model, sphere: Sphere, candidate: Candidate, last: View) -> View:
    """The view for a candidate. A particle's candidates nearly always share one, so `last` is reused if it fits."""
    if last.is_only or (candidate.body == last.body and candidate.image == last.image):
        return last
    body = model.meshes.bodies[candidate.body]
    view = View()
    view.body = candidate.body
    view.image = candidate.image
    view.wall = body.wall
    view.centre = image_position(model.common.space, sphere.position, sphere.anchor, candidate.image)
    view.local = in_own_frame(model.poses, sphere.k, body.wall, view.centre)
    point = from_middle(body, view.local)
    view.from_middle = wp.vec4(point.x, point.y, point.z, 1.0)
    relative = sphere.grain.velocity - surface_at(model.poses, sphere.k, body.wall, view.centre).velocity
    view.last_move = to_own_axes(model.poses, sphere.k, body.wall, relative * sphere.history_dt)
    view.reach = 1.001 * (sphere.grain.radius + model.mesh_reach + wp.length(view.last_move)) + rounding_margin(body)
    return view


@wp.func
def first_view(model: Model, sphere: Sphere, near_particle: NearParticle) -> View:
    no_view = View()
    no_view.body = -1
    return view_for(model, sphere, model.mesh_lists.candidates[near_particle.first_candidate], no_view)


@wp.func
def crossed_in_last_step(sphere: Sphere, triangle: Triangle, view: View) -> bool:
    return passes_through(triangle, view.local, view.last_move, CROSSING_MARGIN * sphere.grain.radius)


@wp.func
def candidate_rank(candidate: Candidate) -> wp.int64:
    """A number that breaks ties in a way that does not depend on the order of candidates."""
    return (wp.int64(candidate.triangle) << wp.int64(24)) + wp.int64(wp.dot(candidate.image, wp.vec3i(1, 256, 65536)))


@wp.func_native("""
#ifdef __CUDA_ARCH__
    const float4 plane = ((const float4*)culling_planes.data)[index];
    return wp::vec4(plane.x, plane.y, plane.z, plane.w);
#else
    return culling_planes.data[index];
#endif
""")
def _load_plane(culling_planes: wp.array[wp.vec4], index: int) -> wp.vec4:
    """Load a culling plane in one memory transaction."""


@wp.func
def cull(model: Model, team: Team, first: int, view: View) -> Culled:
    """Cull the candidates from `first` on that share its `view`, up to 32 for each member of the team."""
    candidate = model.mesh_lists.candidates[first]
    culled = Culled()
    culled.own_first = first + team.member
    culled.end = first + wp.min(candidate.alike, 32 * team.size)
    bit = wp.uint32(1)
    for start in range(culled.own_first, culled.end, 4 * team.size):
        keep_rolled()
        for offset in range(4):  # Four loads wait together.
            index = start + offset * team.size
            plane = _load_plane(model.mesh_lists.culling_planes, wp.min(index, culled.end - 1))
            if wp.dot(plane, view.from_middle) < view.reach and index < culled.end:
                culled.remaining |= bit
            bit += bit
    return culled


@wp.func
def pop_remaining(team: Team, culled: Culled) -> tuple[int, wp.uint32]:
    """The first candidate that remains, and `remaining` without it."""
    bits = culled.remaining
    return culled.own_first + team.size * lowest_bit(bits), bits & (bits - wp.uint32(1))
