"""The built-in scenes. Each takes any particle count."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from warp_examples.core.checks import Number, Positive, Seed, Whole, checks_arguments
from warp_examples.core.memory import MOST_ON_RANKS
from warp_examples.dem.laws import Cohesive, Hertz, Law
from warp_examples.dem.scene.drawing import faces_between_rings
from warp_examples.dem.scene.mesh import Mesh
from warp_examples.dem.scene.primitives import Cylinder, Plane
from warp_examples.dem.scene.scene import Scene
from warp_examples.dem.scene.spheres import Packing, sphere_mass
from warp_examples.dem.scene.time_step import DefaultStep
from warp_examples.particles.lattice import Lattice, grid_sites

_RADIUS = 0.005
_SPACING = 2.2 * _RADIUS
_GRAIN = Hertz(youngs_modulus=1e7, poisson_ratio=0.3, restitution=0.5, friction=0.5)
_WIDEST_SOFT = 4.0  # [m]
_UP = (0.0, 0.0, 1.0)
_Count = Annotated[int, Whole(1, MOST_ON_RANKS)]


def _tuned(particles: Packing, contact: Law, *, dt: float, **settings: Any) -> Scene:
    """Return a scene whose `dt` applies only until an edit changes its default step, as other particles or laws do."""
    scene, step = Scene(particles, contact, **settings), DefaultStep(dt)
    step.tuned = dt, scene.resolved().time_steps.usual
    scene.dt = step
    return scene


def _grains(count: int, sites: np.ndarray, seed: int) -> Packing:
    lattice = Lattice(count, sites, (0.0, 0.0, _SPACING), agitation=0.2, seed=seed)
    return Packing(lattice, _RADIUS, float(sphere_mass(_RADIUS, 2500.0)))


def _as_stiff_as_needed(law: Hertz, width: float) -> dict[str, Any]:
    """Return a scene's settings for grains that fall and pile up in a vessel of this width [m].

    Their overlaps grow with that width over their modulus, so in a vessel wider than `_WIDEST_SOFT` they are stiffer.
    """
    stiffening = max(1.0, width / _WIDEST_SOFT)
    law = replace(law, youngs_modulus=stiffening * law.youngs_modulus)
    return {"contact": law, "dt": 4e-5 / math.sqrt(stiffening), "steps_per_frame": 250, "max_overlap": 1.0}


@checks_arguments
def block(particles: _Count, seed: Seed = 0) -> Scene:
    """A cohesive block that is thrown, lands and breaks up: the physics of Warp's own DEM example."""
    radius = 0.1
    high = min(64, max(1, round((4 * particles) ** (1 / 3))))
    wide = max(1, round(math.sqrt(particles / high)))
    deep = -(-particles // (high * wide))
    dx, dy, dz = (2 * radius * n / max(1, n - 1) for n in (wide, high, deep))
    sites = grid_sites((0.0, 0.5, 0.0), (dx, dy, dz), (wide, high, 1))
    lattice = Lattice(particles, sites, (0.0, 0.0, dz), jitter=0.1 * radius, velocity=(0.0, 0.0, 15.0), seed=seed)
    floor = Plane((0, 0, 0), (0, 1, 0), name="floor", contact={"drag": 100.0, "friction": 0.5, "reach": 0.02})
    packing = Packing(lattice, radius, 1 / 64)
    return _tuned(packing, Cohesive(), walls=[floor], gravity=(0.0, -9.8, 0.0), dt=1 / 3840, steps_per_frame=64)


@checks_arguments
def bed(particles: _Count, seed: Seed = 0) -> Scene:
    """Frictional grains that settle in an open box."""
    high = min(64, max(1, round((particles / 4) ** (1 / 3))))
    wide = math.ceil(math.sqrt(particles / high))
    side, half = wide * _SPACING, _SPACING / 2
    walls = [
        Plane((0, 0, 0), _UP, name="floor"),
        Plane((0, 0, 0), (1, 0, 0), name="x low"),
        Plane((side, 0, 0), (-1, 0, 0), name="x high"),
        Plane((0, 0, 0), (0, 1, 0), name="y low"),
        Plane((0, side, 0), (0, -1, 0), name="y high"),
    ]
    sites = grid_sites((half, half, half), (_SPACING,) * 3, (wide, wide, 1))
    return _tuned(_grains(particles, sites, seed), _GRAIN, walls=walls, dt=4e-5)


def revolve(profile: list[tuple[float, float]], segments: int = 48) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and faces of a surface of revolution about z, through (radius, height) points."""
    angles = np.arange(segments) * 2 * math.pi / segments
    rings = [np.column_stack([r * np.cos(angles), r * np.sin(angles), np.full(segments, z)]) for r, z in profile]
    return np.concatenate(rings), faces_between_rings(len(profile), segments)


@checks_arguments
def hopper(
    particles: _Count,
    seed: Seed = 0,
    *,
    orifice: Positive | None = None,
    width: Annotated[float, Number(3 * _SPACING)] | None = None,
    slope: Annotated[float, Number(-89.0, 89.0)] = 40.0,
) -> Scene:
    """A round silo that empties through an orifice onto a floor.

    Args:
        orifice: Its diameter [m]. By default a quarter of the silo's, and at least 6 grains.
        width: The silo's diameter [m]. By default the grains stand about 1.5 times as high.
        slope: The funnel's angle from the horizontal [degrees]; 0 is a flat bottom.
    """
    width = width or _SPACING * max(10.0, (particles / 1.2) ** (1 / 3))
    orifice = orifice or max(12 * _RADIUS, width / 4)
    rim = (width - orifice) / 2 * math.tan(math.radians(slope))
    across = int(width / _SPACING)
    corner = -(across - 1) / 2 * _SPACING
    sites = grid_sites((corner, corner, rim + _SPACING / 2), (_SPACING,) * 3, (across, across, 1))
    sites = sites[np.hypot(sites[:, 0], sites[:, 1]) < 0.497 * width - _RADIUS]
    top = rim + (-(-particles // len(sites)) + 1) * _SPACING
    silo = Mesh(*revolve([(orifice / 2, 0.0), (width / 2, rim), (width / 2, top)]), name="silo")
    floor = Plane((0, 0, -0.8 * width), _UP, name="floor")
    grain = replace(_GRAIN, rolling_friction=0.1)
    return _tuned(_grains(particles, sites, seed), **_as_stiff_as_needed(grain, width), walls=[silo, floor], outlet=0.0)


@checks_arguments
def drum(particles: _Count, seed: Seed = 0) -> Scene:
    """A drum, about a third full, that turns about the y axis at a Froude number of 0.1."""
    wide = math.ceil((2 * particles) ** (1 / 3))
    deep = -(-particles // wide**2)
    radius, length = (wide + 0.5) * _SPACING / math.sqrt(2), deep * _SPACING
    turning = (0.0, math.sqrt(0.1 * 9.81 / radius), 0.0)
    walls = [
        Cylinder((0, 0, 0), (0, 1, 0), radius, name="shell", angular_velocity=turning),
        Plane((0, 0, 0), (0, 1, 0), name="front", angular_velocity=turning),
        Plane((0, length, 0), (0, -1, 0), name="back", angular_velocity=turning),
    ]
    corner = -(wide - 1) / 2 * _SPACING
    sites = grid_sites((corner, _SPACING / 2, corner), (_SPACING,) * 3, (wide, deep, 1))
    return _tuned(_grains(particles, sites, seed), **_as_stiff_as_needed(_GRAIN, 2 * radius), walls=walls)


SCENES: dict[str, Callable[[int, int], Scene]] = {"block": block, "bed": bed, "hopper": hopper, "drum": drum}
