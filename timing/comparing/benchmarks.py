"""Compares results of `timing.bench`, by taking each sample for a frame."""

from collections.abc import Iterator, Sequence

from timing.analysis.compare import Change, Comparison, change_in
from timing.analysis.regression import regressions
from timing.benchmark.result import Benchmark
from timing.comparing.result import Compared
from timing.log.run import Run
from timing.log.table import REQUIRED


def _as_run(benchmark: Benchmark) -> Run:
    on_gpu = benchmark.device != "CPU"
    parameters = {"L2 flushed": benchmark.flushed, "synchronizes": benchmark.synchronizes}
    run = Run({"device_name": benchmark.device, "queued": on_gpu, "parameters": parameters})
    for index, sample in enumerate(benchmark.samples):
        run.frames.measured.add(dict.fromkeys(REQUIRED, 0) | sample | {"frame": index})
    return run


def _doubts(
    before: Sequence[Benchmark], after: Sequence[Benchmark], changes: list[Change], limit: float | None
) -> Iterator[str]:
    if len({benchmark.device for benchmark in (*before, *after)}) > 1:
        yield "the two sides ran on different devices"
    if any(it.synchronizes for it in after) and not any(it.synchronizes for it in before):
        yield "the call now waits for the GPU, and did not before"
    for change in changes:
        growth = change.ratio - 1 if change.ratio else 0.0
        if change.phase == "submit" and change.verdict == "slower" and limit is not None and growth > limit:
            yield f"submit is {growth:.1%} slower, which fails no limit, since the host's speed varies too much"


def compare_benchmarks(before: Sequence[Benchmark], after: Sequence[Benchmark], limit: float | None) -> Compared:
    a, b = ([_as_run(benchmark) for benchmark in side] for side in (before, after))
    changes = [change for phase in ("execute", "submit") if (change := change_in(phase, a, b))]
    failures, doubts = ([], []) if limit is None else regressions(a, b, changes, limit)
    warnings = [*doubts, *_doubts(before, after, changes, limit)]
    return Compared(warnings, failures, _programs=Comparison(a, b, changes, unit="call"))
