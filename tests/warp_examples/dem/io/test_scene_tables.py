"""Materials, sources, sinks, stages and reports in scene files, and `--set`."""

import importlib.util
import json
import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError
from warp_examples.runner import run

SCENE = """
duration = 0.1
dt = 2e-5
steps_per_frame = 1000

[particles]
file = "start.csv"

[contact]
law = "hertz"
youngs_modulus = 1e7
poisson_ratio = 0.3
restitution = 0.5
friction = 0.5

[[material]]
name = "rock"
type = 4
density = 2500.0

[[material]]
name = "steel"
density = 7800.0
youngs_modulus = 2e7

[[pair]]
between = ["rock", "steel"]
friction = 0.2

[[source]]
name = "feed"
material = "steel"
box = [[-0.05, 0.05], [-0.05, 0.05], [0.02, 0.06]]
mass_rate = 1.0
diameters = [0.008, 0.012]
mass_fractions = [0.4, 0.6]
velocity = [0.0, 0.0, -1.0]

[[sink]]
name = "outlet"
below = -0.02

[[wall]]
name = "belt"
shape = "mesh"
file = "belt.obj"
material = "steel"
surface_velocity = [1.0, 0.0, 0.0]
wear = 1e-13

[[wall]]
name = "lid"
shape = "plane"
point = [0.0, 0.0, 0.1]
normal = [0.0, 0.0, -1.0]

[[wall.motion]]
start = 0.02
servo = { force = 200.0, max_speed = 0.05 }

[[wall.motion]]
start = 0.06
removed = true

[[report]]
quantity = "flow"
sink = "outlet"
start = 0.04
"""


@pytest.fixture
def scene_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "start.csv").write_text("x,y,z,radius,type\n-0.04,0,0.005,0.005,4\n")
    (tmp_path / "belt.obj").write_text("v -0.1 -0.1 0\nv 0 -0.1 0\nv 0 0.1 0\nv -0.1 0.1 0\nf 1 2 3\nf 1 3 4\n")
    (tmp_path / "scene.toml").write_text(SCENE)
    return tmp_path / "scene.toml"


def dem_command(words):
    return run(EXAMPLE, [*words.split(), "--device", "cpu", "--quiet"])


