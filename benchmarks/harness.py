"""What the benchmarks share: choosing cases, a synchronized stopwatch, and the table."""

import argparse
import contextlib
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import psutil
import warp as wp

from timing.clocks.devices import select_device
from timing.log.machine import processor_name
from timing.log.reader import read_log
from timing.log.run import Run

Row = tuple[str, str]
"""What was measured, and the figure."""
Case = Callable[[wp.Device], Iterator[Row]]


def seconds(step: Callable[[], object], repeats: int, device: wp.Device) -> float:
    """Wall time for `repeats` calls, from an idle device until it is idle again."""
    wp.synchronize_device(device)
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    wp.synchronize_device(device)
    return time.perf_counter() - start


def run_example(words: str, *more: str) -> tuple[Run, int]:
    """Run `python -m warp_examples.<words>`; return its log, and its peak host memory as polled [bytes]."""
    name, *flags = words.split()
    with tempfile.TemporaryDirectory() as folder:
        log, peak = Path(folder, "log"), 0
        job = psutil.Popen([sys.executable, "-m", f"warp_examples.{name}", *flags, *more, "--quiet", f"--log={log}"])
        while job.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, job.memory_info().rss)
            time.sleep(0.02)
        if job.returncode:
            raise SystemExit(job.returncode)
        return read_log(log), peak


def main(description: str | None, gpu_cases: Mapping[str, Case], cpu_cases: Mapping[str, Case]) -> None:
    parser = argparse.ArgumentParser(description=description)
    names = ", ".join(dict.fromkeys([*gpu_cases, *cpu_cases]))
    parser.add_argument("cases", nargs="*", help=f"any of {names} (default: all that suit the device)")
    parser.add_argument("--device")
    parser.add_argument("--output", type=Path, help="also write the table to this Markdown file")
    options = parser.parse_args()
    device = select_device(options.device)
    wp.config.log_level = wp.LOG_WARNING
    cases = gpu_cases if device.is_cuda else cpu_cases
    if not cases or set(options.cases) - set(cases):
        parser.error(f"on {device} the cases are: {', '.join(cases) or 'none; this needs a GPU'}")
    name = device.name if device.is_cuda else processor_name()
    lines = [f"| {name} | measured |", "| --- | --- |"]
    print(*lines, sep="\n")
    with wp.ScopedDevice(device):
        for case in options.cases or cases:
            for row in cases[case](device):
                lines.append(f"| {' | '.join(row)} |")
                print(lines[-1], flush=True)
                if options.output:
                    options.output.write_text("\n".join(lines) + "\n", encoding="utf-8")
