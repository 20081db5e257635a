"""What a program did between its frames."""

from timing.log.records import Record
from timing.log.run import Run


def asides_in_pauses(run: Run) -> list[Record]:
    """The records that the run keeps of the scopes between its measured frames, or just before the first."""
    if run.frames is run.asides or not (run.asides.count and run.frames.measured.count):
        return []
    frames = run.frames.detail
    first = next((index for index, frame in enumerate(frames) if not frame["warmup"]), len(frames) - 1)
    since, until = frames[max(0, first - 1)].get("start_ms", 0), run.frames.measured.peak("start_ms")
    return [aside for aside in run.asides.detail if since < aside.get("start_ms", 0) < until]


def counted_aside_ms(run: Run) -> float:
    """The part of the run's time between frames that was in scopes."""
    return run.pauses.total("wall_ms") if run.pauses_hold_asides else 0.0


def unscoped_pause_ms(run: Run) -> float:
    """The rest of the run's time between frames."""
    return run.between_frames_ms - counted_aside_ms(run)


def costliest_aside(run: Run, key: str) -> tuple[str, float]:
    """The name of the scope between frames with the largest total of that key, and the total [ms]."""
    return run.pauses.costliest(key) if run.pauses_hold_asides else ("", 0.0)
