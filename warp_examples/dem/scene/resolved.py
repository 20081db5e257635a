"""A scene with its defaults worked out, and all that follows from it. The solver's parts read only this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from warp_examples.core.checks import Vector, within
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.bonds import Bonds, with_bonds
from warp_examples.dem.laws.custom.forces import BodyForce, DeviceForces, device_forces
from warp_examples.dem.laws.custom.laws import UserLaw
from warp_examples.dem.laws.law import PROXY, DeviceLaw, TimeSteps
from warp_examples.dem.scene.clumps.shapes import SPHERE, Clump, unit_shape
from warp_examples.dem.scene.existing_bonds import ExistingBonds
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.materials import Material, MaterialTable, Pair, material_numbers
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.reports import Report
from warp_examples.dem.scene.resumption import Resumption
from warp_examples.dem.scene.size_bins import SizeBin, size_bins_of
from warp_examples.dem.scene.sources import Sink, Source
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.dem.scene.time_step import chosen_step, time_steps
from warp_examples.dem.scene.walls import Mesh, Wall
from warp_examples.neighbors.sizes import SizeClass, size_classes
from warp_examples.particles.space import Period

_LEAST_PROXY = 0.05  # radii


@dataclass(frozen=True, eq=False)
class ResolvedScene:
    """`Scene.resolved` makes it. The fields are that scene's, with its particles joined into one set."""

    particles: Spheres | Packing | None
    contact: Law
    walls: Sequence[Wall]
    present_gravity: Vector
    given_dt: float | None
    steps_per_frame: int
    periodic: Sequence[Period]
    outlet: float | None
    materials: Sequence[Material]
    pairs: Sequence[Pair]
    sources: Sequence[Source]
    sinks: Sequence[Sink]
    reports: Sequence[Report]
    duration: float | None
    seed: int
    forces: Sequence[BodyForce]
    clumps: Sequence[Clump]
    bonds: Bonds | None
    max_overlap: float | None
    resumption: Resumption | None

    @cached_property
    def time_steps(self) -> TimeSteps:
        return time_steps(self)

    @cached_property
    def dt(self) -> float:
        return chosen_step(self)

    @cached_property
    def gravity(self) -> Vector:
        """That of the original start, which says where up is. A program may since have set `present_gravity`."""
        return self.resumption.first_gravity if self.resumption else self.present_gravity

    @cached_property
    def existing_bonds(self) -> ExistingBonds | None:
        """Those that the particles of a new run bring with them. A resumed run has them among its saved contacts."""
        return self.particles.bonds if isinstance(self.particles, Spheres) and not self.resumption else None

    @cached_property
    def saved_contacts(self) -> Mapping[str, np.ndarray] | None:
        """The contacts that have a history at the start, as `contacts/saved.py` describes them."""
        if self.resumption and self.device_law.springs:
            return self.resumption.arrays
        return self.existing_bonds.contacts if self.existing_bonds else None

    @cached_property
    def count(self) -> int:
        """Spheres at the start, with those of the sources that fill at once."""
        given = self.particles.count if self.particles else 0
        if self.resumption:
            return self.resumption.share.count if self.resumption.share else given
        at_once = [step_at(source.start, self.dt) == 0 for source in self.sources]
        return given + sum(
            size_bin.count * len(size_bin.radii) for size_bin in self.size_bins if at_once[size_bin.source]
        )

    @cached_property
    def frames(self) -> int | None:
        """The number of frames that cover `duration`."""
        if self.duration is None:
            return None
        return max(1, math.ceil(min(self.duration / (self.dt * self.steps_per_frame), 2**31 - 1) - 1e-6))

    @cached_property
    def overlap_limit(self) -> float:
        return self.contact.overlap_limit if self.max_overlap is None else self.max_overlap

    @cached_property
    def up(self) -> np.ndarray:
        gravity = np.array(self.gravity)
        return -gravity / np.linalg.norm(gravity) if gravity.any() else np.array([0.0, 0.0, 1.0])

    @cached_property
    def bounds(self) -> np.ndarray:
        """The low and the high corner of where particles start or come in [m]."""
        if self.resumption and self.resumption.share:
            return self.resumption.share.bounds
        boxes = [source.region.bounds for source in self.sources]
        if self.particles:
            boxes.append(self.particles.bounds)
        if not boxes:
            assert self.resumption is not None  # its sinks have taken every particle
            boxes.append(self.resumption.origin[None])
        corners = np.concatenate(boxes)
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    @cached_property
    def first_bounds(self) -> np.ndarray:
        """The `bounds` at the original start, so that a resumed run is drawn as an unbroken one is."""
        saved = self.resumption.first_bounds if self.resumption else None
        return self.bounds if saved is None else saved

    # Walls, sources and sinks

    @cached_property
    def wall_names(self) -> list[str]:
        return [wall.name or f"{wall.shape} {number}" for number, wall in enumerate(self.walls, 1)]

    @cached_property
    def wall_reaches(self) -> list[float]:
        """The widest gap that counts as a contact with each [m]."""
        table, largest = self.material_table, self._largest_radii
        return [
            max(
                table.own(own).reach_against(table.against(own, wall), radius, wall.rigid)
                for own, radius in largest.items()
            )
            for wall in self.walls
        ]

    @cached_property
    def widest_wall_gap(self) -> float:
        """The greatest of `wall_reaches` [m]."""
        return max(self.wall_reaches, default=0.0)

    @cached_property
    def _widest_mesh_gap(self) -> float:
        reaches = zip(self.walls, self.wall_reaches, strict=True)
        return max((reach for wall, reach in reaches if isinstance(wall, Mesh)), default=0.0)

    @cached_property
    def proxy_radius(self) -> float:
        """Of the ball that stands in for a centre on meshes, under a law with no spin [m]."""
        return max(self._widest_mesh_gap, _LEAST_PROXY * float(self.kinds.radius.min()))

    @cached_property
    def mesh_reach(self) -> float:
        """The widest gap across which a triangle can matter to a particle [m]."""
        if self.contact.spins or not self.has_meshes:
            return self._widest_mesh_gap
        # In a corner, a centre is behind three faces at once.
        return 3 * self.proxy_radius + 2 * self.overlap_limit * float(self.kinds.radius.max())

    @cached_property
    def has_meshes(self) -> bool:
        return any(isinstance(wall, Mesh) for wall in self.walls)

    @cached_property
    def source_names(self) -> list[str]:
        return [source.name or f"source {number}" for number, source in enumerate(self.sources, 1)]

    @cached_property
    def sink_names(self) -> list[str]:
        return [sink.name or f"sink {number}" for number, sink in enumerate(self.sinks, 1)]

    @cached_property
    def count_changes(self) -> bool:
        """Whether particles may enter or leave."""
        return bool(self.sources or self.sinks)

    @cached_property
    def size_bins(self) -> list[SizeBin]:
        table, size_bins = self.material_table, []
        for number, (name, source) in enumerate(zip(self.source_names, self.sources, strict=True)):
            with within(f"[[source]] {name!r}"):
                size_bins += size_bins_of(number, source, self.materials, table, self.periodic, self.clumps)
        return size_bins

    # Clumps and forces

    @cached_property
    def has_clumps(self) -> bool:
        was_saved_with_any = bool(self.resumption and self.resumption.clump_shapes)
        is_given_any = isinstance(self.particles, Spheres) and self.particles.grouping is not None
        return was_saved_with_any or is_given_any or any(source.clump for source in self.sources)

    @cached_property
    def has_groups(self) -> bool:
        """Whether several contacts can join the same two bodies. Another rank's share may hold frozen particles."""
        if self.resumption and self.resumption.share:
            return self.resumption.share.has_frozen
        return self.has_clumps or (self.particles is not None and bool(self.particles.frozen.any()))

    @cached_property
    def clump_shapes(self) -> list[Clump]:
        """All that a run can hold, from `SPHERE` on."""
        given = self.particles.grouping if isinstance(self.particles, Spheres) else None
        earlier = self.resumption.clump_shapes if self.resumption else ()
        return list(dict.fromkeys([SPHERE, *earlier, *self.clumps, *(given.shapes if given else ())]))

    @cached_property
    def device_forces(self) -> DeviceForces:
        return device_forces(self.forces)

    @cached_property
    def user_code(self) -> list[str]:
        """The name and the place of each function of the user's, for messages."""
        functions = [self.contact.written] if isinstance(self.contact, UserLaw) else []
        functions += [force.written for force in self.forces]
        return [f"{function.name} ({function.place})" for function in functions]

    # The particles that a run can hold, and the laws between them

    @cached_property
    def material_table(self) -> MaterialTable:
        return MaterialTable(self.contact, self.materials, self.pairs)

    @cached_property
    def particle_materials(self) -> np.ndarray:
        """The number of each given particle's material. A packing has one for all."""
        assert self.particles is not None
        with within("[particles]"):
            types = self.particles.types if isinstance(self.particles, Spheres) else np.ones(1, int)
            return material_numbers(self.materials, types, self.particles.material)

    @cached_property
    def kinds(self) -> Kinds:
        if self.resumption and self.resumption.share:
            return self.resumption.share.kinds
        parts = []
        if self.resumption and self.resumption.earlier_kinds:
            parts.append(self.resumption.earlier_kinds)
        if given := self.particles:
            weight = np.broadcast_to(given.count / len(given.radius), given.radius.shape)
            mass = (
                given.mass * given.grouping.volume_ratios
                if isinstance(given, Spheres) and given.grouping
                else given.mass
            )
            parts.append(Kinds(given.radius, mass, self.particle_materials, weight))
        for size_bin in self.size_bins:
            expected = size_bin.count + size_bin.rate * (self.duration or 1.0)
            unit, members = unit_shape(size_bin.shape), len(size_bin.radii)
            mass = size_bin.mass * unit.mass_shares * unit.volume_ratio
            parts.append(Kinds(size_bin.radii, mass, np.full(members, size_bin.material), np.full(members, expected)))
        return Kinds.joined(parts)

    @cached_property
    def size_classes(self) -> list[SizeClass]:
        kinds = self.kinds
        return size_classes(kinds.radius, kinds.weight)

    def laws_met(self) -> dict[int, set[Law]]:
        """For each material that particles have, the law's values against all that they can touch."""
        table, in_use = self.material_table, self.kinds.materials
        return {
            own: {table.between(own, other) for other in in_use} | {table.against(own, wall) for wall in self.walls}
            for own in in_use
        }

    @cached_property
    def device_law(self) -> DeviceLaw:
        first, *others = (law for laws in self.laws_met().values() for law in laws)
        law = first.on_device(others)
        if self.has_meshes and not law.spins:
            return replace(law, springs=(PROXY,))
        return with_bonds(law) if self.bonds else law

    @cached_property
    def _largest_radii(self) -> dict[int, float]:
        """By material, for those that particles have [m]."""
        kinds = self.kinds
        return {own: float(kinds.radius[kinds.material == own].max()) for own in kinds.materials}

    @cached_property
    def contact_reach(self) -> float:
        """The widest gap between two particles that the law can count as a contact [m]."""
        table, largest = self.material_table, self._largest_radii
        return max(
            table.own(one).reach_against(table.between(one, other), 1 / (1 / largest[one] + 1 / largest[other]))
            for one in largest
            for other in largest
        )

    @cached_property
    def reach(self) -> float:
        """The widest gap across which two particles can act on each other, by the law or by a bond [m].

        The list has every pair within this, and the law or the bond then decides for each. Walls have `wall_reaches`.
        """
        if self.bonds is None:
            return self.contact_reach
        radius = self.kinds.radius
        return max(self.contact_reach, self.bonds.reach(float(radius.min()), float(radius.max())))

    def full_forces(self) -> np.ndarray:
        """For each of `kinds`, the law's `full_force` against whatever gives the most [N]."""
        kinds, table = self.kinds, self.material_table
        forces = np.empty(len(kinds.radius))
        for material, laws in self.laws_met().items():
            rows = kinds.material == material
            own, radius, mass = table.own(material), kinds.radius[rows], kinds.mass[rows]
            forces[rows] = np.max([own.full_force(radius, mass, other) for other in laws], axis=0)
        return np.maximum(forces, self.bonds.full_force(kinds.radius)) if self.bonds else forces
