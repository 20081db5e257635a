"""Drives the native listener as CUPTI and the driver would, with CUPTI's own record layouts and no GPU."""

import ctypes
import itertools
import shutil
import struct
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from time import perf_counter_ns as now

from timing.sources import native
from timing.sources.driver_calls import rule_for

DRIVER_DOMAIN, RESOURCE_DOMAIN, GRAPH_NODE_CREATED, NOT_READY = 1, 3, 13, 600
TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 8
PAGEABLE, PINNED, DEVICE = 1, 2, 3
COMMAND_BUFFER_FULL = 6 << 16
NOT_COMPATIBLE, ANOTHER_SUBSCRIBER = 14, 39
SERIAL_KERNEL_RECORDS, KERNEL_RECORDS, GRAPH_RECORDS = 3, 10, 51
WORK_RECORDS = {1, 2, 10}
RECORD_SIZE = 216
STREAM = 7
_NAME = ctypes.create_string_buffer(b"step")


class CallbackData(ctypes.Structure):
    _fields_ = (
        ("callbackSite", c_int),
        *((name, c_void_p) for name in ("functionName", "functionParams", "functionReturnValue", "symbolName")),
        ("context", c_void_p),
        ("contextUid", c_uint32),
        ("correlationData", c_void_p),
        ("correlationId", c_uint32),
    )


def _function(*arguments):
    return CFUNCTYPE(c_int, *arguments)


def _record(kind, *fields):
    """Each field is an offset in CUPTI's struct, a format and a value."""
    record = bytearray(RECORD_SIZE)
    for offset, form, value in ((0, "I", kind), *fields):
        struct.pack_into(form, record, offset, value)
    return record


def kernel(correlation, start, end):
    times = (16, "Q", start), (24, "Q", end)
    return _record(10, *times, (48, "I", STREAM), (92, "I", correlation), (104, "P", ctypes.addressof(_NAME)))


def copy(correlation, start, end, direction, host_memory, nbytes):
    kinds = (4, "B", direction), (5, "B", host_memory), (6, "B", DEVICE)
    times = (16, "Q", start), (24, "Q", end)
    return _record(1, *kinds, (8, "Q", nbytes), *times, (40, "I", STREAM), (44, "I", correlation))


def graph(correlation, start, end):
    return _record(GRAPH_RECORDS, (4, "I", correlation), (8, "Q", start), (16, "Q", end), (36, "I", STREAM))


def overhead(correlation, start, end, cause):
    return _record(17, (4, "I", cause), (24, "Q", start), (32, "Q", end), (40, "I", correlation))


