"""Turns the worlds' tapes into one sequence of launches. `core/launching.py` says what a tape is.

Each world sees the launches of its own tape, in their order. Worlds whose tapes have the same kernels form a *group*,
which shares its launches. Groups run one after another.
"""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import warp as wp

from warp_examples.core import launching
from warp_examples.core.compiling import load_modules
from warp_examples.core.launching import Flow, Launch, Launches, Tape, argument_types
from warp_examples.core.threads.launches import Threads
from warp_examples.stepping.fork import Fork
from warp_examples.stepping.merging.kernels import merged_kernel
from warp_examples.stepping.merging.masks import Masks
from warp_examples.stepping.merging.tables import MOST_AXES, Division

_BLOCKS_AHEAD = 4  # on each of a GPU's multiprocessors; about as many run at once
_WARP = 32  # A launch that does not fill one block in any world gets blocks of this many threads.


def _outline(tape: Tape) -> Hashable:
    """Return what tapes must have in common to be merged."""
    return tuple(
        (item.how, *map(_outline, item.bodies)) if isinstance(item, Flow) else (item.kernel, len(item.shape))
        for item in tape
    )


class MergedProgram:
    """Its device must be Warp's current one. It holds no world's arrays, so it is out of date once any is replaced."""

    def __init__(self, tapes: Sequence[Tape], threads: Threads) -> None:
        self._threads, self._device = threads, wp.get_device()
        self._tables: dict[bytes, wp.array] = {}
        """By their contents, since many launches have arguments in common."""
        self._modules: dict[int, set[Any]] = {}
        """By the size of a block."""
        self._launches_of = Counter[wp.Kernel]()
        groups: dict[Hashable, list[Tape]] = {}
        for tape in tapes:
            groups.setdefault(_outline(tape), []).append(tape)
        self._groups = [self._merged(group, wp.ones(len(group), wp.int32)) for group in groups.values()]
        for block_dim, modules in self._modules.items():
            load_modules(modules, self._device, block_dim)

    def launch(self) -> None:
        _launch_all(self._groups)

    def _merged(self, tapes: Sequence[Tape], mask: wp.array) -> Launches:
        parts = []
        for items in zip(*tapes, strict=True):
            parts.append((self._flow if isinstance(items[0], Flow) else self._launch)(items, mask))
        return partial(_launch_all, parts)

    def _table(self, contents: bytes, dtype: Any, rows: int) -> wp.array:
        if contents not in self._tables:
            self._tables[contents] = wp.array(np.frombuffer(contents, np.uint8))
        return wp.array(ptr=self._tables[contents].ptr, dtype=dtype, shape=rows)

    def _launch(self, launches: Sequence[Launch], mask: wp.array) -> Launches:
        kernel, shape, block_dim, _ = launches[0]
        shapes = np.ones((len(launches), MOST_AXES + 1), np.int32)
        shapes[:, : len(shape)] = [launch.shape for launch in launches]
        sizes = shapes[:, MOST_AXES] = shapes.prod(axis=1)
        if self._device.is_cuda:
            block_dim = _WARP if sizes.max() < block_dim else block_dim
            counts = -(-sizes // block_dim)
        else:
            block_dim, counts = 1, np.ones_like(sizes)
        worlds = np.repeat(np.arange(len(counts)), counts)
        blocks = np.column_stack([worlds, np.arange(len(worlds)) - (counts.cumsum() - counts)[worlds]])
        division = Division()
        division.blocks = self._table(blocks.astype(np.int32).tobytes(), wp.vec2i, len(blocks))
        division.blocks_each = int(counts[0]) if (counts == counts[0]).all() else 0
        if self._device.is_cuda:
            self._launches_of[kernel] += 1
            division.is_backwards = int(self._launches_of[kernel] % 2 == 0)
            ahead = math.ceil(_BLOCKS_AHEAD * self._device.sm_count / counts.mean())
            division.worlds_ahead = -ahead if division.is_backwards else ahead
        division.shapes, division.is_active = self._table(shapes.tobytes(), wp.vec4i, len(shapes)), mask
        columns = zip(argument_types(kernel), zip(*(launch.arguments for launch in launches), strict=True), strict=True)
        tables = [self._table(b"".join(rows), holder, len(rows)) for holder, rows in columns]
        merged = merged_kernel(kernel, len(shape))
        self._modules.setdefault(block_dim, set()).add(merged.module)
        return partial(self._threads.launch, merged, len(blocks) * block_dim, [division, *tables], block_dim=block_dim)

    def _flow(self, flows: Sequence[Flow], mask: wp.array) -> Launches:
        how, by_body = flows[0].how, list(zip(*(flow.bodies for flow in flows), strict=True))
        if how is Fork.side_by_side:
            return partial(Fork(self._device).side_by_side, *(self._merged(tapes, mask) for tapes in by_body))
        masks = Masks([flow.conditions for flow in flows], mask)
        bodies = [self._merged(tapes, own) for tapes, own in zip(by_body, masks.by_body, strict=False)]
        if how is not launching.run_if:
            bodies = [partial(_launch_all, [body, masks.launch_choose]) for body in bodies]
        return partial(_launch_all, [masks.launch_choose, partial(how, *masks.conditions, *bodies)])


def _launch_all(parts: Sequence[Launches]) -> None:
    for part in parts:
        part()
