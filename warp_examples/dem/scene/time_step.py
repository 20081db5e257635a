"""The default time step of a scene, and the longest stable one."""

import math
from decimal import ROUND_DOWN, Context
from typing import TYPE_CHECKING

import numpy as np

from warp_examples.core.checks import Step, checked, within
from warp_examples.dem.laws.law import DEEPEST_IMPACT, Meeting, TimeSteps
from warp_examples.dem.scene.clumps.shapes import unit_shape
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.errors import InputError

if TYPE_CHECKING:
    from warp_examples.dem.scene.resolved import ResolvedScene

_LONGEST_MOVE = 0.25  # in a step, in radii of the smallest particle
_CONTACTS_ALLOWED_FOR = 2  # in one direction; the laws' own steps have this much to spare


class DefaultStep(float):
    """The `dt` of a scene that was given none. A scene that gets it, as from `dataclasses.replace`, has none too."""

    tuned: tuple[float, float] | None = None
    """A built-in scene's own step, and the default step that it stands in for [s]. It holds while that default does."""


def _contacts_side_by_side(centres: np.ndarray, radii: np.ndarray, smallest: float) -> float:
    """How many whole contacts a sphere of radius `smallest` can have at once with these spheres, which move as one."""
    from scipy.spatial import KDTree

    # A sphere that is pressed into one of them touches the others within this distance, less deeply.
    footprints = np.sqrt(2 * (radii + smallest) * DEEPEST_IMPACT * smallest)
    touched = KDTree(centres).query_ball_point(centres, footprints, return_length=True)
    return float(1 + 2 / 3 * (touched.max() - 1))


def _stiffening(scene: "ResolvedScene") -> float:
    """By how many times the contacts of one impact on a clump or on frozen spheres can be stiffer than one contact."""
    smallest, given = float(scene.kinds.radius.min()), scene.particles
    contacts, overlapping = [1.0], [1.0]
    if isinstance(given, Spheres) and given.frozen.any():
        contacts.append(_contacts_side_by_side(given.position[given.frozen], given.radius[given.frozen], smallest))
    for unit in map(unit_shape, scene.clump_shapes[1:] if scene.has_clumps else ()):
        contacts.append(_contacts_side_by_side(unit.offsets, unit.radii, unit.radii.min()))
        overlapping.append(unit.volume_ratio)  # a clump has less mass for each of its spheres, if those overlap
    return max(contacts) * max(overlapping)


def _greatest_speed(scene: "ResolvedScene") -> float:
    """Of the particles that the scene is given, and of those that its sources make [m/s]."""
    speeds = [math.hypot(*source.velocity) for source in scene.sources]
    if isinstance(scene.particles, Spheres):
        speeds.append(float(np.linalg.norm(scene.particles.velocity, axis=1).max()))
    return max(speeds, default=0.0)


def _steps_of_contacts(scene: "ResolvedScene") -> TimeSteps:
    kinds, table, limits = scene.kinds, scene.material_table, []
    for material in kinds.materials:
        own = kinds.chosen(kinds.material == material)
        others = {(table.between(material, other), False, False) for other in kinds.materials}
        others |= {(table.against(material, wall), True, wall.rigid) for wall in scene.walls}
        # These have the shortest contact time, the shortest Rayleigh time, and the most damping for their stiffness.
        for row in {own.mass.argmin(), (own.mass / own.radius).argmin(), own.mass.argmax()}:
            radius, mass = float(own.radius[row]), float(own.mass[row])
            limits += [table.own(material).time_steps(Meeting(radius, mass, *other)) for other in others]
    return TimeSteps(*np.min(limits, axis=0).tolist())


def time_steps(scene: "ResolvedScene") -> TimeSteps:
    contacts, kinds = _steps_of_contacts(scene), scene.kinds
    shortening = min(1.0, math.sqrt(_CONTACTS_ALLOWED_FOR / _stiffening(scene)))
    usual, longest = shortening * contacts.usual, shortening * contacts.longest
    if scene.bonds:
        for row in {kinds.mass.argmin(), (kinds.mass / kinds.radius).argmin()}:
            bonds = scene.bonds.time_steps(float(kinds.radius[row]), float(kinds.mass[row]), float(kinds.radius.max()))
            usual, longest = min(usual, bonds.usual), min(longest, bonds.longest)
    if (speed := _greatest_speed(scene)) and math.isfinite(usual):
        usual = min(usual, _LONGEST_MOVE * float(kinds.radius.min()) / speed)
    return TimeSteps(float(Context(prec=2, rounding=ROUND_DOWN).create_decimal(repr(usual))), longest)


def chosen_step(scene: "ResolvedScene") -> float:
    """The step that the scene was given, or else the default [s]."""
    given = scene.given_dt
    if isinstance(given, DefaultStep):
        if given.tuned and given.tuned[1] == scene.time_steps.usual:
            return given.tuned[0]
    elif given is not None:
        return given
    if math.isinf(scene.time_steps.usual):
        raise InputError(f"the {scene.contact.name} law has no stiffness or damping to derive a step from; give dt")
    with within("the step that follows from the law and the particles"):
        return float(checked("dt", scene.time_steps.usual, Step))
