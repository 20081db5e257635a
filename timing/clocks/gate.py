"""Holds a stream while the host launches a graph, so that the events around the graph leave out that latency."""

import ctypes
from itertools import count

from timing.clocks import driver

_TIMEOUT_NS = 2_000_000  # A launch may itself wait for the stream, so the gate must open by itself in the end.
_PTX = f"""
.visible .entry timing_gate(.param .u64 address_parameter, .param .u64 ticket_parameter)
{{
    .reg .u64 address, ticket, admitted, deadline, now;
    .reg .pred is_open, is_in_time;
    ld.param.u64 address, [address_parameter];
    ld.param.u64 ticket, [ticket_parameter];
    mov.u64 deadline, %globaltimer;
    add.u64 deadline, deadline, {_TIMEOUT_NS};
spin:
    ld.volatile.u64 admitted, [address];
    setp.ge.u64 is_open, admitted, ticket;
    @is_open ret;
    mov.u64 now, %globaltimer;
    setp.lt.u64 is_in_time, now, deadline;
    @is_in_time bra spin;
    ret;
}}
"""


class Gate:
    """One thread on the device spins until a word in the host's memory has reached its ticket."""

    def __init__(self, context: int) -> None:
        self._context, self._tickets = context, count(1)
        with driver.in_context(context):
            self._kernel = driver.load_kernel(_PTX, "timing_gate")
            on_host, self._address = driver.mapped_memory(8)
        self._admitted = ctypes.c_uint64.from_address(on_host)
        self._admitted.value = 0

    def close(self, stream: int) -> int:
        """Hold the stream, and return the ticket that opens the gate again."""
        ticket = next(self._tickets)
        with driver.in_context(self._context):
            driver.launch_one_thread(self._kernel, stream, self._address, ticket)
        return ticket

    def open(self, ticket: int) -> None:
        self._admitted.value = max(self._admitted.value, ticket)


_gates: dict[int, Gate] = {}


def gate_of(context: int) -> Gate:
    """Return the context's one gate. Threads that each make a gate at the same moment all get the first."""
    return _gates.get(context) or _gates.setdefault(context, Gate(context))
