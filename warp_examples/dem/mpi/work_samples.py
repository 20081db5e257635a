"""A sample of this rank's particles, with the work that each stands for."""

import numpy as np
import warp as wp

from warp_examples.dem.data.contact_list import ContactList
from warp_examples.domain.bisection import Sample
from warp_examples.domain.message_buffer import MessageBuffer
from warp_examples.particles.columns import Particles, is_removed
from warp_examples.particles.records import load
from warp_examples.particles.space import nearest_anchor
from warp_examples.particles.store import Common, ParticleStore, is_ghost

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_PARTICLE_COST = 2.0  # the work for one particle, in close pairs
_UNITS = 256.0  # integer units of load in one close pair


@wp.kernel
def sample_loads(
    common: Common, particles: Particles, contact_list: ContactList, count: int, samples: wp.array[wp.vec4i]
) -> None:
    """Sample one random row from each thread's range. Rows are sorted by cell, so the sample is even in space."""
    stretch = wp.tid()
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
    def __init__(self, particles: ParticleStore, most: int) -> None:
        self._particles, self._most = particles, most
        self._samples = MessageBuffer(wp.vec4i, particles.device)
        self._samples.lay_out(np.array([most]))

    def launch(self, contact_list: ContactList) -> None:
        particles = self._particles
        self._count = min(self._most, particles.count)
        inputs = [particles.on_device, particles.current, contact_list, self._count, self._samples.on_device]
        wp.launch(sample_loads, self._count, inputs)

    def read(self) -> Sample:
        """Return the sample. The device must have finished `launch`."""
        samples = self._samples.by_rank[0][: self._count].view(np.int32)
        samples = samples[samples[:, 3] > 0]
        return Sample(samples[:, :3].astype(np.int64), samples[:, 3] * (self._particles.count / max(1, self._count)))
