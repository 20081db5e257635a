"""How evenly a job's ranks are loaded, and what bounds the job.

Ranks that exchange in every step all have the same wall time, so they are compared by their *own* time: what is left
of a frame without communicating.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from timing.analysis.ranks import RankFigures
from timing.support.units import counted, duration, named_ranks

_FEWEST_FRAMES = 5
_MATTERS = 0.05  # An imbalance below this share of a frame is ignored.
_TIED = 0.03  # ranks whose own times are this close are equally slow
_FALSE_ALARMS = 0.01
_MORE_PARTICLES = 1.1
_CAUSES = {
    "wait": "its device",
    "execute": "its kernels",
    "submit": "its submitting",
    "readback": "its readback",
    "upload": "its uploads",
    "render": "its rendering",
    "other": "its code outside the timed phases",
}


@dataclass(frozen=True)
class Balance:
    bound: str
    """`rank`, `communication`, `balanced` or `unknown`."""
    sentence: str
    slowest: tuple[int, ...] = ()
    """The ranks that bound the job, if any do."""


def imbalance(ranks: Sequence[RankFigures]) -> float:
    """Return the share by which the longest own time exceeds the mean."""
    mean = fmean(rank.own_ms for rank in ranks)
    return max(rank.own_ms for rank in ranks) / mean - 1 if mean > 0 else 0.0


def _is_steadily_slower(rank: RankFigures, others: Sequence[RankFigures], candidates: int) -> bool:
    """A paired t test over the parts of the run. The slowest of many `candidates` stands out more by chance."""
    from scipy.special import stdtrit

    excess = np.array(rank.own_batches_ms) - np.mean([other.own_batches_ms for other in others], axis=0)
    error = excess.std(ddof=1) / np.sqrt(excess.size)
    return bool(excess.mean() > error * stdtrit(excess.size - 1, 1 - _FALSE_ALARMS / candidates))


def _own_parts(rank: RankFigures) -> dict[str, float]:
    """Return a rank's own time by cause. Behind a queue, the device's cost is the time that the host waits."""
    parts = {cause: rank.mean_ms[cause] for cause in _CAUSES}
    parts["other"] -= rank.mean_ms["overhead"]
    if rank.queued:
        parts["wait"] += rank.mean_ms["blocked"]
        parts["execute"] = 0.0
    return parts


def _slow_ranks(ranks: Sequence[RankFigures], slowest: RankFigures, frame_ms: float) -> Balance:
    tied = [
        rank
        for rank in ranks
        if rank.own_ms >= (1 - _TIED) * slowest.own_ms
        or (rank.own_ms > fmean(r.own_ms for r in ranks) and not _is_steadily_slower(slowest, [rank], 1))
    ]
    numbers = tuple(rank.rank for rank in tied)
    others = [rank for rank in ranks if rank.rank not in numbers]
    own = _own_parts(slowest)
    usual = {cause: fmean(_own_parts(rank)[cause] for rank in others) for cause in own}
    cause = max(own, key=lambda cause: own[cause] - usual[cause])
    subject = f"Rank {slowest.rank} bounds this run, by"
    if len(tied) > 1:
        subject = f"{named_ranks(numbers).capitalize()} bound this run. Rank {slowest.rank} does so by"
    rest = "the other rank, which waits" if len(others) == 1 else "the other ranks, which wait"
    waiting = (slowest.own_ms - fmean(rank.own_ms for rank in others)) / frame_ms
    sentence = (
        f"{subject} {_CAUSES[cause]}: {duration(own[cause])} a frame, against {duration(usual[cause])} "
        f"on {rest} for it {waiting:.0%} of the time."
    )
    counts = [rank.particles for rank in ranks if rank.particles is not None]
    if cause in ("wait", "execute") and slowest.particles and slowest.particles > _MORE_PARTICLES * fmean(counts):
        sentence += f" It has {slowest.particles / fmean(counts):.2f} times the mean number of particles."
    return Balance("rank", sentence, numbers)


def _communication(least: RankFigures, frame_ms: float) -> Balance:
    """Explain a run that communication bounds. `least` communicates least, so it waits for no steadily slower rank."""
    if least.moving_ms >= least.waiting_ms:
        why = "moving data. Give each rank more work, or use a faster link."
    else:
        why = "waiting: the ranks take turns at being late, or latency adds up. Give each rank more work."
    share = least.mean_ms["communicate"] / frame_ms
    sentence = f"Communication bounds this run: every rank spends {share:.0%} of the time or more on it, mostly {why}"
    return Balance("communication", sentence)


def _unknown(reason: str) -> Balance:
    return Balance("unknown", f"What bounds this run is unknown: {reason}.")


def judge_ranks(ranks: Sequence[RankFigures], size: int) -> Balance:
    """Say what bounds a job of `size` ranks. `ranks` are the ones that measured a frame."""
    if absent := sorted(set(range(size)) - {rank.rank for rank in ranks}):
        return _unknown(f"there are no figures for {named_ranks(absent)}")
    if (frames := min(rank.frames for rank in ranks)) < _FEWEST_FRAMES:
        return _unknown(f"{counted(frames, 'measured frame')} cannot tell a slow rank from noise")
    slowest = max(ranks, key=lambda rank: rank.own_ms)
    frame_ms = max(rank.mean_ms["wall"] + rank.mean_ms["idle"] for rank in ranks)
    if frame_ms <= 0:
        return _unknown("its frames took no time")
    parts = _own_parts(slowest)
    lost_to_imbalance = slowest.own_ms - fmean(rank.own_ms for rank in ranks)
    least = min(ranks, key=lambda rank: rank.mean_ms["communicate"])
    if least.mean_ms["communicate"] > max(lost_to_imbalance, slowest.mean_ms["execute"], *parts.values()):
        return _communication(least, frame_ms)
    if lost_to_imbalance >= _MATTERS * frame_ms:
        others = [rank for rank in ranks if rank is not slowest]
        if _is_steadily_slower(slowest, others, size):
            return _slow_ranks(ranks, slowest, frame_ms)
        return _unknown("the ranks' times differ, but no rank is steadily the slowest; more frames may tell")
    pausing = max(ranks, key=lambda rank: rank.mean_ms["idle"])
    if pausing.mean_ms["idle"] - fmean(rank.mean_ms["idle"] for rank in ranks) >= _MATTERS * frame_ms:
        pause = duration(pausing.mean_ms["idle"])
        return _unknown(f"the frames are balanced, but rank {pausing.rank} spends {pause} between them, in no phase")
    cause = max(parts, key=parts.__getitem__)
    share = fmean(_own_parts(rank)[cause] for rank in ranks) / frame_ms
    communicating = fmean(rank.mean_ms["communicate"] for rank in ranks) / frame_ms
    return Balance(
        "balanced",
        f"The ranks are balanced, and none bounds this run: a rank spends {share:.0%} of the time on "
        f"{_CAUSES[cause]}, and {communicating:.0%} communicating.",
    )


def most_on_one_card(ranks: Sequence[RankFigures]) -> int:
    on_cards = [rank for rank in ranks if rank.card]
    seen = Counter((rank.host, rank.card) for rank in on_cards)
    return max([1, *seen.values(), *(rank.ranks_on_device for rank in on_cards)])


def crowding(ranks: Sequence[RankFigures]) -> Iterator[str]:
    """Where ranks take turns on the same hardware, in words."""
    if (sharing := most_on_one_card(ranks)) > 1:
        yield (
            f"{sharing} ranks share one card, so their execute times include each other's turns on it. "
            "They do not show what a card for each rank would give."
        )
    by_host = defaultdict(list)
    for rank in ranks:
        by_host[rank.host].append(rank)
    for neighbours in sorted(by_host.values(), key=len, reverse=True):
        cores = {core for rank in neighbours for core in rank.usable_cores}
        if 0 < len(cores) < len(neighbours):
            times = "host" if all(rank.card for rank in neighbours) else "execute and communicate"
            yield (
                f"{len(neighbours)} ranks share {counted(len(cores), 'core')}, so their {times} times include "
                "each other's turns. They do not show what a core for each rank would give."
            )
            return
