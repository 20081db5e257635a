"""Stress and porosity in a box, against theory and independent sums."""

import itertools
import math

import numpy as np
import pytest

from warp_examples.dem.results.regions import porosity_in, stress_in
from warp_examples.errors import InputError

OPEN = (None, None, None)
SPACING, SIDE = 0.0099, 4
SPHERE = 4 / 3 * math.pi


def snapshot(position, radius, velocity=0.0, mass=1.0):
    position = np.reshape(position, (-1, 3))
    return {
        "position": position,
        "radius": np.broadcast_to(radius, len(position)),
        "mass": np.broadcast_to(mass, len(position)),
        "velocity": np.broadcast_to(velocity, position.shape),
    }


def touching(rows=(), normal=(), overlap=(), force=()):
    return {
        "rows": np.array(rows, int).reshape(-1, 2),
        "normal": np.reshape(normal, (-1, 3)),
        "overlap": np.array(overlap),
        "force": np.reshape(force, (-1, 3)),
    }


def lattice(origin):
    """Soft spheres on a periodic cubic lattice, with centres on the low faces."""
    cells = np.array(list(itertools.product(range(SIDE), repeat=3)))
    rows, normal = [], []
    for row, cell in enumerate(cells):
        for step in np.eye(3, dtype=int):
            rows.append([row, np.ravel_multi_index(cell - step, (SIDE,) * 3, mode="wrap")])
            normal.append(step)
    contacts = touching(rows, normal, np.full(len(rows), 1e-4), 0.3663004 * np.array(normal))
    particles = snapshot((origin + cells * SPACING).astype(np.float32), 0.005)
    return particles, contacts, [(origin, origin + SIDE * SPACING)] * 3


def solid(box, particles, periodic=OPEN):
    box = np.array(box, float)
    return (1 - porosity_in(box, particles, periodic)) * np.prod(np.diff(box))


@pytest.mark.parametrize("origin", [0.0, -0.0198, 0.1, 0.7])
@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize(("start", "end"), [(0, 4), (1, 5), (2.5, 5.5), (-8.5, -7.5)])
def test_a_cubic_lattice_has_its_known_stress_and_porosity(origin, precision, start, end):
    particles, contacts, periodic = lattice(origin)
    box = (origin + SPACING * np.array([[start, end]] * 3)).astype(precision)
    assert stress_in(box, particles, contacts, periodic) == pytest.approx(3737.377 * np.eye(3), rel=3e-5)
    assert porosity_in(box, particles, periodic) == pytest.approx(1 - SPHERE * (0.005 / SPACING) ** 3, abs=3e-5)


def test_a_box_longer_than_the_period_is_refused():
    particles, contacts, periodic = lattice(0.0)
    box = np.array([[0, 0.01], [0, 0.03961], [0, 0.01]])
    with pytest.raises(InputError, match="in y, more than the period"):
        stress_in(box, particles, contacts, periodic)
    with pytest.raises(InputError, match="in y, more than the period"):
        porosity_in(box, snapshot([], 1.0), periodic)


def test_each_particle_adds_its_own_arms_and_the_box_is_half_open():
    particles = snapshot([[0, 0, 0.9], [0, 0, 3.7]], [1.0, 2.0])
    on_upper, from_floor = np.array([1.0, 2.0, 5.0]), np.array([3.0, 0.0, 7.0])
    contacts = touching([[1, 0], [0, -1]], [[0, 0, 1]] * 2, [0.2, 0.1], [on_upper, from_floor])
    lower = np.outer([0, 0, 0.9 - 1.8], -on_upper) + np.outer([0, 0, 0.9], from_floor)
    upper = np.outer([0, 0, 3.7 - 1.8], on_upper)
    for span, moment in (([0.9, 3.7], lower), ([3.7, 5], upper), ([0, 5], lower + upper)):
        stress = stress_in(np.array([[0, 1], [0, 1], span]), particles, contacts, OPEN)
        assert stress * np.diff(span) == pytest.approx(moment)


