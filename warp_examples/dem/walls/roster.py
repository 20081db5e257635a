"""Which threads work on which visitor in a step. A *crowded* visitor gets a warp, and any other gets one thread."""

import warp as wp

from warp_examples.core.reduce import lanes
from warp_examples.dem.contacts.table import CANDIDATES, CROWDED, MOST_ALONE, SPACING, VISITORS, Table
from warp_examples.dem.walls.candidates import NO_VISITOR, Visits
from warp_examples.dem.walls.teams import Team

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_MOST_ALONE = 32  # candidates for one thread, while there are warps to spare
_SPREAD = 2  # visitors are spread over one in this many of the kernel's threads
_WIDEST_SPACING = 16


@wp.struct
class Roster:
    """A kernel's threads stride over its slots. They must be whole warps, or a team would wait for ever."""

    slots: int
    team_slots: int  # these come first, a warp of them for each crowded visitor
    spacing: int  # between the later slots that have a visitor
    most_alone: int  # a visitor with more candidates is crowded


@wp.kernel
def list_crowded(table: Table, visits: Visits, threads: int) -> None:
    visitors = int(table.needs[VISITORS])
    # On a mesh that is fine all over, this rises so that the crowded visitors always fit in their list.
    most_alone = wp.max(_MOST_ALONE, int(table.needs[CANDIDATES] // wp.int64(visits.crowded.shape[0])))
    for number in range(wp.tid(), visitors, threads):
        if visits.visitors[number].candidates > most_alone:
            visits.crowded[int(wp.atomic_add(table.needs, CROWDED, wp.int64(1)))] = number
    if wp.tid() == 0:
        table.needs[MOST_ALONE] = wp.int64(most_alone)
        # A warp takes as long as all its threads' paths together, so a few visitors are spread over many warps.
        table.needs[SPACING] = wp.int64(wp.clamp(threads // _SPREAD // wp.max(visitors, 1), 1, _WIDEST_SPACING))


@wp.func
def make_roster(table: Table) -> Roster:
    roster = Roster()
    roster.team_slots = int(table.needs[CROWDED]) * lanes()
    roster.spacing = wp.max(int(table.needs[SPACING]), 1)
    roster.slots = roster.team_slots + int(table.needs[VISITORS]) * roster.spacing
    roster.most_alone = int(table.needs[MOST_ALONE])
    return roster


@wp.func
def assignment(roster: Roster, visits: Visits, slot: int) -> tuple[int, Team]:
    """The number of the visitor in this slot, or `NO_VISITOR`, and the team that works on it."""
    if slot < roster.team_slots:
        return visits.crowded[slot // lanes()], Team(slot % lanes(), lanes())
    if slot >= roster.slots:
        return NO_VISITOR, Team(0, 1)
    later = slot - roster.team_slots
    number = later // roster.spacing
    if later % roster.spacing != 0 or visits.visitors[number].candidates > roster.most_alone:
        number = NO_VISITOR
    return number, Team(0, 1)
