"""The commands that work on logs: report and compare."""

import glob
import sys
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path

from timing.analysis.compare import Comparison, compare
from timing.analysis.regression import regressions, unfinished, unlike_frames
from timing.commands import FAILED
from timing.errors import LogError
from timing.log.job import read_jobs
from timing.log.reader import read_log
from timing.log.run import Run
from timing.outputs import Claims
from timing.report import as_json, exports
from timing.report.blocks import Note
from timing.report.comparison import describe_comparison
from timing.report.jobs import describe_job
from timing.report.terminal import complain, show, warn


def _logs(path: Path) -> list[Path]:
    logs = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    if not logs:
        raise LogError(f"the folder {path} has no .jsonl logs")
    return logs


def report(options: Namespace) -> int:
    paths = [log for path in options.logs for log in _logs(path)]
    kinds = ((options.html, exports.PAGE), (options.csv, exports.CSV), (options.trace, exports.TRACE))
    outputs = [(path, kind) for path, kind in kinds if path]
    with Claims(paths) as claims:
        for path, kind in outputs:
            claims.claim(path, kind)
        jobs = read_jobs(paths)
        logs = [(path, run) for job in jobs for path, run in job.logs.items()]
        if options.json:
            as_json.print_json(as_json.of_report(jobs))
        else:
            for job in jobs:
                show([*describe_job(job), Note("")])
        if options.html:
            from timing.report.page import write_page  # Matplotlib is slow to import

            write_page(options.html, jobs)
        if options.csv:
            exports.write_csv(options.csv, [(str(path), run) for path, run in logs])
        if options.trace:
            exports.write_trace(options.trace, [run for _, run in logs])
    show([Note(f"Wrote {path}") for path, _ in outputs], sys.stderr if options.json else sys.stdout)
    return 0


Side = dict[Path, Run]


@dataclass
class _Results:
    """What `compare` has found."""

    notes: list[str] = field(default_factory=list)
    programs: Comparison | None = None
    children: Comparison | None = None
    doubts: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """What fails a limit, if one is set."""


def _runs_to_compare(path: Path, results: _Results) -> Side:
    """One run for each job.

    A job's ranks keep step, so they are not repeats. The one that executes longest stands for them all.
    """
    runs, faults = {}, results.faults
    for job in read_jobs(_logs(path)):
        chosen = max(job.logs, key=lambda log: job.logs[log].frames.measured.total("execute_ms"))
        runs[chosen] = job.logs[chosen]
        if job.size > 1:
            results.notes.append(f"{chosen} stands for its job of {job.size} ranks, as the rank that executes longest.")
        if len(job.logs) < job.size:
            faults.append(f"{chosen} is of a job that lacks logs. {' '.join(job.gaps)}")
        faults += [f"{log} {fault}" for log, run in job.logs.items() if log != chosen and (fault := unfinished(run))]
    return runs


def _side(runs: Side) -> tuple[Side, Side]:
    """The runs of programs, and those of their child processes. Children of earlier runs are left out."""
    parents = {log: run for log, run in runs.items() if "child_of" not in run.header} or runs
    children = {}
    for log, parent in parents.items():
        if "process" not in parent.header:  # only `timing run` has children
            continue
        for sibling in sorted(log.parent.glob(f"{glob.escape(log.stem)}.[0-9]*{glob.escape(log.suffix)}")):
            run = runs.get(sibling) or read_log(sibling)
            if run.header.get("child_of") == parent.header["process"]:
                children[sibling] = run
    return parents, children


def _with_loops(side: Side) -> Side:
    """Without the processes that only set up or waited, unless all did."""
    return {log: run for log, run in side.items() if run.frames.measured.count and not run.has_no_loop} or side


def _compare_sides(a: Side, b: Side, limit: float | None, results: _Results, label: str = "") -> Comparison | None:
    """None if a run has nothing to compare, and the limit has been failed for that already."""
    if empty := [log for log, run in (a | b).items() if not run.frames.measured.count]:
        if results.faults and limit is not None:
            return None
        raise LogError(f"{empty[0]} has no measured frame to compare")
    before, after = list(a.values()), list(b.values())
    changes = compare(before, after)
    failures, doubts = ([], []) if limit is None else regressions(before, after, changes, limit)
    results.doubts += [*doubts, *unlike_frames(before, after)]
    results.faults += [label + failure for failure in failures]
    return Comparison(before, after, changes)


def _compare(options: Namespace) -> _Results:
    results, limit = _Results(), options.fail_above
    a, a_children = _side(_runs_to_compare(options.a, results))
    b, b_children = _side(_runs_to_compare(options.b, results))
    runs = a | a_children | b | b_children
    results.faults[:0] = [f"{log} {fault}" for log, run in runs.items() if (fault := unfinished(run))]
    both_have_children = bool(a_children and b_children)
    if not both_have_children and (a_children or b_children):
        results.doubts.append("only one side has child processes, so theirs are not compared")
    if not both_have_children or any(run.frames.measured.count for run in (a | b).values()):
        results.programs = _compare_sides(a, b, limit, results)
    if both_have_children:
        a_children, b_children = _with_loops(a_children), _with_loops(b_children)
        results.children = _compare_sides(a_children, b_children, limit, results, "Child processes: ")
    return results


def _print_tables(results: _Results) -> None:
    show(Note(text) for text in results.notes)
    if results.programs:
        show(describe_comparison(results.programs))
    if results.children:
        show([Note(""), Note("Child processes", "verdict"), *describe_comparison(results.children)])


def compare_logs(options: Namespace) -> int:
    results = _compare(options)
    failures = [] if options.fail_above is None else results.faults
    doubts = results.doubts + (results.faults if options.fail_above is None else [])
    if options.json:
        compared = as_json.of_comparison(results.programs or Comparison([], [], []))
        children = results.children and as_json.of_comparison(results.children)
        remarks = {"notes": results.notes, "warnings": doubts, "failures": failures}
        as_json.print_json({**compared, "children": children, **remarks})
    else:
        _print_tables(results)
    for doubt in doubts:
        warn(doubt)
    for failure in failures:
        complain(failure)
    return FAILED if failures else 0
