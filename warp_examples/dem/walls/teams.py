"""Who works on a visitor in a step: one thread, or for a *crowded* one all the threads of a warp.

A sphere in the tip of a finely meshed cone overlaps hundreds of triangles. One GPU thread would take milliseconds
over those, and hold up the whole step. A team of either size gives the same bits. On a CPU every team is one thread.
"""

import warp as wp

from warp_examples.core.reduce import lane_max, lane_votes, lanes, rejoin_lanes
from warp_examples.dem.contacts.table import CROWDED, VISITORS, Table

CROWD = 32  # a visitor with more candidates is crowded
NO_VISITOR = -1
_MOST_TURNS = 2  # of crowded visitors for each warp; with more than that, a thread each is faster


@wp.struct
class Team:
    member: int  # this thread's place in it; the leader's is 0
    size: int


@wp.struct
class Roster:
    """How a kernel's threads are shared among the visitors. Each thread takes every `threads`-th of its places."""

    places: int
    team_places: int  # these come first, a warp of them for each crowded visitor
    spacing: int  # between the later places that have a visitor


@wp.func
def make_roster(table: Table, threads: int) -> Roster:
    visitors = int(table.needs[VISITORS])
    roster = Roster()
    if table.needs[CROWDED] <= wp.int64(_MOST_TURNS * threads // lanes()):
        roster.team_places = int(table.needs[CROWDED]) * lanes()
    # A warp takes as long as all its threads' paths together, so a few visitors are spread over many warps.
    roster.spacing = wp.clamp(threads // 2 // wp.max(visitors, 1), 1, 16)
    roster.places = roster.team_places + visitors * roster.spacing
    return roster


@wp.func
def assignment(roster: Roster, crowded: wp.array[wp.int32], place: int) -> tuple[int, Team]:
    """The number of the visitor at this place of the roster, or `NO_VISITOR`, and the team that works on it."""
    if place < roster.team_places:
        return crowded[place // lanes()], Team(place % lanes(), lanes())
    later = place - roster.team_places
    return wp.where(later % roster.spacing == 0, later // roster.spacing, NO_VISITOR), Team(0, 1)


@wp.func
def has_own_team(roster: Roster, candidates: int) -> bool:
    return candidates > CROWD and roster.team_places > 0


@wp.func
def wait_for_team(team: Team) -> None:
    """After it, each member sees what the others wrote before it. Every member must call this and those below."""
    if team.size > 1:
        rejoin_lanes()


@wp.func
def team_votes(team: Team, vote: bool) -> wp.vec2i:
    """How many earlier members voted yes, and how many in all."""
    if team.size > 1:
        return lane_votes(vote)
    return wp.vec2i(0, wp.where(vote, 1, 0))


@wp.func
def anyone(team: Team, vote: bool) -> bool:
    return team_votes(team, vote)[1] > 0


@wp.func
def from_leader(team: Team, count: int) -> int:
    """The leader's `count`, once it has finished writing."""
    if team.size > 1:
        rejoin_lanes()
        return lane_max(wp.where(team.member == 0, count, 0))
    return count


@wp.func_native("""
#ifdef __CUDA_ARCH__
    for (int distance = team.size / 2; distance > 0; distance /= 2) {
        const double other_score = __shfl_xor_sync(0xffffffff, score, distance);
        const wp::int64 other_rank = __shfl_xor_sync(0xffffffff, rank, distance);
        const int other_choice = __shfl_xor_sync(0xffffffff, choice, distance);
        const bool is_tie = other_score == score && other_rank == rank;
        if (other_score > score || (other_score == score && other_rank < rank) || (is_tie && other_choice < choice)) {
            score = other_score;
            rank = other_rank;
            choice = other_choice;
        }
    }
#endif
    return choice;
""")
def best_choice(team: Team, choice: int, score: wp.float64, rank: wp.int64) -> int:
    """The choice of the member with the highest score, and among those with the lowest rank."""
