"""What to do about each cause of a slow run, in the terms of the way in which the run was timed."""

import numpy as np

from timing.analysis.lines import costliest_line
from timing.analysis.pauses import costliest_aside
from timing.log.run import Run
from timing.support.units import counted, duration, size

_SLOWEST_LAUNCH_MS = 0.15  # Python takes less than this to make one launch, in any library.
_FOR_GARBAGE = "Most of that is collecting garbage, so make fewer objects in the loop, or call gc.freeze() before it."


def _is_unedited(run: Run) -> bool:
    return "frames_by" in run.header


def option(run: Run, flag: str, argument: str) -> str:
    """Return the name of a setting: the `flag` for a command, and the `argument` for a recorder."""
    return flag if _is_unedited(run) or "example" in run.parameters else argument


def at_line(run: Run, table: str) -> str:
    return f", most of all at {line}" if (line := costliest_line(run, table)) else ""


def for_a_full_queue(run: Run) -> str:
    if _is_unedited(run):
        return "Read execute, not that timer. To keep the queue short, have the program wait once in each frame."
    if run.mode == "async":
        limit = option(run, "--max-in-flight 2", "max_in_flight=2")
        return f"Read execute, not that timer, and bound the backlog with {limit}."
    return "Capture the launches in a graph, which takes one slot."


def for_slow_submission(run: Run) -> str:
    table = run.frames.measured
    submit, launches = table.total("submit_ms"), table.total("launches")
    if table.total("compile_ms") > 0.5 * submit:
        return "Most of that is compiling, so warm up for longer, or keep shapes and code the same in each frame."
    if table.total("gc_ms") > 0.5 * submit:
        return _FOR_GARBAGE
    if run.header.get("format", 3) < 3:
        return "Give each launch more work, or capture a graph."
    each = counted(launches / table.count, "launch")
    if launches >= 2 * table.count and submit < _SLOWEST_LAUNCH_MS * launches:
        return f"A frame has {each}, at {duration(submit / launches)} each, so fuse them or capture a graph."
    if submit < _SLOWEST_LAUNCH_MS * launches:
        return "Give each launch more work."
    return f"A frame has only {each}, so the time is in the program's own code, which a Python profiler would show."


def _for_pauses(run: Run) -> str:
    table, most = run.frames.measured, 0.5 * run.between_frames_ms
    if table.total("idle_gc_ms") > most + 0.5 * table.total("logging_ms"):  # Logging sets off collections too.
        return _FOR_GARBAGE
    pauses, (name, named_ms) = table["idle_ms"], costliest_aside(run, "wall_ms")
    where = f"Most of that is the scope {name!r}. " if named_ms > most else ""
    if np.median(pauses) < 0.25 * pauses.mean():
        longest = f"{duration(pauses.max())}, before frame {table['frame'][pauses.argmax()]:.0f}"
        where += f"The pauses are uneven, and the longest was {longest}. "
    return (
        f"{where}If that is the program's own work, such as loading data, shorten it or move it to another thread. "
        "If it is waiting for requests, the program simply has time to spare."
    )


def host_verdict(run: Run, cause: str, share: float) -> str:
    """The sentence for a run that this part of the host's time bounds."""
    table, part = run.frames.measured, f"{share:.0%} of the time"
    if cause == "submit":
        return f"The host bounds this run: handing work over takes {part}. {for_slow_submission(run)}"
    if cause == "readback":
        return f"Readback bounds this run: copies take {part}{at_line(run, 'waits')}, so read less or less often."
    if cause == "upload":
        return (
            f"Uploads bound this run: copying {size(table.total('upload_bytes') / table.count)} a frame takes {part}"
            f"{at_line(run, 'uploads')}. Keep the data on the device, or copy it from pinned memory on another stream."
        )
    if cause == "allocate":
        return (
            f"Allocation bounds this run: allocating and freeing take {part}{at_line(run, 'allocations')}. "
            "Make the arrays once, before the loop, or keep their memory in a pool."
        )
    if cause == "render":
        return f"Rendering bounds this run: it takes {part}, so draw less often."
    if cause == "between frames":
        return f"The host bounds this run: it spends {part} between frames. {_for_pauses(run)}"
    where = "code outside the timed phases" if table.total("execute_ms") else "its own code, which launches no work,"
    return f"The host bounds this run: {where} takes {part}."
