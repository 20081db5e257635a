"""What is refused, what a resume keeps, and what a failed output costs. Pictures and video are in test_video.py."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import scripted as scripting
from disks import contents, files_limited_to
from samples import DUMP, written
from scripted import Script, Scripted, play, rows_at, scripted

from timing.support.outputs import Claims, Kind, OutputError
from warp_examples import dem
from warp_examples.dem.__main__ import EXAMPLE as DEM
from warp_examples.files.particles import read_particles
from warp_examples.nbody.__main__ import EXAMPLE as NBODY
from warp_examples.render.paraview import TimeSeries
from warp_examples.runner.checkpoints import Reservation
from warp_examples.scale.__main__ import main as sweep

STEADY = scripted(Script(counts=(30,)))
SERIES = [("--dump", "run.dump"), ("--output", "run.pvd"), ("--output", "run.usda")]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def go(*flags, example=STEADY):
    if any(".usd" in str(flag) for flag in flags):
        pytest.importorskip("pxr")
    return play("--quiet", *flags, example=example)


def frames_in(name):
    """Those that the output shows, each checked against the script where that is easy."""
    if name.endswith(".dump"):
        return [int(step) // 10 for step in re.findall(r"TIMESTEP\n(\d+)", Path(name).read_text())]
    if name.endswith(".pvd"):
        entries = [entry.attrib for entry in ElementTree.parse(name).iterfind("Collection/DataSet[@part='0']")]
        assert all(Path(entry["file"]).is_file() for entry in entries)
        return [round(10 * float(entry["timestep"])) for entry in entries]
    from pxr import Usd

    stage = Usd.Stage.Open(name)
    stage.Reload()
    points = stage.GetPrimAtPath("/World/Particles").GetAttribute("points")
    frames = [int(code) for code in points.GetTimeSamples()]
    assert all(np.allclose(points.Get(frame), rows_at(frame, 30)["position"], atol=1e-6) for frame in frames)
    assert (stage.GetStartTimeCode(), stage.GetEndTimeCode()) == (frames[0], frames[-1])
    return frames


def every(flag, frames):
    return ["--dump-every" if flag == "--dump" else "--render-every", frames]


# Refusals


@pytest.mark.parametrize(
    ("flag", "name", "content"),
    [
        ("--dump", "a.dump", DUMP.replace("pp pp ff", "pp pp pp").replace("-2 8", "-2.0e+00 8.0e+00")),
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
    Path("link" + Path(name).suffix).symlink_to(name)
    with Claims() as others:
        others.claim(Path("link" + Path(name).suffix), Kind("anything", lambda path: True))
        assert go(flag, name, "--frames", 2) == 2
    assert f"another run is writing {name}" in capsys.readouterr().err
    assert Path(name).read_bytes() == before[tmp_path / name]
    Path(name).chmod(0o600)
    assert go(flag, name, "--frames", 2) == 0
    assert Path(name).read_bytes() != before[tmp_path / name] and Path(name).stat().st_mode & 0o777 == 0o600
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


def test_a_dump_that_may_be_another_programs_is_moved_aside_and_an_earlier_one_is_emptied(capsys):
    theirs = written(Path("a.dump"), DUMP.replace("pp pp ff", "pp pp pp")).read_bytes()
    assert go("--dump", "a.dump") == 0
    assert "it is now a.1.dump" in capsys.readouterr().err and Path("a.1.dump").read_bytes() == theirs
    assert go("--dump", "a.dump", "--dump-every", 10) == 0
    assert frames_in("a.dump") == [] and not Path("a.2.dump").exists()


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


# Resuming


@pytest.mark.parametrize(("flag", "name"), SERIES)
@pytest.mark.parametrize("spacing", [1, 3])
def test_a_resume_after_a_crash_gives_what_an_unbroken_run_does(flag, name, spacing, capsys):
    output = [flag, name, *every(flag, spacing)]
    assert go(*output, "--frames", 12) == 0
    unbroken = frames_in(name)
    assert go(*output, "--frames", 5, "--save", "a.npz") == 0
    assert go(*output, "--frames", 10, "--resume", "a.npz") == 0  # it gets further, and does not save
    assert go(*output, "--frames", 8, "--resume", "a.npz", "--save", "a.npz") == 0
    assert frames_in(name) == [frame for frame in unbroken if frame <= 8]
    assert go("--frames", 8, "--resume", "a.npz", "--save", "a.npz") == 0
    assert go(*output, "--frames", 12, "--resume", "a.npz") == 0
    assert frames_in(name) == unbroken and not capsys.readouterr().err


@pytest.mark.parametrize(("flag", "name"), SERIES)
def test_a_resume_may_change_how_often_it_writes(flag, name):
    assert go(flag, name, "--frames", 12) == 0  # its files are left behind, and must not show
    assert go(flag, name, *every(flag, 2), "--frames", 4, "--save", "a.npz") == 0
    assert go(flag, name, *every(flag, 3), "--frames", 12, "--resume", "a.npz") == 0
    assert frames_in(name) == ([2, 4, 6, 9, 12] if flag == "--dump" else [1, 3, 7, 10])


@pytest.mark.parametrize(("flag", "name"), SERIES)
@pytest.mark.parametrize("spacing", [1, 3])
def test_a_resume_refuses_another_runs_output(flag, name, spacing, tmp_path, capsys, monkeypatch):
    assert go(flag, "own_" + name, *every(flag, spacing), "--frames", 5, "--save", "a.npz") == 0
    with monkeypatch.context() as other:
        other.setattr(scripting, "rows_at", lambda frame, count: rows_at(frame + 100, count))
        assert go(flag, name, *every(flag, spacing), "--frames", 12) == 0
    before = contents(tmp_path)
    assert go(flag, name, *every(flag, spacing), "--frames", 8, "--resume", "a.npz") == 2
    assert "another run" in capsys.readouterr().err and contents(tmp_path) == before


@pytest.mark.parametrize(("flag", "name"), SERIES)
@pytest.mark.parametrize("spacing", [1, 3])
def test_a_state_of_an_earlier_release_goes_on_in_its_outputs(flag, name, spacing):
    output = [flag, name, *every(flag, spacing)]
    assert go("--frames", 5, "--save", "a.npz") == 0
    np.savez("old.npz", **np.load("a.npz"))
    assert go(*output, "--frames", 12) == 0
    unbroken = frames_in(name)
    assert go(*output, "--frames", 12, "--resume", "old.npz") == 0
    assert frames_in(name) == unbroken
    if (flag, spacing) == ("--dump", 3):  # nothing shows whose the later snapshots were, so they are kept
        assert frames_in("run.1.dump") == [6, 9, 12]


@pytest.mark.parametrize("name", ["run.pvd", "run.usda"])
def test_an_output_of_later_frames_is_replaced_only_by_the_same_resume(name, capsys):
    for frames in (2, 6):
        assert go("--frames", frames, "--save", f"{frames}.npz") == 0
    for frames in (10, 9):
        assert go("--resume", "6.npz", "--frames", frames, "--output", name) == 0
    assert go("--resume", "2.npz", "--frames", 8, "--output", name) == 2
    assert "another run" in capsys.readouterr().err and frames_in(name) == [7, 8, 9]


def test_a_snapshot_that_is_cut_off_is_not_kept():
    assert go("--frames", 3, "--save", "a.npz", "--dump", "a.dump") == 0
    np.savez("old.npz", **np.load("a.npz"))
    written(Path("a.dump"), Path("a.dump").read_bytes()[:-200])
    assert go("--frames", 4, "--resume", "old.npz", "--dump", "a.dump") == 0
    assert frames_in("a.dump") == [1, 2, 4]


def test_a_rewind_leaves_no_time_behind():
    assert go("--dump", "a.dump", "--frames", 2, "--save", "a.npz") == 0
    assert go("--dump", "a.dump") == 0
    written(Path("a.dump"), Path("a.dump").read_text().replace("ITEM: TIMESTEP", "ITEM: TIME\n1.5\nITEM: TIMESTEP"))
    assert go("--dump", "a.dump", "--frames", 3, "--resume", "a.npz") == 0
    assert frames_in("a.dump") == [1, 2, 3] and Path("a.dump").read_text().count("ITEM: TIME\n") == 2


# Failures


@pytest.mark.parametrize("periodic", [[], ["--save-every", 2]])
def test_a_full_dump_costs_neither_the_state_nor_a_snapshot(periodic, capsys):
    assert go("--dump", "whole.dump", "--frames", 20) == 0
    with files_limited_to(len(Path("whole.dump").read_bytes()) * 11 // 40):
        assert go("--dump", "a.dump", "--frames", 20, "--save", "a.npz", *periodic) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "a.dump: File too large" in line and "after frame 6 is in a.npz" in line
    assert frames_in("a.dump") == [1, 2, 3, 4, 5] and read_particles(Path("a.dump")).count == 30
    for _ in range(2):
        assert go("--dump", "a.dump", "--resume", "a.npz") == 0
        assert Path("a.dump").read_bytes() == Path("whole.dump").read_bytes()


@pytest.mark.parametrize("name", ["run.pvd", "run.usda"])
def test_a_frame_that_could_not_be_written_is_made_up_for(name, capsys):
    blocked = Path("run_vtu/walls_00003.vtu" if name == "run.pvd" else "run_usda_clips/frame.3.usdc")
    blocked.mkdir(parents=True)
    assert go("--output", name, "--save", "a.npz") == 1
    assert str(blocked) in capsys.readouterr().err and frames_in(name) == [1, 2]
    blocked.rmdir()
    for _ in range(2):
        assert go("--output", name, "--resume", "a.npz") == 0
        assert frames_in(name) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_full_log_costs_neither_the_state_nor_a_snapshot(mode, capsys):
    example = scripted(Script(counts=(1,)))
    flags = ["--log", "a.jsonl", "--dump", "a.dump", "--timing", mode, "--frames", 40]
    with files_limited_to(10_000):
        assert go(*flags, "--save", "a.npz", example=example) == 1
    assert "cannot write the log a.jsonl: File too large" in capsys.readouterr().err
    assert 1 < (saved := np.load("a.npz")["frame"]) < 40 and frames_in("a.dump") == list(range(1, saved + 1))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_real_run_that_an_output_ended_goes_on_as_an_unbroken_one(device, mode):
    bed, flags = ["--scene", "bed", "--particles", 200], ["--frames", 5, "--timing", mode, "--device", device]
    assert go(*bed, *flags, "--dump", "whole.dump", "--output", "whole.pvd", example=DEM) == 0
    flags += ["--dump", "a.dump", "--output", "a.pvd", "--save", "a.npz", "--log", "a.jsonl"]
    (blocked := Path("a_vtu/particles_00003.vtu")).mkdir(parents=True)
    assert go(*bed, *flags, example=DEM) == 1
    blocked.rmdir()
    assert go("--resume", "a.npz", *flags, example=DEM) == 0
    assert Path("a.dump").read_bytes() == Path("whole.dump").read_bytes()
    assert blocked.read_bytes() == Path("whole_vtu/particles_00003.vtu").read_bytes()


def test_a_failure_at_the_close_comes_after_the_state(monkeypatch, capsys):
    def fail(output):
        raise OutputError("it did not close.")

    monkeypatch.setattr(TimeSeries, "close", fail)
    assert go("--output", "a.pvd", "--save", "a.npz") == 1
    assert "it did not close. The state after frame 5" in capsys.readouterr().err and np.load("a.npz")["frame"] == 5


def test_a_checkpoint_is_never_ahead_of_the_dump(monkeypatch):
    seen, state = [], Scripted.state

    def look_and_give_the_state(solver, read):
        seen.append(frames_in("a.dump")[-1] - solver.frame)
        return state(solver, read)

    monkeypatch.setattr(Scripted, "state", look_and_give_the_state)
    assert go("--dump", "a.dump", "--save", "a.npz", "--save-every", 2) == 0
    assert seen == [0, 0, 0]


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="needs posix_fallocate")
def test_room_is_held_for_the_state_except_while_it_is_written(monkeypatch):
    reservations, held, make, snapshot = [], [], Reservation.__init__, Scripted.snapshot

    def look_and_give_the_snapshot(solver, read):
        file = reservations[0]._file
        held.append(512 * os.fstat(file.fileno()).st_blocks if file else 0)
        return snapshot(solver, read)

    monkeypatch.setattr(Reservation, "__init__", lambda own, path: (make(own, path), reservations.append(own))[0])
    monkeypatch.setattr(Scripted, "snapshot", look_and_give_the_snapshot)
    assert go("--dump", "a.dump", "--save", "a.npz", "--save-every", 2, "--frames", 3) == 0
    assert [room > Path("a.npz").stat().st_size for room in held] == [True, True, False, True, False]
    assert held[2] == held[4] == 0


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="needs posix_fallocate")
def test_room_that_is_held_stays_held_when_there_is_no_more():
    reservation = Reservation(Path("a.npz"))
    with files_limited_to(100_000):
        for particles, room in ((200, 60_000), (201, 60_300), (5000, 60_300)):
            reservation.keep(particles)
            assert os.fstat(reservation._file.fileno()).st_size == room
    reservation.release()


def test_a_run_with_no_standard_streams_prints_into_none_of_its_files(command):
    code = "import os, scripted; scripted.Scripted.step = lambda solver: os.write(1, b'noise'); "
    code += "exit(scripted.play('--log', 'a.jsonl', '--save', 'a.npz'))"
    assert subprocess.run(["sh", "-c", 'exec "$0" -c "$1" >&- 2>&- <&-', sys.executable, code]).returncode == 0
    assert "position" in np.load("a.npz") and b"noise" not in Path("a.jsonl").read_bytes()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_standard_output_does_not_stop_the_run(monkeypatch):
    with io.TextIOWrapper(io.FileIO("/dev/full", "w"), write_through=True) as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert play("--save", "a.npz") == 0
    assert np.load("a.npz")["frame"] == 5


# Formats


def test_a_flat_system_is_dumped_in_a_box_with_a_volume():
    assert go("--scene", "figure-eight", "--frames", 1, "--dump", "a.dump", example=NBODY) == 0
    low, high = read_particles(Path("a.dump")).bounds[2]
    assert low < 0 < high


def test_usd_says_what_is_missing(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pxr", None)
    monkeypatch.delitem(sys.modules, "warp_examples.render.usd", raising=False)
    assert play("--output", "a.usd") == 2
    assert "needs the package usd-core" in capsys.readouterr().err
