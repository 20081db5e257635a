from dataclasses import replace

import numpy as np
import pytest
from grains import DOWN, ELASTIC, GRAIN, MASS, SPRING, WEIGHT, WEIGHTLESS, after, grains, pack, stepped
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from benchmarks.validation import bulk, contacts
from benchmarks.validation.contacts import simulate
from warp_examples import dem


def sheet(cells=1, size=0.2):
    """A square in the plane z = 0, of 2 × cells² triangles."""
    x, y = np.indices((cells + 1, cells + 1)).reshape(2, -1) * 2 * size / cells - size
    a = np.array([i * (cells + 1) + j for i in range(cells) for j in range(cells)])
    faces = np.concatenate([np.c_[a, a + 1, a + cells + 2], np.c_[a, a + cells + 2, a + cells + 1]])
    return np.c_[x, y, 0 * x], faces


def settled(device, spheres, walls, frames=30, **options):
    return stepped(dem.Scene(spheres, GRAIN, walls=walls, **options), device, frames)


@pytest.mark.parametrize("case", ["two_spheres", "sphere_on_wall", "restitution", "oblique", "rolling"])
def test_known_answers(device, case):
    assert getattr(contacts, case)(device).misses == []


@pytest.mark.slow
def test_the_chute_from_lammpss_own_file(device, need):
    need(bulk.chute_data(), "needs LAMMPS: pip install 'lammps[mpi]'")
    assert bulk.chute(device).misses == []


@settings(max_examples=6)
@given(seed=st.integers(0, 2**31), law=st.sampled_from([GRAIN, SPRING]))
def test_momentum_is_kept_and_energy_never_grows(device, seed, law):
    spheres, length = pack(seed, side=4)
    solver = dem.Solver(dem.Scene(spheres, law, gravity=(0, 0, 0), periodic=[(0, length)] * 3), device)
    energies = []
    for _ in range(5):
        summary = solver.summary()
        energies.append(sum(summary[f"{kind}_energy"] for kind in ("kinetic", "rotational", "elastic")))
        solver.step()
    assert energies == sorted(energies, reverse=True)
    assert spheres.mass @ solver.snapshot()["velocity"] == approx(spheres.mass @ spheres.velocity, abs=1e-7)


def test_a_large_sphere_holds_many_small_contacts(device):
    turn, height = np.arange(90) * 2.399963, np.linspace(-0.98, 0.98, 90)
    around = np.c_[np.sqrt(1 - height**2) * np.cos(turn), np.sqrt(1 - height**2) * np.sin(turn), height]
    spheres = dem.Spheres(np.r_[[[0, 0, 0]], 0.005995 * around], [0.005] + [0.001] * 90, density=2500)
    solver = dem.Solver(dem.Scene(spheres, GRAIN, gravity=(0, 0, 0), steps_per_frame=2), device)
    solver.step()
    assert (solver.state()["contact_particle"] == 0).sum() == 90


def test_slow_motion_survives_far_from_the_origin(device):
    spheres = dem.Spheres([[-20, 0, 0], [20, 20, 20]], 0.005, density=2500, velocity=[[0, 0, 0], [0.01, 0, 0]])
    run = simulate(device, spheres, GRAIN, 25, dt=4e-5)
    assert run["position"][-1, 1, 0] - 20 == approx(0.001, rel=0.001)


def test_static_friction_holds_a_tripod_through_sorts(device):
    """Its springs must last: with friction but no history, it would creep apart."""
    angles = np.arange(3) * 2 * np.pi / 3
    feet = np.c_[0.0059 * np.cos(angles), 0.0059 * np.sin(angles), np.full(3, 0.005)]
    spheres = dem.Spheres(np.r_[feet, [[0, 0, 0.005 + np.sqrt(1e-4 - 0.0059**2)]]], 0.005, density=2500)
    solver = settled(device, spheres, [dem.Plane((0, 0, 0), (0, 0, 1), name="floor")])
    before = solver.snapshot()["position"]
    for _ in range(100):
        solver.step()
    assert np.abs(solver.snapshot()["position"] - before).max() < 1e-6
    assert solver.summary()["wall_forces"]["floor"] == approx([0, 0, -4 * WEIGHT], abs=0.01 * WEIGHT)


@pytest.mark.parametrize("heading", [(0.3, 0.1, 0), (0.2, 0.2, 0), (0.3, 0, 0)])
def test_seams_between_coplanar_triangles_are_not_felt(device, heading):
    """Across seams, along diagonal ones, and along straight ones through vertices."""
    sphere = grains([-0.04, -0.04, 0.005], velocity=heading)
    plane, mesh = (
        simulate(device, sphere, GRAIN, 60, walls=[wall], gravity=DOWN)
        for wall in (dem.Plane((0, 0, 0), (0, 0, 1)), dem.Mesh(*sheet(40)))
    )
    assert np.abs(mesh["position"][:, 0, 2] - plane["position"][:, 0, 2]).max() < 1e-7
    assert mesh["velocity"] == approx(plane["velocity"], abs=3e-4)


