"""Each law, and clumps and bonds, against LAMMPS. Later on the packs are chaotic, and it parts even from itself."""

import re
from dataclasses import replace

import numpy as np
import pytest
from grains import GRAIN, SPRING, WEIGHTLESS, pack
from lammps_runs import NEEDED, run_lammps

from benchmarks.user_laws import as_in_lammps, own_hertz, tip_load
from benchmarks.validation.oedometer import lammps_program
from warp_examples import dem

pytestmark = pytest.mark.slow

HERTZ = "hertz/material 1e7 0.5 0.3 tangential mindlin NULL 1 0.5 damping coeff_restitution"
ROLLING = {"rolling_friction": 0.1, "rolling_stiffness": 500, "rolling_damping": 0.01}
JKR = "jkr 1e7 0 0.3 20 tangential mindlin NULL 1 0.5 damping viscoelastic rolling sds 500 0.01 0.1"
UNDAMPED_JKR = replace(GRAIN, restitution=1.0, surface_energy=20.0, **ROLLING)


@pytest.fixture(autouse=True)
def lammps(need):
    need(lammps_program(), NEEDED)


def granular(coefficients):
    return f"pair_style granular\npair_coeff * * {coefficients}"


def ours_after(steps, particles, law, dt=5e-6, **settings):
    solver = dem.Solver(dem.Scene(particles, law, **{"gravity": WEIGHTLESS, "dt": dt} | settings), "cpu")
    solver.run(seconds=steps * dt)
    return solver


def assert_agree(solver, theirs, within=0.01):
    """The motion must also have changed by far more than that."""
    ours = solver.snapshot()
    for name in ("velocity", "spin"):
        allowed = within * np.linalg.norm(theirs[name])
        change = np.linalg.norm(getattr(solver.scene.particles, name) - theirs[name])
        assert np.linalg.norm(ours[name] - theirs[name]) < allowed < 0.1 * change


@pytest.mark.parametrize(
    ("make_law", "style", "steps"),
    [
        (lambda: SPRING, "pair_style gran/hooke/history 2e3 6e2 300 100 0.4 1\npair_coeff * *", 600),
        (lambda: GRAIN, granular(HERTZ), 600),
        (lambda: replace(GRAIN, **ROLLING), granular(f"{HERTZ} rolling sds 500 0.01 0.1"), 300),
        (lambda: UNDAMPED_JKR, granular(JKR), 300),
        (
            lambda: as_in_lammps(replace(GRAIN, **ROLLING)),
            granular(f"{HERTZ} rolling sds 500 0.01 0.1 twisting marshall"),
            300,
        ),
    ],
    ids=["hooke", "hertz", "rolling", "jkr", "a user's law"],
)
def test_a_periodic_pack(make_law, style, steps, tmp_path):
    spheres, length = pack(3, ratio=5.0)
    commands = f"{style}\nneighbor 0.002 bin\ntimestep 5e-6\nfix 1 all nve/sphere\nrun {steps}"
    theirs, _ = run_lammps(tmp_path, spheres, [(0, length)] * 3, commands)
    assert_agree(ours_after(steps, spheres, make_law(), periodic=[(0, length)] * 3), theirs)


@pytest.mark.exhaustive
def test_a_users_law_with_a_users_drag(tmp_path):
    """All have one mass, since LAMMPS's drag is not in proportion to that."""
    varied, length = pack(4)
    spheres = dem.Spheres(varied.position, 0.00462, mass=1e-3, velocity=varied.velocity, spin=varied.spin)
    inertia = 0.4e-3 * 0.00462**2
    drags = f"fix 2 all viscous 0.2\nfix 3 all viscous/sphere {200 * inertia}"
    commands = f"{granular(HERTZ)}\nneighbor 0.002 bin\ntimestep 5e-6\nfix 1 all nve/sphere\n{drags}\nrun 200"
    theirs, _ = run_lammps(tmp_path, spheres, [(0, length)] * 3, commands)
    drag = dem.body_force(tip_load, beyond=1.0, force=(0, 0, 0), growth=(0, 0, 0), drag=200.0)
    solver = ours_after(200, spheres, own_hertz(GRAIN), periodic=[(0, length)] * 3, forces=[drag])
    assert_agree(solver, theirs, within=0.001)


@pytest.mark.exhaustive
def test_twisting_under_the_linear_law(tmp_path):
    """Under this law LAMMPS's twisting stiffness is ours. Pairs hit head on, and only twisting changes their spins."""
    spins = np.array([0.3, 3.0, 30.0, 300.0])  # from those that stick to those that slip throughout
    position = [[x, 0.02 * row, 0] for row in range(4) for x in (0, 0.00801)]
    spin = np.column_stack([np.outer(spins, [1, -1]).ravel(), np.zeros((8, 2))])
    spheres = dem.Spheres(position, [0.005, 0.003] * 4, density=2500, velocity=[[0.5, 0, 0], [0, 0, 0]] * 4, spin=spin)
    style = granular("hooke 2e3 300 tangential linear_history 6e2 0.5 0.4 damping mass_velocity twisting marshall")
    commands = f"{style}\nneighbor 0.002 nsq\ntimestep 1e-6\nfix 1 all nve/sphere\nrun 2000"
    theirs, _ = run_lammps(tmp_path, spheres, [(-1, 1)] * 3, commands, periodic=False)
    ours = ours_after(2000, spheres, dem.Hooke(2e3, 6e2, 300.0, 150.0, 0.4, twisting=True), dt=1e-6).snapshot()
    assert ours["spin"][:, 0] - spin[:, 0] == pytest.approx(theirs["spin"][:, 0] - spin[:, 0], rel=0.005)


