"""The commands that work on logs: report and compare."""

import sys
from argparse import Namespace

from timing.analysis.compare import Comparison
from timing.cli.parser import FAILED
from timing.comparing import compare, logs_in
from timing.comparing.result import Compared
from timing.log.job import read_jobs
from timing.report import as_json, exports
from timing.report.blocks import Note
from timing.report.ranks import describe_job
from timing.report.terminal import complain, show, warn
from timing.support.claims import Claims
from timing.support.holds import written_as


def report(options: Namespace) -> int:
    paths = [log for path in options.logs for log in logs_in(path)]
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
    show([Note(f"Wrote {written_as(path)}") for path, _ in outputs], sys.stderr if options.json else sys.stdout)
    return 0


def _print_as_json(result: Compared) -> None:
    compared = as_json.of_comparison(result._programs or Comparison([], [], []))
    children = result._children and as_json.of_comparison(result._children)
    remarks = {"notes": result._notes, "warnings": result.warnings, "failures": result.failures}
    as_json.print_json({**compared, "children": children, **remarks})


def compare_logs(options: Namespace) -> int:
    with Claims([*logs_in(options.a), *logs_in(options.b)]) as claims:
        if options.html:
            claims.claim(options.html, exports.PAGE)
        result = compare(options.a, options.b, fail_above=options.fail_above)
        if options.json:
            _print_as_json(result)
        else:
            show(result._tables())
        if options.html:
            from timing.report.page import write_comparison  # Matplotlib is slow to import.

            title = f"B, {options.b}, against A, {options.a}"
            write_comparison(
                options.html, title, result._programs or result._children, result._remarks(), result._tables()
            )
            show([Note(f"Wrote {written_as(options.html)}")], sys.stderr if options.json else sys.stdout)
    for doubt in result.warnings:
        warn(doubt)
    for failure in result.failures:
        complain(failure)
    return FAILED if result.failures else 0
