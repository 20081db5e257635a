"""One rank's figures, small enough to send to rank 0 at the end of a run."""

from dataclasses import dataclass

import numpy as np

from timing.analysis.doubts import doubts
from timing.analysis.exchanges import cost_of_communicating
from timing.analysis.saturation import diagnose
from timing.analysis.summary import Summary, summarize
from timing.log.run import Run
from timing.log.table import ALL_PHASES

_BATCHES = 10


@dataclass(frozen=True)
class RankFigures:
    rank: int
    host: str
    device: str
    card: str | None
    """What tells this rank's GPU from the others of its host. None on the CPU."""
    ranks_on_device: int
    """The ranks on this device, as the program itself counted them."""
    usable_cores: tuple[int, ...]
    queued: bool
    frames: int
    """The measured frames that the means cover."""
    mean_ms: dict[str, float]
    """A frame's mean: each phase, `wall` with its part of the final drain, `rank_wait`, `idle` and `overhead`.

    `communicate` and `rank_wait` are only what they cost the rank, so the host's phases add up to `wall`."""
    own_batches_ms: tuple[float, ...]
    """`own_ms` in successive parts of the run, which shows how steady it is."""
    bytes_a_frame: float
    particles: float | None
    peak_memory_bytes: int | None
    summary: Summary
    findings: tuple[str, ...]
    doubts: tuple[str, ...]

    @property
    def waiting_ms(self) -> float:
        return self.mean_ms["rank_wait"]

    @property
    def moving_ms(self) -> float:
        return max(0.0, self.mean_ms["communicate"] - self.waiting_ms)

    @property
    def own_ms(self) -> float:
        """A frame less its communicating. Time between frames is left out, since it may be work or waiting."""
        return self.mean_ms["wall"] - self.mean_ms["communicate"]


def _card(run: Run) -> str | None:
    device = str(run.header.get("device"))
    return None if device == "cpu" else str(run.header.get("card", device))


def rank_figures(run: Run, most_frames: int | None = None) -> RankFigures:
    """Return a rank's figures. `most_frames` limits the means to the first frames, to match logs that end early."""
    table = run.frames.measured
    is_cut = most_frames is not None and most_frames < table.count and not table.sampled
    frames = most_frames if is_cut and most_frames is not None else table.count

    def mean(column: str) -> float:
        total = float(table[column][:frames].sum()) if is_cut else table.total(column)
        return total / max(1, frames)

    mean_ms = {name: mean(f"{name}_ms") for name in (*ALL_PHASES, "wall", "rank_wait", "idle", "overhead")}
    mean_ms["hidden_communicate"] = mean("hidden_communicate_ms")
    drain = 0.0 if is_cut else run.drain_ms / max(1, frames)
    mean_ms["wall"] += drain
    mean_ms["wait"] += drain
    cost = cost_of_communicating(mean, mean_ms["wait"] + mean_ms["blocked"], mean_ms["wall"])
    mean_ms["communicate"], mean_ms["rank_wait"] = cost.ms, cost.ms * cost.waiting_share
    mean_ms["blocked"] -= max(0.0, cost.late_ms - mean_ms["wait"])
    mean_ms["wait"] = max(0.0, mean_ms["wait"] - cost.late_ms)
    own = (table["wall_ms"] - table["communicate_ms"] + table["overlapped_communicate_ms"])[:frames] + drain
    own -= cost.late_ms
    batches = np.array_split(own, min(_BATCHES, own.size)) if own.size else []
    findings = diagnose(run)
    sharing = run.parameters.get("ranks_on_device")
    return RankFigures(
        rank=run.rank,
        host=str(run.header.get("host", "")),
        device=str(run.header.get("device")),
        card=_card(run),
        ranks_on_device=sharing if isinstance(sharing, int) else 1,
        usable_cores=tuple(run.header.get("usable_cores", ())),
        queued=run.queued,
        frames=frames,
        mean_ms=mean_ms,
        own_batches_ms=tuple(float(batch.mean()) for batch in batches),
        bytes_a_frame=mean("communicate_bytes"),
        particles=run.rank_particles,
        peak_memory_bytes=run.last("summary").get("peak_memory_bytes"),
        summary=summarize(run),
        findings=tuple(finding.text for finding in findings),
        doubts=tuple(doubts(run, any(finding.cause == "device work grew" for finding in findings))),
    )


def figures_over_same_frames(runs: list[Run]) -> list[RankFigures]:
    """The figures of each rank that measured a frame, over the frames that they all measured."""
    measured = [run for run in runs if run.frames.measured.count]
    common = min((run.frames.measured.count for run in measured), default=0)
    return [rank_figures(run, common) for run in measured]
