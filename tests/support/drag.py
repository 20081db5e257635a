"""Hindered settling: Stokes's drag, which Richardson and Zaki's power of the voids makes stronger in a crowd."""

import warp as wp

from warp_examples import dem

RELAXATION, EXPONENT = 0.05, 4.65  # [s], and for creeping flow


@wp.func
def hindered(particle: dem.Particle) -> wp.vec3:
    """In a closed vessel, a suspension settles at a lone particle's speed times the voids to the exponent."""
    return -particle.velocity * particle.mass / (RELAXATION * wp.pow(1.0 - particle.solid_fraction, EXPONENT))
