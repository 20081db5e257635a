"""The kernels that give each particle the solid fraction around it. `engine/solid_fractions.py` launches them.

Each body shares its volume among the eight nearest *nodes* of a grid, by trilinear weights, and reads the nodes back
with the same weights. The nodes in use are kept in a hash table, so the grid has no bounds. Their volumes are whole
numbers, so the order of the particles does not matter.
"""

import math

import warp as wp

from warp_examples.dem.data.model import Model
from warp_examples.dem.data.rigid_bodies import Bodies, centre_of, member_at, offset_of
from warp_examples.dem.data.sparse_grid import NO_KEY, NO_SLOT, cell_of, claim_slot, find_slot, key_of
from warp_examples.dem.step.openness import open_share, step_off_thin_wall
from warp_examples.particles.columns import Particles, id_of, radius_of
from warp_examples.particles.records import load, pack, store
from warp_examples.particles.store import is_ghost
from warp_examples.stepping.clock import Schedule

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

INTERVAL = 32  # steps from one refresh to the next, counted from the original start; a multiple of `SERVO_STEPS`
_FULL = 2.0**28  # the units of volume in one cell
_DENSEST = 0.9  # Drag laws divide by the voids, so no particle gets more than this.
_LEAST_OPEN = 0.05
_OFF_THIN_WALLS = 1.25  # [cells]; about 1.5% of the weight lies further than this to one side


@wp.struct
class Nodes:
    spacing: wp.vec3d  # [m]
    counts: wp.vec3i  # the nodes in a period; 0 along an axis that has none
    # The table. Its arrays are by slot.
    keys: wp.array[wp.int64]
    volumes: wp.array[wp.int32]
    open_shares: wp.array[float]


@wp.func
def _key_at(nodes: Nodes, node: wp.vec3i) -> wp.int64:
    wrapped = node
    for axis in range(3):
        if nodes.counts[axis] > 0:
            wrapped[axis] = (node[axis] % nodes.counts[axis] + nodes.counts[axis]) % nodes.counts[axis]
    return key_of(wrapped)


@wp.func
def _node_near(place: wp.vec3d, corner: int) -> wp.vec3i:
    """One of the eight nodes around a *place*, which is a position in cells from the space's origin."""
    low = wp.vec3i(int(wp.floor(place.x)), int(wp.floor(place.y)), int(wp.floor(place.z)))
    return low + wp.vec3i(corner & 1, (corner >> 1) & 1, corner >> 2)


@wp.func
def _weight(place: wp.vec3d, node: wp.vec3i) -> float:
    weights = wp.max(wp.vec3(1.0) - wp.abs(wp.vec3(place - wp.vec3d(node))), wp.vec3())
    return weights.x * weights.y * weights.z


@wp.func
def _body_in(model: Model, bodies: Bodies, particles: Particles, nodes: Nodes, row: int) -> tuple[wp.vec3d, float]:
    """The place of the body that this row stands for, and its volume in units. That is 0 if it stands for none."""
    if row >= model.common.live[0] or is_ghost(model.common, row):
        return wp.vec3d(), 0.0
    position = load(particles.position, row)
    radius, offset = float(radius_of(position)), wp.vec3()
    if bodies.states.shape[0] > 0:
        particle = int(id_of(load(particles.velocity, row)))
        member = member_at(bodies, particle)
        if member.place != 0:
            return wp.vec3d(), 0.0
        radius = bodies.states[particle].radius
        offset = offset_of(member, bodies.states[particle].orientation, radius)
    space = model.common.space
    centre = centre_of(space, position, load(model.common.anchor, row), offset)
    radii = wp.cw_div(wp.vec3(radius), wp.vec3(nodes.spacing))
    return wp.cw_div(centre - space.origin, nodes.spacing), 4.0 / 3.0 * math.pi * _FULL * radii.x * radii.y * radii.z


@wp.kernel
def check_due(schedule: Schedule, is_due: wp.array[wp.int32]) -> None:
    is_due[0] = wp.where(schedule.clock[0].steps_done % wp.int64(INTERVAL) == wp.int64(0), 1, 0)


