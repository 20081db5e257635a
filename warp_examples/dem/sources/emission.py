"""Kernels that put new particles in, where they overlap nothing.

They work in *rounds*, on one stock at a time. A round proposes many random places, and strikes out those that overlap a
particle, a wall, or an earlier proposal. The first of the rest become particles. Each proposal's place follows from the
seed, the step and its number alone, so the outcome does not depend on rows or on the order of threads.
"""

import warp as wp

from warp_examples.dem.model import Model
from warp_examples.dem.register import Entry
from warp_examples.dem.sources.supply import Supply, Traffic, owed_by
from warp_examples.dem.walls.images import image_in_body, images_near
from warp_examples.dem.walls.meshes import clearance_at, rounding_margin
from warp_examples.dem.walls.poses import MESH
from warp_examples.dem.walls.primitives import nearest_on_primitive
from warp_examples.dem.walls.triangles import from_triangle
from warp_examples.neighbors.grid import Level, cell_of
from warp_examples.particles.columns import Particles, is_removed, radius_of
from warp_examples.particles.records import Record, load, pack, store
from warp_examples.particles.space import difference, fixed_position, nearest_anchor

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

END = -1  # of a cell's chain of proposals
_MOST_SETBACKS = 10  # rounds that yield too little, after which a stock waits for the next exchange
_LEAST_YIELD, _LEAST_YIELD_OF_A_NEW_FILL = 1 / 32, 1 / 2048  # of a round's proposals


@wp.struct
class Round:
    stock: int
    number: int  # among this stock's, in this exchange
    setbacks: int
    wanted: int
    proposals: int
    level: Level  # its cells are a little over a diameter across


@wp.struct
class Emission:
    model: Model
    particles: Particles
    entries: wp.array[Entry]
    traffic: Traffic
    lag: float  # how far velocities are behind positions, once the run has begun [s]
    gap: float  # kept between spheres, since they are compared by their anchors [m]
    round: wp.array[Round]
    goes_on: wp.array[wp.int32]
    heads: wp.array[wp.int32]  # of each hashed cell's chain
    # These are by proposal.
    positions: wp.array[Record]
    anchors: wp.array[Record]
    links: wp.array[wp.int32]
    is_clear: wp.array[wp.int32]  # of all particles and walls
    ranks: wp.array[wp.int32]  # at its number + 1, whether it is accepted; and once that is scanned, how many before


@wp.func
def _plan_round(emission: Emission, start: Round) -> None:
    """Go on with the stock of `start`, or with the next that owes any."""
    traffic = emission.traffic
    step = emission.model.schedule.clock[0].steps_done
    now = start
    while now.stock < traffic.supplies.shape[0]:
        if now.setbacks < _MOST_SETBACKS and owed_by(traffic, now.stock, step) > wp.int64(0):
            break
        now.stock += 1
        now.number = 0
        now.setbacks = 0
    emission.goes_on[0] = wp.where(now.stock < traffic.supplies.shape[0], 1, 0)
    if now.stock < traffic.supplies.shape[0]:
        supply = traffic.supplies[now.stock]
        now.wanted = int(wp.min(owed_by(traffic, now.stock, step), wp.int64(supply.most_proposals)))
        proposals = wp.int64(2 * now.wanted + 16) << wp.int64(wp.min(now.number, 20))
        now.proposals = int(wp.min(proposals, wp.int64(supply.most_proposals)))
        cell_size = 2.0 * float(supply.radius) + emission.gap
        level = Level()
        for axis in range(3):
            level.cells[axis] = wp.uint32(
                wp.max(0.9999 * 4294967296.0 * emission.model.rows.space.unit[axis] / cell_size, 1.0)
            )
        now.level = level
    emission.round[0] = now


@wp.kernel
def plan_first_round(emission: Emission) -> None:
    if emission.traffic.has_sinks == 0:
        emission.traffic.next_id[0] = emission.model.rows.live[0]
    _plan_round(emission, Round())


@wp.func
def _chain_of(emission: Emission, level: Level, cell: wp.vec3i) -> int:
    """The place in `heads` for a cell, which may be beyond a periodic face."""
    mixed = wp.uint32(0)
    for axis in range(3):
        cells = int(level.cells[axis])
        mixed = (mixed + wp.uint32((cell[axis] % cells + cells) % cells)) * wp.uint32(1640531527)
        mixed ^= mixed >> wp.uint32(15)
    return int(mixed % wp.uint32(emission.heads.shape[0]))


