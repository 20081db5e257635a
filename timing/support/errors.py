"""The errors that a user of `timing` can meet."""


class DeviceError(RuntimeError):
    """The device reported a failure, so no time measured after it can be trusted."""


class CaptureError(RuntimeError):
    """A call that must wait for the device was made while a graph was being captured."""

    def __init__(self) -> None:
        super().__init__(
            "the timer cannot wait, read back or time other work during graph capture, because captured work "
            "does not run yet. Capture first, then make this call after wp.capture_launch(graph)."
        )


class LogError(ValueError):
    """A log cannot be read. The message names the file and, where there is one, the line."""
