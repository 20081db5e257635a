"""Compares the logs of two sets of runs, with their ranks and their child processes."""

import glob
from pathlib import Path

from timing.analysis.compare import Comparison, compare
from timing.analysis.regression import regressions, unfinished, unlike_frames
from timing.comparing.result import Compared
from timing.log.job import Job
from timing.log.reader import read_log
from timing.log.run import Run
from timing.support.errors import LogError

Side = list[tuple[Path, Run]]


def _runs_to_compare(jobs: list[Job], result: Compared) -> Side:
    """One run for each job.

    A job's ranks keep step, so they are not repeats. The one that executes longest stands for them all.
    """
    runs = []
    for job in jobs:
        chosen = max(job.logs, key=lambda log: job.logs[log].frames.measured.total("execute_ms"))
        runs.append((chosen, job.logs[chosen]))
        if job.size > 1:
            result._notes.append(f"{chosen} stands for its job of {job.size} ranks, as the rank that executes longest.")
        if len(job.logs) < job.size:
            result.failures.append(f"{chosen} is of a job that lacks logs. {' '.join(job.gaps)}")
        others = ((log, run) for log, run in job.logs.items() if log != chosen)
        result.failures += [f"{log} {fault}" for log, run in others if (fault := unfinished(run))]
    return runs


def _parents_and_children(runs: Side) -> tuple[Side, Side]:
    """The runs of programs, and those of their child processes. Children of earlier runs are left out."""
    parents = [(log, run) for log, run in runs if "child_of" not in run.header] or runs
    children = []
    for log, parent in parents:
        if "process" not in parent.header:  # Only `timing run` has children.
            continue
        for sibling in sorted(log.parent.glob(f"{glob.escape(log.stem)}.[0-9]*{glob.escape(log.suffix)}")):
            run = dict(runs).get(sibling) or read_log(sibling)
            if run.header.get("child_of") == parent.header["process"]:
                run.parents_log = log
                children.append((sibling, run))
    return parents, children


def _with_loops(side: Side) -> Side:
    """Drop the processes that only set up or waited, unless all did."""
    return [(log, run) for log, run in side if run.frames.measured.count and not run.has_no_loop] or side


def _compare_sides(a: Side, b: Side, limit: float | None, result: Compared, label: str = "") -> Comparison | None:
    """Compare two sides. Return None if a run has nothing to compare, and has failed the limit for that already."""
    if empty := [log for log, run in a + b if not run.frames.measured.count]:
        if result.failures and limit is not None:
            return None
        raise LogError(f"{empty[0]} has no measured frame to compare")
    before, after = ([run for _, run in side] for side in (a, b))
    changes = compare(before, after)
    failures, doubts = ([], []) if limit is None else regressions(before, after, changes, limit)
    result.warnings += [*doubts, *unlike_frames(before, after)]
    result.failures += [label + failure for failure in failures]
    return Comparison(before, after, changes)


def compare_logs(before: list[Job], after: list[Job], limit: float | None) -> Compared:
    result = Compared()
    a, a_children = _parents_and_children(_runs_to_compare(before, result))
    b, b_children = _parents_and_children(_runs_to_compare(after, result))
    runs = dict(a + a_children + b + b_children)
    result.failures[:0] = [f"{log} {fault}" for log, run in runs.items() if (fault := unfinished(run))]
    both_have_children = bool(a_children and b_children)
    if not both_have_children and (a_children or b_children):
        result.warnings.append("only one side has child processes, so theirs are not compared")
    if not both_have_children or any(run.frames.measured.count for _, run in a + b):
        result._programs = _compare_sides(a, b, limit, result)
    if both_have_children:
        sides = _with_loops(a_children), _with_loops(b_children)
        result._children = _compare_sides(*sides, limit, result, "Child processes: ")
    if limit is None:
        result.warnings, result.failures = result.warnings + result.failures, []
    return result
