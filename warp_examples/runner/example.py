"""What an example tells the runner about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from warp_examples.files.table import ParticleTable


@dataclass(frozen=True)
class Example:
    """A scene may be any object with a `count` of particles."""

    name: str
    description: str
    solver: Any
    """A subclass of `Simulation`."""
    scenes: Mapping[str, Callable[[int, int], Any]]
    """Functions of the particle count and the seed. The first is the default."""
    with_particles: Callable[[Any, ParticleTable], Any] | None = None
    """Puts the particles of `--input` into a scene."""
    restore: Callable[[Mapping[str, np.ndarray]], Any] | None = None
    """Makes the scene that goes on from a saved state, for `--resume`."""
    read_scene: Callable[[Path, Path | None], Any] | None = None
    """Reads a `.toml` scene; the second path, from `--input`, replaces its particles."""
    cpu_particles: int = 4096
    gpu_particles: int = 1_048_576
    frames: int = 200
    exponent: int = 1
    """A step's cost is expected to grow as the count to this power."""
