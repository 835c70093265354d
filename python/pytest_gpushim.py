"""`pytest --gpushim` fails the test during which an `error` finding arose.

pytest loads this module into every run, so it lies outside the gpushim package, whose import starts the watch.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

if TYPE_CHECKING:
    import gpushim

OUTSIDE = "outside any test"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpushim").addoption(
        "--gpushim", action="store_true", help="watch for GPU faults, and fail each test during which an error arises"
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if getattr(early_config.known_args_namespace, "gpushim", False):
        import gpushim  # noqa: F401  # before a conftest.py can use CUDA


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("gpushim"):
        import gpushim

        config.pluginmanager.register(_Watcher(gpushim), "gpushim-watcher")


class _Sighting(NamedTuple):
    place: str
    severity: str
    text: str


class _Watcher:
    def __init__(self, package: Any) -> None:
        self.package = package
        self.counts: list[int] = []
        self.sightings: list[_Sighting] = []
        self.gaps: list[str] = []

    def new_errors(self, place: str) -> list[str]:
        """Goes by the counts, so that the tests' own calls of check() are not disturbed."""
        found: list[gpushim.Finding] = self.package.findings()
        fresh = [each for i, each in enumerate(found) if self.counts[i : i + 1] != [each.count]]
        self.counts = [each.count for each in found]
        self.sightings += [_Sighting(place, each.severity, str(each)) for each in fresh if each.severity != "note"]
        return [str(each) for each in fresh if each.severity == "error"]

    def pytest_runtest_logstart(self) -> None:
        self.new_errors(OUTSIDE)

    # The old form of wrapper, which pytest 7 has too. It is outermost, and so sees what xfail made of the outcome.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        errors = "\n".join(self.new_errors(item.nodeid))
        if not errors:
            return
        if hasattr(report, "wasxfail"):
            report.outcome = "skipped"  # the failure that was expected
        elif report.failed:
            report.sections.append(("gpushim", errors))
        else:
            report.outcome = "failed"
            report.longrepr = errors

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.gaps += self.package.report().coverage["gaps"]
        self.new_errors(OUTSIDE)
        if hasattr(session.config, "workeroutput"):  # of pytest-xdist
            session.config.workeroutput["gpushim"] = ([tuple(each) for each in self.sightings], self.gaps)
        unclaimed = any(each.place == OUTSIDE and each.severity == "error" for each in self.sightings)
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
        terminalreporter.section("gpushim")
        for text, (first, *others) in places.items():
            terminalreporter.line(f"{first}{f', and {len(others)} more' if others else ''}:\n{text}")
        if not places:
            terminalreporter.line("no errors or warnings")
        for gap in dict.fromkeys(self.gaps):
            terminalreporter.line(f"not seen: {gap}")
