"""Lets a test have the GPU to itself. Two processes on one card take turns, which stretches every kernel."""

import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def card_lock(exclusive):
    with Path(tempfile.gettempdir(), "warp-particles-card.lock").open("w") as file:
        if sys.platform != "win32":
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield
