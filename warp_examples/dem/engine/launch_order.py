"""The order of a frame's launches. To follow a step, start at `launch_frame`. `engine.py` makes the parts."""

from functools import partial

from warp_examples.core import launching
from warp_examples.dem.cell.deforming_cell import DeformingCell
from warp_examples.dem.data.body_store import BodyStore
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.particle_attributes import ParticleAttributes
from warp_examples.dem.engine.bond_counts import BondCounts
from warp_examples.dem.engine.flow_totals import FlowTotals
from warp_examples.dem.engine.solid_fractions import SolidFractions
from warp_examples.dem.engine.stepper import Stepper
from warp_examples.dem.engine.unattended import Unattended
from warp_examples.dem.insertion.sources_and_sinks import SourcesAndSinks
from warp_examples.dem.laws.law import DeviceLaw
from warp_examples.dem.meshes import proximity
from warp_examples.dem.neighbors.builder import ContactListBuilder
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.walls.control import WallControl
from warp_examples.dem.walls.kinematics import WallKinematics
from warp_examples.dem.walls.load_totals import WallLoadTotals
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.loop import StepLoop


class LaunchOrder:
    """The base of `Engine`. Only `launch_observe` cannot be put on a tape; see `core/launching.py`."""

    scene: ResolvedScene
    law: DeviceLaw
    model: Model
    loop: StepLoop
    unattended: Unattended
    particles: ParticleStore
    attributes: ParticleAttributes
    bodies: BodyStore
    contacts: ContactListBuilder
    stepper: Stepper
    walls: WallKinematics
    wall_loads: WallLoadTotals
    # A run may lack the parts below.
    control: WallControl | None
    cell: DeformingCell | None
    bonds: BondCounts | None
    flows: FlowTotals | None
    insertion: SourcesAndSinks | None
    solid_fractions: SolidFractions | None

    def launch_frame(self, starts_frame: bool = True) -> None:
        """Launch a frame. The loop places the walls before each batch, and rebuilds the list when it is stale."""
        if starts_frame:
            self.wall_loads.launch_frame_start()
            if self.control:
                self.control.launch_take_edits()
        self.loop.launch_frame(self.stepper.launch, self._launch_rebuild, self._launch_before_batch, starts_frame)
        if self.cell:
            self.cell.launch_follow_clock()
        if self.control:
            self.control.launch_show()
        if self.unattended.is_counted_on_device or (self.control and self.control.shows_arrays):
            self.unattended.launch_frame_end()

    def _launch_before_batch(self) -> None:
        self.walls.launch_poses()
        if self.cell:
            self.cell.launch_follow_clock()
        if self.solid_fractions:
            self.solid_fractions.launch_if_due(self.model)

    def _launch_rebuild(self, save_history: bool = True) -> None:
        """Begin the wall stages that are due, remove and insert particles, sort them, and rebuild the contact list.

        Without `save_history`, the contact history must be in the history table already.
        """
        self.walls.launch_poses(with_stages=True)
        if self.insertion:
            self.insertion.launch()
        if save_history:
            self.launch_save_history()
        if self.cell:
            self.cell.launch_before_sort()
        self.contacts.launch_find_extremes()
        self.contacts.sorter.launch_plan()
        self._launch_sort_and_list()

    def launch_rebuild_from_saved_history(self) -> None:
        self.loop.launch_sort(partial(self._launch_rebuild, save_history=False))

    def launch_save_history(self) -> None:
        """Merge the wall loads into their totals, and copy the contact history from the list to the history table."""
        self.wall_loads.launch_merge()
        if self.flows:
            self.flows.launch_merge()
        self.contacts.launch_save_history()

    def _launch_sort_and_list(self) -> None:
        """Sort the particles by cell, list their contacts, and stop if a returning wall lands on a particle."""
        self.contacts.launch_sort()
        self.attributes.launch_after_sort()
        self.bodies.launch_after_sort()
        self.contacts.launch_fill()
        if self.walls.may_be_put_back:
            common = [self.loop.schedule, self.particles.on_device, self.particles.current, self.walls.poses]
            least_radii = (1.0 if self.law.spins else 0.0) - self.scene.overlap_limit
            launching.launch(
                proximity.refuse_put_back, self.particles.capacity, [*common, self.model.meshes, least_radii]
            )

    def launch_observe(self) -> None:
        """Launch a measuring pass, which moves nothing.

        The pass writes each particle's values at the whole step into the spare copy, and sums the walls' present loads.
        """
        self.wall_loads.launch_clear_present()
        if self.bonds:
            self.bonds.launch_clear_present()
        if self.cell:
            self.cell.launch_clear_present()
        self.walls.launch_poses()
        self.stepper.launch(0, self.particles.current, self.particles.spare, observing=True)
