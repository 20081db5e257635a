"""A source fills around a closed part, and inside a closed vessel."""

import numpy as np
import pytest
import trimesh
from grains import GRAIN, WEIGHTLESS
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from warp_examples import dem

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def cube(half, at=(0, 0, 0)):
    """Its triangles, facing outwards."""
    return trimesh.creation.box(np.full(3, 2) * half).triangles + at


def inside_out(triangles):
    return triangles[:, ::-1]


def without(triangles, axis, value):
    return triangles[~np.isclose(triangles[..., axis], value).all(axis=1)]


def mesh(*parts, **keys):
    """As from an STL file, no two triangles share a vertex."""
    vertices = np.concatenate(parts).reshape(-1, 3)
    return dem.Mesh(vertices, np.arange(len(vertices)).reshape(-1, 3), **keys)


def filled(device, *walls, half=0.07, scene=None, **keys):
    keys = {"count": 300, "box": [[-half, half]] * 3} | keys
    fill = dem.Source(diameters=[0.006], density=2500, **keys)
    solver = dem.Solver(dem.Scene(None, GRAIN, walls=walls, sources=[fill], gravity=WEIGHTLESS, **scene or {}), device)
    solver.run(seconds=fill.start)
    assert solver.count == 300
    return solver.snapshot()["position"]


PART, FIN = cube(0.03), np.array([[[0.03, 0.03, -0.03], [0.03, 0.03, 0.03], [0.05, 0.05, 0]]])
TOP = PART[np.isclose(PART[..., 2], 0.03).all(axis=1)]
CRACKED = np.concatenate(
    [without(PART, 2, 0.03), trimesh.Trimesh(**trimesh.triangles.to_kwargs(TOP)).subdivide().triangles]
)
PIERCED = trimesh.creation.box([0.06] * 3).subdivide_to_size(0.004).triangles[1:]
DIVIDED = np.concatenate([cube((0.02, 0.06, 0.06), (x, 0, 0)) for x in (-0.04, 0, 0.04)])

# The walls, and the least and the greatest distance from the middle, along any axis, that the source may fill.
CASES = {
    "part": ([mesh(PART)], 0.03, 0.07),
    "inside-out part": ([mesh(inside_out(PART))], 0.03, 0.07),
    "two-sided part": ([mesh(PART, inside_out(PART))], 0.03, 0.07),
    "hollow part": ([mesh(cube(0.04), inside_out(cube(0.035)))], 0.04, 0.07),
    "part with a fin": ([mesh(PART, FIN)], 0.03, 0.07),
    "part with T-junctions": ([mesh(CRACKED)], 0.03, 0.07),
    "part of two walls": ([mesh(without(PART, 2, 0.03)), mesh(TOP, surface_velocity=(1, 0, 0))], 0.03, 0.07),
    "open box": ([mesh(without(PART, 2, 0.03))], 0, 0.07),
    "removed part": ([mesh(PART, motion=[dem.Motion(removed=True)])], 0, 0.07),
    "large vessel": ([mesh(cube(1))], 0, 0.07),
    "small vessel": ([mesh(cube(0.06))], 0, 0.06),
    "inside-out vessel": ([mesh(inside_out(cube(0.06)))], 0, 0.06),
    "divided vessel": ([mesh(DIVIDED)], 0, 0.06),
    "thick vessel": ([mesh(cube(0.065), inside_out(cube(0.045)))], 0, 0.045),
    "part in a vessel": ([mesh(cube(0.065), PART)], 0.03, 0.065),
    "part with a small hole": ([mesh(PIERCED)], 0.03, 0.07),
}


@pytest.mark.parametrize("case", CASES)
def test_a_source_fills_all_of_its_own_space_and_no_other(device, case):
    walls, least, greatest = CASES[case]
    distance = np.abs(filled(device, *walls)).max(axis=1)
    assert least < distance.min() < (least + 0.01 if least else 0.027)
    assert greatest - 0.006 < distance.max() < greatest


@settings(max_examples=10)
@given(seed=st.integers(0, 1000))
def test_parts_may_lie_any_way_overlap_and_have_faces_that_point_either_way(device, seed):
    random = np.random.default_rng(seed)
    turns, places = Rotation.random(3, random_state=seed).as_matrix(), random.uniform(-0.05, 0.05, (3, 3))
    triangles = np.concatenate([cube((0.02, 0.02, 0.04)) @ turn + at for turn, at in zip(turns, places, strict=True)])
    triangles = np.where(random.random((36, 1, 1)) < 0.5, triangles, inside_out(triangles))
    position = filled(device, mesh(random.permutation(triangles + random.uniform(0, 1e-8, triangles.shape))))
    for turn, at in zip(turns, places, strict=True):
        assert (np.abs((position - at) @ turn.T) > (0.02, 0.02, 0.04)).any(axis=1).all()


