"""Runs an example from its command line."""

import atexit
import gc
import io
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout

import warp as wp

import timing
from timing.cli.parser import BAD_INPUT, FAILED, INTERRUPTED, open_closed_streams
from timing.report.blocks import Note
from timing.report.terminal import complain, show, warn
from timing.support.claims import Claims
from timing.support.failures import OUT_OF_MEMORY, Failure, failure_of, is_out_of_memory, report_failure
from timing.support.holds import written_as
from timing.support.outputs import OutputError, RefusedOutputError
from warp_examples.core.simulation import Finding, Simulation
from warp_examples.domain.launcher import ALONE, Launch, join, present_launch
from warp_examples.domain.ranks import RankError, Ranks
from warp_examples.errors import InputError, SimulationError
from warp_examples.render.output import Output
from warp_examples.runner.example import Example
from warp_examples.runner.findings import finding_lines, finding_records
from warp_examples.runner.loop import FrameLoop
from warp_examples.runner.options import parse_options
from warp_examples.runner.outputs import Outputs
from warp_examples.runner.preparation import Job, prepare
from warp_examples.runner.signals import StopRequest, second_interrupt_enforced
from warp_examples.runner.variations import is_sweep


def _recorder(
    example: Example, options: Namespace, job: Job, device: wp.Device, queue: timing.EmulatedQueue | None, ranks: Ranks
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
        comm=ranks,
    )


def _start(
    example: Example,
    job: Job,
    device: wp.Device,
    recorder: timing.Recorder,
    outputs: list[Output],
    ranks: Ranks,
    threads: int | None,
) -> Simulation:
    with recorder.startup("compile"), ranks.first_on_each_machine():
        (example.solver if ranks.size == 1 else example.mpi_solver).compile(job.scene, device)
    with recorder.startup("allocate"):
        solver: Simulation
        settings = {"reserve": job.reserve, **({"threads": threads} if example.has_threads else {})}
        if ranks.size == 1:
            solver = example.solver(job.scene, device, **settings)
        else:
            solver = example.mpi_solver(job.scene, ranks, device, **settings)
            recorder.note(ranks_on_device=ranks.ranks_on(device))
        for output in outputs:
            output.attach(solver, recorder)
    with recorder.startup("capture"):
        solver.graphed = not recorder.kernels_need_plain_launches
        solver.capture()
    recorder.note(steps_per_frame=solver.steps_per_frame, dt=solver.dt, **solver.describe())
    if device.is_cpu:
        recorder.note(threads=solver.threads)
    if solver.count_changes:
        recorder.note(count_changes=True)
    return solver


def _end_if_an_output_failed(failure: OutputError | None, options: Namespace, frame: int) -> None:
    if failure and options.save:
        raise OutputError(f"{failure} The state after frame {frame:,} is in {written_as(options.save)}, for --resume.")
    if failure:
        raise failure


def _simulate(example: Example, options: Namespace, findings: list[Finding], ranks: Ranks, stop: StopRequest) -> None:
    """Run to the end or to an interrupt. Either way, what the run found is added to `findings`."""

    def end_if_asked() -> None:
        if ranks.any(stop.made):
            raise KeyboardInterrupt

    try:
        device = ranks.choose_device(options.device)
    except ValueError as error:
        raise InputError(error) from None
    if example.sweep and is_sweep(options):
        example.sweep(example, options, device, ranks, stop)
        return
    job = prepare(example, options, device, ranks)
    end_if_asked()
    queue = timing.EmulatedQueue(options.emulate_queue) if options.emulate_queue else None
    claims = Claims(job.inputs, continues=job.resume is not None)
    with wp.ScopedDevice(device), claims, ExitStack() as closing:
        outputs = Outputs(example, options, job, device, ranks, claims, closing)
        end_if_asked()
        with _recorder(example, options, job, device, queue, ranks) as recorder:
            solver = _start(example, job, device, recorder, outputs.in_order, ranks, options.threads)
            if ending := example.ending(solver) if example.ending else None:
                with recorder.startup("until"):
                    ending.begin()
            for output in outputs.to_retry:
                if output.wants(job.first_frame - 1):
                    output.write(job.first_frame - 1)
            end_if_asked()
            with stop:
                loop = FrameLoop(recorder, solver, options, queue, outputs.in_order, ranks, ending)
                loop.run(range(job.first_frame, job.frames), stop)
                recorder.drain()
                solver.check()
                if outputs.checkpoint:
                    outputs.checkpoint.save_at_the_end(is_finished=loop.has_reached_its_ending)
                failure = outputs.failure or loop.log_failure
                try:
                    closing.close()
                except OutputError as error:
                    failure = failure or error
                if example.findings:
                    findings += example.findings(solver)
                    recorder.note(findings=finding_records(findings))
                remarks = example.remarks(solver) if example.remarks and not options.quiet else ()
            _end_if_an_output_failed(failure, options, solver.frame)
            end_if_asked()
    if not options.quiet and ranks.rank == 0:
        show(Note(remark) for remark in remarks)
        paths = (options.output, options.dump, options.save, options.log)
        show(Note(f"Wrote {written_as(path)}") for path in paths if path)


