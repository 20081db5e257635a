"""`timing run` on programs that use a real GPU and no Warp. Each is a process of its own."""

import importlib.util
import json
import textwrap
from types import SimpleNamespace

import manual
import pytest
from pytest import approx
from virtual import records

import timing
from timing.analysis.critical_path import critical_path
from timing.log.reader import read_log

pytestmark = pytest.mark.gpu(shared=False)

START = """
import json, sys, time
import {library}
from card import keep_card_until_exit
keep_card_until_exit()
found = None
"""
END = "\nprint(json.dumps([found, 'warp' in sys.modules]))"


def need_library(name):
    """Importing it here would slow every later test in this process."""
    if not importlib.util.find_spec(name):
        pytest.skip(f"needs {name}")


@pytest.fixture
def timed(command, tmp_path, monkeypatch):
    """The program may set `found`. `waits` is by the text of each line."""

    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def run(library, program, *flags):
        need_library(library)
        text = START.format(library=library) + textwrap.dedent(program) + END
        (tmp_path / "program.py").write_text(text)
        done = command("timing", "run", "--log", "run.jsonl", *flags, "program.py")
        print(done.stderr)  # This is shown if the test fails.
        found, has_warp = json.loads(done.stdout.splitlines()[-1])
        assert not has_warp
        log, lines = timing.read(tmp_path / "run.jsonl"), text.splitlines()
        assert {row["file"] for row in log.waits} - {None} <= {str(tmp_path / "program.py")}
        return SimpleNamespace(
            found=found,
            text=" ".join(done.stderr.split()),
            frames=records(tmp_path / "run.jsonl"),
            summary=log.summary,
            path=critical_path(read_log(tmp_path / "run.jsonl")).steps,
            execute=log.summary["phases"]["execute"]["median_ms"],
            waits={lines[row["line"] - 1].strip(): row for row in log.waits if row["file"]},
        )

    return run


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_training_loop_is_found_and_its_waits_are_named(timed, mode):
    program = """
        network = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(12)]).cuda()
        optimizer, batch = torch.optim.Adam(network.parameters()), torch.randn(256, 256)
        for step in range(60):
            optimizer.zero_grad()
            loss = network(batch.cuda()).square().mean()
            loss.backward()
            optimizer.step()
            total = loss.item()
            if step % 10 == 0:
                saved = network[0].weight.cpu()
    """
    run = timed("torch", program, "--timing", mode)
    assert (len(run.frames), run.summary["bound"]) == (60, "host")
    assert len({frame["launches"] for frame in run.frames[2:]}) == 1
    assert {frame["upload_bytes"] for frame in run.frames[2:]} == {4 * 256**2}
    reads = {line: (row["calls"], row["bytes"]) for line, row in run.waits.items() if row["bytes"]}
    assert reads == {"total = loss.item()": (60, 240), "saved = network[0].weight.cpu()": (6, 6 * 4 * 256**2)}


def test_a_search_that_builds_trains_and_validates_has_its_training_steps_for_frames(timed):
    program = """
        batch = torch.randn(256, 256, device="cuda")
        for trial in range(6):
            network = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(12)]).cuda()
            for step in range(40):
                loss = network(batch).square().mean()
                loss.backward()
                total = loss.item()
            for step in range(8):
                error = network(batch).mean().item()
    """
    run = timed("torch", program)
    assert len(run.frames) == 6 * 40
    assert "Frames were found from the read or wait at program.py" in run.text and run.execute > 0


