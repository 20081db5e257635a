"""Kernels that move particles between ranks, just before a sort.

Every ghost is dropped, and each particle goes as a `Migrant` to its new owner and to every rank that needs it as a
ghost. Arriving particles take the rows of those that left. Then all get new ids, in the order of their *serials*, which
number the particles of all ranks in the order of creation. A clump's spheres all go the same way, so their ids stay
consecutive.
"""

import warp as wp

from warp_examples.dem.data.history import END
from warp_examples.dem.data.particle_attributes import Attributes
from warp_examples.dem.data.rigid_bodies import Bodies, Body
from warp_examples.domain.boxes import Boxes, bounds_of, in_anchor_units, is_deep_inside, is_near, owner_at
from warp_examples.particles import columns
from warp_examples.particles.columns import Particles, id_of, is_removed, mark_removed, radius_of, set_id
from warp_examples.particles.records import Record, load, store
from warp_examples.particles.space import nearest_anchor
from warp_examples.particles.store import Common, is_ghost

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

NO_ID = -1


@wp.struct
class Migrant:
    """All that a particle takes to another rank, beside its records."""

    anchor: Record
    attributes: Attributes
    serial: wp.int64
    caught_by: int
    member: int  # as in `Bodies.member_of`


@wp.struct
class Migrants:
    """Particles on their way between ranks."""

    headers: wp.array[Migrant]
    records: wp.array[Record]  # The records of one particle are next to each other.
    bodies: wp.array[Body]  # empty without clumps


@wp.struct
class Move:
    common: Common
    particles: Particles
    boxes: Boxes
    attributes: wp.array[Attributes]
    serials: wp.array[wp.int64]
    caught_by: wp.array[wp.int32]  # empty without sinks
    bodies: Bodies
    count: int  # the number of rows, and so of ids, before the move

    # The next two are indexed by old id. `new_owners` is `NO_ID` for a ghost, and for a particle that a sink has
    # taken. To save memory, `renumber_kept` then overwrites it with the new id of each particle that stays.
    new_owners: wp.array[wp.int32]
    kept_before: wp.array[wp.int32]  # at id + 1, whether the particle stays; after the scan, a running count

    vacated: wp.array[wp.int32]  # the rows of the particles that leave
    vacancies: wp.array[wp.int32]  # one number, the count of vacated rows

    # The rest are indexed by new id.
    new_rows: wp.array[wp.int32]
    new_attributes: wp.array[Attributes]  # in the spare copy of the particles
    new_serials: wp.array[wp.int64]
    new_caught_by: wp.array[wp.int32]
    new_member_of: wp.array[wp.int32]
    new_states: wp.array[Body]


@wp.struct
class Arrivals:
    migrants: Migrants
    count: int
    serials: wp.array[wp.int64]  # in ascending order, once sorted
    places: wp.array[wp.int32]  # indices into `migrants`, in the order of `serials`


@wp.func
def count_below(serials: wp.array[wp.int64], length: int, serial: wp.int64) -> int:
    """Return how many of the first `length` serials, which must be in ascending order, are below `serial`."""
    low = int(0)
    high = int(length)
    while low < high:
        middle = low + (high - low) // 2
        is_lower = serials[middle] < serial  # A CPU would mispredict a branch here half of the time.
        low = wp.where(is_lower, middle + 1, low)
        high = wp.where(is_lower, high, middle)
    return low


@wp.func
def _pack(move: Move, row: int, as_ghost: bool, outgoing: Migrants, place: int) -> None:
    particle = int(id_of(load(move.particles.velocity, row)))
    attributes = move.attributes[particle]
    attributes.is_ghost = wp.uint8(wp.where(as_ghost, 1, 0))
    anchor = nearest_anchor(move.common.space, load(move.particles.position, row), load(move.common.anchor, row))
    migrant = Migrant(anchor, attributes, move.serials[particle], 0, 0)
    if move.bodies.states.shape[0] > 0:
        migrant.member = move.bodies.member_of[particle]
        outgoing.bodies[place] = move.bodies.states[particle]
    if move.caught_by.shape[0] > 0:
        migrant.caught_by = move.caught_by[particle]
    outgoing.headers[place] = migrant
    records = move.particles.records
    for record in range(records.shape[0]):
        store(outgoing.records, place * records.shape[0] + record, columns.load_record(records, record, row))