@wp.func
def _random_place(supply: Supply, step: wp.int64, round_number: int, proposal: int) -> wp.vec3d:
    random = wp.rand_init(supply.seed, wp.int32(step >> wp.int64(32)))
    random = wp.rand_init(wp.int32(random), wp.int32(step))
    random = wp.rand_init(wp.int32(random), round_number)
    random = wp.rand_init(wp.int32(random), proposal)
    across = wp.vec2(wp.randf(random, -1.0, 1.0), wp.randf(random, -1.0, 1.0))
    while supply.is_round == 1 and wp.length_sq(across) > 1.0:
        across = wp.vec2(wp.randf(random, -1.0, 1.0), wp.randf(random, -1.0, 1.0))
    within = wp.vec3d(wp.vec3(across.x, across.y, wp.randf(random, -1.0, 1.0)))
    return supply.centre + wp.cw_mul(within, supply.half_size) * supply.axes


@wp.kernel
def propose(emission: Emission) -> None:
    proposal = wp.tid()
    now = emission.round[0]
    if proposal >= now.proposals:
        return
    supply = emission.traffic.supplies[now.stock]
    place = _random_place(supply, emission.model.schedule.clock[0].steps_done, now.number, proposal)
    position, anchor = fixed_position(emission.model.rows.space, place, float(supply.radius))
    store(emission.positions, proposal, position)
    store(emission.anchors, proposal, anchor)
    chain = _chain_of(emission, now.level, cell_of(now.level, anchor))
    emission.links[proposal] = wp.atomic_exch(emission.heads, chain, proposal)
    emission.is_clear[proposal] = 1


@wp.func
def _overlaps(emission: Emission, anchor: Record, proposal: int, reach: float) -> bool:
    return (
        wp.length_sq(difference(anchor, load(emission.anchors, proposal), emission.model.rows.space.unit))
        < reach * reach
    )


@wp.kernel
def strike_out_by_particles(emission: Emission) -> None:
    """Each particle looks among the proposals, so that it may be of any size."""
    row = wp.tid()
    rows = emission.model.rows
    if row >= rows.live[0]:
        return
    position = load(emission.particles.position, row)
    if is_removed(position):
        return
    now = emission.round[0]
    radius = float(emission.traffic.supplies[now.stock].radius)
    reach = radius_of(position) + radius + emission.gap
    anchor = nearest_anchor(rows.space, position, load(rows.anchor, row))
    _position, middle = fixed_position(rows.space, emission.traffic.supplies[now.stock].centre, radius)
    beyond = wp.abs(difference(anchor, middle, rows.space.unit)) - emission.traffic.supplies[now.stock].extent
    if wp.max(beyond) > reach + emission.gap:
        return
    span = int(wp.ceil(reach / (2.0 * radius + emission.gap) - 1.0e-5))
    home = cell_of(now.level, anchor)
    for x in range(-span, span + 1):
        for y in range(-span, span + 1):
            for z in range(-span, span + 1):
                proposal = emission.heads[_chain_of(emission, now.level, home + wp.vec3i(x, y, z))]
                while proposal != END:
                    if _overlaps(emission, anchor, proposal, reach):
                        emission.is_clear[proposal] = 0
                    proposal = emission.links[proposal]


@wp.func
def _meets_primitive(emission: Emission, position: Record, anchor: Record) -> bool:
    poses = emission.model.poses
    for wall in range(poses.shape[1]):
        if poses[0, wall].shape != MESH and poses[0, wall].removed == 0:
            nearest = nearest_on_primitive(emission.model.rows.space, poses, 0, wall, position, anchor)
            if float(nearest.distance) < 0.999999 * radius_of(position):  # so that a sphere fits a slot exactly
                return True
    return False


