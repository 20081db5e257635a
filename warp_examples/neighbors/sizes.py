"""Size classes. Each has a grid of its own, so that small particles never search cells made for large ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_WIDEST_CLASS = 1.7  # the ratio of the radii within one class


@dataclass(frozen=True)
class SizeClass:
    largest: float
    """The class's largest radius [m]. Its radii are all above the largest of the class before."""
    share: float
    """The fraction of all particles that are in the class."""


def size_classes(radii: np.ndarray, weights: np.ndarray) -> list[SizeClass]:
    """Return the classes of these radii [m], smallest first. `weights` says how many particles have each radius."""
    radii = radii.astype(np.float32)
    band = (np.log(radii.max() / radii) / math.log(_WIDEST_CLASS)).astype(int)
    members = [band == number for number in np.unique(band)[::-1]]
    total = float(weights.sum()) or 1.0
    return [SizeClass(float(radii[group].max()), float(weights[group].sum()) / total) for group in members]


def most_numerous(classes: Sequence[SizeClass]) -> SizeClass:
    return max(classes, key=lambda size: size.share)
