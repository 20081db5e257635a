"""The launches of one time step, in order."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import warp as wp

from warp_examples.core.structs import EmptyStruct
from warp_examples.dem.data.body_store import BodyStore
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

    def launch(
        self, k: int, source: Particles, target: Particles, observing: bool = False, may_reorder: bool = True
    ) -> None:
        """Launch step `k` of a batch, which reads one copy of the particles and writes the other.

        Some steps also reorder the work: they activate idle pairs, or refill the meshes' queues. A rank's `k` is always
        0, so it chooses those steps by `may_reorder`.
        """
        model, contacts, has_damping_groups = self.model, self.contacts, self.model.groups.keys is not None
        has_free_meshes = self.free_walls is not None and self.free_walls.has_meshes and contacts.meshes.count > 0

        def activate_idle_pairs() -> None:
            # Every batch starts at k = 0, so idle pairs are checked at least every `STEPS_BETWEEN` steps.
            if model.contact_list.has_idle_pairs and may_reorder and k % activation.STEPS_BETWEEN == 0:
                wp.launch(activation.activate_pairs, contacts.tasks, [model, k, source, observing])

        def pairs_and_primitives() -> None:
            if not has_damping_groups:
                activate_idle_pairs()
            self.launch_main_kernel(k, source, target, observing)

        def meshes(summing_groups: bool = False) -> None:
            inputs = [model, self.laws.walls, k, source, target, contacts.mesh_tasks, observing, summing_groups]
            kernel, tasks = plans.mesh_kernel(self.variant), contacts.mesh_tasks
            # The table of groups is filled with Warp's atomics, which on a CPU are safe only on one thread.
            contacts.cpu_threads.launch(kernel, tasks, inputs, alone=summing_groups, block_dim=mesh_search.BLOCK)
            if k == 0 and may_reorder and not summing_groups and source.records.device.is_cuda:
                contacts.launch_fill_queues()  # This is on the mesh kernel's stream, and so waits for it.

        def sum_groups() -> None:
            kernel = group_sums.make_summing_kernel(self.variant.law.is_hertzian, self.variant.has_solids)
            wp.launch(kernel, contacts.tasks, [model, k, source, observing])

        def move_walls(which: int) -> None:
            if self.free_walls and not observing:
                self.free_walls.launch_move(k, model.loads.walls, model.gravity, which)

        def meshes_and_their_bodies() -> None:
            meshes()
            if has_free_meshes:
                move_walls(body_motion.CLEAR_MESHES)

        if has_damping_groups:  # Contacts that share their damping are summed before any force is computed.
            activate_idle_pairs()
            wp.launch(group_sums.clear_groups, len(model.groups.keys), [model, k, observing])
            if contacts.meshes.count and self.variant.has_clumps:
                self.fork.side_by_side(partial(meshes, summing_groups=True), sum_groups)
            else:
                sum_groups()
        if contacts.meshes.count:
            # The mesh kernel has few threads, each of them slow. Run alone, it would leave a GPU nearly idle.
            self.fork.side_by_side(meshes_and_their_bodies, pairs_and_primitives)
        else:
            pairs_and_primitives()
        move_walls(body_motion.THE_REST if has_free_meshes else body_motion.ALL)
        if self.variant.has_clumps:
            inputs = [model, self.bodies.on_device, self.laws.forces, k, source, target, observing]
            wp.launch(make_body_kernel(self.forces, self.variant.law.flowing), source.records.shape[1], inputs)
            if not observing:
                inputs = [model, self.bodies.on_device, k, source, target]
                kernel = make_sphere_kernel(self.variant.has_sinks, written_records(self.variant.law))
                wp.launch(kernel, source.records.shape[1], inputs)

    def launch_main_kernel(self, k: int, source: Particles, target: Particles, observing: bool = False) -> None:
        """Launch the kernel that sums the forces of pairs and primitive walls, and integrates the motion."""
        kernel, laws = make_step_kernel(self.variant.observer if observing else self.variant), self.laws
        forces = EmptyStruct() if self.variant.has_clumps else laws.forces  # with clumps, the body kernel applies them
        inputs = [self.model, laws.pairs, laws.walls, laws.bonds, forces, k, source, target]
        self.contacts.parts.launch(kernel, self.contacts.tasks, inputs)
