"""A CPU's culling of pairs keeps every entry that a step must see, and no others."""

import numpy as np
import pytest
import warp as wp

from warp_examples.dem.data.contact_list import FAR, HAS_HISTORY, PARTNER_SHIFT
from warp_examples.dem.data.model import Model
from warp_examples.dem.step.entries import Block
from warp_examples.dem.step.pair_culling import cull_pairs
from warp_examples.particles.columns import Particles
from warp_examples.particles.records import Record

wp.set_module_options({"enable_backward": False})
QUANTUM, RADIUS, REACH = 2.0**-26, 0.75, 0.25


@wp.kernel
def cull(model: Model, particles: Particles, block: Block, kept: wp.array[wp.uint64]):
    kept[0] = cull_pairs(model, particles, block, 0)


@pytest.mark.parametrize("count", [1, 7, 63, 64])
def test_pairs_in_reach_far_partners_and_histories_are_kept(count):
    """Row 64 owns each entry, and lies where positions wrap around. Entry 0's partner is exactly at the reach."""
    random = np.random.default_rng(count)
    offset = random.uniform(-1.8, 1.8, (65, 3))
    offset[0], offset[64] = (0, 2 * RADIUS + REACH, 0), 0
    records = np.full((65, 4), np.float32(RADIUS).view(np.uint32))
    records[:, :3] = np.rint(offset / QUANTUM).astype(np.int32).view(np.uint32)
    flags = random.choice([0, 0, 0, FAR, HAS_HISTORY], 64)
    flags[0] = 0

    model, particles, block = Model(), Particles(), Block()
    words = (np.arange(-64, 0) << PARTNER_SHIFT | flags).reshape(2, 32)
    model.contact_list.words = wp.array(words, wp.int32, device="cpu")
    model.common.space.quantum, model.reach = wp.vec3(QUANTUM), REACH
    particles.position = particles.velocity = wp.array(records, Record, device="cpu")
    block.first_row, block.segment.active_end = 64, count
    kept = wp.zeros(1, wp.uint64, device="cpu")
    wp.launch(cull, 1, [model, particles, block, kept], device="cpu")

    needed = (np.linalg.norm(offset[:64], axis=1) <= 2 * RADIUS + REACH) | (flags != 0)
    assert kept.numpy()[0] == sum(1 << index for index in range(count) if needed[index])
