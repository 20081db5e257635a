"""Lists the triangles that each particle may touch before the next sort, so that a step queries no tree.

A particle with any such *candidates* gets a `NearParticle`. It also gets two ranges of entries in the contact list, for
the keys and the springs of its mesh contacts. A step reads one range and writes the other.
"""

import warp as wp

from warp_examples.core.threads import atomics
from warp_examples.core.threads.share import Share, items_of, task_of
from warp_examples.dem.data.contact_list import (
    CANDIDATES,
    ENTRIES,
    NEAR_PARTICLES,
    ROWS_TO_QUERY,
    ContactList,
    load_word,
    store_word,
)
from warp_examples.dem.data.history import END, HistoryTable, node_at, restore_history, save_history, wall_in_key
from warp_examples.dem.data.meshes import (
    NOT_NEAR,
    Candidate,
    MeshBody,
    Meshes,
    MeshLists,
    NearParticle,
    clearance_at,
    from_middle,
    load_triangle,
    rounding_margin,
)
from warp_examples.dem.data.poses import MESH, Pose, gives_way
from warp_examples.dem.meshes.images import Nearby, image_in_body, images_near
from warp_examples.dem.meshes.load_sharing import MOST_LOADS
from warp_examples.dem.meshes.mesh_bodies import unsteady_speed
from warp_examples.dem.meshes.triangles import from_triangle
from warp_examples.particles.columns import Particles, is_frozen, radius_of
from warp_examples.particles.records import load, vector_of
from warp_examples.particles.store import Common, is_ghost
from warp_examples.stepping.clock import Schedule, halted

# A repeated query must find the same candidates, so the compiler may not fuse its arithmetic in different ways.
wp.set_module_options({"enable_backward": False, "default_grid_stride": False, "fuse_fp": False})

_FEW = 32  # a particle with more candidates queries the trees twice: to count them, and to write them
BLOCK = 64  # threads in a block of the meshes' kernels; small blocks spread a few particles over the whole GPU


@wp.struct
class MeshSearch:
    common: Common
    schedule: Schedule
    contact_list: ContactList
    particles: Particles
    poses: wp.array2d[Pose]
    meshes: Meshes
    mesh_lists: MeshLists
    reach: float  # the widest gap that counts as a contact with any mesh [m]
    dt: float  # [s]


@wp.func
def _nearby(search: MeshSearch, body: MeshBody, row: int) -> Nearby:
    anchor = load(search.common.anchor, row)
    # The last step is in reach too, so that a particle that has just jumped over a triangle is caught.
    last_move = wp.length(vector_of(load(search.particles.velocity, row))) * search.dt
    sliding = wp.length(search.poses[0, body.wall].velocity * search.dt - search.schedule.clock[0].drift)
    travel = (sliding + unsteady_speed(search.poses, body) * search.dt) * float(search.schedule.clock[0].max_list_age)
    travel += search.poses[0, body.wall].leeway + search.poses[0, body.wall].angular_leeway * body.arm
    reach = radius_of(anchor) + search.reach + 0.5 * search.schedule.clock[0].skin + last_move + travel
    return images_near(search.common.space, search.poses, body, anchor, reach)


@wp.kernel
def find_rows_to_query(share: Share, search: MeshSearch) -> None:
    """Gather the few rows that need a tree, so that the threads that query one are side by side."""
    row = task_of(share, wp.tid())
    if row >= search.common.live[0] or halted(search.schedule):
        return
    search.mesh_lists.near_particle_of[row] = NOT_NEAR
    if is_ghost(search.common, row):
        return
    for index in range(search.meshes.bodies.shape[0]):
        body = search.meshes.bodies[index]
        nearby = _nearby(search, body, row)
        for number in range(nearby.count.x * nearby.count.y * nearby.count.z):
            _periods, point = image_in_body(search.common.space, search.poses, body, nearby, number)
            if clearance_at(search.meshes, body, from_middle(body, point)) <= nearby.reach:
                place = int(atomics.add_long(search.contact_list.counters, ROWS_TO_QUERY, wp.int64(1)))
                search.mesh_lists.rows_to_query[place] = row
                return


@wp.func
def _culling_plane(point: wp.vec3, offset: wp.vec3) -> wp.vec4:
    """The plane through a triangle's nearest point to `point`, from which `point` is at `offset`."""
    normal = wp.normalize(offset)
    return wp.vec4(normal.x, normal.y, normal.z, -wp.dot(normal, point - offset))


