import signal
import subprocess
import sys
import time
from argparse import ArgumentTypeError

import numpy as np
import pytest
import warp as wp
from systems import ON_WINDOWS, wine_lacks
from virtual import records

from timing.support.processes import APART, interrupt
from warp_examples.dem.__main__ import EXAMPLE
from warp_examples.runner import run, values


@pytest.mark.parametrize("text", ["1000000", "1e6", "1_000_000", "1,000,000", "1000k", "1M", "1m", "0.001B"])
def test_counts(text):
    assert values.count(text) == 1_000_000


@pytest.mark.parametrize("text", ["0", "-5", "1.5", "1,5", "1.000", "nan", "inf", "1e999", "", "4MB", "1.0005k"])
def test_bad_counts(text):
    with pytest.raises(ArgumentTypeError):
        values.count(text)


def test_the_main_job(command, device, tmp_path):
    done = command(
        "warp_examples.dem", "--particles", "1k", "--num-frames", 6, "--device", device, "--log", "run.jsonl"
    )
    assert not done.stderr
    assert done.stdout.count("No GPU") == (not wp.is_cuda_available())
    assert "\r" not in done.stdout and "\x1b" not in done.stdout
    memory = "Peak memory of the process" if device == "cpu" else "Peak device memory"
    for words in ("median", "p95", "particle-steps/s", memory, "bounds this run", "compile"):
        assert words in done.stdout
    log = tmp_path / "run.jsonl"
    (header,), frames = records(log, "run"), records(log)
    assert (header["format"], header["mode"], header["parameters"]["particles"]) == (3, "sync", 1000)
    assert [frame["warmup"] for frame in frames] == [True] * 2 + [False] * 4
    assert frames[-1]["values"]["mean_position"][2] - frames[0]["values"]["mean_position"][2] == pytest.approx(1.25)


def test_a_headless_run_loads_no_graphics(command):
    code = "import sys; from warp_examples.dem.__main__ import *; run(EXAMPLE, ['--frames=1', '--particles=9']);"
    code += "assert not {'pxr', 'pyglet', 'matplotlib', 'trimesh'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--particles lots", "not a whole number"),
        ("--particles 100B", "The largest count that fits is"),
        ("--scene blok", "choose from block"),
        ("--device cuda:77", "there is no device"),
        ("--threads 0", "not a whole number from 1 to 256"),
        ("--max-in-flight 2", "needs --timing async"),
        ("--input [red]missing.npz", "[red]missing.npz"),
        ("--input a.npz --save a.npz", "would overwrite"),
        ("--save state.txt", "must end in .npz"),
        ("--save old.jsonl/x.npz", "cannot write"),
    ],
)
def test_bad_input_gets_one_message_and_spoils_nothing(flags, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.jsonl").write_text("precious")
    try:
        status = run(EXAMPLE, [*flags.split(), "--log", "old.jsonl"])
    except SystemExit as stop:
        status = stop.code
    (line,) = capsys.readouterr().err.splitlines()
    assert status == 2
    assert message in line
    assert (tmp_path / "old.jsonl").read_text() == "precious"


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_blow_up_stops_the_run_with_its_frame(device, mode, capsys, tmp_path):
    np.savez(tmp_path / "bullet.npz", position=[[0, 1e5, 0]], velocity=[[0, -7679.6, 0]])
    assert (
        run(
            EXAMPLE,
            f"--input {tmp_path}/bullet.npz --set dt={1 / 3840} --timing {mode} --device {device} --quiet".split(),
        )
        == 1
    )
    assert "in frame 2, particle 0" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=wine_lacks("Ctrl-Break"))])
def test_an_interrupt_leaves_a_log_a_summary_and_a_state(command, device, number, tmp_path):
    log = tmp_path / "run.jsonl"
    flags = f"--particles 600 --threads 2 --frames 1B --log {log} --save end.npz --device {device}".split()
    is_break = ON_WINDOWS and number == signal.SIGTERM  # Ctrl-Break stands for it there.
    group = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP} if is_break else APART
    with subprocess.Popen(
        [sys.executable, "-m", "warp_examples.dem", *flags], stdout=subprocess.PIPE, text=True, **group
    ) as job:
        while job.poll() is None and not (log.exists() and log.read_bytes().count(b'"frame"') > 20):
            time.sleep(0.05)
        if number == signal.SIGINT:
            interrupt(job.pid)
        else:
            job.send_signal(signal.CTRL_BREAK_EVENT if is_break else number)
        output = job.communicate(timeout=60)[0]
    assert job.returncode == 130
    assert "median" in output
    assert records(log, "summary")[0]["status"] == "interrupted"
    assert np.load(tmp_path / "end.npz")["frame"] == len(records(log))


@pytest.mark.slow
def test_a_closed_pipe_does_not_end_the_run(command, tmp_path):
    flags = ["--particles", "50", "--frames", "300", "--per-frame", "--save", "end.npz"]
    with subprocess.Popen([sys.executable, "-m", "warp_examples.dem", *flags], stdout=subprocess.PIPE) as job:
        job.stdout.close()
    assert (job.returncode, np.load(tmp_path / "end.npz")["frame"]) == (0, 300)


def test_the_kernel_table_sees_every_step(command, device, tmp_path):
    flags = ("--particles", 100, "--frames", 5, "--kernels", "--device", device, "--log", "run.jsonl")
    assert "step: dem_step" in command("warp_examples.dem", *flags).stdout
    rows = {row["name"]: row for row in records(tmp_path / "run.jsonl", "kernels")[0]["rows"]}
    assert rows["dem_step"]["calls"] >= 3 * 64
    assert rows["dem_observe"]["calls"] == 3
    assert any(row.get("bytes") for row in rows.values())
