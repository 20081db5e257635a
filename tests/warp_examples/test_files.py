import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from virtual import records

from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError
from warp_examples.files.particles import read_particles
from warp_examples.runner import run

SCENES = Path(__file__).parents[2] / "scenes"
CLEAN = "x,y,z,radius\n0.5,-1.5,2,0.25\n3,4,5.5,0.125\n"
DATA = """a title, with 3 words

2 atoms # a comment
1 atom types
-2 8 xlo xhi
-2 8 ylo yhi
-2 8 zlo zhi

Atoms # sphere

7 1 0.25 1000 3 4 5.5 1 0 -2
2 1 0.5 1000 0.5 -1.5 2

Velocities

2 1 2 3 4 5 6
7 0 0 0 0 0 0
"""
DUMP = "ITEM: TIMESTEP\n0\nITEM: NUMBER OF ATOMS\n2\nITEM: BOX BOUNDS pp pp ff\n-2 8\n-2 8\n-2 8\nITEM: ATOMS "


def read(tmp_path, content):
    (tmp_path / "grains").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_particles(tmp_path / "grains")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , ").replace("-", "\u2212"),
        CLEAN.replace("\n", ",,\n,,,,,\n"),
        "Größe, run 3\n\n".encode("cp1252") + CLEAN.encode(),
        "# the columns are x y z radius\n" + CLEAN.replace("0.25", "0.25 # big\n# next"),
        "# " + CLEAN,
        'sep=,\n"X","Y","Z","Radius"\n"0,5","-1,5",2,"0,25"\n3,4,"5,5","0,125"\n',
        "Diameter [mm];Z (m);ID;Y;X\n250;5.5;9;4;3\n500;2;4;-1.5;0.5\n",
        "x_mm,y_mm,z_mm,radius_mm,frozen\n500,-1500,2000,250,True\n3000,4000,5500,125,False\n",
        DATA,
        DATA.replace("\n", "\r"),
        DATA.replace("\n", "\r\n").encode("utf-8-sig"),
        f"{DUMP}id x y z radius\n1 0 0 0 1\n2 0 0 0 1\n{DUMP}id radius x y z ix c_k\n2 .125 3 4 "
        "5.5 1 0\n1 .25 .5 -1.5 2 0 0\n",
        f"{DUMP}xs ys zs diameter element\n.25 .05 .4 .5 Si\n.5 .6 .75 .25 Si\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    columns = read(tmp_path, content).columns
    assert columns["position"] == pytest.approx(np.array([[0.5, -1.5, 2], [3, 4, 5.5]]))
    assert columns["radius"].tolist() == [0.25, 0.125]


def test_velocities_follow_their_ids(tmp_path):
    table = read(tmp_path, DATA)
    assert (table.columns["velocity"][0].tolist(), table.columns["spin"][0].tolist()) == ([1, 2, 3], [4, 5, 6])
    assert table.bounds == [(-2, 8)] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        ("1,2,3\n", "no header row"),
        ("x,y,z\n", "has no particles"),
        (CLEAN.replace("radius", "raduis"), "line 1: .*Did you mean radius"),
        (CLEAN.replace("radius", "radius [ft]"), "line 1: the unit 'ft'"),
        (CLEAN.replace("radius", "vx"), "no column vy"),
        (CLEAN.replace("0.125", "-0.125"), "line 3: radius is -0.125"),
        (CLEAN.replace("5.5", "NaN"), "line 3: position .* finite"),
        (CLEAN.replace("5.5", ""), "line 3: z is empty"),
        (CLEAN.replace("5.5", "five"), "line 3: z is 'five'"),
        (CLEAN.replace("\n3,", "\n#DIV/0!,"), "line 3: x is '#DIV/0!'"),
        (CLEAN.replace("0.125", "#N/A"), "line 3: radius is '#N/A'"),
        (CLEAN.replace("radius\n", "radius\nmm,mm,mm,mm\n"), "line 2: x is 'mm'"),
        ('x,y,z,density\n1,2,3,"2,500"\n', "line 2: its comma may mark"),
        (CLEAN[:-8], "line 3: 3 values.*cut off"),
        (CLEAN.replace(".", ","), "line 2: .*Decimal commas"),
        ("x;y;z;density\n0,5;1;1;2.500\n", "line 2 .*thousands"),
        ("id,x,y,z\n1,0,0,0\n1,1,1,1\n", "line 3: id 1 is also at .*line 2"),
        (DATA[:-16], "line 16: Velocities has 1 rows.*cut off"),
        (DATA.replace("2 atoms", "900000000000 atoms"), "header says 900,000,000,000"),
        (DATA.replace("sphere", "full"), "line 9: the atom style is full"),
        (DATA.replace("\n7 0", "\n8 0"), "line 17: no atom has this id"),
        (DATA.replace("zhi", "zhi\n0.5 0 0 xy xz yz"), "line 8: the box is tilted"),
        (f"{DUMP}x y z\n1 1 1\n", "line 10: .*1 of its 2 atoms"),
        (b"\x1f\x8b\x08\0\0\0", "not text"),
        (b"PK\x03\x04 and no more", "cut off"),
    ],
)
def test_a_wrong_file_is_refused_by_line(tmp_path, content, message):
    with pytest.raises(InputError, match=f"grains.*{message}"):
        read(tmp_path, content)


