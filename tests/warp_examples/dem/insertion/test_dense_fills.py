"""Dense fills reach their solid fraction without overlaps. SciPy measures those, and not the solver."""

import re
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from grains import GRAIN, WEIGHTLESS, differing, grains
from scipy.spatial import KDTree
from surfaces import as_mesh

from warp_examples import dem
from warp_examples.dem.io.reading import restore_scene
from warp_examples.errors import InputError

MOST_OVERLAP = 1e-3


def source(solid_fraction, **keys):
    sizes = {} if "sieve" in keys else {"diameters": [0.01]}
    return dem.Source(solid_fraction=solid_fraction, **{"density": 2500, **sizes, **keys})


def cell(length, *sources, **keys):
    return dem.Scene(None, GRAIN, sources=sources, periodic=[(0, length)] * 3, gravity=WEIGHTLESS, **keys)


def volume_of(rows):
    return 4 / 3 * np.pi * (rows["radius"] ** 3).sum()


def near_pairs(rows, period, reach):
    position = rows["position"] % period if period else rows["position"]
    first, second = KDTree(position, boxsize=period).query_pairs(reach, output_type="ndarray").T
    apart = position[first] - position[second]
    return first, second, apart - period * np.rint(apart / period) if period else apart


def deepest_overlap(rows, period=None):
    radius = rows["radius"]
    first, second, apart = near_pairs(rows, period, 2.1 * radius.max())
    overlaps = radius[first] + radius[second] - np.linalg.norm(apart, axis=1)
    return (overlaps / np.minimum(radius[first], radius[second])).max()


def test_equal_spheres_fill_a_periodic_cell_to_random_close_packing_and_do_not_crystallise(device):
    scene = cell(0.09, source(0.64))
    rows = dem.Solver(scene, device).snapshot()
    assert len(rows["id"]) == scene.count == round(0.64 * 0.09**3 / (np.pi / 6 * 0.01**3))
    assert deepest_overlap(rows, 0.09) < MOST_OVERLAP
    assert (rows["position"] < 0.004).any(axis=0).all()  # Spheres cross each face.
    # Steinhardt's Q6, by the addition theorem. It is 0.57 for a face-centred crystal.
    bonds = near_pairs(rows, 0.09, 0.012)[2][::3]
    bonds /= np.linalg.norm(bonds, axis=1, keepdims=True)
    assert np.sqrt(np.polynomial.legendre.Legendre.basis(6)(bonds @ bonds.T).mean()) < 0.08


def test_a_wide_grading_packs_more_densely(device):
    rows = dem.Solver(cell(0.14, source(0.67, sieve={"sizes": [0.01, 0.04], "passing": [0, 100]})), device).snapshot()
    assert volume_of(rows) / 0.14**3 == pytest.approx(0.67, abs=2e-4)
    assert deepest_overlap(rows, 0.14) < MOST_OVERLAP


def test_a_fraction_out_of_reach_is_refused_with_one_that_can_be_had(device):
    with pytest.raises(InputError, match=r"solid_fraction of 0\.72 cannot be reached") as refusal:
        dem.Solver(cell(0.06, source(0.72)), device)
    reached = float(re.search(r"reached is (0\.\d+)", str(refusal.value))[1])
    assert 0.63 < reached < 0.66
    assert deepest_overlap(dem.Solver(cell(0.06, source(reached - 0.01)), device).snapshot(), 0.06) < MOST_OVERLAP


@pytest.mark.parametrize("seed", range(4))
def test_any_cylinder_that_a_plane_halves_is_filled_to_its_fraction(device, seed):
    random = np.random.default_rng(seed)
    middle, (axis, normal) = random.uniform(-5, 5, 3), random.normal(size=(2, 3))
    axis, normal, fraction = axis / np.linalg.norm(axis), normal / np.linalg.norm(normal), random.uniform(0.3, 0.53)
    region = {"point": middle - 0.05 * axis, "axis": axis, "radius": 0.05, "length": 0.1}
    fill = source(fraction, cylinder=region, diameters=[0.008, random.uniform(0.01, 0.02)], mass_fractions=[0.5, 0.5])
    scene = dem.Scene(None, GRAIN, sources=[fill], walls=[dem.Plane(middle, normal)], seed=seed)
    rows = dem.Solver(scene, device).snapshot()
    offsets, least = rows["position"] - middle, rows["radius"] * (1 - MOST_OVERLAP)
    assert volume_of(rows) == pytest.approx(fraction * np.pi * 0.05**2 * 0.1 / 2, rel=0.004)
    assert deepest_overlap(rows) < MOST_OVERLAP and (offsets @ normal > least).all()
    assert (0.05 - np.abs(offsets @ axis) > least).all()
    assert (0.05 - np.linalg.norm(np.cross(offsets, axis), axis=1) > least).all()


def test_a_closed_mesh_is_filled_around_a_solid_one(device):
    vessel, part = trimesh.creation.icosphere(2, 0.05), trimesh.creation.box([0.03] * 3)
    fill = source(0.53, box=[[-0.05, 0.05]] * 3)
    walls = [as_mesh(vessel.triangles), as_mesh(part.triangles)]
    rows = dem.Solver(dem.Scene(None, GRAIN, sources=[fill], walls=walls), device).snapshot()
    assert volume_of(rows) == pytest.approx(0.53 * (vessel.volume - part.volume), rel=0.004)
    heights = np.einsum("nfk,fk->nf", vessel.triangles_center - rows["position"][:, None], vessel.face_normals)
    from_part = np.linalg.norm(np.maximum(np.abs(rows["position"]) - 0.015, 0), axis=1)
    assert min(heights.min(), from_part.min()) > 0.005 * (1 - MOST_OVERLAP) and deepest_overlap(rows) < MOST_OVERLAP


