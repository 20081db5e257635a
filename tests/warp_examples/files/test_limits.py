import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from released import STATES
from samples import written
from scripted import play

from timing.support.processes import APART, interrupt
from warp_examples.dem.__main__ import EXAMPLE as DEM
from warp_examples.scale.counts import parse_counts

STATE = STATES / "dem.npz"
BED = "--scene bed --particles 50"


def refusal(capsys, *flags):
    assert play(*flags, example=DEM) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert len(line) < 1600
    return line


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--size 16384x16384 --output a.png", "--size"),
        (f"--size {'9' * 5000}x16", "--size"),
        (f"--particles {'9' * 5000}", "--particles"),
        ("--particles 1e99", "over the largest count"),
        (f"--frames {'9' * 400}", "--frames"),
        (f"{BED} --set steps_per_frame=1000000000", "from 1 to 100,000,000"),
        (f"{BED} --set dt=1e-50", "dt must be a number at least 1e-20"),
        (f"{BED} --set dt=1e-320 --output a.usd", "dt must be"),
        (f"{BED} --set dt={'9' * 400}", "over 100 characters"),
        (f"{BED} --set dt={'[' * 500}", "nested over 32 deep"),
        (f"{BED} --set {'a.' * 20_000}a=1", "32 parts"),
    ],
    ids=lambda text: text[:50],
)
def test_a_flag_past_its_limit_is_refused_in_one_line(flags, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(capsys, *flags.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"# [[[\ndt = {'[' * 500}{']' * 500}", "line 2: lists or tables are nested"),
        (f"dt = {'{a=' * 500}1{'}' * 500}", "line 1: lists or tables are nested"),
        ("a." * 20_000 + "a = 1", "line 1: a key has over 32 parts"),
        ("a = '''\n'''\n[" + '"a b" . ' * 20_000 + "a]", "line 3: a key has over 32 parts"),
        (f"dt = {'9' * 5000}", "line 1: a number or a key has over 100 characters"),
        (f"a = '{'[.a' * 500}' # {'9' * 500}", "the key 'a' is unknown"),
        (f"'{'a' * 100_000}' = 1", "is unknown"),
    ],
    ids=lambda text: text[:30],
)
def test_a_scene_past_a_limit_is_refused_in_one_line(text, message, capsys, tmp_path):
    assert message in refusal(capsys, "--scene", written(tmp_path / "a.toml", text))


def test_a_state_whose_scene_is_deeply_nested_is_damaged(capsys, tmp_path):
    np.savez(tmp_path / "a.npz", **dict(np.load(STATE)) | {"scene": "[" * 100_000})
    assert "is damaged: its scene is nested too deeply" in refusal(capsys, "--resume", tmp_path / "a.npz")


def test_an_array_that_declares_more_than_it_holds_is_damaged(capsys, tmp_path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12, 3)}
    np.lib.format.write_array_header_1_0(array := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("position.npy", array.getvalue() + bytes(24))
    assert "is damaged: position declares" in refusal(capsys, "--input", tmp_path / "a.npz")


def test_a_range_with_a_huge_factor_is_its_two_ends():
    assert parse_counts("1..1M:1000000") == parse_counts("1..1M:1e300") == [1, 1_000_000]
    assert parse_counts("10k..1M:10") == [10_000, 100_000, 1_000_000]


def test_a_second_ctrl_c_stops_a_frame_that_python_cannot_interrupt(command):
    code = (
        "import ctypes, signal, scripted, warp_examples.runner.signals as signals\n"
        "signals._TIME_TO_CLOSE = 0.1\n"
        "def endless(solver):\n"
        "    if hasattr(ctypes, 'windll'):\n"
        "        print('in the frame', flush=True)\n"
        "        ctypes.windll.kernel32.Sleep(100_000)\n"
        "    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # as in a kernel, no call returns early\n"
        "    print('in the frame', flush=True)\n"
        "    ctypes.CDLL(None).sleep(100)\n"
        "scripted.Scripted.step = endless\n"
        "scripted.play('--quiet')"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, **APART) as job:
        job.stdout.readline()
        interrupt(job.pid)
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(0.5)
        interrupt(job.pid)
        assert job.wait(60) == 130
