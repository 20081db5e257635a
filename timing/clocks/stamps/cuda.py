"""Stamps on a GPU. They go straight to the driver, so a graph that Warp saves to a file holds none."""

import threading
from itertools import count, islice

from timing.clocks import driver
from timing.clocks.stamps.ring import FIRST_ALIGNING, NUMBER_BITS, SLOTS, Ring, RingReader

_ALIGNMENT_TRIES = 4
_PTX = f"""
.global .u64 written;

.visible .entry timing_stamp(.param .u64 ring_parameter, .param .u64 number_parameter)
{{
    .reg .u64 now, address, number, position, slot, first_word;
    mov.u64 now, %globaltimer;
    ld.param.u64 address, [ring_parameter];
    ld.param.u64 number, [number_parameter];
    atom.global.add.u64 position, [written], 1;
    rem.u64 slot, position, {SLOTS};
    mad.lo.u64 address, slot, 16, address;
    div.u64 first_word, position, {SLOTS};
    add.u64 first_word, first_word, 1;
    shl.b64 first_word, first_word, {NUMBER_BITS};
    or.b64 first_word, first_word, number;
    st.volatile.v2.u64 [address], {{first_word, now}};  // one store, so that the host never sees half of it
    ret;
}}
"""


class CudaStamps:
    """The stamp kernel and the ring of one context. Neither is ever freed, since a graph may outlive its recorder."""

    def __init__(self, context: int) -> None:
        self._context = context
        with driver.in_context(context):
            self.card = driver.get("cuCtxGetDevice")
            self._kernel = driver.load_kernel(_PTX, "timing_stamp")
            self._own_stream = driver.new_stream()
            on_host, self._address = driver.mapped_memory(16 * SLOTS)
        self.ring = Ring(on_host)
        self._aligning_numbers = count(FIRST_ALIGNING)
        """Each try has a number of its own, since several threads may align at once."""

    def stamp(self, stream: int, number: int) -> None:
        with driver.in_context(self._context):
            driver.launch_one_thread(self._kernel, stream, self._address, number)

    def clock_offset(self) -> int:
        """What to add to a stamp's time to get the host's [ns]. Waking makes it a few microseconds too large."""
        reader, stream, seen_at = RingReader(self.ring), self._own_stream, {}
        for number in islice(self._aligning_numbers, _ALIGNMENT_TRIES):
            with (
                driver.in_context(self._context),
                driver.arguments_for_one_thread(self._kernel, stream, self._address, number) as launch,
            ):
                seen_at[number] = driver.finishing_time(stream, "cuLaunchKernel", *launch)
        return min(seen_at[number] - time for number, time in reader.take()[0].tolist() if number in seen_at)


by_context: dict[int, CudaStamps] = {}
_making = threading.Lock()


def stamps_of(stream: int) -> CudaStamps:
    context = driver.context_of(stream)
    with _making:
        if context not in by_context:
            by_context[context] = CudaStamps(context)
    return by_context[context]
