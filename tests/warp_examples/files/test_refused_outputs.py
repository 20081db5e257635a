"""An output is refused if it is somebody else's file, an input, or held by another run."""

import os
from pathlib import Path

import numpy as np
import pytest
from disks import contents
from output_runs import SERIES, frames_in, go
from samples import DUMP, written
from scripted import Scripted
from systems import ON_WINDOWS

from timing.support.claims import Claims, Kind
from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE as DEM
from warp_examples.scale.__main__ import main as sweep

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


@pytest.mark.parametrize(
    ("flag", "name", "content"),
    [
        ("--dump", "a.dump", DUMP.replace("pp pp ff", "pp pp pp").replace("-2 8", "-2.0e+00 8.0e+00")),
        ("--dump", "a.dump", DUMP.replace("pp pp ff", "pp pp pp")),
        ("--dump", "a.dump", DUMP.replace("pp pp ff", "ss ss ss").replace("-2 8", f"{-2:.16E} {8:.16E}")),
        ("--dump", "a.dump", "ITEM: TIMESTEP\n0\n"),
        ("--output", "a.mp4", b"\0\0\0\x20ftypisom"),
        ("--log", "a.jsonl", '{"loss": 0.5}\n'),
        ("--log", "a.log", "my notes"),
        ("--log", "a.raw", bytes(9000)),
        ("--save", "a.npz", None),
        ("--output", "a.pvd", '<VTKFile type="Collection"><Collection><DataSet file="b.vtu"/></Collection></VTKFile>'),
        ("--output", "a.usda", '#usda 1.0\ndef Xform "World" {}\n'),
        ("--output", "a.usd", "my notes"),
        ("--output", "a.mp4", b"\0\0\0\x20ftypisom" + bytes(9000)),
        ("--output", "a.gif", b"GIF89a" + bytes(9000)),
        ("--output", "a.png", b"\x89PNG\r\n\x1a\n" + bytes(90)),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_somebody_elses_file_is_refused_before_the_run(flag, name, content, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Scripted, "compile", lambda *arguments: pytest.fail("the run began"))
    written(Path(name), content) if content else np.savez(name, position=np.zeros((1, 3)))
    before = contents(tmp_path)
    assert go(flag, name) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{name} exists and is not" in line and contents(tmp_path) == before


@pytest.mark.parametrize(("flag", "name"), [*SERIES, ("--log", "run.jsonl"), ("--save", "a.npz")])
def test_an_output_is_refused_while_another_run_holds_it_and_replaced_afterwards(flag, name, tmp_path, capsys):
    assert go(flag, name) == 0
    before = contents(tmp_path)
    alias = Path(name.upper() if ON_WINDOWS else "link" + Path(name).suffix)
    if not ON_WINDOWS:
        alias.symlink_to(name)
    with Claims() as others:
        others.claim(alias, Kind("anything", lambda path: True))
        assert go(flag, name, "--frames", 2) == 2
    assert f"another run is writing {name}" in capsys.readouterr().err
    assert Path(name).read_bytes() == before[tmp_path / name]
    Path(name).chmod(0o600)
    mode = Path(name).stat().st_mode
    assert go(flag, name, "--frames", 2) == 0
    assert Path(name).read_bytes() != before[tmp_path / name] and Path(name).stat().st_mode == mode
    assert not list(tmp_path.rglob(".*"))


def test_a_run_holds_its_outputs_until_it_ends(monkeypatch):
    outputs = {"--dump": "a.dump", "--log": "a.jsonl", "--save": "a.npz", "--output": "a.pvd"}
    statuses, step = [], Scripted.step

    def step_and_start_rivals(solver):
        monkeypatch.setattr(Scripted, "step", step)
        statuses.extend(go(flag, name) for flag, name in outputs.items())
        step(solver)

    monkeypatch.setattr(Scripted, "step", step_and_start_rivals)
    assert go(*(word for pair in outputs.items() for word in pair)) == 0
    assert statuses == [2] * 4 and frames_in("a.dump") == [1, 2, 3, 4, 5]


def test_an_earlier_dump_is_emptied():
    assert go("--dump", "a.dump") == 0 and go("--dump", "a.dump", "--dump-every", 10) == 0
    assert frames_in("a.dump") == []


def test_a_file_that_the_scene_reads_is_refused(capsys):
    assert go("--dump", "grains.dump", "--scene", "bed", "--particles", 20, "--frames", 1, example=DEM) == 0
    law = 'law = "hooke"\nkn = 1e4\nkt = 1e4\ngamma_n = 1\ngamma_t = 1\nfriction = 0.5'
    written(Path("a.toml"), f'[particles]\nfile = "grains.dump"\n[contact]\n{law}')
    assert go("--scene", "a.toml", "--dump", "grains.dump", example=DEM) == 2
    assert "which this command also uses" in capsys.readouterr().err


def test_a_folder_of_pictures_or_of_a_sweep_is_refused_if_held_or_somebody_elses(capsys):
    with Claims() as others:
        for name in ("out/frame_00000.png", "out/sweep.json"):
            others.claim(Path(name), Kind("anything", lambda path: True))
        assert go("--output", "out") == 2 and sweep(["--output", "out", "--particles", "10"]) == 2
    assert capsys.readouterr().err.count("another run is writing") == 2
    written(Path("out/frame_00003.png"), "mine")
    assert go("--output", "out") == 2 and "frame_00003.png exists and is not" in capsys.readouterr().err


def test_a_link_to_an_input_is_refused(capsys):
    assert go("--dump", "a.dump") == 0
    os.link("a.dump", "b.dump")
    assert go("--input", "a.dump", "--dump", "b.dump", example=DEM) == 2
    assert "would overwrite" in capsys.readouterr().err and frames_in("a.dump") == [1, 2, 3, 4, 5]


def test_saving_from_python_spares_a_users_archive():
    np.savez("mine.npz", results=[1.0])
    with pytest.raises(ValueError, match="is not a saved state"):
        dem.Solver(dem.bed(20), "cpu").save("mine.npz")
    assert list(np.load("mine.npz")) == ["results"]
