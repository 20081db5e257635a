"""What a report says about a run, in order."""

from collections.abc import Iterator
from statistics import median

from timing.analysis.doubts import doubts
from timing.analysis.lines import has_unmarked_waits
from timing.analysis.pauses import counted_aside_ms
from timing.analysis.saturation import diagnose
from timing.analysis.summary import ROUNDING_MS, Phase, Summary, summarize
from timing.log.run import Run
from timing.report import details as tables
from timing.report.blocks import Block, Note, Table
from timing.support.units import counted, duration, number, rate, size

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
        if (outside := outside - counted_aside_ms(run)) > ROUNDING_MS:
            startup.append(f"work outside frames {duration(outside)}")
            if 0.1 * outside < compiling <= outside:
                startup[-1] += f" ({duration(compiling)} of it compiling)"
    if startup:
        yield Note(f"Not in the statistics: {', '.join(startup)}.")
    if found := run.header.get("frames_found"):
        yield Note(str(found))
    elif run.frames is run.asides:
        yield Note("The program marks no frames, so each of its scopes or stretches counts as one.")
    if run.parameters.get("layout") == "lean":
        yield Note("Only the solver's lean layout fits. It is much slower once the particles are packed.")


def _row(name: str, phase: Phase, share: str | None = None) -> list[str]:
    times = map(number, (phase.median_ms, phase.p95_ms, phase.p99_ms, phase.max_ms))
    return [name, *times, f"{phase.share:.1%}" if share is None else share]


def _phase_rows(run: Run, summary: Summary) -> Iterator[list[str]]:
    parts = {
        "communicate": [("└ waiting for ranks", summary.rank_wait)],
        "other": [("└ allocating", summary.allocating), ("└ cost of timing", summary.overhead)],
    }
    for name, phase in summary.phases.items():
        is_unseen = name == "execute" and summary.unseen_frames >= summary.frames
        yield [name, *["unseen"] * 5] if is_unseen else _row(name, phase)
        yield from (_row(label, part) for label, part in parts.get(name, ()) if part)
    if summary.between_frames:
        yield _row("between frames", summary.between_frames, "paced" if run.is_paced else None)
    if summary.logging:
        yield _row("logging the frames", summary.logging)
    if summary.drain_ms:
        yield ["final drain", "", "", "", "", f"{summary.drain_ms / run.length_ms:.1%}"]


def _phases(run: Run, summary: Summary) -> Table:
    total = run.frames.measured.total
    footnotes = ["wall is the whole frame. With the rows below it, it makes up the run."]
    if run.queued:
        footnotes.append("execute is on the device's clock; it overlaps the other phases.")
    if summary.unseen_frames >= summary.frames and (seen := summary.phases["execute"].median_ms):
        footnotes.append(f"The work that was seen took {duration(seen)} a frame.")
    for phase in ("readback", "upload"):
        if total(f"overlapped_{phase}_ms") > 0.01 * total("wall_ms"):
            footnotes.append(f"{phase} includes copies that ran while the host went on.")
    if (overlapped := total("overlapped_communicate_ms")) > 0.01 * run.length_ms:
        hidden = total("hidden_communicate_ms")
        behind, ahead = (f"{ms / total('communicate_ms'):.0%}" for ms in (hidden, max(0.0, overlapped - hidden)))
        footnotes.append(f"Of communicate, {behind} ran behind the device's work, and {ahead} while the host went on.")
    if total("idle_wait_ms") > 0.05 * run.length_ms:
        share = min(1.0, total("idle_wait_ms") / (total("idle_ms") or 1.0))
        footnotes.append(f"For {share:.0%} of the time between frames, the host was waiting for the device.")
    if summary.sampled:
        footnotes.append("Percentiles are from an even sample of the frames; maxima and shares are exact.")
    title = tables.labelled(run, f"{counted(summary.frames, 'frame')}, ms a frame")
    return Table(
        title, ["phase", "median", "p95", "p99", "max", "share"], list(_phase_rows(run, summary)), footnotes=footnotes
    )


def _figures(run: Run, summary: Summary) -> Iterator[Block]:
    if run.queued and (drain := run.last("drain")):
        frames = counted(drain.get("frames", 0), "frame")
        yield Note(f"Final drain: the device ran on for {duration(summary.drain_ms)}, with {frames} still to finish.")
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
    if summary.upload_gb_per_s:
        each = size(summary.upload_bytes / summary.frames)
        yield Note(f"Upload: {each} a frame, at {number(summary.upload_gb_per_s)} GB/s.")
    if peak := run.last("summary").get("peak_memory_bytes"):
        yield Note(f"{peak_memory(peak, run.header.get('device'))}.")


def peak_memory(nbytes: int, device: str | None) -> str:
    return f"Peak {'memory of the process' if device == 'cpu' else 'device memory'}: {size(nbytes)}"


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
    if details or has_unmarked_waits(run):
        blocks += tables.wait_table(run)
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
