import numpy as np
import pytest
from virtual import record, steady

from timing.__main__ import main
from timing.analysis.compare import compare
from timing.log.reader import read_log
from timing.log.run import Run
from timing.log.table import COLUMNS


def noisy_run(random, scale=1.0, frames=300):
    """Frames with a memory of about 20, and an offset of 1% for the whole run."""
    run, noise = Run({"device": "virtual", "queued": True}), random.normal(0, 0.02)
    level = 10 * scale * (1 + random.normal(0, 0.01))
    for frame in range(frames):
        noise = 0.95 * noise + random.normal(0, 0.02 * np.sqrt(1 - 0.95**2))
        ms = level * (1 + noise)
        run.frames.measured.add(dict.fromkeys(COLUMNS, 0) | {"frame": frame, "execute_ms": ms})
    return run


def verdicts(scale, repeats, trials):
    random = np.random.default_rng(7)
    sides = (([noisy_run(random, s) for _ in range(repeats)] for s in (1, scale)) for _ in range(trials))
    return [compare(*pair)[0].verdict for pair in sides]


@pytest.mark.parametrize("repeats", [1, 2, 5])
def test_equal_runs_are_rarely_called_different(repeats):
    found = verdicts(1.0, repeats, 150)
    assert found.count("faster") + found.count("slower") <= 0.05 * len(found)


@pytest.mark.parametrize(("repeats", "power"), [(1, 0.6), (5, 0.95)])
def test_a_change_of_five_percent_is_found(repeats, power):
    found = verdicts(1.05, repeats, 100)
    assert found.count("slower") >= power * len(found)
    assert "faster" not in found


def test_too_few_frames_cannot_tell():
    random = np.random.default_rng(0)
    assert compare([noisy_run(random, frames=3)], [noisy_run(random, 2, frames=3)])[0].verdict == "cannot tell"


def test_the_command_sets_its_status_and_names_what_differs(tmp_path, monkeypatch, capsys):
    a, b = tmp_path / "a.jsonl", tmp_path / "repeats"
    record(a, 50, steady(10))
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", "1")
    for repeat in range(2):
        record(b / f"{repeat}.jsonl", 50, steady(11))
    assert main(["compare", str(a), str(b), "--fail-above", "5%"]) == 1
    assert "CUDA_LAUNCH_BLOCKING" in capsys.readouterr().out
    assert main(["compare", str(a), str(b), "--fail-above", "15%"]) == 0
    assert main(["compare", str(b), str(a), "--fail-above", "5%"]) == 0
    assert "faster" in capsys.readouterr().out
    assert {change.verdict for change in compare(*[[read_log(a)]] * 2) if change.phase == "execute"} == {"same"}
