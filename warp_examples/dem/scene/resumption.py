"""What a scene that was read from a saved state holds beyond its description."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warp_examples.core.checks import Vector
from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.scene.clumps.shapes import Clump
from warp_examples.dem.scene.kinds import Kinds
from warp_examples.dem.scene.motion import Motion


@dataclass(frozen=True)
class Share:
    """What one rank knows of the whole, where its scene has only some of a state's particles."""

    serials: np.ndarray
    """The serial number of each particle in this share."""
    count: int
    bounds: np.ndarray
    kinds: Kinds
    has_frozen: bool


@dataclass(frozen=True)
class AsSaved:
    """The scene as it was read, for telling what a program has changed in it since."""

    settled: dict[str, Any]
    """By argument of the scene, what the run so far depends on."""
    reports: list[dict[str, Any]]
    bonds: Bonds | None
    default_step: float


@dataclass
class Resumption:
    """What a saved state holds beyond its particles and its scene."""

    steps: int
    origin: np.ndarray
    velocity: np.ndarray
    """As the integrator holds it: under a frictional law, half a step behind the positions."""
    spin: np.ndarray
    first_gravity: Vector
    """That of the original start. The scene has the present one, which a program may have changed."""
    steered: dict[int, Motion] = field(default_factory=dict)
    """By wall, the last motion that a program gave it."""
    largest_overlap: float = 0.0
    """So far, in radii."""
    seconds_owed: float = 0.0
    """By how much the calls of `run` have asked for more than was taken. It is under a step, and may be negative."""
    first_bounds: np.ndarray | None = None
    """The `bounds` of the scene at the original start."""
    earlier_kinds: Kinds | None = None
    """Those that set the run's ranges, which sinks may since have removed."""
    clump_shapes: Sequence[Clump] = ()
    """All that the run has had, if it has clumps."""
    share: Share | None = None
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The rest of the state, for the parts of the solver that wrote it."""
    as_saved: AsSaved | None = None
    file_stamp: tuple[int, int] | None = None
    """The `stamp_of` the file that it was read from."""
