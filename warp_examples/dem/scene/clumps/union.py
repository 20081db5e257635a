"""The volume, the centre and the inertia of spheres that overlap, with every point counted once.

Between each two spheres lies the plane through the circle where they meet. Those planes cut the union into one convex
part for each sphere, which is integrated along rays from its centre. A sphere that overlaps no other is exact.
The parts are the cells of a power diagram. Each has some fifteen faces, so the work is linear in the spheres.
"""

import math
from dataclasses import dataclass

import numpy as np

_RAYS_IN_ALL = 200_000
_FEWEST_RAYS = 2_000  # for each sphere
_FEW_SPHERES = 32  # With no more than this, trying every plane is quicker than finding the faces.


@dataclass(frozen=True)
class Solid:
    volume: float
    centre: np.ndarray
    inertia: np.ndarray  # the 3 × 3 tensor about the centre, divided by the mass


def _directions(count: int) -> np.ndarray:
    """Return unit vectors that are evenly spread, on a spiral that turns by the golden angle."""
    height = 1 - (2 * np.arange(count) + 1) / count
    turn, across = np.arange(count) * math.pi * (3 - math.sqrt(5)), np.sqrt(1 - height**2)
    return np.column_stack([across * np.cos(turn), across * np.sin(turn), height])


def _neighbours(centres: np.ndarray, radii: np.ndarray) -> list[np.ndarray]:
    """List, for each sphere, itself and the spheres whose planes may bound its part, in order; or none if no part."""
    count = len(radii)
    if count <= _FEW_SPHERES:
        return [np.arange(count)] * count
    from scipy.spatial import ConvexHull

    # Two cells share a face where their spheres, lifted to the height |c|² − r², share an edge of the lower hull.
    # Points far away close the outer cells, and give the hull a volume even if the centres lie in a line.
    _, distinct = np.unique(np.column_stack([centres, radii]), axis=0, return_index=True)
    size = (np.linalg.norm(centres, axis=1) + radii).max()
    points = np.concatenate([centres[distinct] / size, 4 * _directions(8)])
    heights = (points**2).sum(axis=1) - np.pad(radii[distinct] / size, (0, 8)) ** 2
    hull = ConvexHull(np.column_stack([points, heights]), qhull_options="QJ")
    corners = np.append(distinct, [count] * 8)[hull.simplices[hull.equations[:, 3] < 0]]
    pairs = np.unique(np.column_stack([np.repeat(corners, 4, axis=1).ravel(), np.tile(corners, 4).ravel()]), axis=0)
    pairs = pairs[(pairs < count).all(axis=1)]
    return np.split(pairs[:, 1], np.searchsorted(pairs[:, 0], np.arange(1, count)))


def _own_stretch(centres: np.ndarray, radii: np.ndarray, own: int, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each ray from a sphere's centre enters and leaves its part. The two are equal if the ray misses."""
    offsets = centres - centres[own]
    distances = np.linalg.norm(offsets, axis=1)
    is_within = distances + radii[own] <= radii
    is_twin = (distances == 0) & (radii == radii[own])
    if (is_within & ~is_twin).any() or is_twin[:own].any():
        return np.zeros(len(rays)), np.zeros(len(rays))
    cuts = (distances < radii + radii[own]) & (distances + radii > radii[own]) & ~is_twin
    # A point x is on this sphere's side of a plane where x · offset ≤ limit.
    limits = (distances[cuts] ** 2 + radii[own] ** 2 - radii[cuts] ** 2) / 2
    slopes = rays @ offsets[cuts].T
    crossings = limits / np.where(slopes == 0, 1e-300, slopes)
    leaves = np.where(slopes >= 0, crossings, np.inf).min(axis=1, initial=radii[own]).clip(min=0)
    enters = np.where(slopes < 0, crossings, 0).max(axis=1, initial=0)
    return np.minimum(enters, leaves), leaves


def union_of(centres: np.ndarray, radii: np.ndarray) -> Solid:
    rays = _directions(max(_FEWEST_RAYS, _RAYS_IN_ALL // len(radii)))
    middle = centres.mean(axis=0)
    volume, first_moment, second_moment = 0.0, np.zeros(3), np.zeros((3, 3))
    for own, near in enumerate(_neighbours(centres - middle, radii)):
        if not len(near):
            continue
        centre, radius = centres[own] - middle, radii[own]
        enters, leaves = _own_stretch(centres[near], radii[near], int(np.searchsorted(near, own)), rays)
        if not (leaves > enters).any():
            continue
        # For each ray, the integrals of r², r³ and r⁴ over what is cut away from the whole sphere.
        cut = [(radius**power - leaves**power + enters**power) / power * 4 * math.pi / len(rays) for power in (3, 4, 5)]
        part = 4 / 3 * math.pi * radius**3 - cut[0].sum()
        first = -cut[1] @ rays
        second = 4 / 15 * math.pi * radius**5 * np.eye(3) - (cut[2] * rays.T) @ rays
        volume += part
        first_moment += first + part * centre
        second_moment += second + np.outer(first, centre) + np.outer(centre, first) + part * np.outer(centre, centre)
    centre = first_moment / volume
    spread = second_moment / volume - np.outer(centre, centre)
    return Solid(float(volume), middle + centre, np.trace(spread) * np.eye(3) - spread)
