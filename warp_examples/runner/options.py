"""The command line."""

import itertools
from argparse import SUPPRESS, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from timing.cli.parser import Parser, path_argument
from timing.support.outputs import is_same_file
from warp_examples.core.threads.cores import MOST_THREADS
from warp_examples.errors import InputError
from warp_examples.files.compressed import SUFFIXES
from warp_examples.files.particles import READING_KEYS
from warp_examples.runner import values, variations
from warp_examples.runner.example import Example

_RENDERERS = {
    "": "png",
    ".png": "png",
    ".mp4": "video",
    ".gif": "video",
    ".usd": "usd",
    ".usda": "usd",
    ".usdc": "usd",
    ".pvd": "paraview",
}
_DEFAULT_OUTPUTS = {"png": "{}-frames", "video": "{}.mp4", "usd": "{}.usd", "paraview": "{}.pvd"}


def _optional_path(text: str) -> Path | None:
    return None if text == "None" else path_argument(text)


class _RaisingParser(Parser):
    """Raises its errors, because only one of several ranks may print them."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _parser(example: Example, kind: type[Parser]) -> Parser:
    parser = kind(f"python -m warp_examples.{example.name}", example.description)
    scenes = ", ".join(example.scenes) + (", or a .toml file" if example.read_scene else "")

    add = parser.add_argument_group("simulation").add_argument
    add("--particles", type=values.count, metavar="N", help="exactly N, such as 65536, 1e6, 250k or 4M")
    usual = f"what the scene asks for, or {example.frames}" if example.frames_of else example.frames
    frames = f"the total, warm-up and resumed frames included (default: {usual})"
    add("--frames", "--num-frames", type=values.whole(0), metavar="F", help=frames)
    add("--device", metavar="D", help="cpu, cuda or cuda:1 (default: a GPU if there is one)")
    threads = "on the CPU, use at most N threads (default: one for each core, or one for each MPI rank)"
    add("--threads", type=values.whole(1, MOST_THREADS), metavar="N", help=threads if example.has_threads else SUPPRESS)
    add("--scene", metavar="S", help=f"{scenes} (default: the first)")
    add("--seed", type=values.whole(0), metavar="S", help="of the scene's random numbers (default: 0)")
    change = "change one of the scene's values; it may be repeated" if example.override else SUPPRESS
    add("--set", type=values.setting, action="append", default=[], metavar="KEY=VALUE", help=change)

    add = parser.add_argument_group("sweeps" if example.sweep else None).add_argument
    vary = "run a world for each value, as A,B,C or LOW:HIGH:COUNT; several make a grid"
    match = "search the ranges of --vary for values that give this result; it may be repeated"
    table = "write a row for each world, and a plot beside it; a sweep that is stopped can then go on"
    vary, match, table = (words if example.sweep else SUPPRESS for words in (vary, match, table))
    add("--vary", type=variations.variation, action="append", default=[], metavar="KEY=VALUES", help=vary)
    add("--match", type=variations.target, action="append", default=[], metavar="REPORT=VALUE", help=match)
    add("--table", type=path_argument, metavar="FILE.csv", help=table)

    add = parser.add_argument_group("timing").add_argument
    add("--timing", choices=("sync", "async"), default="sync", help="sync keeps the phases apart (default)")
    add("--max-in-flight", type=values.whole(1), metavar="K", help="in async mode, at most K unfinished frames")
    readback = "what to copy to the host each frame (default: summary in sync mode, none in async)"
    add("--readback", choices=("none", "summary", "positions"), help=readback)
    add("--warmup", type=values.whole(0), metavar="F", help="frames kept out of the statistics (default: 2)")
    add("--kernels", action="store_true", help="also time each kernel, and show the critical path")
    add("--rate", type=values.positive, metavar="HZ", help="pace the frames; the pauses are not counted as work")
    emulate = "on the CPU, run the kernels in a worker thread behind a queue this deep, as a GPU would"
    add("--emulate-queue", type=values.whole(4), metavar="DEPTH", help=emulate)
    add("--time-limit", type=values.positive, metavar="S", help="stop early, so that frames and drain take S seconds")
    add("--log", type=path_argument, metavar="FILE", help="write a JSON Lines log")
    add("--per-frame", action="store_true", help="print a row for every frame")
    add("--quiet", action="store_true", help="print only results, warnings and errors")

    add = parser.add_argument_group("pictures").add_argument
    add("--headless", action="store_true", help="open no window; with no --render, nothing is drawn (the default)")
    add("--render", choices=("window", *_DEFAULT_OUTPUTS), help="default: what --output's extension says")
    output = "a folder for PNG frames, a .png for the last frame, or a .mp4, .gif, .usd, .usda, .usdc or .pvd file"
    add("--output", type=_optional_path, default=SUPPRESS, metavar="PATH", help=output)
    stage = "the same as --render usd --output P; None means no output"
    add("--stage-path", "--stage_path", type=_optional_path, default=SUPPRESS, metavar="P", help=stage)
    add("--size", type=values.picture_size, default=(1280, 720), metavar="WxH", help="default: 1280x720")
    add("--render-every", type=values.whole(1), default=1, metavar="K", help="draw one frame in K")
    colors = list(example.solver.color_fields())
    add("--color", choices=colors, default=colors[0], help=f"what to colour particles by (default: {colors[0]})")
    cell = "add grids of solid fraction, velocity, stress and temperature to a .pvd, in cells of this size [m]"
    add("--fields", type=values.cell_size, metavar="CELL", help=cell if example.fields else SUPPRESS)
    box = "the box of those grids, as [[X0,X1],[Y0,Y1],[Z0,Z1]] (default: around the particles)"
    add("--fields-box", type=values.box, metavar="BOX", help=box if example.fields else SUPPRESS)

    add = parser.add_argument_group("files").add_argument
    add(
        "--input",
        type=path_argument,
        metavar="FILE",
        help="start from these particles: a table, a state, or a LAMMPS, XYZ or VTK file",
    )
    add("--save", type=path_argument, metavar="FILE.npz", help="write the final state, also on Ctrl-C or SIGTERM")
    add("--save-every", type=values.whole(1), metavar="K", help="also write it every K frames")
    add("--resume", type=path_argument, metavar="FILE.npz", help="go on from a saved state, which needs no other flag")
    add("--dump", type=path_argument, metavar="FILE", help="write a LAMMPS dump trajectory, which OVITO opens")
    add("--dump-every", type=values.whole(1), metavar="K", help="dump after every K frames (default: 1)")
    return parser


def _check_paths(parser: Parser, options: Namespace) -> None:
    """Refuse two flags that name one file, except for a state that replaces the one it came from."""
    flags = [flag for flag in ("input", "resume", "save", "log", "dump", "output") if getattr(options, flag)]
    for earlier, later in itertools.combinations(flags, 2):
        path = getattr(options, later)
        if (earlier, later) != ("resume", "save") and is_same_file(getattr(options, earlier), path):
            parser.error(f"--{later} would overwrite the file of --{earlier}, {path}; give it another name")
    if options.save and options.save.suffix.lower() != ".npz":
        parser.error(f"--save writes a NumPy archive, so {options.save} must end in .npz")


def _choose_renderer(parser: Parser, options: Namespace, name: str) -> None:
    """Settle `render` and `output` from the four flags that bear on them."""
    if getattr(options, "stage_path", None):
        if options.render not in (None, "usd") or hasattr(options, "output"):
            parser.error("--stage-path means --render usd --output; give one or the other")
        options.render, options.output = "usd", options.stage_path
    elif hasattr(options, "stage_path") and options.render == "usd" and not hasattr(options, "output"):
        options.output = None
    if not hasattr(options, "output"):
        options.output = (
            Path(_DEFAULT_OUTPUTS[options.render].format(name)) if options.render in _DEFAULT_OUTPUTS else None
        )
    if options.render == "window":
        if options.headless or options.output:
            parser.error("--render window goes with neither --headless nor --output")
    elif options.output is None:
        options.render = None
    elif options.render is None:
        options.render = "png" if options.output.is_dir() else _RENDERERS.get(options.output.suffix.lower())
        if options.render is None:
            parser.error(f"the format of {options.output} is unknown; use a folder, or one of{' '.join(_RENDERERS)}")


def scene_changes(options: Namespace) -> dict[str, Any]:
    """Return the values of `--set` that change a built-in scene. The others say how `--input` is read."""
    return {key: value for key, value in options.set.items() if not (options.input and key in READING_KEYS)}


def parse_options(example: Example, arguments: Sequence[str] | None, ranks: int = 1) -> Namespace:
    parser = _parser(example, Parser if ranks == 1 else _RaisingParser)
    options = parser.parse_args(arguments)
    if options.max_in_flight and options.timing != "async":
        parser.error("--max-in-flight needs --timing async")
    if (options.threads or 1) > 1 and not example.has_threads:
        parser.error(f"{example.name} runs on one thread, so --threads can only be 1")
    if options.dump_every and not options.dump:
        parser.error("--dump-every needs --dump FILE")
    if options.dump and options.dump.suffix.lower() in SUFFIXES:
        parser.error(f"--dump writes plain text; name it without {options.dump.suffix}, and compress it afterwards")
    if options.save_every and not options.save:
        parser.error("--save-every needs --save FILE.npz")
    for flag in ("input", "scene", "seed"):
        if options.resume and getattr(options, flag) is not None:
            parser.error(f"a saved state has its own particles and scene, so --resume does not go with --{flag}")
    options.set = dict(options.set)
    if scene_changes(options) and not example.override:
        parser.error(f"the scenes of {example.name} have no values that --set can change")
    if options.resume and set(options.set) - {"max_overlap"}:  # max_overlap changes no result.
        parser.error(
            "a saved state has its own scene, so --resume does not go with --set, but for max_overlap. "
            "To go on from its particles with other values, use --scene FILE --input STATE"
        )
    if "seed" in options.set and options.seed is not None:
        parser.error("--seed and --set seed=... both give the seed; leave one out")
    if options.emulate_queue:
        if ranks > 1:
            parser.error("ranks wait for each other in every frame, so they have no queue for --emulate-queue to fill")
        if options.device not in (None, "cpu"):
            parser.error("--emulate-queue runs on the CPU; a GPU has a real queue")
        options.device = "cpu"
    _choose_renderer(parser, options, example.name)
    if options.fields and not example.fields:
        parser.error(f"{example.name} has no fields on a grid; only dem has")
    if options.fields and options.render != "paraview":
        parser.error("--fields writes grids for ParaView, so it needs --output NAME.pvd")
    if options.fields_box and not options.fields:
        parser.error("--fields-box needs --fields CELL")
    _check_paths(parser, options)
    if variations.is_sweep(options):
        if not example.sweep:
            parser.error(f"{example.name} has no values to sweep; only dem has")
        variations.check_sweep(options, parser.error)
    options.readback = options.readback or ("summary" if options.timing == "sync" else "none")
    return options
