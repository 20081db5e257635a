"""python -m warp_examples.scale --particles 10k,100k,1M"""

import signal
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import warp as wp

from timing.clocks.cpu import processor_name
from timing.commands import BAD_INPUT, FAILED, INTERRUPTED, Parser
from timing.devices import select_device
from timing.probes import queue_depth
from timing.report.blocks import Note
from timing.report.terminal import complain, show
from warp_examples import catalog
from warp_examples.core.memory import largest_count, usable_memory
from warp_examples.errors import InputError
from warp_examples.files.atomic import require_writable
from warp_examples.runner import Example, values
from warp_examples.scale.counts import geometric, parse_counts
from warp_examples.scale.sweep import Setup, Sweep
from warp_examples.scale.table import Results


def _options(arguments: Sequence[str] | None) -> Namespace:
    parser = Parser(
        "python -m warp_examples.scale", "Runs an example at growing counts, and shows where the queue fills."
    )
    add = parser.add_argument
    add("--example", default="dem", metavar="NAME", help="dem (the default), sph, nbody, or a module of your own")
    add("--scene", metavar="S", help="one of the example's scenes (default: its first)")
    counts = "a list such as 10k,100k,1M, or a range such as 10k..64M (×4) or 10k..1M:10 (default: from free memory)"
    add("--particles", type=parse_counts, metavar="COUNTS", help=counts)
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="a rerun goes on from what is there (default: scale-results/NAME-SCENE)",
    )
    add("--budget", type=values.positive, default=110.0, metavar="S", help="seconds for all counts (default: 110)")
    add("--device", metavar="D", help="default: a GPU if there is one")
    add(
        "--emulate-queue",
        type=values.whole(4),
        metavar="DEPTH",
        help="run on the CPU, with this depth (default there: 48)",
    )
    return parser.parse_args(arguments)


def _default_counts(example: Example, scene: str, device: wp.Device) -> list[int]:
    """Around the example's usual count, up to where a frame costs some 64 times as much or memory runs short."""
    sample = example.scenes[scene](1000, 0)
    fits = largest_count(lambda count: example.solver.footprint(sample, count), usable_memory(device) // 2)
    usual = example.gpu_particles if device.is_cuda else example.cpu_particles
    last = max(1, min(fits, int(float(f"{usual * (60 if device.is_cuda else 4) ** (1 / example.exponent):.2g}"))))
    first = max(1, min(last, int(float(f"{usual / (100 if device.is_cuda else 16) ** (1 / example.exponent):.1g}"))))
    return geometric(
        first, last, 10 ** (1 / example.exponent) if device.is_cuda and example.exponent == 1 else 4 / example.exponent
    )


def _sweep(options: Namespace) -> int:
    if options.emulate_queue and options.device not in (None, "cpu"):
        raise InputError("--emulate-queue runs on the CPU; a GPU has a real queue")
    device = select_device("cpu" if options.emulate_queue else options.device)
    wp.config.log_level = wp.LOG_WARNING
    module, example = catalog.find(options.example)
    scene = options.scene or next(iter(example.scenes))
    if scene not in example.scenes:
        raise InputError(f"{example.name} has no scene {scene!r}; choose from {', '.join(example.scenes)}")
    counts = options.particles or _default_counts(example, scene, device)
    folder = options.output or Path("scale-results", f"{example.name}-{scene}")
    require_writable(folder, folder=True)

    emulated = None if device.is_cuda else options.emulate_queue or 48
    depth = emulated or queue_depth(device) or 1024
    setup = Setup(module, scene, device.alias, device.name if device.is_cuda else processor_name(), emulated)
    sweep = Sweep(setup, folder, depth, lambda line: show([Note(line)]))
    if emulated:
        show(
            [
                Note(
                    f"The CPU has no launch queue, so one of depth {depth} is emulated. The kernels "
                    "and their times are real."
                )
            ]
        )
    status = 0
    try:
        sweep.compile()
        sweep.run(counts, options.budget)
    except KeyboardInterrupt:
        status = INTERRUPTED
    results = Results(sweep, counts)
    show([results.table(), *results.verdict()])
    results.write()
    again = " Run the same command again to go on." if status else ""
    show([Note(f"Wrote {folder / 'report.html'}, results.csv and the logs.{again}")])
    return status or (0 if results.runs else FAILED)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options(arguments)
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no child is left running
    try:
        return _sweep(options)
    except (ValueError, OSError) as error:
        complain(error)
        return BAD_INPUT if isinstance(error, ValueError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous)


if __name__ == "__main__":
    raise SystemExit(main())
