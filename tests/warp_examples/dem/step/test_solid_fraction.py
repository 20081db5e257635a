"""A user's force reads the solid fraction around each particle."""

from dataclasses import replace

import numpy as np
import pytest
import warp as wp
from drag import EXPONENT, RELAXATION, hindered
from grains import GRAIN, RADIUS, WEIGHTLESS, after, differing, grains, stepped

from warp_examples import dem
from warp_examples.dem.data.checkpoint import checkpoint_of
from warp_examples.dem.engine.engine import Engine
from warp_examples.dem.engine.memory import MemoryBudget
from warp_examples.domain.ranks import Ranks

PITCH = 2.02 * RADIUS
CUBIC = 4 / 3 * np.pi * (RADIUS / PITCH) ** 3


def lattice(*counts):
    return (np.indices(counts).reshape(3, -1).T + 0.5) * PITCH


def fractions(particles, device, **settings):
    """Those that a run starts with. An engine alone has them, and compiles no kernel of a step."""
    scene = dem.Scene(particles, GRAIN, gravity=WEIGHTLESS, forces=[hindered], **settings)
    with wp.ScopedDevice(device):
        engine = Engine(MemoryBudget(scene.resolved(), wp.get_device(), Ranks(), None, 0, 1), checkpoint_of(scene))
    return engine.particles.download(wp.array.numpy)["solid_fraction"]


def suspension(fraction, seed=0, count=400, **settings):
    side = (count * 4 / 3 * np.pi * RADIUS**3 / fraction) ** (1 / 3)
    source = dem.Source(box=[[0, side]] * 3, count=count, diameters=[2 * RADIUS], density=2500)
    return dem.Scene(None, GRAIN, sources=[source], periodic=[(0, side)] * 3, forces=[hindered], seed=seed, **settings)


def test_a_lone_particle_has_none_and_a_periodic_lattice_has_its_own(device):
    lone = np.random.default_rng(0).uniform(-3, 3, (20, 3))
    assert np.abs(fractions(grains(lone), device)).max() < 1e-6
    periodic = [(0, count * PITCH) for count in (8, 6, 4)]
    assert fractions(grains(lattice(8, 6, 4) + 0.003), device, periodic=periodic) == pytest.approx(CUBIC, abs=0.005)


def test_walls_do_not_thin_a_bed(device):
    side = 8 * PITCH
    planes = [dem.Plane(end * side * axis, (1 - 2 * end) * axis) for axis in np.eye(3) for end in (0, 1)]
    assert fractions(grains(lattice(8, 8, 8)), device).min() < 0.5 * CUBIC
    assert fractions(grains(lattice(8, 8, 8)), device, walls=planes) == pytest.approx(CUBIC, abs=0.03)
    sheet = dem.Mesh(np.array([[-1, -1, 0], [1, -1, 0], [0, 2, 0]]) + [0, 0, side], [[0, 1, 2]])
    for layers in 8, 16:  # The second bed is on both sides of the sheet.
        position = lattice(8, 8, layers)
        is_near = (np.abs(position / PITCH - [4, 4, 8]) < [1, 1, 4]).all(axis=1)
        assert fractions(grains(position), device, walls=[sheet])[is_near] == pytest.approx(CUBIC, abs=0.03)


def test_a_clump_is_one_particle_with_the_volume_of_its_union(device):
    shape = dem.Clump("pair", [[-0.001, 0, 0, 0.004], [0.001, 0, 0, 0.004]])
    found = fractions(dem.Clumps(shape, lattice(5, 5, 5), density=2500), device)
    as_spheres = fractions(dem.Spheres(lattice(5, 5, 5), shape.radius, density=2500), device)
    assert found == pytest.approx(np.repeat(as_spheres, 2), abs=1e-5)
    assert np.abs(fractions(dem.Clumps(shape, [[0.1, 0.2, 0.3]], density=2500), device)).max() < 1e-6


@pytest.mark.parametrize("fraction", [0.1, 0.25])
def test_a_suspension_settles_as_richardson_and_zaki_found(fraction, device):
    rows = after(4 * RELAXATION, suspension(fraction, gravity=(0, 0, -0.1), dt=1e-4), device).snapshot()
    assert rows["solid_fraction"].mean() == pytest.approx(fraction, abs=0.015)
    assert -rows["velocity"][:, 2].mean() == pytest.approx(0.1 * RELAXATION * (1 - fraction) ** EXPONENT, rel=0.07)


@pytest.mark.parametrize("seed", range(2))
def test_the_bits_depend_on_neither_the_frames_nor_a_resume(seed, device, tmp_path):
    scene = suspension(0.2, seed, count=100, gravity=(300, 0, -900), steps_per_frame=210)
    first = stepped(replace(scene, steps_per_frame=21), device, int(np.random.default_rng(seed).integers(2, 9)))
    resumed = dem.Solver(dem.read_state(first.save(tmp_path / "state.npz"), forces=[hindered]), device, lean=True)
    resumed.run(210 * resumed.dt - resumed.time)
    rows = stepped(scene, device, 1).snapshot()
    assert differing(rows, resumed.snapshot()) == []
    assert np.abs(rows["solid_fraction"] - dem.Solver(scene, device).snapshot()["solid_fraction"]).max() > 0.003


@wp.func
def _voids(of: dem.Particle) -> float:
    return 1.0 - of.solid_fraction


@wp.func
def through_a_helper(particle: dem.Particle) -> wp.vec3:
    return wp.vec3(_voids(particle))


@wp.func
def timed(particle: dem.Particle) -> wp.vec3:
    return wp.vec3(particle.time)


def test_only_code_that_reads_the_fraction_pays_for_it():
    for force, fields in (through_a_helper, {"solid_fraction"}), (timed, {"time"}):
        scene = dem.Scene(grains([0, 0, 0]), GRAIN, forces=[force])
        assert scene.forces[0].written.fields_read == fields
        assert {column.name for column in scene.resolved().extra_columns} == fields - {"time"}
