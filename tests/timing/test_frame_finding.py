"""Where `timing run` puts the frames of programs as people write them. All run on the CPU."""

import json
import sys
import textwrap
from types import SimpleNamespace

import pytest
from virtual import records

from timing.analysis.critical_path import critical_path
from timing.analysis.spikes import spikes
from timing.log.reader import read_log

START = """
import threading, time
import warp as wp
wp.config.log_level = wp.LOG_WARNING
wp.set_device("cpu")
from cpu_load import work, values
def timer(name, **options):
    return wp.ScopedTimer(name, **{"print": False, **options})
"""


@pytest.fixture
def timed(command, tmp_path):
    def run(program, *flags, **outcome):
        (tmp_path / "program.py").write_text(START + textwrap.dedent(program))
        done = command("timing", "run", "--log", "run.jsonl", "--kernels", *flags, "program.py", **outcome)
        log = read_log(tmp_path / "run.jsonl")
        return SimpleNamespace(
            text=" ".join(done.stderr.split()),
            how=log.header.get("frames_found"),
            frames=log.frames.detail,
            summary=log.last("summary"),
            calls={row["name"]: row["calls"] for row in log.last("kernels").get("rows", ())},
        )

    return run


# Each has 10 frames. With it go the kernels in a frame, and what the summary must say of how it found them.
PROGRAMS = {
    "substeps and a render": (
        """
        for _ in range(10):
            for _ in range(4):
                with timer("physics"): work()
            with timer("render"): pass
        """,
        4,
        "the timer 'physics' comes 4 times in each",
    ),
    "a timer around everything": (
        """
        with timer("total"):
            for _ in range(10):
                with timer("step"): work()
                with timer("render"): pass
        """,
        1,
        "the timer 'step'",
    ),
    "inactive timers, after a loop that sets up": (
        """
        for _ in range(30):
            with timer("load asset"): pass
        for _ in range(10):
            with timer("step", active=False): work(), work()
        """,
        2,
        "the timer 'step'",
    ),
    "numbered names": (
        """
        for frame in range(10):
            with timer(f"frame {frame} at t={frame / 60:.3f}"):
                for layer in range(3):
                    with timer(f"layer {layer}"): work()
        """,
        3,
        "'frame N at t=N'",
    ),
    "several reads a frame and no timers": (
        """
        for _ in range(10):
            work(); values.numpy(); work(1); values.numpy(); work(1); values.numpy()
        """,
        3,
        "the read or wait at program.py",
    ),
    "an occasional checkpoint": (
        """
        for frame in range(10):
            with timer("step"): work()
            if frame % 3 == 0:
                with timer("checkpoint"): values.numpy()
        """,
        1,
        "the timer 'step'",
    ),
    "a light loop after the main one": (
        """
        for _ in range(10):
            with timer("train"): work(3000)
        for _ in range(6):
            with timer("evaluate"): work(1000)
        """,
        1,
        "the timer 'train'",
    ),
    "signed and padded numbers": (
        """
        for frame in range(10):
            with timer(f"t={frame - 4.5:5.1f} s"): work()
        """,
        1,
        "'t=N s'",
    ),
    "a worker thread that nobody joins": (
        """
        def loop():
            time.sleep(0.2)
            for _ in range(10):
                with timer("step"): work()
        threading.Thread(target=loop).start()
        """,
        1,
        "the timer 'step'",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_frames_are_found_from_what_repeats(timed, name):
    program, kernels, how = PROGRAMS[name]
    run = timed(program)
    assert [frame["warmup"] for frame in run.frames] == [True] * 2 + [False] * 8
    assert run.calls["churn"] == 8 * kernels
    assert all(frame["execute_ms"] > 0 == frame["compile_ms"] for frame in run.frames[1:])
    assert how in run.how
    assert run.how in run.text


@pytest.mark.parametrize(("substeps", "scopes"), [(3, 4), (40, 1)])
def test_a_crowd_of_inactive_timers_is_part_of_its_step(timed, substeps, scopes):
    run = timed(f"""
        for _ in range(6):
            with timer("step"):
                for _ in range({substeps}):
                    with timer("forces", active=False): work(1)
    """)
    assert [len(frame["scopes"]) for frame in run.frames[2:]] == [scopes] * 4
    assert run.calls["churn"] == 4 * substeps


def test_graph_launches_are_frames_even_if_the_capture_loaded_the_module(timed):
    run = timed("""
        with wp.ScopedCapture(force_module_load=False) as capture: work()
        for _ in range(10): wp.capture_launch(capture.graph)
    """)
    assert (len(run.frames), run.calls) == (10, {"graph": 8})
    assert all(frame["execute_ms"] > 0 == frame["compile_ms"] for frame in run.frames)


CHOICES = """
    class Solver:
        def advance(self):
            for _ in range(2):
                with timer("inner"):
                    for _ in range(3): wp.capture_launch(capture.graph)
    with wp.ScopedCapture() as capture: work()
    for _ in range(5):
        with timer("step"):
            for _ in range(4): Solver().advance()
"""


@pytest.mark.parametrize(("what", "frames"), [("inner", 40), ("graph", 120), ("program:Solver.advance", 20)])
def test_the_frame_can_be_named(timed, what, frames):
    run = timed(CHOICES, "--frame", what)
    assert (len(run.frames), run.calls["graph"]) == (frames, 120 - 2 * 120 // frames)
    assert "as --frame asks" in run.how


def test_a_frame_that_never_comes_is_said_and_nothing_is_lost(timed):
    run = timed(CHOICES, "--frame", "stpe")
    assert "never reached --frame 'stpe' (its timers: 'step', 'inner')" in run.text
    assert len(run.frames) == 5


def test_with_nothing_that_repeats_compiling_stays_out(timed):
    run = timed("for _ in range(10): work()")
    assert [(frame["warmup"], frame["compile_ms"]) for frame in run.frames] == [(False, 0)]
    assert run.calls["churn"] == 10
    assert "--frame module:function" in run.text


@pytest.mark.parametrize(("name", "draws"), [("gripper withdraw", False), ("glrender", True)])
def test_a_timer_is_drawing_only_if_its_name_means_that(timed, name, draws):
    run = timed(f"for _ in range(5):\n    with timer({name!r}): work(1); time.sleep(0.002)")
    assert (run.frames[-1]["render_ms"] > 0) == draws


def test_the_log_of_a_killed_program_opens_with_its_frames(timed, tmp_path):
    program = """
        import os, signal
        for _ in range(10):
            with timer("step"): work()
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert len(timed(program, status=-9).frames) == 10
    assert read_log(tmp_path / "run.jsonl").gaps
    assert records(tmp_path / "run.jsonl", "run")[0]["in_stretches"]


@pytest.mark.parametrize("start", ["fork", "spawn", "subprocess"])
def test_each_child_process_has_its_own_log(timed, tmp_path, start):
    run = timed(f"""
        import multiprocessing, subprocess, sys
        def loop(name, frames):
            for _ in range(frames):
                with timer(name): work()
        if sys.argv[1:]:
            loop("child", 7)
        elif __name__ == "__main__":
            loop("parent", 3)
            if {start!r} == "subprocess":
                subprocess.run([sys.executable, __file__, "child"], check=True)
            else:
                child = multiprocessing.get_context({start!r}).Process(target=loop, args=("child", 7))
                child.start(); child.join()
            loop("parent", 3)
    """)
    (log,) = tmp_path.glob("run.*.jsonl")
    assert [frame["scopes"][0]["name"] for frame in run.frames] == ["parent"] * 6
    assert [frame["scopes"][0]["name"] for frame in records(log)] == ["child"] * 7
    assert records(log, "summary")[0]["status"] == "done"
    assert "5 frames" in run.text


def test_work_after_the_last_frame_is_counted_and_said(timed, tmp_path):
    run = timed("""
        for _ in range(4):
            with timer("step"): work(1)
        work(20000)
    """)
    assert records(tmp_path / "run.jsonl", "aside")[-1]["execute_ms"] > 0
    assert "of execute came before or after the frames" in run.text


@pytest.mark.slow
def test_a_pools_workers_did_not_crash_and_are_compared(timed, command, tmp_path):
    program = """
        import multiprocessing
        def job(rounds):
            for _ in range(20):
                with timer("step"): work(rounds)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.map(job, [{}])
    """
    for side, rounds in (("a", 10), ("b", 3000)):
        assert "crashed" not in timed(program.format(rounds)).text
        (tmp_path / side).mkdir()
        for log in tmp_path.glob("run*.jsonl"):
            log.rename(tmp_path / side / log.name)
    failure = command("timing", "compare", "a/run.jsonl", "b", "--fail-above", "5%", status=1).stderr
    assert "Child processes: wall is" in failure
    assert "cut off" not in failure


def test_the_programs_own_files_and_habits_do_not_lose_the_log(timed, tmp_path):
    (tmp_path / "statistics.py").write_text("OWNER = 'the program'")
    run = timed("""
        import os, pickle, statistics, sys
        assert statistics.OWNER and __builtins__.len and pickle.dumps(wp.synchronize)
        os.remove("run.jsonl")
        sys.stderr = open("errors.txt", "w")
        for _ in range(5):
            with timer("step"): work()
    """)
    assert (len(run.frames), run.summary["status"]) == (5, "done")
    assert "3 frames" in run.text


def test_a_program_that_uses_no_gpu_has_a_whole_log(command, tmp_path):
    (tmp_path / "program.py").write_text("pass")
    assert "neither a GPU nor Warp" in command("timing", "run", "--log", "run.jsonl", "program.py").stderr
    assert read_log(tmp_path / "run.jsonl").gaps == []


def test_the_programs_imports_come_first(command, tmp_path):
    heavy = ("numpy", "warp", "scipy", "rich", "cuda", "psutil")
    report = f"[name for name in {heavy} if name in sys.modules], sys.path, sys.argv, __file__, __name__"
    (tmp_path / "program.py").write_text(f"import json, sys\nprint(json.dumps([{report}]))")
    (tmp_path / "plain.py").write_text("import subprocess, sys; subprocess.run([sys.executable, 'program.py', '-x'])")
    assert json.loads(command("timing", "run", "program.py", "-x").stdout) == json.loads(command("plain").stdout)


def test_a_program_with_a_recorder_of_its_own_keeps_its_log(timed, tmp_path):
    timed("""
        import timing
        with timing.Recorder("own.jsonl", output="none") as recorder:
            for _ in range(4):
                with recorder.frame(): work()
    """)
    assert [frame["execute_ms"] > 0 for frame in records(tmp_path / "own.jsonl")] == [True] * 4


def test_a_servers_pauses_are_idle_and_its_slow_requests_are_the_spikes(timed, tmp_path):
    program = """
        def infer(is_slow):
            work(30_000 if is_slow else 300)
            return values.numpy()
        for index in range(30):
            time.sleep(0.3 if index in (10, 20) else 0.01)
            infer(index in (10, 20))
    """
    run = timed(program, "--frame", "program:infer")
    _, largest = spikes(read_log(tmp_path / "run.jsonl"))
    assert {(spike.frame, spike.phase, spike.idle_before_ms >= 300) for spike in largest[:2]} == {
        (10, "execute", True),
        (20, "execute", True),
    }
    assert min(frame["idle_ms"] for frame in run.frames[1:]) >= 10
    assert "graph" not in run.summary["verdict"]


@pytest.mark.parametrize("rare", ["if index % 5 == 0: log()", "index % 5 or log()"])
def test_the_read_in_every_pass_ends_the_frames_and_each_read_has_its_line(timed, tmp_path, rare):
    program = f"""
        def has_converged():
            return values.numpy()[0] > 9
        def log():
            print(values.numpy().mean())
        for index in range(30):
            work()
            has_converged()
            work()
            {rare}
    """
    run = timed(program)
    lines = (tmp_path / "program.py").read_text().splitlines()
    assert len(run.frames) == 30
    assert {lines[row["line"] - 1].strip(): row["calls"] for row in run.summary["waits"]} == {
        "return values.numpy()[0] > 9": 30,
        "print(values.numpy().mean())": 6,
    }


def test_a_function_is_timed_in_a_program_that_never_loads_warp(command, tmp_path):
    (tmp_path / "plain.py").write_text(
        "import sys, time\ndef infer(): time.sleep(0.005)\nfor _ in range(20): infer()\nprint('warp' in sys.modules)"
    )
    done = command("timing", "run", "--log", "run.jsonl", "--frame", "plain:infer", "plain.py")
    assert done.stdout.strip() == "False"
    assert [frame["wall_ms"] >= 5 for frame in records(tmp_path / "run.jsonl")] == [True] * 20


@pytest.mark.skipif(sys.platform == "win32", reason="there the writer stays a child")
def test_the_program_has_no_child_but_its_own(timed):
    run = timed("""
        import psutil
        for _ in range(5):
            with timer("step"): work()
        assert not psutil.Process().children(recursive=True)
    """)
    assert len(run.frames) == 5


def test_a_graph_that_outlasts_the_timers_bookkeeping_stays_in_its_own_frame(timed):
    run = timed("""
        with wp.ScopedCapture() as capture: work(80_000)
        for _ in range(4): wp.capture_launch(capture.graph)
    """)
    assert run.calls == {"graph": 2}
    assert min(frame["execute_ms"] / frame["wall_ms"] for frame in run.frames) > 0.9


def test_a_pools_worker_that_is_terminated_after_its_result_loses_no_frame(command, tmp_path):
    (tmp_path / "program.py").write_text(
        "import multiprocessing\n"
        "def job(frames):\n"
        "    from cpu_load import values, work\n"
        "    for _ in range(frames):\n"
        "        work()\n"
        "        values.numpy()\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        pool.apply(job, [12])\n"
    )
    command("timing", "run", "--log", "run.jsonl", "program.py")
    (log,) = tmp_path.glob("run.*.jsonl")
    assert len(records(log)) == 12


NAMED_FUNCTIONS = """
import copy, pickle
from os.path import basename

def step(): pass

class Model:
    def __call__(self): pass
    def method(self): pass
    @staticmethod
    def static(): pass
    @classmethod
    def of_class(cls): pass

async def serve(): pass

model = Model()
for _ in range(5):
    for call in (step, model, model.method, model.static, model.of_class):
        call()
        pickle.loads(pickle.dumps(call)), copy.deepcopy(call)
    pickle.loads(pickle.dumps(basename))("a")
"""


@pytest.mark.parametrize("name", ["step", "basename", "model", "Model.method", "Model.static", "Model.of_class"])
def test_a_named_function_can_still_be_pickled_and_copied(command, tmp_path, name):
    (tmp_path / "program.py").write_text(NAMED_FUNCTIONS)
    command("timing", "run", "--log", "run.jsonl", "--frame", f"program:{name}", "program.py")
    assert len(records(tmp_path / "run.jsonl")) == 5


def test_a_coroutine_is_not_timed_as_if_calling_it_ran_it(command, tmp_path):
    (tmp_path / "program.py").write_text(NAMED_FUNCTIONS + "serve().close()")
    done = command("timing", "run", "--log", "run.jsonl", "--frame", "program:serve", "program.py")
    assert "does not run its body" in done.stderr and not records(tmp_path / "run.jsonl")


def test_the_critical_path_names_the_cpus_kernels(timed, tmp_path):
    timed("""
        for _ in range(10):
            with timer("step"):
                time.sleep(0.003)
                work(3000)
    """)
    run = read_log(tmp_path / "run.jsonl")
    path = critical_path(run)
    on_device = {step.name: step.path_ms for step in path.steps if step.side == "device"}
    assert on_device["step: churn"] == pytest.approx(run.frames.measured.total("execute_ms"), rel=0.02)
    assert sum(step.path_ms for step in path.steps) == pytest.approx(path.length_ms, rel=0.01)
