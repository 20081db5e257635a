"""The default time step of a scene, and the longest stable one."""

import math
from collections.abc import Sequence
from decimal import ROUND_DOWN, Context

import numpy as np

from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.laws.law import DEEPEST_IMPACT, Impact, TimeSteps
from warp_examples.dem.scene.clumps.shapes import Clump, unit_shape
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.materials import MaterialTable
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.scene.walls import Wall

_LONGEST_MOVE = 0.25  # in a step, in radii of the smallest particle
_CONTACTS_ALLOWED_FOR = 2  # The laws' own steps already allow for this many contacts in one direction.


class DefaultStep(float):
    """The `dt` of a scene that was given none. A scene that gets it, as from `dataclasses.replace`, has none too."""

    tuned: tuple[float, float] | None = None
    """A built-in scene's own step, and the default step that it replaces [s]. It applies until that default changes."""


def _contacts_side_by_side(centres: np.ndarray, radii: np.ndarray, smallest: float) -> float:
    """Return how many full contacts a sphere of radius `smallest` can have with these spheres, which move as one."""
    from scipy.spatial import KDTree

    # A sphere that is pressed into one of them touches the others within this distance, less deeply.
    footprints = np.sqrt(2 * (radii + smallest) * DEEPEST_IMPACT * smallest)
    touched = KDTree(centres).query_ball_point(centres, footprints, return_length=True)
    return float(1 + 2 / 3 * (touched.max() - 1))


def stiffening(smallest: float, given: Spheres | None, clumps: Sequence[Clump]) -> float:
    """Return how many times stiffer than one contact an impact on a clump or on frozen spheres can be."""
    contacts, overlapping = [1.0], [1.0]
    if given and given.frozen.any():
        contacts.append(_contacts_side_by_side(given.position[given.frozen], given.radius[given.frozen], smallest))
    for unit in map(unit_shape, clumps):
        contacts.append(_contacts_side_by_side(unit.offsets, unit.radii, unit.radii.min()))
        overlapping.append(unit.volume_ratio)  # A clump has less mass for each of its spheres if those overlap.
    return max(contacts) * max(overlapping)


def time_steps(
    kinds: Kinds, table: MaterialTable, walls: Sequence[Wall], bonds: Bonds | None, stiffer_by: float, speed: float
) -> TimeSteps:
    """Return the steps that the contacts, the bonds and the top `speed` [m/s] allow. `stiffer_by` is `stiffening`."""
    limits = []
    for material in kinds.materials:
        own = kinds.chosen(kinds.material == material)
        others = {(table.between(material, other), False, False) for other in kinds.materials}
        others |= {(table.against(material, wall), True, wall.rigid) for wall in walls}
        # These rows have the shortest contact time, the shortest Rayleigh time, and the most damping for a stiffness.
        for row in {own.mass.argmin(), (own.mass / own.radius).argmin(), own.mass.argmax()}:
            radius, mass = float(own.radius[row]), float(own.mass[row])
            limits += [table.own(material).time_steps(Impact(radius, mass, *other)) for other in others]
    usual, longest = (min(1.0, math.sqrt(_CONTACTS_ALLOWED_FOR / stiffer_by)) * np.min(limits, axis=0)).tolist()
    if bonds:
        for row in {kinds.mass.argmin(), (kinds.mass / kinds.radius).argmin()}:
            of_bonds = bonds.time_steps(float(kinds.radius[row]), float(kinds.mass[row]), float(kinds.radius.max()))
            usual, longest = min(usual, of_bonds.usual), min(longest, of_bonds.longest)
    if speed and math.isfinite(usual):
        usual = min(usual, _LONGEST_MOVE * float(kinds.radius.min()) / speed)
    return TimeSteps(float(Context(prec=2, rounding=ROUND_DOWN).create_decimal(repr(usual))), longest)
