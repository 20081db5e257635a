from dataclasses import replace

import numpy as np
import pytest
from grains import GRAIN, MASS, RADIUS, WEIGHTLESS, grains
from mixtures import STICKY
from pytest import approx
from surfaces import as_mesh, fold, split

from warp_examples import dem
from warp_examples.errors import InputError

PULL_OFF = 3 * np.pi * STICKY.surface_energy * RADIUS  # from a wall
CEILINGS = {
    "plane": lambda **keys: dem.Plane((0, 0, 0), (0, 0, -1), **keys),
    "mesh": lambda **keys: as_mesh(split(fold(0, cells=6), np.random.default_rng(0)), **keys),
}


def hanging(device, ceiling, weight, law=STICKY, **settings):
    """Its weight grows slowly, so that it does not swing."""
    sphere = grains([0, 0, 1e-5 - RADIUS], **settings.pop("sphere", {}))
    solver = dem.Solver(dem.Scene(sphere, law, walls=[ceiling], gravity=WEIGHTLESS, dt=2e-5, **settings), device)
    for share in np.sqrt(np.linspace(0, 1, 12)):
        solver.gravity = (0, 0, -share * weight / MASS)
        solver.run(seconds=0.006)
    return solver


@pytest.mark.parametrize("ceiling", CEILINGS)
def test_a_sphere_hangs_by_a_stretched_contact_up_to_the_pull_off_force(device, ceiling):
    contacts = hanging(device, CEILINGS[ceiling](), 0.98 * PULL_OFF).contacts()
    assert contacts["force"].sum(axis=0) == approx([0, 0, 0.98 * PULL_OFF], abs=0.002 * PULL_OFF)
    assert contacts["overlap"].max() < 0
    assert not len(hanging(device, CEILINGS[ceiling](), 1.02 * PULL_OFF).contacts()["wall"])


def test_a_stretched_contact_is_kept_while_it_crosses_a_meshes_seams(device):
    slippery = replace(STICKY, friction=0.0, rolling_friction=1e-9)
    solver = hanging(device, CEILINGS["mesh"](), 0.95 * PULL_OFF, slippery, sphere={"velocity": (0.3, 0.1, 0)})
    assert solver.snapshot()["position"][0] == approx([0.3 * 0.072, 0.1 * 0.072, -RADIUS], abs=1e-4)


@pytest.mark.parametrize("ceiling", CEILINGS)
def test_bodies_that_are_near_but_have_not_met_feel_nothing(device, ceiling):
    spheres = grains([[0, 0, -RADIUS - 1e-6], [2 * RADIUS + 1e-6, 0, -RADIUS - 1e-6]])
    solver = dem.Solver(dem.Scene(spheres, STICKY, walls=[CEILINGS[ceiling]()], gravity=WEIGHTLESS), device)
    solver.step()
    assert solver.scene.resolved().reach > 1e-6
    assert not solver.snapshot()["velocity"].any() and not len(solver.contacts()["wall"])
    assert solver.summary()["contacts_per_particle"] == 0


def test_a_contact_that_is_there_at_the_start_holds_although_the_first_step_parts_the_surfaces(device):
    spheres = grains([[0, 0, 0], [2 * RADIUS - 1e-8, 0, 0]], velocity=[[0, 0, 0], [0.05, 0, 0]])
    solver = dem.Solver(dem.Scene(spheres, STICKY, gravity=WEIGHTLESS, dt=1e-5), device)
    solver.run(seconds=0.02)
    assert solver.snapshot()["velocity"][:, 0] == approx([0.025, 0.025], abs=1e-4)


def test_each_pair_of_materials_has_its_own_adhesion(device):
    materials = [dem.Material("clay"), dem.Material("wax", surface_energy=10.0), dem.Material("dry", surface_energy=0)]
    for material, pull_off in (("wax", PULL_OFF / 2), ("dry", 0.0)):
        ceiling, sphere = CEILINGS["plane"](material=material), {"material": "clay"}
        for weight, holds in ((0.95 * pull_off, bool(pull_off)), (1.05 * pull_off + 0.01, False)):
            solver = hanging(device, ceiling, weight, materials=materials, sphere=sphere)
            assert bool(len(solver.contacts()["wall"])) == holds


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_reach_is_the_same_after_a_resume_although_a_sink_has_taken_the_sphere_that_set_it(tmp_path):
    materials = [dem.Material("clay"), dem.Material("dry", surface_energy=0)]
    position = [[0.1 * row, 0, 0] for row in range(4)]
    spheres = dem.Spheres(position, [0.004, 0.002, 0.005, 0.006], density=2500, material=["clay"] * 3 + ["dry"])
    sinks = [dem.Sink(box=[[0.15, 0.25], [-1, 1], [-1, 1]])]
    solver = dem.Solver(dem.Scene(spheres, STICKY, materials=materials, sinks=sinks), "cpu")
    solver.step()
    solver.save(tmp_path / "state.npz")
    assert (
        solver.count == 3 and dem.read_state(tmp_path / "state.npz").resolved().reach == solver.scene.resolved().reach
    )


def test_a_stuck_pair_that_rings_keeps_its_energy(device):
    spheres = grains([[0, 0, 0], [2 * RADIUS - 1e-5, 0, 0]])
    solver = dem.Solver(dem.Scene(spheres, replace(STICKY, restitution=1.0), gravity=WEIGHTLESS, dt=1e-6), device)
    energies = []
    for _ in range(20):
        solver.step()
        summary = solver.summary()
        energies.append((summary["kinetic_energy"], summary["elastic_energy"]))
    assert np.ptp(np.sum(energies, axis=1)) < 1e-3 * np.ptp(np.array(energies)[:, 0])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"surface_energy": -1}, "surface_energy"),
        ({"twisting": 1}, "true or false"),
        ({"surface_energy": 1e7}, "reach"),
    ],
)
def test_bad_values_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        dem.Scene(grains([0, 0, 0]), replace(GRAIN, **keys))
