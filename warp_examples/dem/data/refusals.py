"""How the device turns down a call that the host has not waited for.

A *refusal* pauses the loop, so later frames do nothing. The host then raises an error, and the run can go on from the
step that it had reached. `engine/faults.py` has the messages.
"""

import warp as wp

from warp_examples.stepping.clock import REFUSED, Schedule

LIST_FULL, OLD_GRAPH, NOT_FINITE, TURNS_TOO_FAST, JUMPS, CANNOT_REPEAT, NOT_DRIVEN = range(1, 8)


@wp.struct
class Refusal:
    """The first refusal since the host last looked. Both arrays are one number in host memory."""

    reason: wp.array[wp.int32]
    wall: wp.array[wp.int32]


@wp.func
def refuse(refusal: Refusal, schedule: Schedule, reason: int, wall: int) -> None:
    if schedule.clock[0].paused == 0:
        schedule.clock[0].paused = REFUSED
    if refusal.reason[0] == 0:
        refusal.wall[0] = wall
        refusal.reason[0] = reason
