"""Kernels that take particles out. They only mark them, and the sort that follows leaves them behind."""

import warp as wp

from warp_examples.dem.register import Entry
from warp_examples.dem.tally import Total, add_precise_term
from warp_examples.particles.columns import Particles, id_of, is_frozen, mark_removed
from warp_examples.particles.records import load, pack, store, vector_of
from warp_examples.particles.space import world_position
from warp_examples.particles.store import Store, is_ghost
from warp_examples.stepping.clock import Schedule

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

BELOW, INSIDE, OUTSIDE = range(3)


@wp.struct
class DeviceSink:
    """A `Sink`."""

    kind: int
    height: wp.float64  # [m]
    low: wp.vec3d  # [m]
    high: wp.vec3d  # [m]


@wp.struct
class Removal:
    sinks: wp.array[DeviceSink]
    up: wp.vec3d
    outlet: wp.float64  # the scene's, as a height [m]
    masses: wp.array2d[Total]  # what each sink has taken; and then what all took below the outlet
    per_kilogram: wp.float64  # units of that tally
    entries: wp.array[Entry]
    kept_entries: wp.array[Entry]  # by new id, in the spare copy of the particles
    new_ids: wp.array[wp.int32]  # at id + 1, whether the particle stays; and once that is scanned, at id, its new id


@wp.func
def _takes(sink: DeviceSink, up: wp.vec3d, centre: wp.vec3d) -> bool:
    if sink.kind == BELOW:
        return wp.dot(centre, up) < sink.height
    is_inside = wp.min(wp.min(centre - sink.low, sink.high - centre)) >= wp.float64(0.0)
    return is_inside == (sink.kind == INSIDE)


@wp.kernel
def find_leavers(schedule: Schedule, rows: Store, particles: Particles, removal: Removal) -> None:
    """Where sinks overlap, the first takes the particle. None acts before the first step."""
    row = wp.tid()
    if row >= rows.live[0]:
        removal.new_ids[row + 1] = 0
        return
    particle = int(id_of(load(particles.velocity, row)))
    removal.new_ids[particle + 1] = 1
    if is_frozen(particles, row) or schedule.clock[0].steps_done == wp.int64(0):
        return
    centre = world_position(rows.space, load(particles.position, row), load(rows.anchor, row))
    for sink in range(removal.sinks.shape[0]):
        if _takes(removal.sinks[sink], removal.up, centre):
            removal.new_ids[particle + 1] = 0
            if is_ghost(rows, row):  # its owner counts its mass
                return
            units = removal.entries[particle].mass * removal.per_kilogram
            add_precise_term(removal.masses, sink, row, units)
            if wp.dot(centre, removal.up) < removal.outlet:
                add_precise_term(removal.masses, removal.sinks.shape[0], row, units)
            return


@wp.kernel
def mark_leavers(rows: Store, particles: Particles, removal: Removal) -> None:
    """On several ranks this is all, since the migration that follows closes the ids up."""
    row = wp.tid()
    if row >= rows.live[0]:
        return
    if removal.new_ids[int(id_of(load(particles.velocity, row))) + 1] == 0:
        mark_removed(particles, row)


@wp.kernel
def renumber(rows: Store, particles: Particles, removal: Removal) -> None:
    row = wp.tid()
    if row >= rows.live[0]:
        return
    velocity = load(particles.velocity, row)
    particle = int(id_of(velocity))
    new_id = removal.new_ids[particle]
    if removal.new_ids[particle + 1] == new_id:
        mark_removed(particles, row)
    else:
        store(particles.velocity, row, pack(vector_of(velocity), wp.uint32(new_id)))
        removal.kept_entries[new_id] = removal.entries[particle]


@wp.kernel
def close_up_entries(rows: Store, removal: Removal, next_id: wp.array[wp.int32]) -> None:
    particle = wp.tid()
    staying = removal.new_ids[rows.live[0]]
    if particle < staying:
        removal.entries[particle] = removal.kept_entries[particle]
    if particle == 0:
        next_id[0] = staying
