"""`timing.compare`, its page, and the pytest plugin."""

import json
from dataclasses import replace

import pytest
from pytest import approx
from virtual import record

import timing
from timing.__main__ import main
from timing.benchmark.result import Benchmark


def benchmark(ms, **changes):
    samples = [{"execute_ms": ms * (1 + 0.001 * (index % 3)), "submit_ms": 0.01} for index in range(40)]
    return replace(Benchmark(ms, (ms, ms), 0.01, (0.01, 0.01), samples, "A card", False, False, ()), **changes)


def logged(path, ms, name="step"):
    def body(recorder, clock, frame):
        with recorder.submit(name):
            clock.launch(ms)

    record(path, 30, body)
    return path


def verdicts(compared):
    return {change["phase"]: change["verdict"] for change in compared.changes if not change["is_total"]}


@pytest.mark.parametrize("given", [str, timing.read, lambda log: [log]], ids=["a path", "a run", "a list"])
def test_logs_are_compared_from_python(tmp_path, given):
    before, after = given(logged(tmp_path / "a", 2)), given(logged(tmp_path / "b", 3))
    compared = timing.compare(before, after, fail_above="5%")
    assert verdicts(compared)["execute"] == "slower" and compared.failures and "step" in compared.grew
    assert not timing.compare(after, before, fail_above="5%").failures
    assert not timing.compare(before, after).failures


@pytest.mark.parametrize(
    ("ms", "verdict", "fails"), [(1, "same", False), (1.2, "slower", True), (0.5, "faster", False)]
)
def test_benchmarks_are_compared(ms, verdict, fails):
    compared = timing.compare(benchmark(1), benchmark(ms), fail_above="5%")
    assert (verdicts(compared)["execute"], bool(compared.failures)) == (verdict, fails)
    assert compared.changes[0]["ratio"] == approx(ms)
    assert verdict in repr(compared) and verdict in compared._repr_html_()


def test_benchmarks_of_different_cards_get_a_warning():
    assert timing.compare(benchmark(1), benchmark(1, device="Another")).warnings == [
        "the two sides ran on different devices"
    ]


@pytest.mark.parametrize(
    ("after", "options", "error", "message"),
    [
        ("run.jsonl", {}, TypeError, "only with others of its kind"),
        (1.5, {}, TypeError, "not float"),
        ([], {}, ValueError, "at least one"),
        (benchmark(1), {"fail_above": "much"}, ValueError, "much"),
    ],
)
def test_what_cannot_be_compared_is_refused(after, options, error, message):
    with pytest.raises(error, match=message):
        timing.compare(benchmark(1), after, **options)


def test_a_comparison_has_a_page_in_which_names_stay_text(tmp_path):
    logs = [str(logged(tmp_path / f"{ms}.jsonl", ms, "<script>$a^$")) for ms in (2, 3)]
    assert main(["compare", *logs, "--fail-above=5%", "--html", str(tmp_path / "page.html")]) == 1
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "slower" in page and "<img" in page and "&lt;script&gt;" in page and "<script>" not in page
    stored = (tmp_path / "2.jsonl").read_bytes()
    assert main(["compare", *logs, "--html", logs[0]]) == 2
    assert (tmp_path / "2.jsonl").read_bytes() == stored


USERS_TESTS = """
import os, sys, types
from timing.benchmark.result import Benchmark

def bench(fn, **options):
    '''The plugin is under test, so the function simply returns its time.'''
    ms = fn()
    samples = [{"execute_ms": ms * (1 + 0.001 * (index % 3)), "submit_ms": 0.01} for index in range(300)]
    return Benchmark(ms, (ms, ms), 0.01, (0.01, 0.01), samples, "A card", False, False, ())
sys.modules["timing.benchmark.bench"] = types.SimpleNamespace(bench=bench)

def test_steady(gpu_benchmark):
    assert gpu_benchmark(lambda: 1.0).execute_ms == 1
    gpu_benchmark(lambda: 7.0)

def test_changing(gpu_benchmark):
    gpu_benchmark(map(float, os.environ["TIMES"].split()).__next__)
"""


@pytest.fixture
def run_pytest(command, tmp_path, monkeypatch):
    def run(times, *flags, status=0):
        monkeypatch.setenv("TIMES", times)
        done = command("pytest", "-p", "timing.pytest_plugin", "test_users.py", *flags, status=status)
        return " ".join((done.stdout + done.stderr).split())

    (tmp_path / "test_users.py").write_text(USERS_TESTS)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return run


@pytest.mark.slow
def test_a_regression_fails_its_test_and_does_not_become_the_baseline(run_pytest, tmp_path):
    def stored():
        benchmarks = json.loads((tmp_path / "base.json").read_text())["benchmarks"]
        return {test.partition("::")[2]: result["execute_ms"] for test, result in benchmarks.items()}

    run_pytest("2", "--timing-save=base.json", "-p", "xdist", "-n", 2)
    assert stored() == {"test_changing": 2, "test_steady": 1, "test_steady #2": 7}
    gate = ("--timing-compare=base.json", "--timing-fail-above=5%")
    text = run_pytest("3 3", *gate, "--timing-save=base.json", status=1)
    assert "1 failed, 1 passed" in text and "slower" in text
    assert stored()["test_changing"] == 2
    assert "2 passed" in run_pytest("3 2", *gate)  # The first time was only disturbed.
    (tmp_path / "other.json").write_text((tmp_path / "base.json").read_text().replace("test_users", "tests/test_users"))
    assert "has none of these tests" in run_pytest("9", "--timing-compare=other.json", gate[1], status=1)
    run_pytest("3", "--timing-save=base.json", "-k", "changing")
    assert stored() == {"test_changing": 3, "test_steady": 1, "test_steady #2": 7}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--timing-fail-above=5%", "needs --timing-compare"),
        ("--timing-compare=missing.json", "cannot read"),
        ("--timing-compare=test_users.py", "is not a baseline"),
        ("--timing-save=test_users.py", "test_users.py"),
    ],
)
def test_bad_flags_stop_pytest_before_any_test(run_pytest, tmp_path, flags, message):
    assert message in run_pytest("1", flags, status=4)
    assert (tmp_path / "test_users.py").read_text() == USERS_TESTS


def test_the_fixture_times_a_real_call(command, tmp_path, device):
    (tmp_path / "test_real.py").write_text(
        "import warp as wp\n"
        "def test_fill(gpu_benchmark):\n"
        f"    values = wp.zeros(1_000_000, device={device!r})\n"
        f"    assert gpu_benchmark(values.zero_, seconds=0.1, device={device!r}).execute_ms > 0\n"
    )
    assert "test_real.py::test_fill" in command("pytest", "-p", "timing.pytest_plugin", "test_real.py").stdout
