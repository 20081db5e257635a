"""A fixture for programs that `timing run` times on the CPU."""

import textwrap
from types import SimpleNamespace

import pytest

from timing.log.reader import read_log

START = """
import threading, time
import warp as wp
wp.config.log_level = wp.LOG_WARNING
wp.set_device("cpu")
from cpu_load import work, values
def timer(name, **options):
    return wp.ScopedTimer(name, **{"print": False, **options})
"""


@pytest.fixture
def timed(command, tmp_path):
    def run(program, *flags, **outcome):
        (tmp_path / "program.py").write_text(START + textwrap.dedent(program))
        done = command("timing", "run", "--log", "run.jsonl", "--kernels", *flags, "program.py", **outcome)
        log = read_log(tmp_path / "run.jsonl")
        return SimpleNamespace(
            text=" ".join(done.stderr.split()),
            how=log.header.get("frames_found"),
            frames=log.frames.detail,
            summary=log.last("summary"),
            calls={row["name"]: row["calls"] for row in log.last("kernels").get("rows", ())},
        )

    return run
