"""A scene with its defaults worked out, and all that follows from it. The solver's parts read only this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from warp_examples.core.checks import Step, Vector, checked, within
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.bonds import Bonds, with_bonds
from warp_examples.dem.laws.conduction import with_flows
from warp_examples.dem.laws.custom.exchanges import Exchange, device_exchanges, with_inflows
from warp_examples.dem.laws.custom.forces import BodyForce, DeviceForces, Particle, device_forces
from warp_examples.dem.laws.custom.laws import UserLaw
from warp_examples.dem.laws.law import PROXY, Contact, DeviceLaw, TimeSteps
from warp_examples.dem.scene.cell import CellMotion
from warp_examples.dem.scene.changes import Change, constants_after
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import SPHERE, Clump
from warp_examples.dem.scene.heat import Heat, HeatTable
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.materials import Material, MaterialTable, Pair, material_numbers
from warp_examples.dem.scene.mesh import Mesh
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.primitives import Plane, Primitive
from warp_examples.dem.scene.reports import Report
from warp_examples.dem.scene.size_bins import SizeBin, size_bins_of
from warp_examples.dem.scene.sources import Sink, Source
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.dem.scene.time_step import DefaultStep, stiffening, time_steps
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError
from warp_examples.neighbors.sizes import SizeClass, size_classes
from warp_examples.particles.columns import (
    ID,
    INVERSE_MASS,
    RADIUS,
    SOLID_FRACTION,
    SPIN,
    TEMPERATURE,
    VELOCITY,
    Column,
    value_column,
)
from warp_examples.particles.space import Period

_LEAST_PROXY = 0.05  # radii
AnyWall = TypeVar("AnyWall", bound=Wall)


@dataclass(frozen=True)
class WholeScene:
    """What a rank knows of all the particles, when it has read only its own part of a state."""

    count: int
    bounds: np.ndarray
    kinds: Kinds
    has_frozen: bool


@dataclass(frozen=True)
class EarlierRun:
    """What a resumed scene takes over from the saved run, so that it keeps that run's units and ranges."""

    gravity: Vector
    """The gravity at the original start, which a program may since have changed."""
    origin: np.ndarray
    first_bounds: np.ndarray | None
    kinds: Kinds | None
    """The kinds of particle that set the run's ranges. Sinks may since have removed them."""
    clump_shapes: Sequence[Clump]
    extra_columns: Sequence[Column]
    whole: WholeScene | None


