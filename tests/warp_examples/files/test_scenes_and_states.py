import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from released import STATES
from virtual import records

from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.errors import InputError
from warp_examples.files.particles import read_particles
from warp_examples.runner import run

SCENES = Path(__file__).parents[3] / "scenes"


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
        ("funnel.obj", "grains.csv", "must be an .stl, .obj or .ply"),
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


@pytest.mark.slow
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
        ("new", {"format": 6}, "has format 6"),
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
    state = dict(np.load(STATES / "dem-springs.npz"))
    np.savez(tmp_path / "a.npz", **state | {name: damage(state)})
    assert run(EXAMPLE, ["--resume", str(tmp_path / "a.npz")]) == 2
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_cut_off_obj_is_refused(scene):
    mesh = scene.with_name("funnel.obj")
    mesh.write_bytes(mesh.read_bytes()[:-14])
    with pytest.raises(InputError, match="cut off"):
        dem.read_scene(scene)
