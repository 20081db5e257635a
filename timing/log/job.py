"""Reads the logs of a job's ranks together."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from timing.log.ranks import rank_log
from timing.log.reader import read_log
from timing.log.run import Run
from timing.support.errors import LogError
from timing.support.units import named_ranks

_RANK_NAME = re.compile(r"(?P<stem>.*)\.rank[1-9][0-9]*(?P<suffix>\.[^.]*)?")
_Logs = dict[Path, Run | LogError]


@dataclass
class Job:
    """One run of a program, on one rank or several."""

    logs: dict[Path, Run]
    """Each rank's run by the path of its log, in rank order."""
    gaps: list[str] = field(default_factory=list)
    """The logs that are missing, stale or unreadable, in words."""

    @property
    def runs(self) -> list[Run]:
        return list(self.logs.values())

    @property
    def size(self) -> int:
        return self.runs[0].ranks


def _first_log(path: Path) -> Path:
    """Return rank 0's log if the path names another rank's, and otherwise the path itself."""
    match = _RANK_NAME.fullmatch(path.name)
    return path.with_name(match["stem"] + (match["suffix"] or "")) if match and match["stem"] else path


def _read_once(path: Path, known: _Logs) -> Run | LogError:
    if (key := path.resolve()) not in known:
        try:
            known[key] = read_log(path)
        except LogError as error:
            known[key] = error
    return known[key]


def _complete(job: Job, logs: _Logs) -> None:
    """Add the logs that lie beside the given ones, and say which ranks have none."""
    path, known = next(iter(job.logs.items()))
    first = path if known.rank == 0 else _first_log(path)
    present = {run.rank for run in job.runs}
    missing, stale = [], []
    for rank in range(job.size):
        if rank in present:
            continue
        sibling = rank_log(first, rank)
        if not sibling.is_file() or sibling in job.logs:
            missing.append(rank)
        elif isinstance(run := _read_once(sibling, logs), LogError):
            job.gaps.append(f"The log of rank {rank} is left out: {run}")
        elif (run.header.get("job"), run.rank) != (known.header.get("job"), rank):
            stale.append(rank)
        else:
            job.logs[sibling] = run
    if missing:
        job.gaps.append(
            f"There is no log of {named_ranks(missing)} beside {path}. Copy it there, if another host has it."
        )
    if stale:
        job.gaps.append(f"Left out, as written by another run: the log of {named_ranks(stale)}.")
    job.logs = dict(sorted(job.logs.items(), key=lambda item: item[1].rank))


def _family(path: Path) -> Path:
    """Return a key that the logs of one job's ranks share, whichever run wrote them."""
    return _first_log(path).resolve()


def _note_leftovers(job: Job, unused: dict[Path, Run]) -> None:
    """Note the logs that an earlier run of more ranks left, and that this run did not replace."""
    family = _family(next(iter(job.logs)))
    if beyond := [run.rank for path, run in unused.items() if _family(path) == family and run.rank >= job.size]:
        job.gaps.append(f"Left out, as left over from an earlier run: the log of {named_ranks(beyond)}.")


def read_jobs(paths: Iterable[Path]) -> list[Job]:
    """The runs that these logs belong to. Any one rank's log brings in the others."""
    logs: _Logs = {}
    given = [(path, _read_once(path, logs)) for path in paths]
    readable = {path: run for path, run in given if isinstance(run, Run)}
    families = {_family(path) for path, run in readable.items() if run.ranks > 1}
    leaders = {path.resolve(): run for path, run in readable.items() if run.rank == 0}
    jobs: list[Job] = []
    by_id: dict[str, Job] = {}
    unused: dict[Path, Run] = {}
    for path, run in given:
        if isinstance(run, LogError):
            if _family(path) not in families:  # otherwise its job says that it is unreadable
                raise run
            continue
        job_id = str(run.header.get("job"))
        leader = leaders.get(_family(path), run)
        if run.rank > 0 and leader.header.get("job") != run.header.get("job"):
            unused[path] = run
        elif run.ranks == 1 or job_id not in by_id:
            jobs.append(Job({path: run}))
            by_id[job_id] = jobs[-1]
        elif all(run.rank != other.rank for other in by_id[job_id].runs):
            by_id[job_id].logs[path] = run
    for job in jobs:
        _complete(job, logs)
        _note_leftovers(job, unused)
    return jobs