def test_adhesion_to_a_wall(tmp_path):
    """The slower spheres stick, and the faster ones tear themselves off. They hit head on, since the arm of a wall's
    friction differs from LAMMPS's by half of the overlap, which is deep here."""
    speeds = np.array([0.05, 0.1, 0.3, 0.6])
    velocity = np.outer(speeds, [0, 0, -1])
    spheres = dem.Spheres([[0, 0.02 * row, 0.00501] for row in range(4)], 0.005, density=2500, velocity=velocity)
    commands = f"""{granular(JKR)}\nneighbor 0.002 nsq\ntimestep 1e-6\nfix 1 all nve/sphere
        fix 2 all wall/gran granular {JKR} zplane 0 NULL\nrun 4000"""
    theirs, _ = run_lammps(tmp_path, spheres, [(-1, 1)] * 3, commands, periodic=False)
    solver = ours_after(4000, spheres, UNDAMPED_JKR, dt=1e-6, walls=[dem.Plane((0, 0, 0), (0, 0, 1))])
    assert solver.snapshot()["velocity"] == pytest.approx(theirs["velocity"], rel=0.005, abs=1e-4)
    assert 0 < len(solver.contacts()["wall"]) < 4


def test_clumps_that_collide(tmp_path):
    """Their spheres do not overlap, since LAMMPS would count the overlaps twice."""
    shape = dem.Clump("L", [[0, 0, 0, 0.003], [0.0061, 0, 0, 0.003], [0, 0.0071, 0, 0.004]])
    random, centres = np.random.default_rng(5), (np.indices((3, 3, 3)).reshape(3, -1).T - 1) * 0.0175
    motion = {"velocity": -40 * centres + random.uniform(-0.2, 0.2, (27, 3)), "spin": random.uniform(-40, 40, (27, 3))}
    clumps = dem.Clumps(shape, centres, density=2500, orientation=random.normal(size=(27, 4)), **motion)
    molecules = np.repeat(np.arange(1, 28), 3)
    commands = f"""{granular(HERTZ)}\nneighbor 0.002 nsq\nneigh_modify exclude molecule/intra all
        timestep 2e-6\nfix 1 all rigid/nve molecule\nthermo_style custom step\nrun 3500"""
    setup = "atom_style bpm/sphere\nnewton off"
    theirs, _ = run_lammps(tmp_path, clumps, [(-1, 1)] * 3, commands, periodic=False, setup=setup, molecules=molecules)
    assert_agree(ours_after(3500, clumps, GRAIN, dt=2e-6), theirs, within=0.001)


@pytest.mark.parametrize(("strength", "dt"), [(1e9, 1e-7), (2e5, 1.5e-8)], ids=["whole", "breaking"])
def test_a_bonded_block_that_rings(strength, dt, tmp_path):
    """Its spheres are of two sizes, set like a checkerboard, so that all its bonds are alike."""
    sites, random = np.indices((4, 3, 3)).reshape(3, -1).T, np.random.default_rng(6)
    motion = {"velocity": random.uniform(-0.1, 0.1, (36, 3)), "spin": random.uniform(-20, 20, (36, 3))}
    spheres = dem.Spheres(0.01 * sites, np.where(sites.sum(axis=1) % 2, 0.004, 0.0055), density=2500, **motion)
    radius, length, modulus, shear_modulus = 0.8 * 0.004, 0.01, 1e9, 4e8
    area, moment = np.pi * radius**2, np.pi * radius**4 / 4
    stiffnesses = modulus * area, 12 * modulus * moment / length**2, 2 * shear_modulus * moment, modulus * moment
    limits = strength * np.array([area, 2 * area, 4 * moment / radius, moment / radius])
    coefficients = " ".join(map(str, [*np.divide(stiffnesses, length), *limits]))
    commands = f"""{granular(HERTZ)}\nneighbor 0.002 bin
        special_bonds lj 0 1 1 coul 0 1 1\ncreate_bonds many all all 1 0 0.0101\nspecial_bonds lj 0 1 1 coul 1 1 1
        bond_style bpm/rotational smooth no\nbond_coeff 1 {coefficients} 0 0 0 0
        timestep {dt}\nfix 1 all nve/bpm/sphere\nthermo_style custom step bonds\nrun 2000"""
    setup = "atom_style bpm/sphere\nnewton on off"
    theirs, printed = run_lammps(
        tmp_path, spheres, [(-0.05, 0.1)] * 3, commands, periodic=False, setup=setup, molecules=np.ones(36)
    )
    strengths = {"tensile_strength": strength, "shear_strength": 2 * strength}
    bonds = dem.Bonds(gap=6e-4, youngs_modulus=modulus, shear_modulus=shear_modulus, radius_ratio=0.8, **strengths)
    solver = ours_after(2000, spheres, GRAIN, dt=dt, bonds=bonds)
    assert_agree(solver, theirs, within=0.005)
    left, summary = int(re.search(r"^ +2000 +(\d+)", printed, re.MULTILINE)[1]), solver.summary()
    assert (summary["bonds"], summary["broken_bonds"]) == (left, 75 - left)
    assert (left == 75) if strength == 1e9 else (10 < left < 65)
