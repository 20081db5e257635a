"""Kernels that insert new particles where they overlap nothing.

The kernels work in *rounds*, on one size bin of a quota at a time. A round proposes many random places. It rejects
those that overlap a particle, a wall or an earlier proposal, or are on the wrong side of a closed surface. The first of
the remaining proposals become particles. A proposal's place depends only on the seed, the step and its number, so the
outcome does not depend on rows or on the order of threads.

A proposal is a whole clump, whose spheres are tested one by one. A loose sphere is a clump of one. Where a bin's
sizes vary, the proposed spheres are padded so that they contain any particle of the bin.

Under MPI, all ranks make the same proposals and pool their rejections. The ranks then take the new particles in turn,
wherever they lie, and the migration that follows moves each particle to its owner.
"""

import warp as wp

from warp_examples.dem.data.meshes import Meshes
from warp_examples.dem.data.particle_attributes import Attributes
from warp_examples.dem.data.poses import Pose
from warp_examples.dem.data.rigid_bodies import Bodies, body_turned_to, offset_of
from warp_examples.dem.insertion.enclosures import Enclosures, is_own_space
from warp_examples.dem.insertion.quotas import Quota, at_next_bin, cut_short, quota_of
from warp_examples.dem.insertion.timetable import DeviceSizeBin, SourceState, lacking, volume_in_bin
from warp_examples.dem.meshes.proximity import NO_WALL, mesh_within, primitive_is_within
from warp_examples.dem.step.sink_crossings import NO_SINK
from warp_examples.neighbors.grid import Level, cell_of
from warp_examples.particles.columns import Particles, is_removed, radius_of, record_of
from warp_examples.particles.records import Record, load, pack, store
from warp_examples.particles.space import anchor_position, difference, fixed_position, nearest_anchor
from warp_examples.particles.store import Common, is_ghost, set_defaults
from warp_examples.stepping.clock import Schedule

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

NO_LINK = -1  # ends a cell's linked list of proposed spheres
_MOST_POOR_ROUNDS = 10  # rounds that yield too little, after which a quota is cut short
_LEAST_YIELD, _LEAST_YIELD_OF_A_NEW_FILL = 1 / 32, 1 / 2048  # fractions of a round's proposals


@wp.struct
class Round:
    quota: Quota
    number: int  # counted from the first round of the present size bin
    poor_rounds: int
    wanted: int
    proposals: int
    level: Level  # a grid whose cells are a little over a diameter across


@wp.struct
class Placement:
    common: Common
    schedule: Schedule
    poses: wp.array2d[Pose]
    meshes: Meshes
    enclosures: Enclosures
    gravity: wp.array[wp.vec3]
    particles: Particles
    attributes: wp.array[Attributes]
    caught_by: wp.array[wp.int32]  # empty without sinks
    bodies: Bodies
    serials: wp.array[wp.int64]  # empty in one process
    serial_offset: wp.int64  # a new particle's serial, less its label
    rank_count: int
    rank: int
    state: SourceState
    lag: float  # how far velocities are behind positions, once the run has begun [s]
    gap: float  # clearance between spheres, which covers the rounding of their anchors [m]
    round: wp.array[Round]
    goes_on: wp.array[wp.int32]
    heads: wp.array[wp.int32]  # by hashed cell, the first sphere of its linked list
    # The next three are indexed by proposed sphere. The spheres of one proposal are consecutive.
    positions: wp.array[Record]
    anchors: wp.array[Record]
    links: wp.array[wp.int32]
    # The last three are indexed by proposal.
    orientations: wp.array[wp.quat]
    is_clear: wp.array[wp.int32]  # whether the proposal overlaps no particle and no wall
    places: wp.array[wp.int32]  # at proposal + 1, whether it is accepted; after the scan, a running count