class PretendCupti:
    """It loads a copy of the listener, so that the process's own is left alone."""

    def __init__(self, folder):
        path = shutil.copy(native.library_path(), folder)
        self.listener, self._library = native.Listener(path), ctypes.PyDLL(str(path))
        self.enabled = set()
        self.unfinished = []
        """The buffers that only a forced flush hands back."""
        self.is_taken = self.is_subscribed = False
        self.callbacks = set()
        self.clock, self.clock_changes = None, []
        """Each change is how many buffers were unfinished when it was made."""
        self.disabled_at = self.flushed_at = 0
        self._correlations, self._rules = itertools.count(1), {}
        flag, address = c_int, c_void_p
        self._functions = {
            "cuptiSubscribe": _function(POINTER(address), address, address)(self._subscribe),
            "cuptiUnsubscribe": _function(address)(lambda handle: setattr(self, "is_subscribed", False) or 0),
            "cuptiEnableCallback": _function(flag, address, c_int, c_int)(self._enable_callback),
            "cuptiEnableAllDomains": _function(flag, address)(lambda is_on, handle: self.callbacks.clear() or 0),
            "cuptiGetTimestamp": _function(POINTER(c_int64))(self._read_clock),
            "cuptiActivityRegisterTimestampCallback": _function(address)(self._set_clock),
            "cuptiActivityRegisterCallbacks": _function(address, address)(lambda on_request, on_completion: 0),
            "cuptiActivityEnable": _function(c_int)(self._enable),
            "cuptiActivityDisable": _function(c_int)(self._disable),
            "cuptiActivityGetNextRecord": _function(address, c_size_t, POINTER(address))(self._next_record),
            "cuptiActivityFlushAll": _function(c_uint32)(self._flush),
            "cuptiFinalize": _function()(lambda: setattr(self, "is_taken", False) or 0),
        }
        self.is_busy = False
        """Whether the driver says that a stream has unfinished work."""
        self._driver = {name: _function()(lambda: 0) for name, _ in native.DriverFunctions._fields_}
        self._driver["cuStreamQuery"] = _function()(lambda: NOT_READY * self.is_busy)
        addresses = {name: ctypes.cast(function, c_void_p) for name, function in self._driver.items()}
        self.listener.set_driver(byref(native.DriverFunctions(**addresses)))
        self.introduce()
        self.listener.record_whole_graphs(True)

    def introduce(self, **lacking):
        addresses = {name: ctypes.cast(function, c_void_p) for name, function in self._functions.items()}
        abilities = dict.fromkeys(("is_good_for_graphs", "may_decline_requests"), True)
        self.listener.set_cupti(byref(native.CuptiFunctions(**addresses, **abilities | lacking)))

    def _subscribe(self, handle, on_callback, unused):
        if self.is_taken or self.is_subscribed:
            return ANOTHER_SUBSCRIBER
        handle[0], self.is_subscribed = 1, True
        return 0

    def _enable_callback(self, is_on, handle, domain, number):
        self.callbacks.add((domain, number))
        return 0

    def _enable(self, kind):
        if kind == SERIAL_KERNEL_RECORDS and KERNEL_RECORDS in self.enabled:
            return NOT_COMPATIBLE
        self.enabled.add(kind)
        return 0

    def _disable(self, kind):
        self.enabled.discard(kind)
        self.disabled_at = now()
        return 0

    def _read_clock(self, reading):
        reading[0] = CFUNCTYPE(c_int64)(self.clock)() if self.clock else 0
        return 0

    def _set_clock(self, clock):
        self.clock = clock
        self.clock_changes.append(len(self.unfinished))
        return 0

    @staticmethod
    def _next_record(buffer, size, record):
        record[0] = record[0] + RECORD_SIZE if record[0] else buffer
        return record[0] >= buffer + size

    def _flush(self, is_forced):
        self.flushed_at = now()
        while is_forced and self.unfinished:
            self.complete(buffer=self.unfinished.pop())
        return 0

    def call(self, name, *arguments, status=0, meanwhile=None, correlation=None):
        """Make a driver call, and return its correlation."""
        if name not in self._rules:
            self._rules[name] = len(self._rules) + 1
            self.listener.set_rule(self._rules[name], *rule_for(name))
        words, result, kept = (c_uint64 * 12)(*arguments), c_int(status), c_uint64()
        places = map(ctypes.addressof, (words, result))
        correlation = correlation or next(self._correlations)
        data = CallbackData(0, None, *places, None, 1, 1, ctypes.addressof(kept), correlation)
        self._library.timing_on_callback(None, DRIVER_DOMAIN, self._rules[name], byref(data))
        if meanwhile:
            meanwhile()
        data.callbackSite = 1
        self._library.timing_on_callback(None, DRIVER_DOMAIN, self._rules[name], byref(data))
        return data.correlationId

    def add_graph_node(self):
        self._library.timing_on_callback(None, RESOURCE_DOMAIN, GRAPH_NODE_CREATED, None)

    def build_graph(self, handle):
        result = c_uint64(handle)
        self.call("cuGraphInstantiateWithFlags", ctypes.addressof(result))

    def request_buffer(self):
        buffer, size, most_records = c_void_p(), c_size_t(), c_size_t()
        self._library.timing_on_buffer_requested(byref(buffer), byref(size), byref(most_records))
        assert size.value >= 4 * RECORD_SIZE if buffer else size.value == 0
        return buffer

    def complete(self, *records, buffer=None):
        """Hand over a buffer of up to four records."""
        buffer, data = buffer or self.request_buffer(), b"".join(records)
        ctypes.memmove(buffer, data, len(data))
        self._library.timing_on_buffer_completed(None, 0, buffer, c_size_t(len(data)), c_size_t(len(data)))

    def finished_calls(self, is_last=False):
        calls, start = [], now()
        while now() == start:  # A call counts only if it returned before the flush began.
            pass
        self.listener.flush(is_last)
        self.listener.move_calls(calls)
        return calls
