"""Hears every library's calls into the CUDA driver, on every thread, through CUPTI's callbacks."""

import ctypes
from typing import Any

from timing.clocks import driver
from timing.own_calls import own_calls
from timing.sources.call_hooks import Finish
from timing.sources.driver_calls import DriverCalls, Handler, words_at
from timing.sources.interrupts import Redelivery
from timing.sources.protocol import Source

_ANOTHER_SUBSCRIBER = 39
_STREAM_VARIANTS = {"": driver.LEGACY_STREAM, "_ptsz": driver.PER_THREAD_STREAM, "_ptds": driver.PER_THREAD_STREAM}


class Unavailable(Exception):
    """CUPTI is not installed, or will not start. The message says which."""


class Taken(Unavailable):
    """CUPTI takes one subscriber, and has one already."""


class _CallbackData(ctypes.Structure):
    """The start of CUpti_CallbackData."""

    _fields_ = (
        ("has_returned", ctypes.c_int),
        ("function_name", ctypes.c_uint64),
        ("arguments", ctypes.c_uint64),
        ("status", ctypes.c_uint64),
        ("symbol_name", ctypes.c_uint64),
        ("context", ctypes.c_uint64),
    )


_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)
_callbacks: list[Any] = []
"""Kept for good, since another thread may still be inside one when its subscription ends."""


def load_cupti() -> Any:
    """The `cupti` module, with its native library loaded."""
    try:
        from cupti import cupti
    except ImportError:
        raise Unavailable("cupti-python is not installed; it needs Linux, and a Python that it is built for") from None
    try:
        cupti.get_timestamp()
    except Exception as error:  # its loader and its library raise unrelated types
        raise Unavailable(f"CUPTI would not start: {error}") from None
    return cupti


class Subscription:
    """Reports driver calls to the source's listeners until it is closed."""

    def __init__(self, source: Source) -> None:
        self._cupti, self._source = load_cupti(), source
        self.calls = DriverCalls()
        self._handlers: dict[int, tuple[Handler, int]] = {}
        self._unfinished: dict[int, Finish] = {}
        # cupti-python's own `subscribe` costs three times as much a launch, and its 13.0 hides the arguments.
        try:
            self._library = ctypes.CDLL("libcupti.so.13")
        except OSError as error:
            raise Unavailable(f"CUPTI would not start: {error}") from None
        callback = self._on_call
        _callbacks.append(_Callback(callback))
        self._subscriber = ctypes.c_void_p()
        if status := self._library.cuptiSubscribe(ctypes.byref(self._subscriber), _callbacks[-1], None):
            raise Taken if status == _ANOTHER_SUBSCRIBER else Unavailable(f"CUPTI would not start: error {status}")
        self._redelivery = Redelivery(callback, self._recover)

    def listen(self, events: bool) -> None:
        """Switch the callbacks on. The program's event records matter only where there are gates."""
        cupti = self._cupti
        identifiers = cupti.driver_api_trace_cbid.__members__
        for name, handler in self.calls.handlers(events).items():
            for suffix, default_stream in _STREAM_VARIANTS.items():
                if (identifier := identifiers.get(name + suffix)) and identifier not in self._handlers:
                    self._handlers[int(identifier)] = handler, default_stream
                    cupti.enable_callback(1, self._subscriber.value, cupti.CallbackDomain.DRIVER_API, identifier)

    def _on_call(self, user: object, domain: int, identifier: int, address: int) -> None:
        if own_calls.depth:
            return
        call = _CallbackData.from_address(address)
        # A call's arguments keep one address until it returns, which no other call in progress shares.
        arguments = call.arguments
        if call.has_returned:
            if finish := self._unfinished.pop(arguments or address, None):
                finish()
        elif (listener := self._source.listener()) and (context := call.context):
            handler, default_stream = self._handlers[identifier]
            if finish := handler(listener, context, words_at(arguments), default_stream):
                self._unfinished[arguments or address] = finish

    def _recover(self) -> None:
        self._unfinished.clear()
        for listener in self._source.listeners:
            listener.recover()

    def close(self) -> None:
        self._library.cuptiUnsubscribe(self._subscriber)
        self._redelivery.close()
        self._recover()
