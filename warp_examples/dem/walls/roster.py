"""Which threads work on which visitor in a step. A *crowded* visitor gets a warp, and any other gets one thread."""

import warp as wp

from warp_examples.core.reduce import lanes
from warp_examples.dem.contacts.table import CANDIDATES, CROWDED, VISITORS, Table
from warp_examples.dem.walls.candidates import NO_VISITOR, Visits
from warp_examples.dem.walls.teams import Team

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_MOST_ALONE = 32  # candidates for one thread, while there are warps to spare


@wp.struct
class Roster:
    """A kernel's threads stride over its slots. They must be whole warps, or a team would wait for ever."""

    slots: int
    team_slots: int  # these come first, a warp of them for each crowded visitor
    spacing: int  # between the later slots that have a visitor
    most_alone: int  # a visitor with more candidates is crowded


@wp.func
def _most_alone(table: Table, visits: Visits) -> int:
    """On a mesh that is fine all over, this rises so that the crowded visitors always fit in their list."""
    return wp.max(_MOST_ALONE, int(table.needs[CANDIDATES] // wp.int64(visits.crowded.shape[0])))


@wp.kernel
def list_crowded(table: Table, visits: Visits, threads: int) -> None:
    for number in range(wp.tid(), int(table.needs[VISITORS]), threads):
        if visits.visitors[number].candidates > _most_alone(table, visits):
            visits.crowded[int(wp.atomic_add(table.needs, CROWDED, wp.int64(1)))] = number


@wp.func
def make_roster(table: Table, visits: Visits, threads: int) -> Roster:
    visitors = int(table.needs[VISITORS])
    roster = Roster()
    roster.team_slots = int(table.needs[CROWDED]) * lanes()
    # A warp takes as long as all its threads' paths together, so a few visitors are spread over many warps.
    roster.spacing = wp.clamp(threads // 2 // wp.max(visitors, 1), 1, 16)
    roster.slots = roster.team_slots + visitors * roster.spacing
    roster.most_alone = _most_alone(table, visits)
    return roster


@wp.func
def assignment(roster: Roster, visits: Visits, slot: int) -> tuple[int, Team]:
    """The number of the visitor in this slot, or `NO_VISITOR`, and the team that works on it."""
    if slot < roster.team_slots:
        return visits.crowded[slot // lanes()], Team(slot % lanes(), lanes())
    later = slot - roster.team_slots
    number = later // roster.spacing
    if later % roster.spacing != 0 or visits.visitors[number].candidates > roster.most_alone:
        number = NO_VISITOR
    return number, Team(0, 1)