def test_a_file_gives_each_particle_its_materials_density_and_type(scene_file):
    scene = dem.read_scene(scene_file)
    solver = dem.Solver(scene, "cpu")
    solver.step()
    rows = solver.snapshot()
    assert rows["mass"] / (4 / 3 * math.pi * rows["radius"] ** 3) == pytest.approx([2500] + [7800] * (solver.count - 1))
    assert rows["type"].tolist() == [4] + [1] * (solver.count - 1)
    assert [path.name for path in scene.files_read] == ["start.csv", "belt.obj"]
    assert math.isnan(solver.results()["flow (outlet)"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('material = "steel"\nbox', 'material = "steal"\nbox', "[[source]] 'feed': material names 'steal'"),
        ('material = "steel"\nsurf', 'material = "iron"\nsurf', "[[wall]] 'belt': material names 'iron'"),
        ('["rock", "steel"]', '["rock", "wood"]', "[[pair]] 1: between names 'wood'"),
        ('["rock", "steel"]', '"rock"', "[[pair]] 1: between must be two materials"),
        ("friction = 0.2", "youngs_modulus = 1e9", "[[pair]] 1: youngs_modulus belongs to one body"),
        ("friction = 0.2", "friction = -1", "[[pair]] 1: friction must be a number at least 0"),
        ("type = 4", "type = 3", "[particles]: no [[material]] has type = 4"),
        ("density = 7800.0", "density = 7800.0\ntype = 4", "type 4 is also that of"),
        ("density = 7800.0", "", "[[source]] 'feed': the key density is missing"),
        ("youngs_modulus = 2e7", "young_modulus = 2e7", "[[material]] 2: the key 'young_modulus' is unknown. Did you"),
        ("[0.4, 0.6]", "[0.4, 0.5]", "'feed' in [[source]] 1: mass_fractions must add up to 1, not 0.9"),
        ("[0.4, 0.6]", "[1.0]", "mass_fractions must have a share for each of the 2 diameters"),
        ("[0.008, 0.012]", "[8, 12]", "[[source]] 'feed': box is 0.04 across, so a sphere of diameter 12"),
        ("[0.008, 0.012]", "[0.0001, 0.012]", "(the diameters of [[source]] 'feed')"),
        ("[0.02, 0.06]]", "[0.06, 0.02]]", "[[source]] 1: the high z of box must be a number above 0.06"),
        (
            "mass_rate = 1.0",
            "mass_rate = 1.0\ncount = 5",
            "one of the keys count, mass, mass_rate, solid_fraction, not count and",
        ),
        ("mass_rate = 1.0", "count = 5000", "[[source]] 'feed': count asks for spheres that take"),
        ("mass_rate = 1.0", "mass_rate = 1.0\nstart = 2\nend = 1", "[[source]] 1: end must be a number above 2"),
        ("below = -0.02", "", "[[sink]] 1: give one of the keys below, box, outside"),
        ("start = 0.06", "start = 0.01", "[[wall]] 2: [[wall.motion]] 2: start is 0.01, and must be after the 0.02"),
        ("max_speed = 0.05", "speed = 0.05", "[[wall.motion]] 1: servo: the key 'speed' is unknown. Did you mean max_"),
        ("removed = true", "oscillation = { frequency = 1e4, amplitude = [0, 0, 1] }", "frequency leaves under 20"),
        ("max_speed = 0.05", "max_speed = 0.05, direction = [1, 0, 0]", "servo: direction lies along the plane"),
        ("wear = 1e-13", "wear = -1", "[[wall]] 1: wear must be"),
        ('sink = "outlet"', 'sink = "exit"', "[[report]] 1: sink names 'exit', which is unknown"),
        ('quantity = "flow"', 'quantity = "power"', "[[report]] 1: the key wall is missing"),
    ],
)
def test_a_mistake_is_refused_by_its_table_and_key(scene_file, old, new, message):
    assert SCENE.count(old) == 1
    scene_file.write_text(SCENE.replace(old, new))
    with pytest.raises(InputError, match=re.escape(message)):
        dem.read_scene(scene_file)


@pytest.mark.parametrize(
    ("box", "wall"), [([[0, 1], [0, 1], [0.1, 0.2]], "lid"), ([[-0.08, -0.02], [0, 0.05], [-0.007, 0.007]], "belt")]
)
def test_a_source_inside_a_wall_is_refused(scene_file, box, wall):
    with pytest.raises(InputError, match=re.escape(f"[[source]] 'feed': box is inside or behind the wall '{wall}'")):
        dem.read_scene(scene_file, overrides={"source.box": box, "wall.lid.motion": []})


def test_set_changes_a_built_in_scene_and_nothing_else():
    for name, make in EXAMPLE.scenes.items():
        usual = make(50, 0)
        changed = EXAMPLE.override(usual, {"contact.friction": 0.25, "gravity.x": 1.0})
        assert (changed.contact.friction, changed.gravity[0], changed.dt) == (0.25, 1.0, usual.dt), name
        same = EXAMPLE.override(usual, {"steps_per_frame": usual.steps_per_frame})
        assert str(dem.Solver(same, "cpu").state()["scene"]) == str(dem.Solver(usual, "cpu").state()["scene"]), name


def test_one_command_runs_to_the_duration_prints_its_report_and_resumes(scene_file, capsys):
    flags = "--scene scene.toml --set source.mass_rate=2 --set wall.lid.motion.1.servo.max_speed=0.1 --seed 3"
    assert dem_command(f"{flags} --save whole.npz --log run.jsonl") == 0
    printed = capsys.readouterr().out
    records = map(json.loads, scene_file.with_name("run.jsonl").read_text().splitlines())
    frames = [record for record in records if record["type"] == "frame"]
    gone = [frame["values"]["sink_mass"]["outlet"] for frame in frames]
    assert len(frames) == 5 and frames[-1]["values"]["source_mass"]["feed"] == pytest.approx(0.2, abs=0.005)
    assert float(printed.split()[-2]) == pytest.approx((gone[4] - gone[1]) / 0.06, rel=1e-3)

    assert dem_command(f"{flags} --frames 3 --save part.npz --timing async") == 0
    capsys.readouterr()
    assert dem_command("--resume part.npz --frames 5 --save part.npz") == 0
    assert capsys.readouterr().out == printed
    whole, part = np.load("whole.npz"), np.load("part.npz")
    assert [name for name in whole if not np.array_equal(whole[name], part[name])] == []