@wp.func
def _meets_mesh(emission: Emission, anchor: Record) -> bool:
    meshes = emission.model.meshes
    reach = radius_of(anchor) + emission.gap
    for index in range(meshes.bodies.shape[0]):
        body = meshes.bodies[index]
        nearby = images_near(emission.model.rows.space, emission.model.poses, body, anchor, reach)
        corner = wp.vec3(reach + rounding_margin(body))
        for number in range(nearby.count.x * nearby.count.y * nearby.count.z):
            _periods, point = image_in_body(emission.model.rows.space, emission.model.poses, body, nearby, number)
            if clearance_at(meshes, body, wp.vec3(point)) > reach:
                continue
            query = wp.bvh_query_aabb(body.tree, wp.vec3(point) - corner, wp.vec3(point) + corner)
            found = int(0)
            while wp.bvh_query_next(query, found):
                offset = from_triangle(meshes.triangles[body.first_triangle + found], point + body.middle)
                if float(wp.length(offset)) < reach:
                    return True
    return False


@wp.kernel
def strike_out_by_walls(emission: Emission) -> None:
    proposal = wp.tid()
    if proposal >= emission.round[0].proposals or emission.is_clear[proposal] == 0:
        return
    anchor = load(emission.anchors, proposal)
    if _meets_primitive(emission, load(emission.positions, proposal), anchor) or _meets_mesh(emission, anchor):
        emission.is_clear[proposal] = 0


@wp.kernel
def accept_earliest(emission: Emission) -> None:
    """Accept each clear proposal that overlaps no earlier clear one."""
    proposal = wp.tid()
    now = emission.round[0]
    emission.ranks[proposal + 1] = 0
    if proposal >= now.proposals or emission.is_clear[proposal] == 0:
        return
    anchor = load(emission.anchors, proposal)
    reach = 2.0 * radius_of(anchor) + emission.gap
    home = cell_of(now.level, anchor)
    for around in range(27):
        cell = home + wp.vec3i(around % 3 - 1, around // 3 % 3 - 1, around // 9 - 1)
        other = emission.heads[_chain_of(emission, now.level, cell)]
        while other != END:
            if other < proposal and emission.is_clear[other] == 1 and _overlaps(emission, anchor, other, reach):
                return
            other = emission.links[other]
    emission.ranks[proposal + 1] = 1


@wp.func
def _yield_of(emission: Emission, now: Round) -> int:
    """The host has made room for all that are asked for, so the last limit is only a safeguard."""
    free_rows = emission.entries.shape[0] - emission.model.rows.live[0]
    return wp.min(wp.min(emission.ranks[now.proposals], now.wanted), free_rows)


@wp.kernel
def create_particles(emission: Emission) -> None:
    proposal = wp.tid()
    now = emission.round[0]
    rank = emission.ranks[proposal]
    if emission.ranks[proposal + 1] == rank or rank >= _yield_of(emission, now):
        return
    traffic = emission.traffic
    supply = traffic.supplies[now.stock]
    row = emission.model.rows.live[0] + rank
    particle = traffic.next_id[0] + rank
    lag = wp.where(emission.model.schedule.clock[0].steps_done > wp.int64(0), emission.lag, 0.0)
    store(emission.particles.position, row, load(emission.positions, proposal))
    store(emission.model.rows.anchor, row, load(emission.anchors, proposal))
    store(
        emission.particles.velocity, row, pack(supply.velocity - lag * emission.model.gravity[0], wp.uint32(particle))
    )
    if emission.particles.spin.shape[0] > 0:
        inverse_mass = float(wp.float64(1.0) / supply.mass)
        store(emission.particles.spin, row, pack(wp.vec3(), wp.cast(inverse_mass, wp.uint32)))
    entry = Entry()
    entry.label = traffic.next_label[0] + wp.int64(rank)
    entry.radius = supply.radius
    entry.mass = supply.mass
    entry.type = supply.type
    entry.material = wp.uint8(supply.material)
    emission.entries[particle] = entry


@wp.kernel
def end_round(emission: Emission) -> None:
    now = emission.round[0]
    traffic = emission.traffic
    made = _yield_of(emission, now)
    emission.model.rows.live[0] += made
    traffic.next_id[0] += made
    traffic.next_label[0] += wp.int64(made)
    traffic.made[now.stock] += wp.int64(made)
    is_new_fill = traffic.supplies[now.stock].first_step == emission.model.schedule.clock[0].steps_done
    if float(made) < wp.where(is_new_fill, _LEAST_YIELD_OF_A_NEW_FILL, _LEAST_YIELD) * float(now.proposals):
        now.setbacks += 1
    now.number += 1
    _plan_round(emission, now)
