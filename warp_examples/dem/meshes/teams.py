"""The threads that work on one sphere in `mesh_forces.py`: one alone, or all those of a warp.

A sphere in the tip of a finely meshed cone overlaps hundreds of triangles. One GPU thread would take milliseconds
over those, and hold up the whole step. A team of either size gives the same bits. On a CPU every team is one thread.
"""

import warp as wp

from warp_examples.core.reduce import lane_max, lane_votes, rejoin_lanes


@wp.struct
class Team:
    member: int  # this thread's place in it; the leader's is 0
    size: int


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
