"""The commands that work on logs: report and compare."""

import glob
from argparse import Namespace
from pathlib import Path

from timing.analysis.compare import compare
from timing.analysis.regression import regressions, unfinished, unlike_frames
from timing.commands import FAILED, require_new_files
from timing.errors import LogError
from timing.log.job import Job, read_jobs
from timing.log.reader import read_log
from timing.log.run import Run
from timing.report import exports, sections
from timing.report.blocks import Block, Note
from timing.report.comparison import describe_comparison
from timing.report.ranks import JobReport
from timing.report.terminal import complain, show, warn


def _logs(path: Path) -> list[Path]:
    logs = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    if not logs:
        raise LogError(f"the folder {path} has no .jsonl logs")
    return logs


def _describe(job: Job) -> list[Block]:
    if job.size > 1:
        return JobReport(job).describe()
    return [*sections.describe(job.runs[0], details=True), *(Note(gap, "warning") for gap in job.gaps)]


def report(options: Namespace) -> int:
    paths = [log for path in options.logs for log in _logs(path)]
    outputs = [path for path in (options.html, options.csv, options.trace) if path]
    require_new_files(outputs, paths)
    jobs = read_jobs(paths)
    logs = [(path, run) for job in jobs for path, run in job.logs.items()]
    require_new_files(outputs, [path for path, _ in logs])
    for job in jobs:
        show([*_describe(job), Note("")])
    for path in outputs:
        path.parent.mkdir(parents=True, exist_ok=True)
    if options.html:
        from timing.report.page import write_page

        write_page(options.html, jobs)
    if options.csv:
        exports.write_csv(options.csv, [(str(path), run) for path, run in logs])
    if options.trace:
        exports.write_trace(options.trace, [run for _, run in logs])
    show(Note(f"Wrote {path}") for path in outputs)
    return 0


Side = dict[Path, Run]


def _runs_to_compare(path: Path) -> tuple[Side, list[str]]:
    """One run for each job, and the faults of the ranks that it stands for.

    A job's ranks keep step, so they are not repeats. The one that executes longest stands for them all.
    """
    runs, faults = {}, []
    for job in read_jobs(_logs(path)):
        chosen = max(job.logs, key=lambda log: job.logs[log].frames.measured.total("execute_ms"))
        runs[chosen] = job.logs[chosen]
        if job.size > 1:
            show([Note(f"{chosen} stands for its job of {job.size} ranks, as the rank that executes longest.")])
        if len(job.logs) < job.size:
            faults.append(f"{chosen} is of a job that lacks logs. {' '.join(job.gaps)}")
        faults += [f"{log} {fault}" for log, run in job.logs.items() if log != chosen and (fault := unfinished(run))]
    return runs, faults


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


def _compare_sides(a: Side, b: Side, limit: float | None) -> list[str]:
    """Print the comparison, and return what fails the limit."""
    before, after = list(a.values()), list(b.values())
    changes = compare(before, after)
    show(describe_comparison(before, after, changes))
    failures, doubts = ([], []) if limit is None else regressions(before, after, changes, limit)
    for doubt in (*doubts, *unlike_frames(before, after)):
        warn(doubt)
    return failures


def compare_logs(options: Namespace) -> int:
    (a_runs, a_faults), (b_runs, b_faults) = _runs_to_compare(options.a), _runs_to_compare(options.b)
    (a, a_children), (b, b_children), limit = _side(a_runs), _side(b_runs), options.fail_above
    runs = a | a_children | b | b_children
    faults = [f"{log} {fault}" for log, run in runs.items() if (fault := unfinished(run))] + a_faults + b_faults
    groups = {"": (a, b)}
    if a_children and b_children:
        groups["Child processes"] = _with_loops(a_children), _with_loops(b_children)
        if not any(run.frames.measured.count for run in (a | b).values()):
            del groups[""]
    elif a_children or b_children:
        warn("only one side has child processes, so theirs are not compared")
    for title, (before, after) in groups.items():
        empty = [log for log, run in (before | after).items() if not run.frames.measured.count]
        if empty and not (faults and limit is not None):
            raise LogError(f"{empty[0]} has no measured frame to compare")
        if not empty:
            show([Note(""), Note(title, "verdict")] if title else [])
            faults += [f"{title}: {fault}" if title else fault for fault in _compare_sides(before, after, limit)]
    for fault in faults:
        (warn if limit is None else complain)(fault)
    return FAILED if faults and limit is not None else 0
