"""Shares the damping among the contacts that join the same two bodies, so that they rebound as one contact does.

A *group* is all the contacts between a clump and another body. Frozen particles and walls count as one body, the
*ground*, so a loose sphere's contacts with frozen ones are a group too.

The springs of a group add up, but the damper that gives a restitution goes as the square root of their sum. Let each
contact have the *amplitude* g = sqrt(2 × its elastic energy). A group then moves as one spring of amplitude
G = sqrt(Σ g²), along the direction of Σ g n. It has the restitution of one contact if each damper is scaled by
g / (G cos θ), where θ is the angle between the contact's normal n and that direction. For contacts at right angles that
is 1.

A kernel before each step adds up those two sums, as whole numbers, in a hash table. Most groups have one contact,
whose damper stays whole. So the first contact to arrive just leaves its terms in the slot, and only later ones add.
If all clumps are small, only groups with the ground use the table, and `step/small_clumps.py` sums the others.
"""

import functools

import warp as wp

from warp_examples.core.intrinsics import load_int
from warp_examples.dem.data.body_store import BodyStore, has_only_small_clumps
from warp_examples.dem.laws.law import Contact, DeviceLaw, with_normal_speed_scaled
from warp_examples.dem.scene.resolved import ResolvedScene

GROUND = 2**31 - 1  # a body number that no clump has
NO_GROUP = wp.int64(0)  # also the key of an empty slot; no group has it, since it would join body 0 to itself
_SEVERAL = wp.int64(1 << 31)  # This bit is set in a slot's key once its group has a second contact.
_SUMS = 4  # A slot sums the three components of g n, and g².
_PER_SQUARE, _PER_AMPLITUDE = float(2**52), float(2**44)  # units of the sums
_SLOTS_WITH_CLUMPS = 6.0  # for each sphere; packed clumps of two form under 4 groups for each
_SLOTS_FOR_GROUND = 1.5
_SLOT_BYTES = 8 + (4 + 8) * _SUMS
_SCATTER_BITS = 10
_SCATTER = 1 << _SCATTER_BITS  # The groups of one body start their search over this many slots.
_MIXER = wp.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio


@wp.struct
class Groups:
    """The hash table of groups. Its arrays are empty in a scene with no clumps and no frozen particles."""

    keys: wp.array[wp.int64]  # by slot: the lower body number in the high 32 bits, and the other in the low 32
    firsts: wp.array[wp.vec4]  # by slot: g n and g² of its first contact, with n pointing towards the lower body
    sums: wp.array2d[wp.int64]  # by slot: the same, added up over its other contacts
    body_in_row: wp.array[wp.int32]  # as in `BodyStore`
    siblings: wp.array[wp.vec4i]  # as in `BodyStore`
    row_of: wp.array[wp.int32]  # as in `Bodies`
    slots_per_row: float
    grouped_at: wp.array[wp.int32]  # by block: the number of the last sort after which it had a pair in the table
    largest_radius: float  # the length that amplitudes are scaled by [m]


@wp.struct
class Membership:
    """The group that a contact belongs to."""

    key: wp.int64  # or `NO_GROUP`
    side: float  # 1 if the contact's first body is the group's lower one, or else −1


def _slots(scene: ResolvedScene, capacity: int) -> int:
    each = _SLOTS_WITH_CLUMPS if scene.has_clumps and not has_only_small_clumps(scene) else _SLOTS_FOR_GROUND
    return min(2 * _SCATTER + int(each * capacity), 2**31 - 1)


def groups_footprint(scene: ResolvedScene, capacity: int) -> int:
    return _SLOT_BYTES * _slots(scene, capacity)


def make_groups(scene: ResolvedScene, capacity: int, blocks: int, bodies: BodyStore) -> Groups:
    groups, slots = Groups(), _slots(scene, capacity)
    groups.keys, groups.sums = wp.zeros(slots, wp.int64), wp.zeros((slots, _SUMS), wp.int64)
    groups.firsts = wp.empty(slots, wp.vec4)
    groups.grouped_at = wp.full(blocks, -1, dtype=wp.int32)
    groups.row_of, groups.slots_per_row = bodies.on_device.row_of, (slots - _SCATTER) / capacity
    groups.body_in_row, groups.siblings = bodies.body_in_row, bodies.siblings
    groups.largest_radius = scene.largest_radius
    return groups


@wp.func
def body_of(groups: Groups, row: int, inverse_mass: float) -> int:
    """The number of a sphere's body: `GROUND`, a clump's id, or a negative number for a loose sphere."""
    if inverse_mass == 0.0:
        return GROUND
    if groups.body_in_row.shape[0] == 0:
        return ~row
    return load_int(groups.body_in_row, row)


@wp.func
def is_in_table(groups: Groups, inverse_mass: float, other_inverse_mass: float) -> bool:
    """Whether the table has the group of two spheres, if they are in one."""
    if groups.keys.shape[0] == 0:
        return False
    return groups.siblings.shape[0] == 0 or inverse_mass == 0.0 or other_inverse_mass == 0.0


@wp.func
def pair_membership(first_body: int, second_body: int) -> Membership:
    if first_body < 0 and second_body < 0:
        return Membership(NO_GROUP, 1.0)
    lower = wp.int64(wp.min(first_body, second_body))
    key = lower << wp.int64(32) | wp.int64(wp.max(first_body, second_body))
    return Membership(key, wp.where(first_body < second_body, 1.0, -1.0))


