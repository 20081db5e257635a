"""Starting states, in units with G = 1."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from warp_examples.core.checks import Count, Index, NotNegative, Number, Seed, Step, StepsInFrame, checks_arguments
from warp_examples.core.descriptions import Description
from warp_examples.core.rows import Rows
from warp_examples.errors import InputError
from warp_examples.files.table import ParticleTable

SETTINGS = ("softening", "dt", "steps_per_frame", "frame")
_locate = "body {}".format


@dataclass
class Scene(Description):
    position: Annotated[np.ndarray, Rows(3, locate=_locate)]
    velocity: Annotated[np.ndarray, Rows(3, locate=_locate)]
    mass: Annotated[np.ndarray, Rows(locate=_locate, largest=math.inf)]
    softening: NotNegative
    """ε in the potential −m / sqrt(r² + ε²)."""
    dt: Step = 1 / 128
    steps_per_frame: StepsInFrame = 4
    frame: Index = 0
    starting_energy: Annotated[float, Number(-math.inf)] | None = field(default=None, init=False, repr=False)
    """The energy at the original start, if the scene is from a saved state."""
    _is_saved = False

    def _check_together(self) -> None:
        if not self.count == len(self.velocity) == len(self.mass):
            shapes = self.position.shape, self.velocity.shape, self.mass.shape
            raise InputError(f"position, velocity and mass must have the shapes (N, 3), (N, 3) and (N,), not {shapes}")
        if not (self.frame or self._is_saved):  # A resumed run passed the checks of the release that started it.
            Rows(need="not negative", locate=_locate, largest=math.inf)("mass", self.mass)
            _require_sizes_in_range(self)

    @property
    def count(self) -> int:
        return len(self.position)

    @property
    def least_softening(self) -> float:
        """The least softening that the kernel uses, so that a body's pull on itself is 0 and not infinity times 0."""
        return max(1e-8, float(np.cbrt(np.max(self.mass) / 1e36)))


def _require_sizes_in_range(scene: Scene) -> None:
    """Refuse units in which float32 would lose the pull across the scene, or the kernel would soften it."""
    size, heaviest = float(np.ptp(scene.position, axis=0).max()), float(np.max(scene.mass))
    is_tiny = size > 0 and max(size, scene.softening) < 1e3 * scene.least_softening
    if is_tiny or size > 1e18 or 0 < heaviest < 1e-30 * size**3 or heaviest > 1e36:
        raise InputError(
            f"the bodies span {size:g} and the greatest mass is {heaviest:g}, whose gravity float32 cannot work out. "
            "Use units with G = 1 in which both are nearer to 1"
        )


def _directions(random: np.random.Generator, count: int) -> np.ndarray:
    vectors = random.normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _softening(count: int) -> float:
    return max(0.02, 0.58 * count**-0.26)


@checks_arguments
def plummer(particles: Count, seed: Seed = 0) -> Scene:
    """A star cluster in equilibrium, of mass 1 and energy −1/4. It is crossed in 2.83 time units."""
    random, scale = np.random.default_rng(seed), 3 * math.pi / 16
    radius = scale / np.sqrt(random.uniform(1e-9, 0.999, particles) ** (-2 / 3) - 1)
    # As a share q of the escape speed, speeds have the density q² (1 − q²)^3.5, so q² is a beta variate.
    speed = np.sqrt(random.beta(1.5, 4.5, particles) * 2 / np.hypot(radius, scale))
    position, velocity = (size[:, None] * _directions(random, particles) for size in (radius, speed))
    mass = np.full(particles, 1 / particles)
    return Scene(position - position.mean(axis=0), velocity - velocity.mean(axis=0), mass, _softening(particles))


@checks_arguments
def collision(particles: Count, seed: Seed = 0) -> Scene:
    """Two galaxies, each a light disc around a heavy bulge, pass close by, throw out tails and merge."""
    random = np.random.default_rng(seed)
    bulge, core = plummer(particles, seed), 0.2  # each bulge has mass 0.4, each disc 0.1
    index = np.arange(particles)
    in_disc, side = index // 2 % 4 != 0, np.where(index % 2, -1.0, 1.0)[:, None]
    radius, angle = 0.15 + 1.1 * random.beta(1.5, 2.5, particles), random.uniform(0, 2 * math.pi, particles)
    enclosed = 0.4 * (radius / np.hypot(radius, core)) ** 3 + 0.1 * (np.argsort(np.argsort(radius)) + 1) / particles
    outward, along = (np.column_stack([np.cos(a), np.sin(a), 0 * a]) for a in (angle, angle + math.pi / 2))
    disc = radius[:, None] * outward + random.normal(0, 0.015, (particles, 3))
    shrink = core / (3 * math.pi / 16)
    position = np.where(in_disc[:, None], disc, bulge.position * shrink)
    velocity = np.where(
        in_disc[:, None], np.sqrt(enclosed / radius)[:, None] * along, bulge.velocity * math.sqrt(0.45 / shrink)
    )
    tilt = np.array([[1, 0, 0], [0, 0.77, 0.64], [0, -0.64, 0.77]])
    position[1::2], velocity[1::2] = position[1::2] @ tilt, velocity[1::2] @ tilt
    mass = np.where(in_disc, 0.2 / max(1, in_disc.sum()), 0.8 / (~in_disc).sum())
    return Scene(
        position + side * (1.6, -0.7, 0), velocity + side * (-0.1, 0.21, 0), mass, _softening(particles), 1 / 64
    )


def figure_eight(particles: int = 3, seed: int = 0) -> Scene:
    """Three equal bodies chase each other round one curve, once in 200 frames. There are always three."""
    x, v = np.array([0.97000436, -0.24308753, 0]), np.array([-0.93240737, -0.86473146, 0])
    return Scene(np.array([x, -x, 0 * x]), np.array([-v / 2, -v / 2, v]), np.ones(3), 0.0, 6.32591398 / 2000, 10)


SCENES: dict[str, Callable[[int, int], Scene]] = {
    "plummer": plummer,
    "collision": collision,
    "figure-eight": figure_eight,
}


def with_particles(scene: Scene, table: ParticleTable) -> Scene:
    """Put a file's bodies into the scene. By default they are at rest, and share a mass of 1."""
    rows, count = table.columns, table.count
    velocity, mass = rows.get("velocity", np.zeros((count, 3))), rows.get("mass", np.full(count, 1 / count))
    return replace(scene, position=rows["position"], velocity=velocity, mass=mass)


def restore_scene(state: Mapping[str, np.ndarray]) -> Scene:
    settings = {name: state[name].item() for name in SETTINGS}
    scene = Scene(state["position"], state["velocity"], state["mass"], **settings | {"frame": 1})
    scene._is_saved, scene.frame = True, settings["frame"]
    if "starting_energy" in state:
        scene.starting_energy = float(state["starting_energy"])
    return scene
