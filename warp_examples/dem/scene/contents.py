"""What a scene holds: its particles, walls, sources and materials, with their names, bounds and kinds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from warp_examples.core.checks import Vector, within
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.laws.custom.exchanges import Exchange, device_exchanges, with_inflows
from warp_examples.dem.laws.custom.forces import BodyForce, DeviceForces, Particle, device_forces
from warp_examples.dem.laws.custom.functions import UserFunction
from warp_examples.dem.laws.custom.laws import UserLaw
from warp_examples.dem.scene.cell import CellMotion
from warp_examples.dem.scene.changes import Change
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import SPHERE, Clump
from warp_examples.dem.scene.earlier_run import EarlierRun, WholeScene
from warp_examples.dem.scene.heat import Heat, HeatTable
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.materials import Material, MaterialTable, Pair, material_numbers
from warp_examples.dem.scene.mesh import Mesh
from warp_examples.dem.scene.primitives import Plane, Primitive
from warp_examples.dem.scene.reports import Report
from warp_examples.dem.scene.size_bins import SizeBin, size_bins_of
from warp_examples.dem.scene.sources import Sink, Source
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.dem.scene.walls import Wall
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

AnyWall = TypeVar("AnyWall", bound=Wall)


@dataclass(frozen=True, eq=False)
class SceneContents:
    """The fields are those of a `Scene`, with its particles joined into one set."""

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

    @cached_property
    def free_walls(self) -> dict[int, Wall]:
        """The walls that are bodies."""
        return {number: wall for number, wall in enumerate(self.walls) if wall.body}

    def wall_named(self, name: str) -> Wall:
        return self.walls[self.wall_names.index(name)]

    @cached_property
    def wall_names(self) -> list[str]:
        return [wall.name or f"{wall.shape} {number}" for number, wall in enumerate(self.walls, 1)]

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
    def user_functions(self) -> list[UserFunction]:
        functions = [self.contact.written] if isinstance(self.contact, UserLaw) else []
        return functions + [call.written for call in (*self.forces, *self.exchanges)]

    @property
    def user_code(self) -> list[str]:
        """The name and the place of each function of the user's, for messages."""
        return [f"{function.name} ({function.place})" for function in self.user_functions]

    # The particles that a run can hold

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
