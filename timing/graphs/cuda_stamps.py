"""Stamps on a GPU. They go straight to the driver, so a graph that Warp saves to a file holds none."""

import ctypes
import threading
from typing import Any

from timing.clocks.driver import InContext, checked, cuda, launch_one_thread, load_kernel, mapped_memory
from timing.graphs.ring import NUMBER_BITS, SLOTS, Ring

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
        self._context = cuda.CUcontext(context)
        with InContext(self._context):
            self._kernel = load_kernel(_PTX, "timing_stamp")
            on_host, on_device = mapped_memory(16 * SLOTS)
        self.ring = Ring(on_host)
        self._address = ctypes.c_uint64(on_device)

    def stamp(self, stream: Any, number: int) -> None:
        value = ctypes.c_uint64(number)
        arguments = (ctypes.c_void_p * 2)(ctypes.addressof(self._address), ctypes.addressof(value))
        with InContext(self._context):
            launch_one_thread(self._kernel, stream, ctypes.addressof(arguments))


by_context: dict[int, CudaStamps] = {}
_making = threading.Lock()


def stamps_of(stream: int) -> CudaStamps:
    context = int(checked(cuda.cuStreamGetCtx(stream)))
    with _making:
        if context not in by_context:
            by_context[context] = CudaStamps(context)
    return by_context[context]
