"""Kernels that put new particles in, where they overlap nothing.

They work in *rounds*, on one stock at a time. A round proposes many random places, and strikes out those that overlap a
particle, a wall, or an earlier proposal. The first of the rest become particles. Each proposal's place follows from the
seed, the step and its number alone, so the outcome does not depend on rows or on the order of threads.

Several ranks all make the same proposals, and pool what they strike out. They then take the new particles in turn,
wherever those are, and the migration that follows brings each to its owner.
"""

import warp as wp

from warp_examples.dem.register import Entry
from warp_examples.dem.sources.supply import DeviceStock, Traffic, owed_by
from warp_examples.dem.walls.meshes import Meshes
from warp_examples.dem.walls.nearness import NO_WALL, mesh_within, primitive_is_within
from warp_examples.dem.walls.poses import Pose
from warp_examples.neighbors.grid import Level, cell_of
from warp_examples.particles.columns import Particles, is_removed, radius_of
from warp_examples.particles.records import Record, load, pack, store
from warp_examples.particles.space import difference, fixed_position, nearest_anchor
from warp_examples.particles.store import Store
from warp_examples.stepping.clock import Schedule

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
    rows: Store
    schedule: Schedule
    poses: wp.array2d[Pose]
    meshes: Meshes
    gravity: wp.array[wp.vec3]
    particles: Particles
    entries: wp.array[Entry]
    serials: wp.array[wp.int64]  # empty in one process
    serial_offset: wp.int64  # a new particle's serial, less its label
    turns: int  # the number of ranks
    own_turn: int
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
    places: wp.array[wp.int32]  # at its number + 1, whether it is accepted; and once that is scanned, how many before


@wp.func
def _plan_round(emission: Emission, start: Round) -> None:
    """Go on with the stock of `start`, or with the next that owes any."""
    traffic = emission.traffic
    step = emission.schedule.clock[0].steps_done
    now = start
    while now.stock < traffic.stocks.shape[0]:
        if now.setbacks < _MOST_SETBACKS and owed_by(traffic, now.stock, step) > wp.int64(0):
            break
        now.stock += 1
        now.number = 0
        now.setbacks = 0
    emission.goes_on[0] = wp.where(now.stock < traffic.stocks.shape[0], 1, 0)
    if now.stock < traffic.stocks.shape[0]:
        supply = traffic.stocks[now.stock]
        now.wanted = int(wp.min(owed_by(traffic, now.stock, step), wp.int64(supply.most_proposals)))
        proposals = wp.int64(2 * now.wanted + 16) << wp.int64(wp.min(now.number, 20))
        now.proposals = int(wp.min(proposals, wp.int64(supply.most_proposals)))
        cell_size = 2.0 * float(supply.radius) + emission.gap
        level = Level()
        for axis in range(3):
            level.cells[axis] = wp.uint32(
                wp.max(0.9999 * 4294967296.0 * emission.rows.space.unit[axis] / cell_size, 1.0)
            )
        now.level = level
    emission.round[0] = now


@wp.kernel
def plan_first_round(emission: Emission) -> None:
    if emission.traffic.has_sinks == 0 or emission.turns > 1:  # then no ids have closed up
        emission.traffic.next_id[0] = emission.rows.live[0]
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
def _random_place(supply: DeviceStock, step: wp.int64, round_number: int, proposal: int) -> wp.vec3d:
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
    supply = emission.traffic.stocks[now.stock]
    place = _random_place(supply, emission.schedule.clock[0].steps_done, now.number, proposal)
    position, anchor = fixed_position(emission.rows.space, place, float(supply.radius))
    store(emission.positions, proposal, position)
    store(emission.anchors, proposal, anchor)
    chain = _chain_of(emission, now.level, cell_of(now.level, anchor))
    emission.links[proposal] = wp.atomic_exch(emission.heads, chain, proposal)
    emission.is_clear[proposal] = 1


@wp.func
def _overlaps(emission: Emission, anchor: Record, proposal: int, reach: float) -> bool:
    return wp.length_sq(difference(anchor, load(emission.anchors, proposal), emission.rows.space.unit)) < reach * reach


@wp.kernel
def strike_out_by_particles(emission: Emission) -> None:
    """Each particle looks among the proposals, so that it may be of any size."""
    row = wp.tid()
    rows = emission.rows
    if row >= rows.live[0]:
        return
    position = load(emission.particles.position, row)
    if is_removed(position):
        return
    now = emission.round[0]
    radius = float(emission.traffic.stocks[now.stock].radius)
    reach = radius_of(position) + radius + emission.gap
    anchor = nearest_anchor(rows.space, position, load(rows.anchor, row))
    _position, middle = fixed_position(rows.space, emission.traffic.stocks[now.stock].centre, radius)
    beyond = wp.abs(difference(anchor, middle, rows.space.unit)) - emission.traffic.stocks[now.stock].extent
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


