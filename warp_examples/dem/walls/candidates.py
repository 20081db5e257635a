"""The triangles that each particle may touch before the next sort. Only these kernels query a tree.

A particle with any such *candidates* is a *visitor*. It has two runs of entries in the list of contacts, for the
keys and the springs of its mesh contacts. A step reads one run and writes the other.
"""

import warp as wp

from warp_examples.dem.contacts.stash import END, Stash, linked_entry, put_away, wall_in_key
from warp_examples.dem.contacts.table import (
    CANDIDATES,
    ENTRIES,
    VISITORS,
    Table,
    copy_springs,
    load_word,
    store_word,
)
from warp_examples.dem.walls.meshes import Body, Meshes, clearance_at, rounding_margin
from warp_examples.dem.walls.poses import MESH, Pose
from warp_examples.dem.walls.sharing import MOST_LOADS, Touch
from warp_examples.dem.walls.triangles import from_triangle
from warp_examples.particles.columns import Particles, inverse_mass_of, radius_of
from warp_examples.particles.records import load, vector_of
from warp_examples.particles.space import Space, anchor_position, period_of
from warp_examples.particles.store import Store
from warp_examples.stepping.clock import Schedule, halted

# Both passes must agree on every candidate, so the compiler may not fuse their arithmetic in different ways.
wp.set_module_options({"enable_backward": False, "default_grid_stride": False, "fuse_fp": False})

NO_VISITOR = -1


@wp.struct
class Candidate:
    triangle: int
    pose: int  # the wall whose pose places the triangle
    image: wp.vec3i  # of the particle, in periods from its anchor


@wp.struct
class Visitor:
    row: int
    first_candidate: int
    candidates: int
    held: int  # the contacts that it had in the last step
    held_at: wp.int64  # the entry where those start
    free_at: wp.int64  # the entry where the next step's go
    # What all meshes did to it in this step.
    force: wp.vec3  # [N]
    torque: wp.vec3  # [N m]
    energy: float  # [J]


@wp.struct
class Visits:
    visitor_of: wp.array[wp.int32]  # by row; empty in a scene without meshes
    visitors: wp.array[Visitor]
    candidates: wp.array[Candidate]
    touches: wp.array[Touch]  # a step's working memory, one for each candidate


@wp.struct
class MeshSearch:
    rows: Store
    schedule: Schedule
    table: Table
    particles: Particles
    poses: wp.array2d[Pose]
    meshes: Meshes
    visits: Visits
    reach: float  # the widest gap that counts as a contact with any mesh [m]
    dt: float  # [s]


@wp.func
def _images_in_reach(space: Space, to_middle: wp.vec3d, half_size: wp.vec3) -> tuple[wp.vec3i, wp.vec3i]:
    """The first image of a particle that is inside a box, and how many are, along each axis."""
    first = wp.vec3i()
    count = wp.vec3i(1)
    for axis in range(3):
        if space.periodic[axis] == 1:
            half = wp.float64(half_size[axis])
            first[axis] = int(wp.ceil((to_middle[axis] - half) / period_of(space, axis)))
            count[axis] = int(wp.floor((to_middle[axis] + half) / period_of(space, axis))) - first[axis] + 1
    return first, count


