"""A *lot* is the part of its sequence that a source makes in one exchange. It is made whole, or not at all.

Its stocks take turns from the largest, since that packs best. If one runs out of room, the lot is cut short. If too
many of a larger size are in by then, all of the lot is taken back, and a shorter one is tried.
"""

import warp as wp

from warp_examples.dem.insertion.timetable import SourceState, asked_of, lacking
from warp_examples.particles.store import Store

_MOST_RETRIED = 0.9  # of the length of a lot that was taken back


@wp.struct
class Quota:
    source: int  # it is one after the last when all have had their turn
    size_bin: int
    goal: wp.int64  # in the source's sequence
    # These three are as the lot found them.
    live: int
    next_id: int
    next_label: wp.int64


@wp.func
def quota_of(state: SourceState, rows: Store, number: int, step: wp.int64) -> Quota:
    """The lot of the first source from this number on that owes any."""
    quota = Quota()
    quota.source = number
    quota.live = rows.live[0]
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
    """The furthest place in the source's sequence that needs no more of the present stock."""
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
def cut_short(state: SourceState, rows: Store, old: Quota, step: wp.int64) -> Quota:
    """What is left of a lot whose present stock finds no more room."""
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
    rows.live[0] = old.live
    state.next_id[0] = old.next_id
    state.next_label[0] = old.next_label
    return quota


@wp.func
def at_next_bin(state: SourceState, rows: Store, old: Quota, step: wp.int64) -> Quota:
    """Go on to the first stock that lacks any, which may be the present one. A lot that is whole is booked."""
    quota = old
    while quota.source < state.sources.shape[0]:
        source = state.sources[quota.source]
        if quota.size_bin == source.end_bin:
            for size_bin in range(source.first_bin, source.end_bin):
                state.made[size_bin] += state.fresh[size_bin]
                state.fresh[size_bin] = wp.int64(0)
            state.reached[quota.source] = quota.goal
            quota = quota_of(state, rows, quota.source + 1, step)
        elif lacking(state, quota.size_bin, quota.goal) > wp.int64(0):
            break
        else:
            quota.size_bin += 1
    return quota
