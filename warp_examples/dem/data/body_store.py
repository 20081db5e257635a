"""Owns the arrays of rigid bodies, and keeps them in step with the particles' ids and rows."""

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.reduce import scanner
from warp_examples.core.simulation import Reader
from warp_examples.dem.data.rigid_bodies import (
    MOST_IN_A_SMALL_CLUMP,
    NO_ROW,
    Bodies,
    Body,
    Turn,
    bodies_of,
    member_at,
    turn_on_host,
)
from warp_examples.dem.scene.clumps.grouping import Grouping
from warp_examples.dem.scene.clumps.shapes import first_members, unit_shape
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.particles.columns import Particles, id_of, inverse_mass_of, radius_of
from warp_examples.particles.records import load, vector_of
from warp_examples.particles.store import Common, ParticleStore, enlarged

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_PLAIN_FIELDS = ("velocity", "momentum", "inverse_mass", "radius")  # A `Body` and a `Grouping` hold these alike.
# In radii of its largest sphere, from its centre. The spheres of two such clumps that touch are under 60 radii apart.
# They cannot then be taken for neighbours, although the low bits of positions repeat after 64.
_LONGEST_SMALL_CLUMP = 15


def has_only_small_clumps(scene: ResolvedScene) -> bool:
    """Whether there are clumps, all so small that a step can try each sphere of one against each of another."""
    return scene.has_clumps and all(
        len(unit.radii) <= MOST_IN_A_SMALL_CLUMP and unit.extent <= _LONGEST_SMALL_CLUMP * unit.radii.max()
        for unit in map(unit_shape, scene.clump_shapes)
    )


@wp.kernel
def enter_loose_spheres(particles: Particles, bodies: Bodies) -> None:
    """Make each sphere a body of its own. Before the first sort rows equal ids, and shape 0 is the plain sphere."""
    row = wp.tid()
    spin = load(particles.spin, row)
    body = Body()
    body.orientation = wp.quat_identity()
    body.velocity = vector_of(load(particles.velocity, row))
    body.momentum = 0.4 * vector_of(spin)
    body.inverse_mass = inverse_mass_of(spin)
    body.radius = radius_of(load(particles.position, row))
    bodies.states[row] = body
    bodies.member_of[row] = 0


@wp.kernel
def note_rows(common: Common, particles: Particles, bodies: Bodies, body_in_row: wp.array[wp.int32]) -> None:
    """Fill `row_of` and `body_in_row`, and mark each body's first sphere in `bodies_so_far`, for a scan."""
    row = wp.tid()
    bodies.bodies_so_far[row] = 0
    if row < common.live[0]:
        particle = int(id_of(load(particles.velocity, row)))
        bodies.row_of[particle] = row
        member = member_at(bodies, particle)
        body_in_row[row] = wp.where(member.count == 1, ~particle, particle - member.place)
        bodies.bodies_so_far[row] = wp.where(member.place == 0, 1, 0)


@wp.kernel
def note_firsts_and_siblings(
    common: Common, particles: Particles, bodies: Bodies, siblings: wp.array[wp.vec4i]
) -> None:
    row = wp.tid()
    if row >= common.live[0]:
        return
    particle = int(id_of(load(particles.velocity, row)))
    member = member_at(bodies, particle)
    if member.place == 0:
        bodies.firsts[bodies.bodies_so_far[row] - 1] = particle
    if siblings.shape[0] > 0:
        rows = wp.vec4i(NO_ROW)
        for ahead in range(1, MOST_IN_A_SMALL_CLUMP):
            if ahead < member.count:
                rows[ahead - 1] = bodies.row_of[particle - member.place + (member.place + ahead) % member.count]
        siblings[row] = rows


@wp.kernel
def compact_bodies(
    common: Common, bodies: Bodies, new_ids: wp.array[wp.int32], members: wp.array[wp.int32], states: wp.array[Body]
) -> None:
    """Copy the bodies that remain to their new ids. `new_ids` is `Removal.new_ids`, of `insertion/removal.py`."""
    particle = wp.tid()
    if particle < common.live[0] and new_ids[particle + 1] > new_ids[particle]:
        members[new_ids[particle]] = bodies.member_of[particle]
        states[new_ids[particle]] = bodies.states[particle]


@wp.kernel
def add_to_velocities(bodies: Bodies, change: wp.vec3) -> None:
    particle = wp.tid()
    if member_at(bodies, particle).place == 0 and bodies.states[particle].inverse_mass > 0.0:
        bodies.states[particle].velocity += change