@pytest.fixture
def scene(tmp_path):
    return Path(shutil.copytree(SCENES, tmp_path / "mine")) / "funnel.toml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "youngs_modulus",
            "young_modulus",
            "[contact]: the key 'young_modulus' is unknown. Did you mean youngs_modulus?",
        ),
        ("restitution = 0.5", "restitution = 1.5", "[contact]: restitution must be"),
        ("restitution = 0.5", "restitution = 0,5", "not valid TOML"),
        ("friction = 0.5", 'friction = "high"', "friction must be a number"),
        ("friction = 0.5", "", "the key friction is missing"),
        ('"hertz" ', '"herz" ', "law must be one of"),
        ("normal = [0.0, 0.0, 1.0]", "normal = [0, 0, 0]", "[[wall]] 2: normal is a direction"),
        ("normal = [0.0, 0.0, 1.0]", "normal = [0, 0, -1]", "overlaps a wall"),
        ("funnel.obj", "grains.csv", "must be an .stl or .obj"),
        ("grains.csv", "none.csv", "cannot read"),
        ("density = 2500.0", "", "no density or mass column"),
        ("density = 2500.0", "density = 2500.0\nfrozen_types = [2]", "names type 2"),
        ("\n[contact]", "\ndt = 1e-5\n[contact]", "Move it above"),
        ("\n[contact]", '\n[domain]\nperiodic = ["x"]\n[contact]', "need bounds"),
        ("\n[contact]", '\n[domain]\nperiodic = ["x"]\nbounds = [[0, 0.015]]\n[contact]', "Make it longer than 0.02"),
    ],
)
def test_a_wrong_scene_is_refused_by_key(scene, old, new, message, capsys):
    scene.write_text(scene.read_text().replace(old, new))
    assert run(EXAMPLE, ["--scene", str(scene), "--quiet", "--device", "cpu"]) == 2
    assert message in capsys.readouterr().err


def test_deep_overlaps_are_refused_by_line(scene, capsys):
    grains = scene.with_name("grains.csv")
    grains.write_text("x,y,z,radius\n0,0,1,0.005\n1,0,1,0.005\n0,0.002,1,0.005\n")
    assert run(EXAMPLE, ["--scene", str(scene), "--quiet", "--device", "cpu"]) == 2
    assert f"{grains}, line 2 overlaps {grains}, line 4 by 160%" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["stl", "stl_ascii"])
def test_stl_reads_like_obj_unless_cut_off(scene, kind):
    import trimesh

    wall = dem.read_scene(scene).walls[0]
    data = trimesh.Trimesh(wall.vertices * 1000, wall.faces).export(file_type=kind)
    data = data.encode() if isinstance(data, str) else data
    scene.write_text(scene.read_text().replace("funnel.obj", "funnel.STL"))
    scene.with_name("funnel.STL").write_bytes(data)
    again = dem.read_scene(scene).walls[0]
    assert np.allclose(again.vertices[again.faces], wall.vertices[wall.faces])
    scene.with_name("funnel.STL").write_bytes(data[:-60])
    with pytest.raises(InputError, match="cut off"):
        dem.read_scene(scene)


def assert_same_bits(a, b):
    a, b = np.load(a), np.load(b)
    assert sorted(a) == sorted(b)
    assert [key for key in a if not np.array_equal(a[key], b[key])] == []