@wp.func
def _plan_round(placing: Placement, start: Round) -> None:
    """Plan the next round, for the size bin of `start` or else for the next bin that still lacks particles."""
    state = placing.state
    step = placing.schedule.clock[0].steps_done
    now = start
    gives_up = start.poor_rounds >= _MOST_POOR_ROUNDS
    if gives_up and lacking(state, now.quota.size_bin, now.quota.goal) > wp.int64(0):
        now.quota = cut_short(state, placing.common, now.quota, step)
    now.quota = at_next_bin(state, placing.common, now.quota, step)
    if gives_up or now.quota.size_bin != start.quota.size_bin:
        now.number = 0
        now.poor_rounds = 0
    placing.goes_on[0] = wp.where(now.quota.source < state.sources.shape[0], 1, 0)
    if now.quota.source < state.sources.shape[0]:
        size_bin = state.size_bins[now.quota.size_bin]
        now.wanted = int(wp.min(lacking(state, now.quota.size_bin, now.quota.goal), wp.int64(size_bin.most_proposals)))
        proposals = wp.int64(2 * now.wanted + 16) << wp.int64(wp.min(now.number, 20))
        now.proposals = int(wp.min(proposals, wp.int64(size_bin.most_proposals)))
        cell_size = 2.0 * size_bin.largest_radius + placing.gap
        level = Level()
        for axis in range(3):
            cells = 0.9999 * 4294967296.0 * placing.common.space.unit[axis] / cell_size
            level.cells[axis] = wp.uint32(wp.max(cells, 1.0))
        now.level = level
    placing.round[0] = now


@wp.kernel
def plan_first_round(placing: Placement) -> None:
    if placing.state.has_sinks == 0 or placing.rank_count > 1:  # Otherwise `compact_attributes` has set `next_id`.
        placing.state.next_id[0] = placing.common.live[0]
    first = Round()
    first.quota = quota_of(placing.state, placing.common, 0, placing.schedule.clock[0].steps_done)
    _plan_round(placing, first)


@wp.func
def _chain_of(placing: Placement, level: Level, cell: wp.vec3i) -> int:
    """Return the index into `heads` for a cell, which may lie beyond a periodic face."""
    mixed = wp.uint32(0)
    for axis in range(3):
        cells = int(level.cells[axis])
        mixed = (mixed + wp.uint32((cell[axis] % cells + cells) % cells)) * wp.uint32(1640531527)
        mixed ^= mixed >> wp.uint32(15)
    return int(mixed % wp.uint32(placing.heads.shape[0]))


@wp.func
def random_pose(size_bin: DeviceSizeBin, step: wp.int64, round_number: int, proposal: int) -> tuple[wp.vec3d, wp.quat]:
    random = wp.rand_init(size_bin.seed, wp.int32(step >> wp.int64(32)))
    random = wp.rand_init(wp.int32(random), wp.int32(step))
    random = wp.rand_init(wp.int32(random), round_number)
    random = wp.rand_init(wp.int32(random), proposal)
    across = wp.vec2(wp.randf(random, -1.0, 1.0), wp.randf(random, -1.0, 1.0))
    while size_bin.is_round == 1 and wp.length_sq(across) > 1.0:
        across = wp.vec2(wp.randf(random, -1.0, 1.0), wp.randf(random, -1.0, 1.0))
    within = wp.vec3d(wp.vec3(across.x, across.y, wp.randf(random, -1.0, 1.0)))
    # Four normal deviates point in a uniform direction, so as a quaternion they give a uniform orientation.
    normal = wp.vec4()
    for index in range(4):
        normal[index] = wp.randn(random)
    orientation = wp.normalize(wp.quat(normal.x, normal.y, normal.z, normal.w))
    return size_bin.centre + wp.cw_mul(within, size_bin.half_size) * size_bin.axes, orientation


@wp.func
def _is_in_region(size_bin: DeviceSizeBin, centre: wp.vec3d, radius: wp.float64) -> bool:
    from_middle = wp.abs(size_bin.axes * (centre - size_bin.centre))
    if size_bin.is_round == 1:
        from_middle.x = wp.length(wp.vec2d(from_middle.x, from_middle.y))
    return wp.min(size_bin.inside - from_middle) >= radius


