"""The sources and their size bins as device structs, and how far each source has got."""

import math

import numpy as np
import warp as wp

from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.insertion.timetable import INTERVAL, DeviceSizeBin, DeviceSource
from warp_examples.dem.scene.clumps.shapes import first_members, unit_shape
from warp_examples.dem.scene.motion import step_at
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.size_bins import DENSEST_FILL, SizeBin, warn_if_too_few
from warp_examples.particles.columns import MOST_VALUES, TEMPERATURE
from warp_examples.stepping.clock import NEVER

_FEWEST_PROPOSALS = 256  # the least that a round's arrays are sized for
_MOST_SPHERES = 2**18  # in all of a round's proposals


def _device_size_bin(scene: ResolvedScene, number: int, size_bin: SizeBin) -> DeviceSizeBin:
    source, centres, made = scene.sources[size_bin.source], size_bin.centres, DeviceSizeBin()
    made.source = size_bin.source
    made.radius, made.mass, made.material, made.type = size_bin.radius, size_bin.mass, size_bin.material, size_bin.type
    shapes = scene.clump_shapes
    made.first_member, made.members = first_members(shapes)[shapes.index(size_bin.shape)], len(size_bin.radii)
    made.spread, made.leeway, made.inside = size_bin.spread, size_bin.leeway, wp.vec3d(*size_bin.inside)
    made.largest_radius = size_bin.radii.max() + size_bin.leeway * size_bin.radius * unit_shape(size_bin.shape).extent
    made.velocity = wp.vec3(*source.velocity)
    amounts = [*(source.values.get(name, 0.0) for name in scene.values), 0.0, 0.0, 0.0][:MOST_VALUES]
    made.values = wp.vec4(source.temperature or TEMPERATURE.default, *amounts)
    made.seed = int(np.random.SeedSequence([scene.seed, number]).generate_state(1)[0] >> 1)
    made.centre, made.axes = wp.vec3d(*centres.centre), wp.mat33d(centres.axes)
    made.half_size, made.is_round = wp.vec3d(*centres.half_size), int(centres.is_round)
    made.extent = wp.vec3(*np.ptp(centres.bounds, axis=0) / 2)
    at_once = (0 if source.is_dense else size_bin.count) + size_bin.rate * scene.dt * INTERVAL
    proposals = min(16 * at_once, size_bin.capacity)
    made.most_proposals = int(np.clip(proposals, _FEWEST_PROPOSALS, _MOST_SPHERES // made.members))
    return made


def _counts_around(counts: np.ndarray, made: np.ndarray) -> np.ndarray:
    """Return a fill's counts by size, with the same total. Finer sizes give way if a state has more of some size."""
    left = np.maximum(counts - made, 0)
    return np.asarray(made + np.diff(np.minimum(left.cumsum(), max(0, counts.sum() - made.sum())), prepend=0))


class Progress:
    """The host's copy of the sources. `made` and `reached` are as in `SourceState`, at the last `recount`."""

    def __init__(self, scene: ResolvedScene, checkpoint: Checkpoint) -> None:
        self.size_bins = [_device_size_bin(scene, number, size_bin) for number, size_bin in enumerate(scene.size_bins)]
        self.made = checkpoint.array("source_made", np.zeros(len(scene.size_bins), np.int64))
        self.sources = [self._plan(scene, number) for number in range(len(scene.sources))]
        self.reached = checkpoint.array("source_reached", np.zeros(len(scene.sources), np.int64), is_optional=True)
        if checkpoint.is_saved and "source_reached" not in checkpoint.arrays:
            self._estimate_reached(scene, checkpoint.steps)

    def _plan(self, scene: ResolvedScene, number: int) -> DeviceSource:
        source, size_bins, plan = scene.sources[number], scene.size_bins, DeviceSource()
        own = [index for index, size_bin in enumerate(size_bins) if size_bin.source == number]
        if not scene.earlier and not source.is_dense:  # A dense fill warns once it knows its counts.
            warn_if_too_few(scene.source_names[number], source, size_bins[own[0] : own[-1] + 1])
        counts = _counts_around(np.array([size_bins[index].count for index in own]), self.made[own])
        weights = counts if source.mass_rate is None else np.array([size_bins[index].rate for index in own])
        sums = np.append(0.0, weights.cumsum())
        for place, index in enumerate(own):
            self.size_bins[index].before, self.size_bins[index].through = sums[place : place + 2]
        plan.first_bin, plan.end_bin = own[0], own[-1] + 1
        plan.first_step = step_at(source.start, scene.dt)
        plan.last_step = NEVER if source.end is None else step_at(source.end, scene.dt)
        if source.mass_rate is None and not source.is_dense:  # The device's timetable owes nothing for a dense fill.
            plan.count = plan.most_at_once = int(counts.sum())
        elif source.mass_rate:
            plan.rate, plan.mass_rate = sums[-1] * scene.dt, source.mass_rate * scene.dt
            plan.leeway = min(len(own) ** 2 // 16, 2 * len(own))  # with few sizes, each flows evenly
            capacity = sums[-1] / (weights / [size_bins[index].capacity for index in own]).sum()
            plan.most_at_once = math.ceil(min(DENSEST_FILL * capacity, 2.0**60))
        return plan

    def _estimate_reached(self, scene: ResolvedScene, steps: int) -> None:
        """Estimate `reached`, which states of formats 2 to 4 lack.

        A feed is taken to be behind by the whole particles that its size bins lack. A fill goes through its sequence
        again, and makes only what it lacks.
        """
        for number, plan in enumerate(self.sources):
            if float(plan.rate):
                own = slice(plan.first_bin, plan.end_bin)
                rates, masses = np.array([(size_bin.rate, size_bin.mass) for size_bin in scene.size_bins[own]]).T
                asked = rates * scene.dt * max(0, min(steps, int(plan.last_step)) - int(plan.first_step))
                missing = np.maximum(np.floor(asked + 0.5) - self.made[own], 0) @ masses
                self.reached[number] = np.clip(np.rint(asked.sum() - missing * rates.sum() / (rates @ masses)), 0, 1e18)

    def most_added(self, since: int, until: int) -> int:
        """Return the most spheres that can enter between two steps. `made` and `reached` must be as of `since`."""
        insertions = (until - since) // INTERVAL + 2 * len(self.sources) + 2
        most = 0
        for plan, reached in zip(self.sources, self.reached.tolist(), strict=True):
            first, last = int(plan.first_step), int(plan.last_step)
            if first <= until and since < last:
                if rate := float(plan.rate):
                    asked = int(rate * (min(until, last) - first) + 1) + int(plan.leeway)
                    owed = min(asked - reached, insertions * int(plan.most_at_once))
                else:
                    owed = int(plan.count) - int(self.made[plan.first_bin : plan.end_bin].sum())
                most += max(0, owed) * int(self.size_bins[plan.first_bin].members)
        return most
