"""Lacey's index is 0 for separate materials and 1 for a random mixture, whatever the sizes and the shares."""

from dataclasses import replace

import numpy as np
import pytest
from grains import GRAIN, RADIUS, WEIGHTLESS

from warp_examples import dem
from warp_examples.errors import InputError

MATERIALS = [dem.Material(name, density=2500) for name in "abc"]
PITCH = 2.1 * RADIUS


def sites(side=12):
    return (np.indices((side,) * 3).reshape(3, -1).T + 0.5) * PITCH


def spheres(position, material, radius=RADIUS, **options):
    return dem.Spheres(position, radius, density=2500, material=np.array(list("abc"))[material], **options)


def finding(particles, device, periodic=(None, None, None), **keys):
    reports = [dem.Report("mixing_index", **keys)]
    scene = dem.Scene(particles, GRAIN, gravity=WEIGHTLESS, materials=MATERIALS, periodic=periodic, reports=reports)
    return dem.Solver(scene, device).findings()[0]


def test_equal_samples_give_the_textbook_formula(device):
    position = sites()
    material = (np.random.default_rng(0).random(len(position)) < position[:, 0] / (16 * PITCH)).astype(int)
    shares, mean = material.reshape(4, 3, 4, 3, 4, 3).mean(axis=(1, 3, 5)), material.mean()
    segregated = mean * (1 - mean)
    expected = (segregated - shares.var()) / (segregated - segregated / 27)
    found = finding(spheres(position, material), device, cell=3 * PITCH, box=[[0, 12 * PITCH]] * 3)
    assert found.value == pytest.approx(expected, rel=1e-9) and 0.6 < expected < 0.9


def test_two_layers_have_one_index_wherever_the_origin_is(device):
    position = np.random.default_rng(0).random((1500, 3)) * [0.3, 0.3, 0.12]
    layers = [spheres(position + lift, (position[:, 2] > 0.06).astype(int), 1e-4) for lift in (0, 0.015, 0.026)]
    indices = [finding(particles, device, cell=0.04).value for particles in layers]
    assert np.ptp(indices) < 0.03 and max(indices) < 0.04 / 0.12


@pytest.mark.parametrize("seed", range(3))
def test_any_sizes_and_shares_give_1_when_random_and_0_when_apart(seed, device):
    random, position = np.random.default_rng(seed), sites() * [1, 1, 4][seed]  # The last is too sparse for the default.
    material = random.choice(3, len(position), p=random.dirichlet([3, 2, 1]))
    radius = RADIUS * random.uniform(0.4, 1, 3)[material]
    assert finding(spheres(position, material, radius), device).value == pytest.approx(1, abs=0.05)
    apart = position + np.outer(material, [-5, 0, 0])
    assert finding(spheres(apart, material, radius), device).value == pytest.approx(0, abs=1e-9)


def test_frozen_particles_and_those_outside_the_box_do_not_count(device):
    position = sites()
    is_low = position[:, 2] < 6 * PITCH
    material = np.where(is_low, 2, np.random.default_rng(1).integers(0, 2, len(position)))
    alone = finding(spheres(position[~is_low], material[~is_low]), device, cell=3 * PITCH).value
    assert finding(spheres(position, material, frozen=is_low), device, cell=3 * PITCH).value == pytest.approx(alone)
    box = np.array([[0, 12], [0, 12], [6, 12]]) * PITCH
    alone = finding(spheres(position[~is_low], material[~is_low]), device, cell=3 * PITCH, box=box).value
    assert finding(spheres(position, material), device, cell=3 * PITCH, box=box).value == pytest.approx(alone)
    box[2] -= 12 * PITCH  # This is an image of the same box.
    periodic = [(0, 12 * PITCH)] * 3
    assert finding(spheres(position, material), device, periodic, cell=3 * PITCH, box=box).value == pytest.approx(alone)


def test_a_clump_counts_as_one_particle(device):
    position, material = sites(8), np.random.default_rng(2).integers(0, 2, 512)
    shape = dem.Clump("pair", [[-0.002, 0, 0, 0.003], [0.002, 0, 0, 0.003]])
    clumps = [dem.Clumps(shape, position[material == number], density=2500, material="ab"[number]) for number in (0, 1)]
    assert finding(clumps, device).value == pytest.approx(
        finding(spheres(position, material, shape.radius), device).value
    )


def test_the_reason_for_no_index_is_given(device):
    position = sites(6)
    material = np.arange(len(position)) % 2
    mixture = spheres(position, material)
    assert "too few sample cells" in finding(mixture, device, cell=1.0).reason
    assert "use a larger cell" in finding(mixture, device, cell=RADIUS).reason
    assert "fewer than two materials" in finding(spheres(position, material, frozen=material == 1), device).reason
    assert "fewer than two materials" in finding(mixture, device, box=[[1, 2]] * 3).reason
    with pytest.raises(InputError, match="mixing_index needs particles of two materials"):
        replace(dem.bed(10), reports=[dem.Report("mixing_index")])
    with pytest.raises(InputError, match="cell does not go with porosity"):
        dem.Report("porosity", box=[[0, 1]] * 3, cell=0.1)
