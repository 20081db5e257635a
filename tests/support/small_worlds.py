"""Small scenes, and worlds of them that share their launches."""

from dataclasses import replace

import warp as wp

from warp_examples import dem


def with_a_lid(count=60, seed=0, **keys):
    scene = dem.bed(count, seed)
    scene.walls = [*scene.walls, dem.Plane((0, 0, 0.045), (0, 0, -1), name="lid", **keys)]
    return replace(scene, steps_per_frame=50)


def worlds_of(scenes, device):
    worlds = dem.Worlds(scenes, device, threads=2)
    assert worlds[0]._plan.merges
    return worlds


def on_device(mask, device):
    return wp.array(mask, dtype=wp.bool, device=device)
