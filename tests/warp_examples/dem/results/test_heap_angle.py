"""The angle of repose of packs cut to known slopes. Lengths are in mean diameters."""

import functools
import math

import numpy as np
import pytest
from grains import GRAIN, grains
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from warp_examples import dem
from warp_examples.dem.results.heap import angle_of_repose
from warp_examples.dem.scene.reports import NoAngle
from warp_examples.runner.findings import finding_lines, finding_records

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


def under(surface, reach=16, top=12, is_lattice=False):
    position, radius = cut(lambda distance: top, 1.5 * reach, top, seed=1)
    if is_lattice:  # face-centred cubic
        sites = np.mgrid[-2 * reach : 2 * reach, -2 * reach : 2 * reach, : 2 * top].reshape(3, -1).T
        position = sites[sites.sum(axis=1) % 2 == 0] / math.sqrt(2)
        radius = np.full(len(position), 0.5)
    x, y, z = position.T
    kept = (z < surface(x, y)) & (np.maximum(abs(x), abs(y)) < reach)
    return position[kept], radius[kept]


RUNS = {  # the height of each shape, over its slope
    "twins": lambda x, y: 14 - np.hypot(abs(x) - 9, y),
    "unequal twins": lambda x, y: np.maximum(15 - np.hypot(x + 8, y), 9 - np.hypot(x - 9, y)),
    "ridge": lambda x, y: 14 - abs(0.8 * x + 0.6 * y),
    "crater": lambda x, y: np.minimum(np.hypot(x, y) - 3, 14),
    "ledge": lambda x, y: np.minimum(12 - x, 15),
    "in a corner": lambda x, y: 20 - np.hypot(x + 24, y + 24),
}


@pytest.mark.parametrize("shape", RUNS)
@pytest.mark.parametrize(("angle", "is_lattice"), [(24, False), (30, True), (36, False)])
def test_the_flanks_of_any_shape(shape, angle, is_lattice):
    spheres = under(lambda x, y: math.tan(math.radians(angle)) * RUNS[shape](x, y), 24, 15, is_lattice)
    assert angle_of_repose(*spheres, UP, OPEN) == pytest.approx(angle, abs=2)


@pytest.mark.parametrize(
    ("surface", "up", "reason"),
    [
        (lambda x, y: 0.5, (0.3, 0, 1), NoAngle.LAYER),
        (lambda x, y: 3, UP, NoAngle.LEVEL),
        (lambda x, y: 3, (0.3, 0, 1), NoAngle.INCLINE),
        (lambda x, y: np.where(np.hypot(x, y) < 7, 12, -1), UP, NoAngle.LEVEL),
        (lambda x, y: np.where(x + y / 2 < 0, 10, 3), UP, NoAngle.STEEP),
        (lambda x, y: 4 - 0.8 * np.hypot(x, y), UP, NoAngle.UNEVEN),
    ],
)
def test_where_there_is_no_flank_it_says_why(surface, up, reason):
    assert angle_of_repose(*under(surface), up, OPEN) is reason


def test_no_heap_has_no_angle():
    scattered = np.random.default_rng(4).uniform(0, [300, 300, 0], (1000, 3))
    stack = np.arange(100)[:, None] * [0, 0, 0.9]
    reasons = [
        angle_of_repose(position, 0.5, UP, OPEN) for position in (scattered[:0], scattered[:5], scattered, stack)
    ]
    assert reasons == [NoAngle.FEW, NoAngle.FEW, NoAngle.SCATTERED, NoAngle.STEEP]


def test_a_reason_reaches_the_screen_and_the_log_after_a_resume(tmp_path):
    reports = [dem.Report("angle_of_repose", end=end, name=name) for name, end in (("early", 1e-4), ("late", 9.0))]
    solver = dem.Solver(dem.Scene(grains(np.mgrid[:9, :9, :1].reshape(3, -1).T / 99), GRAIN, reports=reports), "cpu")
    solver.run(seconds=2e-4)
    solver.save(tmp_path / "state.npz")
    findings = dem.Solver(dem.read_state(tmp_path / "state.npz"), "cpu").findings()
    lines = [line.text for line in finding_lines(findings)]
    assert lines == ["early: none, because the spheres lie in a single layer", "late:  not reached"]
    assert [record.get("reason") for record in finding_records(findings)] == [NoAngle.LAYER.value, None]


def test_a_finished_run_with_too_few_spheres_says_so():
    solver = dem.Solver(
        dem.Scene(grains([0, 0, 0]), GRAIN, reports=[dem.Report("angle_of_repose")], duration=1e-3), "cpu"
    )
    solver.run()
    assert finding_lines(solver.findings())[0].text.endswith("none, because there are too few spheres for a heap")