@wp.func
def wall_membership(groups: Groups, row: int) -> Membership:
    """The group of a contact with a wall. Only clumps have one; `meshes/damping.py` handles loose spheres."""
    body = body_of(groups, row, 1.0)
    if body < 0:
        return Membership(NO_GROUP, 1.0)
    return pair_membership(body, GROUND)


@wp.func
def _first_slot(groups: Groups, key: wp.int64) -> int:
    """The slot where probing starts. It follows the lower body's row, so that nearby threads use nearby memory."""
    lower = int(key >> wp.int64(32))
    row = wp.max(lower, ~lower)
    if groups.row_of.shape[0] > 0:
        row = load_int(groups.row_of, row)
    scatter = int((wp.uint64(key) * _MIXER) >> wp.uint64(64 - _SCATTER_BITS))
    return wp.min(int(float(row) * groups.slots_per_row), groups.keys.shape[0] - 1 - _SCATTER) + scatter


@wp.func
def _next_slot(groups: Groups, slot: int) -> int:
    return wp.where(slot + 1 == groups.keys.shape[0], 0, slot + 1)


@wp.func
def clear_slot(groups: Groups, slot: int) -> None:
    found = groups.keys[slot]
    if found != NO_GROUP:
        groups.keys[slot] = NO_GROUP
    if found & _SEVERAL != wp.int64(0):
        for index in range(_SUMS):
            groups.sums[slot, index] = wp.int64(0)


@wp.func
def add_to_group(groups: Groups, member: Membership, amplitude: float, normal: wp.vec3, share: float) -> bool:
    """Add a `share` of a whole contact to its group's sums. Return False if the table is full."""
    vector = share * member.side * amplitude * _PER_AMPLITUDE * normal
    terms = wp.vec4(vector.x, vector.y, vector.z, share * amplitude * amplitude * _PER_SQUARE)
    slot = _first_slot(groups, member.key)
    for _attempt in range(groups.keys.shape[0]):
        found = wp.atomic_cas(groups.keys, slot, NO_GROUP, member.key)
        if found == NO_GROUP:
            groups.firsts[slot] = terms
            return True
        if found | _SEVERAL == member.key | _SEVERAL:
            groups.keys[slot] = member.key | _SEVERAL
            for index in range(_SUMS):
                wp.atomic_add(groups.sums, slot, index, wp.int64(terms[index]))
            return True
        slot = _next_slot(groups, slot)
    return False


@wp.func
def scale_for(sums: wp.vec4, amplitude: float, normal: wp.vec3) -> float:
    """The factor on one contact's damper, given its group's Σ g n and Σ g². Only the first's direction matters."""
    along = wp.sqrt(sums.w) * wp.dot(normal, wp.normalize(wp.vec3(sums.x, sums.y, sums.z)))
    return wp.where(along > amplitude, amplitude / along, 1.0)


@wp.func
def _scale_in_group(groups: Groups, member: Membership, amplitude: float, normal: wp.vec3) -> float:
    slot = _first_slot(groups, member.key)
    for _attempt in range(groups.keys.shape[0]):
        found = groups.keys[slot]
        if found == NO_GROUP or found == member.key:
            break
        if found == member.key | _SEVERAL:
            # The first contact's terms are rounded like the others', so it does not matter which came first.
            totals = groups.firsts[slot]
            for index in range(_SUMS):
                totals[index] = float(wp.int64(totals[index]) + groups.sums[slot, index])
            totals.w /= _PER_SQUARE
            return scale_for(totals, amplitude, member.side * normal)
        slot = _next_slot(groups, slot)
    return 1.0


@functools.cache
def make_amplitude(is_hertzian: bool) -> wp.Function:
    """Build `amplitude_of(groups, overlap, radius)`, which gives a `Contact`'s g, up to a factor that all share."""

    @wp.func
    def amplitude_of(groups: Groups, overlap: float, radius: float) -> float:
        depth = wp.max(overlap, 0.0) / groups.largest_radius
        if wp.static(is_hertzian):
            return depth * wp.sqrt(wp.sqrt(depth * radius / groups.largest_radius))
        else:
            return depth

    return amplitude_of


@functools.cache
def make_damping_share(law: DeviceLaw) -> tuple[wp.Function, wp.Function]:
    """Build `damping_share`, the factor on a contact's damper, and `with_damping_share`, which applies that factor."""
    amplitude_of, has_linear_dampers = make_amplitude(law.is_hertzian), law.has_linear_dampers

    @wp.func
    def damping_share(groups: Groups, member: Membership, contact: Contact) -> float:
        if member.key == NO_GROUP or contact.overlap <= 0.0:
            return 1.0
        return _scale_in_group(groups, member, amplitude_of(groups, contact.overlap, contact.radius), contact.normal)

    @wp.func
    def with_damping_share(whole: Contact, share: float) -> Contact:
        contact = whole
        if share < 1.0:
            if wp.static(has_linear_dampers):
                # Slower motion over a longer time stretches each spring as far, and scales each damper.
                slowing = wp.max(share, 1.0e-6)
                contact.velocity *= slowing
                contact.spin *= slowing
                contact.dt /= slowing
            else:
                contact = with_normal_speed_scaled(contact, share)
        return contact

    return damping_share, with_damping_share