@wp.kernel
def propose(placing: Placement) -> None:
    proposal = wp.tid()
    now = placing.round[0]
    if proposal >= now.proposals:
        return
    size_bin = placing.state.size_bins[now.quota.size_bin]
    centre, orientation = random_pose(size_bin, placing.schedule.clock[0].steps_done, now.number, proposal)
    placing.orientations[proposal] = orientation
    is_clear = bool(True)
    for place in range(size_bin.members):
        member = placing.bodies.members[size_bin.first_member + place]
        at = centre + wp.vec3d(offset_of(member, orientation, float(size_bin.radius)))
        radius = size_bin.radius * member.radius
        radius += size_bin.leeway * (radius + size_bin.radius * wp.float64(wp.length(member.offset)))
        if size_bin.members > 1:  # a loose sphere is only proposed where it fits
            is_clear = is_clear and _is_in_region(size_bin, at, radius)
        sphere = proposal * size_bin.members + place
        position, anchor = fixed_position(placing.common.space, at, float(radius))
        store(placing.positions, sphere, position)
        store(placing.anchors, sphere, anchor)
        chain = _chain_of(placing, now.level, cell_of(now.level, anchor))
        placing.links[sphere] = wp.atomic_exch(placing.heads, chain, sphere)
    placing.is_clear[proposal] = wp.where(is_clear, 1, 0)


@wp.func
def _overlaps(placing: Placement, anchor: Record, radius: float, sphere: int) -> bool:
    other = load(placing.anchors, sphere)
    reach = radius + radius_of(other) + placing.gap
    return wp.length_sq(difference(anchor, other, placing.common.space.unit)) < reach * reach


@wp.func
def _members(placing: Placement) -> int:
    """Return the number of spheres in each of this round's proposals."""
    return placing.state.size_bins[placing.round[0].quota.size_bin].members


