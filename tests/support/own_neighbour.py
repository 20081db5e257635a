"""A rank that is its own neighbour has the bits of one process: python -m own_neighbour DEVICE"""

import sys

import numpy as np
import warp as wp
from grains import GRAIN, RADIUS

from benchmarks.mirror import own_neighbour
from warp_examples import dem

HALF = 0.5  # [m]; with a power of two, twins round alike


def twins(across):
    """Grains that flow through the faces between the halves."""
    random = np.random.default_rng(0)
    sites = (np.indices((48, across, 6)).reshape(3, -1).T + 0.5) * HALF / 48
    sites = np.rint((sites + random.uniform(0, 2e-4, sites.shape)) * 2**20) / 2**20
    position = (sites[:, None] + [(0, 0, 0), (HALF, 0, 0)]).reshape(-1, 3)
    velocity = np.repeat(random.uniform(-0.5, 0.5, sites.shape) + (0.2, 0, -0.5), 2, axis=0)
    spheres = dem.Spheres(position, RADIUS, density=2500, velocity=velocity)
    floor = dem.Plane((0, 0, 0), (0, 0, 1))
    return dem.Scene(spheres, GRAIN, walls=[floor], periodic=[(0, 2 * HALF), None, None], dt=4e-5)


if __name__ == "__main__":
    device = wp.get_device(sys.argv[1])
    scene = twins(1000 if device.is_cuda else 3)  # A GPU needs many blocks, for its interior to run beside the halo.
    whole = dem.Solver(scene, device)
    whole.run(seconds=0.06)
    expected = whole.snapshot()
    for through_nccl in {False, device.is_cuda}:
        rank = own_neighbour(scene, device, through_nccl)
        rank.run(seconds=0.06)
        own, sorts = rank.snapshot(everywhere=False), rank._engine.loop.schedule.clock.numpy()[0]["sorts"]
        assert (own["id"] % 2 == 0).any() and 2 < rank._engine.migrations < sorts, (rank._engine.migrations, sorts)
        for name in ("position", "velocity", "spin"):
            assert np.array_equal(own[name], expected[name][own["id"] - 1]), name
        assert len(own["id"]) == scene.count // 2
