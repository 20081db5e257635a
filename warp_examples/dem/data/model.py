"""What a step's kernels are given at launch (`Model`), and what is fixed when they are compiled (`Variant`).

Steps are launched in batches, and `k` is a step's index in its batch. A *pass* is one launch of the force kernels. It
is either a step or, with `observing` set, a *measuring pass*, which records the particles' state and moves nothing.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import warp as wp

from warp_examples.dem.data.cell_stress import STRESS_SUMS, StressReadings
from warp_examples.dem.data.contact_list import ContactList, load_spring, store_spring
from warp_examples.dem.data.damping_groups import Groups
from warp_examples.dem.data.flows import FlowData
from warp_examples.dem.data.force_sums import DIAGNOSTIC_SUMS, DIAGNOSTICS, FORCE, TORQUE, Sums
from warp_examples.dem.data.meshes import Meshes, MeshLists
from warp_examples.dem.data.observations import Observations
from warp_examples.dem.data.overlaps import LargestOverlap
from warp_examples.dem.data.particle_attributes import Attributes
from warp_examples.dem.data.poses import Pose
from warp_examples.dem.data.wall_loads import Loads
from warp_examples.dem.laws.custom.forces import NO_FORCES, DeviceForces
from warp_examples.dem.laws.law import DeviceLaw, Grain, Traits, springs_type
from warp_examples.particles.columns import Particles, id_of, inverse_mass_of, numbers_in, radius_of
from warp_examples.particles.records import Record, load, vector_of
from warp_examples.particles.store import Common
from warp_examples.stepping.clock import Schedule, step_is_skipped, steps_taken

KERNEL_OPTIONS = {"fast_math": True, "enable_backward": False, "default_grid_stride": False}


@wp.struct
class WallRelations:
    """Which walls may lie in one surface, or meet in a fold. `walls/relations.py` works this out."""

    planes: wp.array[wp.int32]  # the wall numbers of all planes
    coinciding: wp.array[wp.int32]  # the primitive walls that are, or may become, the same surface as another
    folding: wp.array[wp.int32]  # the primitive walls that may push a particle the same way as another does
    joining: wp.array[wp.int32]  # all primitive walls, if any has ends; see `walls/joints.py`
    likeness: wp.array[wp.int32]  # by wall: a number that is equal for walls with equal contact parameters
    is_driven: wp.array[wp.int32]  # by wall: whether the scene ever moves it or its surface, or heats it
    widest_gap: float  # the widest gap that counts as a contact with any wall [m]
    first_mesh: int  # the wall number of the first mesh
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
    caught_by: wp.array[wp.int32]  # by id: the sink's number from 1, or 0; a clump uses its first sphere's
    # This box meets no sink, so most particles skip the sinks. It is relative to the space's origin [m].
    clear_low: wp.vec3
    clear_high: wp.vec3


@wp.struct
class Model:
    common: Common  # the live count, the space, and each row's anchor: its position at the last sort
    schedule: Schedule  # the clock of the step loop, and the first fault
    contact_list: ContactList
    sums: Sums
    poses: wp.array2d[Pose]  # by `k` and wall
    meshes: Meshes
    mesh_lists: MeshLists
    observations: Observations
    loads: Loads
    groups: Groups
    relations: WallRelations
    overlaps: LargestOverlap
    sinks: Sinks
    cell_stress: StressReadings
    flows: FlowData
    attributes: wp.array[Attributes]  # by id; a scene whose user's code reads ids always has them
    only_material: int  # the number of the particles' material, if they have one
    materials: wp.array[wp.uint8]  # by row; empty if all particles are of one material
    # A rank's step may have two launches. Each has one of these arrays of `domain/border.py`.
    border_blocks: wp.array[wp.int32]  # in the border's launch: its blocks
    is_border: wp.array[wp.int32]  # in the interior's launch: by block, whether to leave it out
    first_block: int  # of this launch, if a step's blocks are split into two runs
    gravity: wp.array[wp.vec3]  # one element, which a program may change between frames [m/s²]
    scene_gravity: wp.vec3  # used if `Variant.is_simple_scene`, since it needs no load [m/s²]
    dt: float  # [s]
    reach: float  # the widest gap between particles that counts as a contact [m]
    mesh_reach: float  # the widest gap across which a triangle can matter to a particle [m]
    proxy_radius: float  # of the ball that stands in for a centre on meshes; see `meshes/proxy.py` [m]
    radius_cubed_over_mass: float  # of the least dense particle [m³/kg]
    inverse_mass: float  # for laws without spin, whose particles do not carry their own [1/kg]


@dataclass(frozen=True)
class Variant:
    """What is fixed when a kernel is compiled, so that a scene pays only for what it uses."""

    law: DeviceLaw
    has_materials: bool = False
    """Whether particles are of several materials."""
    is_simple_scene: bool = False
    """Whether gravity is the scene's, no axis is periodic, and walls are distinct still planes without belt or wear."""
    has_sinks: bool = False
    """Whether a step checks each particle's move against the sinks."""
    has_obstacles: bool = False
    """Whether particles may be outside a solid primitive wall, which a step could jump across."""
    on_ranks: bool = False
    """Whether the kernel allows for MPI: rows that copy other ranks' particles (ghosts), and steps in two launches."""
    has_clumps: bool = False
    """Whether a kernel of its own moves the particles, as rigid bodies."""
    has_damping_groups: bool = False
    """Whether contacts may share their damping, as those of clumps and of frozen particles do."""
    has_coincident_walls: bool = False
    """Whether a primitive wall may lie in one surface with another wall. See `meshes/coincident_walls.py`."""
    has_folds: bool = False
    """Whether two primitive walls may meet in a fold, pushing a particle the same way. See `walls/folds.py`."""
    has_solids: bool = False
    """Whether a primitive wall has ends, as a box has. See `walls/solids.py`."""
    has_free_primitives: bool = False
    """Whether a primitive wall may be a body."""
    has_one_mesh: bool = False
    """Whether there is one mesh, and no periodic axis to show a particle several images of it."""
    culls_pairs: bool = False
    """Whether a loop of its own culls the pairs that are apart, which is for a CPU. See `step/pair_culling.py`."""
    deforms: bool = False
    """Whether the periodic cell deforms. See `particles/deformation.py`."""
    forces: DeviceForces = NO_FORCES
    """The user's forces that the main kernel adds. With clumps there are none, since they act on whole bodies."""
    observing: bool = False
    """Whether the kernel makes a measuring pass, in place of a step."""

    @property
    def observer(self) -> "Variant":
        return replace(self, observing=True)

    @property
    def has_flows(self) -> bool:
        """Whether the kernel moves heat or a user's values. A measuring pass does not."""
        return self.law.exchange is not None and not self.observing

    @property
    def first_stress_sum(self) -> int:
        """The number of extra sums that come before those of a cell's stress. See `force_sums.py`."""
        flows = max((place for place, is_used in enumerate(self.law.flowing, 1) if is_used), default=0)
        return DIAGNOSTIC_SUMS if self.observing else flows

    @property
    def sums(self) -> int:
        """The number of sums that each particle has."""
        if self.deforms:
            return 3 * (TORQUE + 1) + self.first_stress_sum + STRESS_SUMS
        if self.observing:
            return 3 * (DIAGNOSTICS + 1)
        return 3 * (TORQUE + 1) + self.first_stress_sum if self.law.spins else 3 * (FORCE + 1)