@wp.kernel
def reject_near_particles(placing: Placement) -> None:
    """Reject the proposals that overlap a particle. A ghost is left to the rank that owns it.

    Each particle searches the proposals, and not the reverse, so that particles may be of any size.
    """
    row = wp.tid()
    common = placing.common
    if row >= common.live[0]:
        return
    position = load(placing.particles.position, row)
    if is_removed(position) or is_ghost(common, row):
        return
    now = placing.round[0]
    radius = placing.state.size_bins[now.quota.size_bin].largest_radius
    reach = radius_of(position) + radius + placing.gap
    anchor = nearest_anchor(common.space, position, load(common.anchor, row))
    _position, middle = fixed_position(common.space, placing.state.size_bins[now.quota.size_bin].centre, radius)
    beyond = wp.abs(difference(anchor, middle, common.space.unit)) - placing.state.size_bins[now.quota.size_bin].extent
    if wp.max(beyond) > reach + placing.gap:
        return
    span = int(wp.ceil(reach / (2.0 * radius + placing.gap) - 1.0e-5))
    home = cell_of(now.level, anchor)
    for x in range(-span, span + 1):
        for y in range(-span, span + 1):
            for z in range(-span, span + 1):
                sphere = placing.heads[_chain_of(placing, now.level, home + wp.vec3i(x, y, z))]
                while sphere != NO_LINK:
                    if _overlaps(placing, anchor, radius_of(position), sphere):
                        placing.is_clear[sphere // _members(placing)] = 0
                    sphere = placing.links[sphere]


@wp.func
def is_clear_of_walls(placing: Placement, source: int, position: Record, anchor: Record) -> bool:
    """Whether a sphere touches no wall, and is in the space that its source fills."""
    space = placing.common.space
    radius = radius_of(anchor)
    is_clear = bool(True)
    for wall in range(placing.poses.shape[1]):
        # With a little less than the radius, a sphere fits a slot of exactly its diameter.
        is_clear = is_clear and not primitive_is_within(space, placing.poses, wall, position, anchor, 0.999999 * radius)
    for index in range(placing.meshes.bodies.shape[0]):
        body = placing.meshes.bodies[index]
        if is_clear:
            is_clear = mesh_within(space, placing.poses, placing.meshes, body, anchor, radius + placing.gap) == NO_WALL
    if is_clear:
        is_clear = is_own_space(space, placing.poses, placing.enclosures, source, anchor_position(space, anchor))
    return is_clear


@wp.kernel
def reject_near_walls(placing: Placement) -> None:
    sphere = wp.tid()
    proposal = sphere // _members(placing)
    if proposal >= placing.round[0].proposals or placing.is_clear[proposal] == 0:
        return
    source = placing.round[0].quota.source
    if not is_clear_of_walls(placing, source, load(placing.positions, sphere), load(placing.anchors, sphere)):
        placing.is_clear[proposal] = 0


@wp.kernel
def accept_earliest(placing: Placement) -> None:
    """Accept each clear proposal that overlaps no earlier clear one."""
    proposal = wp.tid()
    now = placing.round[0]
    placing.places[proposal + 1] = 0
    if proposal >= now.proposals or placing.is_clear[proposal] == 0:
        return
    members = _members(placing)
    first = proposal * members
    for sphere in range(first, first + members):
        anchor = load(placing.anchors, sphere)
        home = cell_of(now.level, anchor)
        for around in range(27):
            cell = home + wp.vec3i(around % 3 - 1, around // 3 % 3 - 1, around // 9 - 1)
            other = placing.heads[_chain_of(placing, now.level, cell)]
            while other != NO_LINK:
                is_earlier = other < first and placing.is_clear[other // members] == 1
                if is_earlier and _overlaps(placing, anchor, radius_of(anchor), other):
                    return
                other = placing.links[other]
    placing.places[proposal + 1] = 1


@wp.func
def _yield_of(placing: Placement, now: Round) -> int:
    """Return how many proposals become particles. The host has reserved rows, so `free_rows` is only a safeguard."""
    accepted = wp.min(placing.places[now.proposals], now.wanted)
    free_rows = placing.attributes.shape[0] - placing.common.live[0]
    return wp.where(placing.rank_count == 1, wp.min(accepted, free_rows // _members(placing)), accepted)


@wp.func
def _own_among(placing: Placement, first_turn: wp.int64, count: int) -> int:
    """Return how many of `count` new particles this rank makes. The first is rank `first_turn`'s, modulo the ranks."""
    rank_count = wp.int64(placing.rank_count)
    start = first_turn + rank_count - wp.int64(1 + placing.rank)
    return int((start + wp.int64(count)) // rank_count - start // rank_count)


@wp.func
def _at_true_size(placing: Placement, sphere: int, shift: wp.vec3, radius: float) -> tuple[Record, Record]:
    """Return the position and the anchor of a proposed sphere, moved by `shift` [m] and with this radius [m]."""
    space = placing.common.space
    position = load(placing.positions, sphere)
    anchor = load(placing.anchors, sphere)
    for axis in range(3):
        position[axis] += wp.uint32(int(wp.rint(shift[axis] * space.per_metre[axis])))
    position[3] = wp.cast(radius, wp.uint32)
    anchor[3] = position[3]
    return position, nearest_anchor(space, position, anchor)


@wp.func
def create_particle(
    placing: Placement,
    size_bin: DeviceSizeBin,
    ordinal: wp.int64,
    proposal: int,
    orientation: wp.quat,
    place: int,
    first_turn: wp.int64,
) -> None:
    """Turn a proposal into a particle, if it is this rank's turn. Every source's particles get their values here.

    `ordinal` is the particle's number in its size bin, and `place` its number among those that are made at once.
    """
    own_before = _own_among(placing, first_turn, place)
    if _own_among(placing, first_turn, place + 1) == own_before:
        return
    state = placing.state
    volume = volume_in_bin(size_bin, ordinal)
    size = size_bin.radius * wp.cbrt(volume)
    mass = size_bin.mass * volume
    lag = wp.where(placing.schedule.clock[0].steps_done > wp.int64(0), placing.lag, 0.0)
    body = body_turned_to(wp.normalize(wp.quatd(orientation)))
    body.velocity = size_bin.velocity - lag * placing.gravity[0]
    body.inverse_mass = float(wp.float64(1.0) / mass)
    body.radius = float(size)
    for index in range(size_bin.members):
        member = placing.bodies.members[size_bin.first_member + index]
        row = placing.common.live[0] + own_before * size_bin.members + index
        particle = state.next_id[0] + own_before * size_bin.members + index
        shift = offset_of(member, orientation, float(size - size_bin.radius))
        sphere = proposal * size_bin.members + index
        position, anchor = _at_true_size(placing, sphere, shift, float(size * member.radius))
        set_defaults(placing.common, placing.particles, row)
        store(placing.particles.position, row, position)
        store(placing.common.anchor, row, anchor)
        store(placing.particles.velocity, row, pack(body.velocity, wp.uint32(particle)))
        if placing.particles.spin.shape[0] > 0:
            store(placing.particles.spin, row, pack(wp.vec3(), wp.cast(body.inverse_mass, wp.uint32)))
        if placing.particles.values.shape[0] > 0:
            store(placing.particles.values, row, record_of(size_bin.values))
        if placing.bodies.states.shape[0] > 0:
            placing.bodies.member_of[particle] = size_bin.first_member + index
            placing.bodies.states[particle] = body
        own = Attributes()
        own.label = state.next_label[0] + wp.int64(place * size_bin.members + index)
        own.radius = size * member.radius
        own.mass = mass * member.mass_share
        own.type = size_bin.type
        own.material = wp.uint8(size_bin.material)
        placing.attributes[particle] = own
        if placing.caught_by.shape[0] > 0:
            placing.caught_by[particle] = NO_SINK
        if placing.serials.shape[0] > 0:
            placing.serials[particle] = own.label + placing.serial_offset
            placing.common.ghosts[row] = wp.uint8(0)


@wp.func
def count_in(placing: Placement, first_turn: wp.int64, particles: int, members: int) -> None:
    """Advance the counters past the particles that `create_particle` has just made, each of this many spheres."""
    own = _own_among(placing, first_turn, particles) * members
    placing.common.live[0] += own
    placing.state.next_id[0] += own
    placing.state.next_label[0] += wp.int64(particles * members)


@wp.kernel
def create_particles(placing: Placement) -> None:
    proposal = wp.tid()
    now = placing.round[0]
    place = placing.places[proposal]
    if placing.places[proposal + 1] == place or place >= _yield_of(placing, now):
        return
    number = now.quota.size_bin
    earlier = placing.state.made[number] + placing.state.fresh[number]
    ordinal, orientation = earlier + wp.int64(place), placing.orientations[proposal]
    create_particle(placing, placing.state.size_bins[number], ordinal, proposal, orientation, place, earlier)


@wp.kernel
def end_round(placing: Placement) -> None:
    now = placing.round[0]
    state = placing.state
    made = _yield_of(placing, now)
    count_in(placing, state.made[now.quota.size_bin] + state.fresh[now.quota.size_bin], made, _members(placing))
    state.fresh[now.quota.size_bin] += wp.int64(made)
    is_new_fill = state.sources[now.quota.source].first_step == placing.schedule.clock[0].steps_done
    if float(made) < wp.where(is_new_fill, _LEAST_YIELD_OF_A_NEW_FILL, _LEAST_YIELD) * float(now.proposals):
        now.poor_rounds += 1
    now.number += 1
    _plan_round(placing, now)
