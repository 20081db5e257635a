"""The gate: a one-thread kernel that holds a stream while the host submits.

It goes straight to the driver, so it is in none of the results that Warp keeps for the program.
"""

import ctypes
from typing import Any

from timing.clocks.driver import launch_one_thread, load_kernel, mapped_memory
from timing.clocks.protocol import GATE_TIMEOUT_NS

_PTX = f"""
// Spin until word 0 reaches the ticket. On running out of patience, put the ticket in word 1.
.visible .entry timing_gate(.param .u64 words_parameter, .param .u64 ticket_parameter)
{{
    .reg .u64 words, ticket, opened, deadline, now;
    .reg .pred is_open, in_time;
    ld.param.u64 words, [words_parameter];
    ld.param.u64 ticket, [ticket_parameter];
    mov.u64 deadline, %globaltimer;
    add.u64 deadline, deadline, {GATE_TIMEOUT_NS};
spin:
    ld.volatile.u64 opened, [words];
    setp.ge.u64 is_open, opened, ticket;
    @is_open ret;
    mov.u64 now, %globaltimer;
    setp.lt.u64 in_time, now, deadline;
    @in_time bra spin;
    st.volatile.u64 [words + 8], ticket;
    ret;
}}
"""
_OPENED, _GAVE_UP = 0, 1


class Gate:
    """Holds streams of the current context. It opens on a write to pinned memory, which needs no driver call."""

    def __init__(self) -> None:
        self._kernel = load_kernel(_PTX, "timing_gate")
        on_host, on_device = mapped_memory(16)
        self._words = (ctypes.c_uint64 * 2).from_address(on_host)
        self._words[_OPENED] = self._words[_GAVE_UP] = 0
        self._address = ctypes.c_uint64(on_device)
        self._ticket = ctypes.c_uint64(1)
        self._arguments = (ctypes.c_void_p * 2)(ctypes.addressof(self._address), ctypes.addressof(self._ticket))
        self._arguments_address = ctypes.addressof(self._arguments)

    def hold(self, stream: Any) -> None:
        launch_one_thread(self._kernel, stream, self._arguments_address)

    def release(self) -> bool:
        """Open the gate. False if it had timed out first."""
        ticket = self._ticket.value
        held = self._words[_GAVE_UP] != ticket
        self._words[_OPENED] = ticket
        self._ticket.value = ticket + 1
        return bool(held)
