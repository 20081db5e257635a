"""The launches of one time step, in order."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import warp as wp

from warp_examples.core import launching
from warp_examples.core.structs import EmptyStruct
from warp_examples.dem.data.body_store import BodyStore
from warp_examples.dem.data.contact_list import block_threads_on
from warp_examples.dem.data.model import Model, Variant
from warp_examples.dem.engine import plans
from warp_examples.dem.laws.custom.forces import DeviceForces
from warp_examples.dem.meshes import mesh_search
from warp_examples.dem.neighbors import activation
from warp_examples.dem.neighbors.builder import ContactListBuilder
from warp_examples.dem.step import group_sums
from warp_examples.dem.step.clump_motion import make_body_kernel, make_sphere_kernel
from warp_examples.dem.step.integration import written_records
from warp_examples.dem.step.kernel import make_step_kernel
from warp_examples.dem.walls import body_motion
from warp_examples.dem.walls.bodies import WallBodies
from warp_examples.particles.columns import Particles
from warp_examples.stepping.fork import Fork

# A GPU starts a kernel only once it has started every block of earlier ones. So the kernel that moves a free mesh would
# wait for the end of the main kernel, unless some of that is held back to run beside it: this many rows for each of the
# GPU's multiprocessors, which take a little longer.
_HELD_BACK_ROWS = 3200


class LawArguments(NamedTuple):
    """The constants that kernels get for the contact law, for the bonds and for the user's forces."""

    pairs: Any
    walls: wp.array
    bonds: Any
    forces: Any


@dataclass
class Stepper:
    """Launches a step. With `observing`, the same launches measure the particles and do not move them."""

    variant: Variant
    model: Model
    contacts: ContactListBuilder
    bodies: BodyStore
    free_walls: WallBodies | None
    """None on ranks too, which must pool their loads before they move these."""
    forces: DeviceForces
    laws: LawArguments
    fork: Fork

    def __post_init__(self) -> None:
        device, contacts = self.model.gravity.device, self.contacts
        self._has_free_meshes = bool(self.free_walls and self.free_walls.has_meshes and contacts.meshes.count)
        self._held_back = 0
        """The main kernel's last blocks, which wait for the meshes' kernel. See `_HELD_BACK_ROWS`."""
        if self._has_free_meshes and device.is_cuda:
            blocks = _HELD_BACK_ROWS * device.sm_count >> contacts.contact_list.block_shift
            self._held_back, self._inner_fork = blocks * (2 * blocks <= contacts.blocks), Fork(device)

    def launch(
        self, k: int, source: Particles, target: Particles, observing: bool = False, may_reorder: bool = True
    ) -> None:
        """Launch step `k` of a batch, which reads one copy of the particles and writes the other.

        Some steps also reorder the work: they activate idle pairs, or refill the meshes' queues. A rank's `k` is always
        0, so it chooses those steps by `may_reorder`.
        """
        model, contacts, has_damping_groups = self.model, self.contacts, self.model.groups.keys is not None
        held_back = 0 if observing else self._held_back
        activates_first = has_damping_groups or held_back

        def activate_idle_pairs() -> None:
            # Every batch starts at k = 0, so idle pairs are checked at least every `STEPS_BETWEEN` steps.
            if model.contact_list.has_idle_pairs and may_reorder and k % activation.STEPS_BETWEEN == 0:
                launching.launch(activation.activate_pairs, contacts.tasks, [model, k, source, observing])

        def pairs_and_primitives() -> None:
            if not activates_first:
                activate_idle_pairs()
            self.launch_main_kernel(k, source, target, observing, range(contacts.blocks - held_back))

        def meshes(summing_groups: bool = False) -> None:
            inputs = [model, self.laws.walls, k, source, target, contacts.mesh_tasks, observing, summing_groups]
            kernel, tasks = plans.mesh_kernel(self.variant), contacts.mesh_tasks
            # The table of groups is filled with Warp's atomics, which on a CPU are safe only on one thread.
            contacts.cpu_threads.launch(kernel, tasks, inputs, alone=summing_groups, block_dim=mesh_search.BLOCK)
            if k == 0 and may_reorder and not summing_groups and source.records.device.is_cuda:
                contacts.launch_fill_queues()  # This is on the mesh kernel's stream, and so waits for it.

        def sum_groups() -> None:
            kernel = group_sums.make_summing_kernel(self.variant.law.is_hertzian, self.variant.has_solids)
            launching.launch(kernel, contacts.tasks, [model, k, source, observing])

        def move_walls(which: int) -> None:
            if self.free_walls and not observing:
                self.free_walls.launch_move(k, model.loads.walls, model.gravity, which)

        def meshes_and_their_bodies() -> None:
            meshes()
            if held_back:
                rest = partial(self.launch_main_kernel, k, source, target, blocks=range(contacts.blocks)[-held_back:])
                self._inner_fork.side_by_side(partial(move_walls, body_motion.CLEAR_MESHES), rest)
            elif self._has_free_meshes:
                move_walls(body_motion.CLEAR_MESHES)

        if activates_first:
            activate_idle_pairs()
        if has_damping_groups:  # Contacts that share their damping are summed before any force is computed.
            launching.launch(group_sums.clear_groups, len(model.groups.keys), [model, k, observing])
            if contacts.meshes.count and self.variant.has_clumps:
                self.fork.side_by_side(partial(meshes, summing_groups=True), sum_groups)
            else:
                sum_groups()
        if contacts.meshes.count:
            # The mesh kernel has few threads, each of them slow. Run alone, it would leave a GPU nearly idle.
            self.fork.side_by_side(meshes_and_their_bodies, pairs_and_primitives)
        else:
            pairs_and_primitives()
        if not self._has_free_meshes:
            move_walls(body_motion.ALL)
        elif self.free_walls and not self.free_walls.are_clear_meshes:
            move_walls(body_motion.THE_REST)
        if self.variant.has_clumps:
            inputs = [model, self.bodies.on_device, self.laws.forces, k, source, target, observing]
            launching.launch(make_body_kernel(self.forces, self.variant.law.flowing), source.records.shape[1], inputs)
            if not observing:
                inputs = [model, self.bodies.on_device, k, source, target]
                kernel = make_sphere_kernel(self.variant.has_sinks, written_records(self.variant.law))
                launching.launch(kernel, source.records.shape[1], inputs)

    def launch_main_kernel(
        self, k: int, source: Particles, target: Particles, observing: bool = False, blocks: range | None = None
    ) -> None:
        """Launch the kernel that sums the forces of pairs and primitive walls, and integrates the motion."""
        blocks = range(self.contacts.blocks) if blocks is None else blocks
        self.model.first_block = blocks.start
        kernel, laws = make_step_kernel(self.variant.observer if observing else self.variant), self.laws
        forces = EmptyStruct() if self.variant.has_clumps else laws.forces  # with clumps, the body kernel applies them
        inputs = [self.model, laws.pairs, laws.walls, laws.bonds, forces, k, source, target]
        self.contacts.parts.launch(kernel, len(blocks) * block_threads_on(source.records.device), inputs)
        self.model.first_block = 0
