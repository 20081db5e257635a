"""A DEM problem: particles, a contact law, walls and a time step."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

import numpy as np

from warp_examples.core.checks import Vector, require, require_whole, vector
from warp_examples.dem.contacts.stash import MOST_WALLS
from warp_examples.dem.laws import Law
from warp_examples.dem.laws.law import DeviceLaw
from warp_examples.dem.scene.spheres import Packing, Spheres
from warp_examples.dem.walls.periodic import require_repeatable
from warp_examples.dem.walls.shapes import Mesh, Wall
from warp_examples.errors import InputError
from warp_examples.neighbors.sizes import SizeClass, size_classes
from warp_examples.particles.space import Period

WIDEST_SIZE_RATIO = 50
_WIDEST_TURN = 0.1  # radians in a step; the test for passing through a mesh takes a step's path as straight


@dataclass
class Resumption:
    """What a saved state holds beyond its particles and its scene."""

    frame: int
    origin: np.ndarray
    velocity: np.ndarray
    """As the integrator holds it: under a frictional law, half a step behind the positions."""
    spin: np.ndarray
    contacts: dict[str, np.ndarray] = field(default_factory=dict)
    """The arrays whose names start with `contact_`."""


@dataclass
class Scene:
    """Everything that defines a run.

    Args:
        dt: The time step [s]. By default the law derives it from the lightest, smallest particle.
        gravity: [m/s²].
        periodic: For each axis, None or its (low, high) bounds [m].
        outlet: A height [m], against gravity. The mass below it is reported as discharged.
    """

    particles: Spheres | Packing
    contact: Law
    _: KW_ONLY
    walls: Sequence[Wall] = ()
    gravity: Vector = (0.0, 0.0, -9.81)
    dt: float | None = None
    steps_per_frame: int = 100
    periodic: Sequence[Period] = (None, None, None)
    outlet: float | None = None
    sources: list[Path] = field(default_factory=list, init=False, repr=False)
    """The files that it was read from."""
    resumption: Resumption | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.gravity = vector("gravity", self.gravity)
        require_whole("steps_per_frame", self.steps_per_frame)
        self.steps_per_frame = int(self.steps_per_frame)
        if self.outlet is not None:
            require("outlet", self.outlet, -1e30)
        self._check_sizes()
        self._check_periods()
        self._check_walls()
        self._choose_step()
        self._check_meshes()

    @property
    def count(self) -> int:
        return self.particles.count

    @property
    def wall_names(self) -> list[str]:
        return [wall.name or f"{wall.shape} {number}" for number, wall in enumerate(self.walls, 1)]

    @property
    def has_meshes(self) -> bool:
        return any(isinstance(wall, Mesh) for wall in self.walls)

    @property
    def size_classes(self) -> list[SizeClass]:
        return size_classes(self.particles.radius)

    @property
    def _wall_laws(self) -> list[Law]:
        return [wall.contact for wall in self.walls if wall.contact]

    @property
    def device_law(self) -> DeviceLaw:
        return self.contact.on_device(self._wall_laws)

    def full_forces(self) -> np.ndarray:
        """For each radius, the law's `full_force` against whatever gives the most [N]."""
        radius, mass = self.particles.radius, self.particles.mass
        return np.max([self.contact.full_force(radius, mass, wall) for wall in {None, *self._wall_laws}], axis=0)

    def _check_sizes(self) -> None:
        particles = self.particles
        smallest, largest = particles.radius.min(), particles.radius.max()
        if largest > WIDEST_SIZE_RATIO * smallest * (1 + 1e-6):
            assert isinstance(particles, Spheres)
            raise InputError(
                f"radii run from {smallest:g} ({particles.locate(int(particles.radius.argmin()))}) to {largest:g} "
                f"({particles.locate(int(particles.radius.argmax()))}); the widest ratio is 1:{WIDEST_SIZE_RATIO}"
            )
        if not self.contact.spins and (np.ptp(particles.mass) > 1e-6 * particles.mass[0] or particles.frozen.any()):
            raise InputError(f"the {self.contact.name} law needs equal masses and none frozen; use hertz or hooke")
        require("reach", self.contact.reach, high=2 * smallest)

    def _check_periods(self) -> None:
        if len(self.periodic) != 3:
            raise InputError("periodic needs one entry for each axis: None, or (low, high)")
        needed = 4 * self.particles.radius.max() + 2 * self.contact.reach
        for axis, period in zip("xyz", self.periodic, strict=True):
            if period is not None and not needed < period[1] - period[0] < np.inf:
                raise InputError(
                    f"the periodic box is {period[1] - period[0]:g} long in {axis}, so a particle could touch another "
                    f"on both sides. Make it longer than {needed:g}, twice the largest diameter."
                )

    def _check_walls(self) -> None:
        if len(self.walls) > MOST_WALLS:
            raise InputError(f"a scene has at most {MOST_WALLS} walls; join the others into a mesh")
        names = self.wall_names
        for name, wall in zip(names, self.walls, strict=True):
            if names.count(name) > 1:
                raise InputError(f"two walls are named {name!r}; give each its own name")
            if wall.contact is not None and wall.contact.name != self.contact.name:
                raise InputError(f"the wall {name!r} must use the particles' law, {self.contact.name}")
            require_repeatable(name, wall, self.periodic, float(self.particles.radius.max()))

    def _choose_step(self) -> None:
        radius, mass = self.particles.radius, self.particles.mass
        critical = {int(mass.argmin()), int((mass / radius).argmin())}  # the least contact and Rayleigh times
        usual, longest = min(
            self.contact.wall_time_steps(other, float(radius[row]), float(mass[row]))
            for row in critical
            for other in (self.contact, *self._wall_laws)
        )
        if self.dt is None:
            self.dt = float(f"{usual:.2g}")
        require("dt", self.dt, above=True)
        if self.dt > longest:
            warnings.warn(
                f"dt = {self.dt:g} s is likely to be unstable for this material and its smallest particle. "
                f"{usual:.2g} s is safe.",
                stacklevel=4,
            )

    def _check_meshes(self) -> None:
        assert self.dt is not None
        for name, wall in zip(self.wall_names, self.walls, strict=True):
            turn = math.hypot(*wall.angular_velocity) * self.dt
            if isinstance(wall, Mesh) and turn > _WIDEST_TURN:
                safe_step = 0.9 * self.dt * _WIDEST_TURN / turn
                raise InputError(
                    f"the wall {name!r} turns by {turn:.2g} radians in a step, so it could sweep through particles "
                    f"unnoticed. Check that angular_velocity is in rad/s, or use dt = {safe_step:.2g}."
                )
        if self.has_meshes and not self.contact.spins:
            warnings.warn(
                f"under the {self.contact.name} law a mesh holds a particle's centre only within `reach`, and a load "
                "over stiffness times reach presses it through. Use hertz or hooke for a solid mesh.",
                stacklevel=4,
            )
