"""Fixtures for programs that run in this process on a real GPU, with work of a known length."""

import gc
from types import SimpleNamespace

import pytest
import warp as wp
from card import card_lock
from loads import busy, cupy_busy, torch_busy
from virtual import records

import timing
from timing.analysis.critical_path import critical_path
from timing.analysis.saturation import diagnose
from timing.log.reader import read_log
from timing.report.sections import describe
from timing.sources import libraries


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(autouse=True)
def card_to_itself(request):
    for library in {"torch", "cupy"} & set(request.fixturenames):
        request.getfixturevalue(library)  # importing takes seconds, which need not keep other tests waiting
    with card_lock(exclusive=True), wp.ScopedDevice("cuda"):
        busy()
        if "torch" in request.fixturenames:
            torch_busy(0)
        if "cupy" in request.fixturenames:
            cupy_busy(0)
        wp.synchronize()
        yield
        wp.synchronize()


@pytest.fixture
def without_cupti(request, monkeypatch):
    """Libraries that only other tests have loaded do not count as the program's."""
    monkeypatch.setenv("TIMING_CUPTI", "0")
    if not {"torch", "cupy"} & set(request.fixturenames):
        monkeypatch.setattr(
            libraries, "sys", SimpleNamespace(modules={"warp._src.context": libraries.warp_internals()})
        )


@pytest.fixture
def measure(tmp_path):
    """Runs `work(frame)` in a submit scope in each frame, or `body(recorder, frame)` in the frame itself."""

    def run(work=None, frames=12, body=None, **options):
        log = tmp_path / "run.jsonl"
        gc.collect()  # with PyTorch loaded, a full collection would outlast all the frames together
        with timing.Recorder(log, output="none", **options) as recorder:
            for frame in range(frames):
                with recorder.frame():
                    if body:
                        body(recorder, frame)
                    else:
                        with recorder.submit():
                            work(frame)
        run = read_log(log)
        summary = recorder.summary
        print(summary["verdict"], summary["phases"])  # shown if the test fails
        return SimpleNamespace(
            **{name: phase["median_ms"] for name, phase in summary["phases"].items()},
            summary=summary,
            bound=summary["bound"],
            frames=records(log),
            table=run.frames.measured,
            causes=[finding.cause for finding in diagnose(run)],
            path=critical_path(run).steps,
            text=str(describe(run, details=True)),
            kernels=run.last("kernels"),
        )

    return run