def test_a_cone_is_filled_from_the_box_around_it(device):
    cone = trimesh.creation.cone(0.07, 0.14, sections=16).triangles - (0, 0, 0.07)
    with pytest.warns(UserWarning, match="fills only its inside"):
        x, y, z = filled(device, mesh(cone)).T
    assert (np.hypot(x, y) < (0.07 - z) / 2).all()


def test_a_large_rotor_in_a_vessel_is_a_part(device):
    with pytest.warns(UserWarning, match="fills only around it"):
        assert np.abs(filled(device, mesh(cube(0.07)), mesh(cube(0.057)))).max(axis=1).min() > 0.057


def test_room_at_chooses_where_a_mesh_holds_half_of_the_region(device):
    slab = mesh(cube(1, (0, 0, -0.995)), name="slab")
    with pytest.warns(UserWarning, match="'slab' holds 5.% of the box .* only its inside. Give room_at"):
        filled(device, slab)
    assert (filled(device, slab, room_at=(0, 0, 0.05))[:, 2] > 0.005).all()
    assert (np.abs(filled(device, mesh(cube(0.04)), room_at=(0, 0, 0))) < 0.04).all()


@pytest.mark.parametrize("half", [0.03, 0.062])
def test_a_mesh_is_taken_where_it_has_moved_to(device, half):
    motion = {"velocity": (-100, 0, 0), "angular_velocity": (0, 0, 50), "center": (0.2, 0, 0)}
    position = filled(device, mesh(cube(half, (0.2, 0, 0)), **motion), start=0.002, scene={"dt": 1e-5})
    is_inside = np.abs(Rotation.from_rotvec((0, 0, -0.1)).apply(position)).max(axis=1) < half
    assert (is_inside == (half > 0.05)).all()


def test_a_plane_closes_a_part_that_stands_on_it(device):
    position = filled(device, mesh(without(PART, 2, -0.03)), dem.Plane((0, 0, -0.03), (0, 0, 1)))
    assert np.abs(position).max(axis=1).min() > 0.03


LIFTER, FLOOR = without(PART, 2, -0.03), cube(1, (0, 0, -1.03))[np.isclose(cube(1)[..., 2], 1).all(axis=1)]
TURNING = {"angular_velocity": (0, 1, 0), "center": (0, 0, 0)}


@pytest.mark.parametrize(
    "walls",
    [
        [mesh(LIFTER), mesh(FLOOR)],
        [mesh(LIFTER, FLOOR - (0, 0, 0.001))],
        [mesh(LIFTER, **TURNING), mesh(cube((0.08, 0.08, 0.055), (0, 0, 0.025)), **TURNING)],
    ],
    ids=["two walls", "one wall with a slit", "in a turning vessel"],
)
def test_a_mesh_closes_a_part_that_stands_on_it(device, walls):
    position = filled(device, *walls, box=[[-0.07, 0.07], [-0.07, 0.07], [-0.03, 0.07]])
    assert np.abs(position).max(axis=1).min() > 0.03


@pytest.mark.parametrize("floor", [mesh(FLOOR - (0, 0, 0.01)), mesh(FLOOR, velocity=(0, 0, -1))])
def test_a_part_is_open_if_particles_can_pass_under_it(device, floor):
    assert np.abs(filled(device, mesh(LIFTER), floor)).max(axis=1).min() < 0.027


@pytest.mark.parametrize("length", [0.03, 0.07, 0.2])
def test_a_part_repeats_along_a_periodic_axis(device, length):
    bar = cube((length, 0.03, 0.03), (0.07, 0, 0))
    if length == 0.07:  # it needs no ends, since it meets its own images
        bar = without(without(bar, 0, 0), 0, 0.14)
    x, y, z = np.abs(filled(device, mesh(bar), scene={"periodic": [(-0.07, 0.07), None, None]})).T
    in_line = np.maximum(y, z) < 0.03
    assert (x[in_line] < 0.07 - length).all() and in_line.any() == (length < 0.07)
