"""Python imports this at the start of each child process of a program under `timing run`."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_usual_sitecustomize() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _watch_this_process() -> None:
    try:
        from timing.attach.process import watch_child
    except ImportError:  # another Python environment, which runs untimed
        return
    watch_child()


_run_the_usual_sitecustomize()
_watch_this_process()
