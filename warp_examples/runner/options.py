"""The command line."""

import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from timing.commands import Parser
from warp_examples.runner import values
from warp_examples.runner.example import Example


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _parser(example: Example) -> Parser:
    parser = Parser(f"python -m warp_examples.{example.name}", example.description)
    scenes = ", ".join(example.scenes) + (", or a .toml file" if example.read_scene else "")

    add = parser.add_argument_group("simulation").add_argument
    add("--particles", type=values.count, metavar="N", help="exactly N, such as 65536, 1e6, 250k or 4M")
    frames = f"the total, warm-up and resumed frames included (default: {example.frames})"
    add("--frames", "--num-frames", type=values.whole(0), metavar="F", help=frames)
    add("--device", metavar="D", help="cpu, cuda or cuda:1 (default: a GPU if there is one)")
    add("--scene", metavar="S", help=f"{scenes} (default: the first)")
    add("--seed", type=values.whole(0), metavar="S", help="of the scene's random numbers (default: 0)")

    add = parser.add_argument_group("timing").add_argument
    add("--timing", choices=("sync", "async"), default="sync", help="sync keeps the phases apart (default)")
    add("--max-in-flight", type=values.whole(1), metavar="K", help="in async mode, at most K unfinished frames")
    readback = "what to copy to the host each frame (default: summary in sync mode, none in async)"
    add("--readback", choices=("none", "summary", "positions"), help=readback)
    add("--warmup", type=values.whole(0), metavar="F", help="frames kept out of the statistics (default: 2)")
    add("--kernels", action="store_true", help="also time each kernel, and show the critical path")
    add("--rate", type=values.positive, metavar="HZ", help="pace the frames; the pauses are not booked as work")
    emulate = "on the CPU, run the kernels in a worker thread behind a queue this deep, as a GPU would"
    add("--emulate-queue", type=values.whole(4), metavar="DEPTH", help=emulate)
    add("--time-limit", type=values.positive, metavar="S", help="stop early, so that frames and drain take S seconds")
    add("--log", type=_path, metavar="FILE", help="write a JSON Lines log")
    add("--per-frame", action="store_true", help="print a row for every frame")
    add("--quiet", action="store_true", help="print only errors and warnings")

    add = parser.add_argument_group("pictures").add_argument
    add("--headless", action="store_true", help="open no window (the default)")

    add = parser.add_argument_group("files").add_argument
    add("--input", type=_path, metavar="FILE", help="start from these particles")
    add("--save", type=_path, metavar="FILE.npz", help="write the final state, also on Ctrl-C or SIGTERM")
    return parser


def _check_paths(parser: Parser, options: Namespace) -> None:
    """No output may overwrite an input or another output, except a state that replaces the one it came from."""
    seen: dict[Path, str] = {}
    for flag in ("input", "resume", "scene", "save", "log", "dump", "output"):
        if path := getattr(options, flag, None):
            other = seen.setdefault(Path(path).resolve(), flag)
            if other != flag and (other, flag) != ("resume", "save"):
                parser.error(f"--{flag} would overwrite the file of --{other}, {path}; give it another name")
    if options.save and options.save.suffix.lower() != ".npz":
        parser.error(f"--save writes a NumPy archive, so {options.save} must end in .npz")


def parse_options(example: Example, arguments: Sequence[str] | None) -> Namespace:
    parser = _parser(example)
    options = parser.parse_args(arguments)
    if options.max_in_flight and options.timing != "async":
        parser.error("--max-in-flight needs --timing async")
    if options.emulate_queue:
        if options.device not in (None, "cpu"):
            parser.error("--emulate-queue runs on the CPU; a GPU has a real queue")
        options.device = "cpu"
    _check_paths(parser, options)
    options.readback = options.readback or ("summary" if options.timing == "sync" else "none")
    return options