@pytest.mark.parametrize(
    "flags", ["block --particles 900", "drum --particles 400", "hopper --particles 400", "file", "periodic"]
)
def test_a_resumed_run_ends_with_the_same_bits(device, flags, scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if flags == "periodic":
        scene.write_text(scene.read_text() + '[domain]\nperiodic = ["x"]\nbounds = [[-0.0503, 0.0511]]\n')
    flags = f"--scene {flags if ' ' in flags else scene}"
    for words in (f"{flags} --frames 34 --save whole.npz", f"{flags} --frames 27 --save part.npz"):
        assert run(EXAMPLE, f"{words} --quiet --device {device}".split()) == 0
    shutil.rmtree(scene.parent)
    resuming = f"--resume part.npz --frames 34 --save part.npz --quiet --device {device} --log run.jsonl"
    assert run(EXAMPLE, resuming.split()) == 0
    assert_same_bits("whole.npz", "part.npz")
    assert [frame["frame"] for frame in records(tmp_path / "run.jsonl")] == list(range(27, 34))
    assert "block" in flags or len(np.load("whole.npz")["contact_key"]) > 50


def test_a_kill_during_saving_leaves_the_previous_state_whole(command, tmp_path):
    command("warp_examples.dem", "--scene", "bed", "--particles", 200, "--frames", 2, "--save", "state.npz")
    before = Path("state.npz").read_bytes()
    code = (
        "import numpy, time; from warp_examples.dem.__main__ import *\n"
        "numpy.savez = lambda file, **_: (file.write(b'PK half'), file.flush(), open('saving', 'w'), time.sleep(600))\n"
        "run(EXAMPLE, '--resume state.npz --save state.npz --save-every 1 --quiet'.split())"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as job:
        while job.poll() is None and not Path("saving").exists():
            time.sleep(0.02)
        job.kill()
    assert Path("saving").exists()
    assert Path("state.npz").read_bytes() == before
    command("warp_examples.dem", "--resume", "state.npz", "--save", "state.npz")
    assert np.load("state.npz")["frame"] == 4


def test_a_newer_or_foreign_state_is_refused(tmp_path, capsys):
    for name, arrays, message in (
        ("new", {"format": 5}, "has format 5"),
        ("plain", {"position": np.zeros((1, 3))}, "--input"),
        ("sph", {"example": "sph"}, "sph example"),
        ("hollow", {"example": "dem"}, "damaged"),
    ):
        np.savez(tmp_path / name, **arrays)
        assert run(EXAMPLE, ["--resume", f"{tmp_path}/{name}.npz"]) == 2
        assert message in capsys.readouterr().err


def test_a_dump_holds_each_frame_and_reads_back(scene, tmp_path):
    flags = f"--scene {scene} --frames 3 --dump {tmp_path}/run.dump --save {tmp_path}/end.npz --quiet --device cpu"
    assert run(EXAMPLE, flags.split()) == 0
    assert (tmp_path / "run.dump").read_text().count("ITEM: TIMESTEP") == 3
    columns, state = read_particles(tmp_path / "run.dump").columns, np.load(tmp_path / "end.npz")
    for name in ("position", "velocity", "spin", "radius", "mass"):
        assert np.allclose(columns[name], state[name], rtol=1e-7, atol=0)


@pytest.mark.parametrize(
    ("flag", "name"),
    [("--dump", "grains.csv"), ("--log", "funnel.obj"), ("--log", "notes.txt"), ("--dump", "notes.txt")],
)
def test_an_output_never_replaces_another_kind_of_file(scene, flag, name):
    scene.with_name("notes.txt").write_text("mine")
    before = scene.with_name(name).read_bytes()
    assert run(EXAMPLE, ["--scene", str(scene), flag, str(scene.with_name(name))]) == 2
    assert scene.with_name(name).read_bytes() == before


def test_resuming_after_a_crash_mends_the_dump_and_keeps_the_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = "--dump run.dump --log run.jsonl --quiet --device cpu"
    for flags in ("--particles 20 --frames 3 --save a.npz", "--resume a.npz --frames 6"):
        assert run(EXAMPLE, f"{flags} {outputs}".split()) == 0
    whole = Path("run.dump").read_bytes()
    Path("run.dump").write_bytes(whole[:-30])
    assert run(EXAMPLE, f"--resume a.npz --frames 6 {outputs}".split()) == 0
    assert Path("run.dump").read_bytes() == whole
    assert whole.count(b"TIMESTEP") == 6
    assert [frame["frame"] for frame in records(Path("run.1.jsonl"))] == [0, 1, 2]


def test_an_edited_state_or_a_misspelt_array_is_refused(tmp_path, capsys):
    path = tmp_path / "a.npz"
    assert run(EXAMPLE, f"--scene bed --particles 100 --frames 30 --save {path} --quiet --device cpu".split()) == 0
    state = dict(np.load(path))
    np.savez(path, **{key: value[:50] if value.shape[:1] == (100,) else value for key, value in state.items()})
    assert run(EXAMPLE, ["--resume", str(path)]) == 2
    np.savez(path, position=state["position"], velocitys=state["velocity"])
    assert run(EXAMPLE, ["--input", str(path)]) == 2
    assert "Did you mean velocity" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("contact_key", lambda state: state["contact_particle"], "touching itself"),
        ("contact_spring", lambda state: state["contact_spring"] * np.nan, "contact_spring holds a NaN"),
        ("half_step_spin", lambda state: state["half_step_spin"] + np.inf, "half_step_spin holds a NaN"),
        ("origin", lambda state: state["origin"] * np.nan, "origin must be three numbers"),
        ("frame", lambda state: -1, "frame must be a whole number"),
        ("frame", lambda state: 2.5, "frame must be a whole number"),
        ("scene", lambda state: '{"walls": [5]}', "is damaged"),
    ],
)
def test_a_damaged_state_is_refused_with_its_cause(tmp_path, capsys, name, damage, message):
    state = dict(np.load(Path(__file__).with_name("format-1") / "dem-springs.npz"))
    np.savez(tmp_path / "a.npz", **state | {name: damage(state)})
    assert run(EXAMPLE, ["--resume", str(tmp_path / "a.npz")]) == 2
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_cut_off_obj_is_refused(scene):
    mesh = scene.with_name("funnel.obj")
    mesh.write_bytes(mesh.read_bytes()[:-14])
    with pytest.raises(InputError, match="cut off"):
        dem.read_scene(scene)
