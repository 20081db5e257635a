"""python -m warp_examples.scale --particles 10k,100k,1M"""

import re
import signal
import zlib
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import warp as wp

from timing.benchmark.probes import queue_depth
from timing.cli.parser import BAD_INPUT, FAILED, INTERRUPTED, Parser, open_closed_streams, path_argument
from timing.clocks.devices import select_device
from timing.log.machine import processor_name
from timing.report.terminal import complain, show
from timing.support.claims import Claims
from timing.support.holds import written_as
from warp_examples import catalog
from warp_examples.core.memory import largest_count, usable_memory
from warp_examples.core.threads.cores import thread_limit
from warp_examples.errors import InputError
from warp_examples.runner import Example, values
from warp_examples.runner.signals import stop_signals
from warp_examples.scale.counts import geometric, parse_counts, parse_ranks
from warp_examples.scale.outcomes import claim_folder
from warp_examples.scale.processes import find_launcher
from warp_examples.scale.program import Program, parse_command, program_name
from warp_examples.scale.program_sweep import ProgramSweep
from warp_examples.scale.program_table import ProgramResults
from warp_examples.scale.rank_sweep import RankSweep
from warp_examples.scale.rank_table import RankResults
from warp_examples.scale.report import Report
from warp_examples.scale.sweep import ExampleSweep, Setup, Sweep, say
from warp_examples.scale.table import Results

AnySweep = TypeVar("AnySweep", bound=Sweep)


