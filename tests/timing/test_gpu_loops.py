"""Which of a GPU program's loops `timing run` takes for its frames. The calls are made up, as PyTorch makes them."""

from statistics import median

import pytest
from made_up import MAIN, run_of

from timing.attach import cutter
from timing.attach.loops import Nesting
from timing.sources import sites
from timing.sources.calls import Call, Kind

US = 1000


def step(kernel_us, line):
    return [(Kind.LAUNCH, kernel_us, 0), (Kind.READBACK, 5, line)]


def uploads(count, line):
    """`tensor.cuda()` is a copy and then a wait."""
    return [(Kind.UPLOAD, 10, line), (Kind.WAIT, 2, line)] * count


@pytest.fixture
def frames_of(tmp_path, monkeypatch):
    """Takes each call's kind, length and line. Gives the number of frames and their median execute [µs]."""

    def run(steps):
        calls, time = [], US
        for kind, length, line in steps:
            if line:
                sites.define(line, [sites.Place("program.py", line)])
            end = time + length * US
            nbytes, work = 8 * (kind in (Kind.UPLOAD, Kind.READBACK)), (0, 0) if kind == Kind.WAIT else (time, end)
            calls.append(Call(kind, MAIN, time, end, line, nbytes, 0, *work))
            time = end + US
        card = {"type": "gpu", "device": "cuda:0", "queued": True}
        frames = run_of(tmp_path, calls, records=[card], end=time).frames.detail
        return len(frames), round(1000 * median(frame["execute_ms"] for frame in frames))

    monkeypatch.setattr(sites, "by_key", {})
    return run


@pytest.mark.parametrize("parameters", [2, 24, 60, 300])
def test_a_model_that_is_uploaded_for_each_trial_is_not_the_loop(frames_of, parameters):
    assert frames_of((uploads(parameters, line=3) + step(500, line=5) * 60) * 8) == (480, 500)


def test_several_uploads_of_one_batch_are_one_frame(frames_of):
    assert frames_of((uploads(3, line=3) + [(Kind.LAUNCH, 500, 0)]) * 20) == (20, 500)


@pytest.mark.parametrize(("before", "after"), [(0, 0), (2, 0), (0, 3)])
def test_a_loop_of_uploads_has_the_frames_if_it_is_most_of_the_work(frames_of, before, after):
    assert frames_of(step(20, line=5) * before + uploads(200, line=3) + step(20, line=9) * after) == (200, 0)


def test_a_large_model_that_a_library_uploads_is_not_the_loop(frames_of, monkeypatch):
    monkeypatch.setattr(cutter, "nesting_of", lambda site: Nesting() if site.line == 3 else Nesting(("program.py:4",)))
    assert frames_of(uploads(200, line=3) + step(20, line=5) * 10) == (10, 20)


def test_a_loop_whose_work_is_in_a_few_of_its_passes_still_outweighs_a_lighter_one(frames_of):
    training = (step(10, line=5) * 3 + step(5000, line=5)) * 10
    assert frames_of((training + step(100, line=9) * 8) * 6) == (240, 10)


@pytest.mark.parametrize(
    ("batches", "expected"), [(2, (120, 900)), (8, (120, 900)), (25, (120, 900)), (90, (540, 300))]
)
def test_of_loops_that_take_turns_the_one_with_more_work_has_the_frames(frames_of, batches, expected):
    assert frames_of((step(900, line=5) * 20 + step(300, line=9) * batches) * 6) == expected


def test_a_read_after_every_few_others_still_ends_a_frame(frames_of):
    assert frames_of((step(100, line=5) * 4 + step(50, line=9)) * 10) == (10, 450)


@pytest.mark.parametrize(("steps", "frames"), [(30, 6), (40, 6 * 40)])
def test_the_steps_of_a_trial_are_its_substeps_only_if_they_are_few(frames_of, steps, frames):
    trial = uploads(24, line=3) + step(500, line=5) * steps + step(200, line=9) * 8
    assert frames_of(trial * 6)[0] == frames
