"""What the DEM tests share."""

from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np

from warp_examples import dem
from warp_examples.dem.engine import memory

GRAIN = dem.Hertz(1e7, 0.3, 0.5, 0.5)
ELASTIC = dem.Hertz(1e7, 0.3, 1.0, 0.0)
SPRING = dem.Hooke(2e3, 6e2, 300.0, 100.0, 0.4)
DOWN, WEIGHTLESS = (0, 0, -9.81), (0, 0, 0)
RADIUS = 0.005
MASS = 2500 * 4 / 3 * np.pi * RADIUS**3
WEIGHT = 9.81 * MASS


def grains(position, **options):
    return dem.Spheres(np.reshape(position, (-1, 3)), RADIUS, density=2500, **options)


def pack(seed, ratio=2.0, side=6):
    """Overlapping spheres of mixed sizes and densities, in a periodic box."""
    random = np.random.default_rng(seed)
    length = side * 0.0092
    position = (np.indices((side,) * 3).reshape(3, -1).T + 0.5) * 0.0092
    radius = np.where(random.random(side**3) < 0.8, random.uniform(0.0044, 0.00465, side**3), 0.00465 / ratio)
    motion = {"velocity": random.uniform(-0.3, 0.3, (side**3, 3)), "spin": random.uniform(-30, 30, (side**3, 3))}
    return dem.Spheres(position, radius, density=random.uniform(1500, 4000, side**3), **motion), length


def stepped(scene, device, frames, **options):
    solver = dem.Solver(scene, device, **options)
    for _ in range(frames):
        solver.step()
    return solver


def after(seconds, scene, device):
    solver = dem.Solver(scene, device)
    solver.run(seconds=seconds)
    return solver


@contextmanager
def layout_with(**changes):
    """Solvers made inside have these sizes in place of the usual ones."""
    usual = memory.layout_for
    with mock.patch.object(memory, "layout_for", lambda *arguments: replace(usual(*arguments), **changes)):
        yield


def assert_alike(solver, expected):
    """Both solvers have the same state, contacts, summary and results, bit for bit."""
    assert differing(solver.state(), expected.state()) == differing(solver.contacts(), expected.contacts()) == []
    assert repr([solver.summary(), solver.results()]) == repr([expected.summary(), expected.results()])


def differing(first, second):
    """The names of the arrays of two states that are not the same, bit for bit."""
    assert sorted(first) == sorted(second)
    return [name for name in first if not np.array_equal(first[name], second[name])]
