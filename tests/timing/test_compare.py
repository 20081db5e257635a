from contextlib import suppress

import numpy as np
import pytest
from scipy import stats
from virtual import record, steady

from timing.__main__ import main
from timing.analysis.compare import CONFIDENCE, compare
from timing.analysis.regression import regressions
from timing.log.reader import read_log
from timing.log.run import Run
from timing.log.table import COLUMNS


def run_of(times, device="virtual"):
    run = Run({"device": device, "queued": device != "cpu"})
    for frame, ms in enumerate(times):
        run.frames.measured.add(dict.fromkeys(COLUMNS, 0) | {"frame": frame, "execute_ms": ms, "wall_ms": ms})
    return run


def noisy_run(random, scale=1.0, frames=300):
    """Frames with a memory of about 20, and an offset of 1% for the whole run."""
    noise, level, times = random.normal(0, 0.02), 10 * scale * (1 + random.normal(0, 0.01)), []
    for _ in range(frames):
        noise = 0.95 * noise + random.normal(0, 0.02 * np.sqrt(1 - 0.95**2))
        times.append(level * (1 + noise))
    return run_of(times)


def verdicts(scale, repeats, trials):
    random = np.random.default_rng(7)
    sides = (([noisy_run(random, s) for _ in range(repeats)] for s in (1, scale)) for _ in range(trials))
    return [compare(*pair)[0].verdict for pair in sides]


@pytest.mark.parametrize("repeats", [1, 2, 5])
@pytest.mark.slow
def test_equal_runs_are_rarely_called_different(repeats):
    found = verdicts(1.0, repeats, 150)
    assert found.count("faster") + found.count("slower") <= 0.05 * len(found)


@pytest.mark.parametrize(("repeats", "power"), [(1, 0.6), (5, 0.95)])
@pytest.mark.slow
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


def test_the_interval_of_repeats_is_welchs():
    before, after = [10.0, 10.4, 9.7], [11.0, 11.9, 11.2, 11.5]
    sides = ([run_of([ms] * 20) for ms in side] for side in (before, after))
    change = compare(*sides)[0]
    expected = stats.ttest_ind(np.log(after), np.log(before), equal_var=False).confidence_interval(CONFIDENCE)
    assert (change.low, change.high) == pytest.approx(np.exp(expected))


def stalling_run(random):
    """A busy machine's: the whole run is off by 3%, and now and then a frame takes several times as long."""
    times = 10 * random.normal(1, 0.03) * random.lognormal(0, 0.05, 100)
    return run_of(times + (random.random(100) < 0.02) * random.exponential(30, 100), device="cpu")


@pytest.mark.parametrize("repeats", [1, 2, 3, 5])
@pytest.mark.slow
def test_the_gate_rarely_fails_equal_runs_that_have_stalls(repeats):
    random, alarms = np.random.default_rng(3), 0
    for _ in range(200):
        before, after = ([stalling_run(random) for _ in range(repeats)] for _ in range(2))
        alarms += bool(regressions(before, after, compare(before, after), 0.0)[0])
    assert alarms <= 10


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize(("every", "ms"), [(5, 40), (50, 400), (100, 700)])
def test_a_few_slow_frames_fail_the_gate_and_are_named(tmp_path, capsys, mode, repeats, every, ms):
    def rebuilding(recorder, clock, frame):
        steady(10)(recorder, clock, frame)
        if frame % every == 3:
            with recorder.submit("rebuild"):
                clock.launch(ms)

    for repeat in range(repeats):
        record(tmp_path / "a" / f"{repeat}.jsonl", 100, steady(10), mode=mode)
        record(tmp_path / "b" / f"{repeat}.jsonl", 100, rebuilding, mode=mode)
    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--fail-above", "5%"]) == 1
    assert "the scope 'rebuild'" in " ".join(capsys.readouterr().err.split())
    assert main(["compare", str(tmp_path / "b"), str(tmp_path / "a"), "--fail-above", "5%"]) == 0


@pytest.mark.parametrize("ending", ["failed", "interrupted", "cut off", "cut off before a frame"])
def test_a_run_that_did_not_finish_fails_the_gate(tmp_path, capsys, ending):
    def body(recorder, clock, frame):
        steady(10)(recorder, clock, frame)
        if frame == 40 and not ending.startswith("cut off"):
            raise ZeroDivisionError if ending == "failed" else KeyboardInterrupt

    a, b = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    record(a, 50, steady(10))
    with suppress(ZeroDivisionError, KeyboardInterrupt):
        record(b, 50, body)
    if ending.startswith("cut off"):
        b.write_text("".join(b.read_text().splitlines(keepends=True)[: 40 if ending == "cut off" else 2]))
    assert main(["compare", str(a), str(b), "--fail-above", "5%"]) == 1
    assert ending[:7] in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(("frames", "before", "after"), [(50, 0, 8), (1, 10, 40)], ids=["from nothing", "one frame"])
def test_a_gross_change_fails_the_gate_on_little_evidence(tmp_path, frames, before, after):
    def taking(ms):
        return lambda recorder, clock, frame: (ms and steady(ms)(recorder, clock, frame), clock.sleep(10 - min(ms, 10)))

    record(tmp_path / "a.jsonl", frames, taking(before))
    record(tmp_path / "b.jsonl", frames, taking(after))
    assert main(["compare", str(tmp_path / "a.jsonl"), str(tmp_path / "b.jsonl"), "--fail-above", "5%"]) == 1


def test_different_numbers_of_frames_get_a_warning(tmp_path, capsys):
    for frames in (20, 80):
        record(tmp_path / f"{frames}.jsonl", frames, steady(10))
    assert main(["compare", str(tmp_path / "20.jsonl"), str(tmp_path / "80.jsonl")]) == 0
    assert "A has 20 frames and B has 80" in capsys.readouterr().err


def children_of(parent, *frame_ms):
    runs = [run_of([ms] * 20, "cpu") for ms in frame_ms]
    for run in runs:
        run.parents_log = f"{parent}.jsonl"
    return runs


def test_the_children_of_one_run_are_not_repeats():
    """Siblings meet the same machine, so their agreement says nothing of the spread between runs."""
    changes = compare(children_of(1, 10, 10.01, 10.02, 10.03), children_of(2, 10.3, 10.31, 10.32, 10.33))
    assert {change.verdict for change in changes} == {"cannot tell"}


def test_children_with_unlike_work_do_not_hide_a_regression():
    changes = compare(children_of(1, 1, 10, 100), children_of(2, 2, 20, 200))
    assert {(change.verdict, round(change.ratio, 6)) for change in changes} == {("slower", 2)}


def test_a_new_share_of_the_frames_does_not_hide_a_regression():
    before, after = children_of(1, 1, 100), children_of(2, 1, 200)
    after[0] = run_of([1] * 400, "cpu")
    after[0].parents_log = after[1].parents_log
    assert {change.verdict for change in compare(before, after)} == {"slower"}