@wp.kernel
def strike_out_by_walls(emission: Emission) -> None:
    proposal = wp.tid()
    if proposal >= emission.round[0].proposals or emission.is_clear[proposal] == 0:
        return
    space = emission.rows.space
    position = load(emission.positions, proposal)
    anchor = load(emission.anchors, proposal)
    radius = radius_of(anchor)
    is_clear = bool(True)
    for wall in range(emission.poses.shape[1]):
        # With a little less than the radius, a sphere fits a slot of exactly its diameter.
        is_clear = is_clear and not primitive_is_within(
            space, emission.poses, wall, position, anchor, 0.999999 * radius
        )
    for index in range(emission.meshes.bodies.shape[0]):
        body = emission.meshes.bodies[index]
        is_clear = (
            is_clear
            and mesh_within(space, emission.poses, emission.meshes, body, anchor, radius + emission.gap) == NO_WALL
        )
    emission.is_clear[proposal] = wp.where(is_clear, 1, 0)


@wp.kernel
def accept_earliest(emission: Emission) -> None:
    """Accept each clear proposal that overlaps no earlier clear one."""
    proposal = wp.tid()
    now = emission.round[0]
    emission.places[proposal + 1] = 0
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
    emission.places[proposal + 1] = 1


@wp.func
def _yield_of(emission: Emission, now: Round) -> int:
    """The host has made room for all that are asked for, so the last limit is only a safeguard."""
    accepted = wp.min(emission.places[now.proposals], now.wanted)
    free_rows = emission.entries.shape[0] - emission.rows.live[0]
    return wp.where(emission.turns == 1, wp.min(accepted, free_rows), accepted)


@wp.func
def _own_among(emission: Emission, count: int) -> int:
    """How many of the next `count` new particles are this rank's to make."""
    turns = wp.int64(emission.turns)
    start = emission.traffic.next_label[0] + emission.serial_offset + turns - wp.int64(1 + emission.own_turn)
    return int((start + wp.int64(count)) // turns - start // turns)


@wp.kernel
def create_particles(emission: Emission) -> None:
    proposal = wp.tid()
    now = emission.round[0]
    place = emission.places[proposal]
    if emission.places[proposal + 1] == place or place >= _yield_of(emission, now):
        return
    own_before = _own_among(emission, place)
    if _own_among(emission, place + 1) == own_before:
        return
    traffic = emission.traffic
    supply = traffic.stocks[now.stock]
    row = emission.rows.live[0] + own_before
    particle = traffic.next_id[0] + own_before
    lag = wp.where(emission.schedule.clock[0].steps_done > wp.int64(0), emission.lag, 0.0)
    store(emission.particles.position, row, load(emission.positions, proposal))
    store(emission.rows.anchor, row, load(emission.anchors, proposal))
    store(emission.particles.velocity, row, pack(supply.velocity - lag * emission.gravity[0], wp.uint32(particle)))
    if emission.particles.spin.shape[0] > 0:
        inverse_mass = float(wp.float64(1.0) / supply.mass)
        store(emission.particles.spin, row, pack(wp.vec3(), wp.cast(inverse_mass, wp.uint32)))
    entry = Entry()
    entry.label = traffic.next_label[0] + wp.int64(place)
    entry.radius = supply.radius
    entry.mass = supply.mass
    entry.type = supply.type
    entry.material = wp.uint8(supply.material)
    emission.entries[particle] = entry
    if emission.serials.shape[0] > 0:
        emission.serials[particle] = entry.label + emission.serial_offset
        emission.rows.ghosts[row] = wp.uint8(0)


@wp.kernel
def end_round(emission: Emission) -> None:
    now = emission.round[0]
    traffic = emission.traffic
    made = _yield_of(emission, now)
    own = _own_among(emission, made)
    emission.rows.live[0] += own
    traffic.next_id[0] += own
    traffic.next_label[0] += wp.int64(made)
    traffic.made[now.stock] += wp.int64(made)
    is_new_fill = traffic.stocks[now.stock].first_step == emission.schedule.clock[0].steps_done
    if float(made) < wp.where(is_new_fill, _LEAST_YIELD_OF_A_NEW_FILL, _LEAST_YIELD) * float(now.proposals):
        now.setbacks += 1
    now.number += 1
    _plan_round(emission, now)
