"""How a child process learns that it is to be timed, and where its log goes."""

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

VARIABLE = "TIMING_RUN"
_TIMEOUT_S = 10
Role = Literal["child", "terminated", "writing"]
"""A child that has a log; one that was stopped on purpose; a process whose log is still being written."""


@dataclass(frozen=True)
class Plan:
    """What `timing run` was asked for. Every process of the program has the same one."""

    settings: dict[str, Any]
    """The settings for the log's first record."""
    log: str
    """The first process's log."""
    folder: str
    """A temporary folder, with an empty file for each `Role` that a process has."""
    first_process: int
    is_sweep: bool = False
    """Whether the first process is a sweep, which also times programs without Warp and wants their recorders' logs."""

    def variables(self) -> dict[str, str]:
        """Return the environment variables that make every new Python process run `startup/sitecustomize.py`."""
        startup = str(Path(__file__).parents[1] / "attach" / "startup")
        path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
        return {VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": path}

    def log_of(self, process: int) -> Path:
        log = Path(self.log)
        return log if process == self.first_process else log.with_name(f"{log.stem}.{process}{log.suffix}")

    def log_of_recorder(self) -> Path | None:
        """Where a recorder that opens now must copy its log, if a sweep is still waiting for it."""
        if not self.is_sweep or not Path(self.folder).is_dir():
            return None
        return Path(self.folder, f"recorder.{os.getpid()}.{time.monotonic_ns()}.jsonl")

    def register(self, process: int, role: Role) -> Path:
        """Record that a process has a role, and return the file that says so."""
        file = Path(self.folder, f"{process}.{role}")
        with suppress(FileNotFoundError):  # the first process may have ended already
            file.touch()
        return file

    def registered(self, role: Role) -> list[int]:
        return sorted(int(path.stem) for path in Path(self.folder).glob(f"*.{role}"))

    def wait_for_writers(self) -> None:
        """Wait for the logs of killed processes, whose writers finish a moment after them."""
        import psutil  # psutil must not be imported before the program is.

        deadline = time.monotonic() + _TIMEOUT_S
        while not all(map(psutil.pid_exists, self.registered("writing"))) and time.monotonic() < deadline:
            time.sleep(0.01)


def inherited_plan() -> Plan | None:
    return Plan(**json.loads(os.environ[VARIABLE])) if VARIABLE in os.environ else None
