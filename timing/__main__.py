"""python -m timing run | report | compare | probe"""

import argparse
import importlib.util
import math
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from timing.analysis.compare import compare
from timing.commands import BAD_INPUT, FAILED, INTERRUPTED, Parser
from timing.errors import DeviceError, LogError
from timing.log.reader import read_log
from timing.log.run import Run
from timing.log.writer import require_log_path
from timing.report import exports, sections
from timing.report.blocks import Note
from timing.report.comparison import describe_comparison
from timing.report.terminal import complain, show


def _run(options: Namespace) -> Any:
    from timing.recorder import Recorder
    from timing.unedited import run_program

    is_module = options.module is not None
    words = [*(options.module or ()), *options.program]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise ValueError("name a script, or a module after -m")
    target, *arguments = words
    try:
        found = importlib.util.find_spec(target) if is_module else os.path.exists(target)
    except ImportError:
        found = None
    if not found:
        raise ValueError(f"there is no {'module' if is_module else 'script'} {target}")
    log = options.log and options.log.resolve()
    if log:
        _require_new_files([log], [Path(word) for word in words])
        require_log_path(log)
        log.parent.mkdir(parents=True, exist_ok=True)
        log.open("ab").close()
    recorder = Recorder(
        log,
        mode=options.timing,
        warmup=options.warmup,
        kernels=options.kernels,
        name=target,
        parameters={"arguments": arguments},
        output="details",
    )
    return run_program(recorder, target, is_module, arguments)


def _require_new_files(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    taken = {path.resolve() for path in inputs}
    for path in outputs:
        if path.resolve() in taken:
            raise ValueError(f"writing {path} would overwrite another of this command's files; choose a new name")
        taken.add(path.resolve())


def _logs(path: Path) -> list[Path]:
    logs = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    if not logs:
        raise LogError(f"the folder {path} has no .jsonl logs")
    return logs


def _report(options: Namespace) -> int:
    paths = [log for path in options.logs for log in _logs(path)]
    outputs = [path for path in (options.html, options.csv, options.trace) if path]
    _require_new_files(outputs, paths)
    runs = [read_log(path) for path in paths]
    for run in runs:
        show([*sections.describe(run, details=True), Note("")])
    for path in outputs:
        path.parent.mkdir(parents=True, exist_ok=True)
    if options.html:
        from timing.report.page import write_page

        write_page(options.html, runs)
    if options.csv:
        exports.write_csv(options.csv, [(str(path), run) for path, run in zip(paths, runs, strict=True)])
    if options.trace:
        exports.write_trace(options.trace, runs)
    show(Note(f"Wrote {path}") for path in outputs)
    return 0


def _measured(path: Path) -> Run:
    run = read_log(path)
    if not run.frames.measured.count:
        raise LogError(f"{path} has no measured frame to compare")
    return run


def _compare(options: Namespace) -> int:
    before, after = ([_measured(log) for log in _logs(path)] for path in (options.a, options.b))
    changes = compare(before, after)
    show(describe_comparison(before, after, changes))
    for change in changes if options.fail_above is not None else ():
        growth = (change.ratio or 1) - 1
        if change.phase in ("wall", "execute") and change.verdict == "slower" and growth > options.fail_above:
            complain(f"{change.phase} is {growth:.1%} slower, over the limit of {options.fail_above:.1%}")
            return FAILED
    return 0


def _probe(options: Namespace) -> int:
    import warp as wp

    from timing import probes
    from timing.devices import select_device

    device = select_device(options.device)
    wp.config.log_level = wp.LOG_WARNING
    if options.what == "idle":
        if not options.longest >= 0:
            raise ValueError(f"--longest is a pause in seconds, not {options.longest}")
        probes.idle_latency(device, options.longest, options.log)
    elif device.is_cpu:
        show([Note("The CPU has no launch queue: each launch runs at once. Examples take --emulate-queue DEPTH.")])
    elif (depth := probes.queue_depth(device)) is None:
        complain(f"the queue of {device.name} did not fill within half a second, or launches block")
        return FAILED
    else:
        scale = os.environ.get("CUDA_SCALE_LAUNCH_QUEUES", "not set")
        show(
            [
                Note(
                    f"{device.name}: {depth:,} launches are queued before the host blocks "
                    f"(CUDA_SCALE_LAUNCH_QUEUES: {scale})."
                )
            ]
        )
    return 0


def _percent(text: str) -> float:
    try:
        value = float(text.strip().removesuffix("%")) if text.strip().endswith("%") else math.nan
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage such as 5%")
    return value / 100


def _parser() -> Parser:
    parser = Parser("python -m timing", "True timing for Warp programs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="time a Warp program without editing it")
    run.add_argument("--log", type=Path, metavar="FILE", help="write a JSON Lines log")
    run.add_argument("--timing", choices=("sync", "async"), default="sync", help="default: sync")
    run.add_argument("--warmup", type=int, default=2, metavar="F", help="frames kept out of the statistics (2)")
    run.add_argument("--kernels", action="store_true", help="also time each kernel")
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    run.add_argument("program", nargs=argparse.REMAINDER, help="a script, and its arguments")
    run.set_defaults(command=_run)

    report = commands.add_parser("report", help="summarize logs")
    report.add_argument("logs", nargs="+", type=Path, metavar="LOG", help="a log, or a folder of them")
    report.add_argument("--html", type=Path, metavar="FILE", help="write one page with plots")
    report.add_argument("--csv", type=Path, metavar="FILE", help="write a table of the frames")
    report.add_argument("--trace", type=Path, metavar="FILE", help="write a Chrome trace, which Perfetto opens")
    report.set_defaults(command=_report)

    versus = commands.add_parser("compare", help="say whether B is faster or slower than A")
    for side in "ab":
        versus.add_argument(side, type=Path, metavar=side.upper(), help="a log, or a folder of repeats")
    limit = "exit with status 1 if wall or execute is slower by more than this, such as 5%%"
    versus.add_argument("--fail-above", type=_percent, metavar="PERCENT", help=limit)
    versus.set_defaults(command=_compare)

    probe = commands.add_parser("probe", help="measure the launch queue's depth, or latency after a pause")
    probe.add_argument("what", choices=("queue", "idle"))
    probe.add_argument("--device", help="default: a GPU if there is one")
    probe.add_argument("--log", type=Path, metavar="FILE", help="idle: write a log, which report --html plots")
    probe.add_argument("--longest", type=float, default=10.0, metavar="S", help="idle: the longest pause (10)")
    probe.set_defaults(command=_probe)
    return parser


def main(arguments: Sequence[str] | None = None) -> Any:
    options = _parser().parse_args(arguments)
    try:
        return options.command(options)
    except (ValueError, OSError) as error:
        complain(
            f"cannot write {error.filename}: {error.strerror}"
            if isinstance(error, OSError) and error.filename
            else error
        )
        return BAD_INPUT
    except DeviceError as error:
        complain(error)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    raise SystemExit(main())
