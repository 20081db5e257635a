"""The launches of one time step, in order."""

from collections.abc import Callable
from contextlib import AbstractContextManager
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
from warp_examples.domain.border import Border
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


class Pass(NamedTuple):
    """Step `k` of a batch, or with `observing` a measuring pass."""

    k: int
    source: Particles
    target: Particles
    observing: bool = False
    may_reorder: bool = True
    """Whether a step with a suitable `k` activates idle pairs, and refills the meshes' queues."""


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

    def launch(self, k: int, source: Particles, target: Particles, observing: bool = False) -> None:
        """Launch step `k` of a batch, which reads one copy of the particles and writes the other."""
        self.launch_whole(Pass(k, source, target, observing))

    def launch_whole(self, step: Pass) -> None:
        blocks, held_back = range(self.contacts.blocks), 0 if step.observing else self._held_back
        activates_first = self.model.groups.keys is not None or held_back

        def pairs_and_primitives() -> None:
            if not activates_first:
                self._launch_activation(step)
            self._launch_main_kernel(step, blocks[: len(blocks) - held_back])

        def meshes_and_their_bodies() -> None:
            self._launch_meshes(step)
            move_meshes = partial(self._launch_move_walls, step, body_motion.CLEAR_MESHES)
            if held_back:
                self._inner_fork.side_by_side(move_meshes, partial(self._launch_main_kernel, step, blocks[-held_back:]))
            elif self._has_free_meshes:
                move_meshes()

        if activates_first:
            self._launch_activation(step)
        self._launch_group_sums(step)
        if self.contacts.meshes.count:
            # The mesh kernel has few threads, each of them slow. Run alone, it would leave a GPU nearly idle.
            self.fork.side_by_side(meshes_and_their_bodies, pairs_and_primitives)
        else:
            pairs_and_primitives()
        if not self._has_free_meshes:
            self._launch_move_walls(step, body_motion.ALL)
        elif self.free_walls and not self.free_walls.are_clear_meshes:
            self._launch_move_walls(step, body_motion.THE_REST)
        if self.variant.has_clumps:
            self._launch_move_clumps(step)

    def launch_border_first(
        self,
        step: Pass,
        blocks: Border,
        urgent_forks: tuple[Fork, Fork],
        send: launching.Launches,
        timing_interior: Callable[[], AbstractContextManager[None]],
    ) -> None:
        """Launch a rank's step, which has no clumps to move, so that it sends its border beside its interior's work."""

        def interior() -> None:
            with timing_interior():
                self._launch_main_kernel(step, range(self.contacts.blocks), is_border=blocks.is_border)

        def border() -> None:
            self._launch_main_kernel(step, range(blocks.launch_size), border_blocks=blocks.listed)

        def border_and_meshes() -> None:
            if self.contacts.meshes.count:  # Either of these two may be the one that moves a particle of the border.
                urgent_forks[1].side_by_side(partial(self._launch_meshes, step), border)
            else:
                border()
            send()

        self._launch_activation(step)
        self._launch_group_sums(step)
        urgent_forks[0].side_by_side(interior, border_and_meshes)

    def _launch_activation(self, step: Pass) -> None:
        # Every batch starts at k = 0, so idle pairs are checked at least every `STEPS_BETWEEN` steps.
        if self.model.contact_list.has_idle_pairs and step.may_reorder and step.k % activation.STEPS_BETWEEN == 0:
            inputs = [self.model, step.k, step.source, step.observing]
            launching.launch(activation.activate_pairs, self.contacts.tasks, inputs)

    def _launch_group_sums(self, step: Pass) -> None:
        """Sum the contacts that share their damping, if any do. That comes before any force is computed."""
        model, variant = self.model, self.variant
        if model.groups.keys is None:
            return
        launching.launch(group_sums.clear_groups, len(model.groups.keys), [model, step.k, step.observing])
        kernel = group_sums.make_summing_kernel(variant.law.is_hertzian, variant.has_solids)
        sum_groups = partial(
            launching.launch, kernel, self.contacts.tasks, [model, step.k, step.source, step.observing]
        )
        if self.contacts.meshes.count and variant.has_clumps:
            self.fork.side_by_side(partial(self._launch_meshes, step, summing_groups=True), sum_groups)
        else:
            sum_groups()

    def _launch_meshes(self, step: Pass, summing_groups: bool = False) -> None:
        contacts, kernel, tasks = self.contacts, plans.mesh_kernel(self.variant), self.contacts.mesh_tasks
        inputs = [self.model, self.laws.walls, step.k, step.source, step.target, tasks, step.observing, summing_groups]
        # The table of groups is filled with Warp's atomics, which on a CPU are safe only on one thread.
        contacts.cpu_threads.launch(kernel, tasks, inputs, alone=summing_groups, block_dim=mesh_search.BLOCK)
        if step.k == 0 and step.may_reorder and not summing_groups and step.source.records.device.is_cuda:
            contacts.launch_fill_queues()  # This is on the mesh kernel's stream, and so waits for it.

    def _launch_move_walls(self, step: Pass, which: int) -> None:
        if self.free_walls and not step.observing:
            self.free_walls.launch_move(step.k, self.model.loads.walls, self.model.gravity, which)

    def _launch_move_clumps(self, step: Pass) -> None:
        variant, rows, common = self.variant, step.source.records.shape[1], [self.model, self.bodies.on_device]
        inputs = [*common, self.laws.forces, step.k, step.source, step.target, step.observing]
        launching.launch(make_body_kernel(self.forces, variant.law.flowing), rows, inputs)
        if not step.observing:
            kernel = make_sphere_kernel(variant.has_sinks, written_records(variant.law))
            launching.launch(kernel, rows, [*common, step.k, step.source, step.target])

    def _launch_main_kernel(
        self, step: Pass, blocks: range, border_blocks: wp.array | None = None, is_border: wp.array | None = None
    ) -> None:
        """Launch the kernel that sums the forces of pairs and primitive walls, and integrates the motion."""
        model, laws = self.model, self.laws
        model.first_block, model.border_blocks, model.is_border = blocks.start, border_blocks, is_border
        kernel = make_step_kernel(self.variant.observer if step.observing else self.variant)
        forces = EmptyStruct() if self.variant.has_clumps else laws.forces  # with clumps, the body kernel applies them
        inputs = [model, laws.pairs, laws.walls, laws.bonds, forces, step.k, step.source, step.target]
        self.contacts.parts.launch(kernel, len(blocks) * block_threads_on(step.source.records.device), inputs)
        model.first_block, model.border_blocks, model.is_border = 0, None, None
