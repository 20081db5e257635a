"""Rigid bodies, as kernels see them.

A body's spheres, its *members*, have consecutive ids, even after other bodies leave. So the id of its first sphere
names the body. A body stores no position: its centre is that sphere's position, less that sphere's offset.
"""

from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.core.intrinsics import make_wide_access
from warp_examples.dem.scene.clumps.shapes import Clump, first_members, unit_shape
from warp_examples.particles.records import Record
from warp_examples.particles.space import Space, world_position

ORIENTATION_UNIT = 2.0**-48
"""Both parts of an orientation are multiples of this, so that a saved state holds their sum exactly in float64."""
MOST_IN_A_SMALL_CLUMP = 4
NO_ROW = -1


@wp.struct
class Member:
    """One sphere of a `UnitShape`."""

    radius: wp.float64
    mass_share: wp.float64
    offset: wp.vec3
    place: int  # within its shape, from 0
    count: int  # of its shape's members
    shape: int


@wp.struct
class Body:
    """A body's state. Between steps, its velocity and momentum are half a step behind, as a sphere's are."""

    orientation: wp.quat
    orientation_low: wp.quat  # what float32 leaves out of `orientation`; without it, a slow body's turns would be lost
    velocity: wp.vec3  # [m/s]
    momentum: wp.vec3  # angular, over the mass and the radius squared [1/s]
    inverse_mass: float  # 0 for a frozen sphere [1/kg]
    radius: float  # of a sphere of its volume, which its `UnitShape` is scaled by [m]


@wp.struct
class Turn:
    """How a body turned in this step."""

    start: wp.quat  # its orientation before
    spin: wp.vec4  # half way through [rad/s], and a 0 that pads the struct to 32 bytes


@wp.struct
class Bodies:
    members: wp.array[Member]  # of every shape, end to end
    inverse_inertias: wp.array[wp.mat33]  # of each `UnitShape`
    # The rest are empty in a scene without clumps.
    bodies_so_far: wp.array[wp.int32]  # by row: the number of first spheres up to and including it
    firsts: wp.array[wp.int32]  # the first spheres' ids in the order of their rows, in which a GPU moves them fastest
    # These four are by id.
    member_of: wp.array[wp.int32]
    row_of: wp.array[wp.int32]
    states: wp.array[Body]  # used only at the id of each body's first sphere
    turns: wp.array[Turn]  # likewise


load_body, store_body = make_wide_access(Body)
load_turn, store_turn = make_wide_access(Turn)
load_siblings, _ = make_wide_access(wp.vec4i)


@wp.func
def body_turned_to(orientation: wp.quatd) -> Body:
    """A `Body` with only its orientation set."""
    body, unit = Body(), wp.float64(ORIENTATION_UNIT)
    for index in range(4):
        exact = wp.rint(orientation[index] / unit) * unit
        body.orientation[index] = float(exact)
        body.orientation_low[index] = float(exact - wp.float64(float(exact)))
    return body


def turn_on_host(states: np.ndarray, rows: np.ndarray, orientations: np.ndarray) -> None:
    """Set the orientations in these rows of a NumPy array of `Body`, as `body_turned_to` does in a kernel."""
    exact = np.rint(orientations / ORIENTATION_UNIT) * ORIENTATION_UNIT
    states["orientation"][rows] = exact
    states["orientation_low"][rows] = exact - exact.astype(np.float32)


@wp.func
def member_at(bodies: Bodies, particle: int) -> Member:
    return bodies.members[bodies.member_of[particle]]


@wp.func
def offset_of(member: Member, orientation: wp.quat, radius: float) -> wp.vec3:
    """The vector from the body's centre to the member's [m]."""
    return wp.quat_rotate(orientation, radius * member.offset)


@wp.func
def spin_of(inverse_inertia: wp.mat33, orientation: wp.quat, momentum: wp.vec3) -> wp.vec3:
    return wp.quat_rotate(orientation, inverse_inertia * wp.quat_rotate_inv(orientation, momentum))


@wp.func
def _in_quanta(space: Space, offset: wp.vec3) -> wp.vec3l:
    quanta = wp.vec3l()
    for axis in range(3):
        quanta[axis] = wp.int64(wp.rint(offset[axis] * space.per_metre[axis]))
    return quanta


@wp.func
def with_new_offset(space: Space, position: Record, old_offset: wp.vec3, new_offset: wp.vec3) -> Record:
    """A member's position once its offset has changed. Each offset is rounded by itself, so no error builds up."""
    change = _in_quanta(space, new_offset) - _in_quanta(space, old_offset)
    result = position
    for axis in range(3):
        result[axis] = position[axis] + wp.uint32(change[axis])
    return result


@wp.func
def centre_records(space: Space, position: Record, anchor: Record, offset: wp.vec3) -> tuple[Record, Record]:
    """The position and an anchor of a body's centre, from one member's position, anchor and offset."""
    shift = -_in_quanta(space, offset)
    centre = position
    centre_anchor = anchor
    for axis in range(3):
        centre[axis] = position[axis] + wp.uint32(shift[axis])
        centre_anchor[axis] = anchor[axis] + wp.uint32(shift[axis] >> wp.int64(space.shift[axis]))
    return centre, centre_anchor


@wp.func
def centre_of(space: Space, position: Record, anchor: Record, offset: wp.vec3) -> wp.vec3d:
    """The centre of a body [m], inside the periodic box."""
    centre, centre_anchor = centre_records(space, position, anchor, offset)
    return world_position(space, centre, centre_anchor)


def bodies_of(shapes: Sequence[Clump], device: wp.Device) -> Bodies:
    """A `Bodies` for these shapes. Its other arrays start empty."""
    units, firsts = [unit_shape(shape) for shape in shapes], first_members(shapes)
    members: np.ndarray = np.zeros(firsts[-1], Member.numpy_dtype())  # type: ignore[attr-defined]
    for number, unit in enumerate(units):
        own = members[firsts[number] : firsts[number + 1]]
        own["radius"], own["mass_share"], own["offset"] = unit.radii, unit.mass_shares, unit.offsets
        own["place"], own["count"], own["shape"] = np.arange(len(own)), len(own), number
    bodies = Bodies()
    bodies.members = wp.array(members, dtype=Member, device=device)
    bodies.inverse_inertias = wp.array(np.linalg.inv([unit.inertia for unit in units]), dtype=wp.mat33, device=device)
    for name in ("bodies_so_far", "firsts", "member_of", "row_of"):
        setattr(bodies, name, wp.empty(0, wp.int32, device=device))
    bodies.states, bodies.turns = wp.empty(0, Body, device=device), wp.empty(0, Turn, device=device)
    return bodies
