"""A *case* is one world of a sweep: the scene with some values set. Its *outcome* is what that world found."""

import functools
import hashlib
import math
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import warp as wp

from warp_examples.dem.results.settling import SETTLED_AT
from warp_examples.dem.scene.reports import QUANTITIES
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.solver import Solver
from warp_examples.domain.ranks import Ranks
from warp_examples.errors import InputError
from warp_examples.runner.example import Example
from warp_examples.runner.preparation import prepare

# A scene without reports gives these parts of its last summary.
_OF_A_SUMMARY = {
    "kinetic_energy": "J",
    "potential_energy": "J",
    "contacts_per_particle": "",
    "largest_overlap": "radii",
}


@dataclass(frozen=True)
class Case:
    values: dict[str, Any]
    scene: Scene
    frames: int
    inputs: list[Path]
    key: str
    """The key is the same for two cases only if all that they were made from is, the contents of files included."""

    def __str__(self) -> str:
        return in_words(self.values)


@dataclass(frozen=True)
class Outcome:
    results: dict[str, float]
    note: str = ""
    """Why the world stopped, or why a result has no value."""

    def __getitem__(self, name: str) -> float:
        return self.results.get(name, math.nan)


def short(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def in_words(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {short(value)}" for key, value in values.items()) or "the scene's own values"


def units_of(scene: Scene) -> dict[str, str]:
    """Return the unit of each result that a scene gives, by its name."""
    units = {report.title: QUANTITIES[report.quantity].unit for report in scene.reports}
    if not units:
        units = _OF_A_SUMMARY | ({} if scene.outlet is None else {"discharged_mass": "kg"})
    return units | ({SETTLED_AT: "s"} if scene.until else {})


def outcome_of(world: Solver) -> Outcome:
    findings = world.findings()
    results = ({} if world.scene.reports else world.summary()) | {own.name: own.value for own in findings}
    missing = [own for own in findings if math.isnan(own.value)]
    note = "; ".join(f"no {own.name}: {own.reason or 'the run ended before it was read'}" for own in missing)
    return Outcome({name: float(results[name]) for name in units_of(world.scene)}, note)


@functools.cache
def _digest_of(path: Path, _stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_case(example: Example, options: Namespace, device: wp.Device, values: Mapping[str, Any]) -> Case:
    """Make the scene as the command would with these values in `--set`."""
    own = Namespace(**vars(options))
    own.set = options.set | dict(values)
    own.seed = own.set.pop("seed", options.seed)  # A built-in scene places its particles by the seed too.
    try:
        job = prepare(example, own, device, Ranks())
    except InputError as error:
        error.args = (f"with {in_words(values)}: {error}",) if values else error.args
        raise
    files = [_digest_of(path, path.stat().st_mtime_ns) for path in job.inputs]
    built_in = None if job.scene_name.lower().endswith(".toml") else job.scene_name
    made_from = built_in, files, list(own.set.items()), own.seed, job.scene.count, job.frames
    return Case(
        dict(values), job.scene, job.frames, job.inputs, hashlib.sha256(repr(made_from).encode()).hexdigest()[:24]
    )
