"""The default time step of a scene, and the longest stable one."""

import math
from collections.abc import Sequence
from decimal import ROUND_DOWN, Context
from itertools import product

import numpy as np

from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.laws.law import DEEPEST_IMPACT, Impact, TimeSteps
from warp_examples.dem.scene.clumps.shapes import Clump, unit_shape
from warp_examples.dem.scene.drawing import DrawingLimits
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.mass import Moments, surface_moments
from warp_examples.dem.scene.materials import MaterialTable
from warp_examples.dem.scene.spheres import Spheres
from warp_examples.dem.scene.walls import Wall

_LONGEST_MOVE = 0.25  # in a step, in radii of the smallest particle
_CONTACTS_ALLOWED_FOR = 2  # The laws' own steps already allow for this many contacts in one direction.
_FEWEST_CONTACTS = 12  # that a body is taken to have, however small it is
_LOAD_ON_A_PARTICLE = 27.0  # `_contacts_per_kilogram` times the mass, for a ball among its equals, rounded up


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


def step_share_for_clumps(smallest: float, given: Spheres | None, clumps: Sequence[Clump]) -> float:
    """Return the share of a lone contact's step that suits an impact on a clump or on frozen spheres."""
    contacts, overlapping = [1.0], [1.0]
    if given and given.frozen.any():
        contacts.append(_contacts_side_by_side(given.position[given.frozen], given.radius[given.frozen], smallest))
    for unit in map(unit_shape, clumps):
        contacts.append(_contacts_side_by_side(unit.offsets, unit.radii, unit.radii.min()))
        overlapping.append(unit.volume_ratio)  # A clump has less mass for each of its spheres if those overlap.
    return min(1.0, math.sqrt(_CONTACTS_ALLOWED_FOR / (max(contacts) * max(overlapping))))


def _surface_near(wall: Wall, bounds: np.ndarray, radius: float) -> Moments:
    """Return the moments of a wall's area. Of an endless wall, that is the part around the particles' `bounds`."""
    if whole := wall.area_moments():
        return whole
    corners = np.array(list(product(*(bounds + np.array([[-radius], [radius]])).T)))
    vertices, faces, _marks = wall.triangles(
        DrawingLimits(corners, np.empty((0, 3)), np.empty((0, 3)), np.empty(0, bool))
    )
    if wall.flat_normal:  # The plane was not cut off, so it is shrunk to the area of the box's shadow.
        sides = np.ptp(corners, axis=0)
        shadow, square = sides.prod() * (np.abs(wall.flat_normal) / sides).sum(), surface_moments(vertices[faces])
        return Moments(shadow, square.centroid, square.covariance * shadow / square.amount)
    return surface_moments(vertices[faces])


def _contacts_per_kilogram(wall: Wall, bounds: np.ndarray, radius: float) -> float:
    """Return the highest ω² of a body that is covered with spheres of this radius, on springs of 1 N/m [1/kg].

    Each spring is taken to act in all directions, and particles to touch both sides of a wall that is no solid.
    """
    from scipy.linalg import eigh

    assert wall.body is not None
    surface, properties, pivot = _surface_near(wall, bounds, radius), wall.mass_properties, np.array(wall.pivot)
    sides = 1 if wall.flat_normal or wall.volume_moments() else 2
    contacts = _FEWEST_CONTACTS + sides * surface.amount / (2 * math.sqrt(3) * radius**2)

    def about_pivot(centre: np.ndarray, unit_inertia: np.ndarray) -> np.ndarray:
        """The 6 × 6 mass matrix of one kilogram, less its fixed axes."""
        lever = np.cross(np.eye(3), centre - pivot)
        matrix = np.block([[np.eye(3), lever.T], [lever, unit_inertia + lever @ lever.T]])
        return matrix[np.ix_(free, free)]

    free = wall.body.freedom
    springs = contacts * about_pivot(surface.centroid, surface.unit_inertia)
    masses = properties.mass * about_pivot(properties.center, properties.inertia / properties.mass)
    return float(eigh(springs, masses, eigvals_only=True)[-1])


def step_share_for_bodies(walls: Sequence[Wall], kinds: Kinds, bounds: np.ndarray) -> float:
    """Return the share of the particles' own step that suits the bodies. It is 1 unless one is light for its area."""
    radius, particle = float(kinds.radius.min()), float(kinds.mass[kinds.radius.argmin()])
    shares = [1.0]
    for wall in walls:
        if wall.body:
            heaviness = _LOAD_ON_A_PARTICLE / (particle * _contacts_per_kilogram(wall, bounds, radius))
            # The springs limit the step to the root of that ratio. The dampers, which go as the root of a contact's
            # reduced mass, limit it in proportion.
            shares += [math.sqrt(heaviness), heaviness * math.sqrt(1 + particle / wall.mass_properties.mass)]
    return min(shares)


def time_steps(
    kinds: Kinds, table: MaterialTable, walls: Sequence[Wall], bonds: Bonds | None, share: float, speed: float
) -> TimeSteps:
    """Return the steps that the contacts, the bonds and the top `speed` [m/s] allow. Contacts get only a `share`."""
    limits = []
    for material in kinds.materials:
        own = kinds.chosen(kinds.material == material)
        others = {(table.between(material, other), False, False) for other in kinds.materials}
        others |= {(table.against(material, wall), True, wall.rigid) for wall in walls}
        # These rows have the shortest contact time, the shortest Rayleigh time, and the most damping for a stiffness.
        for row in {own.mass.argmin(), (own.mass / own.radius).argmin(), own.mass.argmax()}:
            radius, mass = float(own.radius[row]), float(own.mass[row])
            limits += [table.own(material).time_steps(Impact(radius, mass, *other)) for other in others]
    usual, longest = (share * np.min(limits, axis=0)).tolist()
    if bonds:
        for row in {kinds.mass.argmin(), (kinds.mass / kinds.radius).argmin()}:
            of_bonds = bonds.time_steps(float(kinds.radius[row]), float(kinds.mass[row]), float(kinds.radius.max()))
            usual, longest = min(usual, of_bonds.usual), min(longest, of_bonds.longest)
    if speed and math.isfinite(usual):
        usual = min(usual, _LONGEST_MOVE * float(kinds.radius.min()) / speed)
    return TimeSteps(float(Context(prec=2, rounding=ROUND_DOWN).create_decimal(repr(usual))), longest)
