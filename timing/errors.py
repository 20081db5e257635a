"""The errors that a user of `timing` can meet."""


class DeviceError(RuntimeError):
    """The device reported a failure, so no time measured after it can be trusted."""


class CaptureError(RuntimeError):
    """A scope was used while a graph was being captured."""

    def __init__(self) -> None:
        super().__init__(
            "a timing scope cannot be used during graph capture, because captured work does not run yet. "
            "Capture first, then put the scope around wp.capture_launch(graph)."
        )


class LogError(ValueError):
    """A log cannot be read. The message names the file and, where there is one, the line."""
