"""Water in an open box. SI units, with z up."""

import difflib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from warp_examples.core.checks import (
    LARGEST_NUMBER,
    Count,
    Index,
    NotNegative,
    Number,
    Positive,
    Seed,
    checked,
    checks_arguments,
)
from warp_examples.core.descriptions import Description
from warp_examples.core.rows import Locate, Rows, numbered
from warp_examples.errors import InputError
from warp_examples.files.table import ParticleTable
from warp_examples.particles.lattice import Lattice, grid_sites

GRAVITY = 9.81
REST_DENSITY = 1000.0
_COURANT = 0.35
_NARROW = 5.2  # A particle in a box of under this many spacings can feel both its walls.
_SPARE_HEAD = 1.1  # A head of up to this many depths keeps the depth as it was given.
_ARRAYS = {"position": Rows(3), "velocity": Rows(3), "density": Rows()}
_SETTINGS = ("spacing", "length", "width", "depth", "viscosity", "diffusion", "floor_grip", "frame_time")


def _arrays(name: str, value: Any) -> dict[str, np.ndarray]:
    """Check a table of arrays. Other names, as in the rest of a snapshot, are dropped unless they look misspelt."""
    given = checked(name, value, dict)
    for key in given.keys() - _ARRAYS.keys():
        if close := difflib.get_close_matches(str(key).lower(), _ARRAYS.keys() - given.keys(), 1):
            raise InputError(f"{name} has the array {key!r}, which is unknown. Did you mean {close[0]}?")
    if "position" not in given:
        raise InputError(f"{name} needs an array named position")
    count = len(_ARRAYS["position"]("position", given["position"]))
    return {key: check(key, given[key], count) for key, check in _ARRAYS.items() if key in given}


@dataclass
class Scene(Description):
    """Water in the box from the origin to (length, width), whose walls have no top.

    Args:
        particles: A lattice, which starts at the pressure of water at rest; or arrays named `position`, and
            optionally `velocity` and `density`.
        spacing: The distance between particles at rest [m]. It sets their mass and the smoothing length.
        depth: The water's greatest depth [m]. It sets the speed of sound, unless the water starts with more head.
        viscosity: Monaghan's α.
        diffusion: The δ of a plain diffusion of density, which then takes the place of the Riemann solver.
        floor_grip: From 0, where water slides freely over the floor, to 1, for no slip. It acts through `viscosity`.
        frame_time: The simulated time of a frame [s].
        face: The x of a lattice's free side, which has no pressure on it [m]; 0 if it fills the box.
    """

    particles: Annotated[Mapping[str, np.ndarray], _arrays] | Lattice
    spacing: Positive
    length: Positive
    width: Positive
    depth: Positive
    viscosity: NotNegative = 0.1
    diffusion: NotNegative | None = None
    floor_grip: NotNegative = 0.0
    frame_time: Positive = 0.01
    face: NotNegative = 0.0
    frame: Index = field(default=0, repr=False)
    _is_saved = False

    def _check_together(self) -> None:
        for name in ("length", "width"):
            Number(0.999 * self.spacing)(name, getattr(self, name))
        if not self.is_under_way:
            Number(high=1.0)("floor_grip", self.floor_grip)
        if not isinstance(self.particles, Lattice):
            _require_water(self, self.particles, numbered)

    @property
    def is_under_way(self) -> bool:
        """Whether the run has begun. If so, it passed the starting checks of the release that began it."""
        return self.frame > 0 or self._is_saved

    @property
    def count(self) -> int:
        return self.particles.count if isinstance(self.particles, Lattice) else len(self.particles["position"])

    @property
    def smoothing(self) -> float:
        """h [m]; particles interact within 2h."""
        return 1.3 * self.spacing

    @property
    def head(self) -> float:
        """The `depth`, or else the greater head with which the water starts [m]."""
        greatest = 0.0 if self.is_under_way else _greatest_head(self.particles)
        return greatest if greatest > _SPARE_HEAD * self.depth else self.depth

    @property
    def sound_speed(self) -> float:
        """Ten times the speed of a fall from the full head, which keeps density within about 1% [m/s]."""
        return 10 * math.sqrt(2 * GRAVITY * self.head)

    @property
    def steps_per_frame(self) -> int:
        """The fewest steps that meet the CFL limit for sound, the flow and viscosity together."""
        signal = self.sound_speed * (1.1 + 0.6 * max(self.viscosity, 4 * (self.diffusion or 0.0) - 0.4))
        return math.ceil(self.frame_time * signal / (_COURANT * self.smoothing))

    def describe(self) -> str:
        values = {name: getattr(self, name) for name in _SETTINGS} | {"depth": self.head}
        return json.dumps(values)


