"""A DEM problem as its user describes it: particles, a contact law, walls and a time step."""

import sys
import traceback
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any

from warp_examples.core.checks import (
    Coordinate,
    Index,
    Number,
    OneOf,
    Positive,
    Step,
    StepsInFrame,
    Vector,
    as_list,
    checked,
    interval,
    within,
)
from warp_examples.core.descriptions import Description
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.bonds import Bonds
from warp_examples.dem.laws.custom.exchanges import Exchange, exchange
from warp_examples.dem.laws.custom.forces import BodyForce, body_force
from warp_examples.dem.laws.custom.laws import contact_law
from warp_examples.dem.scene.cell import CellMotion
from warp_examples.dem.scene.changes import Change
from warp_examples.dem.scene.checks import check_scene, warnings_about
from warp_examples.dem.scene.clumps.shapes import Clump
from warp_examples.dem.scene.heat import Heat
from warp_examples.dem.scene.joining import joined
from warp_examples.dem.scene.materials import Material, Pair
from warp_examples.dem.scene.reports import Report
from warp_examples.dem.scene.resolved import ResolvedScene
from warp_examples.dem.scene.resumption import Resumption
from warp_examples.dem.scene.sources import Sink, Source
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.dem.scene.time_step import DefaultStep
from warp_examples.dem.scene.walls import Wall
from warp_examples.errors import InputError
from warp_examples.particles.columns import MOST_VALUES
from warp_examples.particles.space import Period


def _level_of_the_user() -> int:
    """Return the `stacklevel` of the innermost line that is neither ours nor that of `dataclasses`."""
    modules = (frame.f_globals.get("__name__", "") for frame, _line in traceback.walk_stack(sys._getframe(1)))
    ours = ("warp_examples.", "dataclasses")
    return next((level for level, name in enumerate(modules, 1) if not name.startswith(ours)), 1)


def _particles(name: str, value: Any) -> Any:
    parts = as_list(value)
    if not parts or not all(isinstance(part, Spheres) for part in parts):
        raise InputError(f"{name} must be dem.Spheres or dem.Clumps, or a list of those, not {value!r}")
    return parts if isinstance(value, list | tuple) else value


def _law(name: str, value: Any) -> Law:
    """Check a scene's law. A user's bare function stands for a law with no parameters."""
    if callable(value) and not isinstance(value, type):
        with within(name):
            return contact_law(value)
    law: Law = checked(name, value, Law)
    return law


def _force(name: str, value: Any) -> BodyForce:
    with within("forces"):
        return value if isinstance(value, BodyForce) else body_force(value)


def _exchange(name: str, value: Any) -> Exchange:
    with within("exchanges"):
        return value if isinstance(value, Exchange) else exchange(value)


def _scales(name: str, value: Any) -> dict[str, float]:
    scales = checked(name, value, dict)
    if len(scales) > MOST_VALUES or not all(isinstance(key, str) and key.isidentifier() for key in scales):
        raise InputError(f'{name} must have up to {MOST_VALUES} one-word names, as in {{"water": 1e-6}}, not {value!r}')
    return {key: Number(1e-24, 1e24)(f"the size of {key} in {name}", scale) for key, scale in scales.items()}


def _periods(name: str, value: Any) -> tuple[Period, ...]:
    if len(axes := as_list(value)) != 3:
        raise InputError(f"{name} needs one entry for each axis: None, or (low, high)")
    return tuple(None if ends is None else interval(name, axis, ends) for axis, ends in zip("xyz", axes, strict=True))


class _StepInUse:
    """Reading `Scene.dt` gives the step that a solver would take now. What is stored is only what was given."""

    def __get__(self, scene: "Scene | None", kind: type) -> float | None:
        if scene is None:
            return None  # The dataclass takes this for the argument's default.
        given = vars(scene)["dt"]
        if given is not None and not isinstance(given, DefaultStep):
            return float(given)
        step = DefaultStep(scene.resolved().dt)
        step.tuned = None if given is None else given.tuned
        return step

    def __set__(self, scene: "Scene", step: float | None) -> None:
        vars(scene)["dt"] = step


_STEP_IN_USE: Any = _StepInUse()


