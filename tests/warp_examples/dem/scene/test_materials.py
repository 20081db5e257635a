"""Named materials and pairs."""

from dataclasses import replace

import numpy as np
import pytest
from grains import GRAIN, RADIUS, WEIGHTLESS, differing, grains, layout_with

from benchmarks.validation import process
from warp_examples import dem

MATERIALS = [
    dem.Material("rubber", type=1),
    dem.Material("glass", type=2, youngs_modulus=4e7, poisson_ratio=0.2, restitution=0.8),
    dem.Material("steel", youngs_modulus=2e11),
]


@pytest.mark.parametrize("case", [process.two_materials, process.lattice_stress, process.archard])
def test_known_answers(device, case):
    assert case(device).misses == []


@pytest.mark.parametrize("shape", ["plane", "mesh"])
def test_each_particle_rebounds_by_its_own_pair_with_each_wall(device, shape):
    """The pair's value comes first, then a wall's own key over that, and the geometric mean where there is neither."""

    def wall(x, **keys):
        if shape == "plane":
            return dem.Plane((x, 0, 0), (-np.sign(x), 0, 0), material="steel", **keys)
        return dem.Mesh([[x, -1, -1], [x, 1, -1], [x, 0, 1]], [[0, 1, 2]], material="steel", **keys)

    position = [[0.0039, -0.06, 0], [0.0039, -0.02, 0], [-0.0039, 0.02, 0], [-0.0039, 0.06, 0]]
    spheres = grains(position, velocity=np.outer([1, 1, -1, -1], [0.5, 0, 0]), types=[1, 2, 1, 2])
    walls = [wall(0.009), wall(-0.009, contact={"restitution": 0.9})]
    pairs = [dem.Pair(("steel", "rubber"), restitution=0.3)]
    solver = dem.Solver(
        dem.Scene(spheres, GRAIN, walls=walls, materials=MATERIALS, pairs=pairs, gravity=WEIGHTLESS, dt=2e-6), device
    )
    solver.run(seconds=0.003)
    rebound = np.abs(solver.snapshot()["velocity"][:, 0]) / 0.5
    assert rebound == pytest.approx([0.3, np.sqrt(0.8 * 0.5), 0.9, 0.9], rel=0.01)


def mixture(**options):
    random = np.random.default_rng(1)
    position = np.indices((6, 6, 6)).reshape(3, -1).T * 2.05 * RADIUS + [0, 0, 1.02 * RADIUS]
    velocity = random.uniform(-0.5, 0.5, position.shape)
    spheres = grains(position, velocity=velocity, types=random.integers(1, 3, len(position)))
    floor = dem.Plane((0, 0, 0), (0, 0, 1), material="steel")
    return dem.Scene(spheres, GRAIN, walls=[floor], materials=MATERIALS, **options)


def test_every_contact_has_the_stiffness_of_its_own_two_materials_after_many_sorts(device):
    elastic = [
        dem.Pair((one.name, two.name), restitution=1.0) for n, one in enumerate(MATERIALS) for two in MATERIALS[n:]
    ]
    solver = dem.Solver(mixture(pairs=elastic, gravity=(0, 0, -200)), device)
    solver.run(seconds=0.02)
    contacts, material = solver.contacts(), solver.snapshot()["material"]
    is_wall = contacts["wall"] >= 0
    compliance = np.array([(1 - 0.3**2) / 1e7, (1 - 0.2**2) / 4e7, (1 - 0.3**2) / 2e11])
    both = (
        compliance[material[contacts["rows"][:, 0]]]
        + compliance[np.where(is_wall, 2, material[contacts["rows"][:, 1]])]
    )
    hertz = 4 / 3 / both * np.sqrt(np.where(is_wall, RADIUS, RADIUS / 2)) * contacts["overlap"] ** 1.5
    assert len(np.unique(both.round(15))) == 5
    assert (contacts["force"] * contacts["normal"]).sum(axis=1) == pytest.approx(hertz, rel=1e-4, abs=1e-7)
    assert np.array_equal(material, solver.scene.particles.types - 1)


def test_the_layout_changes_no_bit_of_a_mixture(device):
    def outcome():
        solver = dem.Solver(mixture(), device)
        solver.run(seconds=0.03)
        return solver.state() | solver.contacts()

    usual = outcome()
    with layout_with(thickest_skin=0.1, both_sides=True, block_rows=32 if device == "cuda" else 1):
        assert differing(outcome(), usual) == []


def test_the_default_step_suits_the_stiffest_particle_and_ignores_a_stiff_wall():
    bouncy = [dem.Material(one.name, type=one.type, **one.values | {"restitution": 0.9}) for one in MATERIALS]
    grain = replace(GRAIN, restitution=0.9)
    glass = replace(grain, youngs_modulus=4e7, poisson_ratio=0.2)
    mixed = replace(mixture(), materials=bouncy, dt=None)
    assert mixed.dt == dem.Scene(grains([0, 0, 0]), glass).dt < dem.Scene(grains([0, 0, 0]), grain).dt


def test_rolling_resistance_is_compiled_only_if_a_pair_that_can_meet_has_it():
    assert len(mixture(pairs=[dem.Pair(("steel", "steel"), rolling_friction=0.1)]).resolved().device_law.springs) == 1
    assert len(mixture(pairs=[dem.Pair(("glass", "steel"), rolling_friction=0.1)]).resolved().device_law.springs) == 2
