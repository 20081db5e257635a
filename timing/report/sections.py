"""What a report says about a run, in order."""

from collections.abc import Iterator
from statistics import median

from timing.analysis.doubts import doubts
from timing.analysis.saturation import diagnose
from timing.analysis.summary import Summary, summarize
from timing.log.run import Run
from timing.report import details as tables
from timing.report.blocks import Block, Note, Table
from timing.units import counted, duration, number, rate, size

_OVERHEAD = "└ the timer"
_RANK_WAIT = "└ waiting for ranks"
_ENDINGS = {
    "interrupted": "The run was interrupted; these figures cover the frames that finished.",
    "failed": "The run failed; these figures cover the frames before that.",
}


def preamble(run: Run, summary: Summary) -> Iterator[Block]:
    startup = [f"{record['name']} {duration(record['host_ms'])}" for record in run.records("startup")]
    if summary.warmup_frames:
        startup.append(f"{counted(summary.warmup_frames, 'warm-up frame')} {duration(summary.warmup_ms)}")
    if run.asides.count and run.frames is not run.asides:
        outside, compiling = (run.asides.measured.total(key) for key in ("wall_ms", "compile_ms"))
        startup.append(f"work outside frames {duration(outside)}")
        if compiling > 0.1 * outside:
            startup[-1] += f" ({duration(compiling)} of it compiling)"
    if startup:
        yield Note(f"Not in the statistics: {', '.join(startup)}.")
    if found := run.header.get("frames_found"):
        yield Note(str(found))
    elif run.frames is run.asides:
        yield Note("The program marks no frames, so each of its scopes or stretches counts as one.")
    if run.parameters.get("layout") == "lean":
        yield Note("Only the solver's lean layout fits. It is much slower once the particles are packed.")


def _phases(run: Run, summary: Summary) -> Table:
    phases = list(summary.phases.items())
    if summary.rank_wait:
        phases.insert(list(summary.phases).index("communicate") + 1, (_RANK_WAIT, summary.rank_wait))
    if summary.overhead:
        phases.insert(-1, (_OVERHEAD, summary.overhead))
    rows = [[name, *map(number, (p.median_ms, p.p95_ms, p.p99_ms, p.max_ms)), f"{p.share:.1%}"] for name, p in phases]
    footnotes = ["execute is on the device's clock; it overlaps the other phases."] if run.queued else []
    if run.frames.measured.total("overlapped_readback_ms") > 0.01 * run.frames.measured.total("wall_ms"):
        footnotes.append("readback includes copies that ran while the host went on.")
    if summary.sampled:
        footnotes.append("Percentiles are from an even sample of the frames; maxima and shares are exact.")
    title = tables.labelled(run, f"{counted(summary.frames, 'frame')}, ms a frame")
    return Table(title, ["phase", "median", "p95", "p99", "max", "share"], rows, footnotes=footnotes)


def _figures(run: Run, summary: Summary) -> Iterator[Block]:
    if run.mode == "async" and run.queued and (drain := run.last("drain")):
        frames = counted(drain.get("frames", 0), "frame")
        yield Note(f"Final drain: {duration(summary.drain_ms)}, for {frames} still in flight.")
    if summary.particle_steps_per_s:
        alone = summary.device_particle_steps_per_s
        yield Note(
            f"Throughput: {rate(summary.particle_steps_per_s)} particle-steps/s"
            + (", for all ranks together" if run.ranks > 1 else "")
            + (f" ({rate(alone)} counting execute alone)." if alone else ".")
        )
    if summary.readback_gb_per_s:
        each = size(summary.readback_bytes / summary.frames)
        yield Note(f"Readback: {each} a frame, at {number(summary.readback_gb_per_s)} GB/s.")
    if peak := run.last("summary").get("peak_memory_bytes"):
        whose = " (the whole process)" if run.header.get("device") == "cpu" else ""
        yield Note(f"Peak device memory: {size(peak)}{whose}.")


def conclusions(run: Run, summary: Summary) -> list[Block]:
    """The findings, the doubts, and last the verdict."""
    if probed := run.records("idle"):
        first, last = (median(r["host_ms"]) + median(r["device_ms"]) for r in (probed[0], probed[-1]))
        pause = duration(probed[-1]["pause_s"] * 1e3)
        return [
            Note(
                f"A small kernel takes {duration(first)} back to back, and {duration(last)} after a pause of {pause}.",
                "verdict",
            )
        ]
    findings = diagnose(run)
    warnings = [*doubts(run, any(finding.cause == "device work grew" for finding in findings)), *run.gaps]
    if ending := _ENDINGS.get(run.last("summary").get("status", "")):
        warnings.append(ending)
    notes = [*(Note(finding.text, "finding") for finding in findings), *(Note(text, "warning") for text in warnings)]
    return [*notes, Note(summary.verdict, "verdict")]


def run_tables(run: Run, summary: Summary, details: bool) -> list[Block]:
    blocks: list[Block] = [_phases(run, summary), *tables.spike_table(run)] if summary.phases else []
    if not details and "graph_scopes" in (run.frames.last or {}):
        blocks += tables.scope_table(run)  # the phases do not show the parts of a graph
    if details:
        for table in (tables.scope_table, tables.kernel_tables, tables.critical_path_table, tables.conditions_note):
            blocks += table(run)
    return blocks


def measurements(run: Run, summary: Summary, details: bool) -> list[Block]:
    blocks = list(preamble(run, summary))
    if run.records("idle"):
        return [*blocks, *tables.idle_table(run), *tables.conditions_note(run)]
    return [*blocks, *run_tables(run, summary, details), *_figures(run, summary)]


def describe(run: Run, details: bool = False) -> list[Block]:
    """The whole report, ending with the verdict."""
    summary = summarize(run)
    return [Note(run.title, "verdict"), *measurements(run, summary, details), *conclusions(run, summary)]
