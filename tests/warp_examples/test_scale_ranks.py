"""`scale --ranks`, on a stand-in whose ranks are virtual."""

import csv
import shlex
import sys
import time
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
from pytest import approx
from scripted import scripted
from virtual import record_job

from warp_examples import catalog
from warp_examples.scale import rank_sweep
from warp_examples.scale.__main__ import main
from warp_examples.scale.processes import execute

pytest.importorskip("mpi4py")

CARELESS_LAUNCHER = """
import subprocess, sys
rank = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True)
with open(sys.argv[1], "w") as file:
    file.write(str(rank.pid))
rank.wait()
"""


@pytest.fixture
def example(monkeypatch):
    found = replace(scripted(), mpi_solver=object)
    monkeypatch.setattr(catalog, "find", lambda name: ("stand_in", found))


@pytest.fixture
def commands(monkeypatch, example):
    """Plays each command: 10 µs a particle, and 1 ms to exchange. The budget allows 12 frames, and 3 ranks crash."""
    played = []

    def play(command, *limits):
        if "--log" not in command:  # This run only compiles.
            return "done"
        played.append(command)
        ranks, particles, frames = (int(command[command.index(flag) + 1]) for flag in ("-n", "--particles", "--frames"))
        if ranks == 3:
            return "crashed: <a reason>"
        record_job(
            command[command.index("--log") + 1],
            ranks,
            lambda rank, frame: particles / ranks / 100,
            moving=min(1, ranks - 1),
            frames=min(frames, 12),
            parameters={"particles": particles, "steps_per_frame": 10},
        )
        return "done"

    monkeypatch.setattr(rank_sweep, "execute", play)
    return played


def test_strong_and_weak_scaling(commands, tmp_path, capsys):
    launcher = [sys.executable, "--bind-to", "a b; $c"]
    flags = ["--particles", "2k", "--output", str(tmp_path), "--launcher", shlex.join(launcher)]
    assert main(["--ranks", "1,3,4", *flags]) == 0
    assert all(command[:3] == launcher and "--device" not in command for command in commands)
    assert [command[command.index("--frames") + 1] for command in commands] == ["100", "12", "12", "12", "12"]

    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [row["status"][:7] for row in rows] == ["done", "crashed", "done"] * 2
    strong, weak = rows[2], rows[5]
    assert (strong["particles"], weak["particles"]) == ("2000", "8000")
    assert float(strong["speed_up"]) == approx(20 / 6, rel=0.01)
    assert float(weak["efficiency"]) == approx(20 / 21, rel=0.01)
    assert float(weak["communicate_moving_ms"]) == approx(1, rel=0.01)
    assert "4 ranks share one card" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert 'alt="Strong scaling"' in page and "<a reason>" not in page

    commands.clear()
    assert main(["--ranks", "1,3", *flags]) == 1
    assert "not checked" in capsys.readouterr().out
    assert [command[command.index("-n") + 1] for command in commands] == ["3", "3"]


@pytest.mark.parametrize("stray", [0, 2.0**-52])
def test_one_stray_bit_in_one_frame_fails_the_sweep(stray, example, monkeypatch, tmp_path, capsys):
    def play(command, *limits):
        if "--log" in command:
            ranks = int(command[command.index("-n") + 1])
            values = {"values": lambda frame: {"energy": 1 + stray * (ranks == 4 and frame == 7)}}
            settings = {"parameters": {"particles": 8, "exchange": "pigeons" if ranks > 1 else None}}
            record_job(command[command.index("--log") + 1], ranks, lambda *_: 8 / ranks, **values, **settings)
        return "done"

    monkeypatch.setattr(rank_sweep, "execute", play)
    status = main(["--ranks", "1,2,4", "--particles", "8", "--output", str(tmp_path), "--launcher", sys.executable])
    said = " ".join(capsys.readouterr().out.split())
    assert status == bool(stray) and "Exchange on 2, 4 ranks: pigeons" in said
    assert ("on 4 ranks differ from those on 1, from frame 7" if stray else "results are the same") in said


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--example", "nbody"], "cannot run on several ranks"),
        (["--emulate-queue", "8"], "cannot be used with --ranks"),
        (["--ranks", "0,2"], "whole number"),
    ],
)
def test_what_cannot_run_on_ranks_is_refused_at_once(tmp_path, capsys, flags, words):
    with pytest.raises(SystemExit, match="2"):
        sys.exit(main(["--ranks", "1,2", "--output", str(tmp_path / "out"), *flags]))
    assert words in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_with_no_launcher_it_says_what_to_install(example, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["--ranks", "1,2"]) == 2
    assert 'pip install ".[mpi]"' in capsys.readouterr().err


def test_no_rank_outlives_a_timeout(tmp_path):
    command = [sys.executable, "-c", CARELESS_LAUNCHER, str(tmp_path / "pid")]
    assert execute(command, timeout=1, grace=1) == "timed out after 1 s"
    with suppress(psutil.NoSuchProcess, FileNotFoundError):  # on a busy machine, it may not have started
        rank, deadline = psutil.Process(int((tmp_path / "pid").read_text())), time.monotonic() + 10
        while rank.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.01)