def test_a_mesh_corner_is_felt_on_both_faces(device):
    vertices = [[0, -1, 0], [0, 1, 0], [1, 0, 1], [-1, 0, 1]]
    groove = dem.Mesh(0.05 * np.array(vertices), [[0, 1, 2], [0, 1, 3]], name="groove")
    solver = settled(device, grains([0, 0, 0.0071]), [groove])
    assert len(solver.state()["contact_key"]) == 2
    assert solver.summary()["wall_forces"]["groove"] == approx([0, 0, -WEIGHT], abs=0.01 * WEIGHT)


@pytest.mark.parametrize("shape", ["plane", "mesh"])
def test_moving_walls_carry_a_sphere(device, shape):
    def wall(**motion):
        return dem.Plane((0, 0, 0), (0, 0, 1), **motion) if shape == "plane" else dem.Mesh(*sheet(4), **motion)

    belt = settled(device, grains([0, 0, 0.005]), [wall(velocity=(0.1, 0, 0.01))])
    rows = belt.snapshot()
    assert rows["velocity"][0] == approx([0.1 * 2 / 7, 0, 0.01], abs=3e-4)
    assert rows["position"][0, 2] == approx(0.005 + 0.01 * belt.time, abs=2e-5)
    tilting = settled(device, grains([0.1, 0, 0.005]), [wall(angular_velocity=(0, -0.2, 0))])
    normal = np.array([-np.sin(0.2 * tilting.time), 0, np.cos(0.2 * tilting.time)])
    assert tilting.snapshot()["position"][0] @ normal == approx(0.005, abs=2e-5)


def test_a_sphere_rocks_in_a_cylinder_at_the_rolling_period(device):
    start = 0.045 * np.array([np.sin(0.1), 0, -np.cos(0.1)])
    run = simulate(
        device, grains(start), GRAIN, 100, walls=[dem.Cylinder((0, 0, 0), (0, 1, 0), 0.05)], gravity=DOWN, dt=4e-5
    )
    crossings = np.flatnonzero(np.diff(np.sign(run["position"][:, 0, 0])))
    assert 2 * 0.004 * np.diff(crossings)[0] == approx(2 * np.pi * np.sqrt(1.4 * 0.045 / 9.81), rel=0.02)


def test_the_time_step_comes_from_the_material():
    assert dem.Scene(grains([0, 0, 0]), replace(GRAIN, restitution=0.9)).dt == approx(4.3e-5)  # of the Rayleigh time
    with pytest.warns(UserWarning, match="4.3e-05 s is safe"):
        dem.Scene(grains([0, 0, 0]), replace(GRAIN, restitution=0.9), dt=1e-3)


@pytest.mark.parametrize("count", [1, 7, 500])
@pytest.mark.parametrize("scene", [dem.hopper, dem.drum])
def test_scenes_start_clear_of_their_walls(device, scene, count):
    solver = dem.Solver(scene(count), device)
    assert (solver.positions.shape, solver.summary()["elastic_energy"]) == ((count,), 0)


def test_a_walls_own_modulus_is_mixed_with_the_particles(device):
    steel = dem.Plane((0, 0, 0), (0, 0, 1), contact=dem.Hertz(2e11, 0.25, 1.0, 0.0))
    sphere = grains([0, 0, 0.005], velocity=[0, 0, -1])
    assert dem.Scene(sphere, ELASTIC, walls=[steel]).dt == dem.Scene(sphere, ELASTIC).dt
    for wall_modulus in (2e11, 1e7, 3e6):
        wall = dem.Plane((0, 0, 0), (0, 0, 1), contact=dem.Hertz(wall_modulus, 0.25, 1.0, 0.0))
        run = simulate(device, sphere, ELASTIC, 60, walls=[wall], dt=2e-6, steps_per_frame=10)
        mixed = 1 / ((1 - 0.3**2) / 1e7 + (1 - 0.25**2) / wall_modulus)
        assert 0.005 - run["position"][:, 0, 2].min() == approx(
            (15 * MASS / (16 * mixed * 0.005**0.5)) ** 0.4, rel=2e-3
        )


def on_a_slope(device, law, tangent, frames, **options):
    gravity = 9.81 * np.array([tangent, 0, -1]) / np.hypot(tangent, 1)
    sphere = grains([0, 0, 0.005 - 8.5e-6], **options)
    return simulate(device, sphere, law, frames, walls=[dem.Plane((0, 0, 0), (0, 0, 1))], gravity=gravity, dt=4e-5)


