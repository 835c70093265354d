"""`pytest --gpushim` fails the test during which an `error` finding or a failed launch arose.

pytest loads this module into every run, so it lies outside the gpushim package, whose import starts the watch.
"""

from __future__ import annotations

import re
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

if TYPE_CHECKING:
    import gpushim

OUTSIDE = "outside any test"
MARKER = "gpushim_expects"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpushim").addoption(
        "--gpushim", action="store_true", help="watch for GPU faults, and fail each test during which an error arises"
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if getattr(early_config.known_args_namespace, "gpushim", False):
        import gpushim  # noqa: F401  # before a conftest.py can use CUDA


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{MARKER}(code, ...): under --gpushim, these findings do not fail the test")
    if config.getoption("gpushim"):
        import gpushim

        config.pluginmanager.register(_Watcher(gpushim), "gpushim-watcher")


class _Sighting(NamedTuple):
    place: str
    fails: bool
    text: str
    is_in_report: bool = False  # of a test that failed


def _fails(finding: gpushim.Finding) -> bool:
    return finding.severity == "error" or (finding.code == "launch-failed" and finding.severity != "note")


def _is_code(name: object) -> bool:
    from gpushim import _tools

    try:
        return (
            isinstance(name, str) and not re.search("[:,]|^$", name) and _tools.normalise_option("ignore", name) == name
        )
    except ValueError:
        return False


def _without(text: str, captured: str) -> str:
    return re.sub(rf"(\[rank \d+ pid \d+\] )?{re.escape(text)}\n", "", captured)


def _show_in(report: pytest.TestReport, findings: list[gpushim.Finding]) -> None:
    """Fails the test, with one copy of each finding."""
    from gpushim._notes import text_to_show

    for each in findings:
        sections = [(title, _without(str(each), content)) for title, content in report.sections]
        report.sections = [(title, content) for title, content in sections if content]
    if not report.failed:
        report.outcome = "failed"
        report.longrepr = "\n".join(map(text_to_show, findings))
    # The test's own exception may hold the text, as a CheckError does.
    elif missing := [each for each in findings if each.help not in report.longreprtext]:
        report.sections.append(("gpushim", "\n".join(map(text_to_show, missing))))


class _Watcher:
    def __init__(self, package: Any) -> None:
        self.package = package
        self.counts: list[int] = []
        self.sightings: list[_Sighting] = []
        self.gaps: list[str] = []

    def new_findings(self) -> list[gpushim.Finding]:
        """Goes by the counts, so that the tests' own calls of check() are not disturbed."""
        found: list[gpushim.Finding] = self.package.findings()
        fresh = [each for i, each in enumerate(found) if self.counts[i : i + 1] != [each.count]]
        self.counts = [each.count for each in found]
        return [each for each in fresh if each.severity != "note"]

    def look_outside_tests(self) -> None:
        self.sightings += [_Sighting(OUTSIDE, _fails(each), str(each)) for each in self.new_findings()]

    def pytest_runtest_logstart(self) -> None:
        self.look_outside_tests()

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        for mark in item.iter_markers(MARKER):
            if not mark.args or not all(map(_is_code, mark.args)):
                pytest.fail(f"{MARKER} takes the codes that `gpushim explain` lists, not {mark.args}", pytrace=False)

    # The old form of wrapper, which pytest 7 has too. It is outermost, and so sees what xfail made of the outcome.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        expected = [code for mark in item.iter_markers(MARKER) for code in mark.args]
        fresh = [each for each in self.new_findings() if each.code not in expected]
        failures = list(filter(_fails, fresh))
        if failures and hasattr(report, "wasxfail"):
            report.outcome = "skipped"  # the failure that was expected
        elif failures:
            _show_in(report, failures)
        self.sightings += [
            _Sighting(item.nodeid, _fails(each), str(each), _fails(each) and report.failed) for each in fresh
        ]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.gaps += self.package.report().coverage["gaps"]
        self.look_outside_tests()
        if hasattr(session.config, "workeroutput"):  # of pytest-xdist
            session.config.workeroutput["gpushim"] = ([tuple(each) for each in self.sightings], self.gaps)
        unclaimed = any(each.place == OUTSIDE and each.fails for each in self.sightings)
        if unclaimed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        sightings, gaps = getattr(node, "workeroutput", {}).get("gpushim", ([], ["a worker died before it reported"]))
        self.sightings += map(_Sighting._make, sightings)
        self.gaps += gaps

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        places: dict[str, dict[str, None]] = {}
        for sighting in self.sightings:
            places.setdefault(sighting.text, {})[sighting.place] = None
        option = terminalreporter.config.option
        has_whole_reports = option.tbstyle not in ("no", "line") and option.showcapture == "all"
        above = {each.text for each in self.sightings if each.is_in_report and has_whole_reports}
        terminalreporter.section("gpushim")
        for text, (first, *others) in places.items():
            terminalreporter.line(f"{first}{f', and {len(others)} more' if others else ''}:")
            terminalreporter.line(text.partition("\n")[0] if text in above else text)
        if not places:
            terminalreporter.line("no errors or warnings")
        for gap in dict.fromkeys(self.gaps):
            terminalreporter.line(f"not seen: {gap}")
