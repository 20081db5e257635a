from dataclasses import replace

import numpy as np
import pytest
import warp as wp
from grains import GRAIN, MASS, RADIUS, WEIGHTLESS, differing, grains
from hypothesis import given, settings
from hypothesis import strategies as st
from mixtures import CEMENT, bonded_scene
from pytest import approx
from scipy.spatial.distance import pdist

from warp_examples import dem
from warp_examples.errors import InputError, SimulationError

UNBREAKABLE = replace(CEMENT, tensile_strength=np.inf, shear_strength=np.inf)
AREA = np.pi * RADIUS**2


def bonded(device, spheres, bonds, **settings):
    return dem.Solver(dem.Scene(spheres, GRAIN, bonds=bonds, **{"gravity": WEIGHTLESS} | settings), device)


def energy(summary):
    return sum(summary[f"{kind}_energy"] for kind in ("kinetic", "rotational", "elastic"))


def block(seed):
    """Spheres of unlike sizes, each bonded to up to 18 others."""
    random = np.random.default_rng(seed)
    position = (np.indices((3, 3, 3)).reshape(3, -1).T - 1) * 0.01 + random.uniform(-3e-4, 3e-4, (27, 3))
    return position, random.uniform(0.0045, 0.0055, 27), random


@settings(max_examples=4)
@given(seed=st.integers(0, 2**31), model=st.sampled_from(["beam", "parallel"]), ratio=st.sampled_from([0.5, 1.0, 2.0]))
def test_a_block_that_rings_keeps_its_energy_and_its_momenta_at_the_default_step(device, seed, model, ratio):
    position, radius, random = block(seed)
    motion = {"velocity": random.uniform(-0.1, 0.1, (27, 3)), "spin": random.uniform(-20, 20, (27, 3))}
    spheres = dem.Spheres(position, radius, density=2500, **motion)
    solver = bonded(
        device,
        spheres,
        replace(UNBREAKABLE, youngs_modulus=1e9, shear_modulus=4e8, gap=0.0044, model=model, radius_ratio=ratio),
    )
    before = solver.summary()

    def angular_momentum(rows):
        own = 0.4 * rows["radius"][:, None] ** 2 * rows["spin"]
        return rows["mass"] @ (own + np.cross(rows["position"], rows["velocity"]))

    start = angular_momentum(solver.snapshot())
    solver.run(seconds=3000 * solver.dt)
    assert energy(solver.summary()) == approx(energy(before), rel=0.03)
    assert solver.summary()["bonds"] == before["bonds"] > 70
    assert solver.summary()["elastic_energy"] > 0.1 * energy(before)
    assert spheres.mass @ solver.snapshot()["velocity"] == approx(spheres.mass @ spheres.velocity, abs=1e-8)
    assert angular_momentum(solver.snapshot()) == approx(start, abs=1e-3 * np.linalg.norm(start))


@pytest.mark.slow
def test_a_block_that_tumbles_gathers_no_strain(device):
    """After 20 turns its bonds bear what they did after 2, which is the centrifugal load."""
    position, radius, _ = block(1)
    spin = np.array([60.0, -110.0, 30.0])
    spheres = dem.Spheres(position, radius, density=2500, velocity=np.cross(spin, position), spin=spin)
    solver = bonded(device, spheres, replace(CEMENT, youngs_modulus=5e7, shear_modulus=2e7, gap=0.003, damping=0.2))
    solver.run(seconds=0.1)
    early = solver.summary()
    solver.run(seconds=0.9)
    assert solver.summary()["elastic_energy"] == approx(early["elastic_energy"], rel=0.15)
    assert energy(solver.summary()) == approx(energy(early), rel=2e-3)


