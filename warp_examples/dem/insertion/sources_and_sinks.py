"""The host's side of insertion and removal, which run on the device just before a sort."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.reduce import scanner
from warp_examples.dem.data import accumulators
from warp_examples.dem.data.body_store import BodyStore
from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.data.model import Model
from warp_examples.dem.data.particle_attributes import Attributes, ParticleAttributes
from warp_examples.dem.insertion import placement, removal, timetable
from warp_examples.dem.insertion.dense.fills import DenseFills
from warp_examples.dem.insertion.placement import NO_LINK, Placement, Round
from warp_examples.dem.insertion.progress import Progress
from warp_examples.dem.insertion.removal import Removal
from warp_examples.dem.insertion.sinks import make_sinks
from warp_examples.dem.insertion.timetable import DeviceSizeBin, DeviceSource, SourceState
from warp_examples.dem.insertion.vessels import Vessels
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.domain.ranks import Ranks
from warp_examples.particles.records import Record
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.loop import HostFlag, StepLoop

_GAP = 0.02  # [smallest radii]; more than the rounding error between two anchors


class SourcesAndSinks:
    """Owns a scene's sources and sinks. Their device must be Warp's current one for the constructor and `attach`."""

    def __init__(
        self, scene: ResolvedScene, checkpoint: Checkpoint, loop: StepLoop, device: wp.Device, ranks: Ranks
    ) -> None:
        self._scene, self._loop, self._device, self._ranks = scene, loop, device, ranks
        self._progress, self.counted_at = Progress(scene, checkpoint), -1
        self._vessels: Vessels | None = None
        self.summary_length = 2 * len(scene.size_bins) + len(scene.sinks) + 1
        self._fell_behind, self._warned = HostFlag(device), set[int]()
        self._make_state(scene, checkpoint)
        self._make_removal(scene, checkpoint)
        self._make_placement(scene)
        self.dense = DenseFills(scene, checkpoint, self._placing, ranks)

    def _make_state(self, scene: ResolvedScene, checkpoint: Checkpoint) -> None:
        progress, last_label = self._progress, scene.particles.last_id if scene.particles else 0
        next_label = int(checkpoint.array("next_id", np.array(last_label + 1, np.int64)))
        state = self._state = SourceState()
        state.sources = wp.array(progress.sources, dtype=DeviceSource)
        state.size_bins = wp.array(progress.size_bins, dtype=DeviceSizeBin)
        state.reached, state.made = wp.array(progress.reached, dtype=wp.int64), wp.array(progress.made, dtype=wp.int64)
        state.behind, state.fell_behind = wp.zeros(len(scene.sources), wp.int32), self._fell_behind.on_device
        state.fresh, state.has_sinks = wp.zeros_like(state.made), int(bool(scene.sinks))
        state.next_id, state.next_label = wp.zeros(1, wp.int32), wp.array([next_label], dtype=wp.int64)
        # A saved state already includes the insertion and removal of its last step.
        state.next_due = wp.array([-1 if checkpoint.is_saved else 0], dtype=wp.int64)
        state.is_due = wp.zeros(1, wp.int32)

    def _make_removal(self, scene: ResolvedScene, checkpoint: Checkpoint) -> None:
        removing = self._removing = Removal()
        removing.up, removing.outlet = wp.vec3d(*scene.up), -math.inf if scene.outlet is None else scene.outlet
        removing.masses = accumulators.make_accumulator(len(scene.sinks) + 1, 256, self._device)
        removing.per_kilogram = accumulators.power_of_two(1024 / float(scene.kinds.mass.min()))
        totals = checkpoint.array("sink_totals", np.zeros((len(removing.masses), 2), np.int64))
        accumulators.upload_totals(removing.masses, accumulators.own_part(totals, self._ranks))

    def _make_placement(self, scene: ResolvedScene) -> None:
        size_bins = self._progress.size_bins
        proposals = max((int(size_bin.most_proposals) for size_bin in size_bins), default=0)
        spheres = max((int(size_bin.most_proposals * size_bin.members) for size_bin in size_bins), default=0)
        placing = self._placing = Placement()
        placing.schedule, placing.state = self._loop.schedule, self._state
        placing.rank_count, placing.rank = self._ranks.size, self._ranks.rank
        placing.lag, placing.gap = scene.dt / 2 if scene.contact.spins else 0.0, _GAP * scene.smallest_radius
        placing.round, placing.goes_on = wp.zeros(1, Round), wp.zeros(1, wp.int32)
        placing.heads, placing.links = wp.empty(2 * spheres, wp.int32), wp.empty(spheres, wp.int32)
        placing.positions, placing.anchors = wp.empty(spheres, Record), wp.empty(spheres, Record)
        placing.orientations, placing.is_clear = wp.empty(proposals, wp.quat), wp.empty(proposals, wp.int32)
        placing.places = wp.zeros(proposals + 1, wp.int32)
        self._scan_places = scanner(placing.places)

    def attach(self, model: Model, particles: ParticleStore, attributes: ParticleAttributes, bodies: BodyStore) -> None:
        """Point the kernels' structs at the arrays that are reallocated when the capacity grows."""
        self._particles, self._attributes, self._bodies = particles, attributes, bodies
        self._vessels = self._vessels or Vessels(self._scene, particles.space, self._device)
        placing, removing, capacity = self._placing, self._removing, particles.capacity
        placing.poses, placing.meshes, placing.gravity = model.poses, model.meshes, model.gravity
        placing.common, placing.particles = particles.on_device, particles.current
        placing.serials, placing.enclosures = attributes.serials, self._vessels.on_device
        placing.attributes, placing.caught_by, placing.bodies = attributes.by_id, attributes.caught_by, bodies.on_device
        if self._scene.sinks:
            model.sinks = make_sinks(self._scene, particles.space, attributes.caught_by)
            removing.attributes, removing.caught_by = attributes.by_id, attributes.caught_by
            removing.kept_attributes = wp.array(ptr=particles.spare.records.ptr, dtype=Attributes, shape=capacity)
            removing.bodies, removing.new_ids = bodies.on_device, wp.zeros(capacity + 1, wp.int32)
            self._scan_ids = scanner(removing.new_ids)

    def start_serials_at(self, serial: int) -> None:
        """On several ranks, give the next new particle this serial."""
        self._placing.serial_offset = serial - int(self._state.next_label.numpy()[0])

    # Launching

    def launch(self) -> None:
        """Remove and insert particles if that is due, and schedule the loop's next stop. A sort must follow."""
        inputs = [self._loop.schedule, self._state]
        launching.launch(timetable.check_due, 1, inputs)
        launching.run_if(self._state.is_due, self._launch_due)
        launching.launch(timetable.plan_next, 1, inputs)
        if self.dense.waiting:  # This is so only in the one rebuild that the host launches for a dense fill.
            self.dense.launch_create()
            self.counted_at = -1

    @property
    def has_changed_particles(self) -> bool:
        """Whether the last `launch` can have done so. Reading this waits for the device."""
        return bool(self._state.is_due.numpy()[0])

    def _launch_due(self) -> None:
        self._loop.launch_copy_to_current()
        if self._scene.sinks:
            self._launch_removal()
        if self._scene.size_bins:
            launching.launch(placement.plan_first_round, 1, [self._placing])
            launching.repeat_while(self._placing.goes_on, self._launch_round)
            launching.launch(timetable.note_shortfalls, len(self._scene.sources), [self._loop.schedule, self._state])

    def _launch_removal(self) -> None:
        rows, current, capacity = self._particles.on_device, self._particles.current, self._particles.capacity
        launching.launch(removal.find_removed, capacity, [rows, current, self._removing])
        if self._ranks.size > 1:
            launching.launch(removal.mark_for_removal, capacity, [rows, current, self._removing])
        else:
            self._scan_ids()
            self._bodies.launch_compact(self._removing.new_ids)
            launching.launch(removal.renumber, capacity, [rows, current, self._removing])
            launching.launch(removal.compact_attributes, capacity, [rows, self._removing, self._state.next_id])
        accumulators.launch_merge(self._removing.masses)

    def _launch_round(self) -> None:
        inputs, proposals = [self._placing], len(self._placing.is_clear)
        launching.fill(self._placing.heads, NO_LINK)
        launching.launch(placement.propose, proposals, inputs)
        launching.launch(placement.reject_near_particles, self._particles.capacity, inputs)
        launching.launch(placement.reject_near_walls, len(self._placing.links), inputs)
        if self._ranks.size > 1:
            is_rejected = self._ranks.greatest((self._placing.is_clear.numpy() == 0).view(np.uint8), "sources")
            self._placing.is_clear.assign(1 - is_rejected.astype(np.int32))
        launching.launch(placement.accept_earliest, proposals, inputs)
        self._scan_places()
        launching.launch(placement.create_particles, proposals, inputs)
        launching.launch(placement.end_round, 1, inputs)

    # Bounding the capacity that is needed, without waiting for the device

    def recount(self, steps: int) -> None:
        """Read how far the sources have got. The device must have taken these steps."""
        self.counted_at, progress = steps, self._progress
        progress.made, progress.reached = self._state.made.numpy().copy(), self._state.reached.numpy().copy()

    def most_added(self, steps: int) -> int:
        """Return the most particles that can enter between the last `recount` and this step."""
        return self._progress.most_added(self.counted_at, steps) + self.dense.waiting

    def most_added_to_a_rank(self, steps: int) -> int:
        """Ranks take turns within each size bin, so one gets at most its share, and one more clump of each bin."""
        one_of_each = sum(len(size_bin.radii) for size_bin in self._scene.size_bins)
        return self.most_added(steps) // self._ranks.size + one_of_each + 1

    # Results

    def launch_summary(self, summary: wp.array) -> None:
        """Write `summary_length` numbers: the counts made and lacking by size bin, and then the sinks' masses."""
        masses = accumulators.pooled_copy(self._removing.masses, self._ranks)
        launching.launch(timetable.sum_up_bins, len(self._scene.sources), [self._loop.schedule, self._state, summary])
        accumulators.launch_read(masses, self._removing.per_kilogram, summary[2 * len(self._scene.size_bins) :])

    def _by_source(self, counts: Sequence[float], are_made: bool) -> dict[str, float]:
        masses = dict.fromkeys(self._scene.source_names, 0.0)
        for size_bin, count in zip(self._scene.size_bins, counts, strict=False):
            mass = size_bin.mass_of_first(count) if are_made else count * size_bin.mass
            masses[self._scene.source_names[size_bin.source]] += mass
        return masses

    def named(self, summary: Sequence[float]) -> tuple[dict[str, dict[str, float]], float]:
        """Return the summary's values by name, and the mass that sinks have taken below the scene's outlet [kg]."""
        size_bins = len(self._scene.size_bins)
        values = {
            "source_mass": self._by_source(summary[:size_bins], are_made=True),
            "source_shortfall": self._by_source(summary[size_bins : 2 * size_bins], are_made=False),
            "sink_mass": dict(zip(self._scene.sink_names, summary[2 * size_bins : -1], strict=True)),
        }
        return values, summary[-1]

    def warn_of_shortfalls(self) -> None:
        """Warn once about each source that has fallen behind. Only then does this wait for the device."""
        if not self._fell_behind.raised:
            return
        wp.synchronize_device(self._device)
        self._fell_behind.lower()
        made = self._state.made.numpy()
        for source in np.flatnonzero(self._state.behind.numpy()).tolist():
            if source not in self._warned:
                self._warned.add(source)
                warnings.warn(self._shortfall_in_words(source, made), stacklevel=4)

    def _shortfall_in_words(self, source: int, made: np.ndarray) -> str:
        name, region = self._scene.source_names[source], self._scene.sources[source].region_key
        own = [index for index, size_bin in enumerate(self._scene.size_bins) if size_bin.source == source]
        what = "spheres" if len(self._scene.size_bins[own[0]].radii) == 1 else "clumps"
        if asked := sum(self._scene.size_bins[index].count for index in own):
            return (
                f"the source {name!r} cannot keep up: it found no room for all of its {asked:,} {what} at once, and "
                f"has placed {made[own].sum():,}. The rest follow as room appears; a larger {region} would take all."
            )
        return (
            f"the source {name!r} cannot keep up with its mass_rate, since its {region} is too full. Make that larger, "
            f"or give the {what} a velocity that clears it. source_shortfall has the mass that is missing."
        )

    @property
    def evolving(self) -> list[wp.array]:
        names = "reached", "behind", "made", "fresh", "next_id", "next_label", "next_due"
        return [self._removing.masses, self._placing.round, *(getattr(self._state, name) for name in names)]

    def saved(self) -> dict[str, np.ndarray]:
        arrays = {
            "source_made": self._state.made.numpy().copy(),
            "source_reached": self._state.reached.numpy().copy(),
            "next_id": np.array(self._state.next_label.numpy()[0]),
            "sink_totals": accumulators.download_totals(self._removing.masses, self._ranks),
        }
        if self._scene.sinks:
            caught_by = np.concatenate(self._ranks.allgather(self._attributes.download_catches(), "save"))
            arrays["sink_claims"] = caught_by[np.argsort(caught_by[:, 0])]
        return arrays