@wp.func
def _route(move: Move, row: int, cursors: wp.array[wp.int32], outgoing: Migrants, placing: bool) -> int:
    """Count a row's migrants, or with `placing` write them, and return the row's new owner."""
    position = load(move.particles.position, row)
    if is_removed(position) or is_ghost(move.common, row):
        return NO_ID
    boxes = move.boxes
    bounds = bounds_of(boxes, move.common, move.particles, row)
    if is_deep_inside(boxes, bounds):
        return boxes.own
    reach = in_anchor_units(move.common.space, radius_of(bounds) + boxes.margin)
    owner = owner_at(boxes, bounds)
    for rank in range(boxes.low.shape[0]):
        if wp.where(rank == owner, rank != boxes.own, is_near(boxes, rank, bounds, reach)):
            place = wp.atomic_add(cursors, rank, 1)
            if placing:
                _pack(move, row, rank != owner, outgoing, place)
    return owner


@wp.kernel
def route(move: Move, cursors: wp.array[wp.int32], outgoing: Migrants, placing: bool) -> None:
    """Count or write each rank's migrants. No particle changes, so a rank can still grow after it has counted."""
    row = wp.tid()
    owner = _route(move, row, cursors, outgoing, placing)
    if placing:
        return
    particle = int(id_of(load(move.particles.velocity, row)))
    if owner != NO_ID:
        move.new_owners[particle] = owner
    if owner == move.boxes.own:
        move.kept_before[particle + 1] = 1
    else:
        move.vacated[wp.atomic_add(move.vacancies, 0, 1)] = row


@wp.kernel
def list_arrivals(arrivals: Arrivals) -> None:
    place = wp.tid()
    arrivals.serials[place] = arrivals.migrants.headers[place].serial
    arrivals.places[place] = place


@wp.kernel
def vacate(move: Move) -> None:
    mark_removed(move.particles, move.vacated[wp.tid()])


@wp.kernel
def renumber_kept(move: Move, arrivals: Arrivals) -> None:
    """Give each particle that stays its new id, and write that id into `new_owners`."""
    row = wp.tid()
    if is_removed(load(move.particles.position, row)):
        return
    old_id = int(id_of(load(move.particles.velocity, row)))
    new_id = move.kept_before[old_id] + count_below(arrivals.serials, arrivals.count, move.serials[old_id])
    set_id(move.particles, row, new_id)
    move.new_owners[old_id] = new_id
    move.new_rows[new_id] = row
    move.new_attributes[new_id] = move.attributes[old_id]
    move.new_serials[new_id] = move.serials[old_id]
    if move.caught_by.shape[0] > 0:
        move.new_caught_by[new_id] = move.caught_by[old_id]
    if move.bodies.states.shape[0] > 0:
        move.new_member_of[new_id] = move.bodies.member_of[old_id]
        move.new_states[new_id] = move.bodies.states[old_id]


@wp.kernel
def receive(move: Move, arrivals: Arrivals, heads: wp.array[wp.int32]) -> None:
    """Store each arriving particle in a row, and empty its list in the history table's `heads`, if any."""
    number = wp.tid()
    place = arrivals.places[number]
    migrant = arrivals.migrants.headers[place]
    new_id = number + move.kept_before[count_below(move.serials, move.count, migrant.serial)]
    row = move.count + number - move.vacancies[0]
    if number < move.vacancies[0]:
        row = move.vacated[number]
    records = move.particles.records
    for record in range(records.shape[0]):
        columns.store_record(records, record, row, load(arrivals.migrants.records, place * records.shape[0] + record))
    set_id(move.particles, row, new_id)
    store(move.common.anchor, row, migrant.anchor)
    move.new_rows[new_id] = row
    move.new_attributes[new_id] = migrant.attributes
    move.new_serials[new_id] = migrant.serial
    if move.caught_by.shape[0] > 0:
        move.new_caught_by[new_id] = migrant.caught_by
    if move.bodies.states.shape[0] > 0:
        move.new_member_of[new_id] = migrant.member
        move.new_states[new_id] = arrivals.migrants.bodies[place]
    if heads.shape[0] > 0:
        heads[row] = END


@wp.kernel
def adopt_new_ids(move: Move) -> None:
    particle = wp.tid()
    move.attributes[particle] = move.new_attributes[particle]
    move.serials[particle] = move.new_serials[particle]
    if move.caught_by.shape[0] > 0:
        move.caught_by[particle] = move.new_caught_by[particle]
    if move.bodies.states.shape[0] > 0:
        move.bodies.member_of[particle] = move.new_member_of[particle]
        move.bodies.states[particle] = move.new_states[particle]