@dataclass(frozen=True, eq=False)
class ResolvedScene:
    """The result of `Scene.resolved`. The fields are that scene's, with its particles joined into one set."""

    particles: Spheres | Packing | None
    contact: Law
    walls: Sequence[Wall]
    gravity: Vector
    """The gravity at the original start, which says where up is. A `Checkpoint` has the present one."""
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
    until: str | None
    seed: int
    forces: Sequence[BodyForce]
    clumps: Sequence[Clump]
    bonds: Bonds | None
    max_overlap: float | None
    cell_motion: Sequence[CellMotion]
    heat: Heat | None
    values: Mapping[str, float]
    exchanges: Sequence[Exchange]
    changes: Sequence[Change]
    earlier: EarlierRun | None
    """The saved run that this scene resumes, or None."""

    @property
    def spheres(self) -> Spheres | None:
        """The particles, if they are given one by one."""
        return self.particles if isinstance(self.particles, Spheres) else None

    @property
    def whole(self) -> WholeScene | None:
        """The facts about all the particles, if `particles` are only one rank's part of a state; otherwise None."""
        return self.earlier.whole if self.earlier else None

    @cached_property
    def changed(self) -> list[tuple[Change, "ResolvedScene"]]:
        """The changes in the order of time, each with a scene that has the constants from then on, and no changes.

        The step, the reaches, the forces' range and the device's law allow for all of those scenes.
        """
        after = [
            (change, replace(self, changes=(), **fields)) for change, fields in constants_after(self, self.changes)
        ]
        for _change, scene in after:
            vars(scene)["kinds"] = self.kinds  # They share one copy, which can be large.
        return after

    def at_step(self, step: int) -> "ResolvedScene":
        """Return the scene whose constants hold at this step."""
        return [self, *(after for change, after in self.changed if step_at(change.start, self.dt) <= step)][-1]

    @cached_property
    def time_steps(self) -> TimeSteps:
        speeds = [math.hypot(*source.velocity) for source in self.sources]
        if self.spheres:
            speeds.append(float(np.linalg.norm(self.spheres.velocity, axis=1).max()))
        fastest = max(speeds, default=0.0)
        stiffer_by = stiffening(self.smallest_radius, self.spheres, self.clump_shapes[1:] if self.has_clumps else ())
        all_steps = [time_steps(self.kinds, self.material_table, self.walls, self.bonds, stiffer_by, fastest)]
        all_steps += [after.time_steps for _change, after in self.changed]
        if self.heat_table:
            all_steps.append(self.heat_table.time_steps(self.kinds, self.walls, self.bonds))
        return TimeSteps(*np.min(all_steps, axis=0).tolist())

    @cached_property
    def dt(self) -> float:
        """The step that the scene was given, or else the default [s]."""
        given = self.given_dt
        if isinstance(given, DefaultStep):
            if given.tuned and given.tuned[1] == self.time_steps.usual:
                return given.tuned[0]
        elif given is not None:
            return given
        if math.isinf(self.time_steps.usual):
            raise InputError(f"the {self.contact.name} law has no stiffness or damping to derive a step from; give dt")
        with within("the step that follows from the law and the particles"):
            return float(checked("dt", self.time_steps.usual, Step))

    @cached_property
    def count(self) -> int:
        """The number of spheres at the start, with those of the sources that fill at once."""
        given = self.particles.count if self.particles else 0
        if self.earlier:
            return self.whole.count if self.whole else given
        at_once = [step_at(source.start, self.dt) == 0 for source in self.sources]
        return given + sum(size.count * len(size.radii) for size in self.size_bins if at_once[size.source])

    @cached_property
    def extra_columns(self) -> list[Column]:
        """The columns beyond those of the motion. Any that flow come first."""
        flowing = [TEMPERATURE] if self.heat_table else []
        flowing += [value_column(name, number) for number, name in enumerate(self.values)]
        given = self.earlier.extra_columns if self.earlier else self.spheres.extra_columns if self.spheres else ()
        kept = [column for column in given if column.record != TEMPERATURE.record]
        return flowing + kept + ([SOLID_FRACTION] if self.reads_solid_fraction else [])

    @cached_property
    def reads_solid_fraction(self) -> bool:
        return any(SOLID_FRACTION.name in call.written.fields_read for call in (*self.forces, *self.exchanges))

    @cached_property
    def columns(self) -> list[Column]:
        """The columns that each particle carries, apart from its position."""
        return [ID, VELOCITY, RADIUS, *((SPIN, INVERSE_MASS) if self.contact.spins else ()), *self.extra_columns]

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
        if self.whole:
            return self.whole.bounds
        boxes = [source.region.bounds for source in self.sources]
        if self.particles:
            boxes.append(self.particles.bounds)
        if not boxes:
            assert self.earlier is not None  # its sinks have taken every particle
            boxes.append(self.earlier.origin[None])
        corners = np.concatenate(boxes)
        return np.array([corners.min(axis=0), corners.max(axis=0)])

    @cached_property
    def first_bounds(self) -> np.ndarray:
        """The `bounds` at the original start, so that a resumed run is drawn as an unbroken one is."""
        saved = self.earlier.first_bounds if self.earlier else None
        return self.bounds if saved is None else saved

    # Walls, sources and sinks

    def _walls_of(self, kind: type[AnyWall]) -> dict[int, AnyWall]:
        return {number: wall for number, wall in enumerate(self.walls) if isinstance(wall, kind)}

    @cached_property
    def meshes(self) -> dict[int, Mesh]:
        """The meshes, by their numbers among the walls. Every wall is a mesh or one of the `primitives`."""
        return self._walls_of(Mesh)

    @cached_property
    def primitives(self) -> dict[int, Primitive]:
        return self._walls_of(Primitive)  # type: ignore[type-abstract]

    @cached_property
    def planes(self) -> dict[int, Plane]:
        return self._walls_of(Plane)

    def wall_named(self, name: str) -> Wall:
        return self.walls[self.wall_names.index(name)]

    @cached_property
    def wall_names(self) -> list[str]:
        return [wall.name or f"{wall.shape} {number}" for number, wall in enumerate(self.walls, 1)]

    @cached_property
    def wall_reaches(self) -> list[float]:
        """The widest gap that counts as a contact with each wall [m]."""
        table, largest = self.material_table, self._largest_radii.items()
        reaches = [
            max(table.own(own).reach_against(table.against(own, wall), radius, wall.rigid) for own, radius in largest)
            for wall in self.walls
        ]
        return list(map(max, zip(reaches, *(after.wall_reaches for _change, after in self.changed), strict=True)))

    @cached_property
    def widest_wall_gap(self) -> float:
        """The greatest of `wall_reaches` [m]."""
        return max(self.wall_reaches, default=0.0)

    @cached_property
    def _widest_mesh_gap(self) -> float:
        return max((self.wall_reaches[number] for number in self.meshes), default=0.0)

    @cached_property
    def proxy_radius(self) -> float:
        """The radius of the ball that stands in for a centre on meshes, under a law with no spin [m]."""
        return max(self._widest_mesh_gap, _LEAST_PROXY * self.smallest_radius)

    @cached_property
    def mesh_reach(self) -> float:
        """The widest gap across which a triangle can matter to a particle [m]."""
        if self.contact.spins or not self.meshes:
            return self._widest_mesh_gap
        # In a corner, a centre is behind three faces at once.
        return 3 * self.proxy_radius + 2 * self.overlap_limit * self.largest_radius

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
                size_bins += size_bins_of(number, source, table, self.periodic, self.clumps)
        return size_bins

    @cached_property
    def largest_bins(self) -> dict[int, SizeBin]:
        """The largest size bin of each source that makes any particles, by the source's number."""
        return dict(sorted({size.source: size for size in reversed(self.size_bins) if size.count or size.rate}.items()))

    # Clumps and forces

    @cached_property
    def has_clumps(self) -> bool:
        was_saved_with_any = self.earlier and self.earlier.clump_shapes
        return bool(was_saved_with_any or self.grouping or any(source.clump for source in self.sources))

    @property
    def grouping(self) -> Grouping | None:
        """The rigid bodies that the given spheres form, or None if all are loose."""
        return self.spheres.grouping if self.spheres else None

    @cached_property
    def has_damping_groups(self) -> bool:
        """Whether several contacts can join the same two bodies. Another rank's part may hold frozen particles."""
        if self.whole:
            return self.whole.has_frozen
        return self.has_clumps or (self.particles is not None and bool(self.particles.frozen.any()))

    @cached_property
    def clump_shapes(self) -> list[Clump]:
        """Every shape that the run can hold. The first is `SPHERE`."""
        earlier = self.earlier.clump_shapes if self.earlier else ()
        return list(dict.fromkeys([SPHERE, *earlier, *self.clumps, *(self.grouping.shapes if self.grouping else ())]))

    @cached_property
    def device_forces(self) -> DeviceForces:
        forces = device_forces(self.forces)
        if any(exchange.subject is Particle for exchange in self.exchanges):
            return with_inflows(forces, device_exchanges(self.exchanges, Particle))
        return forces

    @cached_property
    def user_code(self) -> list[str]:
        """The name and the place of each function of the user's, for messages."""
        functions = [self.contact.written] if isinstance(self.contact, UserLaw) else []
        functions += [call.written for call in (*self.forces, *self.exchanges)]
        return [f"{function.name} ({function.place})" for function in functions]

    # The particles that a run can hold, and the laws between them

    @cached_property
    def material_table(self) -> MaterialTable:
        return MaterialTable(self.contact, self.materials, self.pairs)

    @cached_property
    def heat_table(self) -> HeatTable | None:
        return HeatTable.of(self.heat, self.material_table)

    @cached_property
    def particle_materials(self) -> np.ndarray:
        """The number of each given particle's material. A packing has one for all."""
        assert self.particles is not None
        with within("[particles]"):
            types = self.spheres.types if self.spheres else np.ones(1, int)
            return material_numbers(self.materials, types, self.particles.material)

    @cached_property
    def kinds(self) -> Kinds:
        if self.whole:
            return self.whole.kinds
        parts = [self.earlier.kinds] if self.earlier and self.earlier.kinds else []
        if given := self.particles:
            weight = np.broadcast_to(given.count / len(given.radius), given.radius.shape)
            mass = given.mass * self.grouping.volume_ratios if self.grouping else given.mass
            parts.append(Kinds(given.radius, mass, self.particle_materials, weight))
        parts += [size_bin.kinds(self.duration or 1.0) for size_bin in self.size_bins]
        return Kinds.joined(parts)

    @cached_property
    def size_classes(self) -> list[SizeClass]:
        return size_classes(self.kinds.radius, self.kinds.weight)

    @cached_property
    def smallest_radius(self) -> float:
        return float(self.kinds.radius.min())

    @cached_property
    def largest_radius(self) -> float:
        return float(self.kinds.radius.max())

    def laws_met(self) -> dict[int, set[Law]]:
        """Return, for each material that particles have, the law's values against every body that they can touch."""
        table, in_use = self.material_table, self.kinds.materials
        return {
            own: {table.between(own, other) for other in in_use} | {table.against(own, wall) for wall in self.walls}
            for own in in_use
        }

    @cached_property
    def device_law(self) -> DeviceLaw:
        scenes = [self, *(after for _change, after in self.changed)]
        first, *others = (law for scene in scenes for laws in scene.laws_met().values() for law in laws)
        law = replace(first.on_device(others), has_traits=bool(self.user_code))
        if self.meshes and not law.spins:
            return replace(law, springs=(PROXY,))
        law = with_bonds(law) if self.bonds else law
        if self.heat_table or self.values:
            users = device_exchanges(self.exchanges, Contact)
            return with_flows(law, users, self.heat_table is not None, len(self.values))
        return law

    @cached_property
    def _largest_radii(self) -> dict[int, float]:
        """The largest radius of each material that particles have, by the material's number [m]."""
        kinds = self.kinds
        return {own: float(kinds.radius[kinds.material == own].max()) for own in kinds.materials}

    @cached_property
    def contact_reach(self) -> float:
        """The widest gap between two particles that the law can count as a contact [m]."""
        table, largest = self.material_table, self._largest_radii
        reach = max(
            table.own(one).reach_against(table.between(one, other), 1 / (1 / largest[one] + 1 / largest[other]))
            for one in largest
            for other in largest
        )
        return max([reach, *(after.contact_reach for _change, after in self.changed)])

    @cached_property
    def reach(self) -> float:
        """The widest gap across which two particles can act, by the law or a bond [m]. Walls have `wall_reaches`.

        The contact list has every pair within this gap, and the law or the bond then decides whether each one acts.
        """
        if self.bonds is None:
            return self.contact_reach
        return max(self.contact_reach, self.bonds.reach(self.smallest_radius, self.largest_radius))

    def full_forces(self) -> np.ndarray:
        """Return, for each of `kinds`, the greatest `full_force` of any contact or bond that it can have [N]."""
        kinds, table = self.kinds, self.material_table
        forces = np.empty(len(kinds.radius))
        for material, laws in self.laws_met().items():
            rows = kinds.material == material
            own, radius, mass = table.own(material), kinds.radius[rows], kinds.mass[rows]
            forces[rows] = np.max([own.full_force(radius, mass, other) for other in laws], axis=0)
        for _change, after in self.changed:
            forces = np.maximum(forces, after.full_forces())
        return np.maximum(forces, self.bonds.full_force(kinds.radius)) if self.bonds else forces