@dataclass
class Scene(Description):
    """Everything that defines a run. It may be edited, since each solver works from a copy of its own.

    Args:
        particles: The particles at the start: `Spheres`, `Clumps`, or a list of those. With a source, it may be None.
        contact: The law, and the default for whatever a material or a pair leaves out. See `contact_law` for your own.
        dt: The time step [s]. By default the solver takes one in which every impact gives its restitution.
        gravity: [m/s²].
        periodic: For each axis, None or its (low, high) bounds [m].
        outlet: A height [m], against gravity. The mass below it is reported as discharged.
        sources: Where particles come from.
        duration: How long the command line, and `Solver.run`, go on by default [s].
        until: With "settled", they end before `duration` once the particles are at rest.
        seed: The seed of the sources' random numbers, and of a built-in scene's lattice.
        forces: Your forces on each particle; see `body_force`. A force or law without parameters may be a `wp.func`.
        clumps: The shapes that sources name.
        changes: Constants that take new values during the run.
        max_overlap: A deeper overlap stops the run [radii of the smaller particle]. By default the law's own limit.
        cell_motion: The stages by which a box that is periodic along every axis deforms.
        values: Up to three amounts of your own that each particle carries: by name, a rough size of each.
        exchanges: Your functions for the flows of those values and of heat; see `exchange`.
    """

    particles: Annotated[Spheres | Sequence[Spheres], _particles] | Packing | None
    contact: Annotated[Law, _law]
    _: KW_ONLY
    walls: Sequence[Wall] = ()
    gravity: Vector = (0.0, 0.0, -9.81)
    dt: Step | DefaultStep | None = _STEP_IN_USE
    steps_per_frame: StepsInFrame = 100
    periodic: Annotated[Sequence[Period], _periods] = (None, None, None)
    outlet: Coordinate | None = None
    materials: Sequence[Material] = ()
    pairs: Sequence[Pair] = ()
    sources: Sequence[Source] = ()
    sinks: Sequence[Sink] = ()
    reports: Sequence[Report] = ()
    duration: Positive | None = None
    until: Annotated[str, OneOf(("settled",), "endings")] | None = None
    seed: Index = 0
    forces: Sequence[Annotated[BodyForce, _force]] = ()
    clumps: Sequence[Clump] = ()
    bonds: Bonds | None = None
    max_overlap: Annotated[float, Number(high=2.0, above=True)] | None = None
    changes: Sequence[Change] = ()
    cell_motion: Sequence[CellMotion] = ()
    heat: Heat | None = None
    values: Annotated[Mapping[str, float], _scales] = field(default_factory=dict)
    exchanges: Sequence[Annotated[Exchange, _exchange]] = ()
    resumption: Resumption | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._files: list[Path] = []
        self._warnings_given: set[str] = set()
        self._resolved: ResolvedScene | None = None
        super().__post_init__()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_resolved": None}

    def _check_together(self) -> None:
        resolved = self.resolved()
        check_scene(resolved, self.resumption)
        for warning in warnings_about(resolved):
            if warning not in self._warnings_given:  # A solver's copy shares this set, so it repeats no warning.
                self._warnings_given.add(warning)
                warnings.warn(warning, stacklevel=_level_of_the_user())

    def resolved(self) -> ResolvedScene:
        """Resolve the scene as it is now. Only a solver's copy caches the result, since any other may be edited."""
        if self._resolved:
            return self._resolved
        values = {key.name: vars(self)[key.name] for key in fields(self)}
        if isinstance(self.particles, list):
            values["particles"] = joined(self.particles, self.materials)
        elif isinstance(self.particles, Packing) and self.seed:
            values["particles"] = replace(self.particles, lattice=replace(self.particles.lattice, seed=self.seed))
        values["sources"] = [source.in_cell(self.periodic) for source in self.sources]
        earlier = resumption.earlier if (resumption := values.pop("resumption")) else None
        values["gravity"] = earlier.gravity if earlier else self.gravity
        resolved = ResolvedScene(given_dt=values.pop("dt"), earlier=earlier, **values)
        self._resolved = resolved if self._why_sealed else None
        return resolved

    @property
    def count(self) -> int:
        """The number of spheres at the start, with those of the sources that fill at once."""
        return self.resolved().count

    @property
    def frames(self) -> int | None:
        """The number of frames that cover `duration`."""
        return self.resolved().frames

    @property
    def count_changes(self) -> bool:
        return self.resolved().count_changes

    @property
    def files_read(self) -> list[Path]:
        """The files that `read_scene` took its particles, meshes and clumps from. No output may replace them."""
        return self._files
