"""Boxes, spheres, cones and cylinders with a length: as vessels, as obstacles and as open shells."""

from dataclasses import replace

import numpy as np
import pytest
from grains import GRAIN, RADIUS, WEIGHT, WEIGHTLESS, after, differing, grains, layout_with
from scipy.spatial.transform import Rotation

from warp_examples import dem
from warp_examples.dem.scene.drawing import DrawingLimits
from warp_examples.errors import InputError, SimulationError

UP, ORIGIN = (0, 0, 1), (0, 0, 0)
TURN = {"axis": (1, 2, 3), "degrees": 40}
AXES = Rotation.from_rotvec(np.radians(40) * np.array([1, 2, 3]) / 14**0.5).as_matrix().T
SLANT = {"point": (0.3, -0.2, 0.1), "axis": AXES[2]}
BOX = {"point": (0.3, -0.2, 0.1), "size": (0.05, 0.04, 0.03), "rotate": TURN}
WALLS = {
    "block": dem.BoxWall(**BOX, inside=False),
    "open box": dem.BoxWall(**BOX, open=["z high", "x low"]),
    "ball": dem.SphereWall(BOX["point"], 0.02, inside=False),
    "bowl": dem.SphereWall(BOX["point"], 0.02),
    "post": dem.Cylinder(**SLANT, radius=0.02, length=0.03, inside=False),
    "spike": dem.Cone(**SLANT, radius=0.02, length=0.03, inside=False),
    "plug": dem.Cone(**SLANT, radius=0.01, top_radius=0.03, length=0.02, inside=False),
    "hopper": dem.Cone(**SLANT, radius=0.01, top_radius=0.03, length=0.03, open=["base", "top"]),
    "bucket": dem.Cone(**SLANT, radius=0.015, top_radius=0.03, length=0.03, open=["top"]),
    "flask": dem.Cone(**SLANT, radius=0.04, top_radius=0.01, length=0.02, open=["top"]),
    "closed cone": dem.Cone(**SLANT, radius=0.015, top_radius=0.03, length=0.03),
}


def thrown(point, count=40):
    random = np.random.default_rng(1)
    position = (np.indices((4, 4, 3)).reshape(3, -1).T[:count] - (1.5, 1.5, 1)) * 2.05 * RADIUS
    return grains(position @ AXES + point, velocity=random.uniform(-0.4, 0.4, (count, 3)))


@pytest.mark.parametrize("name", WALLS)
def test_a_sphere_anywhere_near_a_wall_has_the_contacts_that_its_drawing_gives(device, name):
    """Each contact must be a point of the surface that is nearer than those around it, and the nearest must be one."""
    from trimesh.triangles import closest_point

    wall, random, radius = WALLS[name], np.random.default_rng(0), 0.004
    points = wall.solid.middle + random.uniform(-0.045, 0.045, (30_000, 3))
    distances = wall.distances(points, 1.0)
    points = points[(distances > 0.7 * radius) & (distances < 0.99 * radius)][:120]
    spheres = dem.Spheres(points, radius, density=2500)
    solver = dem.Solver(dem.Scene(spheres, GRAIN, walls=[wall], max_overlap=2), device)
    found = solver.contacts()
    found = {key: values[found["wall"] == 0] for key, values in found.items()}
    rows = found["rows"][:, 0]
    deepest = [found["overlap"][rows == row].max() for row in range(len(points))]
    assert deepest == pytest.approx(radius - wall.distances(points, 1.0), abs=1e-9)

    vertices, faces, _ = wall.triangles(DrawingLimits(*[np.empty((0, 3))] * 4))
    for point, overlap in zip(points[:25], deepest, strict=False):
        drawn = np.linalg.norm(
            closest_point(1e3 * vertices[faces], np.tile(1e3 * point, (len(faces), 1))) / 1e3 - point, axis=1
        )
        assert drawn.min() == pytest.approx(radius - overlap, abs=2e-4 if wall.shape == "sphere" else 4e-5)
    if wall.solid.open_faces or not wall.inside:
        feet = points[rows] - (radius - found["overlap"])[:, None] * found["normal"]
        assert np.abs(wall.distances(feet, 1.0)).max() < 1e-8
        assert np.abs(wall.distances(feet + 1e-5 * found["normal"], 1.0) - 1e-5).max() < 1e-8
        assert len(np.unique(feet.round(7), axis=0)) == len(feet)


