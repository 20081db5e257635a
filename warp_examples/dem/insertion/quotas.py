"""A *quota* is the part of its sequence that a source makes in one insertion. It is made whole, or not at all.

A quota's size bins are placed from the largest down, since that packs best. If a bin finds no more space, the quota is
cut short. If too many larger particles are in by then, the whole quota is undone, and a shorter one is tried.
"""

import warp as wp

from warp_examples.dem.insertion.timetable import SourceState, asked_of, lacking
from warp_examples.particles.store import Common

_MOST_RETRIED = 0.9  # the longest retry, as a fraction of the quota that was undone


@wp.struct
class Quota:
    source: int  # the source's number; one past the last once all have had their turn
    size_bin: int
    goal: wp.int64  # the place in the source's sequence at which the quota ends
    # The counters at the start of the quota, kept so that it can be undone.
    live: int
    next_id: int
    next_label: wp.int64


@wp.func
def quota_of(state: SourceState, common: Common, number: int, step: wp.int64) -> Quota:
    """Return the quota of the first source, from this number on, that owes any particles."""
    quota = Quota()
    quota.source = number
    quota.live = common.live[0]
    quota.next_id = state.next_id[0]
    quota.next_label = state.next_label[0]
    while quota.source < state.sources.shape[0]:
        source = state.sources[quota.source]
        quota.size_bin = source.first_bin
        quota.goal = wp.min(asked_of(state, source, step), state.reached[quota.source] + source.most_at_once)
        if step <= source.last_step and quota.goal > state.reached[quota.source]:
            break
        quota.source += 1
    return quota


@wp.func
def _furthest_goal(state: SourceState, quota: Quota) -> wp.int64:
    """Return the furthest place in the source's sequence that needs no more of the present size bin."""
    low = state.reached[quota.source]
    high = wp.int64(quota.goal)
    while high - low > wp.int64(1):
        middle = (low + high) // wp.int64(2)
        if lacking(state, quota.size_bin, middle) > wp.int64(0):
            high = middle
        else:
            low = middle
    return low


@wp.func
def cut_short(state: SourceState, common: Common, old: Quota, step: wp.int64) -> Quota:
    """Shorten a quota whose present size bin finds no more space. Undo it if that would skew the mix of sizes."""
    source = state.sources[old.source]
    quota = old
    quota.goal = _furthest_goal(state, old)
    keeps_shares = bool(True)
    placed = wp.float64(0.0)
    wanted = wp.float64(0.0)
    for size_bin in range(source.first_bin, source.end_bin):
        fresh = state.fresh[size_bin]
        if fresh > wp.int64(0) and lacking(state, size_bin, quota.goal) < wp.int64(0):
            keeps_shares = False
        placed += wp.float64(fresh) * state.size_bins[size_bin].mass
        missing = wp.max(lacking(state, size_bin, old.goal), wp.int64(0))
        wanted += wp.float64(fresh + missing) * state.size_bins[size_bin].mass
    if keeps_shares:
        return quota

    # A little less than the mass that did fit will fit again. A new fill tries for more if it has finer sizes to come.
    share = wp.float64(_MOST_RETRIED)
    if step > source.first_step or old.size_bin == source.end_bin - 1:
        share *= placed / wanted
    reached = state.reached[old.source]
    quota.goal = wp.max(quota.goal, reached + wp.int64(share * wp.float64(old.goal - reached)))
    quota.size_bin = source.first_bin
    for size_bin in range(source.first_bin, source.end_bin):
        state.fresh[size_bin] = wp.int64(0)
    common.live[0] = old.live
    state.next_id[0] = old.next_id
    state.next_label[0] = old.next_label
    return quota


@wp.func
def at_next_bin(state: SourceState, common: Common, old: Quota, step: wp.int64) -> Quota:
    """Move to the first size bin that lacks particles, from the present one on. Add each finished quota to `made`."""
    quota = old
    while quota.source < state.sources.shape[0]:
        source = state.sources[quota.source]
        if quota.size_bin == source.end_bin:
            for size_bin in range(source.first_bin, source.end_bin):
                state.made[size_bin] += state.fresh[size_bin]
                state.fresh[size_bin] = wp.int64(0)
            state.reached[quota.source] = quota.goal
            quota = quota_of(state, common, quota.source + 1, step)
        elif lacking(state, quota.size_bin, quota.goal) > wp.int64(0):
            break
        else:
            quota.size_bin += 1
    return quota
