"""Places in a device's queue that the host can wait for."""

from typing import Protocol

from timing.clocks import driver


class Marker(Protocol):
    def is_done(self) -> bool:
        """Whether the device has passed the marker. Raises `DeviceError` if the device has failed."""

    def wait(self) -> None: ...


def event_is_done(context: int, event: int) -> bool:
    with driver.in_context(context):
        status = driver.attempt("cuEventQuery", event)
    if status != driver.NOT_READY:
        driver.check(status)
    return not status


def wait_for_event(context: int, event: int) -> None:
    with driver.in_context(context):
        driver.call("cuEventSynchronize", event)


class DisposableEvent:
    """An event that is destroyed once it has been waited for."""

    def __init__(self, context: int, event: int) -> None:
        self._context, self._event = context, event

    def is_done(self) -> bool:
        return not self._event or event_is_done(self._context, self._event)

    def wait(self) -> None:
        if event := self._event:
            wait_for_event(self._context, event)
            self._event = 0
            driver.attempt("cuEventDestroy_v2", event)


class WholeContext:
    """A marker that waits for a whole context, in place of a stream that is destroyed or belongs to another thread."""

    def __init__(self, context: int) -> None:
        self._context = context

    def is_done(self) -> bool:
        self.wait()
        return True

    def wait(self) -> None:
        driver.synchronize(self._context)
