"""A scene with its defaults worked out, and all that follows from it. The solver's parts read only this."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from warp_examples.core.checks import Step, checked, within
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.bonds import with_bonds
from warp_examples.dem.laws.conduction import with_flows
from warp_examples.dem.laws.custom.exchanges import device_exchanges
from warp_examples.dem.laws.law import PROXY, Contact, DeviceLaw, TimeSteps
from warp_examples.dem.scene.changes import Change, constants_after
from warp_examples.dem.scene.contents import SceneContents
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.time_step import DefaultStep, step_share_for_bodies, step_share_for_clumps, time_steps
from warp_examples.errors import InputError

_LEAST_PROXY = 0.05  # radii


class ResolvedScene(SceneContents):
    """The result of `Scene.resolved`. To the scene's contents it adds the time step, the laws and their reaches."""

    # Changes during the run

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

    # The time step

    @cached_property
    def time_steps(self) -> TimeSteps:
        speeds = [math.hypot(*source.velocity) for source in self.sources]
        speeds += [math.hypot(*stage.velocity) for wall in self.free_walls.values() for stage in wall.stages]
        if self.spheres:
            speeds.append(float(np.linalg.norm(self.spheres.velocity, axis=1).max()))
        fastest = max(speeds, default=0.0)
        clumps = self.clump_shapes[1:] if self.has_clumps else ()
        share = step_share_for_clumps(self.smallest_radius, self.spheres, clumps)
        if self.free_walls:
            share *= step_share_for_bodies(self.walls, self.kinds, self.first_bounds)
        all_steps = [time_steps(self.kinds, self.material_table, self.walls, self.bonds, share, fastest)]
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
    def frames(self) -> int | None:
        """The number of frames that cover `duration`."""
        if self.duration is None:
            return None
        return max(1, math.ceil(min(self.duration / (self.dt * self.steps_per_frame), 2**31 - 1) - 1e-6))

    @cached_property
    def count(self) -> int:
        """The number of spheres at the start, with those of the sources that fill at once."""
        given = self.particles.count if self.particles else 0
        if self.earlier:
            return self.whole.count if self.whole else given
        at_once = [step_at(source.start, self.dt) == 0 for source in self.sources]
        return given + sum(size.count * len(size.radii) for size in self.size_bins if at_once[size.source])

    # The laws, and the range of their forces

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

    @cached_property
    def overlap_limit(self) -> float:
        return self.contact.overlap_limit if self.max_overlap is None else self.max_overlap

    # How far contacts reach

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
