"""What a resumed scene knows of the run that it goes on from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from warp_examples.core.checks import Vector
from warp_examples.dem.scene.clumps.shapes import Clump
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.particles.columns import Column


@dataclass(frozen=True)
class WholeScene:
    """What a rank knows of all the particles, when it has read only its own part of a state."""

    count: int
    bounds: np.ndarray
    kinds: Kinds
    has_frozen: bool


@dataclass(frozen=True)
class EarlierRun:
    """What a resumed scene takes over from the saved run, so that it keeps that run's units and ranges."""

    gravity: Vector
    """The gravity at the original start, which a program may since have changed."""
    origin: np.ndarray
    first_bounds: np.ndarray | None
    kinds: Kinds | None
    """The kinds of particle that set the run's ranges. Sinks may since have removed them."""
    clump_shapes: Sequence[Clump]
    extra_columns: Sequence[Column]
    whole: WholeScene | None
