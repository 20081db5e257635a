"""python -m timing run | report | compare | probe

Each command imports what it needs when it runs, so that under `run` the program's imports come first.
"""

import argparse
import atexit
import importlib.machinery
import importlib.util
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from timing.cli.parser import BAD_INPUT, FAILED, INTERRUPTED, Parser, complain, open_closed_streams, path_argument
from timing.support.errors import DeviceError
from timing.support.units import percentage


def _module_exists(name: str) -> bool:
    """Whether a module exists. Its packages are not imported, since their code is the program's to run."""
    try:
        spec = importlib.util.find_spec(name.partition(".")[0])
    except (ImportError, ValueError):
        return False
    for part in name.split(".")[1:]:
        folders = spec and spec.submodule_search_locations
        spec = importlib.machinery.PathFinder.find_spec(part, list(folders)) if folders else None
    return spec is not None


def _run(options: Namespace) -> Any:
    from timing.attach.program import run_program, run_settings
    from timing.log.writer import LOG
    from timing.support.claims import Claims
    from timing.support.outputs import emptied, is_stream

    is_module = options.module is not None
    words = [*(options.module or ()), *options.program]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise ValueError("name a script, or a module after -m")
    target, *arguments = words
    if not (_module_exists(target) if is_module else os.path.exists(target)):
        raise ValueError(f"there is no {'module' if is_module else 'script'} {target}")
    if not is_module and Path(target).resolve().with_name("timing.py").exists():
        raise ValueError(f"the timing.py beside {target} has this package's name, and would be hidden by it; rename it")
    if options.warmup < 0:
        raise ValueError(f"--warmup is a number of frames, not {options.warmup}")
    log, claims = options.log, Claims(Path(word) for word in words)
    atexit.register(claims.release)  # This runs after the handler that finishes the log, which is registered later.
    if log:
        claims.claim(log, LOG)
        if not is_stream(log):
            log = emptied(log).resolve()
        elif log.is_file():  # This is /dev/stdout, sent to a file.
            (log := log.resolve()).open("wb").close()
    settings = run_settings(
        target, options.timing, frame=options.frame, warmup=options.warmup, kernels=options.kernels, arguments=arguments
    )
    return run_program(settings, log, is_module, arguments)


def _report(options: Namespace) -> int:
    from timing.cli.logs import report

    return report(options)


def _compare(options: Namespace) -> int:
    from timing.cli.logs import compare_logs

    return compare_logs(options)


def _probe(options: Namespace) -> int:
    from timing.cli.probe import probe

    return probe(options)


def _percent(text: str) -> str:
    try:
        percentage(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _parser() -> Parser:
    parser = Parser("python -m timing", "True timing for Python programs on a GPU.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = commands.add_parser("run", help="time a program without editing it")
    run.add_argument("--log", type=path_argument, metavar="FILE", help="write a JSON Lines log")
    run.add_argument("--timing", choices=("sync", "async"), default="sync", help="default: sync")
    run.add_argument("--warmup", type=int, default=2, metavar="F", help="frames kept out of the statistics (2)")
    frame = "what begins a frame: a timer's name, module:function, or graph (default: found from what repeats)"
    run.add_argument("--frame", metavar="WHAT", help=frame)
    run.add_argument("--kernels", action="store_true", help="also time each kernel")
    run.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module to run, and its arguments")
    run.add_argument("program", nargs=argparse.REMAINDER, help="a script, and its arguments")
    run.set_defaults(command=_run)

    report = commands.add_parser("report", help="summarize logs")
    report.add_argument("logs", nargs="+", type=path_argument, metavar="LOG", help="a log, or a folder of them")
    report.add_argument("--html", type=path_argument, metavar="FILE", help="write one page with plots")
    report.add_argument("--csv", type=path_argument, metavar="FILE", help="write a table of the frames")
    report.add_argument(
        "--trace", type=path_argument, metavar="FILE", help="write a Chrome trace, which Perfetto opens"
    )
    report.add_argument("--json", action="store_true", help="print the results as JSON, in place of the tables")
    report.set_defaults(command=_report)

    versus = commands.add_parser("compare", help="say whether B is faster or slower than A")
    for side in "ab":
        versus.add_argument(side, type=path_argument, metavar=side.upper(), help="a log, or a folder of repeats")
    limit = "exit with status 1 if a run did not finish, or if B is slower by more than this, such as 5%%"
    versus.add_argument("--fail-above", type=_percent, metavar="PERCENT", help=limit)
    versus.add_argument("--html", type=path_argument, metavar="FILE", help="write one page with plots")
    versus.add_argument("--json", action="store_true", help="print the results as JSON, in place of the tables")
    versus.set_defaults(command=_compare)

    probe = commands.add_parser("probe", help="measure the launch queue's depth, or latency after a pause")
    probe.add_argument("what", choices=("queue", "idle"))
    probe.add_argument("--device", help="default: a GPU if there is one")
    probe.add_argument("--log", type=path_argument, metavar="FILE", help="idle: write a log, which report --html plots")
    probe.add_argument("--longest", type=float, default=10.0, metavar="S", help="idle: the longest pause (10)")
    probe.set_defaults(command=_probe)
    return parser


def main(arguments: Sequence[str] | None = None) -> Any:
    open_closed_streams()
    options = _parser().parse_args(arguments)
    try:
        return options.command(options)
    except (ValueError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            complain(f"cannot write {error.filename}: {error.strerror}")
        else:
            complain(error)
        return BAD_INPUT
    except DeviceError as error:
        complain(error)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    raise SystemExit(main())