@wp.func
def pass_is_skipped(model: Model, k: int, observing: bool) -> bool:
    if observing:
        return model.schedule.clock[0].was_halted != 0
    return step_is_skipped(model.schedule, k)


@wp.func
def history_dt(model: Model, k: int) -> float:
    """How long contact springs stretch in this pass [s]. It is 0 for the forces at the very start of a run."""
    return wp.where(steps_taken(model.schedule, k) == wp.int64(0), 0.0, model.dt)


@wp.func
def kick_time(model: Model, k: int, observing: bool) -> float:
    """For how long forces act in this pass, under velocity Verlet [s].

    A run starts from velocities that are level with the positions, so its first kick is half as long. After that they
    are half a step behind, and a measuring pass brings them level.
    """
    is_first = steps_taken(model.schedule, k) == wp.int64(0)
    if observing:
        return wp.where(is_first, 0.0, 0.5 * model.dt)
    return wp.where(is_first, 0.5 * model.dt, model.dt)


@wp.func
def time_at(model: Model, k: int) -> float:
    """The simulated time at the start of step `k` of the batch [s]."""
    return float(steps_taken(model.schedule, k)) * model.dt


@wp.func_native("return materials.data[unsigned(row)];")
def load_material(materials: wp.array[wp.uint8], row: int) -> int: ...


@wp.func
def material_in(model: Model, row: int) -> int:
    """A row's material number, which is 0 if all particles are of one material."""
    if model.materials.shape[0] == 0:
        return 0
    return load_material(model.materials, row)


@wp.func
def material_number(model: Model, row: int) -> int:
    """A row's place in the scene's materials."""
    if model.materials.shape[0] == 0:
        return model.only_material
    return load_material(model.materials, row)


@wp.func
def traits_of(model: Model, particles: Particles, row: int, particle: int, inverse_mass: float) -> Traits:
    """The compiler drops the loads of whichever traits a scene's functions do not read."""
    traits = Traits()
    if model.attributes.shape[0] > 0:
        traits.id = wp.int32(model.attributes[particle].label)
    traits.material = material_number(model, row)
    traits.mass = 1.0 / inverse_mass
    if particles.values.shape[0] > 0:
        numbers = numbers_in(load(particles.values, row))
        traits.temperature = numbers[0]
        traits.values = wp.vec3(numbers[1], numbers[2], numbers[3])
    return traits


class LawLoaders(NamedTuple):
    """Functions that load and store only the data that one law needs. A `Grain` is one particle, unpacked."""

    load_grain: wp.Function
    load_springs: wp.Function
    store_springs: wp.Function


@functools.cache
def law_loaders(law: DeviceLaw) -> LawLoaders:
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
        if wp.static(law.has_traits):
            grain.traits = traits_of(model, particles, row, int(grain.id), grain.inverse_mass)
        return grain

    @wp.func
    def load_springs(contact_list: ContactList, entry: wp.int64, has_history: bool, first: int = 0) -> Springs:
        """An entry's contact history from spring number `first` on, or zeros for a new contact."""
        springs = Springs()
        if has_history:
            for index in range(count):
                if index >= first:
                    springs[index] = load_spring(contact_list.springs, entry, index)
        return springs

    @wp.func
    def store_springs(contact_list: ContactList, entry: wp.int64, springs: Springs, first: int = 0) -> None:
        for index in range(count):
            if index >= first:
                store_spring(contact_list.springs, entry, index, springs[index])

    return LawLoaders(load_grain, load_springs, store_springs)
