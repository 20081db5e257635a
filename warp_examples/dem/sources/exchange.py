"""The owner of the sources and the sinks. An exchange removes particles and adds others, just before a sort."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import warp as wp

from warp_examples.core.reduce import scanner
from warp_examples.dem import tally
from warp_examples.dem.clumps.shapes import first_members
from warp_examples.dem.clumps.store import BodyStore
from warp_examples.dem.model import Model
from warp_examples.dem.register import Entry, Register
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.state_arrays import saved_array
from warp_examples.dem.sources import emission, removal, supply
from warp_examples.dem.sources.emission import END, Emission, Round
from warp_examples.dem.sources.removal import BELOW, INSIDE, OUTSIDE, DeviceSink, Removal
from warp_examples.dem.sources.stocks import Stock
from warp_examples.dem.sources.supply import DeviceStock, Traffic
from warp_examples.dem.sources.tables import Sink
from warp_examples.dem.walls.motion import step_at
from warp_examples.domain.ranks import Ranks
from warp_examples.particles.records import Record
from warp_examples.particles.store import ParticleStore
from warp_examples.stepping.clock import NEVER
from warp_examples.stepping.loop import HostFlag, StepLoop

_LONGEST_INTERVAL = 250  # steps between exchanges
_FEWEST_PROPOSALS = 256  # that a round has room for
_MOST_SPHERES = 2**18  # in all of a round's proposals
_GAP = 0.02  # of the smallest radius; two anchors are off by less


def _interval(steps_per_frame: int) -> int:
    return math.ceil(steps_per_frame / math.ceil(steps_per_frame / _LONGEST_INTERVAL))


def _device_stock(scene: Scene, number: int, stock: Stock) -> DeviceStock:
    assert scene.dt is not None
    source, centres, made = scene.particle_sources[stock.source], stock.centres, DeviceStock()
    made.first_step = step_at(source.start, scene.dt)
    made.last_step = NEVER if source.end is None else step_at(source.end, scene.dt)
    made.count, made.rate = stock.count, stock.rate * scene.dt
    made.radius, made.mass, made.material, made.type = stock.radius, stock.mass, stock.material, stock.type
    shapes = scene.clump_shapes
    made.first_member, made.members = first_members(shapes)[shapes.index(stock.shape)], len(stock.radii)
    made.largest_radius, made.inside = stock.radii.max(), wp.vec3d(*stock.inside)
    made.velocity = wp.vec3(*source.velocity)
    made.seed = int(np.random.SeedSequence([scene.seed, number]).generate_state(1)[0] >> 1)
    made.centre, made.axes = wp.vec3d(*centres.centre), wp.mat33d(centres.axes)
    made.half_size, made.is_round = wp.vec3d(*centres.half_size), int(centres.is_round)
    made.extent = wp.vec3(*np.ptp(centres.bounds, axis=0) / 2)
    at_once = stock.count + stock.rate * scene.dt * _interval(scene.steps_per_frame)
    made.most_proposals = int(np.clip(min(16 * at_once, stock.room), _FEWEST_PROPOSALS, _MOST_SPHERES // made.members))
    return made


def _device_sink(sink: Sink) -> DeviceSink:
    made = DeviceSink()
    if sink.below is not None:
        made.kind, made.height = BELOW, sink.below
    else:
        low, high = np.array(sink.box or sink.outside).T
        made.kind, made.low, made.high = INSIDE if sink.box else OUTSIDE, wp.vec3d(*low), wp.vec3d(*high)
    return made


class Exchange:
    def __init__(self, scene: Scene, loop: StepLoop, device: wp.Device, ranks: Ranks) -> None:
        self._loop, self._device, self._ranks = loop, device, ranks
        self._stocks, self._source_names, self._sink_names = scene.stocks, scene.source_names, scene.sink_names
        self._regions = [source.region_key for source in scene.particle_sources]
        self._device_stocks = [_device_stock(scene, number, stock) for number, stock in enumerate(self._stocks)]
        self.summary_length = 2 * len(self._stocks) + len(scene.sinks) + 1
        self._fell_behind, self._warned = HostFlag(device), set[int]()
        self._make_traffic(scene)
        self._make_removal(scene)
        self._make_emission(scene)
        self.counted_at, self._made = -1, self._traffic.made.numpy().copy()

    def _make_traffic(self, scene: Scene) -> None:
        device, stocks, traffic = self._device, len(self._stocks), Traffic()
        made, next_label = np.zeros(stocks, np.int64), scene.particles.last_id + 1 if scene.particles else 1
        if scene.resumption:
            made = saved_array(scene.resumption.arrays, "source_made", (stocks,), np.int64)
            next_label = int(saved_array(scene.resumption.arrays, "next_id", (), np.int64))
        traffic.stocks = wp.array(self._device_stocks, dtype=DeviceStock, device=device)
        traffic.made = wp.array(made, dtype=wp.int64, device=device)
        traffic.behind, traffic.fell_behind = wp.zeros(stocks, wp.int32, device=device), self._fell_behind.on_device
        traffic.next_id, traffic.is_due = wp.zeros(1, wp.int32, device=device), wp.zeros(1, wp.int32, device=device)
        traffic.next_label = wp.array([next_label], dtype=wp.int64, device=device)
        # A state is saved after the exchange of its last step.
        traffic.next_exchange = wp.array([-1 if scene.resumption else 0], dtype=wp.int64, device=device)
        traffic.interval, traffic.has_sinks = _interval(scene.steps_per_frame), int(bool(scene.sinks))
        self._traffic = traffic

    def _make_removal(self, scene: Scene) -> None:
        sinks = self._removal = Removal()
        sinks.sinks = wp.array([_device_sink(sink) for sink in scene.sinks], dtype=DeviceSink, device=self._device)
        sinks.up, sinks.outlet = wp.vec3d(*scene.up), -math.inf if scene.outlet is None else scene.outlet
        sinks.masses = tally.make_tally(len(scene.sinks) + 1, 256, self._device)
        sinks.per_kilogram = tally.power_of_two(1024 / float(scene.kinds.mass.min()))
        if scene.resumption:
            totals = saved_array(scene.resumption.arrays, "sink_totals", (len(sinks.masses), 2), np.int64)
            tally.upload_totals(sinks.masses, tally.own_part(totals, self._ranks))

    def _make_emission(self, scene: Scene) -> None:
        assert scene.dt is not None
        device, sources = self._device, Emission()
        room = max((int(supply.most_proposals) for supply in self._device_stocks), default=0)
        spheres = max((int(supply.most_proposals * supply.members) for supply in self._device_stocks), default=0)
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
        sources.serials, self._bodies = register.serials, bodies
        sources.bodies = sinks.bodies = bodies.on_device
        if self._sink_names:
            spare = particles.spare_words()
            sinks.entries = register.entries
            sinks.kept_entries = wp.array(ptr=spare.ptr, dtype=Entry, shape=particles.capacity, device=self._device)
            sinks.new_ids = wp.zeros(particles.capacity + 1, wp.int32, device=self._device)
            self._scan_ids = scanner(sinks.new_ids)

    def start_serials_at(self, serial: int) -> None:
        """On several ranks, give the next new particle this serial."""
        self._emission.serial_offset = serial - int(self._traffic.next_label.numpy()[0])

    @staticmethod
    def compile(scene: Scene, device: wp.Device) -> None:
        modules = [supply]
        if scene.sinks:
            modules.append(removal)
        if scene.particle_sources:
            modules.append(emission)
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
            wp.launch(supply.note_shortfalls, len(self._stocks), [self._loop.schedule, self._traffic])

    def _launch_removal(self) -> None:
        rows, current, capacity = self._particles.on_device, self._particles.current, self._particles.capacity
        wp.launch(removal.find_leavers, capacity, [self._loop.schedule, rows, current, self._removal])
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
        """Read how far the stocks have got. The device must have taken these steps."""
        self.counted_at, self._made = steps, self._traffic.made.numpy().copy()

    def most_added(self, steps: int) -> int:
        """No more particles than this come in between the last `recount` and this step."""
        # The ends of frames, and each source's start and end, may add to the evenly spaced exchanges.
        exchanges = 2 * (steps - self.counted_at) // self._traffic.interval + 2 * len(self._source_names) + 1
        most = 0.0
        for stock, plan, made in zip(self._stocks, self._device_stocks, self._made.tolist(), strict=True):
            first, last = int(plan.first_step), int(plan.last_step)
            if first <= steps and self.counted_at < last:
                asked = stock.count + float(plan.rate) * (min(steps, last) - first) + 0.5
                most += math.floor(min(asked - made, exchanges * stock.room)) * int(plan.members)
        return int(most)

    # Results

    def launch_summary(self, summary: wp.array) -> None:
        """Fill `summary_length` numbers."""
        masses = tally.pooled_copy(self._removal.masses, self._ranks)
        wp.launch(supply.sum_up_stocks, len(self._stocks), [self._loop.schedule, self._traffic, summary])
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
        for index in np.flatnonzero(self._traffic.behind.numpy()):
            source = self._stocks[index].source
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
        return {
            "source_made": self._traffic.made.numpy().copy(),
            "next_id": np.array(self._traffic.next_label.numpy()[0]),
            "sink_totals": tally.download_totals(self._removal.masses, self._ranks),
        }