class BodyStore:
    """In a scene without clumps, the arrays are empty and nothing is launched."""

    def __init__(self, scene: ResolvedScene, particles: ParticleStore) -> None:
        self._shapes, self._particles = scene.clump_shapes, particles
        self.is_used, self._has_sinks = scene.has_clumps, bool(scene.sinks)
        self.on_device = bodies_of(self._shapes, particles.device)
        self.body_in_row = wp.empty(0, wp.int32, device=particles.device)
        """By row, the id of the first sphere of its body. A loose sphere has `~id`, which is negative."""
        self._are_small = has_only_small_clumps(scene)
        self.siblings = wp.empty(0, wp.vec4i, device=particles.device)
        """By row, the rows of its body's other spheres, and then `NO_ROW`. It is empty unless all clumps are small."""
        self.follow_capacity()

    @staticmethod
    def footprint(scene: ResolvedScene, capacity: int) -> int:
        state_bytes = wp.types.type_size_in_bytes(Body)
        other_bytes = wp.types.type_size_in_bytes(Turn) + 4 * (5 + MOST_IN_A_SMALL_CLUMP * has_only_small_clumps(scene))
        return capacity * (state_bytes * (2 if scene.sinks else 1) + other_bytes) if scene.has_clumps else 0

    def follow_capacity(self) -> None:
        """Grow the arrays to the particle store's capacity."""
        if not self.is_used:
            return
        bodies, capacity = self.on_device, self._particles.capacity
        for name in ("bodies_so_far", "firsts", "member_of", "row_of", "states", "turns"):
            setattr(bodies, name, enlarged(getattr(bodies, name), capacity))
        self._count_bodies = scanner(bodies.bodies_so_far)
        self.body_in_row = enlarged(self.body_in_row, capacity)
        self.siblings = enlarged(self.siblings, capacity if self._are_small else 0)
        self._kept_states = wp.empty(capacity if self._has_sinks else 0, Body, device=self._particles.device)

    def upload(self, grouping: Grouping | None, chosen: np.ndarray | slice = slice(None)) -> None:
        """Put the `chosen` spheres' bodies on the device. Without a `grouping`, each particle there becomes a body."""
        if grouping is None:
            if self.is_used:
                launching.launch(enter_loose_spheres, self._particles.count, [self._particles.current, self.on_device])
            return
        members = grouping.members_among(self._shapes).astype(np.int32)
        states: np.ndarray = np.zeros(len(members), Body.numpy_dtype())  # type: ignore[attr-defined]
        for name in _PLAIN_FIELDS:
            states[name][grouping.first_rows] = getattr(grouping, name)
        turn_on_host(states, grouping.first_rows, grouping.orientation)
        members, states = members[chosen], states[chosen]
        self.on_device.member_of[: len(members)].assign(members)
        self.on_device.states[: len(members)].assign(states)

    def download(self, read: Reader) -> Grouping:
        members, firsts = self._particles.read_live(self.on_device.member_of, read), first_members(self._shapes)
        is_first = np.isin(members, firsts)
        states = self._particles.read_live(self.on_device.states, read)[is_first]
        arrays = {name: states[name].copy() for name in _PLAIN_FIELDS}
        arrays["orientation"] = states["orientation"].astype(float) + states["orientation_low"]
        return Grouping.of(self._shapes, arrays | {"kind": np.searchsorted(firsts, members[is_first])})

    def launch_after_sort(self) -> None:
        inputs = [self._particles.on_device, self._particles.current, self.on_device]
        if self.is_used:
            launching.launch(note_rows, self._particles.capacity, [*inputs, self.body_in_row])
            self._count_bodies()
            launching.launch(note_firsts_and_siblings, self._particles.capacity, [*inputs, self.siblings])

    def launch_compact(self, new_ids: wp.array) -> None:
        """Close the gaps that sinks have left. `body_in_row` is scratch memory, since the next sort refills it."""
        if self.is_used:
            inputs = [self._particles.on_device, self.on_device, new_ids, self.body_in_row, self._kept_states]
            launching.launch(compact_bodies, self._particles.capacity, inputs)
            launching.copy(self.on_device.member_of, self.body_in_row)
            launching.copy(self.on_device.states, self._kept_states)

    def launch_add_to_velocities(self, change: wp.vec3) -> None:
        if self.is_used:
            launching.launch(
                add_to_velocities, self._particles.count, [self.on_device, change], device=self._particles.device
            )
