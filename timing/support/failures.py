"""Lets a process tell whoever started it why it failed, so that nobody has to interpret its error's words."""

import errno
import json
import os
import traceback
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

VARIABLE = "TIMING_FAILURE"
"""The environment variable that names the file for the failure's record."""
OUT_OF_MEMORY = "out of memory"


@dataclass(frozen=True)
class Failure:
    cause: str
    """`out of memory`, `refused` for bad input, or `crashed`."""
    message: str


def _is_from_warps_allocator(error: BaseException) -> bool:
    """Whether Warp's allocator raised the error. It is a plain `RuntimeError`, so the traceback decides."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or not isinstance(error, RuntimeError):
        return False
    return frames[-1].f_code.co_name == "allocate" and frames[-1].f_globals.get("__name__", "").startswith("warp.")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the error, or the one that it was raised from, is a failed allocation."""
    return (
        isinstance(error, MemoryError)
        or type(error).__name__ == "OutOfMemoryError"  # PyTorch's is no MemoryError
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or _is_from_warps_allocator(error)
        or (error.__cause__ is not None and is_out_of_memory(error.__cause__))
    )


def failure_of(error: BaseException) -> Failure:
    return Failure(OUT_OF_MEMORY if is_out_of_memory(error) else "crashed", f"{type(error).__name__}: {error}")


def report_failure(failure: Failure) -> None:
    """Record the failure, unless another of the program's processes failed first and probably caused this one."""
    if path := os.environ.get(VARIABLE):
        with suppress(OSError), open(path, "x", encoding="utf-8") as file:
            json.dump(asdict(failure), file)


def read_failure(path: Path) -> Failure | None:
    try:
        return Failure(**json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError):  # There is no record, or its process was killed while writing it.
        return None
