"""Where each rank of a job writes its log, and what its first record says of the job."""

import os
import socket
import uuid
from pathlib import Path
from typing import Any, Protocol

from timing.log.records import Record
from timing.support.outputs import is_stream


class Communicator(Protocol):
    """The part of an mpi4py communicator that a recorder uses."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def bcast(self, obj: Any, root: int = 0) -> Any: ...

    def gather(self, obj: Any, root: int = 0) -> Any: ...


def rank_log(path: str | os.PathLike[str], rank: int) -> Path:
    """The log of one rank: `run.jsonl` for rank 0, and `run.rank2.jsonl` for rank 2.

    A device or a pipe has no room for files beside it, so it gets rank 0's log and the others are dropped.
    """
    path = Path(path)
    if rank == 0:
        return path
    if is_stream(path):
        return Path(os.devnull)
    return path.parent / f"{path.stem}.rank{rank}{path.suffix}"


def _usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def join_job(comm: Communicator) -> Record:
    """The keys that a rank adds to its first record. Every rank must call this."""
    job = comm.bcast(uuid.uuid4().hex if comm.rank == 0 else None, root=0)
    return {
        "rank": comm.rank,
        "ranks": comm.size,
        "job": job,
        "host": socket.gethostname(),
        "usable_cores": _usable_cores(),
    }
