"""Everything that a step's kernels are given, and the pieces that all kinds of contact share."""

import functools
from dataclasses import dataclass

import warp as wp

from warp_examples.core.intrinsics import multiply_add
from warp_examples.dem.contacts.sums import Sums
from warp_examples.dem.contacts.table import Table, load_spring, store_spring
from warp_examples.dem.laws.law import Contact, DeviceLaw, Response, springs_type
from warp_examples.dem.walls.candidates import Visits
from warp_examples.dem.walls.meshes import Meshes
from warp_examples.dem.walls.poses import Pose, Surface
from warp_examples.particles.columns import Particles, id_of, inverse_mass_of, radius_of
from warp_examples.particles.records import Record, load, vector_of
from warp_examples.particles.store import Store
from warp_examples.stepping.clock import Schedule, steps_taken

KERNEL_OPTIONS = {"fast_math": True, "enable_backward": False, "default_grid_stride": False}
WALL_FORCE_PARTS = float(2**30)  # of a unit
_NOTED_DEPTH = 0.25  # radii


@wp.struct
class Observations:
    """What only a pass that observes writes."""

    wall_forces: wp.array2d[wp.vec2l]  # by wall and axis, in whole units and in parts, so that order cannot matter
    units_per_newton: wp.float64
    deepest: wp.array[wp.int64]  # the bits of the deepest overlap in radii, over those of its particle's inverted id


@wp.struct
class Model:
    rows: Store
    schedule: Schedule
    table: Table
    sums: Sums
    poses: wp.array2d[Pose]
    meshes: Meshes
    visits: Visits
    observations: Observations
    gravity: wp.vec3  # [m/s²]
    dt: float  # [s]
    reach: float  # the widest gap between particles that counts as a contact [m]
    mesh_reach: float  # the same, for any mesh [m]
    inverse_mass: float  # where particles do not carry their own [1/kg]


@wp.struct
class Grain:
    """One particle, unpacked."""

    id: wp.uint32
    radius: float  # [m]
    inverse_mass: float  # [1/kg]
    velocity: wp.vec3  # [m/s]
    spin: wp.vec3  # [rad/s]


@dataclass(frozen=True)
class Pass:
    """What is fixed when a kernel is compiled, so that a scene pays only for what it uses."""

    law: DeviceLaw
    observing: bool
    """Whether it measures the particles and changes nothing, in place of taking a step."""


@wp.func
def spring_time(model: Model, k: int) -> float:
    """How long springs stretch in this pass [s]. The one before the first step leaves them alone."""
    return wp.where(steps_taken(model.schedule, k) == wp.int64(0), 0.0, model.dt)


@wp.func
def force_of(contact: Contact, response: Response) -> wp.vec3:
    """On the first body [N]."""
    return response.normal * contact.normal + response.tangential


@wp.func
def friction_torque(radius: float, contact: Contact, response: Response, side: float) -> wp.vec3:
    """On either body, about its own centre [N m]. `side` is 1 for the first, and −1 for the second."""
    lever = wp.cross(contact.normal, response.tangential)
    torque = wp.vec3()
    for axis in range(3):
        # Left to itself, the compiler could round this one way for an entry's owner and another for its partner.
        torque[axis] = multiply_add(response.inset - radius, lever[axis], side * response.couple[axis])
    return torque


@wp.func
def wall_contact(grain: Grain, surface: Surface, normal: wp.vec3, overlap: float, dt: float) -> Contact:
    contact = Contact()
    contact.normal = normal
    contact.overlap = overlap
    contact.velocity = grain.velocity - wp.cross(grain.radius * grain.spin, normal) - surface.velocity
    contact.spin = grain.spin - surface.spin
    contact.radius = grain.radius
    contact.mass = 1.0 / grain.inverse_mass
    contact.dt = dt
    return contact


@wp.func
def note_depth(observations: Observations, depth: float, particle: wp.uint32) -> None:
    """`depth` is an overlap in radii of the smaller body."""
    if depth > _NOTED_DEPTH:
        wp.atomic_max(observations.deepest, 0, wp.int64(wp.cast(depth, wp.int32)) << wp.int64(32) | wp.int64(~particle))


@wp.func_native("""
    auto* words = wall_forces.data[wall * 3 + axis].c;
    wp::atomic_add(words, whole);
    wp::atomic_add(words + 1, parts);
""")
def _add_words(wall_forces: wp.array2d[wp.vec2l], wall: int, axis: int, whole: wp.int64, parts: wp.int64) -> None: ...


@wp.func
def note_wall_force(observations: Observations, wall: int, force_on_particle: wp.vec3) -> None:
    for axis in range(3):
        units = -wp.float64(force_on_particle[axis]) * observations.units_per_newton
        whole = wp.rint(units)
        parts = wp.rint((units - whole) * wp.float64(WALL_FORCE_PARTS))
        _add_words(observations.wall_forces, wall, axis, wp.int64(whole), wp.int64(parts))


@dataclass(frozen=True)
class LawAccess:
    """Functions that read and write as much as one law needs, and no more."""

    load_grain: wp.Function
    load_springs: wp.Function
    store_springs: wp.Function


@functools.cache
def law_access(law: DeviceLaw) -> LawAccess:
    spins, count = law.spins, len(law.springs)
    Springs = springs_type(count)

    @wp.func
    def load_grain(model: Model, particles: Particles, row: int, position: Record) -> Grain:
        velocity = load(particles.velocity, row)
        grain = Grain()
        grain.id = id_of(velocity)
        grain.radius = radius_of(position)
        grain.velocity = vector_of(velocity)
        grain.inverse_mass = model.inverse_mass
        if wp.static(spins):
            spin = load(particles.spin, row)
            grain.spin = vector_of(spin)
            grain.inverse_mass = inverse_mass_of(spin)
        return grain

    @wp.func
    def load_springs(table: Table, entry: wp.int64, held: bool) -> Springs:
        """Those of a new contact are zero."""
        springs = Springs()
        if held:
            for index in range(count):
                springs[index] = load_spring(table.springs, entry, index)
        return springs

    @wp.func
    def store_springs(table: Table, entry: wp.int64, springs: Springs) -> None:
        for index in range(count):
            store_spring(table.springs, entry, index, springs[index])

    return LawAccess(load_grain, load_springs, store_springs)
