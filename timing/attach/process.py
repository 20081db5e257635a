"""Observes one process of the program, from when it starts Warp until it exits."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import wrapt

from timing.attach.children import Plan, inherited_plan
from timing.attach.functions import FUNCTION, FunctionWatch
from timing.attach.hooks import Hooks
from timing.attach.imports import standard_library_first
from timing.attach.other_libraries import start_warp, start_warp_with_other_libraries
from timing.commands import complain
from timing.errors import DeviceError
from timing.failures import failure_of, report_failure
from timing.own_calls import own_calls

if TYPE_CHECKING:
    from timing.attach.observer import Observer
    from timing.log.run import Run

    AfterFinishing = Callable[[Run | None], None]
    """Takes the process's run, or None if it never started Warp."""


class Process:
    def __init__(self, plan: Plan, after_finishing: "AfterFinishing | None" = None) -> None:
        self.failure: BaseException | None = None
        """What ended the program, if it did not end well."""
        self._plan, self._after_finishing = plan, after_finishing
        self._observer: Observer | None = None
        self._starting = threading.Lock()
        self._is_over = False
        self._use_gpu = True
        self._hooks = Hooks(self._get_observer)
        what = plan.settings["frame"]
        self._function = FunctionWatch(what, self._time_call) if what and FUNCTION.fullmatch(what) else None
        wrapt.register_post_import_hook(self._hooks.install, "warp")
        wrapt.register_post_import_hook(self._watch_terminations, "multiprocessing.process")
        if plan.is_sweep:
            start_warp_with_other_libraries()
        # Handlers run in reverse, after the program's threads have ended. So this one comes last of all.
        atexit.register(self.finish)
        wrapt.wrap_function_wrapper(os, "_exit", self._finish_before_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _watch_terminations(self, module: Any) -> None:
        """A `multiprocessing.Pool` ends its healthy workers with a signal, which must not pass for a crash."""

        def terminate(original: Any, child: Any, arguments: Any, options: Any) -> Any:
            if child.pid is not None and child.exitcode is None:
                self._plan.enlist(child.pid, "terminated")
            return original(*arguments, **options)

        wrapt.wrap_function_wrapper(module, "BaseProcess.terminate", terminate)

    def _get_observer(self, start: bool) -> "Observer | None":
        if self._observer is None and start and not self._is_over:
            with self._starting, own_calls, standard_library_first():
                if self._observer is None and not self._is_over:
                    self._is_over = True  # a start that fails is not tried again
                    self._observer = self._start()
                    self._is_over = False
        return self._observer

    def _start(self) -> "Observer | None":
        from timing.attach.observer import Observer

        plan, process = self._plan, os.getpid()
        settings = plan.settings | {"process": process}
        if process != plan.first_process:
            if not plan.log_of(process).parent.is_dir():  # a temporary folder, gone with the first process
                return None
            settings = settings | {"name": f"{settings['name']}, process {process}", "child_of": plan.first_process}
            plan.enlist(process, "child")
        observer = Observer(settings, plan.log_of(process), self._use_gpu)
        if self._function and self._function.is_tracing:
            observer.conditions.note(profiler=None)
        return observer

    def _time_call(self, function: Any, instance: Any, arguments: Any, options: Any) -> Any:
        if self._plan.is_sweep:
            start_warp()
        observer = self._hooks.active_observer() if "warp" in sys.modules else None
        if observer is None:
            return function(*arguments, **options)
        timer = observer.timer_begins(self._plan.settings["frame"])
        try:
            return function(*arguments, **options)
        finally:
            if observer is self._observer:
                observer.timer_ends(timer, None)

    def _after_fork(self) -> None:
        self._use_gpu = self._use_gpu and self._observer is None  # CUDA does not survive a fork
        if self._observer:
            self._observer.abandon()
        self._observer, self._after_finishing, self.failure = None, None, None
        self._starting = threading.Lock()

    def _finish_before_exit(self, exit_now: Any, instance: Any, arguments: Any, options: Any) -> None:
        """`os._exit` skips the usual handlers, and is how `multiprocessing` ends its children."""
        status = arguments[0] if arguments else options.get("status")
        self.failure = SystemExit(status) if status else self.failure
        try:
            self.finish()
        finally:
            exit_now(*arguments, **options)

    def finish(self) -> None:
        if self._plan.is_sweep and isinstance(uncaught := getattr(sys, "last_value", None), Exception):
            report_failure(failure_of(uncaught))
        observer, self._observer, self._is_over = self._observer, None, True
        after_finishing, self._after_finishing = self._after_finishing, None
        if observer is None and after_finishing is None:
            return
        with standard_library_first():
            try:
                run = self._finish_log(observer)
                if after_finishing:
                    after_finishing(run)
            except (OSError, ValueError) as error:
                complain(error)
            except KeyboardInterrupt:
                complain(f"interrupted; python -m timing report opens {self._plan.log_of(os.getpid())} as it is")

    def _finish_log(self, observer: "Observer | None") -> "Run | None":
        log, failure = self._plan.log_of(os.getpid()), self.failure or getattr(sys, "last_value", None)
        try:
            if observer:
                observer.close()  # before any import, which would pass for the program's time
        except (DeviceError, KeyboardInterrupt) as late:
            failure = failure or late
        from timing.attach.finish import finish_log, write_idle_log

        if observer:
            return finish_log(log, observer, failure)
        write_idle_log(log, self._plan.settings | {"process": os.getpid()}, failure)
        return None


def watch_child() -> None:
    # A child that is itself `python -m timing ...` makes its own arrangements.
    is_timing_itself = sys.orig_argv[1:3] == ["-m", "timing"]
    if (plan := inherited_plan()) and not is_timing_itself:
        Process(plan)
