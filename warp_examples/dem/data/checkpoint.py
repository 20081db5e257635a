"""All that evolves in a run, as it is when a solver starts. `io/reading.py` makes one from a saved state."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from warp_examples.core.checks import Vector
from warp_examples.dem.scene.motion import Motion
from warp_examples.dem.scene.scene import Scene
from warp_examples.errors import InputError
from warp_examples.particles.columns import Column


@dataclass(frozen=True)
class Checkpoint:
    """A new run has one too, at step 0, so the solver's parts start a run and resume one in the same way."""

    gravity: Vector
    steps: int = 0
    is_saved: bool = False
    """Whether the checkpoint comes from a saved state."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Each part of the solver reads the arrays that its own `saved` method wrote."""
    half_steps: Mapping[Column, np.ndarray] = field(default_factory=dict)
    """The velocities and spins as the integrator holds them, half a step behind those of the scene's particles."""
    steered: Mapping[int, Motion] = field(default_factory=dict)
    """By wall, the last motion that a program gave it."""
    largest_overlap: float = 0.0
    """The largest overlap so far [radii]."""
    seconds_owed: float = 0.0
    """The time that calls of `run` have asked for, less the time taken [s]. It is under a step, and may be negative."""
    file_stamp: tuple[int, int] | None = None
    """The `stamp_of` the file that the checkpoint was read from."""

    def array(self, name: str, at_start: np.ndarray, is_optional: bool = False) -> np.ndarray:
        """The saved array, which must have the shape and the type of the one that a new run starts with."""
        if name not in self.arrays and self.is_saved and not is_optional:
            raise InputError(f"the saved state is damaged: it has no {name}. --input can still read its particles.")
        values, shape, dtype = self.arrays.get(name, at_start), at_start.shape, at_start.dtype
        if values.shape != shape or values.dtype != dtype or not np.isfinite(values).all():
            raise InputError(f"the saved state is damaged: {name} must be finite {dtype} of shape {shape}")
        return values


def checkpoint_of(scene: Scene) -> Checkpoint:
    """The checkpoint that a solver starts this scene from."""
    if scene.resumption:
        assert isinstance(scene.resumption.checkpoint, Checkpoint)
        return scene.resumption.checkpoint
    spheres = scene.resolved().spheres
    return Checkpoint(scene.gravity, arrays=spheres.bonds.as_saved() if spheres and spheres.bonds else {})
