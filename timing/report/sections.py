"""What a report says about a run, in order."""

from collections.abc import Iterator

from timing.analysis.saturation import diagnose
from timing.analysis.summary import Summary, named_scopes, summarize
from timing.log.run import DETAILED_FRAMES, Run
from timing.report.blocks import Block, Note, Table
from timing.units import counted, duration, number, rate, size


def _optional(ms: float | None) -> str:
    return "" if ms is None else number(ms)


def _detail_limit(run: Run) -> list[str]:
    return [f"From the first {DETAILED_FRAMES:,} frames."] if run.frames.count > DETAILED_FRAMES else []


def _label(run: Run, title: str) -> str:
    return f"{title} (emulated)" if run.emulated else title


def _preamble(run: Run, summary: Summary) -> Iterator[Block]:
    startup = [f"{record['name']} {duration(record['host_ms'])}" for record in run.records("startup")]
    if summary.warmup_frames:
        startup.append(f"{counted(summary.warmup_frames, 'warm-up frame')} {duration(summary.warmup_ms)}")
    if run.asides.count and run.frames is not run.asides:
        outside = run.asides.measured.total("wall_ms") + run.asides.warmup.total("wall_ms")
        startup.append(f"scopes outside frames {duration(outside)}")
    if startup:
        yield Note(f"Not in the statistics: {', '.join(startup)}.")


def _phases(run: Run, summary: Summary) -> Table:
    rows = [
        [name, *map(number, (p.median_ms, p.p95_ms, p.p99_ms, p.max_ms)), f"{p.share:.1%}"]
        for name, p in summary.phases.items()
    ]
    footnotes = ["execute is on the device's clock; it overlaps the other phases."] if run.queued else []
    if summary.sampled:
        footnotes.append("Percentiles are from an even sample of the frames; maxima and shares are exact.")
    title = _label(run, f"{counted(summary.frames, 'frame')}, ms a frame")
    return Table(title, ["phase", "median", "p95", "p99", "max", "share"], rows, footnotes=footnotes)


def _figures(run: Run, summary: Summary) -> Iterator[Block]:
    if run.mode == "async" and run.queued and (drain := run.last("drain")):
        frames = counted(drain.get("frames", 0), "frame")
        yield Note(f"Final drain: {duration(summary.drain_ms)}, for {frames} still in flight.")
    if summary.particle_steps_per_s:
        alone = summary.device_particle_steps_per_s
        yield Note(
            f"Throughput: {rate(summary.particle_steps_per_s)} particle-steps/s"
            + (f" ({rate(alone)} counting execute alone)." if alone else ".")
        )
    if summary.readback_gb_per_s:
        each = size(summary.readback_bytes / summary.frames)
        yield Note(f"Readback: {each} a frame, at {number(summary.readback_gb_per_s)} GB/s.")
    if peak := run.last("summary").get("peak_memory_bytes"):
        whose = " (the whole process)" if run.header.get("device") == "cpu" else ""
        yield Note(f"Peak device memory: {size(peak)}{whose}.")


def _scopes(run: Run) -> Table:
    scopes = named_scopes(run)
    rows = [[s.name, s.phase, f"{s.calls:,}", number(s.host_ms), _optional(s.execute_ms)] for s in scopes]
    columns = ["scope", "phase", "calls", "host", "execute"]
    return Table(_label(run, "Scopes, median ms a call"), columns, rows, 2, _detail_limit(run))


def conclusions(run: Run, summary: Summary) -> list[Block]:
    notes: list[Block] = [Note(finding.text, "finding") for finding in diagnose(run)]
    notes += [Note(gap, "warning") for gap in run.gaps]
    ending = run.last("summary")
    if ending.get("status") == "interrupted":
        notes.append(
            Note("The run was interrupted; these figures cover the frames that finished.", "warning")
        )
    elif ending.get("status") == "failed":
        notes.append(Note("The run failed; these figures cover the frames before that.", "warning"))
    return [*notes, Note(summary.verdict, "verdict")]


def measurements(run: Run, summary: Summary, details: bool) -> list[Block]:
    blocks = list(_preamble(run, summary))
    if summary.phases:
        blocks.append(_phases(run, summary))
        if details:
            blocks.append(_scopes(run))
    return [*blocks, *_figures(run, summary)]


def describe(run: Run, details: bool = False) -> list[Block]:
    """The whole report, ending with the verdict."""
    summary = summarize(run)
    return [Note(run.title, "verdict"), *measurements(run, summary, details), *conclusions(run, summary)]
