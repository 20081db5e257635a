"""How `timing run` cuts a GPU program's calls into stretches, and when its sync mode waits. The calls are made up."""

import textwrap
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import MAIN, run_of

from timing.attach import timers
from timing.attach.cutter import Action, Cutter, Mark
from timing.attach.loops import nesting_of
from timing.recording.call_buffer import compacted
from timing.sources import sites
from timing.sources.calls import Call, Kind

AUTOGRAD = 2
MS = 1_000_000


@pytest.fixture
def stretches_of(monkeypatch):
    """Takes each call's kind, line and thread. Gives the number of launches in each stretch that a read ends."""

    def cut(*steps):
        stretches = []
        cutter = Cutter(MAIN, 0, lambda stretch, calls: stretches.append((stretch, calls)))
        for index, (kind, line, thread) in enumerate(steps, 1):
            if line:
                sites.define(line, [sites.Place("program.py", line)])
            start, work = 1000 * index, kind in (Kind.LAUNCH, Kind.READBACK, Kind.QUEUED_READBACK)
            cutter.add_call(
                Call(kind, thread, start, start + 500, line, work_start=start * work, work_end=(start + 9) * work)
            )
        cutter.finish(10**6)
        return [sum(call.kind == Kind.LAUNCH for call in calls) for it, calls in stretches if "read" in it.values]

    monkeypatch.setattr(sites, "by_key", {})
    return cut


LAUNCH = Kind.LAUNCH, 0, MAIN


def test_a_copy_and_its_wait_are_one_read(stretches_of):
    assert stretches_of(*[LAUNCH, (Kind.QUEUED_READBACK, 5, MAIN), (Kind.WAIT, 5, MAIN)] * 3) == [1, 1, 1]


def test_autograds_launches_are_the_loops(stretches_of):
    assert stretches_of(*[LAUNCH, (Kind.LAUNCH, 0, AUTOGRAD), (Kind.READBACK, 5, MAIN)] * 2) == [2, 2]


def test_a_thread_that_only_launches_does_not_fill_the_memory():
    lengths = []
    cutter = Cutter(MAIN, 0, lambda stretch, calls: lengths.append(len(calls)))
    for start in range(0, 10**11, 2_000_000):
        cutter.add_call(Call(Kind.LAUNCH, AUTOGRAD, start, start + 5, work_start=start + 5, work_end=start + 9))
    assert sum(lengths) > 35_000


def test_a_library_that_times_its_own_kernels_makes_no_frames(stretches_of):
    tuning = [LAUNCH, (Kind.WAIT, 3, MAIN), (Kind.STOPWATCH, 3, MAIN)] * 21
    assert len(stretches_of(*tuning, LAUNCH, (Kind.WAIT, 4, MAIN), (Kind.STOPWATCH, 5, MAIN))) == 1


@pytest.mark.parametrize(
    ("source", "loops", "is_conditional"),
    [
        ("read()", 0, False),
        ("for a in b:\n  while c:\n    read()", 2, False),
        ("for a in b:\n  if read(): pass", 1, False),
        ("for a in b:\n  if a: read()", 1, True),
        ("for a in b:\n  if a: continue\n  read()", 1, True),
        ("if a:\n  x = [read() for a in b]", 1, False),
        ("for a in b:\n  def f():\n    read()", 0, False),
    ],
)
def test_the_loops_around_a_call_are_read_from_its_source(tmp_path, source, loops, is_conditional):
    (tmp_path / "program.py").write_text(textwrap.dedent(source))
    line, text = next((number, text) for number, text in enumerate(source.splitlines(), 1) if "read" in text)
    place = sites.Place(str(tmp_path / "program.py"), line, text.index("read"))
    nesting = nesting_of(sites.Site(1, place.file, line, (place,)))
    assert (len(nesting.loops), nesting.is_conditional) == (loops, is_conditional)


def test_sync_mode_waits_inside_a_timer_only_once_that_is_too_long_to_be_a_frame(monkeypatch):
    waits = []
    gpu = SimpleNamespace(subscription=True, has_launched=lambda *_: True, wait_for_launches=lambda *_: waits.append(1))
    monkeypatch.setattr(timers, "gpu_calls", gpu)
    watched = timers.Timers(SimpleNamespace(start=SimpleNamespace(is_sync=True), watches_gpu=True, marks=[]), None)

    def waits_inside_epoch(steps):
        epoch = watched.begin("epoch", lambda: True)
        waits.clear()
        for _ in range(steps):
            watched.after_graph()
        count = len(waits)
        watched.end(epoch)
        return count

    waits_inside_epoch(3)
    assert waits_inside_epoch(3) == 0
    assert 750 < waits_inside_epoch(1000) < 850


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 50)), min_size=1), st.lists(st.integers(0, 3000)))
def test_merging_a_long_frames_launches_keeps_each_scopes_work(launches, marks):
    calls, free, marks = [], 0, sorted(marks)
    for index, (gap, length) in enumerate(launches, 1):
        calls.append(
            Call(Kind.LAUNCH, MAIN, 100 * index, 100 * index + 5, work_start=free + gap, work_end=free + gap + length)
        )
        free += gap + length

    def work_until(calls, mark):
        return sum(call.work_end - call.work_start for call in calls if call.end <= mark)

    merged = compacted(calls, marks)
    assert len(merged) <= len(marks) + 1 and merged[-1].work_end == free
    assert [work_until(merged, mark) for mark in (*marks, 10**9)] == [
        work_until(calls, mark) for mark in (*marks, 10**9)
    ]