def test_real_rock_falls_at_g_and_is_not_heated_by_rounding(device):
    """Gravity's kick is under the last bit of the velocity, and a bond's stretch is under one quantum of position."""
    position, spin = np.array([[0, 0, 0], [0.002, 0, 0], [0.001, 0.001 * np.sqrt(3), 0]]), np.array([1.0, 2.0, 3.0])
    spheres = dem.Spheres(position, 0.001, density=2500, velocity=np.cross(spin, position) + (0, 0, -10), spin=spin)
    rock = dem.Bonds(youngs_modulus=5e10, shear_modulus=2e10, tensile_strength=5e6, shear_strength=1e7)
    solver = bonded(device, spheres, rock, gravity=(0, 0, -9.81), steps_per_frame=10_000)
    solver.run(seconds=100_000 * solver.dt)
    gained = (spheres.velocity - solver.snapshot()["velocity"])[:, 2].mean()
    assert gained / solver.time == approx(9.81, rel=0.005)
    assert solver.summary()["bonds"] == 3 and solver.contacts()["bond_load"].max() < 1e-3


@pytest.mark.slow
@pytest.mark.exhaustive
def test_bonded_clumps_that_tumble_keep_their_distance(device):
    centres, spin = np.array([[0, 0, 0], [0.003, 0.01, 0]]), np.array([40.0, 20.0, 90.0])
    dumbbell = dem.Clump("dumbbell", [[0, 0, 0, RADIUS], [0.008, 0, 0, RADIUS]])
    clumps = dem.Clumps(dumbbell, centres, density=2500, velocity=np.cross(spin, centres), spin=spin)
    solver = bonded(device, clumps, replace(CEMENT, youngs_modulus=5e7, shear_modulus=2e7, damping=0.2))
    solver.run(seconds=0.5)
    assert solver.summary()["bonds"] == 3
    assert pdist(solver.snapshot()["position"]) == approx(pdist(clumps.position), rel=2e-4)


@pytest.mark.parametrize("model", ["beam", "parallel"])
def test_a_twist_or_a_bend_alone_breaks_a_bond_at_its_strength(device, model):
    """Each pair's energy all goes into its bond. That of the first two is a little too low to break it."""
    moment, inertia, length = np.pi * RADIUS**4 / 4, 0.4 * MASS * RADIUS**2, 2 * RADIUS
    twisting = (
        CEMENT.shear_strength * 2 * moment / RADIUS / np.sqrt(2 * inertia * CEMENT.shear_modulus * 2 * moment / length)
    )
    bending = CEMENT.tensile_strength * moment / RADIUS / np.sqrt(2 * inertia * CEMENT.youngs_modulus * moment / length)
    spins = np.array([[twisting, 0, 0], [0, bending, 0]])
    spin = np.stack([np.r_[0.99 * spins, 1.01 * spins], -np.r_[0.99 * spins, 1.01 * spins]], axis=1).reshape(-1, 3)
    position = [[x, 0.1 * row, 0] for row in range(4) for x in (0, length)]
    solver = bonded(device, grains(position, spin=spin), replace(CEMENT, model=model), dt=5e-6)
    solver.run(seconds=0.005)
    assert solver.snapshot()["broken_bonds"].tolist() == [0] * 4 + [1] * 4
    points, values = wp.empty(8, wp.vec4, device=device), wp.empty(8, float, device=device)
    solver.launch_points(points, values, "damage", in_order=True)
    assert values.numpy().tolist() == [0] * 4 + [1] * 4
    assert solver.contacts()["bonded"].sum() == solver.summary()["bonds"] == solver.summary()["broken_bonds"] == 2


def test_every_bond_is_counted_as_holding_or_as_broken(device):
    solver = dem.Solver(replace(bonded_scene(), sinks=()), device)
    assert solver.summary()["bonds"] == 0
    solver.run(seconds=1e-3)
    contacts, frozen = solver.contacts(), solver.snapshot()["frozen"]
    made = np.bincount(contacts["rows"][contacts["bonded"]].ravel(), minlength=128)
    for _ in range(3):
        solver.run(seconds=0.007)
        contacts, summary = solver.contacts(), solver.summary()
        left = np.bincount(contacts["rows"][contacts["bonded"]].ravel(), minlength=128)
        assert summary["bonds"] + summary["broken_bonds"] == made.sum() / 2
        assert np.array_equal(solver.snapshot()["broken_bonds"], (made - left) * ~frozen)
    assert summary["broken_bonds"] > 50 and (made - left)[frozen].any()


