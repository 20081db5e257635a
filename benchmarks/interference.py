"""How much timing slows ordinary PyTorch programs, beside PyTorch's own profiler.

Each way of watching has a process of its own. They take short turns, so that a change in the host's speed meets all.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import warp as wp

import timing
from benchmarks.harness import Row, main

TARGETS = {
    "training": "20%",
    "backward_beside_a_busy_thread": "30%",
    "serving": "30%",
    "prefetching": "30%",
    "compiled_with_a_graph_break": "",
}
_TURNS = 9
_ASYNC, _PROFILER = "`timing run --timing async`", "`torch.profiler`"


def _commands(program: str, log: Path) -> dict[str, list[str]]:
    turns = ["-m", "benchmarks.turns", program]
    commands = {
        "alone": [*turns, "none"],
        _ASYNC: ["-m", "timing", "run", "--timing=async", f"--log={log}", *turns, "none"],
        "`timing run`": ["-m", "timing", "run", *turns, "none"],
        "a recorder": [*turns, "recorder"],
    }
    return commands | {_PROFILER: [*turns, "profiler"]} if program == "training" else commands


def _ask(worker: subprocess.Popen[str]) -> None:
    print(file=worker.stdin, flush=True)


def _answer(worker: subprocess.Popen[str]) -> dict[str, float]:
    assert worker.stdout is not None
    return next(json.loads(line.removeprefix("turn:")) for line in worker.stdout if line.startswith("turn:"))


def _take_turns(commands: dict[str, list[str]]) -> dict[str, list[dict[str, float]]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with ExitStack() as running:
        workers = {
            name: running.enter_context(subprocess.Popen([sys.executable, *words], **pipes))
            for name, words in commands.items()
        }
        for step in (_ask, _answer):  # The first turn warms up, and all take it at once.
            for worker in workers.values():
                step(worker)
        turns: dict[str, list[dict[str, float]]] = {name: [] for name in workers}
        for _ in range(_TURNS):
            for name, worker in workers.items():
                _ask(worker)
                turns[name].append(_answer(worker))
    return turns


def slowdown(program: str, device: wp.Device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.jsonl")
        turns = _take_turns(_commands(program, log))
        summary = timing.read(log).summary
    step_ms = {name: median(turn["step_ms"] for turn in results) for name, results in turns.items()}
    alone = step_ms.pop("alone")
    figures = "; ".join(f"{name} {ms / alone - 1:+.0%}" for name, ms in step_ms.items())
    yield f"{program.replace('_', ' ')}: {alone:.2f} ms a step alone", figures, TARGETS[program]
    if _PROFILER in turns:
        count, true_ms = (median(turn[key] for turn in turns[_PROFILER]) for key in ("kernels", "kernels_ms"))
        execute = summary["phases"]["execute"]["median_ms"]
        figure = f"async execute {execute:.3f} ms ({execute / true_ms - 1:+.1%})"
        yield f"its {count:.0f} kernels, which sum to {true_ms:.3f} ms in {_PROFILER}", figure, "5%"


if __name__ == "__main__":
    main(__doc__, {program: partial(slowdown, program) for program in TARGETS}, {})
