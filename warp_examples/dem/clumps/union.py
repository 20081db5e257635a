"""The volume, the centre and the inertia of spheres that overlap, with every point counted once.

Between each two spheres lies the plane through the circle where they meet. Those planes cut the union into one convex
part for each sphere, which is integrated along rays from its centre. A sphere that overlaps no other is exact.
"""

import math
from dataclasses import dataclass

import numpy as np

_RAYS_IN_ALL = 200_000
_FEWEST_RAYS = 2_000  # for each sphere


@dataclass(frozen=True)
class Solid:
    volume: float
    centre: np.ndarray
    inertia: np.ndarray
    """About the centre, over the mass: 3 × 3."""


def _directions(count: int) -> np.ndarray:
    """Evenly spread, on a spiral that turns by the golden angle."""
    height = 1 - (2 * np.arange(count) + 1) / count
    turn, across = np.arange(count) * math.pi * (3 - math.sqrt(5)), np.sqrt(1 - height**2)
    return np.column_stack([across * np.cos(turn), across * np.sin(turn), height])


def _own_stretch(centres: np.ndarray, radii: np.ndarray, own: int, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each ray from a sphere's centre enters its part, and where it leaves. The two are equal if it misses."""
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
    for own, (centre, radius) in enumerate(zip(centres - middle, radii, strict=True)):
        enters, leaves = _own_stretch(centres, radii, own, rays)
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
