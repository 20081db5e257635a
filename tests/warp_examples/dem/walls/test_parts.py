"""Placed meshes, a stage's own centre, the stress servo, the stresses on faces, and erosion."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from grains import GRAIN, MASS, RADIUS, WEIGHT, WEIGHTLESS, after, differing, grains, layout_with
from scipy.spatial import ConvexHull, HalfspaceIntersection
from scipy.spatial.transform import Rotation

from warp_examples import dem
from warp_examples.dem.io.scene_file import override_scene
from warp_examples.errors import InputError, SimulationError
from warp_examples.render.paraview_parts import wall_grid

UP, DOWN, ORIGIN = (0, 0, 1), (0, 0, -1), (0, 0, 0)
SQUARE = [[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], [[0, 1, 2], [0, 2, 3]]
PLACED = """
contact = { law = "hertz", youngs_modulus = 1e7, poisson_ratio = 0.3, restitution = 0.5, friction = 0.5 }
source = [{ box = [[0.99, 1.01], [2.09, 2.11], [3.006, 3.02]], count = 1, diameters = [0.01], density = 2500 }]

[[wall]]
shape = "mesh"
file = "plate.obj"
scale = 0.001
rotate = { axis = [1, 0, 0], degrees = 30 }
translate = [1, 2, 3]
angular_velocity = [0, 0, 0.1]
"""


def test_a_mesh_is_placed_once_through_overrides_saves_and_resumes(device, tmp_path):
    (tmp_path / "plate.obj").write_text("v -200 0 0\nv 200 0 0\nv 0 0 -400\nf 1 2 3\n")
    (tmp_path / "scene.toml").write_text(PLACED)
    scene = dem.read_scene(tmp_path / "scene.toml", overrides={"wall.rotate.degrees": 90})
    corners = np.array([[[0.8, 2, 3], [1.2, 2, 3], [1, 2.4, 3]]])
    placing = {"scale": 0.001, "rotate": {"axis": (1, 0, 0), "degrees": 90}, "translate": (1, 2, 3)}
    by_hand = dem.Mesh(*dem.read_mesh(str(tmp_path / "plate.obj")), **placing)
    assert by_hand.corners == pytest.approx(corners)
    assert override_scene(scene, {"seed": 1}).walls[0].corners == pytest.approx(corners)

    after(0.1, scene, device).save(tmp_path / "state.npz")
    resumed = after(0.1, dem.read_state(tmp_path / "state.npz"), device)
    assert resumed.scene.walls[0].corners == pytest.approx(corners)
    assert resumed.walls["mesh 1"].center == (1, 2, 3)
    assert resumed.walls["mesh 1"].totals.impulse[2] < -0.1 * WEIGHT
    assert differing(resumed.state(), after(0.2, scene, device).state()) == []


def test_each_stage_turns_about_its_own_centre(device):
    stages = [
        dem.Motion(0.01, angular_velocity=(0, 0, 50 * np.pi), center=(2, 0, 0)),
        dem.Motion(0.02, angular_velocity=(50 * np.pi, 0, 0), center=(0, 0, 1), velocity=(100, 0, 0)),
        dem.Motion(0.03),
    ]
    wall = dem.Mesh(*SQUARE, name="part", motion=stages)
    solver = after(0.025, dem.Scene(grains([0, 0, 50]), GRAIN, walls=[wall], dt=1e-5), device)
    assert solver.walls["part"].center == pytest.approx((0.5, 0, 1))
    solver.walls["part"].surface_velocity = (1, 0, 0)  # Steering goes on about the same point.
    solver.run(seconds=0.02)
    assert solver.walls["part"].center == pytest.approx((3, 1, -1))
    turn = Rotation.from_euler("zx", (90, 90), degrees=True).as_matrix()
    assert solver.walls["part"].transform[:3, :3] == pytest.approx(turn)


@pytest.mark.parametrize("shape", ["mesh", "box"])
def test_a_paddle_strikes_a_sphere_as_it_swings_about_a_stages_distant_centre(device, shape):
    keys = {"name": "paddle", "motion": [dem.Motion(angular_velocity=(0, 1, 0), center=(2, 0, 0))]}
    paddle = dem.Mesh(*SQUARE, scale=0.02, **keys)
    if shape == "box":
        paddle = dem.BoxWall((0, 0, -0.001), (0.04, 0.04, 0.002), inside=False, **keys)
    scene = dem.Scene(grains([0, 0, RADIUS + 0.003]), GRAIN, walls=[paddle], gravity=WEIGHTLESS, dt=5e-6)
    solver = after(0.003, scene, device)
    assert solver.snapshot()["velocity"][0, 2] == pytest.approx(1.5 * 2, rel=0.01)
    assert solver.walls["paddle"].totals.angular_impulse[1] == pytest.approx(-2 * MASS * 3, rel=0.01)


def area_of_lid(device, walls, normal=DOWN, **keys):
    lid = dem.Plane((0, 0, 0.5), normal, name="lid")
    return dem.Solver(dem.Scene(grains([0.01, 0.3, 0.2]), GRAIN, walls=[lid, *walls], **keys), device).walls["lid"].area


TUBE = dem.Cylinder(ORIGIN, UP, 1)
SLAB = [None, (0, 0.7), None]


@pytest.mark.parametrize(
    ("walls", "keys", "area"),
    [
        ([TUBE, dem.Plane(ORIGIN, UP), dem.Cylinder(ORIGIN, DOWN, 2)], {}, np.pi),
        ([TUBE, dem.Cylinder(ORIGIN, UP, 0.2, inside=False)], {}, 0.96 * np.pi),
        ([TUBE, dem.Plane(ORIGIN, (1, 0, 0)), dem.Plane(ORIGIN, (0, 1, 0))], {}, np.pi / 4),
        ([TUBE, dem.Plane((0.5, 0, 0), (-1, 0, 0))], {}, 2 * np.pi / 3 + 0.75**0.5 / 2),
        ([dem.Cone(ORIGIN, UP, 1, 1, 2, open=["top"])], {}, 2.25 * np.pi),
        ([dem.Cylinder(ORIGIN, UP, 1, length=0.4, open=["top"])], {}, np.pi),
        ([TUBE, dem.Cone((0, 0, -1), UP, 0.1, 0.5, 0.3, open=["base", "top"])], {}, np.pi),
        ([dem.SphereWall(ORIGIN, 1)], {}, 0.75 * np.pi),
        ([dem.BoxWall(ORIGIN, (2, 3, 2), rotate={"axis": UP, "degrees": 20})], {}, 6),
        ([dem.BoxWall(ORIGIN, (2, 3, 2)), dem.BoxWall((1, 0, 0), (1, 1, 2), inside=False)], {}, 5.5),
        ([dem.Plane((x, 0, 0), (-x, 0, 0)) for x in (-1, 2, 2)], {"periodic": SLAB}, 2.1),
        ([], {"periodic": [(-5, 1), (0, 0.7), None]}, 4.2),
        ([dem.Plane((x, 0, 0), (-x, 0, 0)) for x in (-1, 2)], {}, None),
        ([dem.Cylinder(ORIGIN, (0, 1, 1), 1)], {}, None),
    ],
)
def test_the_area_that_walls_leave_a_lid(device, walls, keys, area):
    assert area_of_lid(device, walls, **keys) == (area and pytest.approx(area, rel=1e-5))


@pytest.mark.parametrize("seed", range(5))
def test_the_area_among_random_planes_is_that_of_qhulls_polygon(device, seed):
    random = np.random.default_rng(seed)
    angles = np.arange(9) * 0.7 + random.uniform(0, 0.6, 9)
    outwards = np.column_stack([np.cos(angles), np.sin(angles), random.uniform(-0.5, 0.5, 9)])
    points = outwards * random.uniform(1, 2, (9, 1))
    offsets = ((points - (0, 0, 0.5)) * outwards).sum(axis=1)
    polygon = HalfspaceIntersection(np.column_stack([outwards[:, :2], -offsets]), np.zeros(2)).intersections
    walls = [dem.Plane(point, -outward) for point, outward in zip(points, outwards, strict=True)]
    assert area_of_lid(device, walls) == pytest.approx(ConvexHull(polygon).volume, rel=1e-5)


def triaxial_cell():
    """A soft, loose sample between six planes. Four hold a stress, and two shorten it from 0.15 s on."""
    random = np.random.default_rng(0)
    position = (np.indices((4, 4, 4)).reshape(3, -1).T - 1.5) * 2.3 * RADIUS + random.uniform(-7e-4, 7e-4, (64, 3))
    walls = []
    for number, normal in enumerate(np.concatenate([np.eye(3), -np.eye(3)])):
        stages = [dem.Motion(servo={"stress": 2e4, "max_speed": 0.2})]
        stages += [dem.Motion(0.15, velocity=0.004 * normal)] * int(normal[2] != 0)
        walls.append(
            dem.Plane(-4.7 * RADIUS * normal, normal, name=str(number), motion=stages, contact={"friction": 0})
        )
    return dem.Scene(grains(position), GRAIN, walls=walls, gravity=WEIGHTLESS, dt=1e-5)


def test_servos_hold_their_stress_as_the_sample_changes_shape(device, tmp_path):
    solver, areas = after(0.16, triaxial_cell(), device), []
    solver.save(tmp_path / "state.npz")
    for _ in range(4):
        solver.run(seconds=0.05)
        solver.run(seconds=0.01)
        sides = np.diag(np.array([wall.center for wall in solver.walls.values()]).reshape(2, 3, 3)[::-1].T @ (1, -1))
        for number in (0, 1, 3, 4):
            force = np.linalg.norm(solver.summary()["wall_mean_forces"][str(number)])
            assert force * sides[number % 3] / sides.prod() == pytest.approx(2e4, rel=0.01)
        areas.append(solver.walls["0"].area)
    assert abs(areas[-1] / areas[0] - 1) > 0.015
    with layout_with(max_list_age=13):
        assert differing(after(0.24, dem.read_state(tmp_path / "state.npz"), device).state(), solver.state()) == []


def test_a_stress_with_no_area_is_refused(device):
    stage = dem.Motion(servo={"stress": 1e3, "max_speed": 0.01})
    lid = dem.Plane((0, 0, 0.5), DOWN, name="lid", motion=[stage])
    scene = dem.Scene(grains(ORIGIN), GRAIN, walls=[lid, TUBE], gravity=WEIGHTLESS)
    for others, words in [
        ([dem.Plane((x, 0, 0), (-x, 0, 0)) for x in (-1, 1)], "unbounded at 0 s"),
        ([replace(TUBE, motion=[dem.Motion(2.0, removed=True)])], "unbounded at 2 s"),
        ([dem.Cylinder(ORIGIN, (0, 1, 1), 1)], "is not square"),
        ([TUBE, dem.Mesh(*SQUARE, rotate={"axis": (1, 0, 0), "degrees": 90}, translate=(0, 0.5, 0))], "crosses"),
    ]:
        with pytest.raises(InputError, match=words):
            dem.Solver(replace(scene, walls=[lid, *others]), device)
    with pytest.raises(InputError, match="stress needs a plane"):
        dem.Mesh(*SQUARE, motion=[stage])
    with pytest.raises(InputError, match="not force and stress"):
        dem.Motion(servo={"stress": 1, "force": 1, "max_speed": 1})
    solver = dem.Solver(scene, device)
    solver.walls["cylinder 2"].removed = True
    with pytest.raises(SimulationError, match="'lid' cannot hold a stress"):
        solver.run(seconds=0.01)


def stresses(solver):
    scenery = solver.scenery()
    return wall_grid(scenery, scenery.states(solver.time), np.array([-np.ones(3), np.ones(3)])).cell_data


def test_each_face_has_the_mean_pressure_and_shear_since_the_last_output(device, tmp_path):
    """A sphere slides on one face until it rolls, which takes two sevenths of its momentum."""
    spare = dem.Mesh(*SQUARE, translate=(0, 0, -1), wear=1e-9)
    walls = [dem.Mesh(*SQUARE, angular_velocity=(0, 0, 1e-4)), spare, dem.Plane((2, 0, 0), (-1, 0, 0))]
    solver = dem.Solver(dem.Scene(grains([0.5, 0, RADIUS], velocity=(0.7, 0, 0)), GRAIN, walls=walls, dt=1e-5), device)
    assert "wall_face_forces" not in solver.state()
    solver.scenery().measure_stresses()
    solver.run(seconds=0.02)
    solver.save(tmp_path / "state.npz")
    solver.run(seconds=0.08)
    first = stresses(solver)
    assert first["pressure"][:4] == pytest.approx([WEIGHT / 2, 0, 0, 0], rel=2e-3)
    assert first["shear"][0] == pytest.approx([MASS * 0.2 / 0.1 / 2, 0, 0], abs=3e-6)
    assert np.isnan(first["pressure"][4:]).all()

    resumed = dem.Solver(dem.read_state(tmp_path / "state.npz"), device)
    resumed.scenery().measure_stresses()
    resumed.run(seconds=0.08)
    assert stresses(resumed)["shear"][:4].tolist() == first["shear"][:4].tolist()
    solver.run(seconds=0.05)
    assert stresses(solver)["shear"][0] == pytest.approx([0, 0, 0], abs=3e-6)
    assert stresses(solver)["pressure"][0] == pytest.approx(WEIGHT / 2, rel=2e-3)


@pytest.mark.parametrize("shape", ["plane", "mesh"])
@pytest.mark.parametrize("degrees", [5, 17, 30, 60, 90])
def test_an_impact_erodes_what_finnies_formula_gives(device, shape, degrees):
    angle, speed, keys = np.radians(degrees), 2.0, {"name": "target", "erosion": 3e-9}
    wall = dem.Plane(ORIGIN, UP, **keys) if shape == "plane" else dem.Mesh(*SQUARE, **keys)
    sphere = grains([0, 0, 1.02 * RADIUS], velocity=speed * np.array([0.5**0.5 * np.cos(angle)] * 2 + [-np.sin(angle)]))
    scene = dem.Scene(sphere, GRAIN, walls=[wall], gravity=WEIGHTLESS, dt=5e-6)  # It lands between the two faces.
    share = np.sin(2 * angle) - 3 * np.sin(angle) ** 2 if np.tan(angle) < 1 / 3 else np.cos(angle) ** 2 / 3
    volume = pytest.approx(3e-9 * MASS * speed**2 * share, rel=1e-4, abs=1e-20)
    target = after(0.003, scene, device).walls["target"]
    assert target.totals.worn_volume == volume
    if shape == "mesh":
        rubbed, both = (
            after(0.003, replace(scene, walls=[replace(wall, wear=1e-9, erosion=erosion)]), device)
            for erosion in (0, 3e-9)
        )
        assert 2 * stresses(both)["erosion"].sum() == volume
        assert both.walls["target"].wear == pytest.approx(
            rubbed.walls["target"].wear + target.wear, rel=1e-5, abs=1e-20
        )


MIXER = Path(__file__).parents[4] / "scenes" / "mixer.toml"


def test_the_mixers_impeller_stands_in_its_bowl():
    bowl, impeller = dem.read_scene(MIXER).walls
    assert 0.0009 < bowl.distances(impeller.placed_vertices, 1.0).min() < 0.0011
    assert np.ptp(impeller.placed_vertices, axis=0) == pytest.approx([0.146, 0.146, 0.13])


@pytest.mark.gpu
def test_the_mixer_mixes():
    solver = dem.Solver(dem.read_scene(MIXER), "cuda")
    solver.run()
    assert solver.results()["mixing index at the start"] < 0.35
    assert solver.results()["mixing index"] > 0.85