def _options(arguments: Sequence[str] | None) -> Namespace:
    parser = Parser(
        "python -m warp_examples.scale",
        "Runs an example or your own program at growing counts, and shows where the queue fills. "
        "With --ranks, shows how it scales on MPI, and checks that the bits stay the same.",
    )
    add = parser.add_argument
    add("--example", metavar="NAME", help="dem (the default), basic, sph, nbody, or a module of your own")
    add("--scene", metavar="S", help="one of the example's scenes (default: its first)")
    counts = "a list such as 10k,100k,1M, or a range such as 10k..64M (×4) or 10k..1M:10 (default: from free memory)"
    add("--particles", type=parse_counts, metavar="COUNTS", help=counts)
    add(
        "--output",
        type=path_argument,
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
    add = parser.add_argument_group("any Python program").add_argument
    add("--command", metavar="COMMAND", help='such as "python mine.py --n {n}"; --particles gives the values of {n}')
    add("--frame", metavar="WHAT", help="what begins its frames: a timer's name, module:function, or graph")
    add = parser.add_argument_group("MPI ranks").add_argument
    ranks = "such as 1,2,4: strong scaling with --particles in all, and weak scaling with that many on each rank"
    add("--ranks", type=parse_ranks, metavar="COUNTS", help=ranks)
    add("--launcher", metavar="COMMAND", help='such as "srun --mpi=pmix"; it is given -n RANKS (default: mpiexec)')
    add("--frames", type=values.whole(3), metavar="F", help="for each run (default: as the budget allows, up to 100)")
    options = parser.parse_args(arguments)
    if options.command is not None:
        for flag in ("example", "scene", "device", "emulate_queue", "ranks", "frames"):
            if getattr(options, flag) is not None:
                parser.error(
                    f"--{flag.replace('_', '-')} is for the examples; with --command, the program has its own flags"
                )
        if not options.particles:
            parser.error("--command needs --particles, which gives the values of {n}")
    elif options.frame is not None:
        parser.error("--frame needs --command")
    if options.ranks and options.emulate_queue:
        parser.error("--emulate-queue cannot be used with --ranks, since ranks wait for their devices in every frame")
    if not options.ranks and (options.launcher is not None or options.frames):
        parser.error("--launcher and --frames need --ranks")
    return options


def _default_counts(example: Example, scene: str, device: wp.Device) -> list[int]:
    """Choose counts around the example's usual one, until a frame costs some 64 times as much or memory runs short."""
    sample = example.scenes[scene](1000, 0)
    fits = largest_count(lambda count: example.solver.footprint(sample, count), usable_memory(device) // 2)
    usual = example.gpu_particles if device.is_cuda else example.cpu_particles
    last = max(1, min(fits, int(float(f"{usual * (60 if device.is_cuda else 4) ** (1 / example.exponent):.2g}"))))
    first = max(1, min(last, int(float(f"{usual / (100 if device.is_cuda else 16) ** (1 / example.exponent):.1g}"))))
    return geometric(
        first, last, 10 ** (1 / example.exponent) if device.is_cuda and example.exponent == 1 else 4 / example.exponent
    )


def _device_name(device: wp.Device) -> str:
    return device.name if device.is_cuda else processor_name()


def _run_and_report(
    sweep: AnySweep, report: Callable[[AnySweep, list[int]], Report], counts: list[int], budget: float
) -> int:
    status = 0
    try:
        sweep.run(counts, budget)
    except KeyboardInterrupt:
        status = INTERRUPTED
    results = report(sweep, counts)
    show([*results.tables(), *results.verdict()])
    results.write(sweep.folder)
    again = " Run the same command again to go on." if status else ""
    page, table = (written_as(sweep.folder / name) for name in ("report.html", "results.csv"))
    say(f"Wrote {page}, {table.name} and the logs.{again}")
    return status or (0 if results.has_succeeded else FAILED)


def _claimed_folder(options: Namespace, default_name: str, claims: Claims) -> Path:
    folder = options.output or Path("scale-results", default_name)
    claim_folder(folder, claims)
    return folder


def _sweep_program(options: Namespace, claims: Claims) -> int:
    program = Program(parse_command(options.command), options.frame)
    # Another command gets another folder, so that changing a flag overwrites nothing.
    name = re.sub(r"[^\w.-]", "_", program_name(program.words).removesuffix(".py"))
    checksum = zlib.crc32(ascii((options.command, options.frame)).encode())
    folder = _claimed_folder(options, f"{name}-{checksum:08x}", claims)
    device = select_device()
    sweep = ProgramSweep(program, folder, _device_name(device), device.is_cuda)
    return _run_and_report(sweep, ProgramResults, options.particles, options.budget)


def _sweep_example(options: Namespace, claims: Claims) -> int:
    if options.emulate_queue and options.device not in (None, "cpu"):
        raise InputError("--emulate-queue runs on the CPU; a GPU has a real queue")
    device = select_device("cpu" if options.emulate_queue else options.device)
    wp.config.log_level = wp.LOG_WARNING
    module, example = catalog.find(options.example or "dem")
    scene = options.scene or next(iter(example.scenes))
    if scene not in example.scenes:
        raise InputError(f"{example.name} has no scene {scene!r}; choose from {', '.join(example.scenes)}")
    if options.ranks:
        if example.mpi_solver is None:
            raise InputError(f"{example.name} cannot run on several ranks; leave out --ranks")
        launcher = find_launcher(options.launcher)
        counts = options.particles or [example.gpu_particles if device.is_cuda else example.cpu_particles]
        folder = _claimed_folder(options, f"{example.name}-{scene}-ranks", claims)
        setup = Setup(module, scene, options.device, _device_name(device))
        on_ranks = RankSweep(setup, folder, launcher, options.ranks, options.frames)
        return _run_and_report(on_ranks, RankResults, counts, options.budget)

    counts = options.particles or _default_counts(example, scene, device)
    folder = _claimed_folder(options, f"{example.name}-{scene}", claims)
    emulated = None if device.is_cuda else options.emulate_queue or 48
    depth = emulated or queue_depth(device) or 1024
    # The threads are part of the name, so that a sweep is not continued with another number of them.
    threads = thread_limit(None, device) if example.has_threads else 1
    name = _device_name(device) + (f" with up to {threads} threads" if threads > 1 else "")
    sweep = ExampleSweep(Setup(module, scene, device.alias, name), folder, depth, emulated)
    if emulated:
        say(f"The CPU has no launch queue, so one of depth {depth} is emulated. The kernels and their times are real.")
    return _run_and_report(sweep, Results, counts, options.budget)


def main(arguments: Sequence[str] | None = None) -> int:
    open_closed_streams()
    options = _options(arguments)
    # These signals act as a Ctrl-C, so that no child is left running. One that is ignored stays ignored.
    handled = [number for number in stop_signals() if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, signal.default_int_handler) for number in handled}
    try:
        with Claims() as claims:
            return (_sweep_example if options.command is None else _sweep_program)(options, claims)
    except (ValueError, OSError) as error:
        complain(error)
        return BAD_INPUT if isinstance(error, ValueError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


if __name__ == "__main__":
    raise SystemExit(main())
