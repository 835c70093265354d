"""Every kind of plugin in every kind of host, with the real allocators. What crashes is measured, not assumed."""

import itertools
from typing import NamedTuple

import pytest

from support.allocators import ROOM_FOR_TLS, SHARED, allocator, host, plugin
from support.process import run

pytestmark = pytest.mark.full
PLUGINS = ["none", *SHARED, "after libc", "static", "static symbolic", "static hidden"]
PLUGINS += ["header", "header symbolic", "thin"]
RUNTIME = {"absent": [], "local": ["libstdc++.so.6"], "global": ["global", "libstdc++.so.6"]}


class Cell(NamedTuple):
    host: str
    runtime: str
    plugin: str
    deep: bool
    now: bool

    def run(self, **options):
        flags = ["deep"] * self.deep + ["now"] * self.now
        preload = None if self.host == "glibc" else allocator(self.host)
        arguments = [*RUNTIME[self.runtime], *flags, plugin(self.plugin)]
        result = run(host(), *arguments, LD_PRELOAD=preload, **ROOM_FOR_TLS, **options)
        assert result.status != 2, result
        return result

    @property
    def harmless(self):
        return (
            (self.plugin in SHARED and not self.deep and self.runtime == "global")
            or (self.plugin in {"none", "after libc", "thin"} and self.host == "glibc")
            or self.plugin == self.host
        )


@pytest.fixture(scope="module")
def matrix():
    """For each cell: whether it crashes bare, and its results when watched and when healed."""
    cells = itertools.product(["glibc", *SHARED], RUNTIME, PLUGINS, [False, True], [False, True])
    return {
        cell: (cell.run().status != 0, cell.run(preload=True), cell.run(preload=True, GPUSHIM_HEAL="allocator"))
        for cell in itertools.starmap(Cell, cells)
    }


def test_every_crash_gets_a_finding_first(matrix):
    crashing = {cell: watched for cell, (crashes, watched, _) in matrix.items() if crashes}
    print(f"{len(crashing)} of {len(matrix)} cells crash; {sum(bool(each.loud) for each in crashing.values())} warn")
    assert len(crashing) > len(matrix) / 4
    assert [cell for cell, watched in crashing.items() if "allocator-mismatch" not in watched.codes] == []
    assert [cell for cell, watched in crashing.items() if cell.plugin in SHARED and len(watched.loud) != 1] == []


def test_every_crash_has_its_cause_printed(matrix):
    crashing = {cell: watched for cell, (crashes, watched, _) in matrix.items() if crashes}
    unexplained = [cell for cell, watched in crashing.items() if "allocator-mismatch" not in watched.stderr]
    print(f"{len(crashing) - len(unexplained)} of {len(crashing)} crashing cells print their cause")
    assert unexplained == []


def test_healthy_cells_are_left_in_peace(matrix):
    healthy = {cell: watched for cell, (crashes, watched, _) in matrix.items() if not crashes}
    warned = [cell for cell, watched in healthy.items() if watched.stderr]
    print(f"{len(warned)} of {len(healthy)} healthy cells get a warning")
    assert [cell for cell, watched in healthy.items() if watched.status != 0] == []
    assert [cell for cell in warned if cell.harmless] == []
    assert len(warned) <= len(healthy) * 0.05, warned


def test_healing_cures_every_shared_allocator_and_breaks_nothing(matrix):
    cured = [cell for cell, (crashes, _, healed) in matrix.items() if crashes and healed.status == 0]
    print(f"{len(cured)} cells are cured")
    for cell, (crashes, _, healed) in matrix.items():
        if crashes and cell.plugin in {*SHARED, "none", "after libc", "thin"}:
            assert (healed.status, "allocator-healed" in healed.codes) == (0, True), cell
            assert "warning[allocator-mismatch]" not in healed.stderr, cell
        assert crashes or healed.status == 0, cell