@wp.func
def _query_trees(
    search: MeshSearch, row: int, candidates: wp.array[Candidate], culling_planes: wp.array[wp.vec4]
) -> int:
    """Count a row's candidates, and write as many as fit."""
    count = int(0)
    for index in range(search.meshes.bodies.shape[0]):
        body = search.meshes.bodies[index]
        if is_frozen(search.particles, row) and not gives_way(search.poses, 0, body.wall):
            continue
        nearby = _nearby(search, body, row)
        corner = wp.vec3(nearby.reach + rounding_margin(body))
        for number in range(nearby.count.x * nearby.count.y * nearby.count.z):
            image, point = image_in_body(search.common.space, search.poses, body, nearby, number)
            in_box = from_middle(body, point)
            query = wp.bvh_query_aabb(body.tree, in_box - corner, in_box + corner)
            found = int(0)
            while wp.bvh_query_next(query, found):
                triangle = body.first_triangle + found
                apart = from_triangle(load_triangle(search.meshes.triangles, triangle), point)
                if apart.distance.high < nearby.reach:
                    if count < candidates.shape[0]:
                        candidates[count] = Candidate(triangle, index, image, 1)
                        culling_planes[count] = _culling_plane(in_box, apart.offset)
                    count += 1
    return count


@wp.func
def _count_alike(candidates: wp.array[Candidate]) -> None:
    for index in range(candidates.shape[0] - 2, -1, -1):
        following = candidates[index + 1]
        if candidates[index].body == following.body and candidates[index].image == following.image:
            candidates[index].alike = following.alike + 1


@wp.func
def _are_of_several_walls(meshes: Meshes, candidates: wp.array[Candidate]) -> int:
    for index in range(1, candidates.shape[0]):
        if meshes.triangles[candidates[index].triangle].wall != meshes.triangles[candidates[0].triangle].wall:
            return 1
    return 0


@wp.kernel
def find_candidates(share: Share, search: MeshSearch, threads: int) -> None:
    """Make a `NearParticle` for each row to query that has candidates, and store the candidates if they fit."""
    counters = search.contact_list.counters
    first_few = wp.zeros(_FEW, dtype=Candidate)
    first_planes = wp.zeros(_FEW, dtype=wp.vec4)
    start, end_of_queries, step = items_of(task_of(share, wp.tid()), threads, int(counters[ROWS_TO_QUERY]))
    for query_number in range(start, end_of_queries, step):
        near_particle = NearParticle()
        near_particle.in_reach = 1
        near_particle.row = search.mesh_lists.rows_to_query[query_number]
        near_particle.candidates = _query_trees(search, near_particle.row, first_few, first_planes)
        if near_particle.candidates == 0:
            continue
        first = atomics.add_long(counters, CANDIDATES, wp.int64(near_particle.candidates))
        near_particle.first_candidate = int(first)
        if first + wp.int64(near_particle.candidates) <= wp.int64(search.mesh_lists.candidates.shape[0]):
            end = near_particle.first_candidate + near_particle.candidates
            own = search.mesh_lists.candidates[near_particle.first_candidate : end]
            own_planes = search.mesh_lists.culling_planes[near_particle.first_candidate : end]
            if near_particle.candidates > _FEW:
                _query_trees(search, near_particle.row, own, own_planes)
            else:
                for index in range(near_particle.candidates):
                    own[index] = first_few[index]
                    own_planes[index] = first_planes[index]
            _count_alike(own)
            near_particle.meets_several_walls = _are_of_several_walls(search.meshes, own)
        if search.contact_list.springs.shape[1] > 0:
            capacity = wp.int64(wp.min(near_particle.candidates, MOST_LOADS))
            near_particle.history_at = atomics.add_long(counters, ENTRIES, capacity + capacity)
            near_particle.next_history_at = near_particle.history_at + capacity
        number = int(atomics.add_long(counters, NEAR_PARTICLES, wp.int64(1)))
        search.mesh_lists.near_particles[number] = near_particle
        search.mesh_lists.near_particle_of[near_particle.row] = number


@wp.kernel
def save_mesh_history(
    schedule: Schedule, contact_list: ContactList, mesh_lists: MeshLists, history: HistoryTable
) -> None:
    if halted(schedule) or wp.tid() >= int(contact_list.counters[NEAR_PARTICLES]):
        return
    near_particle = mesh_lists.near_particles[wp.tid()]
    for index in range(near_particle.history_count):
        entry = near_particle.history_at + wp.int64(index)
        save_history(history, contact_list, entry, near_particle.row, load_word(contact_list.words, entry))


@wp.kernel
def restore_mesh_history(
    schedule: Schedule, contact_list: ContactList, mesh_lists: MeshLists, history: HistoryTable, poses: wp.array2d[Pose]
) -> None:
    if halted(schedule) or wp.tid() >= int(contact_list.counters[NEAR_PARTICLES]):
        return
    near_particle = mesh_lists.near_particles[wp.tid()]
    history_count = int(0)
    link = history.heads[history.old_rows[near_particle.row]]
    while link != END and history_count < wp.min(near_particle.candidates, MOST_LOADS):
        node = node_at(history, link)
        key = node[0]
        if key < 0:
            if poses[0, wall_in_key(key)].shape == MESH:
                store_word(contact_list.words, near_particle.history_at + wp.int64(history_count), key)
                restore_history(history, link, contact_list, near_particle.history_at + wp.int64(history_count))
                history_count += 1
        link = node[1]
    mesh_lists.near_particles[wp.tid()].history_count = history_count
