"""The fixture `gpu_benchmark`, which makes a benchmark a test.

pytest loads this in every project that has the package installed, so it imports the rest only when it is used.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from timing.benchmark.result import Benchmark

_ATTRIBUTE = "gpu_benchmarks"
_MEASURED = pytest.StashKey[list[dict[str, Any]]]()
_BASELINE = pytest.StashKey[dict[str, "Benchmark"]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("timing", "benchmarks that use the fixture gpu_benchmark")
    group.addoption("--timing-save", type=Path, metavar="FILE", help="keep the results as a baseline")
    group.addoption("--timing-compare", type=Path, metavar="FILE", help="compare the results with a baseline")
    group.addoption("--timing-fail-above", metavar="PERCENT", help="fail a test that is slower by more, such as 5%%")


def pytest_configure(config: pytest.Config) -> None:
    options, results = config.option, _Results(config)
    config.pluginmanager.register(results)
    if not (options.timing_save or options.timing_compare or options.timing_fail_above):
        return
    from timing.comparing.baselines import read_baseline
    from timing.support.units import percentage

    try:
        if options.timing_fail_above:
            percentage(options.timing_fail_above)
            if not options.timing_compare:
                raise ValueError("--timing-fail-above needs --timing-compare FILE")
        if options.timing_compare:
            config.stash[_BASELINE] = read_baseline(config.invocation_params.dir / options.timing_compare)
        if options.timing_save and not hasattr(config, "workerinput"):  # Under xdist the workers only report.
            results.claim(config.invocation_params.dir / options.timing_save)
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.fixture
def gpu_benchmark(request: pytest.FixtureRequest) -> Callable[..., "Benchmark"]:
    """Takes the arguments of `timing.bench`, and returns its result. A call that has slowed fails the test."""
    measured = request.node.stash.setdefault(_MEASURED, [])
    baseline, limit = request.config.stash.get(_BASELINE, None), request.config.option.timing_fail_above

    def benchmark(fn: Callable[[], object], **options: Any) -> "Benchmark":
        __tracebackhide__ = True
        from timing.benchmark.bench import bench
        from timing.comparing import compare
        from timing.comparing.baselines import as_record

        name = request.node.nodeid + (f" #{len(measured) + 1}" if measured else "")
        result, compared = bench(fn, **options), None
        if baseline and name in baseline:
            compared = compare(baseline[name], result, fail_above=limit)
            if compared.failures:  # A disturbance passes, and a regression comes again.
                result = bench(fn, **options)
                compared = compare(baseline[name], result, fail_above=limit)
        remarks = [*result.warnings, *(compared.warnings if compared else ())]
        changes = compared.changes if compared else None
        measured.append({"name": name, "record": as_record(result), "changes": changes, "remarks": remarks})
        if compared and compared.failures:
            pytest.fail(f"{' '.join(compared.failures)}\n\n{compared!r}", pytrace=False)
        return result

    return benchmark


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
    report = yield
    if call.when == "call" and item.stash.get(_MEASURED, None):
        setattr(report, _ATTRIBUTE, item.stash[_MEASURED])  # xdist sends a report's attributes on.
    return report


class _Results:
    """Gathers every test's benchmarks, saves them, and prints them."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._measured: list[dict[str, Any]] = []
        self._to_save: dict[str, dict[str, Any]] = {}
        self._path: Path | None = None

    def claim(self, path: Path) -> None:
        from timing.comparing.baselines import BASELINE, read_baseline
        from timing.support.claims import Claims
        from timing.support.holds import can_be_checked
        from timing.support.outputs import has_content

        claims = Claims()
        self._config.add_cleanup(claims.release)
        claims.claim(path, BASELINE)
        if has_content(path) and can_be_checked(path):  # A damaged file is better refused before the tests than after.
            read_baseline(path)
        self._path = path

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        measured = getattr(report, _ATTRIBUTE, [])
        self._measured += measured
        if report.passed:  # A regression must not become the baseline.
            self._to_save |= {it["name"]: it["record"] for it in measured}

    @property
    def _checked_nothing(self) -> bool:
        """Whether a limit is set but no test has a baseline, so that the limit would pass any regression."""
        has_limit = self._config.option.timing_fail_above and not hasattr(self._config, "workerinput")
        return bool(has_limit and self._measured and all(it["changes"] is None for it in self._measured))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._checked_nothing and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._path and self._to_save:
            from timing.comparing.baselines import write_baseline

            write_baseline(self._path, self._to_save)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._measured:
            return
        from timing.report.benchmarks import describe_benchmarks
        from timing.report.terminal import as_text
        from timing.support.holds import written_as

        terminalreporter.write(as_text(describe_benchmarks(self._measured, _BASELINE in self._config.stash)))
        if self._checked_nothing:
            advice = "Save it from the same folder, since a test's name includes its path."
            terminalreporter.write_line(f"Failed: the baseline has none of these tests. {advice}", red=True)
        if self._path and self._to_save:
            terminalreporter.write_line(f"Wrote {written_as(self._path)}")
