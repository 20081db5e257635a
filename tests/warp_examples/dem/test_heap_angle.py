"""The angle of repose of random packs cut to known cones and ridges. Lengths are in mean diameters."""

import functools
import math

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from warp_examples.dem.results.heap import angle_of_repose

OPEN = (None, None, None)
UP = (0, 0, 1)
PERIOD = 9.0


@functools.cache
def periodic_pack():
    """Random spheres of mixed sizes in a periodic cube, pushed apart until they barely overlap."""
    random = np.random.default_rng(0)
    position, radius = random.uniform(0, PERIOD, (760, 3)), random.uniform(0.35, 0.65, 760)
    for _ in range(40):
        first, second = KDTree(position, boxsize=PERIOD).query_pairs(1.3, output_type="ndarray").T
        apart = (position[first] - position[second] + PERIOD / 2) % PERIOD - PERIOD / 2
        distance = np.linalg.norm(apart, axis=1)
        push = apart * (0.5 * np.maximum(radius[first] + radius[second] - distance, 0) / distance)[:, None]
        np.add.at(position, first, push)
        np.add.at(position, second, -push)
        position %= PERIOD
    return position, radius


def cut(surface, reach, top, seed=0, is_ridge=False):
    """The part of the pack under `surface`, a function of the distance from the axis or from the crest."""
    position, radius = periodic_pack()
    position = (position + np.random.default_rng(seed).uniform(0, PERIOD, 3)) % PERIOD
    across = np.arange(-math.ceil(reach / PERIOD), math.ceil(reach / PERIOD))
    tiles = np.stack(np.meshgrid(across, [0, 1] if is_ridge else across, np.arange(top / PERIOD)), -1).reshape(-1, 1, 3)
    position, radius = (position + PERIOD * tiles).reshape(-1, 3), np.tile(radius, len(tiles))
    distance = np.abs(position[:, 0]) if is_ridge else np.hypot(position[:, 0], position[:, 1])
    kept = (position[:, 2] < surface(distance)) & (distance < reach)
    return position[kept], radius[kept]


def cone(angle, count, seed=0):
    slope = math.tan(math.radians(angle))
    reach = (3 * count / (math.pi * slope)) ** (1 / 3)
    return cut(lambda distance: slope * (reach - distance), reach, slope * reach, seed)


@pytest.mark.parametrize("angle", [15, 22, 30, 40])
@pytest.mark.parametrize(("count", "tolerance"), [(800, 2.0), (3000, 1.5), (30_000, 0.5)])
def test_cones(angle, count, tolerance):
    assert angle_of_repose(*cone(angle, count), UP, OPEN) == pytest.approx(angle, abs=tolerance)


@pytest.mark.parametrize("angle", [15, 28, 40])
def test_ridges_along_either_axis(angle):
    slope = math.tan(math.radians(angle))
    reach = math.sqrt(140 / slope)
    position, radius = cut(lambda distance: slope * (reach - distance), reach, slope * reach, is_ridge=True)
    assert angle_of_repose(position, radius, UP, [None, (0, 18), None]) == pytest.approx(angle, abs=1.5)
    turned = position[:, [1, 2, 0]]
    assert angle_of_repose(turned, radius, (0, 1, 0), [(0, 18), None, None]) == pytest.approx(angle, abs=1.5)


def test_an_apron_a_round_top_strays_and_falling_spheres_in_any_direction():
    random, slope = np.random.default_rng(3), math.tan(math.radians(30))

    def surface(distance):
        rounded = np.where(distance < 4, 2 + distance**2 / 8, distance)
        return np.maximum(slope * (16 - rounded), 0.9)

    position, radius = cut(surface, 24, 9)
    strays = random.uniform([0, -900, 0.5], [2000, 900, 0.5], (100, 3))
    falling = random.uniform([-2, -2, 9], [2, 2, 60], (30, 3))
    spilled = random.uniform([-30, -30, -1e4], [30, 30, -5], (200, 3))
    position, radius = np.vstack([position, strays, falling, spilled]), np.append(radius, np.full(330, 0.5))
    for turn in Rotation.from_rotvec([[0, 0, 0], [math.pi, 0, 0], [0.4, -1.1, 0.7]]):
        moved = 0.003 * turn.apply(position) + [5, -2, 1]
        assert angle_of_repose(moved, 0.003 * radius, turn.apply([0, 0, 9.81]), OPEN) == pytest.approx(30, abs=1.5)


def test_a_cone_across_the_corner_of_a_periodic_floor():
    position, radius = cone(25, 3000)
    position[:, :2] %= 50
    assert angle_of_repose(position, radius, UP, [(0, 50), (0, 50), None]) == pytest.approx(25, abs=1.5)


@pytest.mark.parametrize("depth", [1, 3, 8])
def test_a_flat_layer_is_level(depth):
    assert 0 <= angle_of_repose(*cut(lambda distance: depth, 14, depth), UP, OPEN) < 1.5


def test_no_heap_has_no_angle():
    scattered = np.random.default_rng(4).uniform(0, [300, 300, 0], (1000, 3))
    stack = np.arange(100)[:, None] * [0, 0, 0.9]
    for position in (np.zeros((0, 3)), scattered[:5], scattered, stack):
        assert math.isnan(angle_of_repose(position, 0.5, UP, OPEN))
