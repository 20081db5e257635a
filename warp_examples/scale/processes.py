"""Starts a sweep's processes, says how each ended, and leaves none running."""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil

from timing.support.failures import OUT_OF_MEMORY, Failure, read_failure
from timing.support.failures import VARIABLE as FAILURE_VARIABLE
from warp_examples.errors import InputError

_POLL_EVERY = 0.5  # [s]
_TIME_TO_FINISH = 5.0  # How long a process has to finish after a Ctrl-C [s].
_LAST_BYTES = 4096
_LONGEST_MESSAGE = 300
_INSTALL = 'install MPI with: pip install ".[mpi]"'


def find_launcher(command: str | None) -> list[str]:
    """Return the words of the user's launcher, or else the mpiexec that belongs to this Python."""
    if importlib.util.find_spec("mpi4py") is None:
        raise InputError(f"--ranks needs mpi4py; {_INSTALL}")
    if command is None:
        mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
        if mpiexec is None:
            raise InputError(f"--ranks needs mpiexec, or another --launcher; {_INSTALL}")
        return [mpiexec]
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"cannot split --launcher {command!r} into words: {error}") from None
    if not words or shutil.which(words[0]) is None:
        raise InputError(f"--launcher {command!r} does not begin with a program that can be run")
    return words


def _stop(process: subprocess.Popen[bytes], grace: float) -> None:
    """Kill a process and each descendant, since ranks have their own sessions.

    The launcher first gets `grace` seconds, because only it can reach other hosts.
    """
    descendants = []
    try:
        with suppress(psutil.Error):
            descendants = psutil.Process(process.pid).children(recursive=True)
        if grace:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace)
    finally:
        process.kill()
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        process.wait()


def _kills_for_memory() -> int:
    """Count the processes that Linux has killed for lack of memory: in this cgroup if possible, or else in all."""
    for path in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with suppress(OSError, KeyError):
            return int(dict(line.split() for line in Path(path).read_text().splitlines())["oom_kill"])
    return 0


def _what_went_wrong(status: int, failure: Failure | None, was_killed_for_memory: bool, errors: IO[bytes]) -> str:
    """Describe a failure, from the process's own record or its exit status. Its last line is quoted, never parsed."""
    if failure:
        return f"{failure.cause}: {_one_line(failure.message)}"
    if status < 0 and was_killed_for_memory and -status == signal.SIGKILL:
        return f"{OUT_OF_MEMORY}: the system killed it"
    if status < 0:
        return f"crashed: {signal.strsignal(-status)}"
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - _LAST_BYTES))
    last_line = errors.read().decode(errors="replace").strip().splitlines()[-1:]
    return f"failed: exit status {status}" + "".join(
        f'; the last line printed was "{_one_line(line)}"' for line in last_line
    )


def _one_line(text: str) -> str:
    return textwrap.shorten(text, _LONGEST_MESSAGE, placeholder=" ...")


def _wait(process: subprocess.Popen[bytes], timeout: float, should_stop: Callable[[], bool]) -> str | None:
    """Wait for the process. Return why it was cut short, or None if it ended by itself."""
    kill_at = time.monotonic() + timeout
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0.0, min(_POLL_EVERY, kill_at - time.monotonic())))
            return None
        if should_stop():
            break
        if time.monotonic() >= kill_at:
            return f"timed out after {timeout:.0f} s"
    if hasattr(os, "killpg"):  # Windows has no way to send one process a Ctrl-C, so there it is killed
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_TIME_TO_FINISH)
    return "stopped"


def execute(
    command: list[str],
    timeout: float,
    grace: float = 0.0,
    should_stop: Callable[[], bool] = lambda: False,
    variables: Mapping[str, str] | None = None,
    output: Path | None = None,
) -> str:
    """Run the command, and return `done`, `stopped`, or what went wrong. `output` keeps what the process prints.

    After `timeout` seconds the process gets `grace` seconds to end its own children, and is then killed. It is sent a
    Ctrl-C as soon as `should_stop`, which is polled, returns True.
    """
    if timeout <= 0:
        return "not run: no time was left"
    with tempfile.TemporaryDirectory() as folder, (output or Path(folder, "errors")).open("w+b") as printed:
        record, kills_before = Path(folder, "failure.json"), _kills_for_memory()
        environment = {**os.environ, **(variables or {}), FAILURE_VARIABLE: str(record)}
        if output:
            environment["PYTHONUNBUFFERED"] = "1"  # so that its lines and its errors stay in order
        # A session of its own keeps the terminal's Ctrl-C from the child, which is killed along with its queue.
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=printed if output else subprocess.DEVNULL,
            stderr=printed,
            env=environment,
            start_new_session=True,
        )
        try:
            if cut_short := _wait(process, timeout, should_stop):
                return cut_short
        finally:
            if process.poll() is None:
                _stop(process, grace)
            if hasattr(os, "killpg"):  # a helper that it left running would slow the later runs
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode == 0:
            return "done"
        return _what_went_wrong(process.returncode, read_failure(record), _kills_for_memory() > kills_before, printed)