@wp.kernel
def share_volumes(model: Model, bodies: Bodies, particles: Particles, nodes: Nodes) -> None:
    place, volume = _body_in(model, bodies, particles, nodes, wp.tid())
    for corner in range(wp.where(volume > 0.0, 8, 0)):
        node = _node_near(place, corner)
        slot = claim_slot(nodes.keys, _key_at(nodes, node), nodes.keys.shape[0])
        wp.atomic_add(nodes.volumes, slot, int(wp.rint(volume * _weight(place, node))))


@wp.kernel
def list_nodes(nodes: Nodes, count: wp.array[wp.int32], listed: wp.array[wp.vec2l]) -> None:
    """Count the nodes in use, and write the key and the volume of as many as fit."""
    slot = wp.tid()
    if nodes.keys[slot] != wp.int64(NO_KEY):
        index = wp.atomic_add(count, 0, 1)
        if index < listed.shape[0]:
            listed[index] = wp.vec2l(nodes.keys[slot], wp.int64(nodes.volumes[slot]))


@wp.kernel
def add_listed(listed: wp.array[wp.vec2l], nodes: Nodes) -> None:
    node = listed[wp.tid()]
    wp.atomic_add(nodes.volumes, claim_slot(nodes.keys, node[0], nodes.keys.shape[0]), int(node[1]))


@wp.kernel
def find_open_shares(model: Model, nodes: Nodes) -> None:
    slot = wp.tid()
    if nodes.keys[slot] != wp.int64(NO_KEY):
        node = model.common.space.origin + wp.cw_mul(wp.vec3d(cell_of(nodes.keys[slot])), nodes.spacing)
        nodes.open_shares[slot] = open_share(model, node, wp.vec3(nodes.spacing))


@wp.func
def _fraction_at(model: Model, nodes: Nodes, place: wp.vec3d, own_place: wp.vec3d, own_volume: float) -> float:
    """The solid fraction at a place, for the body that is at `own_place`.

    A lone body must not count itself. In a dense bed it must, since it keeps the others out of its own space. The share
    that it counts is one less the structure factor of hard spheres at long waves, by Percus and Yevick's formula.
    """
    others, own, space = float(0.0), float(0.0), float(0.0)
    for corner in range(8):
        node = _node_near(place, corner)
        slot, weight = find_slot(nodes.keys, _key_at(nodes, node)), _weight(place, node)
        if slot == NO_SLOT:
            space += weight
        else:
            own_part = int(wp.rint(own_volume * _weight(own_place, node)))
            others += weight * float(nodes.volumes[slot] - own_part)
            own += weight * float(own_part)
            space += weight * nodes.open_shares[slot]
    space = _FULL * wp.max(space, _LEAST_OPEN)
    if model.common.deformations.shape[0] > 0:  # The grid deforms with a periodic cell.
        space *= wp.determinant(model.common.deformations[0].to_real)
    around = wp.clamp(others / space, 0.0, 1.0)
    root = (1.0 - around) * (1.0 - around) / (1.0 + 2.0 * around)
    return around + (1.0 - root * root) * own / space


@wp.kernel
def read_fractions(model: Model, bodies: Bodies, particles: Particles, nodes: Nodes) -> None:
    row = wp.tid()
    place, volume = _body_in(model, bodies, particles, nodes, row)
    if volume == 0.0:
        return
    fraction = _fraction_at(model, nodes, place, place, volume)
    reach, moved = _OFF_THIN_WALLS * float(wp.max(nodes.spacing)), wp.vec3d(place)
    for _wall in range(3):  # A corner has three walls.
        step = step_off_thin_wall(model, model.common.space.origin + wp.cw_mul(moved, nodes.spacing), reach)
        if wp.length_sq(step) == 0.0:
            break
        moved += wp.cw_div(wp.vec3d(step), nodes.spacing)
    if wp.length_sq(moved - place) > wp.float64(0.0):
        fraction = wp.max(fraction, _fraction_at(model, nodes, moved, place, volume))
    record = pack(wp.vec3(wp.min(fraction, _DENSEST), 0.0, 0.0), wp.uint32(0))
    store(particles.surroundings, row, record)
    if bodies.states.shape[0] > 0:
        first = int(id_of(load(particles.velocity, row)))
        for particle in range(first + 1, first + member_at(bodies, first).count):
            store(particles.surroundings, bodies.row_of[particle], record)
