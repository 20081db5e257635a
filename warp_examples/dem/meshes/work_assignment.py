"""Which threads work on which visitor in a step. A *crowded* visitor gets a warp, and any other gets one thread."""

import warp as wp

from warp_examples.core.reduce import lanes
from warp_examples.dem.data.contact_list import CANDIDATES, CROWDED, MOST_ALONE, NEAR_PARTICLES, SPACING, ContactList
from warp_examples.dem.data.meshes import NOT_NEAR, MeshLists
from warp_examples.dem.meshes.teams import Team

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_MOST_ALONE = 32  # candidates for one thread, while there are warps to spare
_SPREAD = 2  # visitors are spread over one in this many of the kernel's threads
_WIDEST_SPACING = 16


@wp.struct
class WorkAssignment:
    """A kernel's threads stride over its slots. They must be whole warps, or a team would wait for ever."""

    slots: int
    team_slots: int  # these come first, a warp of them for each crowded visitor
    spacing: int  # between the later slots that have a visitor
    most_alone: int  # a visitor with more candidates is crowded


@wp.kernel
def list_crowded(contact_list: ContactList, mesh_lists: MeshLists, threads: int) -> None:
    near_particles = int(contact_list.counters[NEAR_PARTICLES])
    # On a mesh that is fine all over, this rises so that the crowded visitors always fit in their list.
    most_alone = wp.max(_MOST_ALONE, int(contact_list.counters[CANDIDATES] // wp.int64(mesh_lists.crowded.shape[0])))
    for number in range(wp.tid(), near_particles, threads):
        if mesh_lists.near_particles[number].candidates > most_alone:
            mesh_lists.crowded[int(wp.atomic_add(contact_list.counters, CROWDED, wp.int64(1)))] = number
    if wp.tid() == 0:
        contact_list.counters[MOST_ALONE] = wp.int64(most_alone)
        # A warp takes as long as all its threads' paths together, so a few visitors are spread over many warps.
        contact_list.counters[SPACING] = wp.int64(
            wp.clamp(threads // _SPREAD // wp.max(near_particles, 1), 1, _WIDEST_SPACING)
        )


@wp.func
def assign_work(contact_list: ContactList) -> WorkAssignment:
    work = WorkAssignment()
    work.team_slots = int(contact_list.counters[CROWDED]) * lanes()
    work.spacing = wp.max(int(contact_list.counters[SPACING]), 1)
    work.slots = work.team_slots + int(contact_list.counters[NEAR_PARTICLES]) * work.spacing
    work.most_alone = int(contact_list.counters[MOST_ALONE])
    return work


@wp.func
def work_in_slot(work: WorkAssignment, mesh_lists: MeshLists, slot: int) -> tuple[int, Team]:
    """The number of the visitor in this slot, or `NOT_NEAR`, and the team that works on it."""
    if slot < work.team_slots:
        return mesh_lists.crowded[slot // lanes()], Team(slot % lanes(), lanes())
    if slot >= work.slots:
        return NOT_NEAR, Team(0, 1)
    later = slot - work.team_slots
    number = later // work.spacing
    if later % work.spacing != 0 or mesh_lists.near_particles[number].candidates > work.most_alone:
        number = NOT_NEAR
    return number, Team(0, 1)