def test_spheres_whose_bond_has_broken_collide_and_do_not_bond_again(device):
    spheres = grains([[0, 0, 0], [2 * RADIUS, 0, 0]], velocity=[[0, 0, 0], [2.0, 0, 0]], frozen=[True, False])
    wall = dem.Plane((0.02, 0, 0), (-1, 0, 0), contact={"restitution": 1.0})
    solver = bonded(device, spheres, replace(CEMENT, gap=0.0), walls=[wall], dt=2e-6)
    solver.run(seconds=0.008)
    stored = CEMENT.tensile_strength**2 / (2 * CEMENT.youngs_modulus) * AREA * 2 * RADIUS
    assert solver.snapshot()["velocity"][1, 0] == approx(0.5 * np.sqrt(4 - 2 * stored / MASS), rel=0.005)
    assert (solver.summary()["bonds"], solver.summary()["broken_bonds"]) == (0, 1)


def test_a_bond_is_never_dropped_in_silence(device):
    spheres = grains([[0, 0, 0], [2 * RADIUS, 0, 0]], velocity=[[0, 0, 0], [60.0, 0, 0]])
    with pytest.raises(SimulationError, match="has a bond that has stretched"):
        bonded(device, spheres, UNBREAKABLE, dt=1e-6).run(seconds=0.002)
    solver = bonded(device, spheres, replace(CEMENT, gap=0.0), dt=4e-5)  # the first step takes them out of reach
    solver.run(seconds=0.002)
    assert solver.summary()["broken_bonds"] == 1
    solver.arrays.position.zero_()
    with pytest.raises(InputError, match="only velocity and spin"):
        solver.arrays.write_back()


def test_a_scene_that_makes_no_bond_says_so():
    with pytest.warns(UserWarning, match="there are no bonds"):
        bonded("cpu", grains([[0, 0, 0], [0.012, 0, 0]]), CEMENT).summary()


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"gap": 1.0}, "gap"), ({"model": "paralel"}, "Did you mean parallel"), ({"shear_strength": 0}, "shear_strength")],
)
def test_bad_values_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        dem.Scene(grains([0, 0, 0]), GRAIN, bonds=replace(CEMENT, **keys))


def overlapping_pair(device, velocity, strength):
    spheres = grains([[0, 0, 0], [1.7 * RADIUS, 0, 0]], velocity=np.outer([-1, 1], velocity))
    bonds = replace(CEMENT, tensile_strength=strength, shear_strength=strength)
    return dem.Solver(dem.Scene(spheres, GRAIN, bonds=bonds, gravity=WEIGHTLESS), device)


@pytest.mark.parametrize("velocity", [(0.05, 0, 0), (0, 0.05, 0), (-0.02, 0.1, 0)])
def test_spheres_that_were_bonded_while_they_overlapped_gain_no_energy_when_it_breaks(device, velocity):
    solver = overlapping_pair(device, velocity, 100.0)
    before = energy(solver.summary())
    solver.run(seconds=0.01)
    assert solver.summary()["broken_bonds"] == 1
    assert 0.5 * before < energy(solver.summary()) < 1.01 * before


def test_such_spheres_rebound_from_where_they_turn_back_and_resume_with_the_same_bits(device, tmp_path):
    solver = overlapping_pair(device, (0.05, 0, 0), 100.0)
    solver.run(seconds=0.005)
    solver.arrays.velocity.assign(np.outer([1, -1], (0.05, 0, 0)))
    solver.arrays.write_back()
    apart = np.ptp(solver.snapshot()["position"][:, 0])
    assert 1.75 * RADIUS < apart < 1.9 * RADIUS
    solver.save(tmp_path / "state.npz")
    resumed = dem.Solver(dem.read_state(tmp_path / "state.npz"), device)
    for each in (solver, resumed):
        each.run(seconds=0.004)
    assert solver.snapshot()["velocity"][1, 0] == approx(0.5 * 0.05, rel=0.03)
    assert differing(solver.state(), resumed.state()) == []
