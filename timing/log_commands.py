"""The commands that work on logs: report and compare."""

from argparse import Namespace
from pathlib import Path

from timing.analysis.compare import compare
from timing.analysis.regression import regressions, unfinished
from timing.commands import FAILED, require_new_files
from timing.errors import LogError
from timing.log.reader import read_log
from timing.log.run import Run
from timing.report import exports, sections
from timing.report.blocks import Note
from timing.report.comparison import describe_comparison
from timing.report.terminal import complain, show, warn


def _logs(path: Path) -> list[Path]:
    logs = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    if not logs:
        raise LogError(f"the folder {path} has no .jsonl logs")
    return logs


def report(options: Namespace) -> int:
    paths = [log for path in options.logs for log in _logs(path)]
    outputs = [path for path in (options.html, options.csv, options.trace) if path]
    require_new_files(outputs, paths)
    runs = [read_log(path) for path in paths]
    for run in runs:
        show([*sections.describe(run, details=True), Note("")])
    for path in outputs:
        path.parent.mkdir(parents=True, exist_ok=True)
    if options.html:
        from timing.report.page import write_page

        write_page(options.html, runs)
    if options.csv:
        exports.write_csv(options.csv, [(str(path), run) for path, run in zip(paths, runs, strict=True)])
    if options.trace:
        exports.write_trace(options.trace, runs)
    show(Note(f"Wrote {path}") for path in outputs)
    return 0


def _repeats(path: Path) -> dict[Path, Run]:
    """A side's runs. In a folder, the logs of child processes are not repeats of their parents."""
    runs = {log: read_log(log) for log in _logs(path)}
    parents = {log: run for log, run in runs.items() if "child_of" not in run.header}
    return parents if any(run.frames.measured.count for run in parents.values()) else runs


def compare_logs(options: Namespace) -> int:
    sides, limit = [_repeats(options.a), _repeats(options.b)], options.fail_above
    faults = [f"{log} {fault}" for side in sides for log, run in side.items() if (fault := unfinished(run))]
    empty = [log for side in sides for log, run in side.items() if not run.frames.measured.count]
    if empty and not (faults and limit is not None):
        raise LogError(f"{empty[0]} has no measured frame to compare")
    if not empty:
        before, after = (list(side.values()) for side in sides)
        changes = compare(before, after)
        show(describe_comparison(before, after, changes))
        if limit is not None:
            failures, doubts = regressions(before, after, changes, limit)
            faults += failures
            for doubt in doubts:
                warn(doubt)
    for fault in faults:
        (warn if limit is None else complain)(fault)
    return FAILED if faults and limit is not None else 0
