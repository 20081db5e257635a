"""Which threads work on which particle near a mesh in a step.

A warp takes as long as all its threads' paths together. So particles wait in *queues* by the effort that they took in
a recent step, and a warp's particles come from one queue. Where there are threads to spare, a warp gets fewer than 32.

A sphere in the tip of a finely meshed cone overlaps hundreds of triangles. One GPU thread would take milliseconds over
those and hold up the whole step, so such a *crowded* particle gets a *team* of a whole warp. Any other team is one
thread, as every team on a CPU is. Neither the queue nor the team changes a bit of the result.
"""

import warp as wp

from warp_examples.core.intrinsics import lowest_bit
from warp_examples.core.reduce import lane_max, lane_votes, lanes, rejoin_lanes
from warp_examples.dem.data.contact_list import CANDIDATES, NEAR_PARTICLES, ContactList
from warp_examples.dem.data.meshes import NOT_NEAR, MeshLists

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

# The queues, slowest first. The last three are for particles that had several triangles in reach, one, and none.
CROWDED, _SEVERAL, _ONE, _NONE, QUEUES = range(5)
_MOST_ALONE = 32  # the most candidates that one thread takes alone, while there are warps to spare
_SPREAD = 2  # Particles are spread over one in this many of the kernel's threads.


@wp.struct
class Team:
    member: int  # this thread's place in the team; the leader's is 0
    size: int
    spacing: int  # this thread, and the idle ones that follow it in its warp


@wp.func
def wait_for_team(team: Team) -> None:
    """Wait until each member sees what the others wrote. Every member must call this, and the functions below."""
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
        const float other_score = __shfl_xor_sync(0xffffffff, score, distance);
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
def best_choice(team: Team, choice: int, score: float, rank: wp.int64) -> int:
    """The choice of the member with the highest score, and among those with the lowest rank."""


@wp.struct
class WorkAssignment:
    """The *slots* of work that the kernel's threads stride over. The threads must be whole warps, or a team hangs."""

    slots: int
    lengths: wp.vec4i  # of the queues
    ends: wp.vec4i  # of each queue's slots, which are whole warps
    shifts: wp.vec4i  # Each particle of a queue has 2**shift slots.


@wp.kernel
def fill_queues(contact_list: ContactList, mesh_lists: MeshLists, most_teams: int, threads: int) -> None:
    """Put each near particle in a queue. The queues' lengths must be zero."""
    # On a mesh that is fine all over, this rises so that there are never too many teams.
    most_alone = wp.max(_MOST_ALONE, int(contact_list.counters[CANDIDATES] // wp.int64(most_teams)))
    for number in range(wp.tid(), int(contact_list.counters[NEAR_PARTICLES]), threads):
        near = mesh_lists.near_particles[number]
        own_queue = wp.where(near.candidates > most_alone, CROWDED, wp.max(_NONE - near.in_reach, _SEVERAL))
        for queue in range(QUEUES):  # With one queue at a time, a GPU makes one atomic for a whole warp.
            if queue == own_queue:
                mesh_lists.queues[wp.atomic_add(mesh_lists.queue_lengths, queue, 1), queue] = number


@wp.func
def assign_work(mesh_lists: MeshLists, threads: int) -> WorkAssignment:
    """Share out the slots. Where there are enough, a queue's particles get twice as many as those of the next."""
    work = WorkAssignment()
    wanted = int(0)
    for queue in range(QUEUES):
        work.lengths[queue] = mesh_lists.queue_lengths[queue]
        wanted += wp.min(work.lengths[queue], threads) << (_NONE - queue)
    spare_shift = int(wp.floor(wp.log2(float(threads) / float(_SPREAD * wp.max(wanted, 1)))))
    warp_shift = lowest_bit(wp.uint32(lanes()))
    for queue in range(QUEUES):
        shift = wp.where(queue == CROWDED, warp_shift, wp.clamp(spare_shift + _NONE - queue, 0, warp_shift))
        work.slots += ((work.lengths[queue] << shift) + lanes() - 1) // lanes() * lanes()
        work.shifts[queue] = shift
        work.ends[queue] = work.slots
    return work


@wp.func
def work_in_slot(work: WorkAssignment, mesh_lists: MeshLists, slot: int) -> tuple[int, Team]:
    """The index of the near particle in this slot, or `NOT_NEAR`, and the team that works on it."""
    if slot < work.ends[CROWDED]:
        return mesh_lists.queues[slot // lanes(), CROWDED], Team(slot % lanes(), lanes(), 1)
    number = int(NOT_NEAR)
    spacing = int(1)
    for queue in range(_SEVERAL, QUEUES):
        own_slot = slot - work.ends[queue - 1]
        place = own_slot >> work.shifts[queue]
        if own_slot >= 0 and place < work.lengths[queue] and place << work.shifts[queue] == own_slot:
            number = mesh_lists.queues[place, queue]
            spacing = 1 << work.shifts[queue]
    return number, Team(0, 1, spacing)
