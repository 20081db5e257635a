"""Refusing ranks that were given different scenes, as when each has drawn its own random numbers."""

import zlib
from dataclasses import astuple

import numpy as np

from warp_examples.core.checks import Vector
from warp_examples.dem.io.saving import scene_arrays
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.spheres import Packing
from warp_examples.domain.ranks import Ranks
from warp_examples.errors import InputError


def _particle_values(scene: ResolvedScene) -> list:
    given = scene.particles
    if given is None or scene.whole:  # shares differ by design
        return []
    if isinstance(given, Packing):
        return [*astuple(given.lattice), given.one_radius, given.one_mass]
    motion = [given.position, given.velocity, given.spin]
    return [*motion, given.radius, given.mass, given.frozen, given.ids, given.types, *given.extra_columns.values()]


def _checksum(values: list) -> int:
    checksum = 0
    for value in values:
        checksum = zlib.crc32(np.ascontiguousarray(value).data, checksum)
    return checksum


def require_one_scene(scene: ResolvedScene, gravity: Vector, ranks: Ranks) -> None:
    settings = list(scene_arrays(scene, gravity, {}).values())
    own = {"particles": _checksum(_particle_values(scene)), "walls or settings": _checksum(settings)}
    everyone = ranks.allgather(own)
    for rank, checksums in enumerate(everyone):
        for part in own:
            if checksums[part] != everyone[0][part]:
                raise InputError(
                    f"rank {rank}'s scene has other {part} than rank 0's. Give every rank the whole of one scene, "
                    "with one seed for any random numbers, or give each a plain dem.Solver."
                )