@pytest.mark.parametrize("shape", ["box", "open box", "drum"])
def test_a_turning_vessel_acts_as_its_separate_faces_do(device, shape):
    middle = np.array(BOX["point"])
    keys = {"angular_velocity": 3 * AXES[2] + AXES[0], "center": middle}
    half = np.array([0.022, 0.022, 0.016])
    faces = [dem.Plane(middle - side * half[n] * AXES[n], side * AXES[n], **keys) for n in range(3) for side in (1, -1)]
    vessel = dem.BoxWall(middle, 2 * half, rotate=TURN, open=["z high"] * (shape == "open box"), **keys)
    if shape == "open box":
        del faces[-1]
    if shape == "drum":
        faces[:4] = [dem.Cylinder(middle, AXES[2], 0.028, **keys)]
        vessel = dem.Cylinder(middle - half[2] * AXES[2], AXES[2], 0.028, length=2 * half[2], **keys)
    corners = np.array([[1, 1, -1], [-1, 1, -1], [-1, -1, -1]]) * (half - 1.001 * RADIUS)
    corners[:, :2] *= 0.95 if shape == "drum" else 1
    spheres = grains(middle + corners @ AXES, velocity=corners @ AXES, spin=(3, -2, 1))
    scene = dem.Scene(spheres, GRAIN, gravity=np.array([6, 8, -9]) @ AXES, dt=2e-5)
    with layout_with(max_list_age=7):
        whole, apart = (after(0.03, replace(scene, walls=walls), device) for walls in ([vessel], faces))
    assert np.bincount(whole.contacts()["rows"][:, 0]).max() == (2 if shape == "drum" else 3)
    assert whole.snapshot()["position"] == pytest.approx(apart.snapshot()["position"], abs=5e-8)
    assert whole.snapshot()["spin"] == pytest.approx(apart.snapshot()["spin"], abs=2e-3)
    (total,) = (wall.totals for wall in whole.walls.values())
    for key in ("impulse", "angular_impulse", "work"):
        assert getattr(total, key) == pytest.approx(
            sum(getattr(wall.totals, key) for wall in apart.walls.values()), rel=2e-3
        )


@pytest.mark.parametrize(
    ("wall", "point", "normal"),
    [
        (dem.BoxWall((-1, -1, -1), (2, 2, 2), inside=False), ORIGIN, (1, 2, 2)),
        (dem.BoxWall((-1, 0, -1), (2, 2, 2), open=["z high"]), ORIGIN, (-0.6, 0, 0.8)),
        (dem.Cylinder((-1, 0, -1), UP, 1, length=1, inside=False), ORIGIN, (0.8, 0, 0.6)),
        (dem.Cone((0, 0, -1), UP, 0.2, 1, inside=False), ORIGIN, (0.6, 0, 0.8)),
    ],
    ids=["corner", "thin rim", "solid rim", "tip"],
)
def test_a_sphere_rebounds_from_an_edge_as_from_a_plane_square_to_its_path(device, wall, point, normal):
    normal = np.array(normal) / np.linalg.norm(normal)
    scene = dem.Scene(
        grains(point + 1.1 * RADIUS * normal, velocity=-normal), GRAIN, walls=[wall], gravity=WEIGHTLESS, dt=2e-6
    )
    assert after(0.003, scene, device).snapshot()["velocity"][0] == pytest.approx(0.5 * normal, abs=3e-3)


@pytest.mark.parametrize("outlet", [0.0, 0.8 * RADIUS])
def test_a_sphere_comes_to_rest_where_it_is_wedged_in_a_cone(device, outlet):
    cone = dem.Cone(ORIGIN, UP, outlet, 0.03, 0.03, open=["top", "base"][: 1 + bool(outlet)], name="cone")
    solver = after(1.5, dem.Scene(grains([0.001, 0.0005, 0.01]), GRAIN, walls=[cone]), device)
    assert np.abs(solver.snapshot()["velocity"]).max() < 1e-5
    assert solver.summary()["wall_forces"]["cone"] == pytest.approx([0, 0, -WEIGHT], abs=1e-3 * WEIGHT)


@pytest.mark.parametrize(
    "walls",
    [
        [dem.BoxWall((x, 0, -0.01), (0.02, 1, 0.02), inside=False) for x in (-0.01, 0.01)],
        [dem.Cylinder((x, 0, 0.05), (1, 0, 0), 0.05, length=0.02, open=["base", "top"]) for x in (-0.02, 0)],
        [dem.Plane(ORIGIN, UP), dem.BoxWall((0.01, 0, -0.01), (0.02, 1, 0.02), inside=False)],
        [dem.BoxWall((0, 0, 0.5), (1, 1, 1), open=["z high"]), dem.Plane(ORIGIN, UP)],
    ],
    ids=["blocks", "tubes", "flush block", "box on a floor"],
)
def test_a_sphere_rolls_over_a_joint_without_a_bump(device, walls):
    rolling = grains([-0.002, 0, RADIUS], velocity=(0.02, 0, 0), spin=(0, 0.02 / RADIUS, 0))
    solver = after(0.05, dem.Scene(rolling, GRAIN, walls=walls), device)
    for _ in range(50):
        solver.run(seconds=0.002)
        assert solver.contacts()["force"][:, 2] == pytest.approx([WEIGHT], rel=0.01)
    assert solver.snapshot()["position"][0, 0] > 0.0009