def test_the_kinetic_stress_of_two_particles_is_that_of_their_reduced_mass():
    velocity = np.array([[11.0, 2, 0], [10, 0, 0], [99, 99, 99]])
    particles = snapshot([[1, 1, 1], [0, 0, 0], [5, 5, 5]], 0.1, velocity, [1.0, 3.0, 1.0])
    stress = stress_in(np.array([[0, 2]] * 3), particles, touching(), OPEN)
    assert stress == pytest.approx(0.75 * np.outer([1, 2, 0], [1, 2, 0]) / 8)


def test_no_particles():
    box, periodic = np.array([[0, 1]] * 3), [(0, 2), (0, 1), None]
    assert not stress_in(box, snapshot([], 1.0), touching(), periodic).any()
    assert porosity_in(box, snapshot([], 1.0), periodic) == 1


@pytest.mark.parametrize("depth", [1e-9, 0.3, 1.0, 1.6, 2 - 1e-12, 2.0])
def test_caps_and_their_halves_and_quarters(depth):
    cap, sphere = math.pi * depth**2 * (3 - depth) / 3, snapshot([0, 0, 0], 1.0)
    assert solid([[1 - depth, 2], [-2, 2], [-2, 2]], sphere) == pytest.approx(cap, abs=1e-9)
    assert solid([[-2, 0], [-2, depth - 1], [-2, 2]], sphere) == pytest.approx(cap / 2, abs=1e-9)
    assert solid([[0, 2], [-2, 0], [1 - depth, 2]], sphere) == pytest.approx(cap / 4, abs=1e-9)


def test_a_box_within_a_sphere_is_solid():
    box = np.array([[0.1, 0.2], [-0.3, 0.4], [-0.5, -0.45]])
    assert porosity_in(box, snapshot([0, 0, 0], 1.0), OPEN) == pytest.approx(0, abs=1e-10)


def test_cut_spheres_against_a_sum_of_chords():
    random = np.random.default_rng(1)
    middles = (np.arange(500) + 0.5) / 500
    for _ in range(12):
        box = np.sort(random.uniform(-1.1, 1.1, (3, 2)))
        x, y = (low + (high - low) * middles for low, high in box[:2])
        half = np.sqrt(np.maximum(1 - x[:, None] ** 2 - y**2, 0))
        chords = np.clip(half, *box[2]) - np.clip(-half, *box[2])
        expected = chords.mean() * np.prod(np.diff(box[:2]))
        assert solid(box, snapshot([0, 0, 0], 1.0)) == pytest.approx(expected, abs=2e-5)


def test_split_boxes_add_up_and_periodic_images_equal_copies():
    random = np.random.default_rng(2)
    periodic = [(0, 1), (0, 1), None]
    shifts = np.array(list(itertools.product(range(-2, 4), range(-2, 4), [0])))
    for _ in range(15):
        position, radius = random.random((20, 3)), random.uniform(0.02, 0.45, 20)
        box = random.uniform(-0.5, 1, (3, 1)) + [0, 1] * random.uniform(0.05, 1, (3, 1))
        axis, left, right = random.integers(3), box.copy(), box.copy()
        left[axis, 1] = right[axis, 0] = random.uniform(*box[axis])
        whole, *parts = (solid(each, snapshot(position, radius), periodic) for each in (box, left, right))
        assert sum(parts) == pytest.approx(whole, abs=1e-12)
        copies = snapshot(position + shifts[:, None], np.tile(radius, len(shifts)))
        assert solid(box, copies) == pytest.approx(whole, abs=1e-12)


def test_every_sphere_of_a_large_snapshot_counts():
    particles = snapshot(np.zeros((100_003, 3)), 0.01)
    assert solid([[-1, 1]] * 3, particles) == pytest.approx(100_003 * SPHERE * 1e-6)


def test_centres_on_the_faces_count_once_when_rounding_shortens_the_box():
    box = np.array([[0.1, 0.7]] * 3, np.float32)
    particles = snapshot([[0.1] * 3, [0.7] * 3], 0.01, [[1.0, 0, 0], [-1.0, 0, 0]])
    stress = stress_in(box, particles, touching(), [(0.1, 0.7)] * 3)
    assert stress[0, 0] == pytest.approx(2 / 0.6**3)
