"""The owner of the sources and the sinks. An exchange removes particles and adds others, just before a sort."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.core.reduce import scanner
from warp_examples.dem import tally
from warp_examples.dem.clumps.store import BodyStore
from warp_examples.dem.model import Model
from warp_examples.dem.register import Entry, Register
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.state_arrays import saved_array
from warp_examples.dem.sources import emission, enclosures, removal, supply
from warp_examples.dem.sources.emission import END, Emission, Round
from warp_examples.dem.sources.progress import Progress
from warp_examples.dem.sources.removal import Removal
from warp_examples.dem.sources.sinks import make_watch
from warp_examples.dem.sources.supply import DeviceSource, DeviceStock, Traffic
from warp_examples.dem.sources.vessels import Vessels
from warp_examples.domain.ranks import Ranks
from warp_examples.particles.records import Record
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.loop import HostFlag, StepLoop

_GAP = 0.02  # of the smallest radius; two anchors are off by less


class Exchange:
    def __init__(self, scene: ResolvedScene, loop: StepLoop, device: wp.Device, ranks: Ranks) -> None:
        self._scene, self._loop, self._device, self._ranks = scene, loop, device, ranks
        self._stocks, self._source_names, self._sink_names = scene.stocks, scene.source_names, scene.sink_names
        self._regions = [source.region_key for source in scene.sources]
        self._progress, self.counted_at = Progress(scene, self._stocks), -1
        self._vessels: Vessels | None = None
        self.summary_length = 2 * len(self._stocks) + len(scene.sinks) + 1
        self._fell_behind, self._warned = HostFlag(device), set[int]()
        self._make_traffic(scene)
        self._make_removal(scene)
        self._make_emission(scene)

    def _make_traffic(self, scene: ResolvedScene) -> None:
        device, progress, traffic = self._device, self._progress, Traffic()
        next_label = scene.particles.last_id + 1 if scene.particles else 1
        if scene.resumption:
            next_label = int(saved_array(scene.resumption.arrays, "next_id", (), np.int64))
        traffic.sources = wp.array(progress.sources, dtype=DeviceSource, device=device)
        traffic.reached = wp.array(progress.reached, dtype=wp.int64, device=device)
        traffic.behind = wp.zeros(len(progress.sources), wp.int32, device=device)
        traffic.stocks = wp.array(progress.stocks, dtype=DeviceStock, device=device)
        traffic.made = wp.array(progress.made, dtype=wp.int64, device=device)
        traffic.fresh, traffic.fell_behind = wp.zeros_like(traffic.made), self._fell_behind.on_device
        traffic.next_id, traffic.is_due = wp.zeros(1, wp.int32, device=device), wp.zeros(1, wp.int32, device=device)
        traffic.next_label = wp.array([next_label], dtype=wp.int64, device=device)
        # A state is saved after the exchange of its last step.
        traffic.next_exchange = wp.array([-1 if scene.resumption else 0], dtype=wp.int64, device=device)
        traffic.has_sinks = int(bool(scene.sinks))
        self._traffic = traffic

    def _make_removal(self, scene: ResolvedScene) -> None:
        sinks = self._removal = Removal()
        sinks.up, sinks.outlet = wp.vec3d(*scene.up), -math.inf if scene.outlet is None else scene.outlet
        sinks.masses = tally.make_tally(len(scene.sinks) + 1, 256, self._device)
        sinks.per_kilogram = tally.power_of_two(1024 / float(scene.kinds.mass.min()))
        if scene.resumption:
            totals = saved_array(scene.resumption.arrays, "sink_totals", (len(sinks.masses), 2), np.int64)
            tally.upload_totals(sinks.masses, tally.own_part(totals, self._ranks))

    def _make_emission(self, scene: ResolvedScene) -> None:
        device, sources = self._device, Emission()
        room = max((int(supply.most_proposals) for supply in self._progress.stocks), default=0)
        spheres = max((int(supply.most_proposals * supply.members) for supply in self._progress.stocks), default=0)
        sources.schedule, sources.traffic = self._loop.schedule, self._traffic
        sources.turns, sources.own_turn = self._ranks.size, self._ranks.rank
        sources.lag = scene.dt / 2 if scene.contact.spins else 0.0
        sources.gap = _GAP * float(scene.kinds.radius.min())
        sources.round, sources.goes_on = wp.zeros(1, Round, device=device), wp.zeros(1, wp.int32, device=device)
        sources.heads = wp.empty(2 * spheres, wp.int32, device=device)
        sources.positions, sources.anchors = (wp.empty(spheres, Record, device=device) for _ in range(2))
        sources.links, sources.is_clear = (wp.empty(length, wp.int32, device=device) for length in (spheres, room))
        sources.orientations = wp.empty(room, wp.quat, device=device)
        sources.places = wp.zeros(room + 1, wp.int32, device=device)
        self._emission, self._scan_places = sources, scanner(sources.places)

    def attach(self, model: Model, particles: ParticleStore, register: Register, bodies: BodyStore) -> None:
        """Take up the arrays that are made anew when the capacity grows."""
        self._particles, sources, sinks = particles, self._emission, self._removal
        sources.poses, sources.meshes, sources.gravity = model.poses, model.meshes, model.gravity
        sources.rows, sources.particles, sources.entries = particles.on_device, particles.current, register.entries
        sources.serials, self._register, self._bodies = register.serials, register, bodies
        self._vessels = self._vessels or Vessels(self._scene, self._stocks, particles.space, self._device)
        sources.enclosures, sources.claims = self._vessels.on_device, register.claims
        sources.bodies = sinks.bodies = bodies.on_device
        if self._sink_names:
            model.sink_watch = make_watch(self._scene, particles.space, register.claims)
            spare, sinks.claims = particles.spare_words(), register.claims
            sinks.entries = register.entries
            sinks.kept_entries = wp.array(ptr=spare.ptr, dtype=Entry, shape=particles.capacity, device=self._device)
            sinks.new_ids = wp.zeros(particles.capacity + 1, wp.int32, device=self._device)
            self._scan_ids = scanner(sinks.new_ids)

    def start_serials_at(self, serial: int) -> None:
        """On several ranks, give the next new particle this serial."""
        self._emission.serial_offset = serial - int(self._traffic.next_label.numpy()[0])

    @staticmethod
    def compile(scene: ResolvedScene, device: wp.Device) -> None:
        modules = [supply]
        if scene.sinks:
            modules.append(removal)
        if scene.sources:
            modules += [emission, enclosures] if scene.has_meshes else [emission]
        for module in modules:
            wp.load_module(module, device=device, block_dim=256 if device.is_cuda else 1)

    # Launching

    def launch(self) -> None:
        """Exchange if that is due, and have the loop stop for the next one. A sort must follow."""
        inputs = [self._loop.schedule, self._traffic]
        wp.launch(supply.check_due, 1, inputs)
        wp.capture_if(self._traffic.is_due, self._launch_exchange)
        wp.launch(supply.plan_exchange, 1, inputs)

    def _launch_exchange(self) -> None:
        self._loop.launch_bring_back()
        if self._sink_names:
            self._launch_removal()
        if self._stocks:
            wp.launch(emission.plan_first_round, 1, [self._emission])
            wp.capture_while(self._emission.goes_on, self._launch_round)
            wp.launch(supply.note_shortfalls, len(self._source_names), [self._loop.schedule, self._traffic])

    def _launch_removal(self) -> None:
        rows, current, capacity = self._particles.on_device, self._particles.current, self._particles.capacity
        wp.launch(removal.find_leavers, capacity, [rows, current, self._removal])
        if self._ranks.size > 1:
            wp.launch(removal.mark_leavers, capacity, [rows, current, self._removal])
        else:
            self._scan_ids()
            self._bodies.launch_close_up(self._removal.new_ids)
            wp.launch(removal.renumber, capacity, [rows, current, self._removal])
            wp.launch(removal.close_up_entries, capacity, [rows, self._removal, self._traffic.next_id])
        tally.launch_fold(self._removal.masses)

    def _launch_round(self) -> None:
        inputs, proposals = [self._emission], len(self._emission.is_clear)
        self._emission.heads.fill_(END)
        wp.launch(emission.propose, proposals, inputs)
        wp.launch(emission.strike_out_by_particles, self._particles.capacity, inputs)
        wp.launch(emission.strike_out_by_walls, len(self._emission.links), inputs)
        if self._ranks.size > 1:
            is_struck_out = self._ranks.greatest((self._emission.is_clear.numpy() == 0).view(np.uint8), "sources")
            self._emission.is_clear.assign(1 - is_struck_out.astype(np.int32))
        wp.launch(emission.accept_earliest, proposals, inputs)
        self._scan_places()
        wp.launch(emission.create_particles, proposals, inputs)
        wp.launch(emission.end_round, 1, inputs)

    # Knowing how much room is needed, without waiting for the device

    def recount(self, steps: int) -> None:
        """Read how far the sources have got. The device must have taken these steps."""
        self.counted_at, progress = steps, self._progress
        progress.made, progress.reached = self._traffic.made.numpy().copy(), self._traffic.reached.numpy().copy()

    def most_added(self, steps: int) -> int:
        """No more particles than this come in between the last `recount` and this step."""
        return self._progress.most_added(self.counted_at, steps)

    # Results

    def launch_summary(self, summary: wp.array) -> None:
        """Fill `summary_length` numbers."""
        masses = tally.pooled_copy(self._removal.masses, self._ranks)
        wp.launch(supply.sum_up_stocks, len(self._source_names), [self._loop.schedule, self._traffic, summary])
        tally.launch_read(masses, self._removal.per_kilogram, summary[2 * len(self._stocks) :])

    def _by_source(self, counts: Sequence[float]) -> dict[str, float]:
        masses = dict.fromkeys(self._source_names, 0.0)
        for stock, count in zip(self._stocks, counts, strict=False):
            masses[self._source_names[stock.source]] += count * stock.mass
        return masses

    def named(self, summary: Sequence[float]) -> tuple[dict[str, dict[str, float]], float]:
        """The summary's values, and the mass that sinks have taken below the scene's outlet [kg]."""
        stocks = len(self._stocks)
        values = {
            "source_mass": self._by_source(summary[:stocks]),
            "source_shortfall": self._by_source(summary[stocks : 2 * stocks]),
            "sink_mass": dict(zip(self._sink_names, summary[2 * stocks : -1], strict=True)),
        }
        return values, summary[-1]

    def warn_of_shortfalls(self) -> None:
        """Once for each source. It waits for the device only if one has fallen behind."""
        if not self._fell_behind.raised:
            return
        wp.synchronize_device(self._device)
        self._fell_behind.lower()
        made = self._traffic.made.numpy()
        for source in np.flatnonzero(self._traffic.behind.numpy()).tolist():
            if source not in self._warned:
                self._warned.add(source)
                warnings.warn(self._shortfall_in_words(source, made), stacklevel=4)

    def _shortfall_in_words(self, source: int, made: np.ndarray) -> str:
        name, region = self._source_names[source], self._regions[source]
        own = [index for index, stock in enumerate(self._stocks) if stock.source == source]
        what = "spheres" if len(self._stocks[own[0]].radii) == 1 else "clumps"
        if asked := sum(self._stocks[index].count for index in own):
            return (
                f"the source {name!r} cannot keep up: it found no room for all of its {asked:,} {what} at once, and "
                f"has placed {made[own].sum():,}. The rest follow as room appears; a larger {region} would take all."
            )
        return (
            f"the source {name!r} cannot keep up with its mass_rate, since its {region} is too full. Make that larger, "
            f"or give the {what} a velocity that clears it. source_shortfall has the mass that is missing."
        )

    def saved(self) -> dict[str, np.ndarray]:
        state = {
            "source_made": self._traffic.made.numpy().copy(),
            "source_reached": self._traffic.reached.numpy().copy(),
            "next_id": np.array(self._traffic.next_label.numpy()[0]),
            "sink_totals": tally.download_totals(self._removal.masses, self._ranks),
        }
        if self._sink_names:
            claims = np.concatenate(self._ranks.allgather(self._register.download_claims(), "save"))
            state["sink_claims"] = claims[np.argsort(claims[:, 0])]
        return state