@wp.func
def _search_body(search: MeshSearch, body: Body, centre: wp.vec3d, reach: float, start: int, placing: bool) -> int:
    """Count the triangles within `reach` [m] of any image of `centre`, on from `start`, and perhaps place them."""
    space = search.rows.space
    rotation = search.poses[0, body.wall].rotation
    middle = search.poses[0, body.wall].center + rotation * body.middle
    half_size = wp.vec3(reach + rounding_margin(body))
    for axis in range(3):
        half_size[axis] += wp.dot(wp.abs(wp.vec3(rotation[axis])), body.half_size)
    first, count = _images_in_reach(space, middle - centre, half_size)
    place = start
    for number in range(count.x * count.y * count.z):
        image = first + wp.vec3i(number % count.x, number // count.x % count.y, number // (count.x * count.y))
        shift = wp.cw_mul(wp.vec3d(image), wp.vec3d(period_of(space, 0), period_of(space, 1), period_of(space, 2)))
        point = (centre + shift - middle) * rotation
        if clearance_at(search.meshes, body, wp.vec3(point)) > reach:
            continue
        corner = wp.vec3(reach + rounding_margin(body))
        query = wp.bvh_query_aabb(body.tree, wp.vec3(point) - corner, wp.vec3(point) + corner)
        found = int(0)
        while wp.bvh_query_next(query, found):
            triangle = body.first_triangle + found
            if (
                float(wp.length_sq(from_triangle(search.meshes.triangles[triangle], point + body.middle)))
                < reach * reach
            ):
                if placing:
                    search.visits.candidates[place] = Candidate(triangle, body.wall, image)
                place += 1
    return place


@wp.kernel
def find_triangles(search: MeshSearch, placing: bool) -> None:
    """Count each row's candidates and make its visitor; or, with a thread for each visitor, place them."""
    if halted(search.schedule):
        return
    visits = search.visits
    needs = search.table.needs
    row = wp.tid()
    place = int(0)
    if placing:
        if wp.tid() >= int(needs[VISITORS]):
            return
        row = visits.visitors[wp.tid()].row
        place = visits.visitors[wp.tid()].first_candidate
    else:
        if row >= search.rows.live[0]:
            return
        visits.visitor_of[row] = NO_VISITOR

    clock = search.schedule.clock[0]
    anchor = load(search.rows.anchor, row)
    centre = anchor_position(search.rows.space, anchor)
    # The last step is in reach too, so that a particle that has just jumped over a triangle is caught.
    last_step = wp.length(vector_of(load(search.particles.velocity, row))) * search.dt
    own_reach = radius_of(anchor) + search.reach + 0.5 * clock.skin + last_step
    for index in range(search.meshes.bodies.shape[0]):
        body = search.meshes.bodies[index]
        sliding = wp.length(wp.vec3(search.poses[0, body.wall].velocity) * search.dt - clock.drift)
        travel = (sliding + body.turning_speed * search.dt) * float(clock.longest_life)
        place = _search_body(search, body, centre, own_reach + travel, place, placing)

    if placing or place == 0:
        return
    if search.particles.spin.shape[0] > 0:  # noqa: SIM102
        if inverse_mass_of(load(search.particles.spin, row)) == 0.0:
            return  # walls do nothing to a frozen particle
    visitor = Visitor()
    visitor.row = row
    visitor.candidates = place
    visitor.first_candidate = int(wp.atomic_add(needs, CANDIDATES, wp.int64(place)))
    if search.table.springs.shape[1] > 0:
        room = wp.int64(wp.min(place, MOST_LOADS))
        visitor.held_at = wp.atomic_add(needs, ENTRIES, room + room)
        visitor.free_at = visitor.held_at + room
    number = int(wp.atomic_add(needs, VISITORS, wp.int64(1)))
    visits.visitors[number] = visitor
    visits.visitor_of[row] = number


@wp.kernel
def stash_mesh_springs(schedule: Schedule, table: Table, visits: Visits, stash: Stash) -> None:
    if halted(schedule) or wp.tid() >= int(table.needs[VISITORS]):
        return
    visitor = visits.visitors[wp.tid()]
    for index in range(visitor.held):
        entry = visitor.held_at + wp.int64(index)
        put_away(stash, table, entry, visitor.row, load_word(table.words, entry))


@wp.kernel
def restore_mesh_springs(
    schedule: Schedule, table: Table, visits: Visits, stash: Stash, poses: wp.array2d[Pose]
) -> None:
    if halted(schedule) or wp.tid() >= int(table.needs[VISITORS]):
        return
    visitor = visits.visitors[wp.tid()]
    held = int(0)
    link = stash.heads[stash.old_rows[visitor.row]]
    while link != END and held < wp.min(visitor.candidates, MOST_LOADS):
        stashed = linked_entry(link)
        key = load_word(stash.keys, stashed)
        if key < 0:  # noqa: SIM102
            if poses[0, wall_in_key(key)].shape == MESH:
                store_word(table.words, visitor.held_at + wp.int64(held), key)
                copy_springs(stash.springs, stashed, table.springs, visitor.held_at + wp.int64(held))
                held += 1
        link = load_word(stash.links, stashed)
    visits.visitors[wp.tid()].held = held