def _join(example: Example, launch: Launch) -> Ranks:
    if launch.size > 1 and example.mpi_solver is None:
        raise InputError(
            f"{example.name} runs in one process, and was started on {launch.size} ranks; only dem can be split. "
            f"Start it without mpiexec, or set {ALONE}=1 for a whole run in each process."
        )
    return join(launch)


def _shared_options(example: Example, arguments: Sequence[str] | None, ranks: Ranks) -> Namespace:
    with nullcontext() if ranks.rank == 0 else redirect_stdout(io.StringIO()):  # so that --help shows once
        options = parse_options(example, arguments, ranks.size)
    own = {flag: value for flag, value in vars(options).items() if flag != "device"}
    first = ranks.bcast(own)
    if flag := next((flag for flag in own if repr(own[flag]) != repr(first.get(flag))), None):
        raise InputError(
            f"--{flag.replace('_', '-')} differs from rank 0's, and the ranks share one run. Give them the same "
            f"flags, or set {ALONE}=1 for a whole run in each process."
        )
    return options


def _run_to_status(example: Example, arguments: Sequence[str] | None, ranks: Ranks, stop: StopRequest) -> int:
    """Run the example, and return the exit status. Every rank ends with the same error, so only rank 0 prints it."""
    findings: list[Finding] = []
    is_first = ranks.rank == 0
    try:
        with ranks.together():
            options = _shared_options(example, arguments, ranks)
            with wp.ScopedLogLevel(wp.LOG_WARNING), warnings.catch_warnings():
                warnings.showwarning = lambda message, *where: is_first and warn(message)  # type: ignore[assignment, func-returns-value]
                _simulate(example, options, findings, ranks, stop)
        return 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except (InputError, RefusedOutputError) as error:
        status, message = BAD_INPUT, str(error)
        report_failure(Failure(OUT_OF_MEMORY if is_out_of_memory(error) else "refused", message))
    except (SimulationError, timing.DeviceError, OSError) as error:
        status, message = FAILED, str(error)
        report_failure(Failure(failure_of(error).cause, message))
    except RankError as error:
        report_failure(Failure("crashed", str(error).splitlines()[-1]))  # The error's text is a rank's traceback.
        if is_first:
            print(error, file=sys.stderr)
        return FAILED
    except Exception as error:
        report_failure(failure_of(error))
        if not is_out_of_memory(error):
            raise
        status = FAILED
        message = f"out of memory ({error}). Use fewer particles, or stop what else is using the device."
    finally:
        if findings and is_first:
            show(finding_lines(findings))
    if is_first:
        complain(message)
    return status


@contextmanager
def _imports_frozen_for_gc() -> Iterator[None]:
    """Freeze the objects that importing kernels made. Each full garbage collection would spend 0.1 s on them."""
    was_frozen = gc.get_freeze_count() > 0
    gc.freeze()
    try:
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()


def _skip_the_last_collection() -> None:
    """Spare our own commands the half second in which an exiting Python collects Warp's objects."""
    main = getattr(sys.modules["__main__"], "__spec__", None)
    if main is not None and main.name.startswith("warp_examples."):
        atexit.register(gc.freeze)


def run(example: Example, arguments: Sequence[str] | None = None) -> int:
    """Run the example with these flags, or the command line's, and return the exit status."""
    open_closed_streams()
    _skip_the_last_collection()
    launch, stop = present_launch(), StopRequest()
    # A signal must not break into a message, so ranks listen for one from before MPI starts.
    with _imports_frozen_for_gc(), second_interrupt_enforced(), stop if launch.size > 1 else nullcontext():
        try:
            ranks = _join(example, launch)
        except InputError as error:
            if launch.rank > 0:
                return 0  # a launcher that sees a failure may end rank 0 before rank 0 has said why
            complain(error)
            return BAD_INPUT
        return _run_to_status(example, arguments, ranks, stop)
