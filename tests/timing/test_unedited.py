import re

import pytest
from virtual import records

from timing.recording.kernels import readable

PROGRAM = """
import sys
import warp as wp
wp.config.log_level = wp.LOG_WARNING

@wp.kernel(enable_backward=False)
def add_one(values: wp.array[float]):
    values[wp.tid()] += 1.0

def main(device, timers, status):
    wp.set_device(device)
    values = wp.zeros(1000)
    wp.launch(add_one, 1000, [values])
    values.numpy()
    with wp.ScopedTimer("setup", active=timers), wp.ScopedCapture(), wp.ScopedTimer("captured", active=timers):
        wp.launch(add_one, 1000, [values])
    for _ in range(8):
        with wp.ScopedTimer("step", active=timers):
            for _ in range(3):
                with wp.ScopedTimer("substep", active=timers):
                    wp.launch(add_one, 1000, [values])
        with wp.ScopedTimer("render", active=timers):
            print(values.numpy()[0])
    print(__name__, sys.argv[1:])
    sys.exit(1 / 0 if status == "crash" else int(status))

main(sys.argv[1], sys.argv[2] == "--timers", sys.argv[3])
"""


@pytest.fixture
def program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    return tmp_path / "run.jsonl"


@pytest.mark.parametrize(("mode", "target"), [("sync", ["program.py"]), ("async", ["-m", "program"])])
def test_timers_become_frames_and_nothing_else_changes(command, device, program, mode, target):
    alone = command("program", device, "--timers", 3, status=3)
    flags = ("--log", program, "--timing", mode, "--kernels")
    timed = command("timing", "run", *flags, *target, device, "--timers", 3, status=3)
    assert re.sub("took .*", "", timed.stdout) == re.sub("took .*", "", alone.stdout)
    assert "ScopedTimer" in timed.stderr
    frames = records(program)
    assert len(frames) == 8
    timers = [scope["name"] for scope in frames[-1]["scopes"] if "timer_ms" in scope]
    assert timers == ["step", "substep", "substep", "substep", "render"]
    assert frames[-1]["execute_ms"] > 0 < frames[-1]["render_ms"]
    assert frames[-1]["readback_bytes"] == (0 if device == "cpu" else 4000)
    calls = {row["name"]: row["calls"] for row in records(program, "kernels")[0]["rows"]}
    assert calls["add_one"] == 3 * 6


def test_a_program_with_no_timers_gets_a_summary(command, device, program):
    command("timing", "run", "--log", program, "program.py", device, "none", 0)
    (summary,) = records(program, "summary")
    assert (summary["warmup_frames"], summary["frames"]) == (2, 6)
    assert summary["phases"]["execute"]["median_ms"] > 0


def test_a_crash_keeps_its_traceback_and_the_log(command, program):
    done = command(
        "timing", "run", "--log", program, "program.py", "cpu", "--timers", "crash", status=1, traceback=True
    )
    assert "ZeroDivisionError" in done.stderr
    assert re.findall(r'File ".*?(\w+\.py)"', done.stderr) == ["program.py", "program.py"]
    assert records(program, "summary")[0]["status"] == "failed"


def test_a_missing_program_is_bad_input(command):
    assert "there is no script" in command("timing", "run", "nothing.py", status=2).stderr
    assert "there is no module" in command("timing", "run", "-m", "no.such", status=2).stderr


@pytest.mark.slow
def test_the_idle_probe_is_logged_and_plotted(command, device, tmp_path):
    command("timing", "probe", "idle", "--longest", 0.01, "--log", "idle.jsonl", "--device", device)
    assert [record["pause_s"] for record in records(tmp_path / "idle.jsonl", "idle")] == [0, 0.001, 0.01]
    assert "after a pause" in command("timing", "report", "idle.jsonl", "--html", "idle.html").stdout
    assert "Latency of one small kernel" in (tmp_path / "idle.html").read_text()


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("apply_forces_1a2b3c4d_cuda_kernel_forward", "apply_forces"),
        ("loss_1a2b3c4d_cuda_kernel_backward", "loss (backward)"),
        ("forward kernel make__locals__step_1a2b3c4d", "make.step"),
        ("_ZN3cub11_V_300403_X16DeviceScanKernelINS0_6detailEEEv", "cub::DeviceScanKernel"),
    ],
)
def test_kernel_names_are_readable(name, short):
    assert readable(name) == short
