"""What a resume keeps of each output."""

from pathlib import Path

import numpy as np
import pytest
import scripted as scripting
from disks import contents
from output_runs import SERIES, every, frames_in, go
from samples import written
from scripted import rows_at

pytestmark = pytest.mark.usefixtures("in_a_scratch_folder")


@pytest.mark.parametrize(("flag", "name"), SERIES)
@pytest.mark.parametrize("spacing", [1, 3])
def test_a_resume_after_a_crash_gives_what_an_unbroken_run_does(flag, name, spacing, capsys):
    output = [flag, name, *every(flag, spacing)]
    assert go(*output, "--frames", 12) == 0
    unbroken = frames_in(name)
    assert go(*output, "--frames", 5, "--save", "a.npz") == 0
    assert go(*output, "--frames", 10, "--resume", "a.npz") == 0  # This run gets further, and does not save.
    assert go(*output, "--frames", 8, "--resume", "a.npz", "--save", "a.npz") == 0
    assert frames_in(name) == [frame for frame in unbroken if frame <= 8]
    assert go("--frames", 8, "--resume", "a.npz", "--save", "a.npz") == 0
    assert go(*output, "--frames", 12, "--resume", "a.npz") == 0
    assert frames_in(name) == unbroken and not capsys.readouterr().err


@pytest.mark.parametrize(("flag", "name"), SERIES)
def test_a_resume_may_change_how_often_it_writes(flag, name):
    assert go(flag, name, "--frames", 12) == 0  # This run's files are left behind, and must not show.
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