def test_a_turned_box_is_filled_into_its_corners(device):
    vessel = dem.BoxWall((0, 0, 0), size=(0.06, 0.06, 0.06), rotate={"axis": (0, 0, 1), "degrees": 45})
    scene = dem.Scene(None, GRAIN, sources=[source(0.54, box=[[-0.05, 0.05]] * 3)], walls=[vessel])
    rows = dem.Solver(scene, device).snapshot()
    x, y, z = rows["position"].T
    assert volume_of(rows) == pytest.approx(0.54 * 0.06**3, rel=0.005) and deepest_overlap(rows) < MOST_OVERLAP
    assert np.abs([(x + y) / 2**0.5, (x - y) / 2**0.5, z]).max() < 0.025 + 0.005 * MOST_OVERLAP


def test_sources_share_a_region_and_top_it_up_around_older_particles(device):
    boulder, box = dem.Spheres([[0.04, 0.04, 0.04]], 0.02, density=2500, material="sand"), [[0, 0.08]] * 3
    materials = [dem.Material("sand", density=2500), dem.Material("salt", density=2000)]
    fills = [source(0.4, box=box, material="sand"), source(0.2, box=box, material="salt", diameters=[0.007])]
    solver = dem.Solver(dem.Scene(boulder, GRAIN, sources=fills, materials=materials), device)
    rows, made = solver.snapshot(), solver.summary()["source_mass"]
    assert rows["position"][0] == pytest.approx([0.04] * 3, abs=1e-9) and deepest_overlap(rows) < MOST_OVERLAP
    assert volume_of(rows) == pytest.approx(0.6 * 0.08**3, rel=0.004)
    assert made["source 1"] == pytest.approx(2 * made["source 2"], rel=0.01)
    salt = rows["material"] == 1
    assert rows["mass"][salt].sum() == pytest.approx(made["source 2"]) and (rows["radius"][salt] == 0.0035).all()
    assert rows["position"][salt].mean(axis=0) == pytest.approx([0.04] * 3, abs=0.004)


def test_a_later_layer_repeats_from_its_seed_and_across_saves_at_any_step(device):
    layers = [
        source(0.5, box=[[0, 0.05], [0, 0.05], [0, top]], start=start) for top, start in ((0.04, 0), (0.3, 0.006))
    ]
    floor = dem.Plane((0, 0, 0), (0, 0, 1))
    sink = dem.Sink(box=[[0, 0.01], [0, 0.01], [0, 0.02]])
    scene = dem.Scene(None, GRAIN, sources=layers, walls=[floor], sinks=[sink], dt=4e-5)
    whole, broken = dem.Solver(scene, device), dem.Solver(scene, device)
    whole.run(seconds=0.008)
    for steps in (0, 100, 50, 50):
        broken.run(seconds=steps * 4e-5)
        broken = dem.Solver(restore_scene(broken.state()), device)
    assert differing(whole.snapshot(), broken.snapshot()) == []
    assert volume_of(whole.snapshot()) == pytest.approx(0.5 * 0.05**2 * 0.3, rel=0.01)
    assert whole.summary()["sink_mass"]["sink 1"] > 0
    starts = [dem.Solver(replace(scene, seed=seed), device).snapshot()["position"] for seed in (0, 1)]
    assert not np.array_equal(*starts)


def test_a_region_that_is_full_already_is_refused(device):
    scene = dem.Scene(grains([0, 0, 0]), GRAIN, sources=[source(0.3, box=[[-0.005, 0.005]] * 3, diameters=[0.002])])
    with pytest.raises(InputError, match=r"older particles already take 0\.52"):
        dem.Solver(scene, device)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"solid_fraction": 60}, "solid_fraction must be a number"),
        ({"solid_fraction": 0.5, "count": 5}, "not count and solid_fraction"),
        ({"solid_fraction": 0.5, "clump": "rod"}, "only spheres"),
        ({"solid_fraction": 0.5}, "unless all three axes are periodic"),
    ],
)
def test_a_fill_that_makes_no_sense_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        dem.Scene(None, GRAIN, sources=[source(**keys)])


def test_late_fills_that_are_out_of_reach_add_what_fits_and_the_run_goes_on(device):
    solver = dem.Solver(cell(0.04, source(0.8, start=0.001), source(0.3, start=0.002), dt=1e-5), device)
    with pytest.warns(UserWarning, match="cannot be reached"), pytest.warns(UserWarning, match="adds no sphere"):
        solver.run(seconds=0.003)
    assert 0.6 < volume_of(solver.snapshot()) / 0.04**3 < 0.66
    assert deepest_overlap(solver.snapshot(), 0.04) < MOST_OVERLAP


def test_a_box_around_a_turned_bin_with_no_lid_fills_only_the_bin(device):
    box = trimesh.creation.box([0.08, 0.06, 0.07])
    box.update_faces(box.face_normals[:, 2] < 0.5)
    box.apply_transform(turn := trimesh.transformations.rotation_matrix(0.5, [0, 0, 1]))
    scene = dem.Scene(None, GRAIN, walls=[as_mesh(box.triangles)], sources=[source(0.5, box=box.bounds.T)])
    rows = dem.Solver(scene, device).snapshot()
    assert (np.abs(rows["position"] @ turn[:3, :3]) < [0.04, 0.03, 0.035]).all()
    assert volume_of(rows) / (0.08 * 0.06 * 0.07) == pytest.approx(0.5, rel=0.02)