def test_a_states_particles_keep_their_materials_by_name_in_another_scene(scene_file):
    assert dem_command("--scene scene.toml --save end.npz") == 0
    scene_file.write_text(SCENE.replace("[[material]]", '[[material]]\nname = "first"\n\n[[material]]', 1))
    with pytest.warns(UserWarning, match="walls start again"):
        scene = dem.read_scene(scene_file, "end.npz", overrides={"gravity.z": -1.62})
    assert scene.gravity == (0, 0, -1.62)
    assert scene.resolved().particle_materials.tolist() == (np.load("end.npz")["material"] + 1).tolist()


@pytest.mark.parametrize(("start", "message"), [(0.2, "not read within"), (0.09, "no whole frame")])
def test_a_report_that_can_never_be_read_draws_a_warning(scene_file, start, message):
    peak = '"peak_stress"\nwall = "lid"\narea = 1'
    scene_file.write_text(SCENE.replace('"flow"\nsink = "outlet"', peak))
    with pytest.warns(UserWarning, match=message):
        dem.read_scene(scene_file, overrides={"report.start": start})


def test_a_torque_is_about_the_shaft_and_a_stress_along_the_normal():
    plate = dem.Plane((0, 0, 0), (0, 0, 1), name="plate", angular_velocity=(0, 0, 200))
    reports = [dem.Report("torque", wall="plate"), dem.Report("stress", wall="plate", area=2.0)]
    reports += [dem.Report("force", wall="plate"), dem.Report("force", wall="plate", axis=(0, 3, 0), name="drag")]
    sphere = dem.Spheres([[0.5, 0, 0.005 - 8.488e-6]], 0.005, density=2500)
    solver = dem.Solver(dem.Scene(sphere, dem.Hertz(1e7, 0.3, 0.5, 0.5), walls=[plate], reports=reports), "cpu")
    solver.run(seconds=0.02)
    expected = np.array([0.5 * 0.5, 1 / 2, math.hypot(1, 0.5), 0.5]) * 9.81 * float(sphere.mass[0])
    assert list(solver.results().values()) == pytest.approx(expected, rel=0.01)


def test_paraview_gets_the_particles_contacts_and_worn_walls(scene_file, need):
    need(importlib.util.find_spec("vtkmodules"), "needs VTK")
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

    assert dem_command("--scene scene.toml --output run.pvd --save end.npz --dump run.dump") == 0
    solver, grids = dem.Solver(EXAMPLE.restore(dict(np.load("end.npz"))), "cpu"), {}
    for entry in ElementTree.parse("run.pvd").iter("DataSet"):  # the last frame's come last
        reader = vtkXMLUnstructuredGridReader()
        reader.SetFileName(entry.get("file"))
        reader.Update()
        grids[entry.get("name")] = reader.GetOutput()
    rows, contacts = solver.snapshot(), solver.contacts()
    assert vtk_to_numpy(grids["particles"].GetPoints().GetData()) == pytest.approx(rows["position"])
    assert vtk_to_numpy(grids["particles"].GetPointData().GetArray("material")).tolist() == rows["material"].tolist()
    assert len(contacts["force"]) > 0
    assert vtk_to_numpy(grids["contacts"].GetCellData().GetArray("force")) == pytest.approx(contacts["force"])
    assert vtk_to_numpy(grids["walls"].GetCellData().GetArray("wall")).tolist() == [0, 0]  # the lid has been removed
    wear = vtk_to_numpy(grids["walls"].GetCellData().GetArray("wear"))
    assert wear.max() > 0 and wear == pytest.approx(solver.walls["belt"].wear, rel=1e-6, abs=0)
