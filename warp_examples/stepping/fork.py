"""Launching two kernels so that a GPU may run them at once."""

from collections.abc import Callable

import warp as wp

from warp_examples.core.launching import put_on_tape


class Fork:
    """One of many `worlds` seldom launches anything by itself, so it goes without a stream of its own."""

    def __init__(self, device: wp.Device, worlds: int = 1) -> None:
        self._device = device
        self._side = wp.Stream(device) if device.is_cuda and worlds == 1 else None

    def side_by_side(self, first: Callable[[], None], second: Callable[[], None]) -> None:
        """Launch two branches, which both follow all earlier launches and precede all later ones."""
        if put_on_tape(Fork.side_by_side, (), first, second):
            return
        if self._side is None:
            first()
            second()
            return
        self._side.wait_stream(self._device.stream)
        first()
        with wp.ScopedStream(self._side, sync_enter=False, sync_exit=True):
            second()
