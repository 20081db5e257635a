"""The methods of `Solver` that read the particles as they are: snapshots, contacts, stresses, fields and points."""

import functools
from typing import Any, cast

import numpy as np
import warp as wp

from warp_examples.core.checks import Box, checks_arguments
from warp_examples.core.simulation import Reader, Simulation
from warp_examples.core.turns import Method, using
from warp_examples.dem.access.cell import part_in_cell
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.results import colours, summary
from warp_examples.dem.results.clumps import describe_clumps, with_bodies
from warp_examples.dem.results.contacts import describe_contacts, read_records
from warp_examples.dem.results.fields import CellSize, grid_fields
from warp_examples.dem.results.mixing import mixing_index
from warp_examples.dem.results.regions import porosity_in, stress_in, with_images
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.reports import NoMixingIndex, Report
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.domain.ranks import Ranks
from warp_examples.errors import InputError
from warp_examples.particles import export
from warp_examples.particles.columns import SPIN, VELOCITY


def collective(method: Method) -> Method:
    """Decorate a method to run on the solver's own device, and to raise any rank's error on all ranks."""

    @functools.wraps(method)
    def scoped(solver: "Measurable", *arguments: Any, **options: Any) -> Any:
        with solver._ranks.together(), using(solver.device):
            return method(solver, *arguments, **options)

    return cast(Method, scoped)


class Measurable(Simulation):
    _engine: Engine
    _resolved: ResolvedScene
    _ranks = Ranks()

    @classmethod
    def color_fields(cls) -> dict[str, str]:
        return dict(colours.FIELDS)

    @collective
    def snapshot(self, read: Reader = wp.array.numpy, everywhere: bool = True) -> dict[str, np.ndarray]:
        engine, particles = self._engine, self._engine.particles
        engine.recount()
        engine.launch_observe()
        engine.check(wait=True)
        stored = particles.download(read)
        rows = {name: stored[name] for name in ("position", *(column.name for column in self._resolved.extra_columns))}
        for column in (VELOCITY, SPIN) if engine.law.spins else (VELOCITY,):
            records = particles.read_live(getattr(particles.spare, column.record), read)
            rows[column.name] = records.view(column.dtype)[:, column.words].copy()
        if engine.cell:
            rows["position"], rows["velocity"] = engine.cell.shape().real(rows["position"], rows["velocity"])
        rows |= engine.attributes.download(read)
        if engine.bodies.is_used:
            grouping = engine.bodies.download(read)
            rows["clump"] = grouping.for_each_sphere(rows["id"][grouping.first_rows])
        return rows

    @collective
    def contacts(self, everywhere: bool = True) -> dict[str, np.ndarray]:
        """Every contact, with each pair once, as arrays on the host.

        `ids` and `rows` name both particles, by their ids and by their rows of a snapshot. Where the second is a wall
        they are −1, and `wall` is its place in `walls`; for a pair, `wall` is −1. `force` [N] acts on the first
        particle at `point` [m], `normal` points towards that particle, and `overlap` is in metres.
        Any bonds are included: `bonded` says which contacts they are, and each breaks when its `bond_load` is 1.
        `everywhere`, here and in `snapshot`, matters only on several ranks.
        """
        rows = self.snapshot()
        return describe_contacts(read_records(self._engine), rows, self._engine.law)

    def clumps(self) -> dict[str, np.ndarray]:
        """Every clump as one body, in the order of creation.

        A clump's spheres are the `rows` of a snapshot from the first number up to the second, and its `id` is the first
        sphere's. `position` [m] and `velocity` [m/s] are of its centre of mass, and `orientation` is a quaternion (x,
        y, z, w). Each clump also has its shape's `name`, its `spin` and `mass`, and the `radius` of a sphere as large.
        """
        if not self._engine.bodies.is_used:
            raise InputError("this scene has no clumps")
        return describe_clumps(self.snapshot(), self._grouping(), self.periodic)

    def _snapshot_with_bodies(self) -> dict[str, np.ndarray]:
        """Return a snapshot, with the data on clumps that `results/regions.py` needs."""
        rows = self.snapshot()
        return with_bodies(rows, self._grouping()) if self._engine.bodies.is_used else rows

    def _grouping(self) -> Grouping:
        return self._engine.bodies.download(wp.array.numpy)

    @checks_arguments
    def stress(self, box: Box) -> np.ndarray:
        """The mean stress [Pa] of the particles whose centres are in a box: 3 × 3, with compression positive.

        The box is [[x low, x high], [y low, y high], [z low, z high]].
        """
        rows = self._snapshot_with_bodies()
        if cell := self._engine.cell:  # The cell's own flow is no stress.
            rows["velocity"] = rows["velocity"] - cell.shape().cell_velocity_at(rows["position"])
        return stress_in(part_in_cell(self._engine, box), rows, self.contacts(), self.periodic)

    @checks_arguments
    def porosity(self, box: Box) -> float:
        """The fraction of a box that is not solid. A sphere that the box cuts counts by the part inside."""
        part, rows = part_in_cell(self._engine, box), self._snapshot_with_bodies()
        if cell := self._engine.cell:
            return porosity_in(part, with_images(rows, cell.shape()), [None] * 3)
        return porosity_in(part, rows, self.periodic)

    @collective
    @checks_arguments
    def fields(
        self, box: Box | None = None, cell: CellSize | None = None, read: Reader = wp.array.numpy
    ) -> dict[str, np.ndarray]:
        """Grids of `solid_fraction`, `velocity` [m/s], `stress` [Pa] and any `temperature` [K], indexed by x, y and z.

        The box, by default one around all particles, is filled with cells of about the size `cell` [m]. Their `origin`
        and `spacing` are returned too. Each cell has the `stress` and the `porosity` of its own box.
        """
        return grid_fields(self._engine, self.count, box, cell, read)

    @collective
    def _mixing_index(self, report: Report) -> float | NoMixingIndex:
        return mixing_index(self._engine, self.count, report.box, report.cell)

    def _stress_readings(self) -> np.ndarray:
        assert self._engine.cell is not None
        self._engine.finish()
        return self._engine.cell.stress_readings()

    def launch_positions(self, positions: wp.array) -> None:
        engine = self._engine
        # Particles that reach a fine mesh can overflow the list and pause the run at any time, so wait for the device.
        if self.count_changes or (engine.contacts.meshes.count and self.device.is_cuda):
            engine.recount()
        export.launch_positions(engine.particles, positions)
        if self.device.is_cuda:
            threads = min(len(positions), 1024)
            wp.launch(summary.blank_if_paused, threads, [engine.model, threads, positions])

    def launch_points(self, points: wp.array, values: wp.array, field: str, in_order: bool) -> None:
        if self.count_changes or self.device.is_cuda:
            self._engine.recount()
        colours.launch_points(self._engine, points, values, field, in_order)
