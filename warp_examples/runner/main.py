"""Runs an example from its command line."""

import itertools
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import warp as wp

import timing
from timing.commands import BAD_INPUT, FAILED, INTERRUPTED
from timing.devices import select_device
from timing.report.blocks import Note
from timing.report.terminal import complain, show, warn
from warp_examples.core.simulation import Finding, Simulation
from warp_examples.errors import InputError, SimulationError
from warp_examples.render.output import Output
from warp_examples.runner.example import Example
from warp_examples.runner.findings import finding_lines, finding_records
from warp_examples.runner.loop import FrameLoop
from warp_examples.runner.options import parse_options
from warp_examples.runner.outputs import open_outputs
from warp_examples.runner.preparation import Job, prepare
from warp_examples.runner.signals import StopRequest


def _recorder(
    example: Example, options: Namespace, job: Job, device: wp.Device, queue: timing.EmulatedQueue | None
) -> timing.Recorder:
    to_run = job.frames - job.first_frame
    return timing.Recorder(
        options.log,
        mode=options.timing,
        device=device,
        max_in_flight=options.max_in_flight,
        warmup=max(0, min(2, to_run - 1)) if options.warmup is None else options.warmup,
        kernels=options.kernels,
        clock=queue,
        frames=job.frames,
        first_frame=job.first_frame,
        name=f"{example.name} {job.scene_name}",
        parameters={
            "example": example.name,
            "scene": job.scene_name,
            "particles": job.scene.count,
            "frames": job.frames,
            "seed": options.set.get("seed", options.seed or 0),
            **({"set": options.set} if options.set else {}),
            "readback": options.readback,
            "render": options.render,
            "rate_hz": options.rate,
            "cost_exponent": example.exponent,
        },
        output="none" if options.quiet else "frames" if options.per_frame else "progress",
    )


def _start(
    example: Example, job: Job, device: wp.Device, recorder: timing.Recorder, outputs: list[Output]
) -> Simulation:
    with recorder.startup("compile"):
        example.solver.compile(job.scene, device)
    with recorder.startup("allocate"):
        solver: Simulation = example.solver(job.scene, device, reserve=job.reserve)
        for output in outputs:
            output.attach(solver, recorder)
    with recorder.startup("capture"):
        solver.graphed = not recorder.kernels_need_plain_launches
        solver.capture()
    recorder.note(steps_per_frame=solver.steps_per_frame, dt=solver.dt, **solver.describe())
    if solver.count_changes:
        recorder.note(count_changes=True)
    return solver


def _keep_earlier_log(log: Path) -> None:
    """A log holds one run, so the one that is being continued moves aside."""
    if log.is_file() and log.stat().st_size:
        names = (log.with_name(f"{log.stem}.{number}{log.suffix}") for number in itertools.count(1))
        warn(f"the earlier log is now {log.rename(next(name for name in names if not name.exists()))}")


def _simulate(example: Example, options: Namespace, findings: list[Finding]) -> None:
    """Run to the end or to an interrupt. Either way, what the run found is added to `findings`."""
    try:
        device = select_device(options.device)
    except ValueError as error:
        raise InputError(error) from None
    job = prepare(example, options, device)
    queue = timing.EmulatedQueue(options.emulate_queue) if options.emulate_queue else None
    with wp.ScopedDevice(device), ExitStack() as closing:
        outputs = open_outputs(example, options, job, device, closing)
        if options.resume and options.log:
            _keep_earlier_log(options.log)
        with _recorder(example, options, job, device, queue) as recorder:
            solver = _start(example, job, device, recorder, outputs)
            with StopRequest() as stop:
                FrameLoop(recorder, solver, options, queue, outputs).run(range(job.first_frame, job.frames), stop)
                recorder.drain()
                solver.check()
                for output in outputs:
                    output.complete()
                closing.close()
                if example.findings:
                    findings += example.findings(solver)
                    recorder.note(findings=finding_records(findings))
            if stop.made:
                raise KeyboardInterrupt
    if not options.quiet:
        show(Note(f"Wrote {path}") for path in (options.output, options.dump, options.save, options.log) if path)


def run(example: Example, arguments: Sequence[str] | None = None) -> int:
    """Run the example with these flags, or the command line's, and return the exit status."""
    options = parse_options(example, arguments)
    findings: list[Finding] = []
    try:
        with wp.ScopedLogLevel(wp.LOG_WARNING), warnings.catch_warnings():
            warnings.showwarning = lambda message, *where: warn(message)  # type: ignore[assignment]
            _simulate(example, options, findings)
    except InputError as error:
        complain(error)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except (SimulationError, timing.DeviceError, OSError) as error:
        complain(error)
        return FAILED
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "allocate" not in str(error):
            raise
        complain(f"out of memory ({error}). Use fewer particles, or stop what else is using the device.")
        return FAILED
    finally:
        if findings:
            show(finding_lines(findings))
    return 0