def test_a_sphere_that_jumps_through_a_thin_wall_stops_the_run(device):
    bullet = grains([0, 0, 0.0325], velocity=(0, 0, -1300))
    scene = dem.Scene(bullet, GRAIN, walls=[dem.BoxWall((0, 0, 1), (2, 2, 2), open=["z high"])], dt=1e-5)
    with pytest.raises(SimulationError, match="overlaps the wall 'box 1'"):
        after(1e-4, scene, device)


def test_an_open_box_is_felt_across_a_periodic_face(device):
    box = dem.BoxWall((0.02, 0, 0), (0.088, 1, 1), open=["z high"])
    scene = dem.Scene(grains([0.0695, 0, 0], velocity=(1, 0, 0)), GRAIN, walls=[box], gravity=WEIGHTLESS, dt=2e-6)
    scene.periodic = [(0, 0.1), None, None]
    assert after(0.0035, scene, device).snapshot()["velocity"][0, 0] == pytest.approx(-0.5, abs=0.005)


def test_a_shaken_open_vessel_has_the_same_bits_whatever_the_skin_and_resumes(device, tmp_path):
    stages = [dem.Motion(0.01, angular_velocity=(9, 0, 3), center=(0.3, -0.21, 0.09), velocity=(0.1, 0, 0))]
    walls = [dem.BoxWall(BOX["point"], (0.043, 0.043, 0.033), open=["z high"], rotate=TURN, motion=stages)]
    scene = dem.Scene(thrown(BOX["point"]), GRAIN, walls=walls, dt=2e-5)
    after(0.03, scene, device).save(tmp_path / "state.npz")
    with layout_with(max_list_age=3):
        resumed = after(0.03, dem.read_state(tmp_path / "state.npz"), device)
    assert differing(resumed.state(), after(0.06, scene, device).state()) == []


def test_a_source_fills_the_inside_of_the_open_vessels_that_it_covers(device):
    hoppers = [dem.Cone((x, 0, 0), UP, 0.01, 0.05, 0.04, open=["base", "top"]) for x in (-0.04, 0.04, 0.2)]
    post = dem.Cylinder((-0.04, 0, 0.03), UP, 0.01, length=0.1, inside=False)
    boxes = [[[-0.08, 0.08], [-0.04, 0.04], [0, 0.08]], [[0.16, 0.24], [-0.04, 0.04], [0, 0.05]]]
    sources = [dem.Source(box=box, count=100, diameters=[0.004], density=2500) for box in boxes]
    sources[1].room_at = (0.3, 0, 0)
    points = dem.Solver(dem.Scene(None, GRAIN, walls=[*hoppers, post], sources=sources), device).snapshot()["position"]
    assert min(wall.distances(points, 1.0).min() for wall in (*hoppers, post)) > 0.00199
    left, right, other = (wall.solid.holds(points) for wall in hoppers)
    above, is_first = points[:, 2] > 0.05, points[:, 0] < 0.1
    assert min(left.sum(), right.sum(), above.sum()) > 5
    assert (left | right | above)[is_first].all()
    assert (len(points), other.sum()) == (200, 0)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: dem.Cylinder(ORIGIN, UP, 1, open=["top"]), "open needs a length"),
        (lambda: dem.Cone(ORIGIN, UP, 1, 1, open=["top"]), "which is a tip"),
        (lambda: dem.Cone(ORIGIN, UP, 0, 1), "cannot both be 0"),
        (lambda: dem.BoxWall(ORIGIN, (1, 1, 0)), "each of size must be a number above 0"),
        (lambda: dem.BoxWall(ORIGIN, (1, 1, 1), open=["top"]), "The faces here are: x low"),
        (
            lambda: dem.Scene(
                grains(ORIGIN), GRAIN, walls=[dem.SphereWall(ORIGIN, 0.6)], periodic=[(0, 1), None, None]
            ).resolved(),
            "at least 1.2",
        ),
    ],
)
def test_a_wall_that_makes_no_sense_is_refused(make, words):
    with pytest.raises(InputError, match=words):
        make()


def test_a_sheet_in_a_face_and_a_shell_that_centres_would_cross_are_refused():
    box = dem.BoxWall((0, 0, 1), (2, 2, 2), open=["z high"])
    belt = dem.Mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0]], [[0, 1, 2]], surface_velocity=(1, 0, 0))
    dem.Scene(grains(UP), GRAIN, walls=[replace(box, open=["z low"]), belt]).resolved()
    for sheet in (belt, replace(belt, surface_velocity=(0, 0, 0))):
        with pytest.raises(InputError, match="mesh lies in a face of 'box 1'"):
            dem.Scene(grains(UP), GRAIN, walls=[box, sheet]).resolved()
    block = dem.Mesh([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0.1]], [[0, 2, 1], [0, 1, 3], [1, 2, 3], [2, 0, 3]])
    dem.Scene(grains(UP), GRAIN, walls=[box, block]).resolved()
    with pytest.raises(InputError, match="none can be open"):
        dem.Scene(grains(UP), dem.Cohesive(), walls=[box]).resolved()
