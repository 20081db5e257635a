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
_PILES = 16  # as many as a warp has visitors, when those are spread


@wp.struct
class Roster:
    """A kernel's threads stride over its slots. They must be whole warps, or a team would wait for ever."""

    slots: int
    visitors: int
    piles: int  # that the visitors are dealt from in turn
    pile_size: int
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
    roster.visitors = int(table.needs[VISITORS])
    # Slow visitors, such as those along a corner, are neighbours. Dealing them out keeps them in different warps.
    roster.piles = wp.where(roster.spacing > 1, _PILES, 1)
    roster.pile_size = wp.where(roster.spacing > 1, (roster.visitors + _PILES - 1) // _PILES, roster.visitors)
    roster.slots = roster.team_slots + roster.piles * roster.pile_size * roster.spacing
    roster.most_alone = int(table.needs[MOST_ALONE])
    return roster


@wp.func
def assignment(roster: Roster, visits: Visits, slot: int) -> tuple[int, Team]:
    """The number of the visitor in this slot, or `NO_VISITOR`, and the team that works on it."""
    if slot < roster.team_slots:
        return visits.crowded[slot // lanes()], Team(slot % lanes(), lanes())
    later = slot - roster.team_slots
    turn = later // roster.spacing
    number = turn
    if roster.piles > 1:
        number = turn % _PILES * roster.pile_size + turn // _PILES
    if slot >= roster.slots or later % roster.spacing != 0 or number >= roster.visitors:
        return NO_VISITOR, Team(0, 1)
    return wp.where(visits.visitors[number].candidates > roster.most_alone, NO_VISITOR, number), Team(0, 1)