def test_four_serving_threads_each_have_their_waits_counted(timed):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        value = torch.ones(4, device="cuda")
        def serve(stream):
            for _ in range(50):
                with torch.cuda.stream(stream):
                    torch.cuda._sleep(2_000_000)
                    answer = value.cpu()
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(serve, [torch.cuda.Stream() for _ in range(4)]))
    """
    run = timed("torch", program)
    assert (run.waits["answer = value.cpu()"]["calls"], len(run.frames)) == (200, 50)
    assert run.summary["bound"] == "device"


def test_a_librarys_tuning_is_not_taken_for_the_loop(timed):
    program = """
        torch.backends.cudnn.benchmark = True
        images, weights = torch.randn(8, 16, 64, 64, device="cuda"), torch.randn(16, 16, 3, 3, device="cuda")
        torch.nn.functional.conv2d(images, weights)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(1000)
        start.record()
        torch.cuda._sleep(180_000_000)
        end.record()
        end.synchronize()
        found = start.elapsed_time(end)
    """
    run = timed("torch", program)
    assert len(run.frames) == 1
    assert run.found - 0.1 < run.execute < 1.2 * run.found


def test_a_cupy_loop(timed):
    program = """
        matrix = cupy.ones((8192, 8192), cupy.float32)
        start, end, found = cupy.cuda.Event(), cupy.cuda.Event(), []
        for _ in range(20):
            start.record()
            product = matrix @ matrix
            end.record()
            corner = product[0, :4].get()
            time.sleep(0)
            found.append(cupy.cuda.get_elapsed_time(start, end))
    """
    run = timed("cupy", program)
    assert (len(run.frames), run.summary["bound"]) == (20, "device")
    assert run.execute == approx(min(run.found), rel=0.05)
    assert run.waits["corner = product[0, :4].get()"]["bytes"] == 20 * 16


@pytest.mark.parametrize("wait", ["value = float(step(matrix))", "step(matrix).block_until_ready()"])
def test_a_jax_loop(timed, wait):
    program = f"""
        matrix = jax.numpy.ones((8192, 8192))
        step = jax.jit(lambda a: (a @ a @ a).sum())
        for _ in range(30):
            {wait}
        start = time.perf_counter()
        jax.block_until_ready([step(matrix) for _ in range(10)])
        found = 1e3 * (time.perf_counter() - start) / 10
    """
    run = timed("jax", program)
    assert (len(run.frames), run.summary["bound"]) == (30, "device")
    assert run.execute == approx(run.found, rel=0.1)  # The card's clock varies under such a load.
    assert run.path[0].side == "device"
    assert run.waits[wait]["calls"] == 30
    assert run.waits[wait]["total_ms"] > 25 * run.execute


@pytest.mark.parametrize(
    ("library", "code", "frames", "bound"),
    [("torch", manual.program("torch"), 500, "host"), ("jax", manual.program("jax"), 200, "device")],
    ids=["torch", "jax"],
)
def test_the_manuals_programs(timed, library, code, frames, bound):
    run = timed(library, code)
    assert (len(run.frames), run.summary["bound"]) == (frames, bound)


def test_an_onnx_runtime_loop(timed):
    need_library("onnx")
    if "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    program = """
        import numpy, onnx.parser
        model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 17]>
            cube (float[2048, 2048] a) => (float[2048, 2048] c) { b = MatMul(a, a) c = MatMul(b, a) }''')
        onnxruntime.preload_dlls()
        session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CUDAExecutionProvider"])
        matrix = numpy.ones((2048, 2048), numpy.float32)
        for _ in range(30):
            result = session.run(None, {"a": matrix})
    """
    run = timed("onnxruntime", program)
    assert len(run.frames) == 30
    assert {(frame["upload_bytes"], frame["readback_bytes"]) for frame in run.frames[2:]} == {(16 << 20, 16 << 20)}
    assert run.frames[-1]["launches"] >= 2 and run.execute > 0
    assert run.waits['result = session.run(None, {"a": matrix})']["bytes"] == 30 * (16 << 20)


def test_without_cupti_another_librarys_work_is_called_unseen(timed, monkeypatch):
    monkeypatch.setenv("TIMING_CUPTI", "0")
    program = """
        def step():
            torch.cuda._sleep(4_000_000)
        torch.zeros(1, device="cuda")
        for _ in range(20):
            step()
    """
    run = timed("torch", program, "--timing=async", "--frame=program:step")
    assert (len(run.frames), run.summary["unseen_frames"]) == (20, 18)
    assert "TIMING_CUPTI is 0" in run.text and "execute is not known" in run.text


@pytest.mark.slow
@pytest.mark.parametrize("watcher", ["recorder", "timing run"])
def test_a_minute_of_threads_allocations_autograd_profiling_and_interrupts(command, tmp_path, watcher):
    need_library("torch")
    if watcher == "recorder":
        done = command("stress", 60, "recorder")
    else:
        done = command("timing", "run", "--log=run.jsonl", "--frame=stress:timed", "-m", "stress", 60, "none")
    counts = json.loads(done.stdout.splitlines()[-1])
    print(counts)
    assert counts["interrupts"] == counts["rounds"] and counts["profiles"] > 2
    assert [frame["execute_ms"] for frame in records(tmp_path / "run.jsonl")[-10:]] == [approx(2, rel=0.03)] * 10