def test_the_timers_own_time_after_a_frame_is_not_the_programs_pause(tmp_path):
    """Each frame is a timer of 1 ms. Of the 3 ms after it, the timer itself takes 2."""
    marks, calls = [], []
    for number, start in enumerate(range(4 * MS, 24 * MS, 4 * MS)):
        marks += [
            Mark(start, MAIN, Action.OPENS_TIMER, 0, (("step", number),)),
            Mark(start + MS, MAIN, Action.CLOSES_TIMER),
        ]
        calls.append(Call(Kind.BOOKKEEPING, MAIN, start + MS, start + 3 * MS))
    frames = run_of(tmp_path, calls, marks).frames.detail
    times = [[frame[key] for key in ("wall_ms", "overhead_ms", "logging_ms", "idle_ms")] for frame in frames[1:]]
    assert times == [pytest.approx([1, 0, 2, 1])] * 4


@pytest.fixture
def loop_of(tmp_path, monkeypatch):
    """Every 5 ms, a frame makes a call of one kind and then reads. Each takes 0.5 ms, and the rest is a pause."""

    def run(kind, collections=(), own_times=()):
        calls = [Call(Kind.BOOKKEEPING, MAIN, start, end) for start, end in own_times]
        for start in range(5 * MS, 30 * MS, 5 * MS):
            middle, end = start + MS // 2, start + MS
            work = (0, 0) if kind == Kind.CPU_WORK else (start, middle)
            calls.append(Call(kind, MAIN, start, middle, 0, 8, 0, *work))
            calls.append(Call(Kind.READBACK, MAIN, middle, end, 5, 8, 0, middle, end))
        card = {"type": "gpu", "device": "cuda:0", "device_name": "a card", "queued": True}
        return run_of(tmp_path, calls, collections=collections, records=[card])

    monkeypatch.setattr(sites, "by_key", {})
    sites.define(5, [sites.Place("program.py", 5)])
    return run


@pytest.mark.parametrize(("kind", "device"), [(Kind.LAUNCH, "cuda:0"), (Kind.UPLOAD, "cuda:0"), (Kind.CPU_WORK, "cpu")])
def test_a_loop_that_only_copies_is_on_the_gpu(loop_of, kind, device):
    run = loop_of(kind)
    assert (run.header["device"], run.frames.count) == (device, 5)


def test_a_collection_or_the_timers_own_time_in_a_pause_is_not_in_the_next_frame(loop_of):
    collections = [(12 * MS, 14 * MS), (15 * MS, 15 * MS + MS // 4)]
    frames = loop_of(Kind.LAUNCH, collections, own_times=[(17 * MS, 19 * MS)]).frames.detail
    times = {key: [frame[key] for frame in frames if frame["start_ms"] > 10] for key in ("gc_ms", "logging_ms")}
    assert times == {"gc_ms": pytest.approx([0.25, 0, 0]), "logging_ms": pytest.approx([0, 2, 0])}
    assert [frame["idle_gc_ms"] for frame in frames] == pytest.approx([0, 0, 2, 0, 0])
    assert not any(frame["overhead_ms"] for frame in frames)


def test_a_collection_that_ends_just_before_a_frames_first_call_is_in_it_only_from_its_start(loop_of):
    frames = loop_of(Kind.LAUNCH, [(12 * MS, 15 * MS - MS // 10)]).frames.detail
    (frame,) = (frame for frame in frames if frame["gc_ms"])
    assert frame["gc_ms"] == pytest.approx(14.9 - frame["start_ms"])


def test_a_collection_after_a_programs_last_call_is_not_in_its_frame(tmp_path):
    card = {"type": "gpu", "device": "cuda:0", "queued": True}
    launch = Call(Kind.LAUNCH, MAIN, MS, 2 * MS, work_start=MS, work_end=2 * MS)
    (frame,) = run_of(tmp_path, [launch], collections=[(10 * MS, 20 * MS)], records=[card]).frames.detail
    assert (frame["execute_ms"], frame["gc_ms"]) == (1, 0)
