"""The report of a run, on one rank or several."""

from timing.log.job import Job
from timing.report import sections
from timing.report.blocks import Block, Note
from timing.report.ranks import JobReport


def describe_job(job: Job) -> list[Block]:
    if job.size > 1:
        return JobReport(job).describe()
    return [*sections.describe(job.runs[0], details=True), *(Note(gap, "warning") for gap in job.gaps)]
