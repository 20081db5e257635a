"""Reasons not to trust a run's numbers. A run with none gets no warning."""

from collections.abc import Iterator

import numpy as np

from timing.analysis.verdict import unsure_ms
from timing.log.run import Run
from timing.support.units import counted, duration

_DRIFT = 0.2


def unseen_in(run: Run) -> str | None:
    """What the timer could not see, in all of the run or in a part of it."""
    conditions = run.last("conditions")
    if conditions.get("why_no_cupti") and not conditions.get("unseen"):
        why = conditions["why_no_cupti"]
        return f"the launches and waits of libraries other than Warp in a part of the run ({why})"
    return conditions.get("unseen")


def doubtful_conditions(run: Run, with_unseen: bool = True) -> Iterator[str]:
    conditions = run.last("conditions")
    if conditions.get("profiler"):
        yield f"This ran under {conditions['profiler']}, which changes what launches cost."
    if with_unseen and (unseen := unseen_in(run)):
        yield f"The timer could not see {unseen}."
    if conditions.get("rival"):
        yield f"Execute is not reliable: {conditions['rival']}."
    if not run.queued or run.emulated:
        return
    if conditions.get("graph_tracing"):
        yield "CUPTI traced graphs kernel by kernel, so those with short kernels ran slower than they would alone."
    if conditions.get("unreadable"):
        yield f"The card's state could not be read ({conditions['unreadable']}), so throttling or sharing is unknown."
    if conditions.get("CUDA_LAUNCH_BLOCKING") not in (None, "", "0"):
        yield "CUDA_LAUNCH_BLOCKING is set: every launch waits for its kernel, so nothing overlaps."
    if (scale := conditions.get("CUDA_SCALE_LAUNCH_QUEUES")) not in (None, "", "1x") and run.mode == "async":
        yield f"CUDA_SCALE_LAUNCH_QUEUES is {scale}, so the queue fills at another frame than usual."
    own_job = run.parameters.get("ranks_on_device", 1) if run.ranks > 1 else 1  # the job's report names those
    if (others := conditions.get("other_processes")) and not (isinstance(own_job, int) and others < own_job):
        yield f"The card was shared with {counted(others, 'other process')}, whose work can land in execute."
    if throttled := conditions.get("throttled"):
        yield f"The card lowered its clocks during the run ({', '.join(throttled)})."


def _coverage(run: Run) -> Iterator[str]:
    table = run.frames.measured
    if unseen := table.total("unseen"):
        effect = "so execute is not known" if unseen >= table.count else "which the percentiles of execute leave out"
        yield f"Work may have gone unseen in {counted(unseen, 'frame')}, {effect}."
    if ungated := table.total("ungated"):  # Only logs before format 3 have such scopes.
        yield f"The execute of {counted(ungated, 'scope')}, marked as ungated in the log, may hold host gaps."
    if untimed := table.total("untimed_launches"):
        yield f"Work that was not timed ({counted(untimed, 'launch')}) is missing from execute, and can show as wait."
    if (outside := run.execute_outside_frames_ms) > 0.25 * table.total("execute_ms"):
        yield (
            f"{duration(outside)} of execute came before or after the frames, beside "
            f"{duration(table.total('execute_ms'))} in them. If that was more than setting up, --frame can choose it."
        )
    if not ungated and (unsure := unsure_ms(run)) > 0.1 * table.total("execute_ms"):
        share = unsure / table.total("execute_ms")
        yield f"Execute was measured between events, so up to {share:.0%} of it is the device waiting for the host."
    overhead = table.total("overhead_ms") + table.total("logging_ms")
    if overhead > 0.1 * run.length_ms and overhead > 0.5 * table.count:
        yield (
            f"Timing costs {duration(overhead / table.count)} a frame, and the program would run faster without it. "
            "Fewer scopes cost less."
        )


def _steadiness(run: Run, grew: bool) -> Iterator[str]:
    table = run.frames.measured
    own = table["wall_ms"] - table["wait_ms"] - table["blocked_ms"] - table["overhead_ms"] - table["communicate_ms"]
    own += table["overlapped_communicate_ms"]
    if table.count >= 5 and run.frames is not run.asides:
        for series in (own, table["execute_ms"]):
            if series[0] > 3 * np.median(series[1:10]) + 2.0:
                yield (
                    f"The first measured frame took {duration(table['wall_ms'][0])}, far over the "
                    "next ones. Warm up for longer."
                )
                break
    execute = table.seen("execute_ms")
    if execute.size >= 40 and not grew:
        first, last = (float(np.median(part)) for part in np.array_split(execute, 4)[::3])
        if first > 0 and abs(last / first - 1) > _DRIFT:
            yield (
                f"Execute drifted from {duration(first)} in the first quarter to {duration(last)} in the last, "
                "so the median depends on the run's length."
            )


def _untimed_scopes(run: Run) -> Iterator[str]:
    for record in run.records("untimed_scope"):
        if record.get("name") is None:
            yield f"Some replays have no times for their scopes, because {record['reason']}."
        else:
            where = " in one of its graphs" if record.get("has_other_times") else ""
            yield f"The captured scope {record['name']!r} has no time{where}, because {record['reason']}."


def doubts(run: Run, grew: bool = False) -> list[str]:
    """Return the run's warnings. With `grew`, the growth of the device's work has been reported already."""
    if not run.frames.measured.count:
        return list(_untimed_scopes(run))
    return [*doubtful_conditions(run), *_coverage(run), *_untimed_scopes(run), *_steadiness(run, grew)]
