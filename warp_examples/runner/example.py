"""What an example tells the runner about itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from warp_examples.core.simulation import Ending, Finding
from warp_examples.files.table import ParticleTable


@dataclass(frozen=True)
class Example:
    """Describes an example to the runner. Its scenes may be any objects with a `count` of particles."""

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
    read_scene: Callable[..., Any] | None = None
    """Reads a `.toml` scene from a path. A second path, from `--input`, or else None, replaces its particles."""
    cpu_particles: int = 4096
    gpu_particles: int = 1_048_576
    frames: int = 200
    exponent: int = 1
    """A step's cost is expected to grow as the count to this power."""
    override: Callable[[Any, Mapping[str, Any]], Any] | None = None
    """Applies the keys and values of `--set` to a built-in scene. With it, `read_scene` is given `overrides=` too."""
    frames_of: Callable[[Any], int | None] | None = None
    """The frames that a scene asks for, if it does."""
    findings: Callable[[Any], Sequence[Finding]] | None = None
    """Gives the findings to print about a solver at the end of its run."""
    contacts: Callable[[Any], Mapping[str, np.ndarray]] | None = None
    """A solver's contacts, for ParaView, as `dem.Solver.contacts` gives them."""
    mpi_solver: Any = None
    """The solver for several ranks, which only DEM has."""
    remarks: Callable[[Any], Sequence[str]] | None = None
    """Lines about a solver that end the printed summary."""
    has_threads: bool = False
    """Whether the solver takes `threads=`, the most CPU threads to use."""
    fields: Callable[..., Mapping[str, np.ndarray]] | None = None
    """For `--fields`: gives grids as `dem.Solver.fields` does, from a solver, a box, a cell's size and a `Reader`."""
    ending: Callable[[Any], Ending | None] | None = None
    """Gives the condition, if any, that ends a solver's run before its last frame."""
    sweep: Callable[..., None] | None = None
    """Runs `--vary`, `--match` and `--table`, which only DEM has."""
