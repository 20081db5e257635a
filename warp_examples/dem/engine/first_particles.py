"""Puts a scene's particles on the device, with what a saved state adds to them."""

import numpy as np

from warp_examples.dem.data.checkpoint import Checkpoint
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.particles.columns import INVERSE_MASS, RADIUS, SOLID_FRACTION, SPIN, VELOCITY
from warp_examples.particles.store import ParticleStore


def upload_spheres(
    particles: ParticleStore, given: Spheres, checkpoint: Checkpoint, chosen: np.ndarray | slice
) -> None:
    values = {VELOCITY: given.velocity, RADIUS: given.radius, SPIN: given.spin}
    values |= {INVERSE_MASS: ~given.frozen / given.mass, **given.extra_columns, **checkpoint.half_steps}
    if given.grouping:  # contacts see the mass of a whole clump
        values[INVERSE_MASS] = given.grouping.for_each_sphere(given.grouping.inverse_mass)
    if SOLID_FRACTION.name in checkpoint.arrays:
        values[SOLID_FRACTION] = checkpoint.array(SOLID_FRACTION.name, np.zeros(given.count, np.float32))
    position = given.position
    if "undeformed_position" in checkpoint.arrays:
        position = checkpoint.array("undeformed_position", position)
    particles.upload(position[chosen], {column: rows[chosen] for column, rows in values.items()})
