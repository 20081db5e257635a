"""The circle in which two elastic spheres meet: by Hertz if they are dry, and by JKR if they stick.

JKR is simplest in s = sqrt(a), where a is the circle's radius, and in the *stickiness* c = sqrt(4 π γ / E*):

    δ = s⁴/R* − c s        F = E* (4 s⁶ / (3 R*) − 2 c s³)
"""

import warp as wp

from warp_examples.dem.laws.law import Contact

# The pull is greatest where s³ = (3/4) c R*. The gap there is this share of (c R*)^(4/3) / R*.
NECK_SHARE = 0.25 * 0.75 ** (1 / 3)
_NEWTON_STEPS = 3  # from the first guess, these reach the precision of float32 at any overlap


@wp.struct
class Patch:
    radius: float  # [m]
    force: float  # elastic, and positive if it repels [N]
    energy: float  # elastic, less that of the surfaces that have joined [J]
    pull_off: float  # the greatest pull that it can bear [N]


@wp.func
def dry_patch(stiffness: float, contact: Contact) -> Patch:
    """`stiffness` is (4/3) E* [Pa]."""
    patch = Patch()
    patch.radius = wp.sqrt(contact.overlap * contact.radius)
    patch.force = stiffness * patch.radius * contact.overlap
    patch.energy = 0.4 * patch.force * contact.overlap
    return patch


@wp.func
def longest_neck(stickiness: float, radius: float) -> float:
    """The gap at which a stretched contact lets go [m]."""
    return NECK_SHARE * stickiness * wp.cbrt(stickiness * radius)


@wp.func
def sticky_patch(stiffness: float, stickiness: float, contact: Contact) -> Patch:
    """The overlap must be over −`longest_neck`."""
    # Solve s⁴ − c R* s = δ R*, starting from the s that a contact has at no overlap.
    linear = stickiness * contact.radius
    constant = contact.overlap * contact.radius
    root = wp.sqrt(wp.sqrt(constant + linear * wp.cbrt(linear)))
    for _step in range(_NEWTON_STEPS):
        cube = root * root * root
        root = (3.0 * cube * root + constant) / (4.0 * cube - linear)

    patch = Patch()
    patch.radius = root * root
    dent = patch.radius * patch.radius / contact.radius  # the overlap of a dry patch of this radius [m]
    neck = stickiness * root  # by how much adhesion lessens that [m]
    patch.force = stiffness * patch.radius * (dent - 1.5 * neck)
    patch.energy = stiffness * patch.radius * (0.4 * dent * dent - dent * neck + 0.375 * neck * neck)
    patch.pull_off = 0.5625 * stiffness * stickiness * linear
    return patch
