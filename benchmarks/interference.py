"""How much timing slows ordinary PyTorch programs, beside PyTorch's own profiler.

Each way of watching has a process of its own. They take short turns, so that a change in the host's speed meets all.
"""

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
from benchmarks import torch_programs
from benchmarks.harness import Row, main

# Each program has the steps in a turn, which take some tenths of a second.
PROGRAMS = {
    "training": 60,
    "backward_beside_a_busy_thread": 12,
    "serving": 60,
    "prefetching": 200,
    "compiled_with_a_graph_break": 300,
}
_TURNS = 7


def _commands(program: str, log: Path) -> dict[str, list[str]]:
    turns = ["-m", "benchmarks.turns", program]
    commands = {
        "alone": [*turns, "none"],
        "`timing run --timing async`": ["-m", "timing", "run", "--timing=async", f"--log={log}", *turns, "none"],
        "a recorder": [*turns, "recorder"],
    }
    return commands | {"`torch.profiler`": [*turns, "profiler"]} if program == "training" else commands


def _answer(worker: subprocess.Popen[str]) -> float:
    assert worker.stdout is not None
    return next(float(line.removeprefix("turn:")) for line in worker.stdout if line.startswith("turn:"))


def _step_ms(commands: dict[str, list[str]], steps: int) -> dict[str, float]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with ExitStack() as running:
        workers = {
            name: running.enter_context(subprocess.Popen([sys.executable, *words], **pipes))
            for name, words in commands.items()
        }
        for worker in workers.values():  # The first turn warms up, and all take it at once.
            print(steps, file=worker.stdin, flush=True)
        for worker in workers.values():
            _answer(worker)
        turns: dict[str, list[float]] = {name: [] for name in workers}
        for _ in range(_TURNS):
            for name, worker in workers.items():
                print(steps, file=worker.stdin, flush=True)
                turns[name].append(_answer(worker))
        for worker in workers.values():
            worker.stdin.close()  # type: ignore[union-attr]
    return {name: median(times) for name, times in turns.items()}


def slowdown(program: str, device: wp.Device) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        step_ms = _step_ms(_commands(program, Path(folder, "log")), PROGRAMS[program])
        run = timing.read(Path(folder, "log"))
    alone = step_ms.pop("alone")
    figures = "; ".join(f"{name} {ms / alone - 1:+.0%}" for name, ms in step_ms.items())
    yield f"{program.replace('_', ' ')}: {alone:.2f} ms a step alone", figures
    if program == "training":
        with torch_programs.training() as step:
            true_ms = torch_programs.kernels_ms(step)
        execute, launches = (median(frame[key] for frame in run.frames) for key in ("execute_ms", "launches"))
        figure = f"async execute {execute:.3f} ms ({execute / true_ms - 1:+.1%})"
        yield f"its {launches:.0f} kernels, which sum to {true_ms:.3f} ms in `torch.profiler`", figure


if __name__ == "__main__":
    main(__doc__, {program: partial(slowdown, program) for program in PROGRAMS}, {})