@pytest.mark.parametrize("keys", [{}, {"rolling_stiffness": 100, "rolling_damping": 0.05}])
def test_a_rolling_spring_holds_a_sphere_below_its_angle_and_not_above(device, keys):
    law = dem.Hertz(1e7, 0.3, 0.5, 0.5, rolling_friction=0.1, **keys)
    assert np.ptp(on_a_slope(device, law, 0.05, 250)["position"][200:, 0, 0]) < 1e-8
    speed = on_a_slope(device, law, 0.11, 150)["velocity"][:, 0, 0]
    expected = 5 / 7 * 9.81 * (0.11 - 0.1) / np.hypot(0.11, 1)  # LAMMPS gives the same
    assert (speed[150] - speed[100]) / 0.2 == approx(expected, rel=0.005)
    rolled = on_a_slope(device, law, 0.0, 75, velocity=[0.1, 0, 0], spin=[0, 20, 0])
    assert rolled["position"][-1, 0, 0] == approx(0.1**2 / (2 * 5 / 7 * 0.1 * 9.81), rel=0.01)


@pytest.mark.parametrize(
    "law",
    [
        dem.Hertz(1e7, 0.3, 0.5, 0.5, rolling_friction=0.1, rolling_damping=0.01),
        dem.Hertz(1e7, 0.3, 0.5, 0.5, rolling_friction=0.3, rolling_damping=0.3, rolling_stiffness=1e-6),
        dem.Hooke(2e3, 0.0, 300.0, 100.0, 0.4),
    ],
)
def test_a_damper_beside_a_spring_of_no_stiffness_makes_no_energy(device, law):
    """Each pair starts with an overlap that rounds to nothing, or nearly."""
    angle = np.arange(100) * 0.01
    apart = (0.01 - 3e-10) * np.c_[np.cos(angle), np.sin(angle), 0 * angle]
    first = np.outer(angle, [0, 0, 2])
    velocity, spin = np.r_[apart, 0 * apart], np.r_[0 * apart + [0, 0, 100], 0 * apart]
    spheres = grains(np.r_[first, first + apart], velocity=velocity, spin=spin)
    solver = dem.Solver(dem.Scene(spheres, law, gravity=WEIGHTLESS, steps_per_frame=3), device)
    energies = []
    for _ in range(10):
        summary = solver.summary()
        energies.append(sum(summary[f"{kind}_energy"] for kind in ("kinetic", "rotational", "elastic")))
        solver.step()
    assert np.max(energies) < 1.001 * energies[0], energies


def test_a_heap_with_rolling_resistance_stands_still(device):
    sites = (np.indices((6, 6, 7)).reshape(3, -1).T + np.array([0, 0, 0.5])) * 0.0105
    sites += np.random.default_rng(0).uniform(0, 0.0004, sites.shape)
    law = dem.Hertz(1e7, 0.3, 0.2, 0.8, rolling_friction=0.4)
    solver = stepped(dem.Scene(grains(sites), law, walls=[dem.Plane((0, 0, 0), (0, 0, 1))], dt=4.3e-5), device, 400)
    before = solver.snapshot()["position"]
    for _ in range(100):
        solver.step()
    assert before[:, 2].max() > 0.02
    # Nothing resists twisting, so a grain that stands on a single contact may swing about it for ever.
    moved = np.abs(solver.snapshot()["position"] - before)
    assert np.quantile(moved.max(axis=1), 0.9) < 1e-6
    assert moved[:, 2].max() < 1e-5


@pytest.mark.parametrize("offset", [5e-5, 8e-5, 2e-4])
def test_a_small_stiff_sphere_leaves_the_groove_between_two_large_ones(device, offset):
    """It parts from them more slowly than one quantum of position a step."""
    height = np.sqrt(0.0048**2 - 0.004**2 - offset**2) + 2e-6
    position, frozen = [[-0.004, 0, 0], [0.004, 0, 0], [0, offset, height]], [True, True, False]
    spheres = dem.Spheres(position, [0.004, 0.004, 0.0008], density=2500, frozen=frozen)
    solver = after(0.18, dem.Scene(spheres, dem.Hertz(5e8, 0.3, 0.5, 0.8), steps_per_frame=30_600), device)
    _, y, z = solver.snapshot()["position"][2]
    assert y > 0.004
    assert z < -0.02


def test_a_speed_below_one_quantum_a_step_is_followed(device):
    scene = dem.Scene(grains([0, 0, 0], velocity=[1e-7, 0, -3e-7]), GRAIN, gravity=WEIGHTLESS, dt=4e-5)
    solver = stepped(scene, device, 100)
    assert solver.snapshot()["position"][0] == approx(np.array([1e-7, 0, -3e-7]) * solver.time, rel=0.01)
