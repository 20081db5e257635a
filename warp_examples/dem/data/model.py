"""Everything that a step's kernels are given, and the pieces that all kinds of contact share."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import warp as wp

from warp_examples.dem.data.contact_list import ContactList, load_spring, store_spring
from warp_examples.dem.data.damping_groups import Groups
from warp_examples.dem.data.force_sums import Sums
from warp_examples.dem.data.meshes import Meshes, MeshLists
from warp_examples.dem.data.observations import Observations
from warp_examples.dem.data.overlaps import LargestOverlap
from warp_examples.dem.data.poses import Pose
from warp_examples.dem.data.wall_loads import Loads
from warp_examples.dem.laws.custom.forces import NO_FORCES, DeviceForces
from warp_examples.dem.laws.law import DeviceLaw, Grain, springs_type
from warp_examples.particles.columns import Particles, id_of, inverse_mass_of, radius_of
from warp_examples.particles.records import Record, load, vector_of
from warp_examples.particles.store import Store
from warp_examples.stepping.clock import Schedule, step_is_skipped, steps_taken

KERNEL_OPTIONS = {"fast_math": True, "enable_backward": False, "default_grid_stride": False}


@wp.struct
class WallRelations:
    planes: wp.array[wp.int32]  # the numbers of all of them
    coinciding: wp.array[wp.int32]  # the planes and cylinders that are, or may become, the same surface as another
    folding: wp.array[wp.int32]  # the planes and cylinders that may push a particle the same way as another does
    likeness: wp.array[wp.int32]  # by wall; walls with the same values have the same number here
    is_driven: wp.array[wp.int32]  # by wall: whether the scene ever moves it or its surface
    widest_gap: float  # that counts as a contact with any wall [m]
    first_mesh: int  # the number of that wall
    meshes_differ: int  # whether it can matter which of two meshes acts


@wp.struct
class DeviceSink:
    """A `Sink`, relative to the space's origin."""

    kind: int
    up: wp.vec3
    low: wp.vec3l  # a box's corner; or a point at the height of `below`
    size: wp.vec3l


@wp.struct
class Sinks:
    sinks: wp.array[DeviceSink]
    caught_by: wp.array[wp.int32]  # by id; a clump's is that of its first sphere
    # This box meets no sink, so most particles need look at none. It is relative to the space's origin [m].
    clear_low: wp.vec3
    clear_high: wp.vec3


@wp.struct
class Model:
    rows: Store
    schedule: Schedule
    contact_list: ContactList
    sums: Sums
    poses: wp.array2d[Pose]
    meshes: Meshes
    mesh_lists: MeshLists
    observations: Observations
    loads: Loads
    groups: Groups
    relations: WallRelations
    overlaps: LargestOverlap
    sinks: Sinks
    materials: wp.array[wp.uint8]  # by row; empty where all particles are of one
    skipped_blocks: wp.array[wp.uint8]  # where a step is launched in two parts, whether each is in the other part
    gravity: wp.array[wp.vec3]  # one, which a program may change between frames [m/s²]
    scene_gravity: wp.vec3  # for a plain variant, since it costs no load
    dt: float  # [s]
    reach: float  # the widest gap between particles that counts as a contact [m]
    mesh_reach: float  # the widest gap across which a triangle can matter to a particle [m]
    proxy_radius: float  # of the ball that stands in for a centre on meshes; see `walls/proxy.py` [m]
    inverse_mass: float  # where particles do not carry their own [1/kg]


@dataclass(frozen=True)
class Variant:
    """What is fixed when a kernel is compiled, so that a scene pays only for what it uses."""

    law: DeviceLaw
    mixed: bool = False
    """Whether particles are of several materials."""
    plain: bool = False
    """Whether gravity is the scene's, and all walls are still planes with no belt, wear, ties or periodic images."""
    has_sinks: bool = False
    """Whether a step tells the sinks of each particle's path."""
    has_rods: bool = False
    """Whether particles may be outside a cylinder, which a step could jump across."""
    split: bool = False
    """Whether some rows are ghosts, and a step may be launched in two parts."""
    clumped: bool = False
    """Whether a kernel of its own moves the particles, as rigid bodies."""
    grouped: bool = False
    """Whether contacts may share their damping, as those of clumps and of frozen particles do."""
    tied: bool = False
    """Whether a plane or a cylinder may lie in one surface with another wall."""
    folded: bool = False
    """Whether two planes or cylinders may push a particle the same way, and so share their damping."""
    forces: DeviceForces = NO_FORCES
    """Those that the main kernel adds. In a scene with clumps it has none, since they act on whole bodies."""
    observing: bool = False
    """Whether it measures the particles and leaves them as they are, in place of taking a step."""

    @property
    def observer(self) -> "Variant":
        return replace(self, observing=True)


@wp.func
def pass_is_skipped(model: Model, k: int, observing: bool) -> bool:
    if observing:
        return model.schedule.clock[0].was_halted != 0
    return step_is_skipped(model.schedule, k)


@wp.func
def spring_time(model: Model, k: int) -> float:
    """How long springs stretch in this pass [s]. The one before the first step leaves them alone."""
    return wp.where(steps_taken(model.schedule, k) == wp.int64(0), 0.0, model.dt)


@wp.func
def kick_time(model: Model, k: int, observing: bool) -> float:
    """For how long forces act in this pass, under velocity Verlet [s].

    A run starts from velocities that are level with the positions, so its first kick is half as long. After that they
    are half a step behind, and a pass that observes brings them level.
    """
    is_first = steps_taken(model.schedule, k) == wp.int64(0)
    if observing:
        return wp.where(is_first, 0.0, 0.5 * model.dt)
    return wp.where(is_first, 0.5 * model.dt, model.dt)


@wp.func
def time_at(model: Model, k: int) -> float:
    """At the start of step `k` of the batch [s]."""
    return float(steps_taken(model.schedule, k)) * model.dt


@wp.func_native("return materials.data[unsigned(row)];")
def load_material(materials: wp.array[wp.uint8], row: int) -> int: ...


@wp.func
def material_in(model: Model, row: int) -> int:
    """It is 0 where all particles are of one."""
    if model.materials.shape[0] == 0:
        return 0
    return load_material(model.materials, row)


class LawAccess(NamedTuple):
    """Functions that read and write as much as one law needs, and no more."""

    load_grain: wp.Function
    load_springs: wp.Function
    store_springs: wp.Function


@functools.cache
def law_access(law: DeviceLaw) -> LawAccess:
    spins, count = law.spins, len(law.springs)
    Springs: Any = springs_type(count)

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
    def load_springs(contact_list: ContactList, entry: wp.int64, has_history: bool) -> Springs:
        """Those of a new contact are zero."""
        springs = Springs()
        if has_history:
            for index in range(count):
                springs[index] = load_spring(contact_list.springs, entry, index)
        return springs

    @wp.func
    def store_springs(contact_list: ContactList, entry: wp.int64, springs: Springs) -> None:
        for index in range(count):
            store_spring(contact_list.springs, entry, index, springs[index])

    return LawAccess(load_grain, load_springs, store_springs)