def level_of(lattice: Lattice) -> float:
    """Return the height of a lattice's water, with a partial top layer spread out [m]."""
    return lattice.count / len(lattice.sites) * lattice.pitch[2]


def _greatest_head(particles: Lattice | Mapping[str, np.ndarray]) -> float:
    """Return the largest height plus v² / 2g of any particle [m]."""
    if isinstance(particles, Lattice):
        return level_of(particles)
    velocity = np.asarray(particles.get("velocity", np.zeros(3)), dtype=float)
    return float((np.asarray(particles["position"])[:, 2] + (velocity**2).sum(axis=-1) / (2 * GRAVITY)).max())


def _require_water(scene: Scene, rows: Mapping[str, np.ndarray], locate: Locate) -> None:
    """Refuse particles that the walls could not hold, or that are not water."""
    position = rows["position"]
    box, rounding = np.array([scene.length, scene.width, LARGEST_NUMBER]), 1e-3 * scene.spacing
    outside = ~((position >= -rounding) & (position <= box + rounding)).all(axis=1)
    if outside.any():
        span = f"x from 0 to {scene.length:g}, y from 0 to {scene.width:g}, and z above 0"
        raise InputError(f"{locate(int(outside.argmax()))}: the particle is outside the box, which has {span}")
    if scene.is_under_way:
        return
    for name, side in zip(("length", "width"), box[:2] / scene.spacing, strict=True):
        if side < _NARROW and abs(side / round(side) - 1) > 0.03:
            raise InputError(
                f"the box's {name} is {side:.3g} spacings. So few particles cannot spread out to fill it, "
                "so make that a whole number"
            )
    odd = ~(np.abs(np.asarray(rows.get("density", REST_DENSITY)) / REST_DENSITY - 1) <= 0.5)
    if odd.any():
        raise InputError(f"{locate(int(odd.argmax()))}: the density is far from water's, {REST_DENSITY:g} kg/m³")


def _water(particles: int, length: float, depth: float, box_length: float) -> Scene:
    """Make a block of water of about these proportions, as wide as it is long. Its top layer may be partial."""
    along = max(1, round((particles * length / depth) ** (1 / 3)))
    spacing = length / along
    across = max(1, round(particles / (along * depth / spacing)))
    sites = grid_sites((spacing / 2,) * 3, (spacing,) * 3, (along, across, 1))
    # A partial layer is spread evenly, so that it does not load one side of the box.
    sites = sites[np.argsort(np.arange(len(sites)) * 0.6180339887 % 1)]
    lattice = Lattice(particles, sites, (0.0, 0.0, spacing))
    return Scene(
        lattice,
        spacing,
        box_length,
        across * spacing,
        level_of(lattice),
        face=length * (length < box_length),
    )


@checks_arguments
def dam_break(particles: Count, seed: Seed = 0) -> Scene:
    """Martin and Moyce's column, 0.5 m long and 1 m high, collapses into a 4 m channel. Nothing is random."""
    return _water(particles, 0.5, 1.0, 4.0)


@checks_arguments
def tank(particles: Count, seed: Seed = 0) -> Scene:
    """A cubic metre of water at rest. Nothing is random."""
    return _water(particles, 1.0, 1.0, 1.0)


SCENES: dict[str, Callable[[int, int], Scene]] = {"dam-break": dam_break, "tank": tank}


def with_particles(scene: Scene, table: ParticleTable) -> Scene:
    """Put a file's particles into the scene, which keeps its box and its spacing."""
    _require_water(scene, table.columns, table.locate)
    return replace(scene, particles={name: table.columns[name] for name in _ARRAYS if name in table.columns})


def restore_scene(state: Mapping[str, np.ndarray]) -> Scene:
    rows = {name: state[name] for name in ("position", "velocity", "density")}
    scene = Scene(rows, **json.loads(str(state["scene"])), frame=1)
    scene._is_saved, scene.frame = True, int(state["frame"])
    return scene
