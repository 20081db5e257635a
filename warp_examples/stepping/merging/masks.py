"""Loops and branches for many worlds. A body runs while any world needs it, and its *mask* leaves the others out."""

from collections.abc import Sequence

import warp as wp

wp.set_module_options({"enable_backward": False, "default_grid_stride": False})

_GPU_THREADS = 1024  # one block
# A round of sorts has many launches, whatever the number of worlds. So worlds wait for others to need one too, for this
# many batches at most, or until they are one for every `_MOST_STEPPING` worlds that can step.
_PATIENCE, _MOST_STEPPING = 1, 3


@wp.struct
class OwnConditions:
    """One world's conditions. Only `launching.alternate` has the last two, and its first is whether to step."""

    first: wp.array[wp.int32]
    must_sort: wp.array[wp.int32]
    may_sort: wp.array[wp.int32]


@wp.struct
class Choice:
    conditions: wp.array[OwnConditions]  # by world
    outer: wp.array[wp.int32]  # the mask around this loop or branch
    masks: wp.array2d[wp.int32]  # by body and world
    runs: wp.array[wp.int32]  # by body: whether it comes next
    waited: wp.array[wp.int32]  # one number: the batches that have run since a world began to wait for a sort


@wp.func_native("""
#ifdef __CUDA_ARCH__
    return __syncthreads_count(vote);
#else
    return vote;
#endif
""")
def _votes_in_block(vote: bool) -> int: ...


@wp.kernel
def choose(choice: Choice, threads: int) -> None:
    firsts = int(0)
    stale = int(0)
    for start in range(0, choice.outer.shape[0], threads):
        world = start + wp.tid()
        wants = wp.vec3i()
        if world < choice.outer.shape[0]:
            if choice.outer[world] != 0:
                conditions = choice.conditions[world]
                wants[0] = wp.where(conditions.first[0] != 0, 1, 0)
                if conditions.must_sort.shape[0] > 0:
                    wants[1] = conditions.must_sort[0]
                    wants[2] = conditions.may_sort[0]
            choice.masks[0, world] = wants[0]
            choice.masks[1, world] = wants[1] | wants[2]
        firsts += _votes_in_block(wants[0] == 1)
        stale += _votes_in_block(wants[1] == 1)
    if wp.tid() == 0:
        sorts = stale > 0 and (_MOST_STEPPING * stale >= firsts or choice.waited[0] >= _PATIENCE)
        choice.waited[0] = wp.where(sorts or stale == 0, 0, choice.waited[0] + 1)
        choice.runs[0] = wp.where(firsts > 0 and not sorts, 1, 0)
        choice.runs[1] = wp.where(sorts, 1, 0)


class Masks:
    """The masks of one loop or branch, and the conditions that take the place of each world's own."""

    def __init__(self, conditions: Sequence[Sequence[wp.array]], outer: wp.array) -> None:
        choice = self._choice = Choice()
        rows = [OwnConditions() for _ in conditions]
        for row, own in zip(rows, conditions, strict=True):
            row.first, row.must_sort, row.may_sort = (*own, None, None)[:3]
        choice.conditions, choice.outer = wp.array(rows, dtype=OwnConditions), outer
        choice.masks = wp.zeros((2, len(outer)), wp.int32)
        choice.runs, choice.waited = wp.zeros(2, wp.int32), wp.zeros(1, wp.int32)
        self.by_body = [choice.masks[0], choice.masks[1]]
        self.conditions = [choice.runs[:1], choice.runs[1:], choice.runs[1:]][: len(conditions[0])]

    def launch_choose(self) -> None:
        threads = _GPU_THREADS if self._choice.outer.device.is_cuda else 1
        wp.launch(choose, threads, [self._choice, threads], block_dim=threads)
