"""Starts a sweep's processes, says how each ended, and leaves none running."""

import importlib.util
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from timing.commands import BAD_INPUT
from warp_examples.errors import InputError

COMPILE_ALLOWANCE = 90.0  # [s]
_NAMES_AN_ERROR = re.compile(r"error: |[\w.]+Error: ")
_INSTALL = 'install MPI with: pip install ".[mpi]"'


def find_launcher(command: str | None) -> list[str]:
    """The words of the user's launcher, or else the mpiexec that belongs to this Python."""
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
    """Ranks are in sessions of their own, so each is killed by itself. Only the launcher reaches other hosts."""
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


def _failure(status: int, errors: str) -> str:
    lines = [line for line in errors.splitlines() if line.strip()] or [f"exit status {status}"]
    # A launcher adds lines of its own after the program's.
    named = [line for line in lines if _NAMES_AN_ERROR.match(line)]
    last = (named or lines)[-1].removeprefix("error: ")
    if "largest count that fits" in last or "out of memory" in last:
        return f"out of memory: {last}"
    if status < 0:
        return f"crashed: {signal.strsignal(-status)}"
    return f"{'refused' if status == BAD_INPUT else 'crashed'}: {last}"


def execute(command: list[str], patience: float, grace: float = 0.0) -> str:
    """`done`, or what went wrong. A process that must stop gets `grace` seconds to end its own children."""
    with tempfile.TemporaryFile() as errors:
        # A session of its own keeps the terminal's Ctrl-C from the child, which is killed along with its queue.
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=errors, start_new_session=True
        )
        try:
            status = process.wait(patience)
        except subprocess.TimeoutExpired:
            return f"timed out after {patience:.0f} s"
        finally:
            if process.poll() is None:
                _stop(process, grace)
        errors.seek(0)
        return "done" if status == 0 else _failure(status, errors.read().decode(errors="replace"))


def execute_by(command: list[str], deadline: float, grace: float = 0.0) -> str:
    """The same, with a deadline on the clock of `time.monotonic`."""
    patience = deadline - time.monotonic()
    return execute(command, patience, grace) if patience > 0 else "not run: no time was left"
