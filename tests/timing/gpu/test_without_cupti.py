"""What is still timed, and what is said, when CUPTI is missing."""

import numpy as np
import pytest
import warp as wp
from loads import busy, cupy_busy, near, torch_busy

pytestmark = pytest.mark.gpu(shared=False)


@pytest.mark.parametrize("streams", ["busy", "idle"])
def test_a_given_foreign_stream_is_timed_without_cupti(measure, without_cupti, torch, cupy, streams):
    theirs, cupys = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    loads = [("torch", theirs, torch.cuda.stream(theirs), torch_busy, 3), ("cupy", cupys, cupys, cupy_busy, 4)]

    def body(recorder, frame):
        for name, stream, on_stream, work, ms in loads:
            if streams == "busy":
                with on_stream:
                    work(2)
            with recorder.submit(name, stream=stream), on_stream:
                work(ms)

    run = measure(body=body)
    if streams == "busy":
        assert run.execute == near(7)
    else:  # An idle stream waits for the host between the events, however slow that is, and `unsure_ms` must say so.
        sure_ms = run.table["execute_ms"] - run.table["unsure_ms"]
        assert np.median(sure_ms) == near(7) and np.median(sure_ms) < 7.03 and run.execute > 6.97
    assert "could not see the launches and waits of libraries other than Warp" in run.text


def test_without_cupti_a_foreign_wait_gets_no_false_verdict(measure, without_cupti, torch):
    side = torch.cuda.Stream()

    def work(_):
        with torch.cuda.stream(side):
            torch_busy(10)
        side.synchronize()

    run = measure(work)
    assert (run.bound, run.causes) == ("unknown", [])
    assert "TIMING_CUPTI is 0" in run.summary["verdict"]


@pytest.mark.parametrize("source", ["CUPTI", "nothing"])
def test_the_clocks_work_on_an_unknown_warp(measure, request, monkeypatch, source):
    if source == "nothing":
        request.getfixturevalue("without_cupti")
    monkeypatch.setattr(wp, "__version__", "3.0.0")
    run = measure(lambda _: busy(2))
    assert run.bound == "device"
    for frame in run.frames[2:]:  # Events also hold the launch's latency, which must be owned up to.
        assert frame["execute_ms"] - frame["unsure_ms"] - 0.01 < 2 < frame["execute_ms"] < 2.3
    assert ("does not know Warp 3.0.0" in run.text) == (source == "nothing")
