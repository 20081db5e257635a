"""A sample of this rank's particles, with the work that each stands for."""

import numpy as np
import warp as wp

from warp_examples.dem.data.contact_list import ContactList
from warp_examples.domain.bisection import Sample
from warp_examples.domain.host_copy import HostCopy
from warp_examples.particles.columns import Particles, is_removed
from warp_examples.particles.records import load
from warp_examples.particles.space import nearest_anchor
from warp_examples.particles.store import Common, ParticleStore, is_ghost
from warp_examples.stepping.clock import Schedule, latest_copy

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_PARTICLE_COST = 2.0  # the work for one particle, in close pairs
_UNITS = 256.0  # integer units of load in one close pair


@wp.kernel
def sample_loads(
    schedule: Schedule,
    common: Common,
    current: Particles,
    spare: Particles,
    contact_list: ContactList,
    samples: wp.array[wp.vec4i],
) -> None:
    """Sample one random row from each thread's range. Rows are sorted by cell, so the sample is even in space."""
    stretch = wp.tid()
    particles = latest_copy(schedule, current, spare)
    count = wp.min(samples.shape[0], common.live[0])
    if stretch >= count:
        return
    first = int(wp.int64(stretch) * wp.int64(common.live[0]) // wp.int64(count))
    end = int(wp.int64(stretch + 1) * wp.int64(common.live[0]) // wp.int64(count))
    random = wp.rand_init(0, stretch)
    row = wp.randi(random, first, end)
    position = load(particles.position, row)
    samples[stretch] = wp.vec4i()
    if is_removed(position) or is_ghost(common, row):
        return
    anchor = nearest_anchor(common.space, position, load(common.anchor, row))
    shift = contact_list.block_shift
    pairs = float(contact_list.segments[row >> shift].close_end) / float(1 << shift)
    work = int(_UNITS * (_PARTICLE_COST + pairs))
    samples[stretch] = wp.vec4i(wp.int32(anchor[0]), wp.int32(anchor[1]), wp.int32(anchor[2]), work)


class WorkSampler:
    def __init__(self, particles: ParticleStore, schedule: Schedule, most: int) -> None:
        self._particles, self._schedule = particles, schedule
        self._samples = HostCopy(wp.empty(most, wp.vec4i))

    def launch(self, contact_list: ContactList) -> None:
        particles, samples = self._particles, self._samples.on_device
        inputs = [self._schedule, particles.on_device, particles.current, particles.spare, contact_list, samples]
        wp.launch(sample_loads, len(samples), inputs)

    # The device must have finished `launch` for the rest.

    @property
    def _sampled(self) -> np.ndarray:
        return self._samples.values[: self._particles.count]

    @property
    def _rows_each(self) -> float:
        return self._particles.count / max(1, len(self._sampled))

    def whole_load(self) -> float:
        return float(self._sampled[:, 3].sum() * self._rows_each)

    def read(self) -> Sample:
        samples = self._sampled[self._sampled[:, 3] > 0]
        return Sample(samples[:, :3].astype(np.int64), samples[:, 3] * self._rows_each)
